//! A table that is being read: checked against the catalog, with an encoder for the selected columns.

use std::sync::Arc;

use tidemark_protocol::{ConfiguredStream, Error, Result, StreamId, Turn};
use tidemark_sql::FromItem;
use tidemark_sql::backend::{Describe, OpenedTable};
use tidemark_table::RowEncoder;
use tidemark_table::basis::Basis;

use super::files;
use crate::basis::TableDefinition;
use crate::database::Database;
use crate::encode::Codec;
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
    pub(super) turn: Turn,
}

/// Describes each stream's table, or says why the table cannot be read.
pub(crate) async fn find_tables(
    source: &Postgres,
    streams: &[&ConfiguredStream],
) -> Result<Vec<Result<Table>>> {
    let ids: Vec<_> = streams
        .iter()
        .map(|configured| table_id(source, configured))
        .collect();
    let tables = Table::named(&source.database, &source.private_columns, &ids).await?;
    let role = &source.config.connection.username;
    Ok(tables
        .into_iter()
        .zip(&ids)
        .map(|(table, id)| readable_table(table, id, role))
        .collect())
}

fn table_id(source: &Postgres, configured: &ConfiguredStream) -> StreamId {
    let mut id = configured.stream.id();
    if let (None, [only_schema]) = (&id.namespace, source.config.schemas.as_slice()) {
        id.namespace = Some(only_schema.clone());
    }
    id
}

fn readable_table(table: Option<Table>, id: &StreamId, role: &str) -> Result<Table> {
    if id.namespace.is_none() {
        return Err(Error::config(
            "the catalog gives it no `namespace` (in Singer, `schema-name`). Set that to the table's schema.",
        ));
    }
    let name = quote::relation(id);
    let Some(table) = table else {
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
    Ok(table)
}

fn from_item(table: &Table) -> FromItem {
    match &table.query {
        Some(query) => FromItem::query(&query.stream),
        None => FromItem::table::<OpenTable>(&table.id),
    }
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
    pub(crate) async fn open(
        source: &Postgres,
        configured: &ConfiguredStream,
        turn: &Turn,
    ) -> Result<OpenedTable<Self>> {
        let table = match source.query(&configured.stream.id()) {
            Some(query) => query::describe(&source.database, query, &source.private_columns).await?,
            None => {
                let id = table_id(source, configured);
                let table = Table::look_up(&source.database, &source.private_columns, &id).await?;
                readable_table(table, &id, &source.config.connection.username)?
            }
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
            backend: Self::new(&source.database, table, configured, selected, turn),
            table: common,
            size,
        })
    }

    fn new(
        database: &Arc<Database>,
        table: Table,
        configured: &ConfiguredStream,
        selected: Vec<usize>,
        turn: &Turn,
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
            turn: turn.clone(),
        }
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
        let definition = TableDefinition::look_up(database, table)
            .await?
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
            None => Table::look_up(&self.database, private, id).await?,
        };
        let Some(table) = found else { return Ok(None) };
        let selected = table.to_common().selected(configured);
        Ok(Some(Self::new(
            &self.database,
            table,
            configured,
            selected,
            &self.turn,
        )))
    }

    fn in_parts(&self, ids: &[&str]) -> Option<String> {
        let oids = quote::text(&format!("{{{}}}", ids.join(",")));
        self.table
            .has_tableoid()
            .then(|| format!("tableoid = ANY ({oids}::oid[])"))
    }
}
