//! Describes what a stream's delivered rows depend on, from `information_schema`.
//!
//! MySQL gives a table no lasting id. Its `CREATE_TIME` changes when it is swapped, but also with any `ALTER
//! TABLE`. So a new time only means that the table may have been replaced, and a sample of rows decides.

mod columns;

use tidemark_protocol::{Result, StreamId};
use tidemark_table::basis::{self, Basis, ColumnBasis, Part, PartContents};

pub(crate) use self::columns::of_columns;
use crate::database::{Database, Row};
use crate::failure::NEEDS_GLOBAL_PRIVILEGE;
use crate::quote;
use crate::table::Table;

/// The id of the part that stands for the whole table.
const WHOLE_TABLE: &str = "";

/// The suffix on [`Part::files`] for a partition that has no rows.
const EMPTY: &str = " empty";

const PARTITIONS_PER_QUERY: usize = 50;

/// Adds what distinguishes this table, or this view's query, from another with the same name.
pub(crate) async fn add_storage(
    database: &Database,
    table: &Table,
    basis: &mut Basis,
    saved: Option<&Basis>,
) -> Result<()> {
    let id = &table.common.id;
    let schema = id.namespace.as_deref().unwrap_or_default();
    if let Some(query) = &table.query {
        basis.table = basis::hash(&query.sql);
        return Ok(());
    }
    if table.common.is_derived {
        let sql = format!(
            "SELECT VIEW_DEFINITION FROM information_schema.VIEWS WHERE {}",
            quote::is_table(id)
        );
        let query: String = database
            .query(&sql)
            .await?
            .iter()
            .map(|row| row.text(0))
            .collect();
        // The query is hidden without SHOW VIEW.
        if !query.is_empty() {
            basis.table = basis::hash(query);
        }
        return Ok(());
    }
    let whole = Part {
        id: WHOLE_TABLE.into(),
        files: table.created.clone(),
        contents: PartContents::Copied,
        ..Part::default()
    };
    basis.parts.push(whole);
    if table.is_partitioned {
        basis.parts.extend(partitions(database, schema, &id.name).await?);
        mark_empty(database, id, &mut basis.parts[1..]).await?;
    }
    let Some(saved) = saved else { return Ok(()) };
    if is_reordered(saved, basis) {
        // Only its position distinguishes a column that was dropped and added again from the old one.
        basis.parts[0].contents = PartContents::Unknown;
    }
    mark_unchanged_partitions(saved.parts.get(1..).unwrap_or_default(), &mut basis.parts[1..]);
    Ok(())
}

/// Marks the partitions that need not be read again.
///
/// An exchange gives one partition new files, and a rebuild gives new files to all. After a rebuild, only a
/// partition that had no rows counts as exchanged. The part for the whole table covers the others: its new
/// creation time causes rows to be sampled.
fn mark_unchanged_partitions(saved: &[Part], present: &mut [Part]) {
    let is_empty = |part: &Part| part.files.ends_with(EMPTY);
    let before = |part: &Part| saved.iter().find(|before| before.id == part.id);
    let is_kept = |part: &Part| {
        before(part)
            .is_some_and(|before| before.files.trim_end_matches(EMPTY) == part.files.trim_end_matches(EMPTY))
    };
    let is_rebuilt = !present.iter().any(is_kept);
    for part in present {
        let had_rows = before(part).is_some_and(|before| !is_empty(before));
        if saved.is_empty() || is_kept(part) || is_empty(part) || (is_rebuilt && had_rows) {
            part.contents = PartContents::Unchanged;
        }
    }
}

/// Marks the partitions that have no rows.
async fn mark_empty(database: &Database, table: &StreamId, partitions: &mut [Part]) -> Result<()> {
    let mut named: Vec<_> = partitions
        .iter_mut()
        .filter(|part| !part.id.contains('@'))
        .collect();
    for parts in named.chunks_mut(PARTITIONS_PER_QUERY) {
        let has_rows = |part: &&mut Part| {
            format!(
                "EXISTS (SELECT 1 FROM {} PARTITION ({}))",
                quote::relation(table),
                quote::name(&part.id)
            )
        };
        let tests: Vec<_> = parts.iter().map(has_rows).collect();
        // A partition may have gone since it was listed. Its neighbours then count as having rows.
        let Ok(rows) = database
            .try_query(&format!("SELECT {}", tests.join(", ")))
            .await?
        else {
            continue;
        };
        for (index, part) in parts.iter_mut().enumerate() {
            if rows.iter().any(|row| !row.flag(index)) {
                part.files += EMPTY;
            }
        }
    }
    Ok(())
}

/// A condition for the rows in some partitions. Returns `None` if the table has no key, or if InnoDB has
/// escaped a partition's name.
pub(crate) fn in_partitions(table: &Table, ids: &[&str]) -> Option<String> {
    let common = &table.common;
    let name = quote::relation(&common.id);
    if common.primary_key.is_empty() || ids.iter().any(|id| *id == WHOLE_TABLE || id.contains('@')) {
        return None;
    }
    let key = common
        .columns_at(&common.primary_key)
        .map(|column| quote::name(&column.name));
    let same_key: Vec<_> = key
        .map(|column| format!("partitioned.{column} = {name}.{column}"))
        .collect();
    let partitions: Vec<_> = ids.iter().map(|id| quote::name(id)).collect();
    Some(format!(
        "EXISTS (SELECT 1 FROM {name} PARTITION ({}) AS partitioned WHERE {})",
        partitions.join(", "),
        same_key.join(" AND ")
    ))
}

/// Whether the columns that both bases have are in a different order.
fn is_reordered(saved: &Basis, present: &Basis) -> bool {
    let saved_index =
        |column: &ColumnBasis| saved.columns.iter().position(|before| before.name == column.name);
    !present.columns.iter().filter_map(saved_index).is_sorted()
}

/// InnoDB's id for each partition. Only a user with PROCESS may see those.
async fn partitions(database: &Database, schema: &str, table: &str) -> Result<Vec<Part>> {
    // InnoDB writes any character but a letter, a digit or `_` as `@` and a code.
    let pattern = |name: &str| -> String {
        let escape = |character: char| match character {
            '_' => r"\_".to_owned(),
            _ if character.is_ascii_alphanumeric() => character.to_string(),
            _ => "@%".to_owned(),
        };
        name.chars().map(escape).collect()
    };
    let sql = format!(
        "SELECT NAME, TABLE_ID FROM information_schema.{} WHERE LOWER(NAME) LIKE LOWER({})",
        if database.is_mariadb {
            "INNODB_SYS_TABLES"
        } else {
            "INNODB_TABLES"
        },
        quote::text(&format!("{}/{}#p#%", pattern(schema), pattern(table)))
    );
    let rows = match database.try_query(&sql).await? {
        Err(error) if error.number == NEEDS_GLOBAL_PRIVILEGE => Vec::new(),
        outcome => outcome?,
    };
    let part = |row: &Row| Part {
        id: row.text(0).rsplit('#').next().unwrap_or_default().to_owned(),
        files: row.text(1).into_owned(),
        ..Part::default()
    };
    Ok(rows.iter().map(part).collect())
}
