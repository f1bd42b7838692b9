//! Reads one stream, and goes on from its last checkpoint after a passing failure.

mod by_cursor;
mod by_xmin;
mod chunks;
mod cursor_column;
mod full_refresh;
mod incremental;
mod inherited;
mod keys;
mod mark;
mod open_writers;
mod pages;
mod relation;
mod scan;
mod storage;

use std::time::Duration;

pub(crate) use cursor_column::CursorKind;
pub(crate) use inherited::Inherited;
pub(crate) use open_writers::OpenWriters;
use relation::Relation;
pub(crate) use relation::filter_condition;
use serde::{Deserialize, Serialize};
use tidemark_protocol::{Failure, Result, StreamWriter, SyncMode};

use crate::config::ReplicationMethod;
use crate::source::Postgres;

/// Failures in a row, with no checkpoint between them, that are tried again.
const RETRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// How far a stream has been read.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    Scan(Box<full_refresh::Unfinished>),
    Cursor(Box<incremental::Position>),
    Inherited(Inherited),
}

pub(crate) async fn stream(source: &Postgres, stream: &mut StreamWriter<State>) -> Result<()> {
    let mut failures = 0;
    loop {
        let checkpoints = stream.checkpoints();
        let Err(error) = attempt(source, stream, failures).await else { return Ok(()) };
        if stream.checkpoints() > checkpoints {
            failures = 0;
        }
        // A retry past the checkpoint would hide duplicates in a run that succeeds.
        if error.failure() != Failure::Transient || failures == RETRIES || stream.is_ahead_of_checkpoint() {
            return Err(error);
        }
        log::warn!("Stream {} goes on from its last checkpoint after a failure: {error}", stream.id());
        source.database.forget_idle();
        tokio::time::sleep(FIRST_PAUSE * 2_u32.pow(failures)).await;
        failures += 1;
    }
}

async fn attempt(source: &Postgres, stream: &mut StreamWriter<State>, failures: u32) -> Result<()> {
    let relation = Relation::open(source, stream, failures).await?;
    match stream.configured().sync_mode {
        SyncMode::FullRefresh => full_refresh::read(relation, stream).await,
        SyncMode::Incremental if source.config.replication_method == ReplicationMethod::Xmin => {
            by_xmin::read(relation, stream).await
        }
        SyncMode::Incremental => by_cursor::read(relation, &source.writers, stream).await,
    }
}
