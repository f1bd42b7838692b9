//! Compares the rows in one range of the key with what was delivered. It does no input or output.
//!
//! A key is deleted only if no row with that key was seen. So the caller must ask for the deletions only
//! after it has read the whole range without an error.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tidemark_protocol::ChangeType;

use super::block::sum;
use super::entry::Claim;
use super::{Block, Entry, Key, RowHash, Window};

/// An index's notes, in memory. A note does not say which range its key is in, so every range consults them.
#[derive(Default)]
pub struct Overlay {
    /// Each claim, and whether a range has dealt with its key.
    claims: HashMap<Key, (Claim, AtomicBool)>,
}

impl Overlay {
    /// Adds some of the notes.
    pub fn add(&mut self, window: Window) {
        for claim in window.claims {
            self.claims
                .insert(claim.entry.key.clone(), (claim, AtomicBool::new(false)));
        }
    }

    /// Whether there are no notes.
    pub fn is_empty(&self) -> bool {
        self.claims.is_empty()
    }

    /// Once every range has been read: the keys that may have been delivered, and that no range has.
    pub fn deletions(&self) -> Vec<Key> {
        let mut keys = Vec::new();
        for (key, (claim, is_settled)) in &self.claims {
            if !is_settled.load(Ordering::Relaxed) && claim.entry.hash != RowHash::ABSENT {
                keys.push(key.clone());
            }
        }
        keys.sort();
        keys
    }

    /// The noted keys, in no order.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.claims.keys()
    }

    /// Takes the [`deletions`](Self::deletions) before any range is read, once every key of the table was
    /// [settled](Self::settle). The caller must send them at once.
    pub fn delete_early(&mut self) -> Vec<Key> {
        let keys = self.deletions();
        for key in &keys {
            if let Some((claim, _)) = self.claims.get_mut(key) {
                claim.entry.hash = RowHash::ABSENT;
                claim.is_certain = true;
            }
        }
        for (_, is_settled) in self.claims.values_mut() {
            *is_settled.get_mut() = false;
        }
        keys
    }

    /// What the destination holds for a key, given what the key's range says.
    #[inline]
    fn held(&self, key: &Key, in_range: RowHash) -> RowHash {
        match self.claims.get(key) {
            Some((claim, _)) => claim.after(in_range),
            None => in_range,
        }
    }

    /// Records that a key needs no deletion from here: the table has it, or its range deletes it.
    #[inline]
    pub fn settle(&self, key: &Key) {
        if let Some((_, is_settled)) = self.claims.get(key) {
            is_settled.store(true, Ordering::Relaxed);
        }
    }
}

/// What was delivered of one range. Several tasks may each compare a part of the range with it.
pub struct Delivered {
    block: Block,
    is_seen: Vec<AtomicBool>,
    overlay: Arc<Overlay>,
    /// The keys that were taken by [`delete_early`](Self::delete_early), in order.
    deleted_early: Vec<Key>,
}

impl Delivered {
    /// `block` is the range's own.
    pub fn new(block: Block, overlay: Arc<Overlay>) -> Self {
        Self {
            is_seen: block.entries.iter().map(|_| AtomicBool::new(false)).collect(),
            block,
            overlay,
            deleted_early: Vec::new(),
        }
    }

    /// Records that the range has a key, for [`delete_early`](Self::delete_early).
    pub fn mark_present(&self, key: &Key) {
        if let Ok(position) = self.block.entries.binary_search_by(|entry| entry.key.cmp(key)) {
            self.is_seen[position].store(true, Ordering::Relaxed);
        }
    }

    /// Takes the [`deletions`](Self::deletions) before any row is compared, once every key of the range was
    /// marked as present.
    pub fn delete_early(&mut self) {
        self.deleted_early = self.deletions();
        self.is_seen.fill_with(AtomicBool::default);
    }

    /// The deletions that must be sent before the range's other records.
    pub fn deleted_early(&self) -> &[Key] {
        &self.deleted_early
    }

