//! A table as one stream reads it: checked against the catalog, with the selected columns.

use std::sync::Arc;

use tidemark_protocol::{Batches, ConfiguredStream, Error, Result, StreamSettings, StreamWriter, WriteMode};
use tidemark_sql::StreamOptions;

use super::State;
use super::chunks::Selection;
use crate::database::{Database, Row, Transaction};
use crate::encode::{Fields, RowEncoder};
use crate::quote;
use crate::source::Postgres;
use crate::table::{Column, Table};

pub(super) struct Relation {
    pub(super) database: Arc<Database>,
    pub(super) table: Table,
    /// The quoted, qualified name.
    pub(super) name: String,
    /// The selected columns, in the order in which they are fetched.
    pub(super) columns: Vec<Column>,
    pub(super) settings: StreamSettings,
    pub(super) options: StreamOptions,
    /// The user's filter as a condition, or `true`.
    pub(super) filter: String,
    pub(super) encoder: RowEncoder,
    pub(super) batches: Batches,
    /// How many attempts in a row have failed. Chunks shrink with each, in case they timed out.
    pub(super) failures: u32,
}

impl Relation {
    pub(super) async fn open(
        source: &Postgres,
        stream: &StreamWriter<State>,
        failures: u32,
    ) -> Result<Arc<Self>> {
        let mut id = stream.id().clone();
        if id.namespace.is_none() {
            let [schema] = source.config.schemas.as_slice() else {
                return Err(Error::config(
                    "the catalog gives it no `namespace`. Set that to the table's schema.",
                ));
            };
            id.namespace = Some(schema.clone());
        }
        let name = quote::relation(&id);
        let table = Table::find(&source.database, &id).await?.ok_or_else(|| {
            Error::config(format!(
                "table {name} does not exist. Refresh the catalog, or take the stream out of it."
            ))
        })?;
        if !table.is_readable {
            let (schema, role) =
                (quote::name(&id.namespace.unwrap_or_default()), quote::name(&source.config.username));
            return Err(Error::config(format!(
                "permission denied for {name}. Run: GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT SELECT ON {name} TO {role};"
            )));
        }
        if table.has_row_security {
            log::warn!(
                "Stream {id} has row-level security, so only the rows that its policies show this role are read. \
                 For all of them, add a policy for the role or give it BYPASSRLS."
            );
        }
        let columns = select_columns(&table, stream.configured())?;
        let (database, encoder) = (Arc::clone(&source.database), RowEncoder::new(&columns));
        let settings = source.settings.stream(&id).clone();
        let options = settings.entry.and_then(|entry| source.config.streams.get(entry)).cloned().unwrap_or_default();
        let filter = match &options.filter {
            Some(filter) => check_filter(&database, &name, filter).await.map_err(|error| error.context("`filter`"))?,
            None => "true".to_owned(),
        };
        let batches = stream.batches();
        Ok(Arc::new(Self { database, table, name, columns, settings, options, filter, encoder, batches, failures }))
    }

    /// A column that the read cannot do without, such as the cursor.
    pub(super) fn require(&self, name: &str, purpose: &str) -> Result<&Column> {
        require(&self.table, name, purpose)
    }

    /// The select list that the encoder takes.
    pub(super) fn select_list(&self) -> String {
        let selected = self.columns.iter().map(|column| column.kind.select(&quote::name(&column.name)));
        selected.collect::<Vec<_>>().join(", ")
    }

    /// Begins a transaction in which the table can be neither altered nor rewritten, and runs `probe` in it.
    ///
    /// COPY takes its snapshot before its lock, and a snapshot from before a rewrite sees no rows.
    /// An empty SELECT takes the same lock as `LOCK TABLE`, but also works on views and with column grants.
    pub(super) async fn lock(&self, selection: &Selection, probe: &str) -> Result<(Transaction, Vec<Row>)> {
        let mut transaction = self.database.begin().await?;
        if selection.through_index {
            // Statistics lag most at the newest values, and can make a scan of the whole table look cheap.
            transaction.queue("SET LOCAL enable_seqscan = off");
        }
        let condition = selection.condition();
        transaction.queue(&format!("SELECT FROM {} WHERE {condition} LIMIT 0", self.name));
        let layout = format!(
            "SELECT string_agg(attnum || ':' || atttypid, ',' ORDER BY attnum), {oid} FROM pg_attribute \
             WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped",
            oid = format_args!("{}::regclass::oid", quote::text(&self.name))
        );
        let mut rows = transaction.query(&format!("{probe}; {layout}")).await?;
        let described =
            self.table.columns.iter().map(|column| format!("{}:{}", column.number, column.type_oid));
        let expected = [described.collect::<Vec<_>>().join(","), self.table.oid.to_string()];
        // Binary values carry no type, so a retyped column would decode to wrong values.
        if rows.pop().is_none_or(|layout| layout.texts() != expected) {
            return Err(Error::transient("the table's columns changed during the read. Run the sync again."));
        }
        Ok((transaction, rows))
    }

