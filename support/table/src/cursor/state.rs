//! The saved state of a stream that is read by a cursor.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidemark_protocol::cursor::{Bookmark, Cursor, Delivery, Ranges, refuse_future_bookmark};
use tidemark_protocol::{Result, StreamId, StreamWriter};

use super::Inherited;
use crate::{CursorKind, Saveable};

/// What a connector saves beside the bookmark, such as the table's basis. Its fields are saved next to the
/// shared ones.
pub trait ExtraState: Saveable + Default {
    /// Says which rows of a pass are left.
    type ResumePoint: Send;
    /// The format in which an interrupted read is saved. `(Delivery, Self::ResumePoint)` can serve.
    type Unfinished: Saveable + From<(Delivery, Self::ResumePoint)> + Into<(Delivery, Self::ResumePoint)>;

    /// Forgets whatever depends on the rows that were delivered.
    fn forget_deliveries(&mut self);
}

/// How far an incremental stream has been read.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, bound = "")]
pub struct CursorState<X: ExtraState> {
    definition: CursorDefinition,
    /// The ranges of the cursor that were delivered, and the fingerprints of rows sent outside them.
    pub bookmark: Bookmark,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unfinished: Option<X::Unfinished>,
    /// Whether the table changed during the last read, so that the run must read it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_outdated: bool,
    /// Whether this run took the bookmark over from another tool.
    #[serde(skip)]
    pub(super) is_inherited: bool,
    /// The connector's own fields.
    #[serde(flatten)]
    pub extra: X,
}

/// What a bookmark's values refer to. If any field changes, the bookmark is discarded.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CursorDefinition {
    /// The cursor's expression.
    pub cursor: String,
    /// The cursor's type.
    pub kind: CursorKind,
    /// The stream's filter.
    pub filter: Option<String>,
    /// The dates, if they apply to another column than the cursor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub period: Option<Period>,
}

/// The dates that a `window_column` must be within. Rows outside them count as filtered out.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Period {
    /// The column's name.
    pub column: String,
    /// The column's values.
    pub dates: Ranges,
}

impl<X: ExtraState> CursorState<X> {
    /// The state before a first read.
    pub fn new(definition: CursorDefinition) -> Self {
        Self {
            definition,
            bookmark: Bookmark::default(),
            unfinished: None,
            is_outdated: false,
            is_inherited: false,
            extra: X::default(),
        }
    }

    /// Keeps this saved state if it was made with the same `definition`. Otherwise warns, and returns an
    /// empty state.
    #[must_use]
    pub fn resume(mut self, definition: CursorDefinition, stream: &StreamId) -> Self {
        // What was delivered of a period was also delivered of any part of it, as when its start moves on.
        let is_within_saved = match (&self.definition.period, &definition.period) {
            (Some(saved), Some(now)) => {
                saved.column == now.column && now.dates.minus(&saved.dates).is_empty()
            }
            (saved, _) => saved.is_none(),
        };
        if is_within_saved {
            self.definition.period.clone_from(&definition.period);
        }
        if self.definition == definition {
            return self;
        }
        let changed = if self.definition.filter != definition.filter {
            "`filter`"
        } else if is_within_saved {
            "cursor"
        } else {
            "date window"
        };
        warn_of_full_read(stream, &format!("its {changed} has changed"));
        Self::new(definition)
    }

    /// Takes over from another tool. Only values strictly below its bookmark count as delivered, so the rows
    /// at the bookmark are sent once more.
    ///
    /// `column` names the stream's cursor, if that is a plain column. `now` is the present, if the cursor is
    /// a time.
    pub fn inherit<O>(
        definition: CursorDefinition,
        inherited: &Inherited<O>,
        column: Option<&str>,
        now: Option<Cursor>,
        stream: &StreamId,
    ) -> Result<Self> {
        let value = inherited.value(column, definition.kind)?;
        let mut state = Self::new(definition);
        if let (Some(value), Some(now)) = (&value, &now)
            && refuse_future_bookmark(stream, value, now)
        {
            return Ok(state);
        }
        state.inherit_value(value, stream);
        Ok(state)
    }

