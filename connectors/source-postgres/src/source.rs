//! Connects the Postgres modules to the generic SQL source.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use tidemark_protocol::{ConfiguredStream, Error, Readiness, Result, Settings, Stream, StreamId, Turn};
use tidemark_sql::backend::OpenedTable;
use tidemark_sql::pool::Pool;
use tidemark_sql::{CatalogTable, Connector, RowIndexConfig, SyncMethod};
use tidemark_table::cursor::Inherited;
use tidemark_table::{PrivateColumns, QueryStream};

use crate::cdc::Wal;
use crate::config::{Config, ReplicationMethod};
use crate::connect::Server;
use crate::database::Database;
use crate::platform::Platform;
use crate::read::OpenTable;
use crate::read::inherited::{self, InheritedXmin};
use crate::storage::Storage;
use crate::{check, discover, failure, query, quote};

/// A lock that ends sooner is not worth changing the order of the streams for.
pub(crate) const LOCK_PROBE: &str = "SET LOCAL lock_timeout = '250ms'";

pub(crate) struct Postgres {
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) database: Arc<Database>,
    pub(crate) private_columns: PrivateColumns,
    queries: Vec<QueryStream>,
}

impl Postgres {
    pub(crate) fn query(&self, stream: &StreamId) -> Option<&QueryStream> {
        self.queries.iter().find(|query| query.id == *stream)
    }
}

/// Locks a table, and returns its size if it is a plain heap table with no children.
fn probe_query(stream: &StreamId, platform: &Platform) -> String {
    let name = quote::relation(stream);
    format!(
        "{LOCK_PROBE}; SELECT FROM {name} LIMIT 0;
         SELECT pg_relation_size(c.oid) + coalesce(pg_relation_size(reltoastrelid), 0) FROM pg_class c
         WHERE c.oid = {}::regclass AND relkind IN ('r', 'm') AND NOT relhassubclass AND {} = 'heap'",
        quote::text(&name),
        Storage::expression(platform)
    )
}

impl Connector for Postgres {
    const NAME: &'static str = "postgres";
    type Config = Config;
    type Server = Server;
    type Backend = OpenTable;
    type Log = Wal;

    async fn connect(config: Config, settings: &Settings) -> Result<Self> {
        let private_columns = PrivateColumns::new(&config.hashing, settings)?;
        let first_schema = config.schemas.first().map_or("public", String::as_str);
        let queries = QueryStream::list(settings, Some(first_schema))?;
        let database = Arc::new(Database::open(&config).await?);
        Ok(Self {
            config,
            settings: settings.clone(),
            database,
            private_columns,
            queries,
        })
    }

    fn identity(&self) -> &str {
        &self.database.facts.identity
    }

    fn pool(&self) -> &Pool<Server> {
        &self.database.pool
    }

    fn sync_method(&self) -> SyncMethod<'_> {
        match &self.config.replication_method {
            ReplicationMethod::Compare => SyncMethod::Compare,
            ReplicationMethod::Standard => SyncMethod::Cursor,
            ReplicationMethod::Xmin => SyncMethod::SystemCursor,
            ReplicationMethod::Cdc(cdc) => SyncMethod::Log(&cdc.options),
        }
    }

    fn row_index(&self) -> Option<&RowIndexConfig> {
        Some(&self.config.row_index)
    }

    fn offers_only_readable(&self) -> bool {
        self.config.check_privileges
    }

    fn private_columns(&self) -> &PrivateColumns {
        &self.private_columns
    }

    fn queries(&self) -> &[QueryStream] {
        &self.queries
    }

    async fn describe_query(&self, query: &QueryStream) -> Result<tidemark_table::Table> {
        let table = query::describe(&self.database, query, &self.private_columns).await?;
        Ok(table.to_common())
    }

    async fn probe(&self, stream: &StreamId) -> Readiness {
        let outcome = match self.query(stream) {
            Some(query) => {
                let checked = query::check_statement(&self.database, query, LOCK_PROBE).await;
                checked.map(|()| Vec::new())
            }
            None => {
                self.database
                    .query(&probe_query(stream, &self.database.facts.platform))
                    .await
            }
        };
        match outcome {
            Ok(rows) => match rows.first().map(|row| row.parse(0)) {
                Some(Ok(bytes)) => Readiness::Early { bytes },
                _ => Readiness::InTurn,
            },
            Err(error) if failure::code(&error) == Some(failure::LOCK_TIMEOUT) => Readiness::Locked,
            Err(_) => Readiness::InTurn,
        }
    }

    fn code_if_quoting_data(error: &Error) -> Option<String> {
        // A data exception, a failed cast to a type such as `regrole`, or whatever a function raises.
        const CLASSES: [&str; 8] = ["22", "2F", "38", "39", "3F", "42", "P0", "XX"];
        // A missing privilege, column or function is found before any row is read.
        const HARMLESS: [&str; 3] = ["42501", "42703", "42883"];
        let may_quote =
            |code: &&str| CLASSES.iter().any(|class| code.starts_with(class)) && !HARMLESS.contains(code);
        failure::code(error)
            .filter(may_quote)
            .map(|code| format!("SQLSTATE {code}"))
    }

    async fn catalog(&self) -> Result<Vec<CatalogTable>> {
        discover::catalog(self).await
    }

    async fn annotate(&self, streams: &mut [Stream]) -> Result<()> {
        discover::annotate(self, streams).await
    }

    async fn estimated_rows(&self) -> Result<HashMap<StreamId, u64>> {
        discover::estimated_rows(self).await
    }

    async fn problems(&self, tables: &[CatalogTable]) -> Result<Vec<Error>> {
        check::problems(self, tables).await
    }

    async fn denial(&self, stream: &StreamId) -> Result<Option<String>> {
        discover::denial(self, stream).await
    }

    async fn check_statement(&self, query: String) -> Result<()> {
        let mut transaction = self.database.begin().await?;
        transaction.execute_one(&query).await?;
        transaction.finish().await;
        Ok(())
    }

    async fn open(&self, configured: &ConfiguredStream, turn: &Turn) -> Result<OpenedTable<OpenTable>> {
        OpenTable::open(self, configured, turn).await
    }

    async fn open_log(self: Arc<Self>) -> Result<Wal> {
        Wal::open(self).await
    }

    fn inherited_state(saved: &Value) -> Option<Inherited<InheritedXmin>> {
        inherited::from_airbyte(saved)
    }

    async fn close(&self) {
        self.database.close().await;
    }
}
