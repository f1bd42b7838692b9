//! The keys that a stream of a log has delivered.
//!
//! A log does not name the rows that go with a TRUNCATE, a dropped partition or a swap, nor those in a gap.
//! With the delivered keys at hand, a scan of the table's keys finds them. Without, the stream is marked, and
//! fails in every run until the user has reset it.
//!
//! No delivered key is missed, because each record's key is noted before the record is sent, and the keys are
//! saved in the same checkpoint as the log's position. A snapshot's own checkpoints do not save the keys. A later
//! run finds its notes in the files. If the keys are in the state, they are listed and saved before it begins.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Record, Result, StreamId};
use tidemark_table::row_index::{
    BadFile, Block, Entry, Key, KeyColumns, Opening, Origin, RowHash, RowHasher, RowIndex, SavedIndex, Size,
};
use tokio::sync::Mutex;

use super::FollowedTable;
use crate::read::compare::Progress;
use crate::row_indexes::RowIndexes;

/// Why a table is compared although all its changes are logged now. It is worded to follow "because".
pub(super) const HAD_UNLOGGED_CHANGES: &str = "it could change without being logged until after the last run";

/// What the log's state saves of one stream's keys.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SavedKeys {
    /// `None` if the keys do not fit in the state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) index: Option<SavedIndex>,
    /// Set if the table is compared as well as followed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) comparison: Option<Progress>,
    /// Whether rows were delivered before the index was started, and the table has not been scanned since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_incomplete: bool,
    /// Whether the table may have lost rows, or gained some, that the index does not know of.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) needs_scan: bool,
    /// Whether a run whose state was lost has read the table, for a reason that this state does not know.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_unexplained_read: bool,
    /// Why rows were removed since the last scan. It is worded to follow "because".
    #[serde(skip_serializing_if = "Option::is_none")]
    unscanned_removal: Option<String>,
    /// Why rows were removed, if their keys were not at hand.
    #[serde(skip_serializing_if = "Option::is_none")]
    unsent_deletions: Option<String>,
}

impl SavedKeys {
    pub(super) fn size(&self) -> Size {
        self.index.as_ref().map(SavedIndex::size).unwrap_or_default()
    }

    pub(super) fn has_unscanned_removal(&self) -> bool {
        self.unscanned_removal.is_some()
    }

    /// Call this once the index has the table's keys, and the deletions were sent.
    pub(super) fn mark_scanned(&mut self) {
        self.is_incomplete = false;
        self.unscanned_removal = None;
    }

    /// The same, with a later index.
    pub(super) fn with_index(&self, index: SavedIndex, progress: &Progress) -> Self {
        Self {
            index: Some(index),
            comparison: self.comparison.as_ref().map(|_| progress.clone()),
            ..self.clone()
        }
    }
}

/// Picks the keys to keep of streams that were left out. Most such streams never come back, so those whose keys
/// are in the state get little room.
pub(super) fn worth_keeping(mut left_out: Vec<(StreamId, SavedKeys)>) -> Vec<(StreamId, SavedKeys)> {
    const ROOM: usize = 256 << 10;
    left_out.sort_by_cached_key(|(id, keys)| (keys.size().total, id.clone()));
    let mut total = 0;
    left_out.retain(|(_, keys)| {
        total += keys.size().total;
        total <= ROOM
    });
    left_out
}

/// A stream's keys, while its snapshot has them.
#[derive(Clone)]
pub(crate) struct SharedKeys {
    columns: KeyColumns,
    keys: Arc<Mutex<Option<StreamKeys>>>,
}

impl SharedKeys {
    pub(super) fn new(keys: StreamKeys) -> Self {
        Self {
            columns: keys.key.clone(),
            keys: Arc::new(Mutex::new(Some(keys))),
        }
    }

    pub(crate) fn columns(&self) -> &KeyColumns {
        &self.columns
    }

    /// Notes the keys of records that are sent next.
    pub(crate) async fn note(&self, sent: Vec<Key>) -> Result<()> {
        let mut keys = self.keys.lock().await;
        let Some(keys) = keys.as_mut() else { return Ok(()) };
        keys.pending
            .extend(sent.into_iter().map(|key| Entry::new(key, RowHash::UNKNOWN)));
        keys.note(Origin::Table).await?;
        match &mut keys.index {
            Some(index) => index.write_files().await,
            None => Ok(()),
        }
    }

