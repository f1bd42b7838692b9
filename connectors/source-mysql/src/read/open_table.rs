//! A table that is being read: checked against the catalog, with an encoder for the selected columns.
//!
//! Each query is a transaction of its own, and takes the table's metadata lock before its snapshot. So it
//! sees every row that was committed before it, whatever is being altered.

use std::sync::Arc;

use tidemark_protocol::{ConfiguredStream, Error, Record, Result};
use tidemark_sql::backend::{RawRow, RowSink, Rows, Storage, TextRow};
use tidemark_sql::read::{Selection, Size};
use tidemark_sql::{Malformed, RowEncoder};

use crate::database::{Connection, Database, Row};
use crate::encode::Codec;
use crate::failure::classify;
use crate::quote;
use crate::source::MySql;
use crate::table::Table;

pub(super) struct OpenTable {
    pub(super) database: Arc<Database>,
    pub(super) table: Table,
    selected: Vec<usize>,
    encoder: RowEncoder<Codec>,
}

impl OpenTable {
    pub(super) async fn open(
        source: &MySql,
        configured: &ConfiguredStream,
    ) -> Result<(Self, tidemark_sql::Table, Size)> {
        let (mut id, database) = (configured.stream.id(), Arc::clone(&source.database));
        let schema = id.namespace.get_or_insert_with(|| source.config.database.clone()).clone();
        let is_named = format!("TABLE_NAME = {}", quote::text(&id.name));
        let tables = Table::list(&database, &schema, &is_named, source.has_booleans).await?;
        let is_readable = |table: &Table| {
            table.shape.id == id && table.shape.columns.iter().any(|column| column.is_readable)
        };
        let Some(table) = tables.into_iter().find(is_readable) else {
            // The catalogs hide a table from a user who may not read it, but the server's refusal tells which it is.
            let name = quote::relation(&id);
            database.query(&format!("SELECT * FROM {name} LIMIT 0")).await?;
            return Err(Error::config(format!(
                "no table or view is named exactly {name}. Refresh the catalog."
            )));
        };
        let selected = table.shape.select(configured)?;
        let encoder = RowEncoder::new(&table.shape, &selected, |place| table.codecs[place]);
        let sql = format!(
            "SELECT max(TABLE_ROWS), max(DATA_LENGTH) FROM information_schema.TABLES WHERE TABLE_SCHEMA = {} AND {is_named}",
            quote::text(&schema)
        );
        let row = database.query_one(&sql).await?;
        let (rows, bytes) = (row.number(0).unwrap_or_default(), row.number(1).unwrap_or_default());
        let (shape, size) = (table.shape.clone(), Size { rows, bytes, has_wide_rows: table.has_wide_rows() });
        Ok((Self { database, table, selected, encoder }, shape, size))
    }
}

impl Rows for OpenTable {
    type Transaction = Connection;

    fn connections(&self) -> usize {
        self.database.pool.size()
    }

    fn select_list(&self) -> Vec<String> {
        let select = |place: &usize| {
            let name = quote::name(&self.table.shape.columns[*place].name);
            if self.table.codecs[*place] == Codec::Single { format!("CAST({name} AS DOUBLE)") } else { name }
        };
        self.selected.iter().map(select).collect()
    }

    async fn begin(&self, _: &Selection, probe: &str) -> Result<(Connection, Option<TextRow>)> {
        let mut connection = self.database.connection().await?;
        let row =
            if probe.is_empty() { None } else { connection.try_query(probe).await?.map_err(classify)?.pop() };
        Ok((
            connection,
            row.map(|row| (0..row.len()).map(|index| row.get(index).map(String::from)).collect()),
        ))
    }

    async fn finish(connection: Connection) {
        connection.release();
    }

    async fn fetch(&self, mut connection: Connection, query: &str, sink: &mut impl RowSink) -> Result<()> {
        let mut rows = connection.select(query);
        while let Some(row) = rows.next().await? {
            if sink.add(&SelectedRow { row, encoder: &self.encoder })? {
                sink.make_room().await;
            }
        }
        drop(rows);
        connection.release();
        Ok(())
    }
}

/// MySQL shows neither where a row lies nor when a table was emptied.
impl Storage for OpenTable {}

struct SelectedRow<'a> {
    row: Row,
    encoder: &'a RowEncoder<Codec>,
}

impl RawRow for SelectedRow<'_> {
    #[inline]
    fn encode(&self, record: &mut Record<'_>) -> Result<()> {
        let mut fields = (0..).map(|index| self.field(index));
        self.encoder.encode(|| fields.next().unwrap_or(Err(Malformed)), record)
    }

    #[inline]
    fn field(&self, index: usize) -> Result<Option<&[u8]>, Malformed> {
        Ok(self.row.bytes(index + 1))
    }
}
