//! Opens connections to the database: directly or through SSH, with or without TLS.

mod activity;
mod connection;
mod login;
mod replication;
mod results;

use std::sync::Arc;
use std::time::Duration;

use mysql_common::constants::{CapabilityFlags, Command};
use tidemark_aws::Signer;
use tidemark_net::Certificates;
use tidemark_net::jdbc::{self, Params};
use tidemark_net::network;
use tidemark_net::socket::TlsOptions;
use tidemark_net::tunnel::Tunnel;
use tidemark_protocol::{Error, Malformed, Result, Secret};
use tidemark_sql::pool::Connect;

pub(crate) use self::connection::{Connection, ServerError, serialized};
pub(crate) use self::replication::Replication;
pub(crate) use self::results::{NextRow, Reply, Row, Stop, next_value};
use crate::config::{Config, SslMode};
use crate::quote;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// The settings of every session. Each statement is a read-only transaction of its own, which sees all that
/// was committed before it. No server default may change how a value is printed, cut a result short, or
/// disconnect a slow reader.
const SESSION_SETTINGS: &str = "SET NAMES utf8mb4; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, \
    READ ONLY; SET SESSION time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES', autocommit = 1, \
    sql_auto_is_null = 0, sql_select_limit = 18446744073709551615, sql_big_selects = 1, \
    net_write_timeout = 86400";

const SESSION_CAPABILITIES: CapabilityFlags = CapabilityFlags::CLIENT_CONNECT_WITH_DB
    .union(CapabilityFlags::CLIENT_TRANSACTIONS)
    .union(CapabilityFlags::CLIENT_MULTI_STATEMENTS)
    .union(CapabilityFlags::CLIENT_MULTI_RESULTS);

/// From the weakest to the strictest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum TlsMode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

const MODES: [(&str, TlsMode); 5] = [
    ("disabled", TlsMode::Disabled),
    ("preferred", TlsMode::Preferred),
    ("required", TlsMode::Required),
    ("verify_ca", TlsMode::VerifyCa),
    ("verify_identity", TlsMode::VerifyIdentity),
];

/// Everything needed to connect, checked once.
pub(crate) struct Server {
    host: String,
    port: u16,
    database: String,
    username: String,
    password: Secret,
    /// Set for an IAM login, which needs no password.
    signer: Option<Signer>,
    tls_mode: TlsMode,
    trust: TlsOptions,
    tunnel: Option<Tunnel>,
    connect_timeout: Duration,
    /// The statements that set the user's `sessionVariables`.
    variables: Vec<String>,
    /// How long the server may stay silent while a reply is awaited.
    socket_timeout: Option<Duration>,
}

impl Server {
    /// Checks the config, without connecting.
    pub(crate) fn new(config: &Config, params: &mut Params) -> Result<Self> {
        let host = network::bare_host(&config.host, "host")?;
        // A NUL would end the value early, and the rest would be read as the next part of the login.
        for (key, value) in [("database", &config.database), ("username", &config.username)] {
            if value.contains('\0') {
                return Err(Error::config(format!("{key} holds a NUL character. Remove it.")));
            }
        }
        let unlimited_if_zero = |limit: Duration| Some(limit).filter(|limit| !limit.is_zero());
        let connect_timeout = params
            .take_millis("connectTimeout")?
            .map_or(Some(CONNECT_TIMEOUT), unlimited_if_zero);
        let (mut tls_mode, trust) = tls_settings(config.ssl_mode.as_ref(), params)?;
        let signer = config.authentication.signer(host)?;
        if signer.is_some() {
            tls_mode = for_iam_login(tls_mode)?;
        }
        Ok(Self {
            host: host.to_owned(),
            port: config.port,
            database: config.database.clone(),
            username: config.username.clone(),
            tls_mode,
            signer,
            password: config.password.clone().unwrap_or_else(|| String::new().into()),
            trust,
            tunnel: Tunnel::new(&config.tunnel_method, host, config.port)?,
            connect_timeout: connect_timeout.unwrap_or(Duration::MAX),
            variables: session_variables(params)?,
            socket_timeout: params.take_millis("socketTimeout")?.and_then(unlimited_if_zero),
        })
    }

    /// The password for one login. With IAM that is a new token each time, since a token lasts only 15 minutes.
    async fn password(&self) -> Result<Secret> {
        match &self.signer {
            Some(signer) => signer.database_token(&self.host, self.port, &self.username).await,
            None => Ok(self.password.clone()),
        }
    }

    /// Adds the server's address to an error.
    fn locate(&self, error: Error) -> Error {
        let route = if self.tunnel.is_some() {
            ", through the SSH tunnel"
        } else {
            ""
        };
        error.context(format!("MySQL at {}:{}{route}", self.host, self.port))
    }

    async fn within_connect_timeout<T>(&self, log_in: impl Future<Output = Result<T>>) -> Result<T> {
        match tokio::time::timeout(self.connect_timeout, log_in).await {
            Ok(outcome) => outcome.map_err(|error| self.locate(error)),
            Err(_) => Err(self.locate(network::timed_out(self.connect_timeout))),
        }
    }

