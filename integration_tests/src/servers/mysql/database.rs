use std::ops::Deref;

use serde_json::{Value, json};

use super::{Flavour, PASSWORD, READER, Server, Session};
use crate::{Connector, unique_name};

/// A database for one test. Derefs to a superuser [`Session`], whose time zone is UTC.
pub struct Database {
    session: Session,
    name: String,
    server: Server,
}

impl Database {
    /// Creates a database on the shared server and runs `setup` in it.
    #[track_caller]
    pub fn new(flavour: Flavour, setup: &str) -> Self {
        let database = Server::shared(flavour).database();
        if !setup.is_empty() {
            database.execute(setup);
        }
        database
    }

    pub(super) fn create(server: &Server) -> Self {
        let name = unique_name("db");
        let session = server.session("mysql");
        session.execute(&format!(
            "CREATE DATABASE {name}; GRANT SELECT ON {name}.* TO {READER}; USE {name}"
        ));
        Self {
            session,
            name,
            server: server.clone(),
        }
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Creates a user who can log in and has no privileges, and returns the name.
    pub fn user(&self) -> String {
        let user = unique_name("user");
        self.execute(&format!("CREATE USER {user} IDENTIFIED BY '{PASSWORD}'"));
        user
    }

    /// Opens another session, for a concurrent transaction.
    pub fn session(&self) -> Session {
        self.server.session(&self.name)
    }

    /// Replaces the database's own session, after the server has restarted.
    pub fn reconnect(&mut self) {
        self.session = self.session();
    }

    /// source-mysql with [`config`](Self::config).
    pub fn connector(&self) -> Connector {
        Connector::new("source-mysql", self.config())
    }

    /// A config that reaches this database as [`READER`], with TLS if the server has it.
    pub fn config(&self) -> Value {
        json!({
            "ssl_mode": {"mode": "preferred"},
            "host": "127.0.0.1",
            "port": self.server.port().host,
            "username": READER,
            "password": PASSWORD,
            "database": self.name,
        })
    }
}

impl Deref for Database {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Drop for Database {
    /// Frees the memory that holds the data. If the server is down or a transaction holds a lock, the data
    /// stays until the server stops.
    fn drop(&mut self) {
        let timeouts = "SET lock_wait_timeout = 1, innodb_lock_wait_timeout = 1";
        let _ = self.try_rows(&format!("{timeouts}; UNLOCK TABLES; DROP DATABASE {}", self.name));
    }
}

/// A table of the integers `n` from 1 to `count`, for a FROM clause.
pub fn series(count: u64) -> String {
    let digits: Vec<_> = (0..10).map(|digit| format!("SELECT {digit} d")).collect();
    let powers = 0..=count.saturating_sub(1).max(1).ilog10();
    let tables: Vec<_> = powers
        .clone()
        .map(|power| format!("({}) p{power}", digits.join(" UNION ALL ")))
        .collect();
    let sum: String = powers
        .map(|power| format!(" + p{power}.d * {}", 10_u64.pow(power)))
        .collect();
    format!(
        "(SELECT 1{sum} n FROM {} WHERE 1{sum} <= {count}) series",
        tables.join(", ")
    )
}
