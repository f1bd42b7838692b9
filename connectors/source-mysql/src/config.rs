//! The connector's settings. Doc comments here are the descriptions in Airbyte's form.

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_aws::Authentication;
use tidemark_net::Certificates;
use tidemark_net::tunnel::TunnelMethod;
use tidemark_protocol::Secret;
use tidemark_sql::RowIndexConfig;
use tidemark_sql::cdc;
use tidemark_table::HashKeyConfig;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Config {
    /// The name or address of the database server.
    #[schemars(title = "Host", extend("group" = "db"))]
    pub(crate) host: String,
    /// The port of the database server.
    #[serde(default = "mysql_port")]
    #[schemars(title = "Port", range(min = 1), extend("group" = "db", "always_show" = true))]
    pub(crate) port: u16,
    /// The database to read.
    #[schemars(title = "Database", extend("group" = "db"))]
    pub(crate) database: String,
    /// The user to log in as. It needs SELECT, and PROCESS to see open transactions.
    #[schemars(title = "Username", extend("group" = "db"))]
    pub(crate) username: String,
    /// The password of that user.
    #[schemars(title = "Password", extend("group" = "db", "always_show" = true))]
    pub(crate) password: Option<Secret>,
    /// Discover only the tables whose names match.
    #[serde(default)]
    #[schemars(title = "Table filters", extend("group" = "db"))]
    pub(crate) table_filters: Vec<TableFilter>,
    /// Whether to log in with the password, or with AWS IAM.
    #[serde(default)]
    #[schemars(title = "Authentication", extend("group" = "security"))]
    pub(crate) authentication: Authentication,
    /// Whether to encrypt the connection and verify the server. The default is required.
    #[schemars(title = "SSL mode", extend("group" = "security", "always_show" = true))]
    pub(crate) ssl_mode: Option<SslMode>,
    /// Whether to reach the database through an SSH server, and how to log in to it.
    #[serde(default)]
    #[schemars(title = "SSH tunnel", extend("group" = "security", "always_show" = true))]
    pub(crate) tunnel_method: TunnelMethod,
    /// How an incremental sync finds the rows that changed.
    #[serde(default)]
    #[schemars(title = "Update method", extend("group" = "advanced", "always_show" = true, "display_type" = "radio"))]
    pub(crate) replication_method: ReplicationMethod,
    #[serde(flatten)]
    pub(crate) row_index: RowIndexConfig,
    #[serde(flatten)]
    pub(crate) hashing: HashKeyConfig,
    /// Pairs of key=value joined by &. These take effect: connectTimeout, socketTimeout, sslMode,
    /// sessionVariables and tinyInt1isBit, which overrides `treat_tinyint1_as_integer`.
    #[schemars(title = "JDBC URL parameters", extend("group" = "advanced", "examples" = ["connectTimeout=10000"]))]
    pub(crate) jdbc_url_params: Option<String>,
    /// Send TINYINT(1) and BOOLEAN columns as the numbers that they hold. If off, any number but 0 is true.
    #[serde(default = "enabled")]
    #[schemars(title = "Treat TINYINT(1) as an integer", extend("group" = "advanced"))]
    pub(crate) treat_tinyint1_as_integer: bool,
    /// The most connections to run queries on at once. The default is 4. Change data capture reads the log on one more.
    #[schemars(title = "Maximum connections", range(min = 1), extend("group" = "advanced"))]
    pub(crate) max_db_connections: Option<u16>,
    /// Offer only the tables and columns that the user may read.
    #[serde(default = "enabled")]
    #[schemars(title = "Check privileges", extend("group" = "advanced"))]
    pub(crate) check_privileges: bool,
    /// Has no effect.
    #[serde(rename = "concurrency")]
    #[schemars(title = "Concurrency", extend("group" = "advanced", "airbyte_hidden" = true, "no_effect" = true))]
    _concurrency: Option<i64>,
    /// Has no effect.
    #[serde(rename = "checkpoint_target_interval_seconds")]
    #[schemars(title = "Checkpoint interval", extend("group" = "advanced", "airbyte_hidden" = true, "no_effect" = true))]
    _checkpoint_interval: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct TableFilter {
    /// The database that the patterns apply to.
    #[schemars(title = "Database")]
    pub(crate) database_name: String,
    /// Patterns for LIKE, such as `order%`.
    #[schemars(title = "Table name patterns")]
    pub(crate) table_name_patterns: Vec<String>,
}

impl Config {
    pub(crate) fn cdc(&self) -> Option<&Cdc> {
        match &self.replication_method {
            ReplicationMethod::Cdc(cdc) => Some(cdc),
            ReplicationMethod::Compare | ReplicationMethod::Standard => None,
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(tag = "method", rename_all = "UPPERCASE")]
pub(crate) enum ReplicationMethod {
    /// Compare each table with what was delivered. Finds created, updated and deleted rows, and needs only a key and SELECT.
    #[default]
    #[serde(rename = "Compare")]
    #[schemars(title = "Compare")]
    Compare,
    /// Follow a column that rises when a row changes, such as updated_at.
    #[schemars(title = "Cursor column")]
    Standard,
    /// Follow the binary log, which also shows deletes. Needs REPLICATION SLAVE and REPLICATION CLIENT.
    #[schemars(title = "Change data capture")]
    Cdc(Cdc),
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct Cdc {
    #[serde(flatten)]
    pub(crate) options: cdc::CdcOptions,
    /// Has no effect.
    #[serde(rename = "server_timezone")]
    #[schemars(title = "Server time zone", extend("airbyte_hidden" = true, "no_effect" = true))]
    _server_timezone: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "mode", rename_all = "snake_case")]
pub(crate) enum SslMode {
    /// Always encrypt. The server is verified only if a CA certificate is given.
    #[schemars(title = "required")]
    Required(Certificates),
    /// Encrypt if the server can. The server is not verified.
    #[schemars(title = "preferred")]
    Preferred,
    /// Never encrypt.
    #[schemars(title = "disabled")]
    Disabled,
    /// Always encrypt, and check that the given CA signed the server's certificate.
    #[schemars(title = "verify_ca")]
    VerifyCa(Certificates),
    /// Always encrypt, and check both who signed the server's certificate and that it names the host.
    #[schemars(title = "verify_identity")]
    VerifyIdentity(Certificates),
}

fn mysql_port() -> u16 {
    3306
}

fn enabled() -> bool {
    true
}
