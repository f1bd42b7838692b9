//! Chooses how many bytes a fetch may ask for.
//!
//! librdkafka decompresses a whole fetch at once, and its limits count the compressed bytes. So a read begins with
//! small fetches, and goes on with larger ones only as far as a sample of its messages shows that to be safe.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

/// Even messages that shrink a thousand times fit in memory at this size.
pub(crate) const FIRST_FETCH_BYTES: usize = 32 << 10;
const MAX_FETCH_BYTES: usize = 2 << 20;
/// What one fetch should take in memory at most.
const DECOMPRESSED_BYTES: usize = 32 << 20;
const SAMPLE_BYTES: usize = 256 << 10;

pub(super) struct FetchSize {
    pub(super) bytes: usize,
    /// `None` once the size is chosen.
    sample: Option<Vec<u8>>,
}

impl Default for FetchSize {
    fn default() -> Self {
        Self {
            bytes: FIRST_FETCH_BYTES,
            sample: Some(Vec::new()),
        }
    }
}

impl FetchSize {
    /// Returns true if the size has grown, which takes a new consumer.
    #[inline]
    pub(super) fn observe(&mut self, message: &BorrowedMessage<'_>) -> bool {
        let Some(sample) = &mut self.sample else {
            return false;
        };
        for part in [message.key(), message.payload()].into_iter().flatten() {
            sample.extend_from_slice(&part[..part.len().min(SAMPLE_BYTES)]);
        }
        if sample.len() < SAMPLE_BYTES {
            return false;
        }
        self.bytes = size_for(sample);
        self.sample = None;
        self.bytes > FIRST_FETCH_BYTES
    }
}

fn size_for(sample: &[u8]) -> usize {
    let compressed = zstd::bulk::compress(sample, 1).map_or(0, |compressed| compressed.len());
    (DECOMPRESSED_BYTES * compressed / sample.len()).clamp(FIRST_FETCH_BYTES, MAX_FETCH_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_messages_that_shrink_a_little_get_large_fetches() {
        let numbers: String = (0..SAMPLE_BYTES as u64 / 16)
            .map(|n| (n * n * 7919).to_string())
            .collect();
        assert_eq!(size_for(numbers.as_bytes()), MAX_FETCH_BYTES);
        assert_eq!(size_for(&vec![b'a'; SAMPLE_BYTES]), FIRST_FETCH_BYTES);
    }
}
