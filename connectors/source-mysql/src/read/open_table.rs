//! A table that is being read: checked against the catalog, with an encoder for the selected columns.
//!
//! Each query is a transaction of its own, and takes the table's metadata lock before its snapshot. So it
//! sees every row that was committed before it, whatever is being altered.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidemark_protocol::{ConfiguredStream, Error, Malformed, Record, Result, Stream, StreamId};
use tidemark_sql::FromItem;
use tidemark_sql::backend::{
    Backend, CompareFacts, CompareSupport, Describe, OpenedTable, Pages, Queries, RawRow, RowSink, TableSize,
    TextRow,
};
use tidemark_sql::read::Selection;
use tidemark_table::RowEncoder;
use tidemark_table::basis::Basis;
use tidemark_table::cursor::NotUsed;

use crate::database::{Connection, Database};
use crate::encode::Codec;
use crate::failure::classify;
use crate::source::MySql;
use crate::table::Table;
use crate::{basis, query, quote};

pub(crate) struct OpenTable {
    pub(super) database: Arc<Database>,
    pub(super) table: Table,
    has_booleans: bool,
    selected: Vec<usize>,
    encoder: RowEncoder<Codec>,
}

/// Describes each stream's table, or says why it cannot be read.
pub(crate) async fn find_tables(source: &MySql, streams: &[&ConfiguredStream]) -> Result<Vec<Result<Table>>> {
    let schema = |stream: &Stream| {
        stream
            .namespace
            .clone()
            .unwrap_or_else(|| source.config.database.clone())
    };
    let mut names: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for ConfiguredStream { stream, .. } in streams {
        names
            .entry(schema(stream))
            .or_default()
            .push(quote::text(&stream.name));
    }
    let mut tables = Vec::new();
    for (schema, names) in names {
        let condition = format!("TABLE_NAME IN ({})", names.join(", "));
        tables.extend(
            Table::list(
                &source.database,
                &schema,
                &condition,
                source.has_booleans,
                &source.private_columns,
            )
            .await?,
        );
    }
    tables.retain(|table| table.common.columns.iter().any(|column| column.is_readable));
    let mut found = Vec::new();
    for configured in streams {
        let stream = &configured.stream;
        let id = StreamId::new(&schema(stream), &stream.name);
        found.push(match tables.iter().find(|table| table.common.id == id) {
            Some(table) => refuse_hidden_columns(source, table, configured)
                .await
                .map(|()| table.clone()),
            // The catalog also hides a table that the user may not read. A query gets the server's own
            // reason.
            None => {
                let name = quote::relation(&id);
                match source
                    .database
                    .query(&format!("SELECT * FROM {name} LIMIT 0"))
                    .await
                {
                    Ok(_) => Err(Error::config(format!(
                        "no table or view is named exactly {name}. Refresh the catalog."
                    ))),
                    Err(error) => Err(error),
                }
            }
        });
    }
    Ok(found)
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

impl OpenTable {
    pub(crate) async fn open(source: &MySql, configured: &ConfiguredStream) -> Result<OpenedTable<Self>> {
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
            None => find_tables(source, &[configured]).await?.remove(0)?,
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
            size: TableSize {
                rows: row.number(0).unwrap_or_default(),
                bytes: row.number(1).unwrap_or_default(),
                has_wide_rows: table.has_wide_rows(),
            },
            backend: Self::new(database, table, source.has_booleans, configured, selected),
        })
    }

    fn new(
        database: Arc<Database>,
        table: Table,
        has_booleans: bool,
        configured: &ConfiguredStream,
        selected: Vec<usize>,
    ) -> Self {
        let key = table.common.merge_key(configured);
        let encoder = RowEncoder::new(&table.common, &selected, &key, |index| table.codecs[index]);
        Self {
            database,
            table,
            has_booleans,
            selected,
            encoder,
        }
    }
}

impl Queries for OpenTable {
    type Transaction = Connection;

    fn connections(&self) -> usize {
        self.database.pool.size()
    }

    fn select_list(&self) -> Vec<String> {
        let select = |index: &usize| {
            let name = quote::name(&self.table.common.columns[*index].name);
            if self.table.codecs[*index] == Codec::Single {
                format!("CAST({name} AS DOUBLE)")
            } else {
                name
            }
        };
        self.selected.iter().map(select).collect()
    }

    async fn begin(&self, _: &Selection, probe: &str) -> Result<(Connection, Option<TextRow>)> {
        let mut connection = self.database.connection().await?;
        let row = if probe.is_empty() {
            None
        } else {
            connection.try_query(probe).await?.map_err(classify)?.pop()
        };
        let fields = row.map(|row| {
            (0..row.len())
                .map(|index| row.get(index).map(String::from))
                .collect()
        });
        Ok((connection, fields))
    }

    async fn finish(connection: Connection) {
        connection.release();
    }

    async fn fetch(&self, connection: &mut Connection, query: &str, sink: &mut impl RowSink) -> Result<()> {
        let mut rows = connection.select(query);
        while let Some(row) = rows.next().await? {
            let row = SelectedRow {
                // `select` numbers its fields from 1.
                fields: (1..row.len()).map(|index| row.bytes(index)).collect(),
                encoder: &self.encoder,
            };
            if sink.add(&row)? {
                sink.flush().await;
            }
        }
        Ok(())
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
        let tables = match &self.table.query {
            Some(query) => vec![query::describe(&self.database, query, self.has_booleans, private).await?],
            None => {
                let schema = id.namespace.as_deref().unwrap_or_default();
                let condition = format!("TABLE_NAME = {}", quote::text(&id.name));
                Table::list(&self.database, schema, &condition, self.has_booleans, private).await?
            }
        };
        let Some(table) = tables.into_iter().find(|table| table.common.id == *id) else {
            return Ok(None);
        };
        let selected = table.common.selected(configured);
        Ok(Some(Self::new(
            Arc::clone(&self.database),
            table,
            self.has_booleans,
            configured,
            selected,
        )))
    }
}

struct SelectedRow<'a> {
    /// The driver is slow to find a field, and Compare reads each one twice.
    fields: Vec<Option<&'a [u8]>>,
    encoder: &'a RowEncoder<Codec>,
}

impl RawRow for SelectedRow<'_> {
    #[inline]
    fn encode(&self, record: &mut Record<'_>) -> Result<()> {
        let mut fields = (0..).map(|index| self.field(index));
        self.encoder
            .encode(|| fields.next().unwrap_or(Err(Malformed)), record)
    }

    #[inline]
    fn field(&self, index: usize) -> Result<Option<&[u8]>, Malformed> {
        self.fields.get(index).copied().ok_or(Malformed)
    }
}
