//! Describes tables and views from the system catalogs, in a few bulk queries.

use std::collections::HashMap;

use tidemark_protocol::{ColumnType, Error, Result, StreamId};

use crate::database::Database;
use crate::platform::Platform;
use crate::quote;
use crate::storage::Storage;
use crate::types::{Oid, ResolvedType, Types};

/// Tables, partitioned tables, views, materialized views and foreign tables.
pub(crate) const READABLE_KINDS: &str = "('r', 'p', 'v', 'm', 'f')";

/// The condition on a `pg_policy` row for a policy that names this role, one that it inherits from, or PUBLIC.
pub(crate) const POLICY_APPLIES_TO_ROLE: &str =
    "EXISTS (SELECT FROM unnest(polroles) AS role WHERE role = 0 OR pg_has_role(role, 'USAGE'))";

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
    /// The table itself and then its partitions and children, as far as they are not plain heap. One of each storage.
    special_parts: Vec<SpecialPart>,
    is_hypertable: bool,
    /// The column that a compressed hypertable's chunks are cut by.
    compressed_by: Option<String>,
}

#[derive(Clone)]
struct SpecialPart {
    storage: Storage,
    /// Names the relation and its storage, as "public.t is a foreign table".
    statement: String,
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
    /// The type as `CREATE TABLE` takes it.
    type_name: String,
    pub(crate) collation: Oid,
    pub(crate) kind: ResolvedType,
    pub(crate) is_nullable: bool,
    pub(crate) is_readable: bool,
}

#[derive(Clone)]
struct UniqueKey {
    is_primary: bool,
    numbers: Vec<i16>,
}

/// The condition on `n`, a `pg_namespace`, for the schemas in the config. None listed means all of the users'.
pub(crate) fn in_schemas(schemas: &[String], platform: &Platform) -> String {
    match schemas {
        [] => {
            let internal = [
                &["information_schema".to_owned()],
                platform.internal_schemas.as_slice(),
            ]
            .concat();
            format!(
                "n.nspname !~ '^pg_' AND n.nspname NOT IN ({})",
                quote::texts(&internal)
            )
        }
        _ => format!("n.nspname IN ({})", quote::texts(schemas)),
    }
}

