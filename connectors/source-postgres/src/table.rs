//! Describes tables and views from the system catalogs, in a few bulk queries.

use std::collections::HashMap;

use tidemark_protocol::{Result, StreamId};

use crate::database::Database;
use crate::encode::Codec;
use crate::quote;
use crate::types::{ColumnType, Oid, Types};

/// Tables, partitioned tables, views, materialized views and foreign tables.
pub(crate) const READABLE_KINDS: &str = "('r', 'p', 'v', 'm', 'f')";

#[derive(Clone)]
pub(crate) struct Table {
    pub(crate) oid: Oid,
    pub(crate) id: StreamId,
    pub(crate) kind: Kind,
    /// Whether the role may use its schema and select at least one column.
    pub(crate) is_readable: bool,
    /// Whether the role may select all of it, system columns too.
    is_wholly_readable: bool,
    pub(crate) has_children: bool,
    pub(crate) has_row_security: bool,
    pub(crate) columns: Vec<Column>,
    /// Unique indexes over plain columns, the primary key first.
    unique_keys: Vec<UniqueKey>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Table,
    Partitioned,
    MaterializedView,
    /// A view or a foreign table: it has no rows of its own.
    Derived,
}

#[derive(Clone)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) number: i16,
    pub(crate) type_oid: Oid,
    pub(crate) collation: Oid,
    pub(crate) kind: ColumnType,
    pub(crate) is_nullable: bool,
    pub(crate) is_readable: bool,
}

#[derive(Clone)]
struct UniqueKey {
    is_primary: bool,
    numbers: Vec<i16>,
}

/// The condition on `n`, a `pg_namespace`, for the schemas in the config. None listed means all of the users'.
pub(crate) fn in_schemas(schemas: &[String]) -> String {
    match schemas {
        [] => "n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'".to_owned(),
        _ => format!("n.nspname IN ({})", quote::texts(schemas)),
    }
}

/// The same condition, for a schema that may no longer exist.
pub(crate) fn is_in_schemas(schema: &str, schemas: &[String]) -> bool {
    match schemas {
        [] => !schema.starts_with("pg_") && schema != "information_schema",
        _ => schemas.iter().any(|listed| listed == schema),
    }
}

impl Table {
    /// Describes the relations that meet a condition on `c`, a `pg_class`, and `n`, its `pg_namespace`.
    pub(crate) async fn list(
        database: &Database,
        condition: &str,
        is_wanted: impl Fn(&StreamId) -> bool,
    ) -> Result<Vec<Self>> {
        let sql = format!(
            "SELECT c.oid, n.nspname, c.relname, c.relkind,
                    has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT'),
                    has_table_privilege(c.oid, 'SELECT'), c.relhassubclass,
                    c.relrowsecurity AND row_security_active(c.oid)
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE c.relkind IN {READABLE_KINDS} AND {condition} ORDER BY n.nspname, c.relname"
        );
        let mut tables = Vec::new();
        for row in database.query(&sql).await? {
            let id = StreamId { namespace: Some(row.text(1).to_owned()), name: row.text(2).to_owned() };
            if is_wanted(&id) {
                let kind = match row.text(3) {
                    "r" => Kind::Table,
                    "p" => Kind::Partitioned,
                    "m" => Kind::MaterializedView,
                    _ => Kind::Derived,
                };
                tables.push(Self {
                    oid: row.parse(0)?,
                    id,
                    kind,
                    is_readable: row.flag(4),
                    is_wholly_readable: row.flag(5),
                    has_children: row.flag(6),
                    has_row_security: row.flag(7),
                    columns: Vec::new(),
                    unique_keys: Vec::new(),
                });
            }
        }
        if !tables.is_empty() {
            add_columns_and_keys(database, &mut tables).await?;
        }
        Ok(tables)
    }

    pub(crate) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Whether the role may read its rows' `ctid` and `xmin`.
    pub(crate) fn has_system_columns(&self) -> bool {
        self.kind != Kind::Derived && self.is_wholly_readable
    }

    /// Whether tables inherit from it. Unlike partitions, they need share neither its indexes nor its NOT NULLs.
    fn has_plain_children(&self) -> bool {
        self.has_children && self.kind != Kind::Partitioned
    }

