//! Compares two bases, and decides which delivered rows must be sent again.

use std::collections::{BTreeSet, HashMap};

use tidemark_protocol::{Error, Result};

use super::{Basis, ColumnBasis, HASHED, Part, PartContents, StaleRows};
use crate::lost_key_error;

/// What a stream must do about the changes of its table.
#[derive(Debug, Default)]
pub struct Comparison {
    /// The rows to send again.
    pub stale: StaleRows,
    /// The reason, worded to follow "because". The first reason to resend every row wins; failing that, the
    /// first of any.
    pub cause: String,
    /// Whether the rows may have been replaced in a way that the server's catalogs cannot confirm.
    pub doubt: Doubt,
    /// Whether the paging key or its sort order has changed, so that an unfinished read cannot resume.
    pub is_reordered: bool,
    /// Whether rows were delivered under keys that they no longer have.
    pub(super) has_new_keys: bool,
}

/// How likely it is that a table's rows were replaced, when the catalogs show a rewrite but not what it did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The table was not rewritten.
    #[default]
    None,
    /// The table was rebuilt, most likely with the same rows. The stream goes on unless a sample shows other
    /// rows.
    Rebuilt,
    /// The table was rewritten to widen a column's type, which can also compute new values. The stream goes
    /// on only if a sample shows that the rows are unchanged.
    Widened,
}

impl Comparison {
    /// Makes every row stale.
    pub fn resend_all(&mut self, cause: impl Into<String>) {
        if !self.stale.is_everything() {
            self.stale = StaleRows::everything();
            self.cause = cause.into();
        }
    }

    /// Describes the problem if rows were delivered under keys that they may no longer have, since no later
    /// record will replace those rows. The caller appends a remedy.
    pub fn orphaned_rows(&self, key: &[String]) -> Option<String> {
        if !self.has_new_keys {
            return None;
        }
        Some(format!(
            "rows were delivered under values of the key ({}) that they may no longer have, because {}",
            key.join(", "),
            self.cause
        ))
    }

    /// Fails if the destination may hold [orphaned rows](Self::orphaned_rows).
    pub fn require_same_keys(&self, key: &[String]) -> Result<()> {
        match self.orphaned_rows(key) {
            Some(problem) => Err(Error::config(format!(
                "{problem}. Clear the stream's state, and its table in the destination."
            ))),
            None => Ok(()),
        }
    }

    fn resend(&mut self, rows: StaleRows, cause: impl Into<String>) {
        if self.stale.is_empty() {
            self.cause = cause.into();
        }
        self.stale.add(rows);
    }
}

impl Basis {
    /// Fails if the key is the saved one, but was unique then and no longer is.
    pub fn verify_key(&self, saved: Option<&Self>) -> Result<()> {
        if !self.is_key_unique && saved.is_some_and(|saved| saved.is_key_unique && saved.key == self.key) {
            return Err(lost_key_error(&self.key));
        }
        Ok(())
    }

    /// Compares this basis with the one that rows were delivered under, and carries over its lists of added
    /// and dropped columns. With no saved basis, nothing is stale.
    pub fn compare(&mut self, saved: Option<&Self>) -> Comparison {
        let mut comparison = Comparison::default();
        let Some(saved) = saved else { return comparison };
        comparison.is_reordered = self.order != saved.order;
        if sorted(&self.key) != sorted(&saved.key) {
            comparison.has_new_keys = !saved.key.is_empty();
            let (before, now) = (saved.key.join(", "), self.key.join(", "));
            comparison.resend_all(format!("its key has changed from ({before}) to ({now})"));
        }
        if self.table == saved.table {
            self.compare_parts(saved, &mut comparison);
        } else {
            comparison.resend_all("its table was replaced by another, or has a new definition or row policy");
        }
        for column in &self.columns {
            self.compare_column(column, saved, &mut comparison);
        }
        if let Some(name) = self.left_out.iter().find(|name| saved.column(name).is_some()) {
            comparison.resend_all(format!("column `{name}` is now left out"));
        }
        self.remember_columns(saved, comparison.stale.is_everything());
        comparison
    }

    /// For rows that were delivered with no saved basis, by version 0.1.0 or by another tool. The table is taken to
    /// be unchanged, but none of its columns was private then.
    pub fn compare_with_unknown(&self) -> Comparison {
        let mut comparison = Comparison::default();
        for column in self
            .columns
            .iter()
            .filter(|column| column.kind.starts_with(HASHED))
        {
            comparison.has_new_keys |= self.key.contains(&column.name);
            comparison.resend_all(format!("column `{}` is now hashed", column.name));
        }
        if let Some(name) = self.left_out.first() {
            comparison.resend_all(format!("column `{name}` is now left out"));
        }
        comparison
    }

