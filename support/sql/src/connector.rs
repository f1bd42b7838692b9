//! The trait that a connector implements for its database as a whole. The traits for one table are in
//! [`backend`](crate::backend).

use std::collections::HashMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidemark_protocol::assets::Assets;
use tidemark_protocol::{ConfiguredStream, Error, Readiness, Result, Settings, Stream, StreamId, Turn};
use tidemark_table::cursor::Inherited;
use tidemark_table::{PrivateColumns, QueryStream, Table};

use crate::backend::{Backend, OpenedTable};
use crate::cdc::{CdcOptions, Log};
use crate::pool::{Connect, Pool};
use crate::{CatalogTable, RowIndexConfig};

/// How incremental streams find the rows that changed. The config's `replication_method` picks it.
#[derive(Clone, Copy)]
pub enum SyncMethod<'a> {
    /// By comparing the table with what was delivered, unless the catalog names a column as the cursor.
    Compare,
    /// By a column that the catalog names.
    Cursor,
    /// By a value that the server keeps in every row. See [`Backend::read_by_system_cursor`].
    SystemCursor,
    /// From the server's log of changes.
    Log(&'a CdcOptions),
}

/// A SQL database. Pass `SqlSource<Self>` to [`tidemark_protocol::run`].
pub trait Connector: Assets + Sized + Send + Sync + 'static {
    /// The connector's name without `source-`.
    const NAME: &'static str;

    /// The connector's own settings.
    type Config: DeserializeOwned + JsonSchema + Send;
    /// What the pool logs in to.
    type Server: Connect;
    /// A table that is being read.
    type Backend: Backend;
    /// The server's log of changes, or [`NoLog`](crate::cdc::NoLog).
    type Log: Log<Backend = Self::Backend>;

    /// Logs in, and looks up the facts about the server that hold for the whole run.
    fn connect(config: Self::Config, settings: &Settings) -> impl Future<Output = Result<Self>> + Send;

    /// See [`Source::identity`](tidemark_protocol::Source::identity).
    fn identity(&self) -> &str;

    /// The run's connections.
    fn pool(&self) -> &Pool<Self::Server>;

    /// The method that the config asks for.
    fn sync_method(&self) -> SyncMethod<'_>;

    /// The config's settings for row indexes. With `None`, the indexes are kept in the state.
    fn row_index(&self) -> Option<&RowIndexConfig> {
        None
    }

    /// Whether `discover` leaves out the columns that the login may not read.
    fn offers_only_readable(&self) -> bool;

    /// The config's column lists. The connector [applies](PrivateColumns::apply) them to each table that it
    /// describes.
    fn private_columns(&self) -> &PrivateColumns;

    /// The config's queries. [`open`](Self::open) takes their streams too.
    fn queries(&self) -> &[QueryStream];

    /// Has the server check that a query is one SELECT, and describe its result.
    fn describe_query(&self, query: &QueryStream) -> impl Future<Output = Result<Table>> + Send;

    /// Says whether a read of a table or a query would wait for a lock. Any other failure is left to the read.
    /// Only a table that stores its own rows is [`Early`](Readiness::Early), whatever its size.
    fn probe(&self, stream: &StreamId) -> impl Future<Output = Readiness> + Send;

    /// The server's code for an error whose message may quote a stored value.
    fn code_if_quoting_data(error: &Error) -> Option<String>;

    /// The tables and views that the config lets through.
    fn catalog(&self) -> impl Future<Output = Result<Vec<CatalogTable>>> + Send;

    /// Adds to the discovered streams what only this database knows, such as which are partitions of others.
    fn annotate(&self, _streams: &mut [Stream]) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// About how many rows each table has, by the server's statistics. A table that is left out counts as
    /// small.
    fn estimated_rows(&self) -> impl Future<Output = Result<HashMap<StreamId, u64>>> + Send {
        async { Ok(HashMap::new()) }
    }

    /// Lists the privileges and server settings that are missing. `tables` is the [`catalog`](Self::catalog).
    fn problems(&self, tables: &[CatalogTable]) -> impl Future<Output = Result<Vec<Error>>> + Send;

    /// See [`Source::denial`](tidemark_protocol::Source::denial).
    fn denial(&self, _stream: &StreamId) -> impl Future<Output = Result<Option<String>>> + Send {
        async { Ok(None) }
    }

    /// Has the server check a query that returns no rows. It must fail if the text is more than one
    /// statement.
    fn check_statement(&self, query: String) -> impl Future<Output = Result<()>> + Send;

    /// Opens a stream's table, or says why it cannot be read. Until `turn` has come, the table's queries must
    /// not keep a connection while they wait for the stream.
    fn open(
        &self,
        configured: &ConfiguredStream,
        turn: &Turn,
    ) -> impl Future<Output = Result<OpenedTable<Self::Backend>>> + Send;

    /// Opens the log, and records the position that this run reads up to. Called only for
    /// [`SyncMethod::Log`].
    fn open_log(self: Arc<Self>) -> impl Future<Output = Result<Self::Log>> + Send {
        async { Err(Error::system("This source has no log to follow")) }
    }

    /// Parses a stream's state as Airbyte's connector for this database saves it. `None` if it has another
    /// format.
    fn inherited_state(_saved: &Value) -> Option<Inherited<<Self::Backend as Backend>::InheritedPosition>> {
        None
    }

    /// Ends the queries that an abandoned read left running, and logs out.
    fn close(&self) -> impl Future<Output = ()> + Send;
}
