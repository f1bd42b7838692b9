//! Shares the room in the state among the row indexes of a run.
//!
//! Keys come first, because a deletion cannot be found without them. Hashes get what is left: with fewer of
//! them, a change also sends its neighbours again.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use tidemark_protocol::{Error, StreamId, lock};

/// The bytes that all row indexes together may take in the state.
pub const STATE_BYTES: usize = 4 << 20;

/// The bytes that one index takes in the state.
#[derive(Clone, Copy, Default)]
pub struct Size {
    /// With the fewest hashes that it can have.
    pub keys: usize,
    /// As it is.
    pub total: usize,
    /// With a hash for every row.
    pub wanted: usize,
}

/// The cause of the error for keys that do not fit in the state.
#[derive(Debug)]
pub struct TooManyKeys;

impl fmt::Display for TooManyKeys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the keys do not fit in the state")
    }
}

impl std::error::Error for TooManyKeys {}

impl From<TooManyKeys> for Error {
    fn from(cause: TooManyKeys) -> Self {
        Self::config(
            "its keys do not fit in the 4 MiB of state that all streams share. Set `row_index_url` to a \
             folder or to s3://bucket/prefix. Or read the stream by a full refresh or a cursor.",
        )
        .with_cause(cause)
    }
}

/// The sizes of a run's indexes.
#[derive(Clone)]
pub struct SharedRoom(Arc<Mutex<Sizes>>);

struct Sizes {
    limit: usize,
    /// An equal part of the limit.
    share: usize,
    /// `None` for a stream that has no index yet.
    streams: HashMap<StreamId, Option<Size>>,
    /// The sums over `streams`, so that no step has to visit them all.
    keys: usize,
    claimed: usize,
    waiting: usize,
}

/// What one index may take.
pub(super) struct Allowance {
    pub(super) keys: usize,
    pub(super) total: usize,
}

impl Default for SharedRoom {
    fn default() -> Self {
        Self::new(STATE_BYTES)
    }
}

impl SharedRoom {
    /// A room of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(Sizes {
            limit,
            share: limit,
            streams: HashMap::new(),
            keys: 0,
            claimed: 0,
            waiting: 0,
        })))
    }

    /// Lists the streams of the run, each with the size of its saved index if it has one.
    pub fn expect(&self, streams: Vec<(StreamId, Option<Size>)>) {
        let mut sizes = lock(&self.0);
        *sizes = Sizes {
            limit: sizes.limit,
            share: sizes.limit / streams.len().max(1),
            streams: HashMap::new(),
            keys: 0,
            claimed: 0,
            waiting: 0,
        };
        for (id, size) in streams {
            sizes.insert(id, size);
        }
    }

    /// Records the size that a stream's index has now.
    pub fn record(&self, stream: &StreamId, size: Size) {
        lock(&self.0).insert(stream.clone(), Some(size));
    }

    pub(super) fn allowance(&self, stream: &StreamId) -> Allowance {
        let mut sizes = lock(&self.0);
        let own = sizes.remove(stream);
        let free = sizes.limit.saturating_sub(sizes.claimed);
        // Most streams that are still to come are small, so they are never promised more than half.
        let reserve = (sizes.waiting * sizes.share).min(free / 2);
        let allowance = Allowance {
            keys: sizes.limit.saturating_sub(sizes.keys),
            total: free - reserve,
        };
        if let Some(own) = own {
            sizes.insert(stream.clone(), own);
        }
        allowance
    }
}

impl Sizes {
    /// An index that has less than its share claims the rest, so that larger ones make room for it.
    fn claim(&self, size: Size) -> usize {
        size.total.max(size.wanted.min(self.share))
    }

    fn insert(&mut self, stream: StreamId, size: Option<Size>) {
        self.remove(&stream);
        match size {
            Some(size) => {
                self.keys += size.keys;
                self.claimed += self.claim(size);
            }
            None => self.waiting += 1,
        }
        self.streams.insert(stream, size);
    }

    fn remove(&mut self, stream: &StreamId) -> Option<Option<Size>> {
        let size = self.streams.remove(stream)?;
        match size {
            Some(size) => {
                self.keys -= size.keys;
                self.claimed -= self.claim(size);
            }
            None => self.waiting -= 1,
        }
        Some(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_index_makes_room_for_a_later_one_and_keys_come_first() {
        let (large, later) = (StreamId::bare("large"), StreamId::bare("later"));
        let size = |keys, total| Size {
            keys,
            total,
            wanted: 5000,
        };
        let room = SharedRoom::new(1000);
        room.expect(vec![
            (later.clone(), None),
            (large.clone(), Some(size(100, 1000))),
        ]);
        assert_eq!(room.allowance(&later).keys, 900);
        assert_eq!(room.allowance(&later).total, 0);
        assert_eq!(room.allowance(&large).total, 500);
        room.record(&later, size(50, 50));
        assert_eq!(room.allowance(&large).total, 500);
        room.record(&large, size(100, 500));
        assert_eq!(room.allowance(&later).total, 500);
    }
}
