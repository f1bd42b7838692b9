//! One stream's table: what may be done to its files, and the changes that wait to be merged into them.
//!
//! Waiting changes are in memory or in a temporary file, and no checkpoint after them is durable. If a merge
//! fails, they are lost, so every later commit fails too.

use std::collections::HashSet;

use tidemark_protocol::{Error, Result};
use xxhash_rust::xxh3::xxh3_128;

use super::folder::{FolderLabel, Listing, StreamFolder};
use super::footer::Footer;
use super::parts::{PartFiles, Parts, Shape};
use super::schema::{FileColumn, objection};
use super::write::encode;
use crate::sinks::tables::{Batch, Claim, Label, Ownership};
use crate::table::{DataType, Entries, Layout, Sorter, Value, Values};

/// The memory that the rows of a full file take. A change rewrites about this much.
pub(super) const FILE_SIZE: usize = 16 << 20;

/// A table that this run may write to. Nothing has been written yet.
pub(super) struct Plan {
    pub(super) folder: StreamFolder,
    pub(super) layout: Layout,
    claim: Claim,
    listing: Listing,
    label: Label,
    columns: Vec<FileColumn>,
    /// The footers of the files whose rows stay.
    footers: Vec<Footer>,
}

pub(super) struct Table {
    plan: Plan,
    /// `None` until the stream's first row or its end. A stream that fails before that may lack a column only for
    /// want of a privilege, so its files keep their columns.
    parts: Option<Parts<StreamFolder>>,
    waiting: Sorter,
    next_row_number: u64,
    /// The hashes of the keys that were sent, if a period removes the other rows with those keys.
    sent_keys: HashSet<u128>,
    failure: Option<Error>,
}

fn key_hash(layout: &Layout, row: Values<'_>) -> u128 {
    let mut key = Vec::new();
    layout.write_key(row, &mut key);
    xxh3_128(&key)
}

pub(super) fn file_columns(layout: &Layout) -> Vec<FileColumn> {
    let columns = layout.columns.iter().map(|column| FileColumn {
        name: column.name.clone(),
        data_type: column.data_type.clone(),
    });
    columns.collect()
}

impl Plan {
    pub(super) fn new(folder: StreamFolder, layout: Layout, claim: Claim) -> Result<Self> {
        let name = folder.describe();
        let listing = folder.list()?;
        let label = match (&listing.label, listing.foreign.first()) {
            (_, Some(file)) => claim.label_for(&format!("{name}/{file}"), Ownership::Foreign),
            (Some(found), None) if found.files > 0 || !listing.parts.is_empty() => {
                claim.label_for(&name, Ownership::Labelled(&found.label))
            }
            (None, None) if !listing.parts.is_empty() => claim.label_for(&name, Ownership::Foreign),
            _ => claim.label_for(&name, Ownership::Absent),
        }?;
        let mut plan = Self {
            columns: file_columns(&layout),
            footers: Vec::new(),
            folder,
            layout,
            claim,
            listing,
            label,
        };
        if !plan.claim.overwrites {
            plan.read_footers()?;
            plan.check_types()?;
        }
        Ok(plan)
    }

    fn read_footers(&mut self) -> Result<()> {
        let parts = &self.listing.parts;
        let expected = self
            .listing
            .label
            .as_ref()
            .map_or(0, |found| found.files)
            .max(parts.len());
        if !parts.iter().copied().eq(0..expected) {
            return Err(self
                .claim
                .needs_overwrite(format!("a file of {} was removed", self.folder.describe())));
        }
        self.footers = parts
            .iter()
            .map(|number| self.folder.footer(*number))
            .collect::<Result<_>>()?;
        for name in &self.label.retired {
            let stored = self
                .footers
                .iter()
                .flat_map(|footer| &footer.columns)
                .filter(|column| column.name == *name);
            let widest = stored.reduce(|one, other| {
                if one.data_type.holds(&other.data_type) {
                    one
                } else {
                    other
                }
            });
            self.columns.extend(widest.cloned());
        }
        Ok(())
    }

