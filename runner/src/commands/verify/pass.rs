//! One reading of the source and of the copies, side by side.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::thread;

use tidemark_protocol::{Error, Failure, Result};

use super::Verifier;
use super::comparison::Comparison;
use super::digest::{Digests, Side, Versions};
use super::fresh::{Dates, Failures};
use super::suspects::Suspects;
use crate::common::interrupt;
use crate::sinks::{Found, StoredCopy};
use crate::table::{Decoder, Values};

/// What went wrong in a pass, or is worth knowing, by the index of the comparison.
#[derive(Default)]
struct Findings {
    errors: BTreeMap<usize, Error>,
    without_copy: Vec<usize>,
    with_other_columns: Vec<usize>,
}

impl Verifier<'_> {
    /// Reads the open comparisons, and closes those that fail.
    pub(super) fn read_both_sides(&mut self, watched: &HashSet<Vec<u8>>) -> Result<(Versions, Versions)> {
        let mut copies = BTreeMap::new();
        let sinks: BTreeSet<_> = self
            .comparisons
            .iter()
            .filter(|open| open.is_open)
            .map(|open| open.sink)
            .collect();
        for sink in sinks {
            let copy = self.recipe.sinks()[sink]
                .config()
                .read_back(self.recipe, self.selection)?;
            copies.extend(copy.map(|copy| (sink, copy)));
        }
        let comparisons = &self.comparisons;
        let (source, stored) = thread::scope(|scope| {
            let stored = scope.spawn(|| read_copies(copies, comparisons, watched));
            (
                self.read_source(|open| open.is_open, Dates::Configured, watched),
                stored.join(),
            )
        });
        let (source, source_findings, failures) = source?;
        let (stored, findings) = stored.unwrap_or_else(|_| Err(Error::system("Reading a copy panicked")))?;
        self.note(source_findings, failures)?;
        self.note(findings, Failures::default())?;
        Ok((source, stored))
    }

    /// A row whose date has moved out of the window is held back, and the copy rightly keeps its older version. A
    /// read without dates tells such a row from one that is gone.
    pub(super) fn clear_rows_outside_windows(&mut self, suspects: Suspects) -> Result<Suspects> {
        let unsure: BTreeSet<_> = suspects
            .with_extra_rows()
            .filter(|index| self.comparisons[*index].window.is_some())
            .collect();
        if unsure.is_empty() {
            return Ok(suspects);
        }
        let streams: BTreeSet<_> = unsure
            .iter()
            .map(|index| self.comparisons[*index].stream)
            .collect();
        let (all_dates, findings, failures) =
            self.read_source(|open| streams.contains(&open.stream), Dates::All, &HashSet::new())?;
        self.note(findings, failures)?;
        suspects.clear_extra_rows_in(all_dates, &mut self.comparisons)
    }

    fn read_source(
        &self,
        is_wanted: impl Fn(&Comparison) -> bool,
        dates: Dates,
        watched: &HashSet<Vec<u8>>,
    ) -> Result<(Versions, Findings, Failures)> {
        let mut decoders: BTreeMap<usize, Vec<(usize, Decoder)>> = BTreeMap::new();
        for (index, comparison) in self
            .comparisons
            .iter()
            .enumerate()
            .filter(|(_, comparison)| is_wanted(comparison))
        {
            decoders
                .entry(comparison.stream)
                .or_default()
                .push((index, Decoder::new(comparison.layout.clone())));
        }
        let mut digests = Digests::new(Side::Source, watched);
        let mut findings = Findings::default();
        let mut row = Vec::new();
        let streams = decoders.keys().copied().collect();
        let failures = self.source.read(&streams, dates, &mut |stream, record| {
            for (index, decoder) in decoders.get_mut(&stream).into_iter().flatten() {
                row.clear();
                match decoder.decode(record.data, record.altered_values, &mut row) {
                    Ok(is_deletion) => {
                        digests.add(*index, &self.comparisons[*index], Values(&row), is_deletion)?
                    }
                    // A row outside the dates is never sent, so it need not fit.
                    Err(_) if dates == Dates::All => {}
                    Err(error) => drop(findings.errors.entry(*index).or_insert(error)),
                }
            }
            Ok(())
        });
        Ok((digests.finish()?, findings, failures))
    }

    fn note(&mut self, mut findings: Findings, failures: Failures) -> Result<()> {
        interrupt::check()?;
        for index in std::mem::take(&mut findings.with_other_columns) {
            // Such a copy was not read. The first sync gives it the source's columns.
            self.comparisons[index].has_other_columns = true;
            if self.lock.is_some() {
                let error = Error::transient("its columns changed while it was compared. Verify it again.");
                findings.errors.insert(index, error);
            }
        }
        self.errors.extend(failures.errors);
        for (index, comparison) in self.comparisons.iter_mut().enumerate() {
            if let Some(error) = findings.errors.get(&index) {
                self.errors.push(
                    error
                        .clone()
                        .context(format!("Stream {}", self.selection.streams[comparison.stream].id)),
                );
            }
            comparison.has_no_copy |= findings.without_copy.contains(&index);
            comparison.has_failed |=
                findings.errors.contains_key(&index) || failures.streams.contains(&comparison.stream);
            comparison.is_open &= !comparison.has_failed;
        }
        Ok(())
    }
}

fn read_copies(
    mut copies: BTreeMap<usize, Box<dyn StoredCopy>>,
    comparisons: &[Comparison],
    watched: &HashSet<Vec<u8>>,
) -> Result<(Versions, Findings)> {
    let mut digests = Digests::new(Side::Copy, watched);
    let mut findings = Findings::default();
    for (index, comparison) in comparisons
        .iter()
        .enumerate()
        .filter(|(_, comparison)| comparison.is_open)
    {
        let Some(copy) = copies.get_mut(&comparison.sink) else {
            continue;
        };
        interrupt::check()?;
        match copy.read(comparison.stream, &mut |row, is_deletion| {
            digests.add(index, comparison, row, is_deletion)
        }) {
            Ok(Found::Nothing) => findings.without_copy.push(index),
            Ok(Found::OtherColumns) => findings.with_other_columns.push(index),
            Ok(Found::Rows) => {}
            Err(error) if error.failure() == Failure::Config => drop(findings.errors.insert(index, error)),
            Err(error) => return Err(error),
        }
    }
    Ok((digests.finish()?, findings))
}