/// The same condition, for a schema that may no longer exist.
pub(crate) fn is_in_schemas(schema: &str, schemas: &[String], platform: &Platform) -> bool {
    match schemas {
        [] => {
            let is_internal = platform
                .internal_schemas
                .iter()
                .any(|internal| internal == schema);
            !schema.starts_with("pg_") && schema != "information_schema" && !is_internal
        }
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
        let storage = Storage::expression(&database.facts.platform);
        let sql = format!(
            "SELECT c.oid, n.nspname, c.relname, c.relkind,
                    has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT'),
                    has_table_privilege(c.oid, 'SELECT'), c.relhassubclass,
                    c.relrowsecurity AND row_security_active(c.oid), {storage}
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE c.relkind IN {READABLE_KINDS} AND {condition} ORDER BY n.nspname, c.relname"
        );
        let (mut tables, mut may_be_special) = (Vec::new(), Vec::new());
        for row in database.query(&sql).await? {
            let id = StreamId {
                namespace: Some(row.text(1).to_owned()),
                name: row.text(2).to_owned(),
            };
            if is_wanted(&id) {
                let kind = match row.text(3) {
                    "r" => Kind::Table,
                    "p" => Kind::Partitioned,
                    "m" => Kind::MaterializedView,
                    _ => Kind::Derived,
                };
                let storage: Storage = row.parse(8)?;
                if storage != Storage::Heap || row.flag(6) {
                    may_be_special.push(row.text(0).to_owned());
                }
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
                    special_parts: Vec::new(),
                    is_hypertable: storage.is_hypertable(),
                    compressed_by: None,
                });
            }
        }
        if !tables.is_empty() {
            add_columns_and_keys(database, &mut tables).await?;
        }
        if !may_be_special.is_empty() {
            add_special_parts(database, &mut tables, &may_be_special).await?;
        }
        Ok(tables)
    }

    pub(crate) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Whether it and all below it are plain heap tables, or have no rows of their own.
    pub(crate) fn is_plain(&self) -> bool {
        self.special_parts.is_empty()
    }

    /// Whether it, or anything below it, has this storage.
    pub(crate) fn has_storage(&self, storage: Storage) -> bool {
        self.special_parts.iter().any(|part| part.storage == storage)
    }

    /// Whether the role may read its rows by their `ctid`.
    pub(crate) fn has_pages(&self) -> bool {
        self.has_system_columns() && self.is_plain()
    }

    /// Whether the role may read the `xmin` of all its rows.
    pub(crate) fn has_xmin(&self) -> bool {
        self.has_system_columns() && self.special_parts.iter().all(|part| part.storage.has_heap_rows())
    }

    /// Whether `tableoid` tells the role which part a row is in.
    pub(crate) fn has_tableoid(&self) -> bool {
        self.has_system_columns() && self.special_parts.iter().all(|part| part.storage.has_tableoid())
    }

    /// Fails unless every change of its rows shows in their `xmin` and in the log. `mode` is the one that needs that.
    pub(crate) fn require_heap_rows(&self, mode: &str) -> Result<()> {
        match self
            .special_parts
            .iter()
            .find(|part| !part.storage.has_heap_rows())
        {
            None => Ok(()),
            Some(SpecialPart { statement, .. }) => Err(Error::config(format!(
                "{statement}, so {mode} cannot see its changes. Use full refresh, or the `Standard` method with a cursor."
            ))),
        }
    }

    /// Whether the role may select system columns from it. Its storage says which of them mean anything.
    pub(crate) fn has_system_columns(&self) -> bool {
        self.kind != Kind::Derived && self.is_wholly_readable
    }

    /// Whether tables inherit from it. Unlike partitions and chunks, they need share neither its indexes nor its NOT NULLs.
    fn has_plain_children(&self) -> bool {
        self.has_children && self.kind != Kind::Partitioned && !self.is_hypertable
    }

    /// The table in the form that all sources share.
    pub(crate) fn to_common(&self) -> tidemark_table::Table {
        let places = |key: &UniqueKey| -> Option<Vec<usize>> {
            let place = |number: &i16| {
                self.columns
                    .iter()
                    .position(|column| column.number == *number && column.is_readable)
            };
            key.numbers.iter().map(place).collect()
        };
        let is_pageable =
            |place: &usize| !self.columns[*place].is_nullable && self.columns[*place].kind.is_pageable;
        // Compressed rows are not in the key's index, so a range of any other key would decompress every chunk.
        let finds_chunks = |key: &[usize]| {
            self.compressed_by
                .as_ref()
                .is_none_or(|column| self.columns[key[0]].name == *column)
        };
        let mut keys = self.unique_keys.iter().filter_map(places);
        let paging_key = keys.find(|key| key.iter().all(is_pageable) && finds_chunks(key));
        let columns = self.columns.iter().map(|column| tidemark_table::Column {
            name: column.name.clone(),
            ordering: format!("{}:{}", column.type_oid, column.collation),
            column_type: ColumnType {
                field: column.kind.field.clone(),
                size: column.kind.size,
                source_type: Some(column.type_name.clone()),
            },
            cursor: column.kind.cursor(column.collation != 0),
            is_nullable: column.is_nullable || self.kind == Kind::Derived || self.has_plain_children(),
            may_be_nulled: column.kind.codec.may_be_nulled(),
            is_readable: self.is_readable && column.is_readable,
        });
        tidemark_table::Table {
            id: self.id.clone(),
            is_derived: self.kind == Kind::Derived,
            columns: columns.collect(),
            primary_key: self
                .unique_keys
                .first()
                .filter(|key| key.is_primary)
                .and_then(places)
                .unwrap_or_default(),
            paging_key: paging_key
                .filter(|_| !self.has_plain_children())
                .unwrap_or_default(),
            // Turning compression on can rule a key out.
            has_unstable_paging_key: self.is_hypertable,
        }
    }
}

