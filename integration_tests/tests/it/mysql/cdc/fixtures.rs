//! The servers that these tests share, and a table that is being followed.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use integration_tests::servers::mysql::{Database, Flavour, Server};
use integration_tests::{Follower, Output};
use serde_json::Value;

pub(super) const TWO_ROWS: &str =
    "CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1, 'a'), (2, 'b')";

/// The server that has the recommended settings, and the default `binlog_row_metadata`.
pub(super) fn recommended(flavour: Flavour) -> &'static Server {
    Server::shared_with_binlog(flavour)
}

/// A server with full row metadata, no checksums and, if it is MySQL, no GTIDs. It is not on UTC.
pub(super) fn unusual(flavour: Flavour) -> &'static Server {
    static SERVERS: [OnceLock<Server>; 2] = [OnceLock::new(), OnceLock::new()];
    SERVERS[flavour as usize].get_or_init(|| {
        let builder = Server::binlog_builder(flavour)
            .setting("binlog_row_metadata", "FULL")
            .setting("binlog_checksum", "NONE")
            .setting("default_time_zone", "+02:00");
        match flavour {
            Flavour::MySql => builder
                .setting("gtid_mode", "OFF")
                .setting("enforce_gtid_consistency", "OFF"),
            Flavour::MariaDb => builder,
        }
        .start()
    })
}

pub(super) fn both(flavour: Flavour) -> [&'static Server; 2] {
    [recommended(flavour), unusual(flavour)]
}

/// A server that no other test uses while the guard lives, with the recommended settings restored.
pub(super) fn alone(flavour: Flavour) -> MutexGuard<'static, Server> {
    static SERVERS: [OnceLock<Mutex<Server>>; 2] = [OnceLock::new(), OnceLock::new()];
    let server =
        SERVERS[flavour as usize].get_or_init(|| Mutex::new(Server::binlog_builder(flavour).start()));
    let server = server.lock().unwrap_or_else(PoisonError::into_inner);
    let session = server.session("mysql");
    session.execute(
        "SET GLOBAL binlog_format = ROW, GLOBAL binlog_row_image = FULL, GLOBAL binlog_row_metadata = DEFAULT,
             GLOBAL binlog_checksum = CRC32",
    );
    session.execute(match flavour {
        Flavour::MySql => "SET GLOBAL binlog_row_value_options = ''",
        Flavour::MariaDb => "SET GLOBAL log_bin_compress = OFF",
    });
    server
}

/// A database whose table `t` is followed.
pub(super) struct Capture {
    pub(super) db: Database,
    pub(super) follower: Follower,
    pub(super) stream: String,
}

impl Capture {
    /// Runs `setup`, and no sync.
    #[track_caller]
    pub(super) fn unsynced(server: &Server, setup: &str) -> Self {
        let db = server.database_with(setup);
        Self {
            follower: db.follower(&["t"]),
            stream: db.stream("t"),
            db,
        }
    }

    /// Runs `setup` and a first sync.
    #[track_caller]
    pub(super) fn new(server: &Server, setup: &str) -> Self {
        let mut capture = Self::unsynced(server, setup);
        capture.follower.sync();
        capture
    }

    /// Sets a top-level key of the config.
    pub(super) fn configure(&mut self, key: &str, value: impl Into<Value>) {
        self.follower.connector = self.follower.connector.clone().with(key, value);
    }

    /// Sets a key under `replication_method`.
    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>) {
        let mut method = self.follower.connector.config()["replication_method"].clone();
        method[key] = value.into();
        self.configure("replication_method", method);
    }

    /// Discovers again.
    pub(super) fn refresh(&mut self) {
        self.follower.select(&[&self.stream]);
    }

    #[track_caller]
    pub(super) fn sync_after(&mut self, sql: &str) -> Output {
        self.db.execute(sql);
        self.follower.sync()
    }

    /// Requires that a sync sends just these changes, and leaves the destination like the table.
    #[track_caller]
    pub(super) fn assert_sends(&mut self, expected: &[&str]) -> Output {
        let output = self.follower.sync();
        assert_eq!(output.changes(&self.stream, "id"), expected, "{output}");
        self.assert_matches();
        output
    }

    #[track_caller]
    pub(super) fn assert_after(&mut self, sql: &str, expected: &[&str]) -> Output {
        self.db.execute(sql);
        self.assert_sends(expected)
    }

    #[track_caller]
    pub(super) fn assert_matches(&self) {
        self.follower.assert_matches_table(&self.stream);
    }

    /// Requires that syncs fail with these words, that `Re-sync data` recovers with a new snapshot, and that
    /// later changes arrive.
    #[track_caller]
    pub(super) fn assert_lost(&mut self, words: &[&str]) {
        for _ in 0..2 {
            let failed = self.follower.read();
            failed.assert_error(
                "config_error",
                &[words, &["cannot be read", "Re-sync data"]].concat(),
            );
            self.follower.keep(&failed);
        }
        self.set("invalid_cdc_cursor_position_behavior", "Re-sync data");
        self.follower.sync().assert_warning(words);
        self.assert_matches();
        self.set("invalid_cdc_cursor_position_behavior", "Fail sync");
        self.db.reconnect();
        self.assert_after("INSERT INTO t (id) VALUES (99)", &["created 99"]);
    }
}
