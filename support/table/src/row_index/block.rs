//! The entries of one range or note, and the bytes that they are saved as. docs/internals/row-index.md describes the
//! format, which every later release must be able to read.

use tidemark_protocol::{ByteReader, Malformed};

use super::contents::in_base64;
use super::{Entry, Key, RowHash, Uuid};

const FORMAT: u8 = 1;

/// Bounds the memory that a damaged block can ask for.
const MAX_KEYS: usize = 1 << 26;
const MAX_KEY_BYTES: usize = 1 << 30;

/// Entries in the order of their keys.
#[derive(Default)]
pub struct Block {
    pub(super) entries: Vec<Entry>,
    /// How many consecutive entries share one of `sums`.
    pub(super) group: usize,
    /// Empty unless the block was saved with sums in place of each row's hash. The entries' hashes are then
    /// unknown.
    pub(super) sums: Vec<u64>,
}

impl Block {
    /// Sorts the entries. Of several with the same key, the last is kept.
    pub fn new(mut entries: Vec<Entry>) -> Self {
        if !entries.is_sorted_by(|left, right| left.key < right.key) {
            entries.reverse();
            entries.sort_by(|left, right| left.key.cmp(&right.key));
            entries.dedup_by(|left, right| left.key == right.key);
        }
        Self {
            entries,
            ..Self::default()
        }
    }

    /// How many keys there are.
    pub fn keys(&self) -> usize {
        self.entries.len()
    }

    /// The lowest and the highest key, unless the block is empty.
    pub fn bounds(&self) -> Option<(Key, Key)> {
        Some((
            self.entries.first()?.key.clone(),
            self.entries.last()?.key.clone(),
        ))
    }

    /// The characters of base64 that the keys would take in the state.
    pub fn key_bytes_in_state(&self) -> usize {
        in_base64(Packed::for_state(&self.entries, 1).key_bytes())
    }

    /// The entries, in the order of their keys.
    pub fn into_entries(self) -> Vec<Entry> {
        self.entries
    }
}

/// A block whose keys are encoded. Its hashes can be made coarser without decoding them.
#[derive(Clone, PartialEq)]
pub(super) struct Packed {
    is_deflated: bool,
    /// The keys that have a row, and then the keys that were deleted.
    keys: Vec<u8>,
    /// How many consecutive rows share one sum. With 1, each sum is a row's hash.
    group: usize,
    /// Empty if no row's hash is known.
    sums: Vec<u64>,
    /// Empty, or one for each row.
    versions: Vec<u64>,
}