    /// What the destination holds for a key, given what the block says.
    #[inline]
    fn held(&self, key: &Key, in_block: RowHash) -> RowHash {
        if self.deleted_early.binary_search(key).is_ok() {
            return RowHash::ABSENT;
        }
        self.overlay.held(key, in_block)
    }

    /// Whether several rows share one sum. [`RangeDiff::check_sums`] must then come first.
    pub fn has_sums(&self) -> bool {
        !self.block.sums.is_empty()
    }

    /// Whether the server's version of a row can show that the row is unchanged.
    pub fn has_versions(&self) -> bool {
        self.block.entries.iter().any(|entry| entry.version != 0)
    }

    /// Once the whole range has been read: the delivered keys that it no longer has.
    pub fn deletions(&self) -> Vec<Key> {
        let mut keys = Vec::new();
        for (entry, is_seen) in self.block.entries.iter().zip(&self.is_seen) {
            if !is_seen.load(Ordering::Relaxed) {
                self.overlay.settle(&entry.key);
                if self.held(&entry.key, entry.hash) != RowHash::ABSENT {
                    keys.push(entry.key.clone());
                }
            }
        }
        keys
    }
}

/// A row that a query found.
#[derive(Clone)]
pub struct FoundRow {
    /// The row's key.
    pub key: Key,
    /// The server's version of the row, or 0.
    pub version: u64,
    /// Whether the row is outside the stream's dates. It is then neither sent nor deleted.
    pub is_held_back: bool,
}

/// Takes the rows of a range, or of a part of one, and builds the entries that replace the delivered ones.
pub struct RangeDiff {
    delivered: Arc<Delivered>,
    /// By position in the block, the hashes that [`check_sums`](Self::check_sums) has proved.
    proved: Vec<RowHash>,
    /// Rows mostly come in key order, so a key is first looked for after the last one.
    last_position: usize,
    entries: Vec<Entry>,
    rows: u64,
    version_sum: u64,
}

impl RangeDiff {
    /// A comparison that has seen no row, and has room for `expected_rows`.
    pub fn new(delivered: Arc<Delivered>, expected_rows: usize) -> Self {
        Self {
            delivered,
            proved: Vec::new(),
            last_position: 0,
            entries: Vec::with_capacity(expected_rows),
            rows: 0,
            version_sum: 0,
        }
    }

    /// Where a group of rows still has its saved sum, takes each of these hashes as the delivered one. The
    /// rows of any other group count as changed.
    ///
    /// A row that was held back when the sum was saved counts there as unknown, since it may change unsent.
    pub fn check_sums(&mut self, rows: &[(FoundRow, RowHash)]) {
        let mut of_all_rows = vec![RowHash::UNKNOWN; self.delivered.block.entries.len()];
        let mut of_sent_rows = of_all_rows.clone();
        for (row, hash) in rows {
            if let Some(position) = self.position(&row.key) {
                of_all_rows[position] = *hash;
                if !row.is_held_back {
                    of_sent_rows[position] = *hash;
                }
            }
        }
        let block = &self.delivered.block;
        let groups = of_sent_rows
            .chunks_mut(block.group)
            .zip(of_all_rows.chunks(block.group));
        for ((of_sent_rows, of_all_rows), saved_sum) in groups.zip(&block.sums) {
            let has_saved_sum = |group: &[RowHash]| sum(group.iter().map(|hash| &hash.0)) == *saved_sum;
            if !has_saved_sum(of_sent_rows) && !has_saved_sum(of_all_rows) {
                of_sent_rows.fill(RowHash::UNKNOWN);
            }
        }
        self.proved = of_sent_rows;
    }

    /// Whether [`add`](Self::add) would ask for a record.
    pub fn is_changed(&mut self, row: &FoundRow, hash: RowHash) -> bool {
        let position = self.position(&row.key);
        !row.is_held_back && self.held(&row.key, position) != hash
    }

