//! A table that is being read: checked against the catalog, with an encoder for the selected columns.
//!
//! Each query is a transaction of its own, and takes the table's metadata lock before its snapshot. So it
//! sees every row that was committed before it, whatever is being altered.

use std::sync::Arc;

use tidemark_protocol::{ConfiguredStream, Error, Result, StreamId, Turn};
use tidemark_sql::FromItem;
use tidemark_sql::backend::{Backend, CompareFacts, CompareSupport, Describe, OpenedTable, Pages, TableSize};
use tidemark_table::RowEncoder;
use tidemark_table::basis::Basis;
use tidemark_table::cursor::NotUsed;

use crate::database::Database;
use crate::encode::Codec;
use crate::source::MySql;
use crate::table::Table;
use crate::{basis, query, quote};

pub(crate) struct OpenTable {
    pub(super) database: Arc<Database>,
    pub(super) table: Table,
    has_booleans: bool,
    pub(super) selected: Vec<usize>,
    pub(super) encoder: RowEncoder<Codec>,
    pub(super) turn: Turn,
}

/// Describes each stream's table, or says why it cannot be read.
pub(crate) async fn find_tables(source: &MySql, streams: &[&ConfiguredStream]) -> Result<Vec<Result<Table>>> {
    let ids: Vec<_> = streams
        .iter()
        .map(|configured| table_id(source, configured))
        .collect();
    let tables = Table::named(
        &source.database,
        &ids,
        source.has_booleans,
        &source.private_columns,
    )
    .await?;
    let mut found = Vec::new();
    for (table, configured) in tables.into_iter().zip(streams) {
        found.push(readable_table(source, table, configured).await);
    }
    Ok(found)
}

fn table_id(source: &MySql, configured: &ConfiguredStream) -> StreamId {
    let stream = &configured.stream;
    StreamId::new(
        stream.namespace.as_ref().unwrap_or(&source.config.database),
        &stream.name,
    )
}

async fn readable_table(
    source: &MySql,
    table: Option<Table>,
    configured: &ConfiguredStream,
) -> Result<Table> {
    if let Some(table) = table
        && table.common.columns.iter().any(|column| column.is_readable)
    {
        refuse_hidden_columns(source, &table, configured).await?;
        return Ok(table);
    }
    // The catalog also hides a table that the user may not read. A query gets the server's own reason.
    let name = quote::relation(&table_id(source, configured));
    source
        .database
        .query(&format!("SELECT * FROM {name} LIMIT 0"))
        .await?;
    Err(Error::config(format!(
        "no table or view is named exactly {name}. Refresh the catalog."
    )))
}

/// The catalog hides a column that the user may no longer read, as if it were dropped. `SELECT *` fails only
/// in the first case.
async fn refuse_hidden_columns(source: &MySql, table: &Table, configured: &ConfiguredStream) -> Result<()> {
    let Some(name) = table.common.missing_column(configured) else {
        return Ok(());
    };
    let sql = format!("SELECT * FROM {} LIMIT 0", quote::relation(&table.common.id));
    if source.database.try_query(&sql).await?.is_ok() {
        return Ok(());
    }
    Err(Error::config(format!(
        "permission denied for column `{name}`, unless it was dropped. Grant the user SELECT on it, \
         or refresh the catalog or deselect the column."
    )))
}

/// A `TEXT` or `JSON` column is declared wide, but the statistics of a large table can show that its rows are not.
fn size(table: &Table, rows: u64, bytes: u64) -> TableSize {
    const MANY_ROWS: u64 = 100_000;
    const NARROW_ROW_BYTES: u64 = 1_000;
    let is_known_narrow = rows >= MANY_ROWS && (1..NARROW_ROW_BYTES).contains(&(bytes / rows));
    TableSize {
        rows,
        bytes,
        has_wide_rows: table.has_wide_rows() && !is_known_narrow,
    }
}

