//! Describes tables and views from `information_schema`, in a few bulk queries.

use std::collections::BTreeMap;

use tidemark_protocol::{Result, StreamId};
use tidemark_table::{Column, Privacy, PrivateColumns, QueryStream};

use crate::cdc::DeclaredColumn;
use crate::database::{Database, Row};
use crate::encode::Codec;
use crate::quote;
use crate::types::CatalogType;

/// The condition on `information_schema.TABLES` for what can be read as a stream.
pub(crate) const READABLE_TYPES: &str = "TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED', 'VIEW')";

/// A row of this many declared bytes may be too wide for a first chunk of the usual size.
const WIDE_ROW: u64 = 4_000;

/// Ends the `ordering` of a column that the paging key sorts against the direction of its first column.
pub(crate) const REVERSED: &str = " reversed";

#[derive(Clone)]
pub(crate) struct Table {
    pub(crate) common: tidemark_table::Table,
    /// Each column's codec.
    pub(crate) codecs: Vec<Codec>,
    /// The names of the columns that come first in an index.
    pub(crate) indexed: Vec<String>,
    declared_bytes: u64,
    /// Each column's declaration.
    pub(crate) declared: Vec<DeclaredColumn>,
    /// For each column, `auto_increment`, the expression that generates it, or nothing.
    pub(crate) computations: Vec<String>,
    /// When the table was created or last altered.
    pub(crate) created: String,
    pub(crate) is_partitioned: bool,
    /// Whether the columns that the user can see have no gaps. Hidden columns after the last cannot be
    /// detected.
    pub(crate) has_all_columns: bool,
    pub(crate) is_versioned: bool,
    /// Whether the table's engine keeps its rows in other tables, on other servers, or nowhere.
    pub(crate) has_external_rows: bool,
    /// Set if this is a query's result.
    pub(crate) query: Option<QueryStream>,
    /// The config's column lists for this table.
    pub(crate) private_columns: PrivateColumns,
}

/// What `information_schema.COLUMNS` says of a column.
#[derive(Default)]
pub(crate) struct ColumnFacts {
    pub(crate) name: String,
    /// `DATA_TYPE`, in lower case.
    pub(crate) kind: String,
    /// `COLUMN_TYPE`.
    pub(crate) declared: String,
    pub(crate) charset: Option<String>,
    pub(crate) collation: String,
    pub(crate) max_bytes: Option<u64>,
    pub(crate) computation: String,
    pub(crate) is_nullable: bool,
    pub(crate) is_readable: bool,
}

impl ColumnFacts {
    fn of(row: &Row) -> Self {
        Self {
            name: row.text(2).into_owned(),
            kind: row.text(3).to_lowercase(),
            declared: row.text(4).into_owned(),
            is_nullable: row.flag(5),
            charset: row.get(6).map(String::from),
            collation: row.text(7).into_owned(),
            max_bytes: row.number(8),
            is_readable: row.flag(9),
            computation: row.text(10).into_owned(),
        }
    }
}

/// How a key column's values are carried from one chunk to the next, so that they compare exactly as stored.
pub(crate) enum KeyEncoding<'a> {
    Number,
    Quoted,
    /// As the hex of their bytes in this character set.
    Hex(&'a str),
}

impl<'a> KeyEncoding<'a> {
    /// `None` for a type that sorts in one order and compares in another, as `ENUM` does.
    pub(crate) fn of(column: &'a Column) -> Option<Self> {
        let mut parts = column.ordering.split(' ');
        match parts.next()? {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" => Some(Self::Number),
            "date" | "datetime" | "timestamp" | "time" | "uuid" | "inet4" | "inet6" => Some(Self::Quoted),
            "binary" | "varbinary" => Some(Self::Hex("binary")),
            "char" | "varchar" => parts.next().map(Self::Hex),
            _ => None,
        }
    }
}

impl Table {
    /// Describes the tables with these names, in their order.
    pub(crate) async fn named(
        database: &Database,
        ids: &[StreamId],
        has_booleans: bool,
        private: &PrivateColumns,
    ) -> Result<Vec<Option<Self>>> {
        let mut names: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for id in ids {
            let schema = id.namespace.as_deref().unwrap_or_default();
            names.entry(schema).or_default().push(quote::text(&id.name));
        }
        let mut tables = BTreeMap::new();
        for (schema, names) in names {
            let condition = format!("TABLE_NAME IN ({})", names.join(", "));
            for table in Self::list(database, schema, &condition, has_booleans, private).await? {
                tables.insert(table.common.id.clone(), table);
            }
        }
        Ok(ids.iter().map(|id| tables.get(id).cloned()).collect())
    }

