//! Opens connections to the database: directly or through SSH, with or without TLS.

mod activity;
mod describe;
mod handover;
mod login;
mod replication;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, MySqlConnection, Row};
use tidemark_aws::Signer;
use tidemark_net::Certificates;
use tidemark_net::jdbc::{self, Params};
use tidemark_net::network;
use tidemark_net::socket::TlsOptions;
use tidemark_net::tls::{self, Identity};
use tidemark_net::tunnel::Tunnel;
use tidemark_protocol::{Error, Result, Secret};
use tidemark_sql::pool::Connect;

pub(crate) use self::replication::{Replication, ServerError, serialized};
use crate::config::{Config, SslMode};
use crate::{failure, quote};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// The settings of every session. Each statement is a read-only transaction of its own, which sees all that
/// was committed before it. No server default may change how a value is printed, cut a result short, or
/// disconnect a slow reader.
const SESSION_SETTINGS: &str = "SET NAMES utf8mb4; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, \
    READ ONLY; SET SESSION time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES', autocommit = 1, \
    sql_auto_is_null = 0, sql_select_limit = 18446744073709551615, sql_big_selects = 1, \
    net_write_timeout = 86400";

/// From the weakest to the strictest.
const MODES: [(&str, MySqlSslMode); 5] = [
    ("disabled", MySqlSslMode::Disabled),
    ("preferred", MySqlSslMode::Preferred),
    ("required", MySqlSslMode::Required),
    ("verify_ca", MySqlSslMode::VerifyCa),
    ("verify_identity", MySqlSslMode::VerifyIdentity),
];

/// An open connection.
pub(crate) struct Session {
    pub(crate) driver: MySqlConnection,
    /// The connection's id in the server's process list.
    id: u64,
}

/// Everything needed to connect, checked once.
pub(crate) struct Server {
    options: MySqlConnectOptions,
    /// A copy of the password in `options`, which has no getter for it.
    password: Secret,
    /// Set for an IAM login, which needs no password.
    signer: Option<Signer>,
    trust: TlsOptions,
    /// Set once sqlx has refused the server's certificate. Later logins then go through `handover`.
    driver_refused: AtomicBool,
    tunnel: Option<Tunnel>,
    connect_timeout: Duration,
    /// The statements that set the user's `sessionVariables`.
    variables: Vec<String>,
    /// How long the server may stay silent while a reply is awaited.
    socket_timeout: Option<Duration>,
}

impl Server {
    /// Checks the config, without connecting. Call it before anything that looks up a host name.
    pub(crate) fn new(config: &Config, params: &mut Params) -> Result<Self> {
        let host = network::bare_host(&config.host, "host")?;
        let mut options = MySqlConnectOptions::new()
            .host(host)
            .port(config.port)
            .database(&config.database)
            .username(&config.username)
            .pipes_as_concat(false)
            .no_engine_substitution(false)
            .timezone(None)
            .set_names(false)
            .statement_cache_capacity(0)
            .disable_statement_logging();
        if let Some(password) = &config.password {
            options = options.password(password.expose());
        }
        let unlimited_if_zero = |limit: Duration| Some(limit).filter(|limit| !limit.is_zero());
        let connect_timeout = params
            .take_millis("connectTimeout")?
            .map_or(Some(CONNECT_TIMEOUT), unlimited_if_zero);
        let (mut options, trust) = with_tls(options, config.ssl_mode.as_ref(), params)?;
        let signer = config.authentication.signer(host)?;
        if signer.is_some() {
            options = for_iam_login(options)?;
        }
        Ok(Self {
            options,
            signer,
            password: config.password.clone().unwrap_or_else(|| String::new().into()),
            trust,
            driver_refused: AtomicBool::new(false),
            tunnel: Tunnel::new(&config.tunnel_method, host, config.port)?,
            connect_timeout: connect_timeout.unwrap_or(Duration::MAX),
            variables: session_variables(params)?,
            socket_timeout: params.take_millis("socketTimeout")?.and_then(unlimited_if_zero),
        })
    }

