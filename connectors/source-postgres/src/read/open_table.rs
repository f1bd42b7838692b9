//! A table that is being read: checked against the catalog, with an encoder for the selected columns.

use std::sync::Arc;

use tidemark_protocol::{ConfiguredStream, Error, Malformed, Record, Result, StreamId};
use tidemark_sql::FromItem;
use tidemark_sql::backend::{Describe, OpenedTable, Queries, RawRow, RowSink, TextRow};
use tidemark_sql::read::Selection;
use tidemark_table::basis::Basis;
use tidemark_table::{QueryStream, RowEncoder};

use super::files;
use crate::basis::TableDefinition;
use crate::database::{Database, Row, Transaction};
use crate::encode::{Codec, Fields};
use crate::source::Postgres;
use crate::table::{POLICY_APPLIES_TO_ROLE, Table, grant_select};
use crate::{query, quote};

pub(crate) struct OpenTable {
    pub(super) database: Arc<Database>,
    pub(super) table: Table,
    /// What follows `FROM`: the quoted, qualified name, or a query in parentheses.
    pub(super) name: String,
    pub(super) selected: Vec<usize>,
    pub(super) encoder: RowEncoder<Codec>,
}

/// Describes each stream's table, or says why the table cannot be read.
pub(crate) async fn find_tables(
    source: &Postgres,
    streams: &[&ConfiguredStream],
) -> Result<Vec<Result<Table>>> {
    let mut ids = Vec::new();
    for configured in streams {
        let mut id = configured.stream.id();
        if let (None, [only_schema]) = (&id.namespace, source.config.schemas.as_slice()) {
            id.namespace = Some(only_schema.clone());
        }
        ids.push(id);
    }
    let names: Vec<_> = ids.iter().map(|id| id.name.clone()).collect();
    let condition = format!("c.relname IN ({})", quote::texts(&names));
    let tables = Table::list(&source.database, &source.private_columns, &condition, |id| {
        ids.contains(id)
    })
    .await?;
    Ok(ids
        .iter()
        .map(|id| readable_table(&tables, id, &source.config.connection.username))
        .collect())
}

fn readable_table(tables: &[Table], id: &StreamId, role: &str) -> Result<Table> {
    if id.namespace.is_none() {
        return Err(Error::config(
            "the catalog gives it no `namespace` (in Singer, `schema-name`). Set that to the table's schema.",
        ));
    }
    let name = quote::relation(id);
    let Some(table) = tables.iter().find(|table| table.id == *id) else {
        return Err(Error::config(format!(
            "table {name} does not exist. Refresh the catalog, or take the stream out of it."
        )));
    };
    if !table.is_readable {
        return Err(Error::config(format!(
            "permission denied for {name}. {}",
            grant_select(id, role)
        )));
    }
    Ok(table.clone())
}

fn from_item(table: &Table) -> FromItem {
    match &table.query {
        Some(query) => FromItem::query(&query.stream),
        None => FromItem::table::<OpenTable>(&table.id),
    }
}

fn changed_columns_error() -> Error {
    Error::transient("the table's columns changed during the read. Run the sync again.")
}

/// Fails if row-level security hides every row, which would look like an empty table.
async fn require_policy(database: &Database, table: &Table) -> Result<()> {
    let sql = format!(
        "SELECT FROM pg_policy
         WHERE polrelid = {} AND polpermissive AND polcmd IN ('r', '*') AND {POLICY_APPLIES_TO_ROLE}",
        table.oid
    );
    if database.query(&sql).await?.is_empty() {
        return Err(Error::config(
            "it has row-level security, and no policy shows this role any row. Add a policy for the role, or \
             give the role BYPASSRLS.",
        ));
    }
    Ok(())
}