    /// The table as any SQL source describes it.
    pub(crate) fn shape(&self) -> tidemark_sql::Table {
        let places = |key: &UniqueKey| -> Option<Vec<usize>> {
            let place = |number: &i16| {
                self.columns.iter().position(|column| column.number == *number && column.is_readable)
            };
            key.numbers.iter().map(place).collect()
        };
        let is_pageable =
            |place: &usize| !self.columns[*place].is_nullable && self.columns[*place].kind.is_pageable;
        let paging_key = self.unique_keys.iter().filter_map(places).find(|key| key.iter().all(is_pageable));
        let columns = self.columns.iter().map(|column| tidemark_sql::Column {
            name: column.name.clone(),
            ordering: format!("{}:{}", column.type_oid, column.collation),
            field: column.kind.field.clone(),
            cursor: column.kind.cursor(column.collation != 0),
            is_nullable: column.is_nullable || self.kind == Kind::Derived || self.has_plain_children(),
            may_be_nulled: column.kind.codec.may_be_nulled(),
            is_wide: matches!(column.kind.codec, Codec::Numeric),
            is_readable: self.is_readable && column.is_readable,
        });
        tidemark_sql::Table {
            id: self.id.clone(),
            is_derived: self.kind == Kind::Derived,
            columns: columns.collect(),
            primary_key: self
                .unique_keys
                .first()
                .filter(|key| key.is_primary)
                .and_then(places)
                .unwrap_or_default(),
            paging_key: paging_key.filter(|_| !self.has_plain_children()).unwrap_or_default(),
        }
    }
}

async fn add_columns_and_keys(database: &Database, tables: &mut [Table]) -> Result<()> {
    let oids = |tables: &mut dyn Iterator<Item = &Table>| {
        let oids: Vec<_> = tables.map(|table| table.oid.to_string()).collect();
        format!("'{{{}}}'::oid[]", oids.join(","))
    };
    let all = oids(&mut tables.iter());
    let partly_readable =
        oids(&mut tables.iter().filter(|table| table.is_readable && !table.is_wholly_readable));
    // Postgres 18 can mark a column NOT NULL while old rows still hold NULLs.
    let not_null = match database.facts.version {
        ..18_00_00 => "attnotnull",
        _ => {
            "attnotnull AND (attrelid, attnum) NOT IN \
             (SELECT conrelid, conkey[1] FROM pg_constraint WHERE contype = 'n' AND NOT convalidated)"
        }
    };
    let sql = format!(
        "SELECT attrelid, 'column', attname, attnum, atttypid, atttypmod, attcollation, {not_null},
                attrelid = ANY ({partly_readable}) AND has_column_privilege(attrelid, attnum, 'SELECT')
         FROM unnest({all}) AS wanted(attrelid) JOIN pg_attribute USING (attrelid)
         WHERE attnum > 0 AND NOT attisdropped;
         SELECT indrelid, 'key', indisprimary, indnkeyatts, indkey
         FROM unnest({all}) AS wanted(indrelid) JOIN pg_index USING (indrelid)
         WHERE indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL AND 0 = ALL (indoption)
         ORDER BY indisprimary DESC, indnkeyatts, indexrelid"
    );
    let rows = database.query(&sql).await?;
    let used_types = rows.iter().filter(|row| row.text(1) == "column").filter_map(|row| row.parse(4).ok());
    let types = Types::load(database, used_types.collect::<Vec<_>>().into_iter()).await?;
    let mut by_oid: HashMap<_, _> = tables.iter_mut().map(|table| (table.oid, table)).collect();
    for row in rows {
        let Some(table) = by_oid.get_mut(&row.parse::<Oid>(0)?) else { continue };
        if row.text(1) == "column" {
            let type_oid = row.parse(4)?;
            table.columns.push(Column {
                name: row.text(2).to_owned(),
                number: row.parse(3)?,
                type_oid,
                collation: row.parse(6)?,
                kind: types.resolve(type_oid, row.parse(5)?),
                is_nullable: !row.flag(7),
                is_readable: table.is_wholly_readable || row.flag(8),
            });
        } else {
            let numbers = row.text(4).split(' ').take(row.parse(3)?).filter_map(|number| number.parse().ok());
            table.unique_keys.push(UniqueKey { is_primary: row.flag(2), numbers: numbers.collect() });
        }
    }
    tables.iter_mut().for_each(|table| table.columns.sort_by_key(|column| column.number));
    Ok(())
}
