//! Reads blocks that may overlap as one list in key order, a window at a time.
//!
//! Each window reads every block that can hold one of its keys. That repeats some reading, but needs neither
//! memory for all the keys nor a temporary file.

use tidemark_protocol::Result;

use super::entry::Claim;
use super::{Entry, Key, RowHash, Store, Stored};

/// The memory that a window's keys may take. Up to twice as much is held while it is being filled.
const WINDOW_BYTES: usize = 8 << 20;

/// The keys in one stretch of the key order, each with all that the blocks say about it.
pub struct Window {
    pub(super) claims: Vec<Claim>,
    after: Option<Key>,
    /// `None` for the last window.
    last: Option<Key>,
}

impl Window {
    /// Whether this window is the only one that can hold a key.
    pub fn covers(&self, key: &Key) -> bool {
        self.after.as_ref().is_none_or(|after| key > after)
            && self.last.as_ref().is_none_or(|last| key <= last)
    }

    /// Whether this window covers any key from `lowest` to `highest`.
    pub fn overlaps(&self, (lowest, highest): &(Key, Key)) -> bool {
        self.after.as_ref().is_none_or(|after| highest > after)
            && self.last.as_ref().is_none_or(|last| lowest <= last)
    }

    /// Whether no window follows.
    pub fn is_last(&self) -> bool {
        self.last.is_none()
    }

    /// The keys that the destination has or may have, in order, if the blocks are all that it was sent.
    pub fn delivered(&self) -> impl Iterator<Item = Entry> {
        let entries = self.claims.iter().map(|claim| Entry {
            hash: claim.after(RowHash::ABSENT),
            ..claim.entry.clone()
        });
        entries.filter(|entry| entry.hash != RowHash::ABSENT)
    }

    /// Leaves one claim for each key, and ends the window where its memory runs out.
    fn condense(&mut self, max_bytes: usize) -> usize {
        // The sort is stable, so the claims about one key stay in the order in which they were made.
        self.claims
            .sort_by(|left, right| left.entry.key.cmp(&right.entry.key));
        self.claims.dedup_by(|later, earlier| {
            let is_same_key = later.entry.key == earlier.entry.key;
            if is_same_key {
                earlier.follow_with(later);
            }
            is_same_key
        });
        let mut bytes = 0;
        for (index, claim) in self.claims.iter().enumerate() {
            bytes += memory_of(&claim.entry);
            if bytes > max_bytes {
                self.last = Some(claim.entry.key.clone());
                self.claims.truncate(index + 1);
                break;
            }
        }
        bytes
    }
}

fn memory_of(entry: &Entry) -> usize {
    size_of::<Claim>() + entry.key.heap_bytes()
}

struct Layer {
    block: Stored,
    is_certain: bool,
    /// The block's lowest and highest key, once it has been read.
    bounds: Option<(Key, Key)>,
}

/// Blocks in the order in which they were sent.
pub struct Merge {
    store: Store,
    layers: Vec<Layer>,
    after: Option<Key>,
    is_done: bool,
    window_bytes: usize,
}

impl Merge {
    /// Each block comes with whether its records are known to have reached the destination.
    pub(super) fn new<'a>(store: &Store, blocks: impl Iterator<Item = (&'a Stored, bool)>) -> Self {
        let layers = blocks.map(|(block, is_certain)| Layer {
            block: block.clone(),
            is_certain,
            bounds: None,
        });
        Self {
            store: store.clone(),
            layers: layers.collect(),
            after: None,
            is_done: false,
            window_bytes: WINDOW_BYTES,
        }
    }

    /// The next window, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Window>> {
        if self.is_done {
            return Ok(None);
        }
        let mut window = Window {
            claims: Vec::new(),
            after: self.after.take(),
            last: None,
        };
        let mut bytes = 0;
        for layer in &mut self.layers {
            if layer
                .bounds
                .as_ref()
                .is_some_and(|bounds| !window.overlaps(bounds))
            {
                continue;
            }
            let block = self.store.load(&layer.block).await?;
            layer.bounds = block.bounds();
            for entry in block.entries {
                if window.covers(&entry.key) {
                    bytes += memory_of(&entry);
                    window.claims.push(Claim {
                        entry,
                        is_certain: layer.is_certain,
                    });
                }
            }
            if bytes > self.window_bytes + self.window_bytes / 2 {
                bytes = window.condense(self.window_bytes);
            }
        }
        window.condense(self.window_bytes);
        self.after.clone_from(&window.last);
        self.is_done = window.is_last();
        Ok(Some(window))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::row_index::Block;

    #[tokio::test]
    async fn small_windows_give_what_folding_every_block_in_turn_gives() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let store = Store::in_state();
            let mut blocks = Vec::new();
            let mut expected = BTreeMap::new();
            for _ in 0..random.usize(..12) {
                let lowest = random.i64(0..100);
                let entries = (0..random.usize(1..30)).map(|_| {
                    let hash = [RowHash::ABSENT, RowHash::of(10), RowHash::of(20)][random.usize(..3)];
                    Entry::new(Key::Integer(lowest + random.i64(0..40)), hash)
                });
                let block = Block::new(entries.collect());
                let is_certain = random.bool();
                for entry in block.entries.iter().cloned() {
                    let held = expected.entry(entry.key.clone()).or_insert(RowHash::ABSENT);
                    *held = Claim { entry, is_certain }.after(*held);
                }
                blocks.push((store.put(&block, None).await.unwrap().unwrap(), is_certain));
            }
            expected.retain(|_, hash| *hash != RowHash::ABSENT);

            let mut merge = Merge::new(
                &store,
                blocks.iter().map(|(block, is_certain)| (block, *is_certain)),
            );
            merge.window_bytes = 7 * size_of::<Claim>();
            let mut merged = Vec::new();
            while let Some(window) = merge.next().await.unwrap() {
                assert!(window.claims.len() <= 8);
                merged.extend(window.delivered().map(|entry| (entry.key, entry.hash)));
            }
            assert_eq!(merged, Vec::from_iter(expected), "seed {seed}");
        }
    }
}
