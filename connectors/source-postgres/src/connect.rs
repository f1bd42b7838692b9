//! Opens connections to the database: directly or through SSH, with or without TLS.

mod activity;
mod connection;
mod replication;
mod row;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tidemark_net::watchdog::Watchdog;
use tidemark_postgres::Login;
use tidemark_postgres::activity::running;
use tidemark_protocol::{Error, Result};
use tidemark_sql::pool::{Connect, MARKER};

pub(crate) use self::connection::{Connection, Reply};
pub(crate) use self::replication::{Incoming, Replication};
pub(crate) use self::row::Row;
use crate::config::Config;
use crate::failure;

const APPLICATION_NAME: &str = "tidemark-source-postgres";

/// PgBouncer refuses most other startup parameters.
const STARTUP_SETTINGS: [(&str, &str); 3] = [
    ("DateStyle", "ISO, MDY"),
    ("client_encoding", "UTF8"),
    ("TimeZone", "UTC"),
];

/// The validated connection settings.
pub(crate) struct Server {
    pub(crate) login: Login,
    /// Set if the run's first connection reached a primary.
    began_on_primary: AtomicBool,
}

impl Server {
    /// Checks the config, without connecting.
    pub(crate) fn new(config: &Config) -> Result<Self> {
        if config.entra_service_principal_auth {
            return Err(Error::config(
                "entra_service_principal_auth: Microsoft Entra login is not supported. Turn it off, and log \
                 in with a Postgres role and its password.",
            ));
        }
        Ok(Self {
            login: Login::new(&config.connection, APPLICATION_NAME)?,
            began_on_primary: AtomicBool::new(false),
        })
    }

    /// Makes later connections refuse a standby, which may lack rows that the primary had and cannot list
    /// writers.
    pub(crate) fn stay_on_primary(&self) {
        self.began_on_primary.store(true, Relaxed);
    }

    async fn log_in(&self) -> Result<Connection> {
        let session = self.login.log_in(&STARTUP_SETTINGS, failure::classify).await?;
        Ok(Connection::new(session))
    }
}

impl Connect for Server {
    type Connection = Connection;

    async fn connect(self: &Arc<Self>) -> Result<Connection> {
        let mut connection = self.log_in().await?;
        if self.began_on_primary.load(Relaxed) {
            let marker = format!("{MARKER}role */");
            connection.queue(&marker, "SELECT 1 WHERE pg_is_in_recovery()");
            let mut watchdog = Watchdog::new(self, running(&marker));
            if !watchdog.wait(connection.reply()).await??.into_rows()?.is_empty() {
                return Err(self.login.locate(Error::transient(
                    "the run began on a primary, but a new connection reached a standby, as after a \
                     failover. Run the sync again. If `host` leads to several servers, give it one.",
                )));
            }
        }
        Ok(connection)
    }

    async fn ping(connection: &mut Connection) -> bool {
        connection.queue(&format!("{MARKER}ping */"), "");
        connection
            .reply()
            .await
            .is_ok_and(|reply| reply.refusal.is_none())
    }

    fn session(_: &Connection, marker: &str) -> String {
        running(marker)
    }
}
