//! Folds records by key, and compares the result with the table.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub type Row = serde_json::Map<String, Value>;

/// What the server holds.
pub struct Table {
    pub key: Vec<String>,
    pub rows: Vec<Row>,
}

/// Whether rows may stay in the copy after they have left the table.
#[derive(Clone, Copy, PartialEq)]
pub enum Leftovers {
    Allowed,
    Forbidden,
}

/// What a destination holds.
pub struct FoldedCopy<'a> {
    key: &'a [String],
    /// The columns that the catalog selects, or `None` for all.
    selected: Option<&'a [String]>,
    rows: BTreeMap<String, &'a Row>,
}

impl<'a> FoldedCopy<'a> {
    /// The last record of a key wins. Under Compare and change data capture the highest cursor does, and the
    /// first record wins a tie, so a cursor that fails to rise shows as a wrong row.
    pub fn fold(records: &'a [Row], key: &'a [String], selected: Option<&'a [String]>) -> Self {
        let mut rows = BTreeMap::new();
        for record in records {
            let kept = rows.entry(key_of(record, key)).or_insert(record);
            if cdc_cursor(record).is_none() || cdc_cursor(record) > cdc_cursor(kept) {
                *kept = record;
            }
        }
        rows.retain(|_, record| field(record, "_ab_cdc_deleted_at").is_null());
        Self { key, selected, rows }
    }

    /// One line for each row that is missing, differs, or should be gone.
    pub fn differences(&self, table: &Table, leftovers: Leftovers) -> Vec<String> {
        let mut differences: Vec<_> = table.rows.iter().filter_map(|row| self.difference(row)).collect();
        if leftovers == Leftovers::Forbidden {
            let allowed: BTreeSet<_> = table.rows.iter().map(|row| key_of(row, self.key)).collect();
            let extra = self.rows.keys().filter(|key| !allowed.contains(*key));
            differences.extend(extra.map(|key| format!("{key} is in the copy and not in the table")));
        }
        differences
    }

    fn difference(&self, row: &Row) -> Option<String> {
        let key = key_of(row, self.key);
        let Some(copied) = self.rows.get(&key) else {
            return Some(format!("{key} is not in the copy"));
        };
        let is_selected = |column: &String| self.selected.is_none_or(|selected| selected.contains(column));
        let (column, value) = row
            .iter()
            .find(|(column, value)| is_selected(column) && !is_same(value, field(copied, column)))?;
        Some(format!(
            "{key} has {column} = {value} in the table and {} in the copy",
            field(copied, column)
        ))
    }
}

/// A key as text, such as `code="a2" id=2`.
fn key_of(row: &Row, key: &[String]) -> String {
    key.iter()
        .map(|column| format!("{column}={}", field(row, column)))
        .collect::<Vec<_>>()
        .join(" ")
}

/// A record from before a column was added has NULL there, as it would in a destination's table.
fn field<'a>(row: &'a Row, column: &str) -> &'a Value {
    row.get(column).unwrap_or(&Value::Null)
}

fn cdc_cursor(record: &Row) -> Option<i64> {
    record
        .get("_ab_cdc_cursor")
        .or_else(|| record.get("_ab_cdc_lsn"))?
        .as_i64()
}

/// 5 and 5.00 are the same, but "5" is not. The scripts' numbers are short enough for an `f64`.
fn is_same(one: &Value, other: &Value) -> bool {
    one == other || (one.is_number() && one.as_f64() == other.as_f64())
}
