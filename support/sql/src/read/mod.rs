//! Reads a table in full or by a cursor, in resumable chunks, whatever the server.

mod baseline;
mod by_cursor;
mod checksum;
mod chunks;
mod cursor_column;
mod full_refresh;
mod incremental;
mod inherited;
mod keys;
mod lookback;
mod mark;
mod open_writers;
mod position;
mod relation;
mod retries;
mod sample;
mod scan;
mod tracking;

use std::sync::Arc;

pub use chunks::Selection;
pub use cursor_column::{CursorColumn, DECIMAL_HORIZON};
pub use incremental::{Access, Reader};
pub use inherited::Inherited;
pub use lookback::lookback_for;
pub use mark::DOUBTED_ROWS;
pub use open_writers::OpenWriters;
pub use position::{Definition, Position};
pub use relation::{Relation, Size, filter_trial};
pub use retries::Attempt;
use retries::with_retries;
use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Result, StreamWriter, SyncMode};

use crate::backend::Backend;
use crate::basis::Stale;

/// How often one run reads a table that keeps changing during the read.
const MOST_PASSES: usize = 3;

/// How far a stream has been read.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// A full refresh.
    Scan(Box<full_refresh::Unfinished>),
    /// A full refresh or a snapshot that has yet to begin, after rows were sent.
    Due(Stale),
    /// An incremental read.
    Cursor(Box<Position>),
    /// What Airbyte's connector had read.
    Inherited(Inherited),
    /// Its snapshot is done, and the rest is in a log.
    Captured {},
}

impl State {
    /// Keeps fewer fingerprints, as [`Source::shrink_state`](tidemark_protocol::Source::shrink_state) asks.
    pub fn shrink(&mut self, max_hashes: usize) {
        if let Self::Cursor(position) = self {
            let Position {
                bookmark, unfinished, ..
            } = &mut **position;
            bookmark.shrink(unfinished.as_mut().map(|(delivery, _)| delivery), max_hashes);
        }
    }

    /// A few words for people.
    pub fn summary(&self) -> String {
        match self {
            Self::Scan(_) => "in the middle of a full read".to_owned(),
            Self::Due(_) => "about to be read again".to_owned(),
            Self::Cursor(position) => position.summary(),
            Self::Captured {} => "following the log".to_owned(),
            Self::Inherited(_) => "as Airbyte left it".to_owned(),
        }
    }
}

/// Reads a stream, and reads it again if its table changed meanwhile. With a `trailer`, it is a snapshot.
pub async fn until_current(
    source: &impl Attempt,
    stream: &mut StreamWriter<State>,
    trailer: Option<&[u8]>,
) -> Result<()> {
    for _ in 0..MOST_PASSES {
        let checkpoints = stream.checkpoints();
        with_retries(source, stream, trailer).await?;
        let is_outdated = match stream.state()? {
            // A small table is read with no checkpoint, which leaves the state as the read found it.
            Some(State::Due(_)) => stream.checkpoints() > checkpoints,
            Some(State::Cursor(position)) => position.is_outdated,
            _ => false,
        };
        if !is_outdated {
            return Ok(());
        }
    }
    Err(Error::transient(
        "the table is reloaded or altered faster than it can be read. Sync it between two of its reloads.",
    ))
}

/// Reads a stream in the mode that the catalog asks for, or whole if it is a snapshot.
pub async fn stream<B: Backend>(
    relation: Arc<Relation<B>>,
    writers: &OpenWriters,
    stream: &mut StreamWriter<State>,
) -> Result<()> {
    match stream.configured().sync_mode {
        SyncMode::Incremental if relation.trailer.is_none() => {
            by_cursor::read(relation, writers, stream).await
        }
        _ => full_refresh::read(relation, stream).await,
    }
}