    /// Why the table may have lost rows that no deletion removed, worded to follow "because".
    pub fn removal_since(&self, saved: &Self) -> Option<&'static str> {
        if self.table != saved.table {
            return Some("its table was replaced by another");
        }
        let memberships =
            HashMap::<_, _>::from_iter(self.parts.iter().map(|part| (&part.id, &part.membership)));
        let has_left = |before: &Part| memberships.get(&before.id) != Some(&&before.membership);
        saved
            .parts
            .iter()
            .any(has_left)
            .then_some("a partition was detached or dropped")
    }

    /// Whether a part was emptied or rewritten.
    pub fn has_new_files_since(&self, saved: &Self) -> bool {
        let files = HashMap::<_, _>::from_iter(saved.parts.iter().map(|part| (&part.id, &part.files)));
        let has_new_files = |part: &Part| files.get(&part.id).is_some_and(|before| **before != part.files);
        self.parts.iter().any(has_new_files)
    }

    fn compare_column(&self, column: &ColumnBasis, saved: &Self, comparison: &mut Comparison) {
        let name = &column.name;
        let Some(before) = saved.column(name) else {
            if saved.dropped.contains(name) {
                comparison.resend_all(format!(
                    "column `{name}` is back, and earlier records hold its old values"
                ));
            } else {
                comparison.resend(StaleRows::column(name), format!("column `{name}` is new"));
            }
            return;
        };
        let is_key = self.key.contains(name);
        if column.kind != before.kind || column.width < before.width {
            if is_key && first_word(&column.kind) != first_word(&before.kind) {
                comparison.has_new_keys = true;
            }
            if column.kind.starts_with(HASHED) || before.kind.starts_with(HASHED) {
                comparison.resend_all(format!(
                    "the hashing of column `{name}`, or its type, has changed"
                ));
            }
            comparison.resend_all(format!("column `{name}` has a new type"));
        } else if !column.labels.starts_with(&before.labels) {
            comparison.has_new_keys |= is_key;
            comparison.resend(
                StaleRows::column(name),
                format!("a label of column `{name}` has changed"),
            );
        }
        if column.identity != before.identity {
            comparison.resend_all(format!(
                "column `{name}` was replaced by another, or is computed anew"
            ));
        }
    }

    fn compare_parts(&self, saved: &Self, comparison: &mut Comparison) {
        let mut is_altered = false;
        let mut is_widened = false;
        for column in &self.columns {
            // A new column counts as altered: ordinary writes may have filled it, and a rewrite changed it
            // since.
            let before = saved.column(&column.name);
            if before.is_none_or(|before| before.version != column.version) && !column.version.is_empty() {
                is_altered = true;
                is_widened |= before.is_some_and(|before| column.width > before.width);
            }
        }
        let saved_parts = HashMap::<_, _>::from_iter(saved.parts.iter().map(|part| (&part.id, part)));
        for part in &self.parts {
            let cause = match saved_parts.get(&part.id) {
                Some(before) if before.membership != part.membership => "a partition was detached for a time",
                _ if part.contents == PartContents::Unchanged => continue,
                None => "a partition with rows was attached to it",
                Some(before) if before.files == part.files => continue,
                Some(_) if is_widened => {
                    comparison.doubt = Doubt::Widened;
                    continue;
                }
                Some(_) if is_altered => {
                    comparison.resend_all("a selected column was altered, and its table rewritten");
                    continue;
                }
                Some(_) if part.contents == PartContents::Copied => {
                    comparison.doubt = comparison.doubt.max(Doubt::Rebuilt);
                    continue;
                }
                Some(_) => "its table, or a part of it, was reloaded or rewritten",
            };
            if self.parts.len() == 1 {
                comparison.resend_all(cause);
            } else {
                comparison.resend(StaleRows::part(&part.id), cause);
            }
        }
    }

    /// Updates the lists of dropped and added columns. Sending every row again empties the second.
    fn remember_columns(&mut self, saved: &Self, resends_all: bool) {
        let present = self.column_names();
        let before = saved.column_names();
        self.dropped = saved
            .dropped
            .union(&before)
            .filter(|name| !present.contains(*name))
            .cloned()
            .collect();
        if !resends_all {
            let is_added = |name: &String| saved.added.contains(name) || !before.contains(name);
            self.added = present.into_iter().filter(is_added).collect();
        }
    }

    fn column_names(&self) -> BTreeSet<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }
}

fn first_word(kind: &str) -> Option<&str> {
    kind.split(' ').next()
}

fn sorted(names: &[String]) -> Vec<&String> {
    let mut sorted: Vec<_> = names.iter().collect();
    sorted.sort();
    sorted
}
