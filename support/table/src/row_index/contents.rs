//! An index's ranges and notes, as the state or a manifest file saves them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemark_protocol::Malformed;

use super::store::Place;
use super::{Size, Stored};

/// The bytes of JSON around one block, one range and a whole index. A block's last sum cannot be given up, and
/// is part of its overhead.
const BLOCK_OVERHEAD: usize = 32;
const RANGE_OVERHEAD: usize = 32;
const INDEX_OVERHEAD: usize = 64;

/// The length of a file's name.
const FILE_NAME_BYTES: usize = 34;

pub(super) fn in_base64(bytes: usize) -> usize {
    bytes.div_ceil(3) * 4
}

fn key_bytes(block: &Stored) -> usize {
    BLOCK_OVERHEAD
        + block
            .packed()
            .map_or(FILE_NAME_BYTES, |packed| in_base64(packed.key_bytes()))
}

/// The keys after those of the range before, up to and including `last`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(into = "SavedRange", try_from = "SavedRange")]
pub struct Range {
    /// The values of the highest key, as the server prints them.
    pub last: Vec<String>,
    /// How many rows the table had here, counting those that were held back.
    pub table_rows: u64,
    /// The sum of those rows' versions, or 0 if it is not known.
    pub version_sum: u64,
    /// `None` if no row was delivered.
    pub block: Option<Stored>,
}

impl Range {
    /// A range that has not been read.
    pub fn unread(last: Vec<String>) -> Self {
        Self {
            last,
            table_rows: 0,
            version_sum: 0,
            block: None,
        }
    }

    /// The bytes of JSON that the range takes with the fewest hashes that it can have.
    pub fn key_bytes(&self) -> usize {
        let bound: usize = self.last.iter().map(|value| value.len() + 3).sum();
        bound + RANGE_OVERHEAD + self.block.as_ref().map_or(0, key_bytes)
    }
}

/// The sum is text, because state passes through tools that read JSON numbers as floats.
type SavedRange = (Vec<String>, u64, String, Option<Stored>);

impl From<Range> for SavedRange {
    fn from(range: Range) -> Self {
        let version_sum = format!("{:x}", range.version_sum);
        (range.last, range.table_rows, version_sum, range.block)
    }
}

impl TryFrom<SavedRange> for Range {
    type Error = Malformed;

    fn try_from((last, table_rows, version_sum, block): SavedRange) -> Result<Self, Malformed> {
        Ok(Self {
            last,
            table_rows,
            version_sum: u64::from_str_radix(&version_sum, 16).map_err(|_| Malformed)?,
            block,
        })
    }
}

/// What a destination was sent. Where blocks disagree about a key, the later one counts.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Contents {
    /// Identifies the order in which the server sorted the ranges' keys.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub order: String,
    /// In that order. No key above the last range is in any range.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<Range>,
    /// Notes that were merged, so that no two hold the same key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) merged: Vec<Stored>,
    /// Notes of records that reached the destination, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) sent: Vec<Stored>,
    /// Notes of records that may have reached the destination, before or after any other.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) doubts: Vec<Stored>,
}

impl Contents {
    /// Ranges with no notes.
    pub fn of_ranges(order: String, ranges: Vec<Range>) -> Self {
        Self {
            order,
            ranges,
            ..Self::default()
        }
    }

    /// Whether there is no key.
    pub fn is_empty(&self) -> bool {
        self.blocks().next().is_none()
    }

    /// The notes in the order in which they count, each with whether its records reached the destination.
    pub(super) fn notes(&self) -> impl Iterator<Item = (&Stored, bool)> {
        let certain = self.merged.iter().chain(&self.sent).map(|block| (block, true));
        certain.chain(self.doubts.iter().map(|block| (block, false)))
    }

    /// The ranges' blocks, and then the [`notes`](Self::notes).
    pub(super) fn blocks(&self) -> impl Iterator<Item = (&Stored, bool)> {
        let in_ranges = self.ranges.iter().filter_map(|range| range.block.as_ref());
        in_ranges.map(|block| (block, true)).chain(self.notes())
    }

    pub(super) fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Stored> {
        let in_ranges = self.ranges.iter_mut().filter_map(|range| range.block.as_mut());
        in_ranges
            .chain(&mut self.merged)
            .chain(&mut self.sent)
            .chain(&mut self.doubts)
    }

    /// How many keys the ranges hold.
    pub fn rows(&self) -> u64 {
        let blocks = self.ranges.iter().filter_map(|range| range.block.as_ref());
        blocks.map(Stored::keys).sum()
    }

    /// An upper estimate of the bytes of JSON that the contents take.
    pub fn size(&self) -> Size {
        let in_ranges: usize = self.ranges.iter().map(Range::key_bytes).sum();
        let in_notes: usize = self.notes().map(|(block, _)| key_bytes(block)).sum();
        let keys = INDEX_OVERHEAD + self.order.len() + in_ranges + in_notes;
        let mut sums = 0;
        let mut rows = 0;
        for (block, _) in self.blocks() {
            if let Some(packed) = block.packed() {
                sums += packed.sums().saturating_sub(1);
                rows += if packed.sums() > 0 { block.keys as usize } else { 0 };
            }
        }
        Size {
            keys,
            total: keys + in_base64(8 * sums),
            wanted: keys + in_base64(8 * rows),
        }
    }

    /// Makes at least `group` rows share each sum in the state.
    pub(super) fn set_group(&mut self, group: usize) {
        for block in self.blocks_mut() {
            if let Some(packed) = block.packed().filter(|packed| packed.group() < group) {
                block.place = Place::State(Arc::new(packed.clone().with_group(group)));
            }
        }
    }
}