    /// Describes one table, in queries that other streams share.
    pub(crate) async fn look_up(
        database: &Database,
        id: &StreamId,
        has_booleans: bool,
        private: &PrivateColumns,
    ) -> Result<Option<Self>> {
        let load = |ids: Vec<StreamId>| async move {
            Self::named(database, &ids, has_booleans, &PrivateColumns::default()).await
        };
        let table = database.tables.look_up(id.clone(), load).await?;
        Ok(table.map(|table| table.with_privacy(private)))
    }

    /// Describes the tables of one database that meet a condition on `TABLE_NAME`.
    pub(crate) async fn list(
        database: &Database,
        schema: &str,
        condition: &str,
        has_booleans: bool,
        private: &PrivateColumns,
    ) -> Result<Vec<Self>> {
        let wanted = format!("TABLE_SCHEMA = {} AND {condition}", quote::text(schema));
        let columns = format!(
            "SELECT TABLE_NAME, ORDINAL_POSITION, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, IS_NULLABLE = 'YES', \
             CHARACTER_SET_NAME,
                    COLLATION_NAME, CHARACTER_OCTET_LENGTH, PRIVILEGES LIKE '%select%',
                    IF(EXTRA LIKE '%auto_increment%', 'auto_increment', GENERATION_EXPRESSION)
             FROM information_schema.COLUMNS WHERE {wanted}"
        );
        let kinds = format!(
            "SELECT TABLE_NAME, TABLE_TYPE = 'VIEW', TABLE_TYPE = 'SYSTEM VERSIONED',
                    UPPER(ENGINE) IN ('MRG_MYISAM', 'FEDERATED', 'CONNECT', 'SPIDER', 'BLACKHOLE'),
                    CREATE_TIME, CREATE_OPTIONS LIKE '%partitioned%'
             FROM information_schema.TABLES WHERE {wanted} AND {READABLE_TYPES}"
        );
        let indexes = format!(
            "SELECT TABLE_NAME, INDEX_NAME, SEQ_IN_INDEX, COLUMN_NAME, NON_UNIQUE = 0, SUB_PART IS NULL \
             AND INDEX_TYPE = 'BTREE' AND {}, COLLATION = 'D'
             FROM information_schema.STATISTICS WHERE {wanted}",
            database.is_visible_index()
        );
        let (mut columns, kinds, mut indexes) = tokio::try_join!(
            database.query(&columns),
            database.query(&kinds),
            database.query(&indexes)
        )?;
        let mut tables: BTreeMap<_, _> = kinds
            .iter()
            .map(|row| (row.text(0), Self::of_row(schema, row)))
            .collect();
        columns.sort_by_cached_key(|row| row.number(1));
        for row in &columns {
            if let Some(table) = tables.get_mut(&row.text(0)) {
                table.add_column(ColumnFacts::of(row), has_booleans);
                table.has_all_columns &= row.number(1) == Some(table.codecs.len() as u64);
            }
        }
        indexes.sort_by_cached_key(|row| {
            (
                row.text(0).into_owned(),
                row.text(1) != "PRIMARY",
                row.text(1).into_owned(),
                row.number(2),
            )
        });
        for index in
            indexes.chunk_by(|left, right| (left.bytes(0), left.bytes(1)) == (right.bytes(0), right.bytes(1)))
        {
            if let Some(table) = tables.get_mut(&index[0].text(0)) {
                table.add_index(index);
            }
        }
        Ok(tables
            .into_values()
            .map(|table| table.with_privacy(private))
            .collect())
    }

    pub(crate) fn of_query(
        query: &QueryStream,
        columns: Vec<ColumnFacts>,
        has_booleans: bool,
        private: &PrivateColumns,
    ) -> Self {
        let mut table = Self::empty(query.id.clone(), true);
        table.query = Some(query.clone());
        for column in columns {
            table.add_column(column, has_booleans);
        }
        table.with_privacy(private)
    }

    fn with_privacy(mut self, private: &PrivateColumns) -> Self {
        self.private_columns = private.of(&self.common.id);
        self.private_columns.apply(&mut self.common);
        self
    }