    fn check_types(&self) -> Result<()> {
        for footer in self
            .footers
            .iter()
            .filter(|footer| footer.columns != self.columns)
        {
            for (index, column) in self.columns.iter().enumerate() {
                let Some(stored) = footer.columns.iter().find(|stored| stored.name == column.name) else {
                    continue;
                };
                let (old, new) = (&stored.data_type, &column.data_type);
                if !new.holds(old) {
                    return Err(self
                        .claim
                        .lossy_change(&column.name, &old.to_string(), &new.to_string()));
                }
                if self.layout.mode.merges_by_key()
                    && self.layout.key.contains(&index)
                    && !has_same_keys(old, new)
                {
                    let cause = format!("the key column `{}` has changed from {old} to {new}", column.name);
                    return Err(self.claim.needs_overwrite(cause));
                }
            }
        }
        Ok(())
    }

    /// Writes the label, unless the folder already has this one.
    fn save_label(&mut self, files: usize) -> Result<()> {
        let label = FolderLabel {
            label: self.label.clone(),
            files,
        };
        if self.listing.label.as_ref() != Some(&label) {
            self.folder.write_label(&label)?;
            self.listing.label = Some(label);
        }
        Ok(())
    }
}

/// Whether a value gives the same bytes of a key in both types. The files are cut by those bytes.
fn has_same_keys(old: &DataType, new: &DataType) -> bool {
    match (old, new) {
        (DataType::Integer { .. }, DataType::Integer { .. }) => true,
        (DataType::Decimal(Some(old)), DataType::Decimal(Some(new))) => old.scale == new.scale,
        _ => old == new,
    }
}

impl Table {
    /// Makes a table that does not exist yet, since a state may be saved before the stream's first row.
    pub(super) fn open(plan: Plan) -> Result<Self> {
        // A restatement cannot run beside an overwrite, so these files are abandoned.
        plan.folder.remove(&plan.listing.staged)?;
        let mut table = Self {
            plan,
            parts: None,
            waiting: Sorter::default(),
            next_row_number: 0,
            sent_keys: HashSet::new(),
            failure: None,
        };
        if !table.plan.claim.overwrites && table.plan.footers.is_empty() {
            table.attempt(|_| Ok(()))?;
            table.plan.save_label(1)?;
        }
        Ok(table)
    }