impl OpenTable {
    pub(crate) async fn open(source: &Postgres, configured: &ConfiguredStream) -> Result<OpenedTable<Self>> {
        let table = match source.query(&configured.stream.id()) {
            Some(query) => query::describe(&source.database, query, &source.private_columns).await?,
            None => find_tables(source, &[configured]).await?.remove(0)?,
        };
        if table.has_row_security {
            if table.query.is_none() {
                require_policy(&source.database, &table).await?;
            }
            log::warn!(
                "Stream {} has row-level security, so only the rows that its policies show this role are \
                 read. For all of them, add a policy for the role or give it BYPASSRLS.",
                table.id
            );
        }
        let common = table.to_common();
        let selected = common.select(configured)?;
        let size = files::size(&source.database, &table).await?;
        Ok(OpenedTable {
            from: from_item(&table),
            backend: Self::new(&source.database, table, configured, selected),
            table: common,
            size,
        })
    }

    fn new(
        database: &Arc<Database>,
        table: Table,
        configured: &ConfiguredStream,
        selected: Vec<usize>,
    ) -> Self {
        let common = table.to_common();
        let codec = |index: usize| table.columns[index].data_type.codec.clone();
        let encoder = RowEncoder::new(&common, &selected, &common.merge_key(configured), codec);
        Self {
            database: Arc::clone(database),
            name: from_item(&table).expression,
            table,
            selected,
            encoder,
        }
    }

    /// Begins a transaction in which the table can be neither altered nor rewritten, and runs `probe` in it.
    ///
    /// The lock must come first: COPY takes its snapshot before its lock, and a snapshot from before a
    /// rewrite sees no rows. An empty SELECT locks like `LOCK TABLE`, but also works on views and with column
    /// grants.
    pub(super) async fn lock(
        &self,
        selection: &Selection,
        probe: &str,
    ) -> Result<(Transaction, Option<Row>)> {
        let mut transaction = self.database.begin().await?;
        if selection.is_through_index() {
            // Statistics are most out of date for the newest values, and can make a full scan look cheap.
            transaction.queue("SET LOCAL enable_seqscan = off");
        }
        transaction.queue(&format!(
            "SELECT FROM {} WHERE {} LIMIT 0",
            self.name,
            selection.condition()
        ));
        if let Some(query) = &self.table.query {
            let row = self.probe_query(&mut transaction, &query.stream, probe).await?;
            return Ok((transaction, row));
        }
        let oid = format!("{}::regclass::oid", quote::text(&self.name));
        let layout = format!(
            "SELECT string_agg(concat_ws(':', attnum, atttypid, attcollation), ',' ORDER BY attnum), {oid}, \
             row_security_active({oid})::text FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped"
        );
        let mut rows = transaction.query(&format!("{probe}; {layout}")).await?;
        let described = self
            .table
            .columns
            .iter()
            .map(|column| format!("{}:{}:{}", column.number, column.type_oid, column.collation));
        let expected = [
            described.collect::<Vec<_>>().join(","),
            self.table.oid.to_string(),
            self.table.has_row_security.to_string(),
        ]
        .map(Some);
        // Binary values carry no type, so a retyped column would decode to wrong values. The retry compares
        // the table with its basis, and so finds out whether the rows that were sent must be sent again.
        // Row security that begins in the middle of a read would make the hidden rows look deleted.
        if rows.pop().is_none_or(|layout| layout.texts() != expected) {
            return Err(changed_columns_error());
        }
        Ok((transaction, rows.pop()))
    }

    /// Runs `probe`, and makes the same checks of a query as [`lock`](Self::lock) does of a table.
    async fn probe_query(
        &self,
        transaction: &mut Transaction,
        query: &QueryStream,
        probe: &str,
    ) -> Result<Option<Row>> {
        let sql = format!(
            "{probe}; {}; SELECT coalesce(bool_or(row_security_active(oid)), false) FROM unnest({}) AS oid",
            query::null_row_query(query),
            self.table.relations()
        );
        let mut rows = transaction.query(&sql).await?;
        let has_same_security = rows
            .pop()
            .is_some_and(|row| row.flag(0) == self.table.has_row_security);
        let described = self.table.columns.iter().map(|column| column.type_oid);
        if has_same_security
            && rows
                .pop()
                .is_some_and(|nulls| described.eq(query::type_oids(&nulls)))
        {
            Ok(rows.pop())
        } else {
            Err(changed_columns_error())
        }
    }
}

