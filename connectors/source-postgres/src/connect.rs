//! Opens connections to the database: directly or through SSH, with or without TLS.

mod activity;
mod handover;
mod login;
mod replication;
mod settings;
mod tls;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, io};

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection};
use tidemark_net::network;
use tidemark_net::socket::TlsOptions;
use tidemark_net::tls::is_old_certificate;
use tidemark_net::tunnel::Tunnel;
use tidemark_protocol::{Error, Failure, Result, Secret};
use tidemark_sql::jdbc::Params;
use tidemark_sql::pool::{Connect, MARKER};
use tidemark_sql::watchdog::Watchdog;

pub(crate) use self::replication::{Incoming, Replication, ServerMessage};
use self::tls::Tls;
use crate::config::Config;
use crate::failure;

const APPLICATION_NAME: &str = "tidemark-source-postgres";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// The validated connection settings, and what earlier logins have shown to work.
pub(crate) struct Server {
    options: PgConnectOptions,
    /// Under `allow` and `prefer`, the options for the second attempt: with TLS if the first has none, or the
    /// reverse.
    fallback: Option<PgConnectOptions>,
    /// Set once the fallback has worked, so that later connections use it first.
    fell_back: AtomicBool,
    /// Set if the run's first connection reached a primary.
    began_on_primary: AtomicBool,
    /// Set once sqlx has refused the user name, password or certificate. Later logins then use [`handover`].
    driver_refused: AtomicBool,
    /// The password and TLS settings for logins without sqlx, whose options have no getters for them.
    password: Secret,
    trust: TlsOptions,
    tunnel: Option<Tunnel>,
    connect_timeout: Duration,
    socket_timeout: Option<Duration>,
    settings: Vec<(String, String)>,
}

impl Server {
    /// Checks the config, without connecting. Call it before anything that looks up a host name.
    pub(crate) async fn new(config: &Config) -> Result<Self> {
        if config.entra_service_principal_auth {
            return Err(Error::config(
                "entra_service_principal_auth: Microsoft Entra login is not supported. Turn it off, and log \
                 in with a Postgres role and its password.",
            ));
        }
        let host = match config.host.as_str() {
            socket_folder if socket_folder.starts_with('/') => socket_folder,
            host => network::bare_host(host, "host")?,
        };
        let tunnel = Tunnel::new(&config.tunnel_method, host, config.port)?;

        let mut params = Params::parse(config.jdbc_url_params.as_deref().unwrap_or_default())?;
        let tls = Tls::new(config.ssl_mode.as_ref(), &mut params)?;
        let connect_timeout = connect_timeout(&mut params)?;
        let socket_timeout = params
            .take_seconds("socketTimeout")?
            .filter(|limit| !limit.is_zero());
        let application = params
            .take("ApplicationName")
            .unwrap_or_else(|| APPLICATION_NAME.into());
        let settings = settings::take(&mut params)?;
        params.finish();

        // A NUL would end the value early, and the rest would be read as further startup parameters.
        let startup = [
            ("database", &config.database),
            ("username", &config.username),
            ("ApplicationName", &application),
        ];
        if let Some((key, _)) = startup.iter().find(|(_, value)| value.contains('\0')) {
            return Err(Error::config(format!("{key} holds a NUL character. Remove it.")));
        }

        ignore_libpq_variables();
        // PgBouncer refuses most startup parameters, and cannot always follow named statements.
        let options = PgConnectOptions::new_without_pgpass()
            .host(host)
            .port(config.port)
            .database(&config.database)
            .username(&config.username)
            .password(config.password.as_ref().map_or("", Secret::expose))
            .application_name(&application)
            .extra_float_digits(None)
            .statement_cache_capacity(0)
            .disable_statement_logging();
        let trust = tls.trust();
        let options = tls.apply(options);
        let fallback = match options.get_ssl_mode() {
            PgSslMode::Allow => Some(options.clone().ssl_mode(PgSslMode::Require)),
            PgSslMode::Prefer => Some(options.clone().ssl_mode(PgSslMode::Disable)),
            _ => None,
        };
        Ok(Self {
            options,
            fallback,
            fell_back: AtomicBool::new(false),
            began_on_primary: AtomicBool::new(false),
            driver_refused: AtomicBool::new(false),
            password: config.password.clone().unwrap_or_else(|| String::new().into()),
            trust,
            tunnel,
            connect_timeout,
            socket_timeout,
            settings,
        })
    }

    /// Server settings from `jdbc_url_params`, to be set in each transaction.
    pub(crate) fn settings(&self) -> &[(String, String)] {
        &self.settings
    }

    /// Makes later connections refuse a standby, which may lack rows that the primary had and cannot list
    /// writers.
    pub(crate) fn stay_on_primary(&self) {
        self.began_on_primary.store(true, Relaxed);
    }

    /// The options that the pool's connections logged in with.
    fn working_options(&self) -> &PgConnectOptions {
        match &self.fallback {
            Some(fallback) if self.fell_back.load(Relaxed) => fallback,
            _ => &self.options,
        }
    }

    /// Tries one login. The outer error is final. The inner error may go away with other TLS options.
    async fn attempt(&self, options: &PgConnectOptions) -> Result<sqlx::Result<PgConnection>> {
        if !self.driver_refused.load(Relaxed) {
            match self.attempt_with_driver(options).await? {
                Err(error) if failure::is_saslprep(&error) => self.driver_refused.store(true, Relaxed),
                Err(sqlx::Error::Io(error)) if is_old_certificate(&error) && !self.trust.checks_authority => {
                    return self.attempt_with_old_certificate(options, error).await;
                }
                outcome => return Ok(outcome),
            }
        }
        self.with_timeout(self.log_in_for_driver(options)).await
    }