    /// The columns in their stored order, or `None` if some are hidden from the user.
    pub(crate) fn layout(&self) -> Option<Vec<DeclaredColumn>> {
        self.has_all_columns.then(|| self.declared.clone())
    }

    pub(crate) fn has_wide_rows(&self) -> bool {
        self.declared_bytes >= WIDE_ROW
    }

    /// A table with no columns yet, from its row in `information_schema.TABLES`.
    fn of_row(schema: &str, row: &Row) -> Self {
        Self {
            is_versioned: row.flag(2),
            has_external_rows: row.flag(3),
            created: row.text(4).into_owned(),
            is_partitioned: row.flag(5),
            ..Self::empty(StreamId::new(schema, &row.text(0)), row.flag(1))
        }
    }

    fn empty(id: StreamId, is_derived: bool) -> Self {
        let common = tidemark_table::Table {
            id,
            is_derived,
            columns: Vec::new(),
            primary_key: Vec::new(),
            paging_key: Vec::new(),
            has_unstable_paging_key: false,
        };
        Self {
            common,
            codecs: Vec::new(),
            indexed: Vec::new(),
            declared_bytes: 0,
            declared: Vec::new(),
            computations: Vec::new(),
            created: String::new(),
            is_partitioned: false,
            has_all_columns: true,
            is_versioned: false,
            has_external_rows: false,
            query: None,
            private_columns: PrivateColumns::default(),
        }
    }

    fn add_column(&mut self, facts: ColumnFacts, has_booleans: bool) {
        let ColumnFacts {
            name,
            kind,
            declared,
            charset,
            collation,
            max_bytes,
            computation,
            is_nullable,
            is_readable,
        } = facts;
        let catalog_type = CatalogType {
            kind: &kind,
            declared: &declared,
            charset: charset.as_deref(),
            max_bytes,
        };
        let (codec, column_type, cursor) = catalog_type.resolve(has_booleans);
        let is_unbounded = matches!(codec, Codec::Text | Codec::Base64) && kind != "bit";
        self.declared_bytes = self
            .declared_bytes
            .saturating_add(max_bytes.unwrap_or(if is_unbounded { WIDE_ROW } else { 0 }));
        self.codecs.push(codec);
        self.declared.push(DeclaredColumn {
            name: name.clone(),
            full_type: declared,
            charset: charset.clone(),
        });
        self.computations.push(computation);
        self.common.columns.push(Column {
            name,
            // The type, the character set and the collation. This text is saved in the state.
            ordering: format!("{kind} {} {collation}", charset.unwrap_or_default()),
            column_type,
            cursor,
            is_nullable,
            may_be_nulled: matches!(codec, Codec::Date | Codec::Timestamp { .. }),
            is_readable,
            privacy: Privacy::Plain,
        });
    }

    /// Adds one index, given as a catalog row for each of its columns, in order.
    fn add_index(&mut self, index: &[Row]) {
        let common = &mut self.common;
        let column_index = |row: &Row| {
            common
                .columns
                .iter()
                .position(|column| column.name == row.text(3) && column.is_readable)
        };
        let column_indexes: Option<Vec<_>> = index.iter().map(column_index).collect();
        // Field 5 is set for a whole column in a visible B-tree, and field 4 for a unique index.
        if index[0].flag(5)
            && let Some(first_column) = index[0].get(3)
        {
            self.indexed.push(first_column.into_owned());
        }
        let Some(column_indexes) = column_indexes.filter(|_| index[0].flag(4)) else {
            return;
        };
        if common.paging_key.is_empty() {
            // Ranges of a key's first columns cover the table as well as ranges of the whole key do.
            let is_pageable = |(row, column_index): &(&Row, &usize)| {
                row.flag(5)
                    && !common.columns[**column_index].is_nullable
                    && KeyEncoding::of(&common.columns[**column_index]).is_some()
            };
            common.paging_key = index
                .iter()
                .zip(&column_indexes)
                .take_while(is_pageable)
                .map(|(_, column_index)| *column_index)
                .collect();
            // Field 6 is set for a column that the index sorts in falling order.
            for (row, column_index) in index.iter().zip(&common.paging_key) {
                if row.flag(6) != index[0].flag(6) {
                    common.columns[*column_index].ordering += REVERSED;
                }
            }
        }
        if index[0].text(1) == "PRIMARY" {
            common.primary_key = column_indexes;
        }
    }
}