    /// Runs a query for one row, and gives its values in the binary form that the table's rows have.
    pub(super) async fn fetch_binary<const N: usize>(&self, locked: &Selection, select: &str) -> Result<[Option<Vec<u8>>; N]> {
        let (mut transaction, _) = self.lock(locked, "").await?;
        let mut copy = transaction.copy(select).await?;
        let mut values = [const { None }; N];
        while let Some(message) = copy.next().await? {
            if let Some(mut row) = Fields::of_message(&message)? {
                for value in &mut values {
                    *value = row.next()?.map(<[u8]>::to_vec);
                }
            }
        }
        drop(copy);
        transaction.finish().await;
        Ok(values)
    }

    /// A query of `pg_class c` rows that hold the table's data: its own, or its partitions' and children's.
    pub(super) fn storage_query(&self, select_list: &str) -> String {
        format!(
            "WITH RECURSIVE tree(oid) AS (SELECT {}::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = oid) \
             SELECT {select_list} FROM tree JOIN pg_class c USING (oid) WHERE c.relkind <> 'p'",
            self.table.oid
        )
    }

    /// Reports the table's size, as far as the server's statistics know it.
    pub(super) async fn estimate(&self, stream: &StreamWriter<State>) -> Result<()> {
        let totals = "coalesce(sum(greatest(reltuples, 0)::int8), 0), \
                      coalesce(sum(relpages), 0) * current_setting('block_size')::int8";
        let row = self.database.query_one(&self.storage_query(totals)).await?;
        if let rows @ 1.. = row.parse(0)? {
            stream.estimate(rows, row.parse(1)?);
        }
        Ok(())
    }
}

/// Makes sure that a filter is one whole expression, so that it cannot end the query that it is put in.
///
/// It is tried without parentheses, since those would let `a) OR (b` pass. The line break ends a comment.
async fn check_filter(database: &Database, table: &str, filter: &str) -> Result<String> {
    let mut transaction = database.begin().await?;
    transaction.execute_one(format!("SELECT FROM {table} WHERE CASE WHEN {filter}\n THEN true END LIMIT 0")).await?;
    transaction.finish().await;
    Ok(format!("({filter}\n)"))
}

fn require<'a>(table: &'a Table, name: &str, purpose: &str) -> Result<&'a Column> {
    match table.column(name) {
        Some(column) if column.is_readable => Ok(column),
        Some(_) => Err(Error::config(format!(
            "permission denied for its {purpose} column `{name}`. Grant the role SELECT on it, or pick another {purpose}."
        ))),
        None => Err(Error::config(format!(
            "its {purpose} column `{name}` does not exist. Refresh the catalog and pick another {purpose}."
        ))),
    }
}

fn select_columns(table: &Table, configured: &ConfiguredStream) -> Result<Vec<Column>> {
    let key = match configured.primary_key.as_slice() {
        [] if configured.destination_sync_mode == WriteMode::AppendDedup => {
            &configured.stream.source_defined_primary_key
        }
        key => key,
    };
    for name in key.iter().filter_map(|path| path.first()) {
        require(table, name, "key")?;
    }
    let selection = configured.selection();
    for (name, schema) in selection.into_iter().flatten() {
        let change = match table.column(name) {
            None => "no longer exists, and is left out",
            Some(column) if !column.is_readable => "may no longer be read by this role, and is left out",
            Some(column) if !column.kind.field.matches(schema) => {
                "has changed its type, and is sent as it is now"
            }
            Some(_) => continue,
        };
        log::warn!("Stream {}: column `{name}` {change}. Refresh the catalog.", table.id);
    }
    let is_selected = |column: &&Column| {
        column.is_readable && selection.is_none_or(|fields| fields.contains_key(&column.name))
    };
    let columns: Vec<_> = table.columns.iter().filter(is_selected).cloned().collect();
    if columns.is_empty() {
        return Err(Error::config("none of its selected columns can be read. Refresh the catalog."));
    }
    Ok(columns)
}
