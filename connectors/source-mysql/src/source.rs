//! The connector, as the protocol crate sees it.

use std::sync::Arc;

use serde_json::Value;
use tidemark_protocol::assets::Assets;
use tidemark_protocol::{ChangeLog, Error, Result, Settings, Source, Stream, StreamId, StreamWriter};
use tidemark_sql::jdbc::Params;
use tidemark_sql::read::{Inherited, OpenWriters, State, until_current};

use crate::config::Config;
use crate::connect::Server;
use crate::database::Database;
use crate::table::Table;
use crate::{cdc, check, quote};

pub(crate) struct MySql {
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) database: Arc<Database>,
    pub(crate) writers: OpenWriters,
    /// Whether `TINYINT(1)` is a boolean.
    pub(crate) has_booleans: bool,
}

impl MySql {
    /// The condition for a table name that `table_filters` lets through.
    pub(crate) fn passes_filters(&self, name: &str) -> String {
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

    /// The tables and views that the config lets through.
    pub(crate) async fn tables(&self) -> Result<Vec<Table>> {
        let mut tables = Table::list(
            &self.database,
            &self.config.database,
            &self.passes_filters("TABLE_NAME"),
            self.has_booleans,
        )
        .await?;
        tables.retain(|table| self.settings.includes(&table.shape.id));
        Ok(tables)
    }
}

impl Source for MySql {
    const NAME: &'static str = "mysql";
    type Config = Config;
    type State = State;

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
        let server = Server::new(&config, &mut params)?;
        params.finish();
        let database = Arc::new(Database::open(server, config.max_db_connections).await?);
        Ok(Self {
            config,
            settings: settings.clone(),
            database,
            writers: OpenWriters::default(),
            has_booleans,
        })
    }

    /// A server's own id would change at every failover.
    fn identity(&self) -> &str {
        &self.config.database
    }

    async fn check(&self) -> Vec<Error> {
        check::problems(self).await.unwrap_or_else(|error| vec![error])
    }

    async fn discover(&self) -> Result<Vec<Stream>> {
        let stream = |table: &Table| match self.config.cdc() {
            Some(_) => cdc::stream(table, self.config.check_privileges),
            None => table.shape.stream(self.config.check_privileges),
        };
        Ok(self.tables().await?.iter().filter_map(stream).collect())
    }

    async fn denial(&self, stream: &StreamId) -> Result<Option<String>> {
        crate::denial::of(self, stream).await
    }

    async fn read(&self, stream: &mut StreamWriter<State>) -> Result<()> {
        until_current(self, stream, None).await
    }

    fn assets(&self) -> Option<&impl Assets> {
        Some(self)
    }

    fn change_log(&self) -> Option<&impl ChangeLog<State>> {
        self.config.cdc().map(|_| self)
    }

    fn shrink_state(state: &mut State, max_hashes: usize) {
        state.shrink(max_hashes);
    }

    fn summarize(state: &State) -> Option<String> {
        Some(state.summary())
    }

    fn adopt_state(saved: &Value) -> Option<State> {
        let position = match Inherited::airbyte_type(saved)? {
            "cursor_based" => Inherited::cursor_in(saved),
            "primary_key" => None,
            _ => return None,
        };
        Some(State::Inherited(position.unwrap_or(Inherited::Nothing {})))
    }

    async fn close(&self) {
        self.database.close().await;
    }
}