impl Packed {
    /// With all that the entries hold, and quick to write and read.
    pub(super) fn for_file(entries: &[Entry]) -> Self {
        let (rows, deleted): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| entry.hash != RowHash::ABSENT);
        let mut packed = Self {
            is_deflated: false,
            keys: Vec::new(),
            group: 1,
            sums: Vec::new(),
            versions: Vec::new(),
        };
        write_keys(&rows, &mut packed.keys);
        write_keys(&deleted, &mut packed.keys);
        if rows.iter().any(|entry| entry.hash != RowHash::UNKNOWN) {
            packed.sums = rows.iter().map(|entry| entry.hash.0).collect();
        }
        if rows.iter().any(|entry| entry.version != 0) {
            packed.versions = rows.iter().map(|entry| entry.version).collect();
        }
        packed
    }

    /// As small as it can be with one sum for every `group` rows.
    pub(super) fn for_state(entries: &[Entry], group: usize) -> Self {
        let mut packed = Self::for_file(entries).with_group(group);
        packed.versions = Vec::new();
        // Setting up the compressor takes longer than all the rest for a few runs of integers.
        if packed.keys.len() > 64 {
            let deflated = miniz_oxide::deflate::compress_to_vec(&packed.keys, 4);
            if deflated.len() < packed.keys.len() {
                packed.keys = deflated;
                packed.is_deflated = true;
            }
        }
        packed
    }

    /// Adds up neighbouring sums until each covers at least `group` rows. `group` is a power of two.
    pub(super) fn with_group(mut self, group: usize) -> Self {
        if group > self.group && self.sums.len() > 1 {
            self.sums = self.sums.chunks(group / self.group).map(sum).collect();
            self.group = group;
        }
        self
    }

    /// With the keys alone.
    pub(super) fn without_hashes(&self) -> Self {
        Self {
            is_deflated: self.is_deflated,
            keys: self.keys.clone(),
            group: 1,
            sums: Vec::new(),
            versions: Vec::new(),
        }
    }

    /// How many consecutive rows share one sum.
    pub(super) fn group(&self) -> usize {
        self.group
    }

    pub(super) fn key_bytes(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn sums(&self) -> usize {
        self.sums.len()
    }

    pub(super) fn unpack(&self) -> Result<Block, Malformed> {
        let inflated;
        let mut keys = ByteReader(&self.keys);
        if self.is_deflated {
            inflated = miniz_oxide::inflate::decompress_to_vec_with_limit(&self.keys, MAX_KEY_BYTES)
                .map_err(|_| Malformed)?;
            keys = ByteReader(&inflated);
        }
        let mut block = Block {
            entries: read_keys(&mut keys, RowHash::UNKNOWN)?,
            group: self.group,
            sums: Vec::new(),
        };
        let rows = block.entries.len();
        if ![0, rows.div_ceil(self.group)].contains(&self.sums.len())
            || ![0, rows].contains(&self.versions.len())
        {
            return Err(Malformed);
        }
        if self.group == 1 {
            for (entry, hash) in block.entries.iter_mut().zip(&self.sums) {
                entry.hash = RowHash(*hash);
            }
        } else {
            block.sums.clone_from(&self.sums);
        }
        for (entry, version) in block.entries.iter_mut().zip(&self.versions) {
            entry.version = *version;
        }
        let deleted = read_keys(&mut keys, RowHash::ABSENT)?;
        if deleted.is_empty() && block.entries.is_sorted_by(|left, right| left.key < right.key) {
            return Ok(block);
        }
        // Only a note has deleted keys, and nothing reads a note's sums.
        block.entries.extend(deleted);
        Ok(Block::new(block.entries))
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.keys.len() + 8 * (self.sums.len() + self.versions.len()) + 32);
        out.extend([FORMAT, self.is_deflated.into(), self.group.ilog2() as u8]);
        write_varint(self.keys.len() as u64, &mut out);
        out.extend_from_slice(&self.keys);
        for numbers in [&self.sums, &self.versions] {
            write_varint(numbers.len() as u64, &mut out);
            for number in numbers {
                out.extend_from_slice(&number.to_le_bytes());
            }
        }
        out
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = ByteReader(bytes);
        let [FORMAT, is_deflated @ (0 | 1), log_of_group @ ..32] = reader.array()? else {
            return Err(Malformed);
        };
        let length = read_count(&mut reader, MAX_KEY_BYTES)?;
        let keys = reader.take(length)?.to_vec();
        let mut numbers = || {
            let count = read_count(&mut reader, MAX_KEYS)?;
            let (words, _) = reader.take(8 * count)?.as_chunks();
            Ok(words.iter().copied().map(u64::from_le_bytes).collect())
        };
        Ok(Self {
            is_deflated: is_deflated == 1,
            keys,
            group: 1 << log_of_group,
            sums: numbers()?,
            versions: numbers()?,
        })
    }
}

pub(super) fn sum<'a>(hashes: impl IntoIterator<Item = &'a u64>) -> u64 {
    hashes.into_iter().fold(0, |sum, hash| sum.wrapping_add(*hash))
}

/// Writes integers as runs of consecutive values, UUIDs as their bytes, and other keys without the start that
/// they share with the key before.
fn write_keys(entries: &[&Entry], out: &mut Vec<u8>) {
    let mut runs: Vec<(i64, i64)> = Vec::new();
    let mut uuids = Vec::new();
    let mut texts = Vec::new();
    for entry in entries {
        match (&entry.key, runs.last_mut()) {
            (Key::Integer(number), Some((_, last))) if last.checked_add(1) == Some(*number) => *last += 1,
            (Key::Integer(number), _) => runs.push((*number, *number)),
            (Key::Uuid(uuid), _) => uuids.push(uuid.to_bytes()),
            (Key::Json(text), _) => texts.push(text),
        }
    }
    // The gaps and the lengths are kept apart, because each compresses better alone.
    write_varint(runs.len() as u64, out);
    let mut previous = 0;
    for (first, last) in &runs {
        write_varint(first.wrapping_sub(previous).cast_unsigned(), out);
        previous = *last;
    }
    for (first, last) in &runs {
        write_varint(last.abs_diff(*first), out);
    }
    write_varint(uuids.len() as u64, out);
    out.extend_from_slice(uuids.as_flattened());
    write_varint(texts.len() as u64, out);
    let mut previous: &[u8] = &[];
    for text in texts {
        let pairs = text.iter().zip(previous);
        let shared = pairs.take_while(|(left, right)| left == right).count();
        write_varint(shared as u64, out);
        write_varint((text.len() - shared) as u64, out);
        out.extend_from_slice(&text[shared..]);
        previous = text;
    }
}

