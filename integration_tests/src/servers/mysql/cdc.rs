//! Servers with the binlog on, and connectors that read it.

use std::sync::LazyLock;

use serde_json::json;

use super::{Database, Flavour, Server, ServerBuilder};
use crate::{Connector, Follower};

impl Server {
    /// A builder with the settings that `docs/sources/mysql-cdc.md` advises. Later settings override these.
    ///
    /// `binlog_row_metadata` has the server's default, under which the binlog names no columns.
    pub fn binlog_builder(flavour: Flavour) -> ServerBuilder {
        let builder = Self::builder(flavour)
            .setting("log_bin", "binlog")
            .setting("server_id", &fastrand::u32(1..1 << 31).to_string())
            .setting("binlog_format", "ROW")
            .setting("log_slave_updates", "ON")
            .setting("max_allowed_packet", "64M")
            .setting("sync_binlog", "0");
        match flavour {
            Flavour::MySql => builder
                .setting("gtid_mode", "ON")
                .setting("enforce_gtid_consistency", "ON"),
            Flavour::MariaDb => builder,
        }
    }

    /// The server with a binlog that the tests of this process share. Do not change its settings or files.
    pub fn shared_with_binlog(flavour: Flavour) -> &'static Self {
        static MYSQL: LazyLock<Server> = LazyLock::new(|| Server::binlog_builder(Flavour::MySql).start());
        static MARIADB: LazyLock<Server> = LazyLock::new(|| Server::binlog_builder(Flavour::MariaDb).start());
        match flavour {
            Flavour::MySql => &MYSQL,
            Flavour::MariaDb => &MARIADB,
        }
    }

    /// Creates a database and runs `setup` in it.
    #[track_caller]
    pub fn database_with(&self, setup: &str) -> Database {
        let database = self.database();
        database.execute(setup);
        database
    }
}

impl Database {
    /// Creates a database on the shared server with a binlog, and runs `setup` in it.
    #[track_caller]
    pub fn with_binlog(flavour: Flavour, setup: &str) -> Self {
        Server::shared_with_binlog(flavour).database_with(setup)
    }

    /// source-mysql with `replication_method` CDC.
    pub fn cdc_connector(&self) -> Connector {
        self.connector()
            .with("replication_method", json!({"method": "CDC"}))
    }

    /// The name of a table's stream.
    pub fn stream(&self, table: &str) -> String {
        format!("{}.{table}", self.name())
    }

    #[track_caller]
    pub fn follower(&self, tables: &[&str]) -> Follower {
        let streams: Vec<_> = tables.iter().map(|table| self.stream(table)).collect();
        Follower::new(
            self.cdc_connector(),
            &streams.iter().map(String::as_str).collect::<Vec<_>>(),
        )
    }

    /// The end of the binlog, as a file and an offset.
    pub fn binlog_end(&self) -> (String, u64) {
        let rows = self.rows("SHOW BINARY LOGS");
        let [Some(file), Some(size), ..] = &rows.last().expect("a binlog")[..] else {
            panic!("{rows:?}")
        };
        (file.clone(), size.parse().expect("a size"))
    }
}
