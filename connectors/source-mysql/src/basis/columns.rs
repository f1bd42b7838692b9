//! Describes the selected columns, so that a later run can tell whether their values may have changed.

use tidemark_protocol::FieldType;
use tidemark_table::basis::{self, Basis, ColumnBasis};

use crate::table::Table;

/// The basis of some columns, with nothing about the table's storage.
pub(crate) fn of_columns(table: &Table, selected: &[usize], key: Vec<String>) -> Basis {
    let column = |index: &usize| {
        let declared = &table.declared[*index];
        let (kind, width) = kind_and_width(&declared.full_type, declared.charset.as_deref());
        let is_boolean = table.common.columns[*index].column_type.field == FieldType::Boolean;
        let computation = &table.computations[*index];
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

/// Splits a type such as `decimal(9,2)` into what must stay for values to keep their JSON, and what may grow.
fn kind_and_width(full_type: &str, charset: Option<&str>) -> (String, u64) {
    let mut words = full_type.split(['(', ',', ')', ' ']);
    let name = words.next().unwrap_or_default();
    let size = words.next().and_then(|size| size.parse().ok()).unwrap_or(0);
    let scale = words.next().unwrap_or("0");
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
