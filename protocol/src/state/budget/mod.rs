//! Keeps the state of all streams together below what Airbyte can save.
//!
//! The platform saves a connection's state in one request of at most 10 MiB. With a larger state, every
//! attempt would load its records and save nothing.
//!
//! A state that does not fit is first compressed. If that is not enough, it keeps fewer fingerprints, which
//! can repeat records but never lose one. Nothing else is dropped: a state that still does not fit is not
//! emitted, and its stream fails at its last checkpoint.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::packing::pack;
use crate::{Error, Result, StreamId, lock};

/// Unit tests scale every limit down by 16, so that they need not fill megabytes.
const MIB: usize = if cfg!(test) { 1 << 16 } else { 1 << 20 };

/// Fingerprints may fill the state up to here.
const TARGET: usize = 8 * MIB;

/// A stream's first state must fit below this, which leaves room for the checkpoints of the streams that have
/// one.
const LIMIT_FOR_NEW_STREAMS: usize = 9 * MIB;

/// The platform's limit, less some room for the rest of its request.
const LIMIT: usize = 10 * MIB - MIB / 16;

/// The most that is set aside for a stream that has no state yet.
const MAX_RESERVE: usize = 32 << 10;

/// The bytes that the platform's request adds to each state, apart from the stream's name.
const DESCRIPTOR_BYTES: usize = 80;

/// A 64-bit hash in base64, rounded up.
const HASH_BYTES: usize = 11;

/// Returns the state with at most the given number of record hashes, or `None` if it cannot shrink.
pub(crate) type Shrink<'a> = &'a dyn Fn(usize) -> Result<Option<Value>>;

/// The sizes of a run's states.
#[derive(Clone)]
pub(crate) struct Budget(Arc<Mutex<Sizes>>);

struct Sizes {
    /// The size of each stream's latest state. The shared state of a change log is under `None`.
    latest: HashMap<Option<StreamId>, usize>,
    total: usize,
    streams: usize,
    has_shrunk: bool,
    has_refused: bool,
}

impl Budget {
    /// `streams` has every stream of the run, with its saved state.
    pub(crate) fn new(streams: &[(StreamId, Option<&Value>)], shared: Option<&Value>) -> Self {
        let mut latest = HashMap::new();
        latest.extend(shared.map(|state| (None, size(None, state))));
        for (id, saved) in streams {
            latest.extend(saved.map(|state| (Some(id.clone()), size(Some(id), state))));
        }
        let (total, streams) = (latest.values().sum(), streams.len().max(1));
        Self(Arc::new(Mutex::new(Sizes {
            latest,
            total,
            streams,
            has_shrunk: false,
            has_refused: false,
        })))
    }

    /// Once any state has been refused, fails each stream that has no state yet. Its records would be read in
    /// vain.
    pub(crate) fn check_room_for(&self, stream: &StreamId) -> Result<()> {
        let sizes = lock(&self.0);
        if sizes.has_refused && !sizes.latest.contains_key(&Some(stream.clone())) {
            return Err(sizes.refusal());
        }
        Ok(())
    }

    /// Returns `state` in a form that fits, and counts its size instead of its owner's previous state. The
    /// owner is a stream, or `None` for the shared state.
    pub(crate) fn fit(&self, owner: Option<&StreamId>, state: Value, shrink: Shrink<'_>) -> Result<Value> {
        let mut sizes = lock(&self.0);
        let key = owner.cloned();
        let previous = sizes.latest.get(&key).copied();
        let others = sizes.total - previous.unwrap_or(0);
        let room = TARGET.saturating_sub(others + sizes.reserve_for_others(owner));

        let mut candidate = Candidate::new(owner, state);
        if candidate.size > room.min(TARGET / sizes.streams) {
            candidate = candidate.compressed(owner);
        }
        if candidate.size > room
            && let Some(smaller) = shrunk_to(room, owner, shrink)?
            && smaller.size < candidate.size
        {
            candidate = smaller;
            if !sizes.has_shrunk {
                sizes.has_shrunk = true;
                log::warn!(
                    "The state is near the 10 MiB that Airbyte can save, so streams keep fewer fingerprints, and may \
                     repeat some recent records. To avoid that, split the streams over several connections."
                );
            }
        }

        let limit = if previous.is_some() {
            LIMIT
        } else {
            LIMIT_FOR_NEW_STREAMS
        };
        // A state that does not grow is always taken, so that a saved state above the limit can shrink.
        if others + candidate.size > limit && candidate.size > previous.unwrap_or(0) {
            sizes.has_refused = true;
            return Err(sizes.refusal());
        }
        sizes.total = others + candidate.size;
        sizes.latest.insert(key, candidate.size);
        Ok(candidate.state)
    }

    /// Whether the states are near the limit.
    pub(crate) fn is_tight(&self) -> bool {
        lock(&self.0).total > TARGET
    }

    /// Whether a state did not fit.
    pub(crate) fn has_refused(&self) -> bool {
        lock(&self.0).has_refused
    }
}

impl Sizes {
    /// The room that the other streams without a state are expected to need.
    fn reserve_for_others(&self, owner: Option<&StreamId>) -> usize {
        let with_state = self.latest.len() - usize::from(self.latest.contains_key(&None));
        let is_new_stream = owner.is_some() && !self.latest.contains_key(&owner.cloned());
        let waiting = self
            .streams
            .saturating_sub(with_state + usize::from(is_new_stream));
        waiting * MAX_RESERVE.min(TARGET / self.streams)
    }

    fn refusal(&self) -> Error {
        Error::config(format!(
            "The state does not fit: Airbyte saves at most 10 MiB for the {} of this connection. Split \
             the streams over several connections, select fewer columns or assets, or sync with `tidemark run`, which \
             has no such limit.",
            crate::counted(self.streams as u64, "stream")
        ))
    }
}

/// A form of a state, and the bytes that it takes in the platform's request.
struct Candidate {
    state: Value,
    size: usize,
}

impl Candidate {
    fn new(owner: Option<&StreamId>, state: Value) -> Self {
        Self {
            size: size(owner, &state),
            state,
        }
    }

    /// The compressed form, if it saves at least a tenth.
    fn compressed(self, owner: Option<&StreamId>) -> Self {
        let packed = Self::new(owner, pack(self.state.clone()));
        if packed.size <= self.size - self.size / 10 {
            packed
        } else {
            self
        }
    }
}

/// The state with as many hashes as `room` allows, or with the fewest that it can have.
fn shrunk_to(room: usize, owner: Option<&StreamId>, shrink: Shrink<'_>) -> Result<Option<Candidate>> {
    let with_hashes = |hashes: usize| -> Result<Option<Candidate>> {
        Ok(shrink(hashes)?.map(|state| Candidate::new(owner, state).compressed(owner)))
    };
    let Some(smallest) = with_hashes(0)? else {
        return Ok(None);
    };
    if smallest.size >= room {
        return Ok(Some(smallest));
    }
    // Hashes do not compress, so with them the state may stay uncompressed and the first guess be too large.
    let spare = (room - smallest.size) / HASH_BYTES;
    for hashes in [spare, spare / 2] {
        if let Some(larger) = with_hashes(hashes)?.filter(|larger| larger.size <= room) {
            return Ok(Some(larger));
        }
    }
    Ok(Some(smallest))
}

fn size(owner: Option<&StreamId>, state: &Value) -> usize {
    let name = owner.map_or(0, |id| {
        id.name.len() + id.namespace.as_ref().map_or(0, String::len)
    });
    DESCRIPTOR_BYTES + name + state.to_string().len()
}
