//! Reads a table in full, by a cursor or by comparing, in resumable chunks.

mod baseline;
mod by_cursor;
mod checksum;
mod chunks;
mod column_cursor;
pub(crate) mod compare;
mod cursor_column;
mod full_refresh;
mod keys;
mod mark;
mod open_writers;
mod probes;
mod relation;
mod retries;
mod sample;
mod scan;
mod state;
#[cfg(test)]
mod tests;
mod tracking;

use std::sync::Arc;

pub use by_cursor::by_system_cursor;
pub use chunks::Selection;
pub use compare::CompareState;
pub use cursor_column::CursorColumn;
pub(crate) use open_writers::OpenWriters;
pub use relation::Relation;
pub(crate) use retries::Retries;
pub use state::{SqlCursorState, StreamState};
use tidemark_protocol::{Result, StreamWriter};

use crate::backend::Backend;
use crate::cdc::SharedKeys;
use crate::row_indexes::RowIndexes;

/// A smaller table is scanned in a few milliseconds.
pub(crate) const LARGE_TABLE_BYTES: u64 = 8 << 20;

/// How one stream is read.
#[derive(Clone)]
pub(crate) enum ReadMode {
    /// Every row in the window.
    FullRefresh,
    /// The rows that the bookmark of a cursor column does not cover.
    Cursor,
    /// The same for a value that the server keeps in every row.
    SystemCursor,
    /// The rows that differ from the stream's row index.
    Compare(RowIndexes),
    /// Every row, whatever the window, as the start of a log's changes.
    Snapshot {
        /// The JSON that replaces each record's closing brace.
        change_fields: Vec<u8>,
        /// Takes the records' keys, if the stream keeps them.
        keys: Option<SharedKeys>,
    },
}

/// Makes one attempt to read a stream from its last checkpoint.
pub(crate) async fn stream<B: Backend>(
    relation: Arc<Relation<B>>,
    writers: &OpenWriters,
    stream: &mut StreamWriter<StreamState<B>>,
) -> Result<()> {
    if relation.is_large() && stream.state()?.is_none() {
        // The whole table will be read, so the logins can run beside the checks that come first.
        relation.backend.open_connections();
    }
    match relation.mode.clone() {
        ReadMode::FullRefresh | ReadMode::Snapshot { .. } => full_refresh::read(relation, stream).await,
        ReadMode::Cursor => {
            let name = relation.table.cursor_column(stream.configured())?.name.clone();
            by_cursor::by_column(relation, &name, writers, stream).await
        }
        ReadMode::Compare(indexes) => match compare::cursor_to_keep(&relation, stream)? {
            Some(name) => by_cursor::by_column(relation, &name, writers, stream).await,
            None => compare::read(relation, &indexes, stream).await,
        },
        ReadMode::SystemCursor => B::read_by_system_cursor(relation.filter_by_dates().await?, stream).await,
    }
}
