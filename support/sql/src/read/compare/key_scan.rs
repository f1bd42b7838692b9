//! Lists a table's keys, and sends a deletion for each delivered key that is not among them.
//!
//! This needs no ranges, so it works when the server's order has changed, and for keys that a log delivered.
//! No deletion is sent before every key has been listed, so an error deletes nothing.

use std::collections::HashSet;

use tidemark_protocol::Result;
use tidemark_table::row_index::{
    Block, Contents, Entry, Key, Overlay, Range, RowHash, RowIndex, Store, TooManyKeys, Window,
};

use super::delivery::{Delivery, Destination};
use super::order::{Bound, Cutter, KeyOrder};
use super::{ComparedTable, Progress};
use crate::backend::Backend;
use crate::read::scan::MAX_ROWS;

/// The fewest rows in a listed range. Keys are small, however wide their rows are.
const MIN_ROWS: u64 = 10_000;

/// A range of a table's present keys.
pub(super) struct ListedRange {
    range: Range,
    /// The lowest and the highest key.
    bounds: (Key, Key),
}

/// Reads the keys of the rows that meet a condition, one range at a time.
struct KeyListing<'a, B> {
    table: &'a ComparedTable<B>,
    condition: &'a str,
    range_rows: u64,
    /// `None` if the table is empty.
    cutter: Option<Cutter>,
}

impl<'a, B: Backend> KeyListing<'a, B> {
    async fn start(table: &'a ComparedTable<B>, condition: &'a str, range_rows: u64) -> Result<Self> {
        let highest = table.order.highest(&table.relation, None).await?;
        Ok(Self {
            table,
            condition,
            range_rows: table.range_rows(range_rows),
            cutter: highest.map(|highest| Cutter::new(None, highest)),
        })
    }

    /// The next range's upper bound and keys, or `None` after the last range.
    async fn next(&mut self) -> Result<Option<(Bound, Vec<Key>)>> {
        let table = self.table;
        let Some(cutter) = self.cutter.as_mut().filter(|cutter| !cutter.is_done()) else {
            return Ok(None);
        };
        table.relation.turn.reserve_room().await;
        let mut part = cutter
            .next(&table.relation, &table.order, Some(self.range_rows))
            .await?;
        let condition = format!("{} AND {}", self.condition, part.condition);
        let mut keys = Vec::new();
        table
            .for_each_key(&mut part.transaction, &condition, |key| keys.push(key))
            .await?;
        B::finish(part.transaction).await;
        Ok(Some((part.last, keys)))
    }
}

/// Lists the keys of the rows that meet `condition`. Fails as soon as they do not fit in the state.
pub(super) async fn list_keys<B: Backend>(
    table: &ComparedTable<B>,
    index: &RowIndex,
    condition: &str,
    range_rows: u64,
) -> Result<Vec<ListedRange>> {
    let mut listed = Vec::new();
    let mut room = index.room_for_keys();
    let mut listing = KeyListing::start(table, condition, range_rows.max(MIN_ROWS)).await?;
    while let Some((last, keys)) = listing.next().await? {
        let table_rows = keys.len() as u64;
        let block = Block::new(
            keys.into_iter()
                .map(|key| Entry::new(key, RowHash::UNKNOWN))
                .collect(),
        );
        let Some(bounds) = block.bounds() else {
            continue;
        };
        let range = Range {
            table_rows,
            block: index.store().put(&block, None).await?,
            ..Range::unread(last)
        };
        if let Some(room) = &mut room {
            *room = room.checked_sub(range.key_bytes()).ok_or(TooManyKeys)?;
        }
        listed.push(ListedRange { range, bounds });
    }
    Ok(listed)
}

/// Sends the deletions among the noted keys now, if a row that is sent later could be taken for one of them.
pub(super) async fn delete_noted_keys_early<B: Backend, D: Destination>(
    table: &ComparedTable<B>,
    delivery: &mut Delivery<'_, B, D>,
    overlay: &mut Overlay,
) -> Result<()> {
    // A key of another kind was sent before the column's type changed.
    let has_integer_key = matches!(table.order, KeyOrder::Integer { .. });
    let is_other_kind = |key: &Key| matches!(key, Key::Integer(_)) != has_integer_key;
    if overlay.is_empty() || !(table.can_respell_keys || overlay.keys().any(is_other_kind)) {
        return Ok(());
    }
    let mut listing = KeyListing::start(table, "true", MAX_ROWS).await?;
    while let Some((_, keys)) = listing.next().await? {
        for key in &keys {
            overlay.settle(key);
        }
    }
    delivery.delete(overlay.delete_early()).await?;
    delivery.flush().await?;
    // No range covers these deletions yet, so their note must last until the pass has ended.
    delivery.index.confirm_open_notes();
    delivery.index.doubt_all_notes();
    delivery.drop_open_notes();
    Ok(())
}

