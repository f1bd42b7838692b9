//! Reduces the rows of one side to sorted keys and hashes, so that memory does not grow with the table.

use std::collections::{HashMap, HashSet};

use tidemark_protocol::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::comparison::Comparison;
use crate::table::{Layout, Mode, Sorted, Sorter, Value, Values};

pub(super) const MEMORY_BYTES: usize = 24 << 20;

const IS_DELETION: u8 = 1;
/// The latest record of the key stands for all of them.
const REPLACES: u8 = 2;
const IS_OUTSIDE_WINDOW: u8 = 4;

/// What one side has for a key. In a stream with no key, a row's hash is its key.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Version {
    pub(super) rows: u64,
    /// The sum of their hashes.
    pub(super) hash: u64,
}

/// What is needed to show a row as an example.
pub(super) struct Sample {
    pub(super) key: String,
    pub(super) column_hashes: Vec<u64>,
}

/// Makes a row's key and hash. The key starts with the number of its comparison.
#[derive(Default)]
pub(super) struct Identity {
    pub(super) key: Vec<u8>,
    pub(super) hash: u64,
    compared: Vec<u8>,
}

impl Identity {
    #[inline]
    pub(super) fn set(&mut self, comparison: usize, layout: &Layout, row: Values<'_>) {
        let mut compared = row.0;
        if layout.columns.iter().any(|column| column.is_change_field) {
            self.compared.clear();
            for (value, _) in row
                .zip(&layout.columns)
                .filter(|(_, column)| !column.is_change_field)
            {
                value.write(&mut self.compared);
            }
            compared = &self.compared;
        }
        self.hash = xxh3_64(compared);
        self.key.clear();
        self.key.extend_from_slice(&(comparison as u32).to_be_bytes());
        if layout.key.is_empty() {
            self.key.extend_from_slice(&self.hash.to_be_bytes());
        }
        layout.write_key(row, &mut self.key);
    }
}

/// The number of the comparison that a key belongs to.
pub(super) fn comparison_of(key: &[u8]) -> usize {
    key.first_chunk()
        .map_or(0, |number| u32::from_be_bytes(*number) as usize)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Source,
    Copy,
}

pub(super) struct Digests<'a> {
    side: Side,
    entries: Sorter,
    /// The keys of which samples are taken.
    watched: &'a HashSet<Vec<u8>>,
    samples: HashMap<Vec<u8>, Sample>,
    identity: Identity,
}

impl<'a> Digests<'a> {
    pub(super) fn new(side: Side, watched: &'a HashSet<Vec<u8>>) -> Self {
        Self {
            side,
            entries: Sorter::default(),
            watched,
            samples: HashMap::new(),
            identity: Identity::default(),
        }
    }

    #[inline]
    pub(super) fn add(
        &mut self,
        index: usize,
        comparison: &Comparison,
        row: Values<'_>,
        is_deletion: bool,
    ) -> Result<()> {
        let layout = &comparison.layout;
        let keeps_every_record = layout.mode == Mode::Overwrite;
        let is_deletion = is_deletion && !keeps_every_record;
        // A source may send several versions of a key. A table that merges by key must not hold them.
        let has_versions = self.side == Side::Source || comparison.is_log;
        if is_deletion && !has_versions {
            return Ok(());
        }
        let mut flags = u8::from(is_deletion) * IS_DELETION;
        if has_versions && !keeps_every_record && !layout.key.is_empty() {
            flags |= REPLACES;
        }
        if self.side == Side::Copy && comparison.is_outside_window(row) {
            flags |= IS_OUTSIDE_WINDOW;
        }
        // Records are in order, unless a cursor of the source's own says otherwise.
        let rank = match layout
            .cursor
            .filter(|cursor| layout.columns[*cursor].is_change_field)
            .map(|cursor| row.get(cursor))
        {
            Some(Value::Integer(cursor)) => cursor,
            _ => 0,
        };
        self.identity.set(index, layout, row);
        let Identity { key, hash, .. } = &self.identity;
        if !self.watched.is_empty() && self.watched.contains(key) {
            self.samples.insert(key.clone(), Sample::of(layout, row));
        }
        self.entries.push_within(
            MEMORY_BYTES,
            key,
            &[&[flags], &hash.to_le_bytes(), &rank.to_le_bytes()],
        )
    }

    pub(super) fn finish(self) -> Result<Versions> {
        Ok(Versions {
            entries: self.entries.finish()?,
            samples: self.samples,
        })
    }
}

impl Sample {
    fn of(layout: &Layout, row: Values<'_>) -> Self {
        let hash_of = |value: Value<'_>| {
            let mut bytes = Vec::new();
            value.write(&mut bytes);
            xxh3_64(&bytes)
        };
        Self {
            key: layout.describe_row(row),
            column_hashes: row.map(hash_of).collect(),
        }
    }
}

/// One side's keys, in order.
pub(super) struct Versions {
    entries: Sorted,
    pub(super) samples: HashMap<Vec<u8>, Sample>,
}

impl Versions {
    #[inline]
    pub(super) fn next_key(&self) -> Option<&[u8]> {
        Some(self.entries.peek()?.0)
    }

    /// Skips the keys before `key`, and takes its version. Also returns whether that lies outside the window.
    #[inline]
    pub(super) fn take(&mut self, key: &[u8]) -> Result<(Version, bool)> {
        let (mut rows, mut sum, mut highest_rank, mut is_outside) = (0_i64, 0_u64, i64::MIN, false);
        while let Some((next, payload)) = self.entries.peek().filter(|(next, _)| *next <= key) {
            if let (true, [flags, numbers @ ..]) = (next == key, payload)
                && let ([hash, rank], []) = numbers.as_chunks()
                && i64::from_le_bytes(*rank) >= highest_rank
            {
                let (hash, is_deletion) = (u64::from_le_bytes(*hash), flags & IS_DELETION != 0);
                is_outside = flags & IS_OUTSIDE_WINDOW != 0;
                if flags & REPLACES != 0 {
                    highest_rank = i64::from_le_bytes(*rank);
                    (rows, sum) = if is_deletion { (0, 0) } else { (1, hash) };
                } else if is_deletion {
                    (rows, sum) = (rows - 1, sum.wrapping_sub(hash));
                } else {
                    (rows, sum) = (rows + 1, sum.wrapping_add(hash));
                }
            }
            self.entries.advance()?;
        }
        let version = match u64::try_from(rows) {
            Ok(rows @ 1..) => Version { rows, hash: sum },
            _ => Version::default(),
        };
        Ok((version, is_outside))
    }
}
