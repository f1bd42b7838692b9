//! A table as one stream reads it: checked against the catalog, with the selected columns.

use std::sync::Arc;

use tidemark_protocol::{
    Batches, ConfiguredStream, Error, Result, StreamId, StreamSettings, StreamWriter, WriteMode,
};
use tidemark_sql::StreamOptions;

use super::State;
use super::chunks::Selection;
use super::storage::Size;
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
    pub(super) size: Size,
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
        let (database, options) = (Arc::clone(&source.database), source.stream_options(&id));
        Ok(Arc::new(Self {
            size: Size::load(&database, &table).await?,
            filter: filter_condition(&database, &id, &options).await?,
            encoder: RowEncoder::new(&columns, &table.primary_key()),
            settings: source.settings.stream(&id).clone(),
            batches: stream.batches(),
            database,
            table,
            name,
            columns,
            options,
            failures,
        }))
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
    pub(super) async fn fetch_binary<const N: usize>(
        &self,
        locked: &Selection,
        select: &str,
    ) -> Result<[Option<Vec<u8>>; N]> {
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

    /// Reports the table's size, if the server's statistics know it.
    pub(super) fn estimate(&self, stream: &StreamWriter<State>) {
        if self.size.rows > 0 && self.options.filter.is_none() {
            stream.estimate(self.size.rows, self.size.bytes);
        }
    }
}

/// A stream's filter as a condition. It must be one whole expression, so that it cannot end the query around it.
///
/// It is tried without parentheses, since those would let `a) OR (b` pass. The line break ends a comment.
pub(crate) async fn filter_condition(
    database: &Database,
    id: &StreamId,
    options: &StreamOptions,
) -> Result<String> {
    let Some(filter) = &options.filter else { return Ok("true".to_owned()) };
    let trial =
        format!("SELECT FROM {} WHERE CASE WHEN {filter}\n THEN true END LIMIT 0", quote::relation(id));
    let mut transaction = database.begin().await?;
    transaction.execute_one(trial).await.map_err(|error| error.context("`filter`"))?;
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
