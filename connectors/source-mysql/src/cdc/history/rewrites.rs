//! Decides whether an `ALTER TABLE` gave old rows values that no row event holds.
//!
//! Each statement is checked by itself, so a change that a later one undoes is still seen. Values count as
//! unchanged only where a rule here says so. Anything else causes a new snapshot.

use tidemark_sql::cdc::FollowedTable;

use crate::cdc::decode::statement::{Alter, Definition, Edit};
use crate::cdc::layout::DeclaredColumn;
use crate::table::Table;

const AUTO_INCREMENT: &str = "auto_increment";
const INTEGERS: [&str; 5] = ["tinyint", "smallint", "mediumint", "int", "bigint"];

/// Why the table must be read again, if it must. `before` is its layout before the statement.
pub(super) fn cause(
    alter: &Alter,
    before: Option<&Vec<DeclaredColumn>>,
    table: &FollowedTable<Table>,
    table_charset: &str,
) -> Option<String> {
    let selected = || table.selected.iter().map(|index| &table.native.declared[*index]);
    let is_selected = |name: &str| selected().any(|column| column.is_named(name));
    // Any column may be an input of a generated one.
    let mut computations = table
        .selected
        .iter()
        .map(|index| table.native.computations[*index].as_str());
    let has_generated = computations.any(|computation| !["", AUTO_INCREMENT].contains(&computation));
    if alter.converts {
        let charset = alter.charset.as_deref();
        if charset == Some("binary") || !(alter.is_strict || charset == Some("utf8mb4")) {
            return Some(
                "its text was converted to a character set that may lack some characters".to_owned(),
            );
        }
    }
    alter.changes.iter().find_map(|change| {
        let (from, to) = match &change.edit {
            Edit::Add(_) => return None,
            Edit::Rename { from, to } if from.to_lowercase() == to.to_lowercase() => return None,
            Edit::Drop(from) | Edit::Rename { from, .. } => (from, None),
            Edit::Redefine { from, to } => (from, Some(to)),
        };
        let old = before.and_then(|columns| columns.iter().find(|column| column.is_named(from)));
        if before.is_some() && old.is_none() && change.is_conditional {
            return None;
        }
        if is_selected(from) && !to.is_some_and(|to| to.column.is_named(from)) {
            return Some(format!("column `{from}` was replaced by another"));
        }
        let redefinition = Redefinition {
            old: old.filter(|old| old.is_known()),
            new: to?,
            now: table
                .native
                .declared
                .iter()
                .position(|column| column.is_named(from))
                .map(|index| (&table.native, index)),
            table_charset,
            is_strict: alter.is_strict,
        };
        let matters = is_selected(from) || has_generated;
        (matters && !redefinition.keeps_values())
            .then(|| format!("column `{from}` has a new type or definition"))
    })
}

struct Redefinition<'a> {
    old: Option<&'a DeclaredColumn>,
    new: &'a Definition,
    /// The table as the catalog has it, and the column's index there.
    now: Option<(&'a Table, usize)>,
    table_charset: &'a str,
    is_strict: bool,
}

