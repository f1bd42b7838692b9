//! Describes a table or view, and which ways of reading it are safe.

mod list;

use tidemark_protocol::{ColumnType, Error, Result, StreamId};
use tidemark_table::{Privacy, PrivateColumns};

use crate::platform::Platform;
use crate::query::Query;
use crate::quote;
use crate::storage::Storage;
use crate::types::{Oid, ResolvedType};

/// Tables, partitioned tables, views, materialized views and foreign tables.
pub(crate) const READABLE_KINDS: &str = "('r', 'p', 'v', 'm', 'f')";

/// The condition on a `pg_policy` row for a policy that names this role, one that it inherits from, or
/// PUBLIC.
pub(crate) const POLICY_APPLIES_TO_ROLE: &str =
    "EXISTS (SELECT FROM unnest(polroles) AS role WHERE role = 0 OR pg_has_role(role, 'USAGE'))";

#[derive(Clone)]
pub(crate) struct Table {
    pub(crate) oid: Oid,
    pub(crate) id: StreamId,
    pub(crate) kind: TableKind,
    /// Whether the role may use the table's schema and select at least one column.
    pub(crate) is_readable: bool,
    /// Whether the role may select every column, including system columns.
    is_wholly_readable: bool,
    pub(crate) has_children: bool,
    pub(crate) has_row_security: bool,
    pub(crate) columns: Vec<Column>,
    /// Unique indexes over plain columns, the primary key first.
    unique_keys: Vec<UniqueKey>,
    /// One example of each storage other than plain heap, among the table, its partitions and its children.
    special_parts: Vec<SpecialPart>,
    is_hypertable: bool,
    /// The column by which a compressed hypertable is split into chunks.
    compressed_by: Option<String>,
    /// Set if this is a query's result. The `oid` is then 0.
    pub(crate) query: Option<Query>,
    /// The config's column lists for this table.
    pub(crate) private_columns: PrivateColumns,
}

#[derive(Clone)]
struct SpecialPart {
    storage: Storage,
    /// Names the relation and its storage, as "public.t is a foreign table".
    statement: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TableKind {
    Table,
    Partitioned,
    MaterializedView,
    /// A view or a foreign table, which stores no rows itself.
    Derived,
}

#[derive(Clone)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) number: i16,
    pub(crate) type_oid: Oid,
    /// The type as `CREATE TABLE` takes it.
    pub(crate) type_name: String,
    pub(crate) collation: Oid,
    pub(crate) data_type: ResolvedType,
    pub(crate) is_nullable: bool,
    pub(crate) is_readable: bool,
}

#[derive(Clone)]
struct UniqueKey {
    is_primary: bool,
    numbers: Vec<i16>,
}

/// The condition on `n`, a `pg_namespace`, for the configured schemas. An empty list means all user schemas.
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

/// The same test as [`in_schemas`], made without the server, for a schema that may no longer exist.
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

/// The remedy for a table that the role may not read.
pub(crate) fn grant_select(id: &StreamId, role: &str) -> String {
    let schema = quote::name(id.namespace.as_deref().unwrap_or_default());
    let table = quote::relation(id);
    let role = quote::name(role);
    format!("Run: GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT SELECT ON {table} TO {role};")
}

impl Table {
    pub(crate) fn of_query(
        query: Query,
        columns: Vec<Column>,
        has_row_security: bool,
        private: &PrivateColumns,
    ) -> Self {
        Self {
            oid: 0,
            id: query.stream.id.clone(),
            kind: TableKind::Derived,
            is_readable: true,
            is_wholly_readable: true,
            has_children: false,
            has_row_security,
            columns,
            unique_keys: Vec::new(),
            special_parts: Vec::new(),
            is_hypertable: false,
            compressed_by: None,
            private_columns: private.of(&query.stream.id),
            query: Some(query),
        }
    }

    /// The relation itself, or those that a query reads.
    pub(crate) fn relations(&self) -> String {
        match &self.query {
            Some(query) => quote::oids(query.relations.iter().copied()),
            None => quote::oids([self.oid].into_iter()),
        }
    }

