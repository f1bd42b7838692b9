//! The rules that say which delivered rows a change of the table has made stale.

use tidemark_protocol::{Error, Result};

use super::{Basis, PartContents, StaleRows};
use crate::lost_key_error;

/// What a stream must do about the changes of its table.
#[derive(Debug, Default)]
pub struct Comparison {
    /// The rows to send again.
    pub stale: StaleRows,
    /// Why, to end the sentence "… is sent again, because …". The reason for the most rows wins.
    pub cause: String,
    /// Whether the rows may have been replaced in a way that the server's catalogs cannot confirm.
    pub doubt: Doubt,
    /// Whether reads are now cut by other columns or in another order, so that a read under way cannot go on.
    pub is_reordered: bool,
    /// Whether rows were delivered under keys that they no longer have.
    pub(super) has_new_keys: bool,
}

/// How far a table's rows may have been replaced, though nothing shows that they were.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The table has the files that it had.
    #[default]
    None,
    /// The table was rebuilt, most likely with the same rows. The stream goes on unless a row shows otherwise.
    Rebuilt,
    /// The table was rewritten for a wider type, which can also compute new values. The stream goes on only if its
    /// rows show that they are unchanged.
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

    /// Why the destination may hold rows that no later record will replace, if it may. A remedy must follow.
    pub fn orphaned_rows(&self, key: &[String]) -> Option<String> {
        self.has_new_keys.then(|| {
            format!(
                "rows were delivered under values of the key ({}) that they may no longer have, because {}",
                key.join(", "),
                self.cause
            )
        })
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
    /// Fails if the destination still knows rows by a key that was unique and no longer is.
    pub fn verify_key(&self, saved: Option<&Self>) -> Result<()> {
        if !self.is_key_unique && saved.is_some_and(|saved| saved.is_key_unique && saved.key == self.key) {
            return Err(lost_key_error(&self.key));
        }
        Ok(())
    }

    /// Compares the present basis with the one that rows were delivered under, and takes over the saved lists of
    /// added and dropped columns. With none saved, the present is taken as it is.
    pub fn compare(&mut self, saved: Option<&Self>) -> Comparison {
        let mut comparison = Comparison::default();
        let Some(saved) = saved else { return comparison };
        comparison.is_reordered = self.order != saved.order;
        if sorted(&self.key) != sorted(&saved.key) {
            comparison.has_new_keys = !saved.key.is_empty();
            let (before, now) = (saved.key.join(", "), self.key.join(", "));
            comparison.resend_all(format!("its key has changed from ({before}) to ({now})"));
        }
        let is_replaced = self.table != saved.table;
        if is_replaced {
            comparison.resend_all("its table was replaced by another, or has a new definition or row policy");
        } else {
            self.compare_parts(saved, &mut comparison);
        }
        for column in &self.columns {
            let name = &column.name;
            let Some(before) = saved.column(name) else {
                if saved.dropped.contains(name) {
                    comparison.resend_all(format!(
                        "column `{name}` is back, and earlier records hold its old values"
                    ));
                } else {
                    comparison.resend(StaleRows::column(name), format!("column `{name}` is new"));
                }
                continue;
            };
            let is_key = self.key.contains(name);
            if column.kind != before.kind || column.width < before.width {
                comparison.has_new_keys |=
                    is_key && column.kind.split(' ').next() != before.kind.split(' ').next();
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
        self.remember_columns(saved, comparison.stale.is_everything());
        comparison
    }

    fn compare_parts(&self, saved: &Self, comparison: &mut Comparison) {
        let (mut is_altered, mut is_widened) = (false, false);
        for column in &self.columns {
            // A new column may have been filled by ordinary writes, and rewritten since.
            let before = saved.column(&column.name);
            if before.is_none_or(|before| before.version != column.version) && !column.version.is_empty() {
                is_altered = true;
                is_widened |= before.is_some_and(|before| column.width > before.width);
            }
        }
        let saved_parts = saved.parts_by_id();
        for part in &self.parts {
            let cause = match saved_parts.get(part.id.as_str()) {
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

    fn remember_columns(&mut self, saved: &Self, resends_all: bool) {
        let names = |basis: &Self| {
            basis
                .columns
                .iter()
                .map(|column| column.name.clone())
                .collect::<Vec<_>>()
        };
        let (present, before) = (names(self), names(saved));
        self.dropped = saved
            .dropped
            .iter()
            .chain(&before)
            .filter(|name| !present.contains(name))
            .cloned()
            .collect();
        if !resends_all {
            let is_added = |name: &String| saved.added.contains(name) || !before.contains(name);
            self.added = present.into_iter().filter(is_added).collect();
        }
    }
}

fn sorted(names: &[String]) -> Vec<&String> {
    let mut sorted: Vec<_> = names.iter().collect();
    sorted.sort();
    sorted
}
