//! What a script knows of its table, which is just enough to write valid SQL.
//!
//! Every version of the table has these columns, besides those that events add and drop:
//!
//! | Column | Holds |
//! |---|---|
//! | `id` | A unique number. New rows get higher ones |
//! | `code` | `a` or `B` and a number, which collations sort in different orders |
//! | `at` | The timestamp cursor |
//! | `mood` | An enum |
//! | `body` | Text, long in a few rows. Wide rows make the first chunk 50, so a small table has checkpoints |
//! | `unset` | NULL, since no statement writes it |

use std::ops::Range;

use crate::suites::differential::Product;

/// Lower ids belong to the archive, a partition that events attach and remove.
pub(super) const FIRST_ID: u32 = 1_001;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Type {
    Int,
    Bigint,
    Decimal { scale: u8 },
    Double,
    Varchar { length: u32 },
}

#[derive(Clone)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) r#type: Type,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Key {
    Id,
    Code,
    CodeAndId,
}

impl Key {
    pub(super) fn columns(self) -> &'static str {
        match self {
            Self::Id => "id",
            Self::Code => "code",
            Self::CodeAndId => "code, id",
        }
    }
}

pub(super) struct Model {
    pub(super) product: Product,
    /// The columns that events add, drop and alter.
    pub(super) columns: Vec<Column>,
    pub(super) labels: Vec<String>,
    pub(super) key: Key,
    pub(super) sorts_by_bytes: bool,
    pub(super) is_partitioned: bool,
    pub(super) has_archive: bool,
    pub(super) has_auto_increment: bool,
    /// MySQL exchanges no partition of a table whose columns were added or dropped in place.
    pub(super) has_altered_columns: bool,
    /// The ids that were handed out since the last load. Some rows may be gone.
    pub(super) ids: Range<u32>,
}

impl Model {
    pub(super) fn new(product: Product, key: Key, is_partitioned: bool) -> Self {
        let types = [
            Type::Int,
            Type::Varchar { length: 30 },
            Type::Decimal { scale: 2 },
            Type::Double,
        ];
        let columns = ["n", "note", "price", "weight"].into_iter().zip(types);
        Self {
            product,
            columns: columns
                .map(|(name, r#type)| Column {
                    name: name.into(),
                    r#type,
                })
                .collect(),
            labels: ["sad", "calm", "glad"].map(String::from).into(),
            key,
            sorts_by_bytes: true,
            is_partitioned,
            has_archive: false,
            has_auto_increment: false,
            has_altered_columns: false,
            ids: FIRST_ID..FIRST_ID,
        }
    }

    pub(super) fn is_postgres(&self) -> bool {
        self.product == Product::Postgres
    }

    pub(super) fn type_name(&self, r#type: Type) -> String {
        match r#type {
            Type::Int => "int".into(),
            Type::Bigint => "bigint".into(),
            Type::Decimal { scale } => format!("decimal(12,{scale})"),
            Type::Double if self.is_postgres() => "float8".into(),
            Type::Double => "double(9,2)".into(),
            Type::Varchar { length } => format!("varchar({length})"),
        }
    }

    pub(super) fn label_list(&self) -> String {
        format!("'{}'", self.labels.join("', '"))
    }

    pub(super) fn code_type(&self) -> &'static str {
        match (self.is_postgres(), self.sorts_by_bytes) {
            (true, true) => r#"varchar(20) COLLATE "C""#,
            (true, false) => "varchar(20) COLLATE english",
            (false, true) => "varchar(20) COLLATE utf8mb4_bin",
            (false, false) => "varchar(20) COLLATE utf8mb4_general_ci",
        }
    }

    /// A `FROM` item with one row for each id, named `k`.
    pub(super) fn series(&self, ids: &Range<u32>) -> String {
        let (first, last) = (ids.start, ids.end - 1);
        if self.is_postgres() {
            format!("generate_series({first}, {last}) k")
        } else {
            format!(
                "(SELECT {first} + n k FROM numbers WHERE n < {}) series",
                ids.len()
            )
        }
    }

    pub(super) fn now(&self) -> &'static str {
        if self.is_postgres() { "now()" } else { "now(6)" }
    }

    /// A stamp from long before any lookback, which depends on `k`.
    pub(super) fn old_stamp(&self) -> &'static str {
        if self.is_postgres() {
            "timestamptz '2024-01-01' + k % 97 * interval '1 day'"
        } else {
            "timestamp '2024-01-01 00:00:00' + INTERVAL k % 97 DAY"
        }
    }

    /// Inserts a row for each id. Another `salt` gives other values.
    pub(super) fn insert(&self, table: &str, ids: &Range<u32>, code: &str, stamp: &str, salt: u32) -> String {
        let names: String = self
            .columns
            .iter()
            .map(|column| format!(", {}", column.name))
            .collect();
        let values: String = self
            .columns
            .iter()
            .map(|column| format!(", {}", value(column.r#type, "k", salt)))
            .collect();
        let [first, second, ..] = &self.labels[..] else {
            unreachable!("labels are never removed")
        };
        let cast = if self.is_postgres() { "::mood" } else { "" };
        let mood = format!("CASE WHEN k % 3 = 0 THEN '{first}' ELSE '{second}' END{cast}");
        let body = format!(
            "repeat('{}', CASE WHEN k % 40 = 0 THEN 3000 ELSE 1 END)",
            salt % 10
        );
        format!(
            "INSERT INTO {table} (id, code, at, mood, body{names}) SELECT k, {code}, {stamp}, {mood}, {body}{values} FROM {}",
            self.series(ids)
        )
    }
}

/// The code that goes with an id.
pub(super) fn code_of(id: &str) -> String {
    format!("concat(CASE WHEN {id} % 2 = 0 THEN 'a' ELSE 'B' END, {id})")
}

/// A value that depends on a row's id and on `salt`.
pub(super) fn value(r#type: Type, id: &str, salt: u32) -> String {
    let number = format!("({id} + {salt}) % 997");
    match r#type {
        Type::Int | Type::Bigint => number,
        Type::Decimal { .. } | Type::Double => format!("{number} / 100.0"),
        Type::Varchar { .. } => format!("concat('s', {number})"),
    }
}
