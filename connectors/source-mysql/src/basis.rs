//! Describes what a stream's delivered rows depend on, from `information_schema`.
//!
//! MySQL gives a table no lasting id. Its `CREATE_TIME` moves when it is swapped, but also with any `ALTER TABLE`.
//! So a new time only raises a doubt, which a sample of rows settles.

use tidemark_protocol::{Result, StreamId};
use tidemark_table::basis::{self, Basis, ColumnBasis, Part, PartContents};

use crate::database::Database;
use crate::failure::{self, NEEDS_GLOBAL_PRIVILEGE, classify};
use crate::quote;
use crate::table::Table;

/// The id of the part that stands for the whole table.
const WHOLE_TABLE: &str = "";

/// Follows the id of the files of a partition that has no rows.
const EMPTY: &str = " empty";

const PARTITIONS_PER_QUERY: usize = 50;

/// The basis of some columns, with nothing about the table's storage.
pub(crate) fn of_columns(table: &Table, selected: &[usize], key: Vec<String>) -> Basis {
    let column = |place: &usize| {
        let declared = &table.declared[*place];
        let (kind, width) = kind_and_width(&declared.full_type, declared.charset.as_deref());
        let is_boolean =
            table.common.columns[*place].column_type.field == tidemark_protocol::FieldType::Boolean;
        let computation = &table.computations[*place];
        ColumnBasis {
            name: declared.name.clone(),
            kind: if is_boolean {
                format!("boolean {kind}")
            } else {
                kind
            },
            width,
            identity: if computation.is_empty() {
                String::new()
            } else {
                basis::hash(computation)
            },
            version: String::new(),
            labels: basis::labels(declared.labels()),
        }
    };
    Basis::new(&table.common, key, selected.iter().map(column).collect())
}

