//! What an incremental stream saves in addition to the cursor driver's bookmark.

use serde::{Deserialize, Serialize};
use tidemark_protocol::cursor::Delivery;
use tidemark_table::basis::Basis;
use tidemark_table::cursor::{CursorState, ExtraState};

use super::resume_point::ResumePoint;
use super::unchanged::LastRead;

pub(crate) type BigQueryCursorState = CursorState<CursorExtra>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct CursorExtra {
    /// The table's identity, key and columns at the last read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) basis: Option<Basis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) last_read: Option<LastRead>,
}

impl ExtraState for CursorExtra {
    type ResumePoint = Progress;
    type Unfinished = Unfinished;

    fn forget_deliveries(&mut self) {
        self.last_read = None;
    }
}

/// How far a delivery has come.
#[derive(Clone)]
pub(crate) struct Progress {
    /// The signature of the layout that the read began with.
    pub(super) columns: String,
    /// Becomes `last_read` when the delivery finishes.
    pub(super) read: LastRead,
    pub(super) resume_point: ResumePoint,
}

/// The saved form of an interrupted delivery and its [`Progress`].
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Unfinished {
    columns: String,
    read: LastRead,
    delivery: Delivery,
    #[serde(rename = "remainder")]
    resume_point: ResumePoint,
}

impl From<(Delivery, Progress)> for Unfinished {
    fn from((delivery, progress): (Delivery, Progress)) -> Self {
        Self {
            columns: progress.columns,
            read: progress.read,
            delivery,
            resume_point: progress.resume_point,
        }
    }
}

impl From<Unfinished> for (Delivery, Progress) {
    fn from(saved: Unfinished) -> Self {
        let progress = Progress {
            columns: saved.columns,
            read: saved.read,
            resume_point: saved.resume_point,
        };
        (saved.delivery, progress)
    }
}
