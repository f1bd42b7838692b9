//! Opens connections to the database: directly or through SSH, with or without TLS.

mod activity;
mod handover;
mod replication;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, io};

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection};
use tidemark_net::tls::{Identity, distrust_system_authorities, is_old_certificate};
use tidemark_net::watchdog::Watchdog;
use tidemark_postgres::activity::running;
use tidemark_postgres::{Login, TlsMode};
use tidemark_protocol::{Error, Failure, Result};
use tidemark_sql::pool::{Connect, MARKER};

pub(crate) use self::replication::{Incoming, Replication};
use crate::config::Config;
use crate::failure;

const APPLICATION_NAME: &str = "tidemark-source-postgres";

/// The validated connection settings, and what earlier logins have shown to work.
pub(crate) struct Server {
    pub(crate) login: Login,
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
        let login = Login::new(&config.connection, APPLICATION_NAME)?;
        let options = driver_options(&login);
        let fallback = login
            .fallback_mode()
            .map(|mode| options.clone().ssl_mode(driver_mode(mode)));
        Ok(Self {
            login,
            options,
            fallback,
            fell_back: AtomicBool::new(false),
            began_on_primary: AtomicBool::new(false),
            driver_refused: AtomicBool::new(false),
        })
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
                Err(sqlx::Error::Io(error))
                    if is_old_certificate(&error) && !self.login.tls.checks_authority =>
                {
                    return self.attempt_with_old_certificate(options, error).await;
                }
                outcome => return Ok(outcome),
            }
        }
        self.login.with_timeout(self.log_in_for_driver(options)).await
    }

    /// Logs in without sqlx, which has refused the server's X.509 version 1 certificate.
    async fn attempt_with_old_certificate(
        &self,
        options: &PgConnectOptions,
        refusal: io::Error,
    ) -> Result<sqlx::Result<PgConnection>> {
        match self.login.with_timeout(self.log_in_for_driver(options)).await {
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
        let mut options = options.clone().password(self.login.password().await?.expose());
        if let Some(tunnel) = &self.login.tunnel {
            // `host` is unchanged, so TLS still checks the database server's name.
            let entrance = tunnel.open(self.login.connect_timeout).await?;
            options = options.hostaddr(entrance.ip()).port(entrance.port());
        }
        self.login
            .with_timeout(async { Ok(options.connect().await) })
            .await
    }

    fn explain(&self, error: sqlx::Error) -> Error {
        self.login.locate(failure::classify_connect(error))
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
            let standby = Watchdog::new(self, running(&marker)).wait(standby).await?;
            if !standby.map_err(failure::classify)?.is_empty() {
                return Err(self.login.locate(Error::transient(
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
        running(marker)
    }
}

fn driver_options(login: &Login) -> PgConnectOptions {
    ignore_libpq_variables();
    // PgBouncer refuses most startup parameters, and cannot always follow named statements.
    let mut options = PgConnectOptions::new_without_pgpass()
        .host(&login.host)
        .port(login.port)
        .database(&login.database)
        .username(&login.username)
        .application_name(&login.application)
        .ssl_mode(driver_mode(login.tls_mode))
        .extra_float_digits(None)
        .statement_cache_capacity(0)
        .disable_statement_logging();
    if let Some(authorities) = &login.tls.authorities {
        options = options.ssl_root_cert_from_pem(authorities.clone().into_bytes());
        distrust_system_authorities();
    }
    if let Some(Identity { certificates, key }) = &login.tls.identity {
        options = options
            .ssl_client_cert_from_pem(certificates)
            .ssl_client_key_from_pem(key.expose());
    }
    options
}

fn driver_mode(mode: TlsMode) -> PgSslMode {
    match mode {
        TlsMode::Disable => PgSslMode::Disable,
        TlsMode::Allow => PgSslMode::Allow,
        TlsMode::Prefer => PgSslMode::Prefer,
        TlsMode::Require => PgSslMode::Require,
        TlsMode::VerifyCa => PgSslMode::VerifyCa,
        TlsMode::VerifyFull => PgSslMode::VerifyFull,
    }
}

fn tls_mode(options: &PgConnectOptions) -> TlsMode {
    match options.get_ssl_mode() {
        PgSslMode::Disable => TlsMode::Disable,
        PgSslMode::Allow => TlsMode::Allow,
        PgSslMode::Prefer => TlsMode::Prefer,
        PgSslMode::Require => TlsMode::Require,
        PgSslMode::VerifyCa => TlsMode::VerifyCa,
        PgSslMode::VerifyFull => TlsMode::VerifyFull,
    }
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
