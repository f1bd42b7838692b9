//! The keys whose source and copy have differed in every pass so far.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap, HashSet};

use tidemark_protocol::Result;

use super::comparison::{Comparison, Example, Kind};
use super::digest::{MEMORY_BYTES, Sample, Version, Versions, comparison_of};
use crate::table::Sorter;

/// Of each kind in each comparison, this many rows are shown, and a few more are sampled in case some clear.
const EXAMPLES: usize = 5;
const SAMPLES: u64 = 20;

/// The bytes that an integer takes in a key.
const INTEGER_KEY_BYTES: usize = 9;

/// The two versions of a key.
#[derive(Clone, Copy)]
pub(super) struct Suspect {
    pub(super) source: Version,
    pub(super) copy: Version,
}

impl Suspect {
    pub(super) fn kind(self) -> Kind {
        match self.source.rows.cmp(&self.copy.rows) {
            Ordering::Greater => Kind::Missing,
            Ordering::Less => Kind::Extra,
            Ordering::Equal => Kind::Different,
        }
    }
}

#[derive(Default)]
pub(super) struct Suspects {
    entries: Sorter,
    /// The number of keys, by comparison and kind.
    counts: BTreeMap<usize, HashMap<Kind, u64>>,
    /// The keys of which the next pass takes samples.
    pub(super) watched: HashSet<Vec<u8>>,
    /// The samples of the latest pass, from the source and from the copies.
    samples: [HashMap<Vec<u8>, Sample>; 2],
    /// Whether the latest pass found that a suspect's copy had been written.
    pub(super) saw_change: bool,
    /// Whether it found that a suspect had been written in the source.
    pub(super) has_busy_rows: bool,
}

impl Suspects {
    /// Compares every key of the first pass.
    pub(super) fn find(
        mut source: Versions,
        mut copies: Versions,
        comparisons: &mut [Comparison],
    ) -> Result<Self> {
        let mut suspects = Self::default();
        let (mut key, mut latest_source_key) = (Vec::new(), Vec::new());
        while let Some(next) = source.next_key().into_iter().chain(copies.next_key()).min() {
            key.clear();
            key.extend_from_slice(next);
            let (in_source, _) = source.take(&key)?;
            let (in_copy, is_outside) = copies.take(&key)?;
            let comparison = &mut comparisons[comparison_of(&key)];
            // A message has expired if the source has no earlier one in its partition.
            let partition = &key[..key.len().saturating_sub(INTEGER_KEY_BYTES)];
            let has_expired = comparison.expires && !latest_source_key.starts_with(partition);
            if comparison.expires && in_source.rows > 0 {
                latest_source_key.clone_from(&key);
            }
            if in_source == in_copy {
                comparison.tally.equal += in_source.rows;
            } else if in_source.rows == 0 && (is_outside || has_expired) {
                comparison.tally.out_of_range += in_copy.rows;
            } else if comparison.has_no_copy {
                comparison.tally.missing += in_source.rows;
            } else if comparison.is_open {
                suspects.push(
                    &key,
                    Suspect {
                        source: in_source,
                        copy: in_copy,
                    },
                )?;
            }
        }
        Ok(suspects)
    }

    pub(super) fn count(&self) -> u64 {
        self.counts.values().flat_map(HashMap::values).sum()
    }

    /// The comparisons whose copy seems to have rows too many.
    pub(super) fn with_extra_rows(&self) -> impl Iterator<Item = usize> {
        self.counts
            .iter()
            .filter(|(_, kinds)| kinds.contains_key(&Kind::Extra))
            .map(|(index, _)| *index)
    }

    /// Closes the comparisons that have no suspect.
    pub(super) fn close_settled(&self, comparisons: &mut [Comparison]) {
        for (index, comparison) in comparisons.iter_mut().enumerate() {
            comparison.is_open &= self.counts.contains_key(&index);
        }
    }

    /// Clears each row that only the copy seemed to have, and that the source has with another date.
    pub(super) fn clear_extra_rows_in(
        mut self,
        mut all_dates: Versions,
        comparisons: &mut [Comparison],
    ) -> Result<Self> {
        let mut remaining = Self {
            samples: std::mem::take(&mut self.samples),
            ..Self::default()
        };
        self.for_each(|key, suspect| {
            if suspect.source.rows == 0 && all_dates.take(key)?.0.rows > 0 {
                comparisons[comparison_of(key)].tally.out_of_range += suspect.copy.rows;
                return Ok(());
            }
            remaining.push(key, suspect)
        })?;
        Ok(remaining)
    }