/// Looks at the storage of the tables with these ids, and of all below them.
async fn add_special_parts(database: &Database, tables: &mut [Table], oids: &[String]) -> Result<()> {
    let platform = &database.facts.platform;
    let chunk_column = if platform.has_timescale {
        "(SELECT column_name FROM timescaledb_information.dimensions
          WHERE (hypertable_schema, hypertable_name, dimension_number) = (nspname, relname, 1))"
    } else {
        "NULL"
    };
    let sql = format!(
        "WITH RECURSIVE tree(root, oid, depth) AS (
           SELECT oid, oid, 0 FROM unnest('{{{}}}'::oid[]) AS oid
           UNION SELECT root, inhrelid, depth + 1 FROM tree JOIN pg_inherits ON inhparent = oid)
         SELECT root, storage, format('%I.%I', nspname, relname), (SELECT amname FROM pg_am WHERE oid = relam), {chunk_column}
         FROM (SELECT DISTINCT ON (root, storage) root, {} AS storage, depth, relnamespace, relname, relam
               FROM tree JOIN pg_class c USING (oid) ORDER BY root, storage, depth, c.oid) AS parts
         JOIN pg_namespace n ON n.oid = relnamespace WHERE storage <> 'heap' ORDER BY depth",
        oids.join(","),
        Storage::expression(platform)
    );
    let mut by_oid: HashMap<_, _> = tables.iter_mut().map(|table| (table.oid, table)).collect();
    for row in database.query(&sql).await? {
        let Some(table) = by_oid.get_mut(&row.parse::<Oid>(0)?) else {
            continue;
        };
        let storage: Storage = row.parse(1)?;
        let statement = format!("{} is {}", row.text(2), storage.describe(platform, row.text(3)));
        table.special_parts.push(SpecialPart { storage, statement });
        if storage == Storage::CompressedHypertable {
            table.compressed_by = row.get(4).map(str::to_owned);
        }
    }
    Ok(())
}

async fn add_columns_and_keys(database: &Database, tables: &mut [Table]) -> Result<()> {
    let oids = |tables: &mut dyn Iterator<Item = &Table>| {
        let oids: Vec<_> = tables.map(|table| table.oid.to_string()).collect();
        format!("'{{{}}}'::oid[]", oids.join(","))
    };
    let all = oids(&mut tables.iter());
    let partly_readable = oids(
        &mut tables
            .iter()
            .filter(|table| table.is_readable && !table.is_wholly_readable),
    );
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
                attrelid = ANY ({partly_readable}) AND has_column_privilege(attrelid, attnum, 'SELECT'),
                format_type(atttypid, atttypmod)
         FROM unnest({all}) AS wanted(attrelid) JOIN pg_attribute USING (attrelid)
         WHERE attnum > 0 AND NOT attisdropped;
         SELECT indrelid, 'key', indisprimary, indnkeyatts, indkey
         FROM unnest({all}) AS wanted(indrelid) JOIN pg_index USING (indrelid)
         WHERE indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL AND 0 = ALL (indoption)
         ORDER BY indisprimary DESC, indnkeyatts, indexrelid"
    );
    let rows = database.query(&sql).await?;
    let used_types = rows
        .iter()
        .filter(|row| row.text(1) == "column")
        .filter_map(|row| row.parse(4).ok());
    let types = Types::load(database, used_types.collect::<Vec<_>>().into_iter()).await?;
    let mut by_oid: HashMap<_, _> = tables.iter_mut().map(|table| (table.oid, table)).collect();
    for row in rows {
        let Some(table) = by_oid.get_mut(&row.parse::<Oid>(0)?) else {
            continue;
        };
        if row.text(1) == "column" {
            let type_oid = row.parse(4)?;
            table.columns.push(Column {
                name: row.text(2).to_owned(),
                number: row.parse(3)?,
                type_oid,
                type_name: row.text(9).to_owned(),
                collation: row.parse(6)?,
                kind: types.resolve(type_oid, row.parse(5)?),
                is_nullable: !row.flag(7),
                is_readable: table.is_wholly_readable || row.flag(8),
            });
        } else {
            let numbers = row
                .text(4)
                .split(' ')
                .take(row.parse(3)?)
                .filter_map(|number| number.parse().ok());
            table.unique_keys.push(UniqueKey {
                is_primary: row.flag(2),
                numbers: numbers.collect(),
            });
        }
    }
    tables
        .iter_mut()
        .for_each(|table| table.columns.sort_by_key(|column| column.number));
    Ok(())
}
