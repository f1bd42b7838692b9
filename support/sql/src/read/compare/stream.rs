//! Runs one stream of the Compare method.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{Batch, ChangeType, Error, Result, StreamWriter, change_fields, counted};
use tidemark_table::cursor::Inherited;
use tidemark_table::row_index::{KeyColumns, Opening, RowIndex, SavedIndex, Size};

use super::{ComparedTable, Destination, Progress, Trailers, compare};
use crate::backend::Backend;
use crate::cdc::{ChangeFields, ChangeInfo, CursorUnit, FieldEncoder};
use crate::read::{Relation, StreamState};
use crate::row_indexes::RowIndexes;

/// The fields that Compare adds to a row.
pub(crate) const FIELDS: ChangeFields = ChangeFields {
    cursor: change_fields::CURSOR,
    cursor_unit: CursorUnit::Nanoseconds,
    location: &[],
};

const NANOS_PER_MICRO: i64 = 1_000;

/// The state of a stream that is compared.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CompareState {
    index: SavedIndex,
    progress: Progress,
    /// The highest cursor so far. It is in microseconds, which survive a tool that reads numbers as floats.
    cursor_micros: i64,
    /// Whether row security limited what the login could read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_row_security: bool,
    /// Set by `tidemark run --full`: every row is to be sent again, and the deletions too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    resend: bool,
}

impl CompareState {
    pub(crate) fn is_unfinished(&self) -> bool {
        self.progress.is_unfinished
    }

    pub(crate) fn size(&self) -> Size {
        self.index.size()
    }

    pub(crate) fn summary(&self) -> String {
        let unfinished = if self.is_unfinished() {
            ", in the middle of a read"
        } else {
            ""
        };
        let rows = counted(self.index.rows(), "row");
        format!("compared: {rows}, {}{unfinished}", self.index.summary())
    }
}

/// The column to read a stream by, if it is not to be compared: its catalog names one, or its state is that
/// of a cursor.
pub(in crate::read) fn cursor_to_keep<B: Backend>(
    relation: &Relation<B>,
    stream: &StreamWriter<StreamState<B>>,
) -> Result<Option<String>> {
    let Relation { backend, table, .. } = relation;
    if let [name] = stream.configured().cursor()
        && (name != FIELDS.cursor || table.column(name).is_some())
    {
        return Ok(Some(name.clone()));
    }
    let name = match stream.state()? {
        Some(StreamState::Inherited(Inherited::Cursor { column, .. })) if table.column(&column).is_some() => {
            column
        }
        Some(StreamState::Cursor(saved)) => {
            let fallback = table.fallback_column(&relation.options, saved.kind())?;
            let mut columns = table.columns.iter();
            match columns
                .find(|column| backend.cursor(column, fallback, saved.kind()).expression == saved.cursor())
            {
                Some(column) => column.name.clone(),
                None => return Ok(None),
            }
        }
        _ => return Ok(None),
    };
    log::info!(
        "Stream {} stays with its cursor `{name}`, which sees no deletions. To compare it instead, clear its \
         state and its table in the destination.",
        table.id
    );
    Ok(Some(name))
}

pub(in crate::read) async fn read<B: Backend>(
    relation: Arc<Relation<B>>,
    indexes: &RowIndexes,
    stream: &mut StreamWriter<StreamState<B>>,
) -> Result<()> {
    let configured = stream.configured().clone();
    if relation.key.is_empty() {
        return Err(Error::config(
            "it is incremental, but has neither a key to compare its rows by nor a cursor. Give it a \
             `primary_key` or a cursor, or use a full refresh.",
        ));
    }
    FIELDS.require_free_names(&relation.table)?;
    let fields = FieldEncoder::for_comparison(FIELDS, &configured)?;
    let key = relation.table.key_columns(relation.key.clone());
    let facts = relation.backend.compare_facts(key.names()).await?;
    let mut resends = false;
    let (saved_index, mut progress, saved_cursor) = match stream.state()? {
        Some(StreamState::Compare(saved)) => {
            saved.require_same_rows(&key, facts.has_row_security)?;
            resends = saved.resend;
            (Some(saved.index), saved.progress, saved.cursor_micros)
        }
        _ => {
            if relation.settings.window.is_unbounded() {
                relation.estimate(stream);
            }
            (None, Progress::starting_with(relation.selected_names()), 0)
        }
    };
    let opening = Opening {
        stream: stream.id(),
        key: key.clone(),
        filter: relation.options.filter.as_deref(),
        saved: saved_index,
        is_handed_back: stream.checkpoints() == 0,
    };
    let mut index = RowIndex::open(opening, indexes.files.as_ref(), &indexes.room).await?;
    if resends {
        index.forget_rows().await?;
    }

    // The cursor comes from the clock, so that it keeps rising when the state is lost.
    let deletion_micros = facts.now_micros.max(saved_cursor.saturating_add(1));
    let cursor_micros = deletion_micros.saturating_add(1);
    let deletion = ChangeInfo {
        change: ChangeType::Deleted,
        cursor: deletion_micros.saturating_mul(NANOS_PER_MICRO),
        micros: facts.now_micros,
        location: (),
    };
    let trailers = Trailers::new(&fields, deletion, cursor_micros.saturating_mul(NANOS_PER_MICRO));
    let table = ComparedTable::open(relation, key, &facts, &progress, trailers).await?;
    let mut destination = StreamDestination {
        stream,
        cursor_micros,
        has_row_security: facts.has_row_security,
    };
    compare(
        Arc::new(table),
        &configured,
        &mut index,
        &mut progress,
        &mut destination,
    )
    .await
}

impl CompareState {
    /// Fails if a delivered row could be missed although the table still has it.
    fn require_same_rows(&self, key: &KeyColumns, has_row_security: bool) -> Result<()> {
        if self.index.key() != key.names() {
            return Err(Error::config(format!(
                "its key has changed from ({}) to ({}), so the rows that were delivered can no longer be \
                 found. Clear the stream's state, and its table in the destination.",
                self.index.key().join(", "),
                key.names().join(", ")
            )));
        }
        if !self.index.is_hashed_like(key) {
            return Err(Error::config(
                "the hashing of its key has changed, so the rows that were delivered can no longer be found. Clear \
                 the stream's state, and its table in the destination.",
            ));
        }
        if has_row_security && !self.has_row_security && self.index.rows() > 0 {
            return Err(Error::config(
                "row-level security has begun to hide rows from this role, and they would count as deleted. \
                 Give the role BYPASSRLS. Or, to sync only the rows that the policies show, clear the \
                 stream's state and its table in the destination.",
            ));
        }
        Ok(())
    }
}

struct StreamDestination<'a, B: Backend> {
    stream: &'a mut StreamWriter<StreamState<B>>,
    cursor_micros: i64,
    has_row_security: bool,
}

impl<B: Backend> Destination for StreamDestination<'_, B> {
    async fn send(&mut self, batch: Batch) -> Result<()> {
        self.stream.send(batch).await
    }

    async fn checkpoint(&mut self, index: SavedIndex, progress: &Progress) -> Result<()> {
        self.stream
            .checkpoint(&StreamState::Compare(Box::new(CompareState {
                index,
                progress: progress.clone(),
                cursor_micros: self.cursor_micros,
                has_row_security: self.has_row_security,
                resend: false,
            })))
    }
}