    /// Keeps the suspects that a sync has not put right, and whose copy it has not changed. Only the first sync may
    /// change a row that stays wrong. A row that the application keeps writing, and that no sync carries, stays.
    pub(super) fn recheck(
        self,
        mut source: Versions,
        mut copies: Versions,
        is_first: bool,
        comparisons: &mut [Comparison],
    ) -> Result<Self> {
        let mut remaining = Self::default();
        self.for_each(|key, before| {
            let now = Suspect {
                source: source.take(key)?.0,
                copy: copies.take(key)?.0,
            };
            let comparison = &mut comparisons[comparison_of(key)];
            if comparison.has_failed {
                return Ok(());
            }
            let is_busy = now.source != before.source;
            let has_changed = now.copy != before.copy && (is_busy || !is_first);
            remaining.saw_change |= has_changed;
            remaining.has_busy_rows |= is_busy;
            if now.source == now.copy {
                comparison.tally.equal += now.source.rows;
                comparison.tally.synced += 1;
            } else if has_changed {
                comparison.tally.changing += now.source.rows.max(1);
            } else {
                remaining.push(key, now)?;
            }
            Ok(())
        })?;
        remaining.samples = [source.samples, copies.samples];
        Ok(remaining)
    }

    /// Counts the suspects as wrong, and closes every comparison.
    pub(super) fn conclude(mut self, comparisons: &mut [Comparison]) -> Result<Self> {
        let samples = std::mem::take(&mut self.samples);
        let mut wrong = Self::default();
        self.for_each(|key, suspect| {
            let comparison = &mut comparisons[comparison_of(key)];
            let (source, copy, kind) = (suspect.source.rows, suspect.copy.rows, suspect.kind());
            let tally = &mut comparison.tally;
            match kind {
                Kind::Missing => tally.missing += source - copy,
                Kind::Extra => tally.extra += copy - source,
                Kind::Different => tally.different += source,
            }
            if kind != Kind::Different {
                tally.equal += source.min(copy);
            }
            if comparison
                .examples
                .iter()
                .filter(|example| example.kind == kind)
                .count()
                < EXAMPLES
            {
                comparison.examples.extend(example(
                    comparison,
                    kind,
                    samples[0].get(key),
                    samples[1].get(key),
                ));
            }
            wrong.push(key, suspect)
        })?;
        for comparison in comparisons {
            comparison.is_open = false;
        }
        Ok(wrong)
    }

    fn push(&mut self, key: &[u8], suspect: Suspect) -> Result<()> {
        let count = self
            .counts
            .entry(comparison_of(key))
            .or_default()
            .entry(suspect.kind())
            .or_default();
        *count += 1;
        if *count <= SAMPLES {
            self.watched.insert(key.to_vec());
        }
        let Suspect { source, copy } = suspect;
        let numbers = [source.rows, source.hash, copy.rows, copy.hash].map(u64::to_le_bytes);
        self.entries
            .push_within(MEMORY_BYTES / 2, key, &[numbers.as_flattened()])
    }

    /// Visits the suspects in the order of their keys.
    pub(super) fn for_each(self, mut visit: impl FnMut(&[u8], Suspect) -> Result<()>) -> Result<()> {
        let mut entries = self.entries.finish()?;
        while let Some((key, payload)) = entries.peek() {
            let number = |index: usize| u64::from_le_bytes(payload.as_chunks().0[index]);
            let version = |index: usize| Version {
                rows: number(index),
                hash: number(index + 1),
            };
            visit(
                key,
                Suspect {
                    source: version(0),
                    copy: version(2),
                },
            )?;
            entries.advance()?;
        }
        Ok(())
    }
}

fn example(
    comparison: &Comparison,
    kind: Kind,
    source: Option<&Sample>,
    copy: Option<&Sample>,
) -> Option<Example> {
    let mut columns = Vec::new();
    if let (Kind::Different, Some(source), Some(copy)) = (kind, source, copy) {
        for (index, column) in comparison.layout.columns.iter().enumerate() {
            if !column.is_change_field && source.column_hashes.get(index) != copy.column_hashes.get(index) {
                columns.push(column.name.clone());
            }
        }
    }
    Some(Example {
        kind,
        key: source.or(copy)?.key.clone(),
        columns,
    })
}
