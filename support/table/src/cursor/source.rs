//! What a database implements to be read by a cursor. The methods are in the order in which the driver calls
//! them.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tidemark_protocol::cursor::{Cursor, Delivery, Observation, Ranges};
use tidemark_protocol::{Error, StreamWriter};

use super::{CursorState, ExtraState, TrackedBatch};
use crate::basis::Comparison;

/// One table, opened for one read by a cursor.
pub trait CursorSource: Send {
    /// What the connector saves beside the bookmark.
    type Extra: ExtraState;
    /// The connector's whole state for a stream.
    type StreamState: From<CursorState<Self::Extra>> + Serialize + DeserializeOwned + Send + Sync;
    /// The connector's error type. The driver only passes such errors on.
    type Error: From<Error> + Send;
    /// A running pass over some rows.
    type Scan: CursorScan<Error = Self::Error, ResumePoint = <Self::Extra as ExtraState>::ResumePoint>;

    /// Compares the table with the basis in `state`, and puts the present basis there.
    fn review(
        &mut self,
        state: &mut CursorState<Self::Extra>,
    ) -> impl Future<Output = Result<TableReview, Self::Error>> + Send;

    /// Sends the stale rows again, if the review found only some to be stale. A source whose review finds
    /// either all rows stale or none can keep the default.
    fn resend(
        &mut self,
        _state: &mut CursorState<Self::Extra>,
        _stream: &mut StreamWriter<Self::StreamState>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send {
        async { Ok(()) }
    }

    /// Queries the table for the mark. `None` means that there is nothing to read.
    fn find_mark(
        &mut self,
        state: &mut CursorState<Self::Extra>,
    ) -> impl Future<Output = Result<Option<Mark>, Self::Error>> + Send;

    /// Lists the transactions that may still commit rows below `mark`.
    fn observe(
        &mut self,
        state: &mut CursorState<Self::Extra>,
        mark: Option<Cursor>,
    ) -> impl Future<Output = Result<Writers, Self::Error>> + Send;

    /// Starts a new pass.
    fn scan(
        &mut self,
        state: &CursorState<Self::Extra>,
        pass: Pass<'_>,
        stream: &StreamWriter<Self::StreamState>,
    ) -> impl Future<Output = Result<Self::Scan, Self::Error>> + Send;

    /// Resumes a pass that was interrupted. `None` means that `from` is no longer valid, so the rows are read
    /// again.
    fn resume(
        &mut self,
        state: &CursorState<Self::Extra>,
        delivery: &Delivery,
        from: <Self::Extra as ExtraState>::ResumePoint,
    ) -> impl Future<Output = Result<Option<Self::Scan>, Self::Error>> + Send;

    /// Called when a delivery's last row is sent, just before `state` is saved.
    fn finish(
        &mut self,
        state: &mut CursorState<Self::Extra>,
        scan: &Self::Scan,
        stream: &StreamWriter<Self::StreamState>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// A running pass over the rows in some ranges of the cursor.
pub trait CursorScan: Send + Sized {
    /// Says which rows are left.
    type ResumePoint;
    /// The connector's own error.
    type Error;

    /// The next records, or `None` after the last.
    fn next(&mut self) -> impl Future<Output = Result<Option<TrackedBatch>, Self::Error>> + Send;

    /// If a checkpoint is due, returns the resume point for exactly the rows that [`next`](Self::next) has
    /// not yet returned.
    fn checkpoint(&mut self, has_unsaved_records: bool) -> Option<Self::ResumePoint>;

    /// Frees what the server holds for a delivery, once no checkpoint needs it.
    fn close(self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// The purpose of a pass.
#[derive(Clone, Copy)]
pub enum Pass<'a> {
    /// Track every row in these ranges. None of them is sent.
    Survey(&'a Ranges),
    /// Read the delivery's pending ranges, and track the rows in its tracked ranges.
    Deliver(&'a Delivery),
}

/// How a table compares with the one that rows were delivered from.
pub struct TableReview {
    /// The rows that are stale, and why.
    pub comparison: Comparison,
    /// The columns that identify a row in the destination.
    pub key: Vec<String>,
    /// Whether a sample has shown that delivered rows are still there, and unchanged.
    pub is_confirmed: bool,
}

/// The result of querying the cursor's values.
pub struct Mark {
    /// The highest cursor that later writes cannot fall behind.
    pub value: Option<Cursor>,
    /// The table's highest cursor, which shows whether the numbering has restarted.
    pub highest: Highest,
}

/// The table's highest cursor that is not in the future.
#[derive(Clone, Debug, PartialEq)]
pub enum Highest {
    /// The source did not look at the whole table, or the cursor is not stored in it.
    Unknown,
    /// No row has a cursor.
    Empty,
    /// The exact value.
    Value(Cursor),
    /// The source looked only from the bookmark on, and found no row.
    BelowBookmark,
}

/// What is known of the transactions that may still write.
pub struct Writers {
    /// The mark, and the transactions that were open after it was found.
    pub seen: Observation,
    /// Whether some transactions cannot be seen, so that a lookback must cover their rows.
    pub are_hidden: bool,
}