    /// The password for one login. With IAM that is a new token each time, since a token lasts only 15 minutes.
    async fn password(&self) -> Result<Secret> {
        let options = &self.options;
        match &self.signer {
            Some(signer) => {
                signer
                    .database_token(options.get_host(), options.get_port(), options.get_username())
                    .await
            }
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
        error.context(format!(
            "MySQL at {}:{}{route}",
            self.options.get_host(),
            self.options.get_port()
        ))
    }

    /// The outer error is the tunnel's, or a timeout.
    async fn attempt(&self) -> Result<sqlx::Result<Session>> {
        if !self.driver_refused.load(Ordering::Relaxed) {
            match self.attempt_with_driver().await? {
                Err(sqlx::Error::Io(error))
                    if tls::is_old_certificate(&error) && !self.trust.checks_authority =>
                {
                    self.driver_refused.store(true, Ordering::Relaxed);
                }
                outcome => return Ok(outcome),
            }
        }
        let log_in = async {
            match self.log_in_for_driver().await? {
                Ok(driver) => Ok(self.set_up(driver).await),
                Err(error) => Ok(Err(error)),
            }
        };
        self.within_connect_timeout(log_in).await
    }

    async fn within_connect_timeout<T>(&self, log_in: impl Future<Output = Result<T>>) -> Result<T> {
        match tokio::time::timeout(self.connect_timeout, log_in).await {
            Ok(outcome) => outcome.map_err(|error| self.locate(error)),
            Err(_) => Err(self.locate(network::timed_out(self.connect_timeout))),
        }
    }

    async fn set_up(&self, mut driver: MySqlConnection) -> sqlx::Result<Session> {
        let variables: String = self
            .variables
            .iter()
            .map(|statement| format!("{statement}; "))
            .collect();
        let sql = format!("{variables}{SESSION_SETTINGS}; SELECT CONNECTION_ID()");
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut driver).await?;
        let id = rows
            .last()
            .ok_or(sqlx::Error::RowNotFound)?
            .try_get_unchecked(0)?;
        Ok(Session { driver, id })
    }

    async fn attempt_with_driver(&self) -> Result<sqlx::Result<Session>> {
        let mut options = self.options.clone();
        if self.signer.is_some() {
            options = options.password(self.password().await?.expose());
        }
        let host = self.options.get_host();
        if let Some(tunnel) = &self.tunnel {
            let entrance = tunnel.open(self.connect_timeout).await?;
            options = options
                .host(&entrance.ip().to_string())
                .port(entrance.port())
                .tls_sni_servername(host);
        }
        let log_in = async { self.set_up(options.connect().await?).await };
        self.within_connect_timeout(async { Ok(log_in.await) }).await
    }
}

impl Connect for Server {
    type Connection = Session;

    async fn connect(self: &Arc<Self>) -> Result<Session> {
        self.attempt()
            .await?
            .map_err(|error| self.locate(failure::classify_connect(error)))
    }

    async fn ping(session: &mut Session) -> bool {
        session.driver.ping().await.is_ok()
    }

    /// Matches the session by id or by marker. Neither is enough: only the first of several statements has
    /// the marker, and a proxy may give out ids of its own.
    fn session(session: &Session, marker: &str) -> String {
        format!("ID = {} OR LOCATE({}, INFO) = 1", session.id, quote::text(marker))
    }
}

/// RDS asks for the token as it is, by the plugin `mysql_clear_password`.
fn for_iam_login(options: MySqlConnectOptions) -> Result<MySqlConnectOptions> {
    let options = options.enable_cleartext_plugin(true);
    match options.get_ssl_mode() {
        MySqlSslMode::Disabled => Err(Error::config(
            "An IAM login sends its token as it is, so it needs TLS. Remove the ssl_mode disabled.",
        )),
        MySqlSslMode::Preferred => Ok(options.ssl_mode(MySqlSslMode::Required)),
        _ => Ok(options),
    }
}

/// The stricter of `ssl_mode` and the parameter `sslMode` wins.
fn with_tls(
    mut options: MySqlConnectOptions,
    ssl_mode: Option<&SslMode>,
    params: &mut Params,
) -> Result<(MySqlConnectOptions, TlsOptions)> {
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
        .map_or(MySqlSslMode::Required, |rank| MODES[rank].1);
    let authorities = certificates
        .authority(params)?
        .map(|authority| authority.authorities())
        .transpose()?;
    if let Some(authorities) = &authorities {
        options = options.ssl_ca_from_pem(authorities.clone().into_bytes());
        tls::distrust_system_authorities();
        if matches!(mode, MySqlSslMode::Required) {
            mode = MySqlSslMode::VerifyCa;
        }
    } else if matches!(mode, MySqlSslMode::VerifyCa) {
        return Err(Error::config(
            "The ssl_mode verify_ca needs a ca_certificate, since anyone can get a certificate from a \
             public authority. Set it, or use verify_identity.",
        ));
    }
    let identity = certificates.identity(params)?;
    if let Some(Identity { certificates, key }) = &identity {
        options = options
            .ssl_client_cert_from_pem(certificates)
            .ssl_client_key_from_pem(key.expose());
    }
    let checks_name = matches!(mode, MySqlSslMode::VerifyIdentity);
    let checks_authority = checks_name || matches!(mode, MySqlSslMode::VerifyCa);
    Ok((
        options.ssl_mode(mode),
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