    pub(super) async fn take(&self) -> Option<StreamKeys> {
        self.keys.lock().await.take()
    }
}

/// One stream's delivered keys, for the length of a run.
pub(super) struct StreamKeys {
    /// Its `index` is that of the last checkpoint.
    pub(super) saved: SavedKeys,
    /// `None` if the keys do not fit in the state.
    pub(super) index: Option<RowIndex>,
    pub(super) key: KeyColumns,
    /// Set if the table is compared, and so needs each row's hash.
    hasher: Option<RowHasher>,
    /// The keys of the records that are about to be sent.
    pending: Vec<Entry>,
}

impl StreamKeys {
    /// `None` for a stream whose records have no key. `has_delivered` is false for a stream that is new, or
    /// that the user has reset. `may_compare` is false if no table may be read.
    pub(super) async fn open<T>(
        stream: &StreamId,
        table: &FollowedTable<T>,
        saved: Option<SavedKeys>,
        has_delivered: bool,
        may_compare: bool,
        indexes: &RowIndexes,
    ) -> Result<Option<Self>> {
        if table.key.is_empty() || !table.key.iter().all(|index| table.selected.contains(index)) {
            return Ok(None);
        }
        let key = table
            .common
            .key_columns(table.names(&table.key).map(str::to_owned).collect());
        let were_too_many = saved.as_ref().is_some_and(|saved| saved.index.is_none());
        let mut saved = saved.unwrap_or_default();
        saved.index = saved
            .index
            .filter(|index| index.key() == key.names() && index.is_hashed_like(&key));
        let index = if were_too_many && has_delivered && indexes.files.is_none() {
            None
        } else {
            Some(open_index(stream, &key, &mut saved, has_delivered, indexes).await?)
        };
        if !has_delivered {
            saved.is_incomplete = false;
            saved.unsent_deletions = None;
        }
        // A table that could change unlogged until some time after the last run needs one more comparison.
        let was_compared = has_delivered && saved.comparison.is_some();
        let is_compared = may_compare && (table.unlogged_changes.is_some() || was_compared);
        if is_compared && were_too_many && has_delivered {
            let cause = table.unlogged_changes.unwrap_or(HAD_UNLOGGED_CHANGES);
            saved.unsent_deletions.get_or_insert_with(|| cause.to_owned());
        }
        let has_unsaved_read = index.as_ref().is_some_and(RowIndex::has_unsaved_read);
        saved.has_unexplained_read |= has_unsaved_read && !saved.needs_scan && !is_compared;
        let selected = || table.names(&table.selected);
        saved.comparison = is_compared.then(|| {
            let earlier = saved.comparison.take();
            earlier.unwrap_or_else(|| Progress::starting_with(selected()))
        });
        let hasher = saved
            .comparison
            .as_ref()
            .map(|progress| RowHasher::new(&progress.first_columns, selected()));
        Ok(Some(Self {
            saved,
            index,
            key,
            hasher,
            pending: Vec::new(),
        }))
    }

    /// The entry for a record whose data begins at `start`, and has no change fields yet.
    #[inline]
    pub(super) fn entry(&self, record: &Record<'_>, start: usize, is_deleted: bool) -> Option<Entry> {
        self.index.as_ref()?;
        let hash = match &self.hasher {
            _ if is_deleted => RowHash::ABSENT,
            Some(hasher) => hasher.hash(record, start),
            None => RowHash::UNKNOWN,
        };
        Some(Entry::new(self.key.of_record(&record.data[start..])?, hash))
    }

    #[inline]
    pub(super) fn add(&mut self, entry: Entry) {
        self.pending.push(entry);
    }

