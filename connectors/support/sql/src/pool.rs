//! A bounded set of connections.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tidemark_protocol::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Starts every statement, so that Tidemark's own can be told apart in the server's list of them.
pub const MARKER: &str = "/* tidemark ";

/// A server that can be logged in to.
pub trait Connect: Send + Sync + 'static {
    /// An open connection.
    type Connection: Send;

    /// Opens one.
    fn connect(&self) -> impl Future<Output = Result<Self::Connection>> + Send;
}

/// The connections of one run.
pub struct Pool<S: Connect> {
    /// Where they lead.
    pub server: S,
    /// A comment for the start of each statement: [`MARKER`], and what tells this run from others.
    pub marker: String,
    idle: Mutex<Vec<S::Connection>>,
    permits: Arc<Semaphore>,
    size: AtomicUsize,
    /// Whether a connection was dropped while in use.
    abandoned: AtomicBool,
}

/// The right to one connection. Unless that is given back, it counts as abandoned in the middle of a query.
pub struct Lease<S: Connect> {
    /// Where it came from.
    pub pool: Arc<Pool<S>>,
    is_returned: bool,
    _permit: OwnedSemaphorePermit,
}

impl<S: Connect> Pool<S> {
    /// Without a limit, it has as many connections as there are cores, from 2 to 4.
    pub fn new(server: S, limit: Option<u16>) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let size = limit.map_or(cores.clamp(2, 4), usize::from);
        Arc::new(Self {
            server,
            marker: format!("{MARKER}{:016x} */", fastrand::u64(..)),
            idle: Mutex::default(),
            permits: Arc::new(Semaphore::new(size)),
            size: size.into(),
            abandoned: false.into(),
        })
    }

    /// How many connections can be in use at once.
    pub fn size(&self) -> usize {
        self.size.load(Ordering::Relaxed)
    }

    /// Waits for a connection.
    pub async fn acquire(self: &Arc<Self>) -> Result<(S::Connection, Lease<S>)> {
        loop {
            let permit = Arc::clone(&self.permits).acquire_owned().await.map_err(Error::system)?;
            let idle = self.idle().pop();
            let error = match if let Some(connection) = idle {
                Ok(connection)
            } else {
                self.server.connect().await
            } {
                Ok(connection) => {
                    return Ok((
                        connection,
                        Lease { pool: Arc::clone(self), is_returned: false, _permit: permit },
                    ));
                }
                Err(error) => error,
            };
            // A role with a connection limit gets by on the connections that it has.
            let others_in_use = self.permits.available_permits() + 1 < self.size();
            if !others_in_use && self.idle().is_empty() {
                return Err(error);
            }
            log::info!("Reading on fewer connections, because one more was refused: {error}");
            self.size.fetch_sub(1, Ordering::Relaxed);
            permit.forget();
        }
    }

    /// Takes out the idle connections: to log out, or because they have probably failed along with the last one.
    pub fn take_idle(&self) -> Vec<S::Connection> {
        std::mem::take(&mut self.idle())
    }

    /// Waits until no connection is in use, and runs `cancel` if one was dropped with a query running.
    pub async fn cancel_abandoned<T>(&self, cancel: impl Future<Output = Result<T>>) {
        drop(self.permits.acquire_many(self.size() as u32).await);
        if self.abandoned.load(Ordering::Relaxed)
            && let Err(error) = cancel.await
        {
            log::warn!("A query may still be running, since logging in to cancel it failed: {error}");
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<S::Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: Connect> Lease<S> {
    /// Returns the connection, ready for its next user.
    pub fn give_back(mut self, connection: S::Connection) {
        self.is_returned = true;
        self.pool.idle().push(connection);
    }
}

impl<S: Connect> Drop for Lease<S> {
    fn drop(&mut self) {
        self.pool.abandoned.fetch_or(!self.is_returned, Ordering::Relaxed);
    }
}

/// Waits for the server, for no longer than `socketTimeout` if that is set.
#[inline]
pub async fn within<T>(limit: Option<Duration>, request: impl Future<Output = T>) -> Result<T> {
    let Some(limit) = limit else { return Ok(request.await) };
    tokio::time::timeout(limit, request).await.map_err(|_| {
        Error::transient(format!(
            "The server sent nothing for {limit:?}. Check its load and locks, or raise `socketTimeout` in `jdbc_url_params`."
        ))
    })
}
