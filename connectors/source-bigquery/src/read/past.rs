//! Finds out whether the rows that a cursor stream has delivered are still the table's.
//!
//! The table's metadata gives the [`Basis`], and its comparison decides. Only a new column needs a look at the data:
//! it makes delivered rows stale only if one of them has a value there. That scan reads the new columns and the
//! cursor alone, and ends at the first value.

use serde_json::Value;
use tidemark_protocol::cursor::Ranges;
use tidemark_protocol::{ConfiguredStream, Error, Result};
use tidemark_table::basis::{self, Basis, ColumnBasis, Comparison, StaleRows};

use super::Reading;
use super::condition::{self, CursorColumn};
use super::layout::Layout;
use super::scan::Scan;
use super::snapshot::Snapshot;
use crate::quote;
use crate::storage::Fault;
use crate::table::{Field, Kind, Table};

pub(super) fn present_basis(reading: &Reading<'_>, configured: &ConfiguredStream) -> Result<Basis> {
    let mut columns = Vec::new();
    for place in &reading.selected {
        add_columns(&reading.table.fields()[*place], "", &mut columns);
    }
    let mut basis = Basis::new(
        &reading.common,
        reading.common.destination_key(configured)?,
        columns,
    );
    basis.table = identity(&reading.table);
    Ok(basis)
}

/// Compares the present basis with the saved one. Either every row is stale, or none is.
pub(super) async fn compare(
    reading: &Reading<'_>,
    cursor: &CursorColumn,
    present: &mut Basis,
    saved: Option<&Basis>,
    delivered: &Ranges,
) -> Result<Comparison, Fault> {
    present.verify_key(saved)?;
    let mut comparison = present.compare(saved);
    let new_columns: Vec<_> = comparison.stale.columns().collect();
    if !new_columns.is_empty() {
        let has_values = !delivered.is_empty() && any_value(reading, cursor, &new_columns, delivered).await?;
        comparison.stale = if has_values {
            StaleRows::everything()
        } else {
            StaleRows::default()
        };
    }
    Ok(comparison)
}

/// Tools such as dbt create a view again in each run, so only its definition tells one view from another.
fn identity(table: &Table) -> String {
    match table.view["query"].as_str() {
        Some(definition) => basis::hash(definition),
        None => table.creation_time.clone().unwrap_or_default(),
    }
}

/// A STRUCT can gain fields, so each of its fields is a column too, named by its path.
fn add_columns(field: &Field, prefix: &str, columns: &mut Vec<ColumnBasis>) {
    // The exact types give a value the same JSON.
    let (kind, width) = match field.kind {
        Kind::Integer => (Kind::Numeric, 1),
        Kind::Numeric => (Kind::Numeric, 2),
        Kind::BigNumeric => (Kind::Numeric, 3),
        other => (other, 0),
    };
    let name = format!("{prefix}{}", field.name);
    let kind = format!(
        "{}{}",
        serde_json::json!(kind).as_str().unwrap_or_default(),
        if field.is_repeated() { "[]" } else { "" }
    );
    columns.push(ColumnBasis {
        name: name.clone(),
        kind,
        width,
        ..ColumnBasis::default()
    });
    for inner in &field.fields {
        add_columns(inner, &format!("{name}."), columns);
    }
}

/// Whether a row in the delivered ranges has a value at one of these paths.
async fn any_value(
    reading: &Reading<'_>,
    cursor: &CursorColumn,
    paths: &[&str],
    delivered: &Ranges,
) -> Result<bool, Fault> {
    let paths: Vec<Vec<&str>> = paths.iter().map(|path| path.split('.').collect()).collect();
    let mut places: Vec<_> = paths
        .iter()
        .filter_map(|path| reading.table.place(path[0]))
        .collect();
    places.dedup();
    let filter = not_null(&reading.table, &places);
    let is_filtered = filter.is_some();

    let layout = Layout::new(reading, &places, Some((cursor, Ranges::all())));
    let mut snapshot = Snapshot::new(
        reading,
        None,
        &layout,
        condition::all([cursor.within(delivered), filter]),
    );
    let remainder = snapshot.open(&layout, None).await?;
    let mut scan = Scan::start(reading.source, layout, remainder)?;
    let mut is_found = false;
    while !is_found && let Some(rows) = scan.next().await? {
        for row in &rows.records.tracked {
            let record: Value =
                serde_json::from_slice(rows.records.batch.data(&row.span)).map_err(Error::system)?;
            // A NaN passes the filter, and is null in the record.
            is_found |= is_filtered || paths.iter().any(|path| has_value(&record, path));
        }
        reading.batches.discard(rows.records.batch);
    }
    snapshot.discard().await;
    Ok(is_found)
}

/// A condition for the rows with a value in one of these columns, unless a read session could not apply it.
fn not_null(table: &Table, places: &[usize]) -> Option<String> {
    let mut conditions = Vec::new();
    for field in places.iter().map(|place| &table.fields()[*place]) {
        if field.is_repeated()
            || matches!(
                field.kind,
                Kind::Record | Kind::Json | Kind::Geography | Kind::Range
            )
        {
            return None;
        }
        conditions.push(format!("{} IS NOT NULL", quote::name(&field.name)));
    }
    Some(format!("({})", conditions.join(" OR ")))
}

/// BigQuery gives a NULL array as an empty one, so that is no value either.
fn has_value(value: &Value, path: &[&str]) -> bool {
    match (value, path) {
        (Value::Array(items), []) => !items.is_empty(),
        (Value::Array(items), _) => items.iter().any(|item| has_value(item, path)),
        (_, []) => !value.is_null(),
        (_, [name, rest @ ..]) => has_value(&value[*name], rest),
    }
}