fn read_keys(reader: &mut ByteReader<'_>, hash: RowHash) -> Result<Vec<Entry>, Malformed> {
    let mut entries = Vec::new();
    let mut gaps = Vec::new();
    for _ in 0..reader.varint()? {
        gaps.push(reader.varint()?.cast_signed());
    }
    let mut last: i64 = 0;
    for gap in gaps {
        let first = last.wrapping_add(gap);
        let more = read_count(reader, MAX_KEYS.saturating_sub(entries.len()))?;
        last = first.checked_add(more as i64).ok_or(Malformed)?;
        entries.extend((first..=last).map(|number| Entry::new(Key::Integer(number), hash)));
    }
    let uuids = read_count(reader, reader.0.len() / 16)?;
    entries.reserve(uuids);
    for _ in 0..uuids {
        entries.push(Entry::new(Key::Uuid(Uuid::from_bytes(reader.array()?)), hash));
    }
    let mut text = Vec::new();
    for _ in 0..reader.varint()? {
        text.truncate(read_count(reader, text.len())?);
        let length = read_count(reader, MAX_KEY_BYTES)?;
        text.extend_from_slice(reader.take(length)?);
        entries.push(Entry::new(Key::Json(text.as_slice().into()), hash));
    }
    Ok(entries)
}

fn read_count(reader: &mut ByteReader<'_>, limit: usize) -> Result<usize, Malformed> {
    let count = usize::try_from(reader.varint()?).map_err(|_| Malformed)?;
    if count > limit { Err(Malformed) } else { Ok(count) }
}

fn write_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries() -> Vec<Entry> {
        let integers = [i64::MIN, -1, 0, 1, 2, 7, i64::MAX - 1, i64::MAX].map(Key::Integer);
        let texts = ["", "\"a\"", "\"ab\"\n1", "\"b\""].map(|text| Key::Json(text.as_bytes().into()));
        let keys = integers
            .into_iter()
            .chain([Key::Uuid(Uuid::from_bytes(*b"0123456789abcdef"))])
            .chain(texts);
        let entry = |(key, number)| match number % 4 {
            0 => Entry::new(key, RowHash::ABSENT),
            _ => Entry {
                key,
                hash: RowHash::of(100 + number),
                version: number,
            },
        };
        keys.zip(1..).map(entry).collect()
    }

    #[test]
    fn a_block_is_read_as_it_was_written() {
        let bytes = Packed::for_file(&entries()).to_bytes();
        let block = Packed::from_bytes(&bytes).unwrap().unpack().unwrap();
        assert_eq!(block.entries, entries());
    }

    #[test]
    fn a_block_that_is_cut_short_is_refused() {
        let bytes = Packed::for_file(&entries()).to_bytes();
        assert!((0..bytes.len()).all(|length| Packed::from_bytes(&bytes[..length]).is_err()));
    }

    #[test]
    fn the_format_stays_as_it_was_released() {
        let entries = [5, 6, 9].map(|number| Entry::new(Key::Integer(number), RowHash::of(0x0100)));
        let keys = [2, 5, 3, 1, 0, 0, 0, 0, 0, 0];
        let sums = [[0, 2, 0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0, 0, 0]];
        let expected = [&[1, 0, 1, 10][..], &keys, &[2], sums.as_flattened(), &[0]].concat();
        assert_eq!(Packed::for_state(&entries, 2).to_bytes(), expected);
    }

    #[test]
    fn mostly_consecutive_integers_take_a_fraction_of_a_bit_each() {
        let mut random = fastrand::Rng::with_seed(1);
        let kept = (0..12_000).filter(|_| random.u8(..100) != 0);
        let entries: Vec<_> = kept
            .map(|number| Entry::new(Key::Integer(number), RowHash::UNKNOWN))
            .collect();
        // 100M such keys would take 2.5 MB, or 3.3 MB in base64.
        assert!(Packed::for_state(&entries, 1).to_bytes().len() < 300);
    }
}