impl Queries for OpenTable {
    type Transaction = Transaction;

    fn connections(&self) -> usize {
        self.database.pool.size()
    }

    fn select_list(&self) -> Vec<String> {
        let columns = self.selected.iter().map(|index| &self.table.columns[*index]);
        columns
            .map(|column| column.data_type.select(&quote::name(&column.name)))
            .collect()
    }

    async fn begin(&self, selection: &Selection, probe: &str) -> Result<(Transaction, Option<TextRow>)> {
        let (transaction, row) = self.lock(selection, probe).await?;
        Ok((transaction, row.as_ref().map(Row::texts)))
    }

    async fn finish(transaction: Transaction) {
        transaction.finish().await;
    }

    async fn fetch(&self, transaction: &mut Transaction, query: &str, sink: &mut impl RowSink) -> Result<()> {
        let mut copy = transaction.copy(&format!("SELECT {query}")).await?;
        while let Some(message) = copy.next().await? {
            let Some(fields) = Fields::of_message(&message)? else {
                continue;
            };
            let row = CopiedRow {
                fields,
                encoder: &self.encoder,
            };
            let is_full = sink.add(&row)?;
            if is_full {
                // Free the row's bytes before waiting for the output.
                drop(message);
                sink.flush().await;
            }
        }
        Ok(())
    }
}

impl Describe for OpenTable {
    fn selected(&self) -> &[usize] {
        &self.selected
    }

    async fn basis(&self, key: Vec<String>, saved: Option<&Basis>) -> Result<Basis> {
        let Self { database, table, .. } = self;
        if let Some(query) = &table.query {
            return Ok(TableDefinition::of_query(query).basis(table, &self.selected, key));
        }
        let definition = TableDefinition::load(database, &[table])
            .await?
            .remove(&table.oid)
            .unwrap_or_default();
        let mut basis = definition.basis(table, &self.selected, key);
        if let Some(saved) = saved {
            definition.examine(database, table, &mut basis, saved).await?;
        }
        Ok(basis)
    }

    async fn reopen(&self, configured: &ConfiguredStream) -> Result<Option<Self>> {
        let (id, private) = (&self.table.id, &self.table.private_columns);
        let found = match &self.table.query {
            Some(query) => Some(query::describe(&self.database, &query.stream, private).await?),
            None => {
                let condition = format!("c.relname = {}", quote::text(&id.name));
                Table::list(&self.database, private, &condition, |found| found == id)
                    .await?
                    .pop()
            }
        };
        let Some(table) = found else { return Ok(None) };
        let selected = table.to_common().selected(configured);
        Ok(Some(Self::new(&self.database, table, configured, selected)))
    }

    fn in_parts(&self, ids: &[&str]) -> Option<String> {
        let oids = quote::text(&format!("{{{}}}", ids.join(",")));
        self.table
            .has_tableoid()
            .then(|| format!("tableoid = ANY ({oids}::oid[])"))
    }
}

struct CopiedRow<'a> {
    fields: Fields<'a>,
    encoder: &'a RowEncoder<Codec>,
}

impl RawRow for CopiedRow<'_> {
    #[inline]
    fn encode(&self, record: &mut Record<'_>) -> Result<()> {
        let mut fields = self.fields.clone();
        self.encoder.encode(|| fields.next(), record)
    }

    #[inline]
    fn field(&self, index: usize) -> Result<Option<&[u8]>, Malformed> {
        self.fields.clone().nth(index)
    }
}
