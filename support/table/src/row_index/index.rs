//! One stream's row index during a run: its notes, and how it is saved.
//!
//! A note is *open* from when it is written until its records were sent. A checkpoint saves open notes as in
//! doubt, so it never claims a record that may not have arrived.

use tidemark_protocol::{Error, Result, StreamId};

use super::file_name::{FileName, Kind};
use super::saved::SavedPlace;
use super::{
    Block, Contents, Entry, KeyColumns, Merge, Overlay, RowHash, SavedIndex, SharedRoom, Size, Store, Stored,
    TooManyKeys, UnwrittenFiles,
};

/// The most keys in a block of merged notes.
const BLOCK_KEYS: usize = 50_000;

/// Notes are merged once there are this many, not counting one for each `LARGE_NOTE_KEYS` keys in them.
const MAX_NOTES: usize = 32;
const LARGE_NOTE_KEYS: usize = 10_000;

/// No block has this many rows, so with this group every block has one sum.
const MAX_GROUP: usize = 1 << 26;

/// Where the records of a note come from.
#[derive(Clone, Copy)]
pub enum Origin {
    /// A read of the table.
    Table,
    /// A log, which the next run reads again if this run's state is lost.
    Log,
}

/// One stream's row index, for the length of a run.
pub struct RowIndex {
    /// The ranges and notes.
    pub contents: Contents,
    pub(super) stream: StreamId,
    pub(super) key: KeyColumns,
    pub(super) store: Store,
    pub(super) room: SharedRoom,
    /// Notes of records that are being sent, and that `contents` does not cover yet.
    pub(super) open_notes: Vec<Stored>,
    /// The files of notes and manifests.
    pub(super) unwritten: UnwrittenFiles,
    pub(super) is_dry_run: bool,
    pub(super) has_unsaved_read: bool,
    /// The latest manifest, unless a note was written after it.
    pub(super) manifest: Option<FileName>,
    pub(super) previous_manifest: Option<FileName>,
}

impl RowIndex {
    /// The stream that the index belongs to.
    pub fn stream(&self) -> &StreamId {
        &self.stream
    }

    /// Whether an earlier run may have sent records from a read of the table, after the state that was opened.
    pub fn has_unsaved_read(&self) -> bool {
        self.has_unsaved_read
    }

    /// Drops the index, and leaves its room in the state to the other streams.
    pub fn release(self) {
        self.room.record(&self.stream, Size::default());
    }

    /// Where the blocks are.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Every block, in key order.
    pub fn merge(&self) -> Merge {
        Merge::new(&self.store, self.contents.blocks())
    }

    /// The notes in memory, or `None` if they are too many.
    pub async fn overlay(&self) -> Result<Option<Overlay>> {
        let mut overlay = Overlay::default();
        match Merge::new(&self.store, self.contents.notes()).next().await? {
            Some(window) if window.is_last() => overlay.add(window),
            _ => return Ok(None),
        }
        Ok(Some(overlay))
    }

    /// Notes records that are about to be sent. In files, a later run finds the note by itself, once
    /// [`write_files`](Self::write_files) has returned. In the state, the note needs a checkpoint.
    ///
    /// Returns the note. If the records are all the rows of a range, it can also be that range's block.
    pub fn note(&mut self, records: &Block, origin: Origin) -> Option<Stored> {
        let kind = match origin {
            _ if self.is_dry_run => Kind::Rows,
            Origin::Table => Kind::Note,
            Origin::Log => Kind::LogNote,
        };
        let note = self.store.prepare(kind, records, None, &mut self.unwritten);
        if note.is_some() {
            self.manifest = None;
        }
        self.open_notes.extend(note.clone());
        note
    }

    /// Writes the files of the notes and manifests so far.
    pub async fn write_files(&mut self) -> Result<()> {
        self.unwritten.write().await
    }

    /// Leaves the work of [`write_files`](Self::write_files) to the caller, who must not go on if it fails.
    pub fn move_unwritten_files(&mut self, into: &mut UnwrittenFiles) {
        into.append(&mut self.unwritten);
    }

    /// Whether records were noted that the index does not cover yet.
    pub fn has_open_notes(&self) -> bool {
        !self.open_notes.is_empty()
    }

    /// Call this once the ranges cover every record that was noted.
    pub fn drop_open_notes(&mut self) {
        self.open_notes.clear();
    }

    /// Call this once the noted records were sent, if no range covers them.
    pub fn confirm_open_notes(&mut self) {
        self.contents.sent.append(&mut self.open_notes);
    }

    /// Call this before ranges are replaced. A note would otherwise overrule a range that is newer.
    pub fn doubt_all_notes(&mut self) {
        let contents = &mut self.contents;
        contents.doubts.append(&mut contents.merged);
        contents.doubts.append(&mut contents.sent);
    }

    /// Call this once a comparison of the whole table has settled every key in the notes.
    pub fn drop_notes(&mut self) {
        self.doubt_all_notes();
        self.contents.doubts.clear();
    }

