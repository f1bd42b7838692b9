//! Describes tables and views from `information_schema`, in a few bulk queries.

use std::collections::BTreeMap;

use tidemark_protocol::{Result, StreamId};
use tidemark_table::Column;

use crate::cdc::Declared;
use crate::database::{Database, Row};
use crate::encode::Codec;
use crate::quote;
use crate::types::CatalogType;

/// The condition on `information_schema.TABLES` for what can be read as a stream.
pub(crate) const READABLE_TYPES: &str = "TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED', 'VIEW')";

/// A row of this many declared bytes may be too wide for a first chunk of the usual size.
const WIDE_ROW: u64 = 4_000;

#[derive(Clone)]
pub(crate) struct Table {
    pub(crate) common: tidemark_table::Table,
    /// One for each column.
    pub(crate) codecs: Vec<Codec>,
    /// The columns that lead an index.
    pub(crate) indexed: Vec<String>,
    declared_bytes: u64,
    /// One for each column.
    pub(crate) declared: Vec<Declared>,
    /// For each column, how the server computes its values by itself. Empty if it does not.
    pub(crate) computations: Vec<String>,
    /// When it was created or last altered.
    pub(crate) created: String,
    pub(crate) is_partitioned: bool,
    /// Whether the catalog hides none of the columns before its last from the user.
    pub(crate) is_whole: bool,
    pub(crate) is_versioned: bool,
    /// Whether its engine keeps its rows in other tables or servers, or nowhere.
    pub(crate) is_facade: bool,
}

/// How a key column's values are carried from one chunk to the next, so that they compare exactly as stored.
pub(crate) enum KeySpelling<'a> {
    Number,
    Quoted,
    /// As the hex of their bytes in this character set.
    Hex(&'a str),
}

impl<'a> KeySpelling<'a> {
    /// There is none for a type that sorts in one order and compares in another, as `ENUM` does.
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
    /// Describes the tables of one database that meet a condition on `TABLE_NAME`.
    pub(crate) async fn list(
        database: &Database,
        schema: &str,
        condition: &str,
        has_booleans: bool,
    ) -> Result<Vec<Self>> {
        let wanted = format!("TABLE_SCHEMA = {} AND {condition}", quote::text(schema));
        let columns = format!(
            "SELECT TABLE_NAME, ORDINAL_POSITION, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, IS_NULLABLE = 'YES', CHARACTER_SET_NAME,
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
            "SELECT TABLE_NAME, INDEX_NAME, SEQ_IN_INDEX, COLUMN_NAME, NON_UNIQUE = 0, SUB_PART IS NULL AND INDEX_TYPE = 'BTREE' AND {}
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
            .map(|row| (row.text(0), Self::empty(schema, row)))
            .collect();
        columns.sort_by_cached_key(|row| row.number(1));
        for row in &columns {
            if let Some(table) = tables.get_mut(&row.text(0)) {
                table.add_column(row, has_booleans);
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
        Ok(tables.into_values().collect())
    }

    /// Its columns in their stored order, if that is known.
    pub(crate) fn layout(&self) -> Option<Vec<Declared>> {
        self.is_whole.then(|| self.declared.clone())
    }

    pub(crate) fn has_wide_rows(&self) -> bool {
        self.declared_bytes >= WIDE_ROW
    }

    fn empty(schema: &str, row: &Row) -> Self {
        let id = StreamId {
            name: row.text(0).into_owned(),
            namespace: Some(schema.to_owned()),
        };
        let common = tidemark_table::Table {
            id,
            is_derived: row.flag(1),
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
            created: row.text(4).into_owned(),
            is_partitioned: row.flag(5),
            is_whole: true,
            is_versioned: row.flag(2),
            is_facade: row.flag(3),
        }
    }

    fn add_column(&mut self, row: &Row, has_booleans: bool) {
        let (kind, declared) = (row.text(3).to_lowercase(), row.text(4));
        let charset = row.get(6);
        let catalog_type = CatalogType {
            kind: &kind,
            declared: &declared,
            charset: charset.as_deref(),
            most_bytes: row.number(8),
        };
        let (codec, column_type, cursor) = catalog_type.resolve(has_booleans);
        let is_unbounded = matches!(codec, Codec::Text | Codec::Base64) && kind != "bit";
        self.declared_bytes = self
            .declared_bytes
            .saturating_add(row.number(8).unwrap_or(if is_unbounded { WIDE_ROW } else { 0 }));
        self.codecs.push(codec);
        self.declared.push(Declared {
            name: row.text(2).into_owned(),
            full_type: declared.into_owned(),
            charset: charset.map(String::from),
        });
        self.computations.push(row.text(10).into_owned());
        self.is_whole &= row.number(1) == Some(self.codecs.len() as u64);
        self.common.columns.push(Column {
            name: row.text(2).into_owned(),
            ordering: format!("{kind} {} {}", row.text(6), row.text(7)),
            column_type,
            cursor,
            is_nullable: row.flag(5),
            may_be_nulled: matches!(codec, Codec::Date | Codec::Timestamp { .. }),
            is_readable: row.flag(9),
        });
    }

    /// Takes the rows of one index, in the order of its columns.
    fn add_index(&mut self, index: &[Row]) {
        let common = &mut self.common;
        let place = |row: &Row| {
            common
                .columns
                .iter()
                .position(|column| column.name == row.text(3) && column.is_readable)
        };
        let places: Option<Vec<_>> = index.iter().map(place).collect();
        self.indexed
            .extend(index[0].get(3).filter(|_| index[0].flag(5)).map(String::from));
        let Some(places) = places.filter(|_| index[0].flag(4)) else {
            return;
        };
        if common.paging_key.is_empty() {
            // Ranges of a key's first columns cover the table as well as ranges of the whole key do.
            let is_pageable = |(row, place): &(&Row, &usize)| {
                row.flag(5)
                    && !common.columns[**place].is_nullable
                    && KeySpelling::of(&common.columns[**place]).is_some()
            };
            common.paging_key = index
                .iter()
                .zip(&places)
                .take_while(is_pageable)
                .map(|(_, place)| *place)
                .collect();
        }
        if index[0].text(1) == "PRIMARY" {
            common.primary_key = places;
        }
    }
}