/// Adds what tells this table, or this view's query, from another of its name.
pub(crate) async fn add_storage(
    database: &Database,
    table: &Table,
    basis: &mut Basis,
    saved: Option<&Basis>,
) -> Result<()> {
    let id = &table.common.id;
    let schema = id.namespace.as_deref().unwrap_or_default();
    if table.common.is_derived {
        let sql = format!(
            "SELECT VIEW_DEFINITION FROM information_schema.VIEWS WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {}",
            quote::text(schema),
            quote::text(&id.name)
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
        // A column that is dropped and added again has nothing but its place to tell it from the old one.
        basis.parts[0].contents = PartContents::Unknown;
    }
    judge_partitions(saved.parts.get(1..).unwrap_or_default(), &mut basis.parts[1..]);
    Ok(())
}

/// An exchange gives one partition other files, where a rebuild gives them to all. After a rebuild, only a partition that
/// had no rows is taken to have been exchanged. For the others, the part that stands for the whole table raises a doubt.
fn judge_partitions(saved: &[Part], present: &mut [Part]) {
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

/// The condition for the rows in some partitions, if the table has a key and InnoDB's names for those are the plain ones.
pub(crate) fn in_partitions(table: &Table, ids: &[&str]) -> Option<String> {
    let (common, name) = (&table.common, quote::relation(&table.common.id));
    if common.primary_key.is_empty() || ids.iter().any(|id| *id == WHOLE_TABLE || id.contains('@')) {
        return None;
    }
    let key = common
        .primary_key
        .iter()
        .map(|place| quote::name(&common.columns[*place].name));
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

/// Whether the columns that both have stand in another order.
fn is_reordered(saved: &Basis, present: &Basis) -> bool {
    let place_before =
        |column: &ColumnBasis| saved.columns.iter().position(|before| before.name == column.name);
    !present.columns.iter().filter_map(place_before).is_sorted()
}

/// InnoDB's id for each partition. Only a user with PROCESS may see those.
async fn partitions(database: &Database, schema: &str, table: &str) -> Result<Vec<Part>> {
    // InnoDB spells any other character as `@` and a code.
    let pattern = |name: &str| -> String {
        let spell = |character: char| match character {
            '_' => r"\_".to_owned(),
            _ if character.is_ascii_alphanumeric() => character.to_string(),
            _ => "@%".to_owned(),
        };
        name.chars().map(spell).collect()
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
        Err(error) if failure::number(&error) == Some(NEEDS_GLOBAL_PRIVILEGE) => Vec::new(),
        outcome => outcome.map_err(classify)?,
    };
    let part = |row: &crate::database::Row| Part {
        id: row.text(0).rsplit('#').next().unwrap_or_default().to_owned(),
        files: row.text(1).into_owned(),
        ..Part::default()
    };
    Ok(rows.iter().map(part).collect())
}

/// Splits a type such as `decimal(9,2)` into what must stay for values to keep their JSON, and what may grow.
fn kind_and_width(full_type: &str, charset: Option<&str>) -> (String, u64) {
    let mut words = full_type.split(['(', ',', ')', ' ']);
    let name = words.next().unwrap_or_default();
    let (size, scale) = (
        words.next().and_then(|size| size.parse().ok()).unwrap_or(0),
        words.next().unwrap_or("0"),
    );
    let sign = if full_type.ends_with("unsigned") || full_type.ends_with("zerofill") {
        "unsigned"
    } else {
        "signed"
    };
    // utf8mb4 holds all that utf8mb3 does, in the same bytes.
    let charset = charset.map_or("", |charset| {
        if charset.starts_with("utf8") {
            "utf8"
        } else {
            charset
        }
    });
    let bytes_of_length = |prefix: &str| {
        ["tiny", "", "medium", "long"]
            .iter()
            .position(|size| *size == prefix)
            .unwrap_or(0)
            + 1
    };
    match name {
        "tinyint" => (format!("int {sign}"), 1),
        "smallint" => (format!("int {sign}"), 2),
        "mediumint" => (format!("int {sign}"), 3),
        "int" => (format!("int {sign}"), 4),
        "bigint" => (format!("int {sign}"), 8),
        "decimal" => (format!("decimal({scale}) {sign}"), size),
        "varchar" => (format!("text {charset}"), size),
        "varbinary" => ("blob".to_owned(), size),
        "char" => (format!("text {charset} trimmed"), size),
        "time" | "datetime" | "timestamp" => (name.to_owned(), size),
        "enum" | "set" => (name.to_owned(), 0),
        _ if name.ends_with("text") => (
            format!("text {charset}"),
            (1 << (8 * bytes_of_length(name.trim_end_matches("text")))) - 1,
        ),
        _ if name.ends_with("blob") => (
            "blob".to_owned(),
            (1 << (8 * bytes_of_length(name.trim_end_matches("blob")))) - 1,
        ),
        _ => (full_type.to_owned(), 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keeps_values(before: &str, after: &str) -> bool {
        let (before, after) = (kind_and_width(before, None), kind_and_width(after, None));
        before.0 == after.0 && before.1 <= after.1
    }

    #[test]
    fn only_a_wider_type_keeps_every_value() {
        let widenings = [
            ("int(11)", "bigint"),
            ("smallint unsigned", "int(10) unsigned"),
            ("decimal(9,2)", "decimal(12,2)"),
            ("varchar(10)", "text"),
            ("text", "longtext"),
            ("varbinary(10)", "blob"),
            ("datetime", "datetime(6)"),
        ];
        for (narrow, wide) in widenings {
            assert!(
                keeps_values(narrow, wide) && !keeps_values(wide, narrow),
                "{narrow} {wide}"
            );
        }
        let others = [
            ("int", "bigint unsigned"),
            ("decimal(9,2)", "decimal(12,3)"),
            ("binary(2)", "binary(4)"),
            ("float", "double"),
        ];
        for (before, after) in others {
            assert!(!keeps_values(before, after), "{before} {after}");
        }
    }
}