impl OpenTable {
    pub(crate) async fn open(
        source: &MySql,
        configured: &ConfiguredStream,
        turn: &Turn,
    ) -> Result<OpenedTable<Self>> {
        let table = match source.query(&configured.stream.id()) {
            Some(query) => {
                query::describe(
                    &source.database,
                    query,
                    source.has_booleans,
                    &source.private_columns,
                )
                .await?
            }
            None => {
                let id = table_id(source, configured);
                let table = Table::look_up(
                    &source.database,
                    &id,
                    source.has_booleans,
                    &source.private_columns,
                );
                readable_table(source, table.await?, configured).await?
            }
        };
        let database = Arc::clone(&source.database);
        let selected = table.common.select(configured)?;
        let sql = format!(
            "SELECT max(TABLE_ROWS), max(DATA_LENGTH) FROM information_schema.TABLES \
             WHERE {}",
            quote::is_table(&table.common.id)
        );
        let row = database.query_one(&sql).await?;
        Ok(OpenedTable {
            table: table.common.clone(),
            from: match &table.query {
                Some(query) => FromItem::query(query),
                None => FromItem::table::<Self>(&table.common.id),
            },
            size: size(
                &table,
                row.number(0).unwrap_or_default(),
                row.number(1).unwrap_or_default(),
            ),
            backend: Self::new(database, table, source.has_booleans, configured, selected, turn),
        })
    }

    fn new(
        database: Arc<Database>,
        table: Table,
        has_booleans: bool,
        configured: &ConfiguredStream,
        selected: Vec<usize>,
        turn: &Turn,
    ) -> Self {
        let key = table.common.merge_key(configured);
        let encoder = RowEncoder::new(&table.common, &selected, &key, |index| table.codecs[index]);
        Self {
            database,
            table,
            has_booleans,
            selected,
            encoder,
            turn: turn.clone(),
        }
    }
}

/// MySQL has no physical row address, so a table cannot be read by pages.
impl Pages for OpenTable {
    type PageSpan = NotUsed;
}

/// MySQL shows no version of a row, and the order of a collation never changes.
impl CompareSupport for OpenTable {
    const HASHES_RAW_ROWS: bool = true;

    async fn compare_facts(&self, _: &[String]) -> Result<CompareFacts> {
        Ok(CompareFacts {
            now_micros: self.database.now_micros().await?,
            ..CompareFacts::default()
        })
    }

    #[inline]
    fn encode_value(&self, index: usize, raw: Option<&[u8]>, out: &mut Vec<u8>) -> Result<()> {
        self.encoder.encode_value(index, raw, out)
    }
}

/// MySQL has no system cursor.
impl Backend for OpenTable {
    type Lineage = NotUsed;
    type InheritedPosition = NotUsed;
}

impl Describe for OpenTable {
    fn selected(&self) -> &[usize] {
        &self.selected
    }

    async fn basis(&self, key: Vec<String>, saved: Option<&Basis>) -> Result<Basis> {
        let mut basis = basis::of_columns(&self.table, &self.selected, key);
        basis::add_storage(&self.database, &self.table, &mut basis, saved).await?;
        Ok(basis)
    }

    fn in_parts(&self, ids: &[&str]) -> Option<String> {
        basis::in_partitions(&self.table, ids)
    }

    async fn reopen(&self, configured: &ConfiguredStream) -> Result<Option<Self>> {
        let id = &self.table.common.id;
        let private = &self.table.private_columns;
        let found = match &self.table.query {
            Some(query) => Some(query::describe(&self.database, query, self.has_booleans, private).await?),
            None => Table::look_up(&self.database, id, self.has_booleans, private).await?,
        };
        let Some(table) = found else { return Ok(None) };
        let selected = table.common.selected(configured);
        Ok(Some(Self::new(
            Arc::clone(&self.database),
            table,
            self.has_booleans,
            configured,
            selected,
            &self.turn,
        )))
    }
}