    /// Notes the keys that were added. Their records must be sent once the index's files are written, and before
    /// any checkpoint.
    pub(super) async fn note(&mut self, origin: Origin) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        let Some(index) = self.index.as_mut().filter(|_| !pending.is_empty()) else {
            return Ok(());
        };
        index.note(&Block::new(pending), origin);
        index.confirm_open_notes();
        self.make_room().await
    }

    /// Merges the notes if they do not fit in the state, and gives the keys up if that is not enough.
    async fn make_room(&mut self) -> Result<()> {
        let Some(index) = &mut self.index else {
            return Ok(());
        };
        if index.fit().is_ok() {
            return Ok(());
        }
        index.merge_all_keys().await?;
        // With no room to spare, every few changes would need another merge.
        let spare_room = index.room_for_keys().unwrap_or(usize::MAX) / 16 * 15;
        if index.saved_bytes() > spare_room || index.fit().is_err() {
            self.give_up();
        }
        Ok(())
    }

    /// Drops keys that do not fit in the state.
    pub(super) fn give_up(&mut self) {
        if let Some(index) = self.index.take() {
            log::warn!(
                "Stream {}: its keys do not fit in the state, so it will fail if rows are removed without \
                 being logged, as by TRUNCATE. Set `row_index_url` to prevent that.",
                index.stream()
            );
            index.release();
        }
        if let Some(cause) = self.saved.unscanned_removal.take() {
            self.saved.unsent_deletions = Some(cause);
        }
    }

    /// For a new stream that takes no snapshot, because another tool has delivered its rows.
    pub(super) fn assume_unknown_rows(&mut self) {
        self.saved.is_incomplete = true;
        self.saved.needs_scan = true;
    }

    /// Whether the index holds every key that was delivered.
    pub(super) fn is_complete(&self) -> bool {
        self.index.is_some() && !self.saved.is_incomplete
    }

    /// Records that the table has lost rows that the log does not name.
    pub(super) fn report_removal(&mut self, cause: &str) {
        self.saved.needs_scan = true;
        let removal = if self.is_complete() {
            &mut self.saved.unscanned_removal
        } else {
            &mut self.saved.unsent_deletions
        };
        removal.get_or_insert_with(|| cause.to_owned());
    }

    /// Fails if the destination has rows that the table has lost, and that nothing will delete.
    pub(super) fn require_no_unsent_deletions(&self) -> Result<()> {
        let Some(cause) = &self.saved.unsent_deletions else {
            return Ok(());
        };
        let (reason, prevention) = match self.index {
            None => (
                "do not fit in the state",
                " To keep this from happening again, set `row_index_url` first.",
            ),
            Some(_) => ("were not kept at that time", ""),
        };
        Err(Error::config(format!(
            "rows may have been removed that the log does not name, because {cause}. Their deletions cannot be \
             sent, because the stream's keys {reason}. Clear the stream's state and its table in the \
             destination.{prevention}"
        )))
    }

    /// Keeps the notes few. A table that is compared has none left at the end of a run.
    pub(super) async fn merge_notes_if_due(&mut self) -> Result<()> {
        match &mut self.index {
            Some(index) if self.hasher.is_none() => index.merge_notes_if_due().await,
            _ => Ok(()),
        }
    }

    /// Call this after a snapshot. In the state, its notes repeat the keys that were listed before it.
    pub(super) async fn merge_notes_in_state(&mut self) -> Result<()> {
        match &mut self.index {
            Some(index) if !index.store().has_files() => index.merge_all_keys().await,
            _ => Ok(()),
        }
    }

    /// The keys for a checkpoint, which must wait until the index's files are written.
    pub(super) async fn save(&mut self) -> Result<SavedKeys> {
        self.make_room().await?;
        self.saved.index = match &mut self.index {
            Some(index) => Some(index.save()?),
            None => None,
        };
        Ok(self.saved.clone())
    }
}

async fn open_index(
    stream: &StreamId,
    key: &KeyColumns,
    saved: &mut SavedKeys,
    has_delivered: bool,
    indexes: &RowIndexes,
) -> Result<RowIndex> {
    let open = |saved| {
        let opening = Opening {
            stream,
            key: key.clone(),
            filter: None,
            saved,
            is_handed_back: true,
        };
        RowIndex::open(opening, indexes.files.as_ref(), &indexes.room)
    };
    if saved.index.is_none() {
        saved.is_incomplete = has_delivered;
        saved.needs_scan |= has_delivered;
        return open(None).await;
    }
    let error = match open(saved.index.clone()).await {
        Err(error) => error,
        index => return index,
    };
    // A reset is the remedy for a bad file. And if an older state was put back, a new index takes over the
    // keys of the later ones, while the log names the rows that were deleted in between.
    let bad_file = error.find_cause::<BadFile>();
    if bad_file.is_some_and(|file| file.is_superseded || !has_delivered) {
        saved.needs_scan = true;
        return open(None).await;
    }
    Err(error)
}
