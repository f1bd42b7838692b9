//! Lists a table's keys, and sends a deletion for each delivered key that is not among them.
//!
//! This needs no ranges, so it works when the server's order has changed, and for keys that a log delivered.
//! No deletion is sent before every key has been listed, so an error deletes nothing.

use tidemark_protocol::Result;
use tidemark_table::row_index::{Block, Contents, Entry, Key, Range, RowHash, RowIndex, TooManyKeys, Window};

use super::delivery::{Delivery, Destination};
use super::order::Cutter;
use super::{ComparedTable, Progress};
use crate::backend::{Backend, RawRow, RowSink};
use crate::read::scan::MAX_ROWS;

/// The fewest rows in a listed range. Keys are small, however wide their rows are.
const MIN_ROWS: u64 = 10_000;

/// A range of a table's present keys.
pub(super) struct ListedRange {
    range: Range,
    /// The lowest and the highest key.
    bounds: (Key, Key),
}

/// Lists the keys of the rows that meet `condition`. Fails as soon as they do not fit in the state.
pub(super) async fn list_keys<B: Backend>(
    table: &ComparedTable<B>,
    index: &RowIndex,
    condition: &str,
    range_rows: u64,
) -> Result<Vec<ListedRange>> {
    let ComparedTable { relation, order, .. } = table;
    let mut listed = Vec::new();
    let Some(highest) = order.highest(relation, None).await? else {
        return Ok(listed);
    };
    let rows = table.range_rows(range_rows.max(MIN_ROWS));
    let mut room = index.room_for_keys();
    let mut cutter = Cutter::new(None, highest);
    while !cutter.is_done() {
        let mut part = cutter.next(relation, order, Some(rows)).await?;
        let mut keys = Keys {
            table,
            entries: Vec::new(),
            buffer: Vec::new(),
        };
        let query = table.query(&table.keys, &format!("{condition} AND {}", part.condition));
        relation
            .backend
            .fetch(&mut part.transaction, &query, &mut keys)
            .await?;
        B::finish(part.transaction).await;
        let table_rows = keys.entries.len() as u64;
        let block = Block::new(keys.entries);
        let Some(bounds) = block.bounds() else {
            continue;
        };
        let range = Range {
            table_rows,
            block: index.store().put(&block, None).await?,
            ..Range::unread(part.last)
        };
        if let Some(room) = &mut room {
            *room = room.checked_sub(range.key_bytes()).ok_or(TooManyKeys)?;
        }
        listed.push(ListedRange { range, bounds });
    }
    Ok(listed)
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
pub(crate) async fn delete_missing_keys<B: Backend>(
    table: &ComparedTable<B>,
    index: &mut RowIndex,
    progress: &mut Progress,
    destination: &mut impl Destination,
) -> Result<()> {
    let listed = list_keys(table, index, "true", MAX_ROWS).await?;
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
        delivery.delete(delivered.into_missing()).await?;
    }
    delivery.flush().await?;
    delivery.drop_open_notes();
    index.replace_with(
        listed
            .into_iter()
            .filter_map(|listed| listed.range.block)
            .collect(),
    );
    Ok(())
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

struct Keys<'a, B> {
    table: &'a ComparedTable<B>,
    entries: Vec<Entry>,
    buffer: Vec<u8>,
}

impl<B: Backend> RowSink for Keys<'_, B> {
    #[inline]
    fn add(&mut self, row: &impl RawRow) -> Result<bool> {
        let found = self.table.found(&self.table.keys, row, &mut self.buffer)?;
        self.entries.push(Entry::new(found.key, RowHash::UNKNOWN));
        Ok(false)
    }
}