    /// Takes a row whose values were not read, if they are not needed: it is held back, or it still has the
    /// version that was delivered. Otherwise gives the row back.
    #[inline]
    pub fn add_unread(&mut self, row: FoundRow) -> Option<FoundRow> {
        let position = self.position(&row.key);
        let mut held = self.held(&row.key, position);
        if row.is_held_back && held != RowHash::ABSENT && self.delivered.has_sums() {
            held = RowHash::UNKNOWN;
        }
        let saved = position.map(|position| &self.delivered.block.entries[position]);
        // A version only vouches for the hash that it was saved with.
        let version = saved
            .filter(|saved| saved.hash == held && held.is_known())
            .map_or(0, |saved| saved.version);
        if !row.is_held_back && (version == 0 || version != row.version) {
            return Some(row);
        }
        self.keep(row, position, held, version);
        None
    }

    /// Takes a row with the hash of its record. Returns how to label the record, if it must be sent.
    #[inline]
    pub fn add(&mut self, row: FoundRow, hash: RowHash) -> Option<ChangeType> {
        if row.is_held_back {
            self.add_unread(row);
            return None;
        }
        let position = self.position(&row.key);
        let change = self.held(&row.key, position).change_to(hash);
        let version = row.version;
        self.keep(row, position, hash, version);
        change
    }

    /// Like [`add`](Self::add), but a row inside the dates is sent even if it is unchanged.
    ///
    /// The destination then drops the other rows that it has inside the dates. So a changed row that is held back
    /// may be gone there, and must be sent later even if its change is undone.
    pub fn restate(&mut self, row: FoundRow, hash: RowHash) -> Option<ChangeType> {
        let position = self.position(&row.key);
        let held = self.held(&row.key, position);
        if !row.is_held_back {
            self.keep(row, position, hash, 0);
            return Some(held.change_to(hash).unwrap_or(ChangeType::Updated));
        }
        let is_settled = held == hash || held == RowHash::ABSENT;
        self.keep(row, position, if is_settled { held } else { RowHash::UNKNOWN }, 0);
        None
    }

    /// How many rows were taken, counting those that are held back.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The sum of those rows' versions. While the server computes the same sum, it has the same rows.
    pub fn version_sum(&self) -> u64 {
        self.version_sum
    }

    /// What the destination holds once the records and the deletions were sent. `None` if two rows had the
    /// same key.
    pub fn into_block(self) -> Option<Block> {
        let count = self.entries.len();
        let block = Block::new(self.entries);
        (block.entries.len() == count).then_some(block)
    }

    #[inline]
    fn position(&mut self, key: &Key) -> Option<usize> {
        let entries = &self.delivered.block.entries;
        let is_at = |position: &usize| entries.get(*position).is_some_and(|entry| entry.key == *key);
        self.last_position = match [self.last_position + 1, self.last_position]
            .into_iter()
            .find(is_at)
        {
            Some(position) => position,
            None => entries.binary_search_by(|entry| entry.key.cmp(key)).ok()?,
        };
        Some(self.last_position)
    }

    /// What the destination holds for a key.
    #[inline]
    fn held(&self, key: &Key, position: Option<usize>) -> RowHash {
        let in_range = match position {
            Some(position) if self.proved.is_empty() => self.delivered.block.entries[position].hash,
            Some(position) => self.proved[position],
            None => RowHash::ABSENT,
        };
        self.delivered.held(key, in_range)
    }

    #[inline]
    fn keep(&mut self, row: FoundRow, position: Option<usize>, hash: RowHash, version: u64) {
        if let Some(position) = position {
            self.delivered.is_seen[position].store(true, Ordering::Relaxed);
        }
        self.delivered.overlay.settle(&row.key);
        self.rows += 1;
        self.version_sum = self.version_sum.wrapping_add(row.version);
        if hash != RowHash::ABSENT {
            self.entries.push(Entry {
                key: row.key,
                hash,
                version,
            });
        }
    }
}
