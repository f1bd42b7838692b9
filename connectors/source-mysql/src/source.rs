//! The connector, as the generic SQL source sees it.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use tidemark_net::jdbc::Params;
use tidemark_protocol::{ConfiguredStream, Error, Readiness, Result, Settings, StreamId, Turn};
use tidemark_sql::backend::OpenedTable;
use tidemark_sql::pool::Pool;
use tidemark_sql::{CatalogTable, ChangeTracking, Connector, RowIndexConfig, SyncMethod};
use tidemark_table::cursor::Inherited;
use tidemark_table::{PrivateColumns, QueryStream};

use crate::cdc::Binlog;
use crate::config::{Config, ReplicationMethod};
use crate::connect::Server;
use crate::database::Database;
use crate::read::OpenTable;
use crate::table::Table;
use crate::{cdc, check, failure, query, quote};

pub(crate) struct MySql {
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) database: Arc<Database>,
    /// Whether `TINYINT(1)` is a boolean.
    pub(crate) has_booleans: bool,
    pub(crate) private_columns: PrivateColumns,
    queries: Vec<QueryStream>,
}

impl MySql {
    pub(crate) fn query(&self, stream: &StreamId) -> Option<&QueryStream> {
        self.queries.iter().find(|query| query.id == *stream)
    }

    /// Locks a table, and returns its size if InnoDB stores it.
    fn probe_query(&self, stream: &StreamId) -> String {
        // One second is the shortest wait that MySQL has.
        let select = if self.database.is_mariadb {
            "SET STATEMENT lock_wait_timeout = 1 FOR SELECT"
        } else {
            "SELECT /*+ SET_VAR(lock_wait_timeout = 1) */"
        };
        format!(
            "{select} 1 FROM {} LIMIT 0; SELECT DATA_LENGTH FROM information_schema.TABLES WHERE {} AND ENGINE = 'InnoDB'",
            quote::relation(stream),
            quote::is_table(stream)
        )
    }

    /// The condition for a table name that `table_filters` lets through.
    pub(crate) fn filter_condition(&self, name: &str) -> String {
        let filters = self
            .config
            .table_filters
            .iter()
            .filter(|filter| filter.database_name == self.config.database);
        let patterns: Vec<_> = filters
            .flat_map(|filter| &filter.table_name_patterns)
            .map(|pattern| format!("{name} LIKE {}", quote::text(pattern)))
            .collect();
        if patterns.is_empty() {
            "true".to_owned()
        } else {
            format!("({})", patterns.join(" OR "))
        }
    }

    /// Whether `table_filters` lets a table through. The server decides, so that its rules for `LIKE` apply.
    pub(crate) async fn filters_allow(&self, table: &str) -> Result<bool> {
        let sql = format!("SELECT {}", self.filter_condition(&quote::text(table)));
        Ok(self.database.query_one(&sql).await?.flag(0))
    }
}

impl Connector for MySql {
    const NAME: &'static str = "mysql";
    type Config = Config;
    type Server = Server;
    type Backend = OpenTable;
    type Log = Binlog;

    async fn connect(config: Config, settings: &Settings) -> Result<Self> {
        for filter in config
            .table_filters
            .iter()
            .filter(|filter| filter.database_name != config.database)
        {
            log::warn!(
                "The entry for `{}` in `table_filters` has no effect, because only `database` is read.",
                filter.database_name
            );
        }
        let mut params = Params::parse(config.jdbc_url_params.as_deref().unwrap_or_default())?;
        let has_booleans = params
            .take_flag("tinyInt1isBit")?
            .unwrap_or(!config.treat_tinyint1_as_integer);
        let private_columns = PrivateColumns::new(&config.hashing, settings)?;
        let queries = QueryStream::list(settings, Some(&config.database))?;
        let server = Server::new(&config, &mut params)?;
        params.finish();
        let database = Arc::new(Database::open(server, config.max_db_connections).await?);
        Ok(Self {
            config,
            settings: settings.clone(),
            database,
            has_booleans,
            private_columns,
            queries,
        })
    }

    /// The database's name, because the server's own id would change at every failover.
    fn identity(&self) -> &str {
        &self.config.database
    }

    fn pool(&self) -> &Pool<Server> {
        &self.database.pool
    }

    fn sync_method(&self) -> SyncMethod<'_> {
        match &self.config.replication_method {
            ReplicationMethod::Compare => SyncMethod::Compare,
            ReplicationMethod::Standard => SyncMethod::Cursor,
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
        let table = query::describe(&self.database, query, self.has_booleans, &self.private_columns).await?;
        Ok(table.common)
    }

    async fn probe(&self, stream: &StreamId) -> Readiness {
        let outcome = match self.query(stream) {
            Some(query) => self.describe_query(query).await.map(|_| Vec::new()),
            None => self.database.query(&self.probe_query(stream)).await,
        };
        match outcome {
            Ok(rows) => match rows.first().and_then(|row| row.number(0)) {
                Some(bytes) => Readiness::Early { bytes },
                None => Readiness::InTurn,
            },
            Err(error) if failure::number(&error) == Some(failure::LOCK_WAIT_TIMEOUT) => Readiness::Locked,
            Err(_) => Readiness::InTurn,
        }
    }

    fn code_if_quoting_data(error: &Error) -> Option<String> {
        failure::number_if_quoting_data(error).map(|number| format!("error {number}"))
    }

    async fn catalog(&self) -> Result<Vec<CatalogTable>> {
        let condition = self.filter_condition("TABLE_NAME");
        let mut found = Vec::new();
        for table in Table::list(
            &self.database,
            &self.config.database,
            &condition,
            self.has_booleans,
            &self.private_columns,
        )
        .await?
        {
            if self.settings.includes(&table.common.id) {
                let tracking = match self.config.cdc() {
                    Some(_) => cdc::tracking(&table),
                    None => ChangeTracking::NotApplicable,
                };
                found.push(CatalogTable::new(table.common, tracking));
            }
        }
        Ok(found)
    }

    async fn estimated_rows(&self) -> Result<HashMap<StreamId, u64>> {
        let schema = &self.config.database;
        let sql = format!(
            "SELECT TABLE_NAME, TABLE_ROWS FROM information_schema.TABLES WHERE TABLE_SCHEMA = {} AND {}",
            quote::text(schema),
            self.filter_condition("TABLE_NAME")
        );
        let mut estimates = HashMap::new();
        for row in self.database.query(&sql).await? {
            estimates.insert(StreamId::new(schema, &row.text(0)), row.number(1).unwrap_or(0));
        }
        Ok(estimates)
    }

    async fn problems(&self, tables: &[CatalogTable]) -> Result<Vec<Error>> {
        check::problems(self, tables).await
    }

    async fn denial(&self, stream: &StreamId) -> Result<Option<String>> {
        crate::denial::of(self, stream).await
    }

    async fn check_statement(&self, query: String) -> Result<()> {
        self.database.prepare(&query).await
    }

    async fn open(&self, configured: &ConfiguredStream, turn: &Turn) -> Result<OpenedTable<OpenTable>> {
        OpenTable::open(self, configured, turn).await
    }

    async fn open_log(self: Arc<Self>) -> Result<Binlog> {
        Binlog::open(self).await
    }

    fn inherited_state(saved: &Value) -> Option<Inherited> {
        let position = match Inherited::airbyte_type(saved)? {
            "cursor_based" => Inherited::cursor_in(saved),
            "primary_key" => None,
            _ => return None,
        };
        Some(position.unwrap_or(Inherited::Nothing {}))
    }

    async fn close(&self) {
        self.database.close().await;
    }
}
