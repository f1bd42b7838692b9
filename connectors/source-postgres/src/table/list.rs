//! Loads tables and views from the system catalogs, in a few bulk queries however many tables there are.

use std::collections::{HashMap, HashSet};

use tidemark_protocol::{Result, StreamId};
use tidemark_table::PrivateColumns;

use super::{Column, READABLE_KINDS, SpecialPart, Table, TableKind, UniqueKey};
use crate::database::Database;
use crate::quote;
use crate::storage::Storage;
use crate::types::{Oid, Types};

impl Table {
    /// Describes the relations with these names, in their order.
    pub(crate) async fn named(
        database: &Database,
        private: &PrivateColumns,
        ids: &[StreamId],
    ) -> Result<Vec<Option<Self>>> {
        let names: Vec<_> = ids.iter().map(|id| id.name.clone()).collect();
        let condition = format!("c.relname IN ({})", quote::texts(&names));
        let wanted: HashSet<_> = ids.iter().collect();
        let tables = Self::list(database, private, &condition, |id| wanted.contains(id)).await?;
        let by_id: HashMap<_, _> = tables.iter().map(|table| (&table.id, table)).collect();
        Ok(ids.iter().map(|id| by_id.get(id).copied().cloned()).collect())
    }

    /// Describes one relation, in queries that other streams share.
    pub(crate) async fn look_up(
        database: &Database,
        private: &PrivateColumns,
        id: &StreamId,
    ) -> Result<Option<Self>> {
        let load =
            |ids: Vec<StreamId>| async move { Self::named(database, &PrivateColumns::default(), &ids).await };
        let table = database.tables.look_up(id.clone(), load).await?;
        Ok(table.map(|table| Self {
            private_columns: private.of(id),
            ..table
        }))
    }

    /// Describes the relations that meet a condition on `c`, a `pg_class`, and `n`, its `pg_namespace`.
    pub(crate) async fn list(
        database: &Database,
        private: &PrivateColumns,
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
        let mut tables = Vec::new();
        let mut may_be_special = Vec::new();
        for row in database.query(&sql).await? {
            let id = StreamId::new(row.text(1), row.text(2));
            if is_wanted(&id) {
                let kind = match row.text(3) {
                    "r" => TableKind::Table,
                    "p" => TableKind::Partitioned,
                    "m" => TableKind::MaterializedView,
                    _ => TableKind::Derived,
                };
                let storage: Storage = row.parse(8)?;
                if storage != Storage::Heap || row.flag(6) {
                    may_be_special.push(row.parse(0)?);
                }
                tables.push(Self {
                    oid: row.parse(0)?,
                    private_columns: private.of(&id),
                    query: None,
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
}

/// Records any storage other than plain heap in the tables with these ids, and in their parts.
async fn add_special_parts(database: &Database, tables: &mut [Table], oids: &[Oid]) -> Result<()> {
    let platform = &database.facts.platform;
    let chunk_column = if platform.has_timescale {
        "(SELECT column_name FROM timescaledb_information.dimensions
          WHERE (hypertable_schema, hypertable_name, dimension_number) = (nspname, relname, 1))"
    } else {
        "NULL"
    };
    let sql = format!(
        "WITH RECURSIVE tree(root, oid, depth) AS (
           SELECT oid, oid, 0 FROM unnest({}) AS oid
           UNION SELECT root, inhrelid, depth + 1 FROM tree JOIN pg_inherits ON inhparent = oid)
         SELECT root, storage, format('%I.%I', nspname, relname), (SELECT amname FROM pg_am WHERE oid = relam), {chunk_column}
         FROM (SELECT DISTINCT ON (root, storage) root, {} AS storage, depth, relnamespace, relname, relam
               FROM tree JOIN pg_class c USING (oid) ORDER BY root, storage, depth, c.oid) AS parts
         JOIN pg_namespace n ON n.oid = relnamespace WHERE storage <> 'heap' ORDER BY depth",
        quote::oids(oids.iter().copied()),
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
    let all = quote::oids(tables.iter().map(|table| table.oid));
    let partly_readable = tables
        .iter()
        .filter(|table| table.is_readable && !table.is_wholly_readable);
    let partly_readable = quote::oids(partly_readable.map(|table| table.oid));
    // Postgres 18 can mark a column NOT NULL while old rows still hold NULLs.
    let not_null = match database.facts.version {
        ..18_00_00 => "attnotnull",
        _ => {
            "attnotnull AND (attrelid, attnum) NOT IN \
             (SELECT conrelid, conkey[1] FROM pg_constraint WHERE contype = 'n' AND NOT convalidated)"
        }
    };
    // An index with another operator class or collation than its column's cannot serve `ORDER BY column`.
    let has_other_order = "EXISTS (
        SELECT FROM unnest(indkey::int2[], indclass::oid[], indcollation::oid[]) AS part(number, class, sorting)
        WHERE (SELECT NOT opcdefault FROM pg_opclass WHERE oid = class)
           OR (SELECT attcollation <> sorting FROM pg_attribute WHERE attrelid = indrelid AND attnum = number))";
    let sql = format!(
        "SELECT attrelid, 'column', attname, attnum, atttypid, atttypmod, attcollation, {not_null},
                attrelid = ANY ({partly_readable}) AND has_column_privilege(attrelid, attnum, 'SELECT'),
                format_type(atttypid, atttypmod)
         FROM unnest({all}) AS wanted(attrelid) JOIN pg_attribute USING (attrelid)
         WHERE attnum > 0 AND NOT attisdropped;
         SELECT indrelid, 'key', indisprimary, indnkeyatts, indkey
         FROM unnest({all}) AS wanted(indrelid) JOIN pg_index USING (indrelid)
         WHERE indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL AND 0 = ALL (indoption)
           AND (indisprimary OR NOT {has_other_order})
         ORDER BY indisprimary DESC, indnkeyatts, indexrelid"
    );
    let rows = database.query(&sql).await?;
    let used_types = rows
        .iter()
        .filter(|row| row.text(1) == "column")
        .filter_map(|row| row.parse(4).ok());
    let types = Types::load(database, used_types.collect()).await?;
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
                data_type: types.resolve(type_oid, row.parse(5)?),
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
    for table in tables {
        table.columns.sort_by_key(|column| column.number);
    }
    Ok(())
}