/// Cuts the index into new ranges, and places every note's key in one.
///
/// `trusts_hashes` is false if a row may have been deleted by mistake, so that every row must be sent again.
pub(super) async fn cut_anew<B: Backend, D: Destination>(
    table: &ComparedTable<B>,
    delivery: &mut Delivery<'_, B, D>,
    trusts_hashes: bool,
) -> Result<()> {
    let mut listed = list_keys(table, delivery.index, "true", delivery.progress.range_rows).await?;
    let store = delivery.index.store().clone();
    let mut merge = delivery.index.merge();
    while let Some(window) = merge.next().await? {
        let mut delivered = DeliveredKeys::new(&window);
        for ListedRange { range, bounds } in &mut listed {
            let Some(stored) = range.block.as_ref().filter(|_| window.overlaps(bounds)) else {
                continue;
            };
            let mut entries = store.load(stored).await?.into_entries();
            entries.retain_mut(|entry| {
                if !window.covers(&entry.key) {
                    return true;
                }
                let Some(earlier) = delivered.find(&entry.key) else {
                    return false;
                };
                if trusts_hashes {
                    entry.clone_from(earlier);
                }
                true
            });
            range.block = store.put(&Block::new(entries), Some(stored)).await?;
        }
        delivery.delete(delivered.into_missing()).await?;
    }
    delivery.flush().await?;
    let ranges = listed.into_iter().map(|listed| listed.range).collect();
    delivery.index.contents = Contents::of_ranges(table.order_signature.clone(), ranges);
    delivery.drop_open_notes();
    delivery.checkpoint().await
}

/// For an index of keys alone: sends the deletions, and leaves the index with the table's present keys.
///
/// Returns whether the table has a row that a destination may take for a deleted one. Such a row must be sent
/// again, since the log has delivered it before the deletion.
pub(crate) async fn delete_missing_keys<B: Backend>(
    table: &ComparedTable<B>,
    index: &mut RowIndex,
    progress: &mut Progress,
    destination: &mut impl Destination,
) -> Result<bool> {
    let listed = list_keys(table, index, "true", MAX_ROWS).await?;
    let mut has_respelled_key = false;
    let store = index.store().clone();
    let mut merge = index.merge();
    let mut delivery = Delivery::new(table, index, progress, destination);
    while let Some(window) = merge.next().await? {
        let mut delivered = DeliveredKeys::new(&window);
        for ListedRange { range, bounds } in &listed {
            if let Some(stored) = &range.block
                && window.overlaps(bounds)
                && !delivered.entries.is_empty()
            {
                for entry in store.load(stored).await?.into_entries() {
                    delivered.find(&entry.key);
                }
            }
        }
        let missing = delivered.into_missing();
        if table.can_respell_keys && !has_respelled_key {
            has_respelled_key = has_another_spelling(&store, &listed, &missing).await?;
        }
        delivery.delete(missing).await?;
    }
    delivery.flush().await?;
    delivery.drop_open_notes();
    index.replace_with(
        listed
            .into_iter()
            .filter_map(|listed| listed.range.block)
            .collect(),
    );
    Ok(has_respelled_key)
}

/// Whether one of the listed keys is another spelling of a missing one.
async fn has_another_spelling(store: &Store, listed: &[ListedRange], missing: &[Key]) -> Result<bool> {
    if missing.is_empty() || listed.is_empty() {
        return Ok(false);
    }
    let missing: HashSet<_> = missing.iter().map(Key::loosely).collect();
    for stored in listed.iter().filter_map(|listed| listed.range.block.as_ref()) {
        let entries = store.load(stored).await?.into_entries();
        if entries.iter().any(|entry| missing.contains(&entry.key.loosely())) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// One window of the delivered keys, each with whether the table still has it.
struct DeliveredKeys {
    entries: Vec<(Entry, bool)>,
}

impl DeliveredKeys {
    fn new(window: &Window) -> Self {
        Self {
            entries: window.delivered().map(|entry| (entry, false)).collect(),
        }
    }

    /// Records that the table has a key, and returns what was delivered for it.
    fn find(&mut self, key: &Key) -> Option<&Entry> {
        let position = self
            .entries
            .binary_search_by(|(entry, _)| entry.key.cmp(key))
            .ok()?;
        let (entry, is_present) = &mut self.entries[position];
        *is_present = true;
        Some(entry)
    }

    fn into_missing(self) -> Vec<Key> {
        let missing = self.entries.into_iter().filter(|(_, is_present)| !is_present);
        missing.map(|(entry, _)| entry.key).collect()
    }
}
