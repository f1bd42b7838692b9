//! A table as numbered files, each of which holds one range of its keys.
//!
//! A file is replaced whole, and never removed: one that is no longer needed is emptied, and used again later. When
//! rows move to another file, that file is written first. So a kill can leave a row twice, but loses none. Every
//! file holds all current rows between its first and its last key, so where two ranges overlap, the newer file is
//! right. [`Parts::recover`] applies that rule.

use std::collections::BTreeSet;

use chrono::Utc;
use tidemark_protocol::{Error, Result};

use super::footer::Footer;
use super::read::{damaged, for_each_row};
use super::schema::FileColumn;
use super::write::encode;
use crate::table::{EPOCH_MICROS, Entries, Layout, Sorted, Sorter, Value, Values};

/// Where the files are kept. A write is durable, and replaces the file all at once.
pub(super) trait PartFiles: Send {
    fn read(&self, number: usize) -> Result<Vec<u8>>;
    fn write(&mut self, number: usize, bytes: Vec<u8>) -> Result<()>;
}

/// The rules of a table's rows.
pub(super) struct Shape {
    pub(super) layout: Layout,
    /// The layout's columns, and then the retired ones.
    pub(super) columns: Vec<FileColumn>,
    /// Whether a row with a lower cursor than the stored one is ignored.
    pub(super) keeps_newer: bool,
    /// The memory that the rows of a full file take. A file is split at one and a half times that.
    pub(super) file_size: usize,
}

struct Part {
    number: usize,
    footer: Footer,
}

pub(super) struct Parts<F> {
    pub(super) files: F,
    pub(super) shape: Shape,
    /// The files with rows, in the order of their keys.
    filled: Vec<Part>,
    empty: BTreeSet<usize>,
    count: usize,
    sequence: u64,
}

/// The rows that are on their way into files.
#[derive(Default)]
struct Output {
    /// They have the form of changes, none of which is a deletion.
    rows: Entries,
    /// The file that these rows replace. It is written last, since it holds the rows that move to the others.
    replaced: Option<usize>,
    replacement: Option<(Footer, Vec<u8>)>,
    is_changed: bool,
}