impl Redefinition<'_> {
    fn keeps_values(&self) -> bool {
        if self.new.is_generated || self.may_number_rows() || self.may_fill_nulls() {
            return false;
        }
        let new = &self.new.column;
        match self.old {
            Some(old) => holds_every_value(old, new, self.is_strict) && self.keeps_characters(old),
            // The old type is unknown. But in strict mode these types take a value as it is, or refuse it.
            None => {
                let is_exact =
                    INTEGERS.contains(&new.kind()) || ["enum", "set", "json"].contains(&new.kind());
                self.is_strict && (is_exact || (new.is_string() && !is_padded(new)))
            }
        }
    }

    /// `AUTO_INCREMENT` numbers the rows that hold NULL or 0, unless the column had it already.
    ///
    /// If every statement agrees with the catalog on the attribute, only the first can have added it. The
    /// comparison of the stream's saved basis with the catalog detects that case.
    fn may_number_rows(&self) -> bool {
        let has_it_now = self
            .now
            .is_some_and(|(table, index)| table.computations[index] == AUTO_INCREMENT);
        let was_nullable = self.old.and_then(DeclaredColumn::is_nullable) == Some(true);
        self.new.is_auto_increment != has_it_now || (has_it_now && was_nullable)
    }

    /// `NOT NULL` turns NULL into a default outside strict mode, and in a `TIMESTAMP` into the present time.
    fn may_fill_nulls(&self) -> bool {
        // A key, and on some servers a `TIMESTAMP`, is `NOT NULL` without saying so.
        let is_required_now = self
            .now
            .is_some_and(|(table, index)| !table.common.columns[index].is_nullable);
        let is_required = is_required_now || self.new.column.is_nullable() == Some(false);
        let was_required = self.old.and_then(DeclaredColumn::is_nullable) == Some(false);
        is_required && !was_required && (!self.is_strict || self.new.column.kind() == "timestamp")
    }

    fn keeps_characters(&self, old: &DeclaredColumn) -> bool {
        let table_charset = Some(self.table_charset);
        let (before, after) = (
            old.own_charset().or(table_charset),
            self.new.column.own_charset().or(table_charset),
        );
        let are_text = before != Some("binary") && after != Some("binary");
        before == after || (are_text && (self.is_strict || after == Some("utf8mb4")))
    }
}

/// Whether each value of the old type is the same value in the new one, or fails the statement.
fn holds_every_value(old: &DeclaredColumn, new: &DeclaredColumn, is_strict: bool) -> bool {
    let keeps_sign = old.is_unsigned() || !new.is_unsigned();
    let rank = |column: &DeclaredColumn| INTEGERS.iter().position(|kind| *kind == column.kind());
    if let (Some(before), Some(after)) = (rank(old), rank(new)) {
        let is_same_sign = old.is_unsigned() == new.is_unsigned();
        return is_strict || (keeps_sign && (after > before || (after == before && is_same_sign)));
    }
    if old.is_string() && new.is_string() {
        return match new.kind() {
            "binary" => old.kind() == "binary" && length(old) == length(new),
            "char" => old.kind() == "char" && length(old) <= length(new),
            // Even in strict mode, spaces are cut off the end of a text that is too long.
            kind if kind.ends_with("text") && old.kind().ends_with("char") && !is_strict => {
                4 * length(old) <= length(new)
            }
            _ => length(old) <= length(new),
        };
    }
    if old.kind() != new.kind() {
        return false;
    }
    let size = |column: &DeclaredColumn, index: usize, default: u64| {
        column.sizes().get(index).copied().unwrap_or(default)
    };
    let scale = |column: &DeclaredColumn| size(column, 1, 0);
    let whole_digits = |column: &DeclaredColumn| size(column, 0, 10).saturating_sub(scale(column));
    let holds_range = is_strict || (keeps_sign && whole_digits(old) <= whole_digits(new));
    match new.kind() {
        "decimal" => scale(old) <= scale(new) && holds_range,
        "float" | "double" => old.sizes().get(1) == new.sizes().get(1) && holds_range,
        "time" | "datetime" | "timestamp" => size(old, 0, 0) <= size(new, 0, 0),
        "bit" => size(old, 0, 1) == size(new, 0, 1),
        // An `ENUM` keeps its text when its labels are reordered. The text of a `SET` lists them in their
        // order.
        "enum" => old.labels().iter().all(|label| new.labels().contains(label)),
        "set" => new.labels().starts_with(&old.labels()),
        _ => new.is_known(),
    }
}

fn is_padded(column: &DeclaredColumn) -> bool {
    ["char", "binary"].contains(&column.kind())
}

/// The most characters or bytes that a string can have.
fn length(column: &DeclaredColumn) -> u64 {
    let by_kind = match column.kind() {
        "char" | "binary" => 1,
        "tinytext" | "tinyblob" => 0xff,
        "text" | "blob" => 0xffff,
        "mediumtext" | "mediumblob" => 0xff_ffff,
        _ => 0xffff_ffff,
    };
    column.sizes().first().copied().unwrap_or(by_kind)
}
