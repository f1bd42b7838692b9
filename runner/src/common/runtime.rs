//! Lets the runner's threads wait for asynchronous clients.

use std::sync::LazyLock;
use std::time::Duration;

use tidemark_protocol::{Error, Result};
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());

/// Runs `work` to its end, from any thread. Returns `None` if that takes longer than `limit`.
pub(crate) fn block_on<T>(limit: Duration, work: impl Future<Output = T>) -> Result<Option<T>> {
    let runtime = RUNTIME.as_ref().map_err(Error::system)?;
    Ok(runtime.block_on(async { tokio::time::timeout(limit, work).await.ok() }))
}

/// Runs `work` to its end. It must limit its own waits.
pub(crate) fn wait<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    RUNTIME.as_ref().map_err(Error::system)?.block_on(work)
}
