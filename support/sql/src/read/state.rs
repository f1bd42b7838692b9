//! What a SQL stream saves between runs.

use serde::{Deserialize, Serialize};
use tidemark_protocol::cursor::Delivery;
use tidemark_table::Saveable;
use tidemark_table::basis::StaleRows;
use tidemark_table::cursor::{CursorState, ExtraState, Inherited};

use super::baseline::Baseline;
use super::chunks::ResumePoint;
use super::compare::CompareState;
use super::full_refresh::UnfinishedScan;
use crate::backend::{Backend, Pages};

/// How far a stream has been read.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", bound = "")]
pub enum StreamState<B: Backend> {
    /// A full refresh or a snapshot is under way.
    Scan(Box<UnfinishedScan<B::PageSpan>>),
    /// These rows must be read in full, and that read has not begun. The destination may already have rows.
    Due(StaleRows),
    /// The stream is read by a cursor.
    Cursor(Box<SqlCursorState<B>>),
    /// The stream is compared with its row index.
    Compare(Box<CompareState>),
    /// Another tool has read this far.
    Inherited(Inherited<B::InheritedPosition>),
    /// The snapshot is done, and later changes come from a log.
    Captured {},
}

/// The state of a SQL stream that is read by a cursor.
pub type SqlCursorState<B> = CursorState<CursorExtra<<B as Pages>::PageSpan, <B as Backend>::Lineage>>;

/// What a SQL source saves beside a bookmark.
#[derive(Clone, Serialize, Deserialize)]
pub struct CursorExtra<P, L> {
    /// Whether the bookmark may have passed a transaction that could not be seen and is still open.
    #[serde(rename = "is_blind", default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) writers_hidden: bool,
    /// The server's history, if the cursor is a system cursor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<L>,
    /// The table as it was when the rows were delivered. `None` in state that version 0.1.0 saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) baseline: Option<Baseline>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) resend: Option<Resend<P>>,
}

/// A pass over the delivered rows that sends the stale ones again.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Resend<P> {
    pub(super) rows: StaleRows,
    /// `None` until the pass has begun.
    #[serde(rename = "remainder")]
    pub(super) resume_point: Option<ResumePoint<P>>,
}

impl<P, L> Default for CursorExtra<P, L> {
    fn default() -> Self {
        Self {
            writers_hidden: false,
            lineage: None,
            baseline: None,
            resend: None,
        }
    }
}

impl<P: Saveable, L: Saveable> ExtraState for CursorExtra<P, L> {
    type ResumePoint = ResumePoint<P>;
    type Unfinished = (Delivery, ResumePoint<P>);

    fn forget_deliveries(&mut self) {
        self.resend = None;
    }
}

impl<B: Backend> From<SqlCursorState<B>> for StreamState<B> {
    fn from(state: SqlCursorState<B>) -> Self {
        Self::Cursor(Box::new(state))
    }
}

impl<B: Backend> StreamState<B> {
    /// A short description of the state, for users.
    pub(crate) fn summary(&self) -> String {
        match self {
            Self::Scan(_) => "in the middle of a full read".to_owned(),
            Self::Due(_) => "about to be read again".to_owned(),
            Self::Cursor(state) => state.summary(),
            Self::Compare(state) => state.summary(),
            Self::Captured {} => "following the log".to_owned(),
            Self::Inherited(_) => "as Airbyte left it".to_owned(),
        }
    }
}