    /// Makes `blocks` all that was delivered. No two of them may hold the same key.
    pub fn replace_with(&mut self, blocks: Vec<Stored>) {
        self.contents = Contents {
            merged: blocks,
            ..Contents::default()
        };
    }

    /// Makes every row count as one that was never sent. The keys stay, so that deletions are still found.
    pub async fn forget_rows(&mut self) -> Result<()> {
        let blocks = self.merged_keys(RowHash::MAYBE).await?;
        self.replace_with(blocks);
        Ok(())
    }

    /// For an index of keys alone: merges notes once they are many. The cost is in proportion to the notes.
    pub async fn merge_notes_if_due(&mut self) -> Result<()> {
        let keys = |blocks: &[Stored]| blocks.iter().map(Stored::keys).sum::<u64>() as usize;
        let contents = &self.contents;
        let noted = keys(&contents.sent);
        let is_many = contents.sent.len() + contents.doubts.len() > MAX_NOTES + noted / LARGE_NOTE_KEYS;
        if noted > 2 * keys(&contents.merged).max(BLOCK_KEYS) || (is_many && !contents.doubts.is_empty()) {
            self.merge_all_keys().await?;
        } else if is_many {
            let mut merge = Merge::new(&self.store, contents.sent.iter().map(|block| (block, true)));
            let mut blocks = Vec::new();
            while let Some(window) = merge.next().await? {
                let entries = window.claims.into_iter().map(|claim| claim.entry);
                self.put_in_blocks(entries.collect(), &mut blocks).await?;
            }
            self.contents.sent = blocks;
        }
        Ok(())
    }

    /// For an index of keys alone: makes it as small as it can be.
    pub async fn merge_all_keys(&mut self) -> Result<()> {
        let blocks = self.merged_keys(RowHash::UNKNOWN).await?;
        self.replace_with(blocks);
        Ok(())
    }

    /// Every delivered key, with `hash` in place of its own.
    pub(super) async fn merged_keys(&self, hash: RowHash) -> Result<Vec<Stored>> {
        let mut merge = self.merge();
        let mut blocks = Vec::new();
        while let Some(window) = merge.next().await? {
            let entries = window.delivered().map(|entry| Entry::new(entry.key, hash));
            self.put_in_blocks(entries.collect(), &mut blocks).await?;
        }
        Ok(blocks)
    }

    async fn put_in_blocks(&self, entries: Vec<Entry>, blocks: &mut Vec<Stored>) -> Result<()> {
        for entries in entries.chunks(BLOCK_KEYS) {
            blocks.extend(self.store.put(&Block::new(entries.to_vec()), None).await?);
        }
        Ok(())
    }

    /// The bytes that the keys may take in the state, or `None` if they are in files.
    pub fn room_for_keys(&self) -> Option<usize> {
        (!self.store.has_files()).then(|| self.room.allowance(&self.stream).keys)
    }

    /// The bytes that [`save`](Self::save) writes, into the state or into a manifest.
    pub fn saved_bytes(&self) -> usize {
        self.contents.size().total
    }

    /// Gives up hashes until the index fits in the state. Fails if even its keys do not.
    pub fn fit(&mut self) -> Result<(), TooManyKeys> {
        if self.store.has_files() {
            self.room.record(&self.stream, Size::default());
            return Ok(());
        }
        let allowance = self.room.allowance(&self.stream);
        let mut size = self.contents.size();
        if size.keys > allowance.keys {
            return Err(TooManyKeys);
        }
        // A checkpoint also holds the keys in doubt, so some room is left for those.
        let allowed = allowance.total - allowance.total / 8;
        while size.total > allowed.max(size.keys) && self.store.group() < MAX_GROUP {
            self.store.set_group(2 * self.store.group());
            self.contents.set_group(self.store.group());
            size = self.contents.size();
        }
        self.room.record(&self.stream, size);
        Ok(())
    }

    /// The index for a checkpoint. The keys of open notes are in doubt there. The checkpoint must wait for
    /// [`write_files`](Self::write_files).
    pub fn save(&mut self) -> Result<SavedIndex> {
        self.fit()?;
        let mut contents = self.contents.clone();
        contents.doubts.extend_from_slice(&self.open_notes);
        let place = match self.store.files() {
            None => {
                // Rows in doubt are mostly sent again anyway, so their hashes are not worth any room.
                for note in &mut contents.doubts {
                    note.drop_hashes();
                }
                SavedPlace::State(contents)
            }
            Some(files) => {
                let bytes = serde_json::to_vec(&contents).map_err(Error::unexpected)?;
                let manifest = files.prepare(Kind::Manifest, bytes, self.manifest, &mut self.unwritten);
                self.manifest = Some(manifest);
                SavedPlace::Files {
                    folder: files.folder.clone(),
                    manifest,
                    previous: self.previous_manifest,
                }
            }
        };
        Ok(SavedIndex {
            key: self.key.names().to_vec(),
            hashing: self.key.hashing.clone(),
            rows: self.contents.rows(),
            place,
        })
    }
}
