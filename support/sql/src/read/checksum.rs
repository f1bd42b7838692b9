//! A hash of many records that does not depend on their order.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// The sum of the records' hashes.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Checksum(u64);

impl Checksum {
    #[inline]
    pub(super) fn of(record: &[u8]) -> Self {
        Self(xxh3_64(record))
    }

    #[inline]
    pub(super) fn add(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

/// A checksum is saved as text, because state passes through tools that read JSON numbers as floats.
impl From<Checksum> for String {
    fn from(checksum: Checksum) -> Self {
        format!("{:016x}", checksum.0)
    }
}

impl TryFrom<String> for Checksum {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}