    /// Runs `work` on the files, unless something has failed before.
    fn attempt(&mut self, work: impl FnOnce(&mut Parts<StreamFolder>) -> Result<()>) -> Result<()> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        let outcome = self.open_parts().and_then(work);
        self.failure = outcome.clone().err();
        outcome
    }

    fn open_parts(&mut self) -> Result<&mut Parts<StreamFolder>> {
        if let Some(parts) = self.parts.take() {
            return Ok(self.parts.insert(parts));
        }
        let plan = &mut self.plan;
        let mut files = plan.folder.staged();
        if !plan.claim.overwrites {
            files = plan.folder.clone();
            if let Some(earlier) = &plan.listing.label {
                plan.label.warn_of_retired(&files.describe(), &earlier.label);
            }
            plan.save_label(plan.footers.len())?;
        }
        let shape = Shape {
            layout: plan.layout.clone(),
            columns: plan.columns.clone(),
            keeps_newer: plan.claim.is_restated,
            file_size: FILE_SIZE,
        };
        let parts = Parts::open(files, shape, std::mem::take(&mut plan.footers))?;
        self.next_row_number = parts.next_row_number();
        if let Some(period) = &self.plan.layout.period {
            // The rows that are sent again follow their deletions, and so stay.
            parts.add_deletions(&mut self.waiting, |row| period.contains(row))?;
        }
        Ok(self.parts.insert(parts))
    }

    pub(super) fn load(&mut self, batch: &Batch) -> Result<()> {
        self.attempt(|_| Ok(()))?;
        let layout = &self.plan.layout;
        for change in batch.changes() {
            for (index, (value, column)) in change.row.zip(&layout.columns).enumerate() {
                if let Some(cause) = objection(value, &column.data_type) {
                    return Err(layout.unfit(&layout.describe_row(change.row), index, cause));
                }
            }
        }
        let mut retired = Vec::new();
        for _ in layout.columns.len()..self.plan.columns.len() {
            Value::Null.write(&mut retired);
        }
        let mut key = Vec::new();
        for change in batch.changes() {
            if layout
                .period
                .as_ref()
                .is_some_and(|period| period.removes_sent_keys)
            {
                self.sent_keys.insert(key_hash(layout, change.row));
            }
            key.clear();
            let merges = layout.mode.merges_by_key();
            if merges {
                layout.write_key(change.row, &mut key);
            } else {
                key.extend_from_slice(&self.next_row_number.to_be_bytes());
                self.next_row_number += 1;
            }
            self.waiting.memory.push(
                &key,
                &[&[u8::from(merges && change.is_deletion)], change.row.0, &retired],
            );
        }
        Ok(())
    }

    pub(super) fn waiting_size(&self) -> usize {
        self.waiting.memory.size()
    }

    /// Frees the memory of the waiting changes. They are merged if that rewrites little, as when keys arrive in
    /// order. Otherwise they move to a temporary file, so that one merge can apply many.
    pub(super) fn free_memory(&mut self) -> Result<()> {
        self.waiting.memory.sort();
        let affected = match (&self.parts, self.waiting.memory.outer_keys()) {
            (Some(parts), Some((first, last))) => parts.size_between(first, last),
            _ => 0,
        };
        if affected > 2 * FILE_SIZE || self.waiting.has_spilled() || self.plan.layout.period.is_some() {
            let spilled = self.waiting.spill();
            return self.attempt(|_| spilled);
        }
        self.commit()?;
        // A stream that has filled its buffer once is likely to do so again.
        self.waiting.memory.reserve(FILE_SIZE / 2 * 3);
        Ok(())
    }

    /// A restated period waits for its end, since its deletions stand for rows that may still be sent again.
    pub(super) fn commit(&mut self) -> Result<()> {
        if self.plan.layout.period.is_some() {
            return Ok(());
        }
        self.merge_waiting()
    }

    fn merge_waiting(&mut self) -> Result<()> {
        self.attempt(|_| Ok(()))?;
        let waiting = std::mem::take(&mut self.waiting);
        let mut count = 0;
        self.attempt(|parts| {
            if !waiting.is_empty() {
                parts.merge(waiting.finish()?)?;
            }
            count = parts.count();
            Ok(())
        })?;
        if !self.plan.claim.overwrites {
            self.plan.save_label(count)?;
        }
        Ok(())
    }

    fn delete_rows_of_sent_keys(&mut self) -> Result<()> {
        let Some(parts) = self.parts.as_ref().filter(|_| !self.sent_keys.is_empty()) else {
            return Ok(());
        };
        let layout = &self.plan.layout;
        parts.add_deletions(&mut self.waiting, |row| {
            self.sent_keys.contains(&key_hash(layout, row))
        })
    }

    pub(super) fn end(&mut self, is_complete: bool) -> Result<()> {
        if is_complete {
            self.delete_rows_of_sent_keys()?;
            self.merge_waiting()?;
        }
        match (&self.parts, self.plan.claim.overwrites) {
            (Some(staged), true) if is_complete => self.publish(staged.count()),
            (Some(_), true) => self.plan.folder.remove(&self.plan.folder.list()?.staged),
            _ => Ok(()),
        }
    }

    /// Puts an overwrite's files in the place of the old ones, and empties the rest of those. If this is
    /// interrupted, the next run overwrites the stream again.
    fn publish(&mut self, staged: usize) -> Result<()> {
        let plan = &mut self.plan;
        let count = plan.listing.parts.last().map_or(0, |last| last + 1).max(staged);
        // DuckDB looks for the first file's columns in all the others. So that file gains a column last, and
        // loses one first.
        let mut numbers: Vec<_> = (0..count).collect();
        let had_column = |column: &FileColumn| {
            plan.listing
                .label
                .as_ref()
                .is_some_and(|old| old.label.columns.contains(&column.name))
        };
        if !plan.columns.iter().all(had_column) {
            numbers.reverse();
        }
        plan.save_label(count)?;
        let no_rows = Footer {
            sequence: 0,
            first: Vec::new(),
            last: Vec::new(),
            size: 0,
            columns: plan.columns.clone(),
        };
        let empty = encode(&no_rows, &Entries::default()).map_err(Error::unexpected)?;
        for number in numbers {
            if number < staged {
                plan.folder.publish(number)?;
            } else {
                plan.folder.write(number, empty.clone())?;
            }
        }
        plan.folder.remove(&plan.listing.foreign)
    }
}