    /// Logs in without sqlx, which has refused the server's X.509 version 1 certificate.
    async fn attempt_with_old_certificate(
        &self,
        options: &PgConnectOptions,
        refusal: io::Error,
    ) -> Result<sqlx::Result<PgConnection>> {
        match self.with_timeout(self.log_in_for_driver(options)).await {
            Ok(Ok(connection)) => {
                self.driver_refused.store(true, Relaxed);
                Ok(Ok(connection))
            }
            // The certificate's key is unusable too, but `prefer` may still connect without TLS.
            Err(error)
                if error.failure() == Failure::Config
                    && matches!(options.get_ssl_mode(), PgSslMode::Prefer) =>
            {
                Ok(Err(sqlx::Error::Io(refusal)))
            }
            outcome => outcome,
        }
    }

    async fn attempt_with_driver(&self, options: &PgConnectOptions) -> Result<sqlx::Result<PgConnection>> {
        let mut options = options.clone();
        if let Some(tunnel) = &self.tunnel {
            // `host` is unchanged, so TLS still checks the database server's name.
            let entrance = tunnel.open(self.connect_timeout).await?;
            options = options.hostaddr(entrance.ip()).port(entrance.port());
        }
        self.with_timeout(async { Ok(options.connect().await) }).await
    }

    /// Bounds a login by `connectTimeout`, and names the server in its error.
    async fn with_timeout<T>(&self, login: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::time::timeout(self.connect_timeout, login).await;
        outcome
            .unwrap_or_else(|_| Err(network::timed_out(self.connect_timeout)))
            .map_err(|error| self.locate(error))
    }

    fn explain(&self, error: sqlx::Error) -> Error {
        self.locate(failure::classify_connect(error))
    }

    /// Prefixes an error with the server's address.
    fn locate(&self, error: Error) -> Error {
        let route = if self.tunnel.is_some() {
            ", through the SSH tunnel"
        } else {
            ""
        };
        error.context(format!(
            "Postgres at {}:{}{route}",
            self.options.get_host(),
            self.options.get_port()
        ))
    }

    /// Logs in. As in libpq, `allow` and `prefer` retry with TLS switched if the first attempt is refused.
    async fn log_in(&self) -> Result<PgConnection> {
        if self.fell_back.load(Relaxed) {
            return self
                .attempt(self.working_options())
                .await?
                .map_err(|error| self.explain(error));
        }
        let first = match self.attempt(&self.options).await? {
            Ok(connection) => return Ok(connection),
            Err(error) => error,
        };
        let fallback = match &self.fallback {
            Some(fallback) if failure::may_depend_on_tls(&first) => fallback,
            _ => return Err(self.explain(first)),
        };
        match self.attempt(fallback).await? {
            Ok(connection) => {
                let has_warned = self.fell_back.swap(true, Relaxed);
                if !has_warned && matches!(fallback.get_ssl_mode(), PgSslMode::Disable) {
                    let reason = failure::classify(first);
                    log::warn!(
                        "Connected without encryption, as the ssl_mode prefer allows. With TLS: {reason}"
                    );
                }
                Ok(connection)
            }
            // Report the second error only if that attempt got past pg_hba.conf, and so says more.
            Err(second) if failure::may_depend_on_tls(&second) => Err(self.explain(first)),
            Err(second) => Err(self.explain(second)),
        }
    }
}

impl Connect for Server {
    type Connection = PgConnection;

    async fn connect(self: &Arc<Self>) -> Result<PgConnection> {
        let mut connection = self.log_in().await?;
        if self.began_on_primary.load(Relaxed) {
            let marker = format!("{MARKER}role */");
            let sql = format!("{marker} SELECT 1 WHERE pg_is_in_recovery()");
            let standby = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection);
            let standby = Watchdog::new(self, activity::running(&marker))
                .wait(standby)
                .await?;
            if !standby.map_err(failure::classify)?.is_empty() {
                return Err(self.locate(Error::transient(
                    "the run began on a primary, but a new connection reached a standby, as after a \
                     failover. Run the sync again. If `host` leads to several servers, give it one.",
                )));
            }
        }
        Ok(connection)
    }

    async fn ping(connection: &mut PgConnection) -> bool {
        connection.ping().await.is_ok()
    }

    fn session(_: &PgConnection, marker: &str) -> String {
        activity::running(marker)
    }
}

/// sqlx connects and logs in as one step, so the shorter limit bounds both. Zero means no limit.
fn connect_timeout(params: &mut Params) -> Result<Duration> {
    let given = [
        params.take_seconds("connectTimeout")?,
        params.take_seconds("loginTimeout")?,
    ];
    let unset = if given[0].is_some() {
        Duration::MAX
    } else {
        CONNECT_TIMEOUT
    };
    Ok(given
        .into_iter()
        .flatten()
        .filter(|limit| !limit.is_zero())
        .min()
        .unwrap_or(unset))
}

/// Removes libpq's variables, which sqlx would take from the environment and offers no way to unset.
#[expect(unsafe_code)]
fn ignore_libpq_variables() {
    for name in [
        "PGHOSTADDR",
        "PGOPTIONS",
        "PGSSLCERT",
        "PGSSLKEY",
        "PGSSLROOTCERT",
    ] {
        // SAFETY: only name lookups read the environment without its lock, and none has started yet.
        unsafe { env::remove_var(name) };
    }
}