    pub(crate) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Whether the table and all its parts are plain heap tables, or store no rows.
    pub(crate) fn is_plain(&self) -> bool {
        self.special_parts.is_empty()
    }

    /// Whether the table or any of its parts has this storage.
    pub(crate) fn has_storage(&self, storage: Storage) -> bool {
        self.special_parts.iter().any(|part| part.storage == storage)
    }

    /// Whether the table can be read by ranges of `ctid`.
    pub(crate) fn has_pages(&self) -> bool {
        self.has_system_columns() && self.is_plain()
    }

    /// Whether every row has an `xmin` that the role may read.
    pub(crate) fn has_xmin(&self) -> bool {
        self.has_system_columns() && self.special_parts.iter().all(|part| part.storage.has_heap_rows())
    }

    /// Whether `tableoid` tells the role which part a row is in.
    pub(crate) fn has_tableoid(&self) -> bool {
        self.has_system_columns() && self.special_parts.iter().all(|part| part.storage.has_tableoid())
    }

    /// Fails unless every change of a row shows in its `xmin` and in the log. `mode` names the sync method.
    pub(crate) fn require_heap_rows(&self, mode: &str) -> Result<()> {
        match self
            .special_parts
            .iter()
            .find(|part| !part.storage.has_heap_rows())
        {
            None => Ok(()),
            Some(SpecialPart { statement, .. }) => Err(Error::config(format!(
                "{statement}, so {mode} cannot see its changes. Use the `Compare` method, a cursor or a \
                 full refresh."
            ))),
        }
    }

    /// Whether the role may select system columns. The storage decides which of them are meaningful.
    pub(crate) fn has_system_columns(&self) -> bool {
        self.kind != TableKind::Derived && self.is_wholly_readable
    }

    /// Whether the table has inheritance children. Unlike partitions and chunks, these need not share its
    /// indexes or its NOT NULL constraints.
    fn has_plain_children(&self) -> bool {
        self.has_children && self.kind != TableKind::Partitioned && !self.is_hypertable
    }

    /// The table in the form that all sources share.
    pub(crate) fn to_common(&self) -> tidemark_table::Table {
        let column_indexes = |key: &UniqueKey| -> Option<Vec<usize>> {
            let index = |number: &i16| {
                self.columns
                    .iter()
                    .position(|column| column.number == *number && column.is_readable)
            };
            key.numbers.iter().map(index).collect()
        };
        let is_pageable =
            |index: &usize| !self.columns[*index].is_nullable && self.columns[*index].data_type.is_pageable;
        // Compressed rows are in no index. Unless the key starts with the column that splits the chunks, each
        // range of keys would decompress every chunk.
        let finds_chunks = |key: &[usize]| {
            self.compressed_by
                .as_ref()
                .is_none_or(|column| self.columns[key[0]].name == *column)
        };
        let mut keys = self.unique_keys.iter().filter_map(column_indexes);
        let paging_key = keys.find(|key| key.iter().all(is_pageable) && finds_chunks(key));
        let columns = self.columns.iter().map(|column| tidemark_table::Column {
            name: column.name.clone(),
            ordering: format!("{}:{}", column.type_oid, column.collation),
            column_type: ColumnType {
                field: column.data_type.field.clone(),
                size: column.data_type.size,
                source_type: Some(column.type_name.clone()),
            },
            cursor: column.data_type.cursor(column.collation != 0),
            is_nullable: column.is_nullable || self.kind == TableKind::Derived || self.has_plain_children(),
            may_be_nulled: column.data_type.codec.may_be_nulled(),
            is_readable: self.is_readable && column.is_readable,
            privacy: Privacy::Plain,
        });
        let mut common = tidemark_table::Table {
            id: self.id.clone(),
            is_derived: self.kind == TableKind::Derived,
            columns: columns.collect(),
            primary_key: self
                .unique_keys
                .first()
                .filter(|key| key.is_primary)
                .and_then(column_indexes)
                .unwrap_or_default(),
            paging_key: paging_key
                .filter(|_| !self.has_plain_children())
                .unwrap_or_default(),
            // Turning on compression can make the paging key unusable.
            has_unstable_paging_key: self.is_hypertable,
        };
        self.private_columns.apply(&mut common);
        common
    }
}
