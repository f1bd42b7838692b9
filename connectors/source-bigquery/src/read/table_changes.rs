//! Detects changes to a table's definition that make the rows already delivered by a cursor stream stale.
//!
//! The table's metadata gives a [`Basis`], which is compared with the saved one. Only a new column needs a
//! look at the data, because it makes delivered rows stale only if one of them has a value in it. That scan
//! reads just the new columns and the cursor, and stops at the first value.

use serde_json::Value;
use tidemark_protocol::cursor::Ranges;
use tidemark_protocol::{ConfiguredStream, Error, Result};
use tidemark_table::basis::{self, Basis, ColumnBasis, Comparison, StaleRows};

use super::ReadContext;
use super::condition::{self, CursorColumn};
use super::layout::Layout;
use super::scan::Scan;
use super::snapshot::Snapshot;
use crate::field::{Field, Kind};
use crate::quote;
use crate::storage::ReadError;
use crate::table::Table;

pub(super) fn current_basis(context: &ReadContext<'_>, configured: &ConfiguredStream) -> Result<Basis> {
    let mut columns = Vec::new();
    for index in &context.selected {
        let field = &context.table.fields()[*index];
        let first = columns.len();
        add_columns(field, "", &mut columns);
        if context.common.columns[*index].hash_key().is_some() {
            // A new field changes the text of every STRUCT, and so its hash.
            let inner = columns.split_off(first + 1);
            columns[first].kind.extend(
                inner
                    .iter()
                    .map(|inner| format!(" {} {}", inner.name, inner.kind)),
            );
        }
    }
    let mut basis = Basis::new(
        &context.common,
        context.common.destination_key(configured)?,
        columns,
    );
    basis.table = identity(&context.table);
    Ok(basis)
}

/// Compares the current basis with the saved one. In the result, either every row is stale or none is.
pub(super) async fn compare(
    context: &ReadContext<'_>,
    cursor: &CursorColumn,
    current: &mut Basis,
    saved: Option<&Basis>,
    delivered: &Ranges,
) -> Result<Comparison, ReadError> {
    if saved.is_none() && !delivered.is_empty() {
        return Ok(current.compare_with_unknown());
    }
    current.verify_key(saved)?;
    let mut comparison = current.compare(saved);
    let new_columns: Vec<_> = comparison.stale.columns().collect();
    if !new_columns.is_empty() {
        let has_values = !delivered.is_empty() && any_value(context, cursor, &new_columns, delivered).await?;
        comparison.stale = if has_values {
            StaleRows::everything()
        } else {
            StaleRows::default()
        };
    }
    Ok(comparison)
}

/// A value that changes when the table is replaced. Tools such as dbt recreate a view in every run, so a view
/// is identified by its definition and not by its creation time.
fn identity(table: &Table) -> String {
    match table.view["query"].as_str() {
        Some(definition) => basis::hash(definition),
        None => table.creation_time.clone().unwrap_or_default(),
    }
}

/// A STRUCT can gain fields, so each of its fields is a column too, named by its path.
fn add_columns(field: &Field, prefix: &str, columns: &mut Vec<ColumnBasis>) {
    // These three types encode a number as the same JSON, so they count as one type with three widths.
    let (kind, width) = match field.kind {
        Kind::Integer => (Kind::Numeric, 1),
        Kind::Numeric => (Kind::Numeric, 2),
        Kind::BigNumeric => (Kind::Numeric, 3),
        other => (other, 0),
    };
    let name = format!("{prefix}{}", field.name);
    let mut kind = serde_json::json!(kind).as_str().unwrap_or_default().to_owned();
    if field.is_repeated() {
        kind.push_str("[]");
    }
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
    context: &ReadContext<'_>,
    cursor: &CursorColumn,
    paths: &[&str],
    delivered: &Ranges,
) -> Result<bool, ReadError> {
    let paths: Vec<Vec<&str>> = paths.iter().map(|path| path.split('.').collect()).collect();
    let mut indexes: Vec<_> = paths
        .iter()
        .filter_map(|path| context.table.column_index(path[0]))
        .collect();
    indexes.dedup();
    let filter = not_null(&context.table, &indexes);
    let is_filtered = filter.is_some();

    let layout = Layout::new(context, &indexes, Some((cursor, Ranges::all())));
    let mut snapshot = Snapshot::new(
        context,
        None,
        &layout,
        condition::all([cursor.within(delivered), filter]),
    );
    let resume_point = snapshot.open(&layout, None).await?;
    let mut scan = Scan::start(context.source, layout, resume_point)?;
    let mut is_found = false;
    while !is_found && let Some(rows) = scan.next().await? {
        for row in &rows.records.tracked {
            let record: Value = serde_json::from_slice(rows.records.batch.data(&row.span))
                .map_err(|error| Error::system("A record is not valid JSON").with_cause(error))?;
            // With the filter, any row counts: a NaN is a value, although the record shows it as null.
            is_found |= is_filtered || paths.iter().any(|path| has_value(&record, path));
        }
        context.batches.discard(rows.records.batch);
    }
    snapshot.discard().await;
    Ok(is_found)
}

/// The condition for rows with a value in any of these columns, or `None` if a read session cannot filter on
/// one of their types.
fn not_null(table: &Table, indexes: &[usize]) -> Option<String> {
    let mut conditions = Vec::new();
    for field in indexes.iter().map(|index| &table.fields()[*index]) {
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

/// BigQuery returns a NULL array as an empty one, so an empty array counts as no value.
fn has_value(value: &Value, path: &[&str]) -> bool {
    match (value, path) {
        (Value::Array(items), []) => !items.is_empty(),
        (Value::Array(items), _) => items.iter().any(|item| has_value(item, path)),
        (_, []) => !value.is_null(),
        (_, [name, rest @ ..]) => has_value(&value[*name], rest),
    }
}
