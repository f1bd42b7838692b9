//! The keys of a connection. Doc comments here are the descriptions in Airbyte's form.

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_aws::Authentication;
use tidemark_net::Certificates;
use tidemark_net::tunnel::TunnelMethod;
use tidemark_protocol::Secret;

#[derive(Deserialize, JsonSchema)]
pub struct ConnectionConfig {
    /// The name or address of the database server.
    #[schemars(title = "Host", extend("group" = "db"))]
    pub host: String,
    /// The port of the database server.
    #[serde(default = "postgres_port")]
    #[schemars(title = "Port", range(min = 1), extend("group" = "db", "always_show" = true))]
    pub(crate) port: u16,
    /// The database to read.
    #[schemars(title = "Database", extend("group" = "db"))]
    pub database: String,
    /// The role to log in as. It needs only to read.
    #[schemars(title = "Username", extend("group" = "db"))]
    pub username: String,
    /// The password of that role.
    #[schemars(title = "Password", extend("group" = "db", "always_show" = true))]
    pub(crate) password: Option<Secret>,
    /// Whether to log in with the password, or with AWS IAM.
    #[serde(default)]
    #[schemars(title = "Authentication", extend("group" = "security"))]
    pub(crate) authentication: Authentication,
    /// Whether to encrypt the connection and verify the server. The default is prefer.
    #[schemars(title = "SSL mode", extend("group" = "security", "always_show" = true))]
    pub(crate) ssl_mode: Option<SslMode>,
    /// Whether to reach the database through an SSH server, and how to log in to it.
    #[serde(default)]
    #[schemars(title = "SSH tunnel", extend("group" = "security", "always_show" = true))]
    pub(crate) tunnel_method: TunnelMethod,
    /// Pairs of key=value joined by &. These take effect: connectTimeout, loginTimeout, socketTimeout,
    /// ApplicationName, options, currentSchema, ssl, sslmode, sslrootcert, sslcert, sslkey and sslpassword.
    /// currentSchema is the search path that filters see, and does not choose the streams.
    #[schemars(
        title = "JDBC URL parameters",
        extend("group" = "advanced", "examples" = ["connectTimeout=10&options=-c statement_timeout=0"])
    )]
    pub(crate) jdbc_url_params: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "mode", rename_all = "kebab-case")]
pub(crate) enum SslMode {
    /// Encrypt if the server can. The server is not verified.
    #[schemars(title = "prefer")]
    Prefer,
    /// Never encrypt.
    #[schemars(title = "disable")]
    Disable,
    /// Encrypt only if the server insists. The server is not verified.
    #[schemars(title = "allow")]
    Allow,
    /// Always encrypt. The server is verified only if a CA certificate is given.
    #[schemars(title = "require")]
    Require(Certificates),
    /// Always encrypt, and check that the given CA signed the server's certificate.
    #[schemars(title = "verify-ca")]
    VerifyCa(Certificates),
    /// Always encrypt, and check both who signed the server's certificate and that it names the host.
    #[schemars(title = "verify-full")]
    VerifyFull(Certificates),
}

fn postgres_port() -> u16 {
    5432
}