impl<F: PartFiles> Parts<F> {
    /// Takes the footers in the order of the files' numbers. Finishes what a killed run left undone, and gives
    /// every file the shape's columns. A table with no file gets an empty one.
    pub(super) fn open(files: F, shape: Shape, footers: Vec<Footer>) -> Result<Self> {
        let mut parts = Self {
            files,
            shape,
            filled: Vec::new(),
            empty: BTreeSet::new(),
            count: footers.len(),
            sequence: footers.iter().map(|footer| footer.sequence).max().unwrap_or(0),
        };
        let all = footers
            .into_iter()
            .enumerate()
            .map(|(number, footer)| Part { number, footer });
        let (empty, filled): (Vec<_>, Vec<_>) = all.partition(|part| part.footer.is_empty());
        parts.empty = empty.iter().map(|part| part.number).collect();
        let outdated = empty
            .iter()
            .filter(|part| part.footer.columns != parts.shape.columns);
        let outdated_empty = outdated.map(|part| part.number).collect();
        parts.recover(filled)?;
        parts.update_columns(outdated_empty)?;
        if parts.count == 0 {
            parts.write_empty(0)?;
            parts.count = 1;
        }
        Ok(parts)
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// The number of the next row of a table that keeps every record.
    pub(super) fn next_row_number(&self) -> u64 {
        self.filled
            .last()
            .map_or(0, |part| row_number(&part.footer.last) + 1)
    }

    /// Empties each file that overlaps a newer one, after merging those of its rows that no newer file covers.
    fn recover(&mut self, mut parts: Vec<Part>) -> Result<()> {
        parts.sort_by_key(|part| std::cmp::Reverse(part.footer.sequence));
        let mut outdated = Vec::new();
        for part in parts {
            let place = self
                .filled
                .partition_point(|newer| newer.footer.last < part.footer.first);
            if self
                .filled
                .get(place)
                .is_some_and(|newer| newer.footer.first <= part.footer.last)
            {
                outdated.push(part);
            } else {
                self.filled.insert(place, part);
            }
        }
        if outdated.is_empty() {
            return Ok(());
        }
        let mut rows = Sorter::default();
        for part in &outdated {
            let newer: Vec<_> = self
                .filled
                .iter()
                .chain(&outdated)
                .map(|other| other.footer.clone())
                .collect();
            let bytes = self.files.read(part.number)?;
            self.shape.reader().for_each(bytes, &part.footer, |key, row| {
                if newer
                    .iter()
                    .any(|newer| newer.sequence > part.footer.sequence && newer.covers(key))
                {
                    return Ok(());
                }
                rows.push_within(self.shape.file_size, key, &[&[0], row.0])
            })?;
        }
        self.merge_ranges(&mut rows.finish()?)?;
        for part in outdated.iter().rev() {
            self.write_empty(part.number)?;
        }
        Ok(())
    }

    /// DuckDB takes a table's columns from its first file, so that one changes last.
    fn update_columns(&mut self, mut outdated: BTreeSet<usize>) -> Result<()> {
        let mut no_changes = Sorter::default().finish()?;
        outdated.extend(self.filled.iter().map(|part| part.number));
        for number in outdated.into_iter().rev() {
            match self.filled.iter().position(|part| part.number == number) {
                Some(index) if self.filled[index].footer.columns == self.shape.columns => {}
                Some(index) => {
                    let part = self.filled.remove(index);
                    self.rewrite(vec![part], &mut no_changes, None)?;
                }
                None => self.write_empty(number)?,
            }
        }
        Ok(())
    }

    /// Adds a deletion of each stored row that `is_gone` picks.
    pub(super) fn add_deletions(
        &self,
        deletions: &mut Sorter,
        is_gone: impl Fn(Values<'_>) -> bool,
    ) -> Result<()> {
        let now = Value::Integer(Utc::now().timestamp_micros() - EPOCH_MICROS);
        let mut deletion = Vec::new();
        for index in 0..self.shape.columns.len() {
            let is_mark = self.shape.layout.deleted_at == Some(index);
            (if is_mark { now } else { Value::Null }).write(&mut deletion);
        }
        let reader = self.shape.reader();
        for part in &self.filled {
            reader.for_each(self.files.read(part.number)?, &part.footer, |key, row| {
                if is_gone(row) {
                    deletions.push_within(self.shape.file_size, key, &[&[1], &deletion])?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// The size of the files that a change of some keys between `first` and `last` could rewrite.
    pub(super) fn size_between(&self, first: &[u8], last: &[u8]) -> usize {
        let affected = self
            .filled
            .iter()
            .filter(|part| *part.footer.last >= *first && *part.footer.first <= *last);
        affected.map(|part| part.footer.size).sum()
    }

    /// Applies changes, whose payload is 1 for a deletion or else 0, and then the row.
    pub(super) fn merge(&mut self, mut changes: Sorted) -> Result<()> {
        self.merge_ranges(&mut changes)?;
        // Any two neighbours then hold more than one full file does, so small files cannot pile up.
        let file_size = self.shape.file_size;
        while let Some(index) = self
            .filled
            .windows(2)
            .position(|pair| pair[0].footer.size + pair[1].footer.size <= file_size)
        {
            let pair = self.filled.drain(index..index + 2).collect();
            self.rewrite(pair, &mut changes, None)?;
        }
        Ok(())
    }

    fn merge_ranges(&mut self, changes: &mut Sorted) -> Result<()> {
        while let Some((key, _)) = changes.peek() {
            let index = self
                .filled
                .partition_point(|part| *part.footer.first <= *key)
                .saturating_sub(1);
            let end = self.filled.get(index + 1).map(|next| next.footer.first.clone());
            // New keys top up the small file before them, unless they fill a file by themselves.
            let fills_file = changes.unread_memory() >= self.shape.file_size;
            let is_affected = |part: &Part| {
                *key <= *part.footer.last || (part.footer.size < self.shape.file_size && !fills_file)
            };
            let mut inputs = Vec::new();
            if self.filled.get(index).is_some_and(is_affected) {
                inputs.push(self.filled.remove(index));
            }
            self.rewrite(inputs, changes, end.as_deref())?;
        }
        Ok(())
    }

    /// Replaces neighbouring files by their rows, with the changes whose keys lie before `end`.
    fn rewrite(&mut self, mut inputs: Vec<Part>, changes: &mut Sorted, end: Option<&[u8]>) -> Result<()> {
        let mut output = Output {
            replaced: inputs.first().map(|part| part.number),
            is_changed: inputs.len() > 1
                || inputs
                    .iter()
                    .any(|part| part.footer.columns != self.shape.columns),
            ..Output::default()
        };
        let reader = self.shape.reader();
        let mut row = Vec::new();
        for part in &inputs {
            reader.for_each(self.files.read(part.number)?, &part.footer, |key, stored| {
                self.add_new_rows(changes, Some(key), &mut output)?;
                row.clear();
                row.extend_from_slice(stored.0);
                self.shape.apply(changes, key, &mut row)?;
                output.is_changed |= row != stored.0;
                self.add(key, &row, &mut output)
            })?;
        }
        if inputs.is_empty()
            && let Some(rows) = changes.take_all_if(|all| self.shape.is_one_file(all, end))
        {
            return self.emit(&rows, &mut output);
        }
        self.add_new_rows(changes, end, &mut output)?;
        // An unchanged file is below the size at which it is split, so nothing has been written yet.
        if !output.is_changed {
            if let Some(part) = inputs.pop() {
                self.insert(part);
            }
            return Ok(());
        }
        let rows = std::mem::take(&mut output.rows);
        self.emit(&rows, &mut output)?;
        match (output.replaced, output.replacement) {
            (Some(number), Some((footer, bytes))) => self.write(number, footer, bytes)?,
            (Some(number), None) => self.write_empty(number)?,
            (None, _) => {}
        }
        for part in inputs.iter().skip(1) {
            self.write_empty(part.number)?;
        }
        Ok(())
    }

    /// Applies the changes whose keys lie before `end`, none of which has a stored row.
    fn add_new_rows(&mut self, changes: &mut Sorted, end: Option<&[u8]>, output: &mut Output) -> Result<()> {
        let (mut key, mut row) = (Vec::new(), Vec::new());
        while let Some((next, _)) = changes
            .peek()
            .filter(|(next, _)| end.is_none_or(|end| *next < end))
        {
            key.clear();
            key.extend_from_slice(next);
            row.clear();
            self.shape.apply(changes, &key, &mut row)?;
            output.is_changed |= !row.is_empty();
            self.add(&key, &row, output)?;
        }
        Ok(())
    }

    /// An empty `row` stands for none.
    #[inline]
    fn add(&mut self, key: &[u8], row: &[u8], output: &mut Output) -> Result<()> {
        if row.is_empty() {
            return Ok(());
        }
        if output.rows.size() >= self.shape.file_size / 2 * 3 {
            output.is_changed = true;
            let rest = output.rows.split_off(self.shape.file_size);
            let full = std::mem::replace(&mut output.rows, rest);
            self.emit(&full, output)?;
        }
        output.rows.push(key, &[&[0], row]);
        Ok(())
    }

    fn emit(&mut self, rows: &Entries, output: &mut Output) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (footer, bytes) = self.encode(rows)?;
        if output.replaced.is_some() && output.replacement.is_none() {
            output.replacement = Some((footer, bytes));
            return Ok(());
        }
        let number = self.empty.pop_first().unwrap_or(self.count);
        self.count = self.count.max(number + 1);
        self.write(number, footer, bytes)
    }

    fn encode(&mut self, rows: &Entries) -> Result<(Footer, Vec<u8>)> {
        self.sequence += 1;
        let (first, last) = rows.outer_keys().unwrap_or_default();
        let footer = Footer {
            sequence: self.sequence,
            first: first.to_vec(),
            last: last.to_vec(),
            size: rows.size(),
            columns: self.shape.columns.clone(),
        };
        let bytes = encode(&footer, rows).map_err(Error::unexpected)?;
        Ok((footer, bytes))
    }

    fn write(&mut self, number: usize, footer: Footer, bytes: Vec<u8>) -> Result<()> {
        self.files.write(number, bytes)?;
        self.insert(Part { number, footer });
        Ok(())
    }

    fn write_empty(&mut self, number: usize) -> Result<()> {
        let (_, bytes) = self.encode(&Entries::default())?;
        self.files.write(number, bytes)?;
        self.empty.insert(number);
        Ok(())
    }

    fn insert(&mut self, part: Part) {
        let place = self
            .filled
            .partition_point(|other| other.footer.first < part.footer.first);
        self.filled.insert(place, part);
    }
}

impl Shape {
    /// Whether changes can become a new file as they are, which saves a first sync a copy of every row.
    fn is_one_file(&self, changes: &Entries, end: Option<&[u8]>) -> bool {
        let mut previous: &[u8] = &[];
        let is_new_row =
            |(key, change): (_, &[u8])| std::mem::replace(&mut previous, key) < key && change[0] == 0;
        let ends_in_time = |(_, last)| end.is_none_or(|end| last < end);
        changes.size() < self.file_size / 2 * 3
            && changes.outer_keys().is_some_and(ends_in_time)
            && changes.iter().all(is_new_row)
    }

    /// Applies the changes of one key to its row, which is empty if there is none.
    #[inline]
    fn apply(&self, changes: &mut Sorted, key: &[u8], row: &mut Vec<u8>) -> Result<()> {
        while let Some((_, [is_deletion, change @ ..])) = changes.peek().filter(|(next, _)| *next == key) {
            if *is_deletion == 1 {
                self.delete(Values(change), row);
            } else if !self.keeps_newer || !self.is_older(Values(change), Values(row)) {
                row.clear();
                row.extend_from_slice(change);
            }
            changes.advance()?;
        }
        Ok(())
    }

    fn delete(&self, deletion: Values<'_>, row: &mut Vec<u8>) {
        let stored = std::mem::take(row);
        let Some(mark) = self.layout.deleted_at else {
            return;
        };
        for (index, value) in Values(&stored).enumerate() {
            if index == mark && value == Value::Null {
                deletion.get(mark).write(row);
            } else {
                value.write(row);
            }
        }
    }

    /// A restatement follows a date or a time, and NULL comes before every date.
    fn is_older(&self, change: Values<'_>, stored: Values<'_>) -> bool {
        self.layout
            .cursor
            .is_some_and(|cursor| match (change.get(cursor), stored.get(cursor)) {
                (Value::Integer(change), Value::Integer(stored)) => change < stored,
                (change, stored) => change == Value::Null && stored != Value::Null,
            })
    }

    fn reader(&self) -> KeyedReader {
        KeyedReader {
            layout: self.layout.clone(),
            columns: self.columns.clone(),
        }
    }
}

/// Reads a file's rows with their keys.
struct KeyedReader {
    layout: Layout,
    columns: Vec<FileColumn>,
}

impl KeyedReader {
    fn for_each(
        &self,
        file: Vec<u8>,
        footer: &Footer,
        mut visit: impl FnMut(&[u8], Values<'_>) -> Result<()>,
    ) -> Result<()> {
        let (mut key, mut previous) = (Vec::new(), Vec::new());
        let mut number = row_number(&footer.first);
        for_each_row(file, &self.columns, |row| {
            std::mem::swap(&mut key, &mut previous);
            key.clear();
            if self.layout.mode.merges_by_key() {
                self.layout.write_key(row, &mut key);
            } else {
                key.extend_from_slice(&number.to_be_bytes());
                number += 1;
            }
            if key <= previous || !footer.covers(&key) {
                return Err(damaged("its keys are not those that its footer names"));
            }
            visit(&key, row)
        })
    }
}

fn row_number(key: &[u8]) -> u64 {
    key.try_into().map_or(0, u64::from_be_bytes)
}