    /// Counts every value below another tool's bookmark as delivered. With no value, warns that the table is
    /// read in full.
    pub fn inherit_value(&mut self, value: Option<Cursor>, stream: &StreamId) {
        let Some(value) = value else {
            warn_of_full_read(
                stream,
                "the inherited state holds no finished read by this cursor",
            );
            return;
        };
        self.bookmark = Bookmark::below(value);
        self.is_inherited = true;
    }

    /// The cursor's expression.
    pub fn cursor(&self) -> &str {
        &self.definition.cursor
    }

    /// The cursor's type.
    pub fn kind(&self) -> CursorKind {
        self.definition.kind
    }

    pub(super) fn has_filter(&self) -> bool {
        self.definition.filter.is_some() || self.definition.period.is_some()
    }

    /// Whether a read was interrupted.
    pub fn is_unfinished(&self) -> bool {
        self.unfinished.is_some()
    }

    /// Removes the interrupted read from the state. If the caller does not finish that read, its rows are
    /// read again.
    pub fn take_unfinished(&mut self) -> Option<(Delivery, X::ResumePoint)> {
        self.unfinished.take().map(Into::into)
    }

    /// Goes back to an earlier bookmark, and gives up any interrupted read.
    pub fn rewind(&mut self, bookmark: Bookmark) {
        self.bookmark = bookmark;
        self.unfinished = None;
    }

    /// Forgets everything that was delivered, so that the table is read in full, and logs the cause.
    pub fn start_again(&mut self, stream: &StreamId, cause: &str) {
        warn_of_full_read(stream, cause);
        self.rewind(Bookmark::default());
        self.extra.forget_deliveries();
    }

    /// The ranges that were delivered, or will be once the interrupted read ends. An ordinary insert or
    /// update never gives a row a cursor in these ranges.
    pub fn settled_ranges(&self) -> Ranges {
        let delivered = self.bookmark.delivered();
        match self.unfinished.clone().map(Into::into) {
            Some((delivery, _)) => delivered.union(delivery.settling()),
            None => delivered.clone(),
        }
    }

    /// Keeps fewer fingerprints, as [`Source::shrink_state`](tidemark_protocol::Source::shrink_state) asks.
    pub fn shrink(&mut self, max_hashes: usize) {
        let mut unfinished = self.take_unfinished();
        self.bookmark
            .shrink(unfinished.as_mut().map(|(delivery, _)| delivery), max_hashes);
        self.unfinished = unfinished.map(Into::into);
    }

    /// A short description of the state, for users.
    pub fn summary(&self) -> String {
        let cursor = self.definition.cursor.replace(['"', '`'], "");
        let unfinished = if self.is_unfinished() {
            ", in the middle of a read"
        } else {
            ""
        };
        format!("{cursor}: {}{unfinished}", self.bookmark.delivered())
    }

    /// Makes this state the stream's checkpoint.
    pub fn save<S>(&self, stream: &mut StreamWriter<S>) -> Result<()>
    where
        S: From<Self> + Serialize + DeserializeOwned,
    {
        stream.checkpoint(&self.clone().into())
    }

    /// Makes a checkpoint in the middle of a delivery.
    pub(super) fn save_unfinished<S>(
        &self,
        delivery: Delivery,
        resume_point: X::ResumePoint,
        stream: &mut StreamWriter<S>,
    ) -> Result<()>
    where
        S: From<Self> + Serialize + DeserializeOwned,
    {
        let mut state = self.clone();
        state.unfinished = Some((delivery, resume_point).into());
        stream.checkpoint(&state.into())
    }
}

fn warn_of_full_read(stream: &StreamId, cause: &str) {
    log::warn!("Stream {stream} starts again from the beginning, because {cause}.");
}