    /// Logs in, and applies the settings.
    async fn open_session(&self) -> Result<Connection> {
        let variables: String = self
            .variables
            .iter()
            .map(|statement| format!("{statement}; "))
            .collect();
        let sql = format!("{variables}{SESSION_SETTINGS}; SELECT CONNECTION_ID()");
        let open = async {
            let mut connection = self.log_in(SESSION_CAPABILITIES).await?;
            let rows = connection.query(&sql).await??;
            connection.id = rows.last().and_then(|row| row.number(0)).ok_or(Malformed)?;
            Ok(connection)
        };
        self.within_connect_timeout(open).await
    }
}

impl Connect for Server {
    type Connection = Connection;

    async fn connect(self: &Arc<Self>) -> Result<Connection> {
        self.open_session().await
    }

    async fn ping(connection: &mut Connection) -> bool {
        connection.request(Command::COM_PING, &[]).await.is_ok()
            && matches!(connection.next().await, Ok(Ok(_)))
    }

    /// Matches the session by id or by marker. Neither is enough: only the first of several statements has
    /// the marker, and a proxy may give out ids of its own.
    fn session(connection: &Connection, marker: &str) -> String {
        format!(
            "ID = {} OR LOCATE({}, INFO) = 1",
            connection.id,
            quote::text(marker)
        )
    }
}

/// RDS asks for the token as it is, by the plugin `mysql_clear_password`.
fn for_iam_login(mode: TlsMode) -> Result<TlsMode> {
    match mode {
        TlsMode::Disabled => Err(Error::config(
            "An IAM login sends its token as it is, so it needs TLS. Remove the ssl_mode disabled.",
        )),
        TlsMode::Preferred => Ok(TlsMode::Required),
        _ => Ok(mode),
    }
}

/// The stricter of `ssl_mode` and the parameter `sslMode` wins.
fn tls_settings(ssl_mode: Option<&SslMode>, params: &mut Params) -> Result<(TlsMode, TlsOptions)> {
    let none = Certificates::default();
    let (configured, certificates) = match ssl_mode {
        None => (None, &none),
        Some(SslMode::Disabled) => (Some("disabled"), &none),
        Some(SslMode::Preferred) => (Some("preferred"), &none),
        Some(SslMode::Required(certificates)) => (Some("required"), certificates),
        Some(SslMode::VerifyCa(certificates)) => (Some("verify_ca"), certificates),
        Some(SslMode::VerifyIdentity(certificates)) => (Some("verify_identity"), certificates),
    };
    let rank = |name: &str| {
        MODES
            .iter()
            .position(|(known, _)| known.eq_ignore_ascii_case(name))
    };
    let expected = "DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY";
    let asked = params
        .take("sslMode")
        .map(|name| rank(&name).ok_or_else(|| jdbc::invalid("sslMode", expected)))
        .transpose()?;
    let mut mode = configured
        .and_then(rank)
        .max(asked)
        .map_or(TlsMode::Required, |rank| MODES[rank].1);
    let authorities = certificates
        .authority(params)?
        .map(|authority| authority.authorities())
        .transpose()?;
    if authorities.is_some() {
        if matches!(mode, TlsMode::Required) {
            mode = TlsMode::VerifyCa;
        }
    } else if matches!(mode, TlsMode::VerifyCa) {
        return Err(Error::config(
            "The ssl_mode verify_ca needs a ca_certificate, since anyone can get a certificate from a \
             public authority. Set it, or use verify_identity.",
        ));
    }
    let identity = certificates.identity(params)?;
    let checks_name = matches!(mode, TlsMode::VerifyIdentity);
    let checks_authority = checks_name || matches!(mode, TlsMode::VerifyCa);
    Ok((
        mode,
        TlsOptions {
            checks_authority,
            checks_name,
            authorities,
            identity,
        },
    ))
}

/// Turns `sessionVariables=a=1,b='x,y'` into statements.
fn session_variables(params: &mut Params) -> Result<Vec<String>> {
    let statement = |pair: &str| {
        let expected = || jdbc::invalid("sessionVariables", "name=value pairs joined by commas");
        let (name, value) = pair.split_once('=').ok_or_else(expected)?;
        let name = name.trim().trim_start_matches("@@").to_lowercase();
        let name = name.strip_prefix("session.").unwrap_or(&name);
        if SESSION_SETTINGS.contains(&format!(" {name} = ")) {
            log::warn!(
                "jdbc_url_params: {name} in sessionVariables has no effect, \
                 because the connector sets it itself."
            );
            return Ok(None);
        }
        let value = match value.trim() {
            default if default.eq_ignore_ascii_case("DEFAULT") => default.to_owned(),
            value => quote::number(value.trim_matches('\'')),
        };
        Ok(Some(format!("SET SESSION {} = {value}", quote::name(name))))
    };
    let mut is_quoted = false;
    let is_separator = |character: char| {
        is_quoted ^= character == '\'';
        !is_quoted && matches!(character, ',' | ';')
    };
    let text = params.take("sessionVariables").unwrap_or_default();
    text.split(is_separator)
        .filter(|pair| !pair.trim().is_empty())
        .filter_map(|pair| statement(pair).transpose())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn session_variables_are_taken_as_jdbc_users_write_them() {
        let text = "sessionVariables=@@a=0,b='x=off,y=on';c=DEFAULT,sql_mode='A,B',time_zone='+02:00'";
        let statements = session_variables(&mut Params::parse(text).unwrap()).unwrap();
        assert_eq!(
            statements.join("; "),
            "SET SESSION `a` = 0; SET SESSION `b` = 'x=off,y=on'; SET SESSION `c` = DEFAULT"
        );
    }
}
