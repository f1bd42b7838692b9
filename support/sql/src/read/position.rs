//! The saved position of a stream that is read by a cursor, whatever the cursor is.

use serde::{Deserialize, Serialize};
use tidemark_protocol::cursor::{Bookmark, Delivery, Ranges};
use tidemark_protocol::{Result, StreamId, StreamWriter};

use super::State;
use super::baseline::Baseline;
use super::chunks::Remainder;
use crate::CursorKind;
use crate::basis::Stale;

/// How far an incremental stream has been read.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Position {
    pub(super) definition: Definition,
    /// What was delivered.
    pub bookmark: Bookmark,
    /// Whether the bookmark may have passed a transaction that could not be seen and is still open.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_blind: bool,
    /// Whatever else a connector's own kind of cursor depends on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) unfinished: Option<(Delivery, Remainder)>,
    /// The table as it was when the rows were delivered. State from 0.1.0 has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) baseline: Option<Baseline>,
    /// Delivered rows that have yet to be sent again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) resend: Option<Resend>,
    /// Whether the table changed during the last read, so that the run must read it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_outdated: bool,
}

/// A pass over the delivered rows that sends the stale ones.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Resend {
    pub(super) rows: Stale,
    /// What is left of the pass, once it has begun.
    pub(super) remainder: Option<Remainder>,
}

/// What a bookmark's values mean. If any of it changes, they mean nothing.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    /// The cursor's expression.
    pub cursor: String,
    /// Its type.
    pub kind: CursorKind,
    /// The stream's filter.
    pub filter: Option<String>,
}

impl Definition {
    /// Whether a bookmark that was saved under another definition still applies. If not, it warns.
    pub fn continues(&self, saved: &Self, stream: &StreamId) -> bool {
        if self != saved {
            let changed = if saved.filter == self.filter {
                "cursor"
            } else {
                "`filter`"
            };
            log::warn!("Stream {stream} starts again from the beginning, because its {changed} has changed.");
        }
        self == saved
    }
}

impl Position {
    /// The saved position if it still applies, and otherwise the start.
    pub fn resume(saved: Option<&State>, definition: Definition, stream: &StreamId) -> Self {
        if let Some(State::Cursor(saved)) = saved
            && definition.continues(&saved.definition, stream)
        {
            return (**saved).clone();
        }
        Self {
            definition,
            bookmark: Bookmark::default(),
            is_blind: false,
            lineage: None,
            unfinished: None,
            baseline: None,
            resend: None,
            is_outdated: false,
        }
    }

    pub(super) fn summary(&self) -> String {
        let (cursor, delivered) = (
            self.definition.cursor.replace(['"', '`'], ""),
            self.bookmark.delivered(),
        );
        let unfinished = if self.unfinished.is_some() {
            ", in the middle of a read"
        } else {
            ""
        };
        format!("{cursor}: {delivered}{unfinished}")
    }

    /// Goes back to an earlier bookmark, and gives up any unfinished read.
    pub fn rewind(&mut self, bookmark: Bookmark) {
        (self.bookmark, self.unfinished) = (bookmark, None);
    }

    /// Forgets all that was delivered.
    pub(super) fn start_again(&mut self) {
        self.rewind(Bookmark::default());
        self.resend = None;
    }

    /// The ranges that were delivered, or will be once the unfinished read ends. No ordinary write lands there.
    pub(super) fn settled_ranges(&self) -> Ranges {
        match &self.unfinished {
            Some((delivery, _)) => self.bookmark.delivered().union(delivery.settling()),
            None => self.bookmark.delivered().clone(),
        }
    }

    /// Makes it the stream's checkpoint.
    pub fn save(&self, stream: &mut StreamWriter<State>) -> Result<()> {
        stream.checkpoint(&State::Cursor(Box::new(self.clone())))
    }
}
