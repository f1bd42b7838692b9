//! The connector's settings. Doc comments here are the descriptions in Airbyte's form.

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_postgres::ConnectionConfig;
use tidemark_sql::RowIndexConfig;
use tidemark_sql::cdc;
use tidemark_table::HashKeyConfig;

#[derive(Deserialize, JsonSchema)]
#[schemars(title = "Postgres source")]
pub(crate) struct Config {
    #[serde(flatten)]
    pub(crate) connection: ConnectionConfig,
    /// The schemas to read, with case as stored. An empty list means all of them.
    #[serde(default = "public_schema")]
    #[schemars(title = "Schemas", extend("group" = "db", "always_show" = true))]
    pub(crate) schemas: Vec<String>,
    /// How an incremental sync finds the rows that changed.
    #[serde(default)]
    #[schemars(
        title = "Update method",
        extend("group" = "advanced", "always_show" = true, "display_type" = "radio")
    )]
    pub(crate) replication_method: ReplicationMethod,
    #[serde(flatten)]
    pub(crate) row_index: RowIndexConfig,
    #[serde(flatten)]
    pub(crate) hashing: HashKeyConfig,
    /// The most connections to run queries on at once. The default is 4. Change data capture reads the log on one more.
    #[schemars(title = "Maximum connections", range(min = 1), extend("group" = "advanced"))]
    pub(crate) max_db_connections: Option<u16>,
    /// Offer only the tables and columns that the role may read.
    #[serde(default = "enabled")]
    #[schemars(title = "Check privileges", extend("group" = "advanced"))]
    pub(crate) check_privileges: bool,
    /// Microsoft Entra login, which is not supported.
    #[serde(default)]
    #[schemars(title = "Entra login", extend("group" = "advanced", "airbyte_hidden" = true))]
    pub(crate) entra_service_principal_auth: bool,
    #[serde(flatten)]
    #[expect(dead_code)]
    ignored: Ignored,
}

// Keys of Airbyte's connector that are accepted, so that its configs work unchanged.
#[derive(Deserialize, JsonSchema)]
#[expect(dead_code)]
struct Ignored {
    /// Has no effect.
    #[schemars(title = "Entra tenant", extend("group" = "advanced", "airbyte_hidden" = true, "no_effect" = true))]
    entra_tenant_id: Option<String>,
    /// Has no effect.
    #[schemars(title = "Entra client", extend("group" = "advanced", "airbyte_hidden" = true, "no_effect" = true))]
    entra_client_id: Option<String>,
    /// Has no effect.
    #[schemars(
        title = "Checkpoint interval",
        extend("group" = "advanced", "airbyte_hidden" = true, "no_effect" = true)
    )]
    checkpoint_target_interval_seconds: Option<i64>,
}

impl Config {
    pub(crate) fn cdc(&self) -> Option<&Cdc> {
        if let ReplicationMethod::Cdc(cdc) = &self.replication_method {
            Some(cdc)
        } else {
            None
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(tag = "method")]
pub(crate) enum ReplicationMethod {
    /// Compare each table with what was delivered. Finds created, updated and deleted rows, and needs only a key and SELECT.
    #[default]
    #[schemars(title = "Compare")]
    Compare,
    /// Follow a column that rises when a row changes, such as updated_at.
    #[schemars(title = "Cursor column")]
    Standard,
    /// Follow the transaction id that Postgres keeps in every row. Needs no cursor column.
    #[schemars(title = "Xmin system column")]
    Xmin,
    /// Follow the write-ahead log, which also shows deletes. Needs a logical replication slot and a publication.
    #[serde(rename = "CDC")]
    #[schemars(title = "Change data capture")]
    Cdc(Box<Cdc>),
}

#[derive(Clone, Deserialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct Cdc {
    /// A logical slot with the plugin pgoutput, which nothing else reads.
    #[schemars(title = "Replication slot")]
    pub(crate) replication_slot: String,
    /// The publication that holds the tables.
    #[schemars(title = "Publication")]
    pub(crate) publication: String,
    #[serde(flatten)]
    pub(crate) options: cdc::CdcOptions,
    /// Has no effect.
    #[serde(rename = "plugin")]
    #[schemars(title = "Plugin", extend("airbyte_hidden" = true, "no_effect" = true))]
    _plugin: Option<String>,
    /// Has no effect.
    #[serde(rename = "queue_size")]
    #[schemars(title = "Queue size", extend("airbyte_hidden" = true, "no_effect" = true))]
    _queue_size: Option<i64>,
    /// Has no effect.
    #[serde(rename = "heartbeat_action_query")]
    #[schemars(title = "Heartbeat query", extend("airbyte_hidden" = true, "no_effect" = true))]
    _heartbeat: Option<String>,
    /// Has no effect.
    #[serde(rename = "lsn_commit_behaviour")]
    #[schemars(title = "LSN commit behaviour", extend("airbyte_hidden" = true, "no_effect" = true))]
    _commit_behaviour: Option<String>,
    /// Has no effect.
    #[serde(rename = "debezium_shutdown_timeout_seconds")]
    #[schemars(title = "Shutdown timeout", extend("airbyte_hidden" = true, "no_effect" = true))]
    _shutdown_timeout: Option<i64>,
}

fn public_schema() -> Vec<String> {
    vec!["public".into()]
}

fn enabled() -> bool {
    true
}
