use std::ops::Deref;

use serde_json::{Value, json};

use super::{PASSWORD, READER, Server, Session};
use crate::{Connector, unique_name};

/// A database for one test. Derefs to a superuser [`Session`].
pub struct Database {
    server: Server,
    name: String,
    session: Session,
}

impl Database {
    /// Creates a database on the shared server and runs `setup` in it.
    #[track_caller]
    pub fn new(setup: &str) -> Self {
        let database = Server::shared().database();
        database.execute(setup);
        database
    }

    pub(super) fn create(server: &Server, options: &str) -> Self {
        let name = unique_name("db");
        server
            .session("postgres")
            .execute(&format!("CREATE DATABASE {name} TEMPLATE template0 {options}"));
        let session = server.session(&name);
        session.execute(&format!(
            "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {READER};
             ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {READER}"
        ));
        Self {
            server: server.clone(),
            name,
            session,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Opens another session, for a concurrent transaction.
    pub fn session(&self) -> Session {
        self.server.session(&self.name)
    }

    /// Replaces the database's own session, after the server has restarted.
    pub fn reconnect(&mut self) {
        self.session = self.session();
    }

    /// Creates a role that can log in and has no privileges, and returns its name.
    pub fn role(&self) -> String {
        let role = unique_name("role");
        self.execute(&format!("CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'"));
        role
    }

    /// The smallest config that reaches this database, as [`READER`].
    pub fn config(&self) -> Value {
        json!({
            "host": "127.0.0.1",
            "port": self.server.port().host,
            "database": self.name,
            "username": READER,
            "password": PASSWORD,
        })
    }

    /// The config of a `postgres` sink into this database, as a new role that may create schemas and tables.
    pub fn loader_config(&self) -> Value {
        let role = self.role();
        self.execute(&format!(
            "GRANT CREATE ON DATABASE {} TO {role}; GRANT CREATE ON SCHEMA public TO {role}",
            self.name
        ));
        let mut config = self.config();
        config["username"] = role.into();
        config
    }

    /// source-postgres with [`config`](Self::config).
    pub fn connector(&self) -> Connector {
        Connector::new("source-postgres", self.config())
    }

    /// The same with the method `Standard`, which guesses cursors and compares nothing.
    pub fn standard_connector(&self) -> Connector {
        self.connector()
            .with("replication_method", json!({"method": "Standard"}))
    }
}

impl Deref for Database {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Drop for Database {
    /// Frees the memory that holds the data and its WAL. Does nothing if the server is down.
    fn drop(&mut self) {
        if self.session.try_rows("SELECT").is_ok() {
            self.drop_slot();
            let sql = format!("DROP DATABASE {} WITH (FORCE)", self.name);
            let _ = self.server.session("postgres").try_rows(&sql);
        }
    }
}
