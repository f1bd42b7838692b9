//! Compare, and the deletions that change data capture finds by the same row index.

mod changes;
mod defaults;
mod index_files;
mod index_in_state;
mod key_order;
mod logs;
mod many_tables;
mod postgres;
mod runner;
mod safety;

use std::path::PathBuf;

use integration_tests::servers::mysql::{self, Flavour};
use integration_tests::servers::postgres as postgres_server;
use integration_tests::{Connector, Follower, Output};
use tempfile::TempDir;

/// Makes the tests `NAME::postgres`, `NAME::mysql` and `NAME::mariadb` of each `fn NAME(db: Db)`.
macro_rules! on_all {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            use integration_tests::servers::mysql::Flavour;

            use $crate::compare::Db;

            #[test]
            fn postgres() {
                super::$test(Db::postgres());
            }

            #[test]
            fn mysql() {
                if Flavour::MySql.is_available() {
                    super::$test(Db::mysql(Flavour::MySql));
                }
            }

            #[test]
            fn mariadb() {
                super::$test(Db::mysql(Flavour::MariaDb));
            }
        })+
    };
}
use on_all;

/// An empty database of either kind, and a folder for row indexes.
struct Db {
    server: Server,
    folder: TempDir,
}

enum Server {
    Postgres(postgres_server::Database),
    MySql(mysql::Database),
}

impl Db {
    fn postgres() -> Self {
        Self::on(Server::Postgres(postgres_server::Database::new("")))
    }

    fn mysql(flavour: Flavour) -> Self {
        Self::on(Server::MySql(
            mysql::Server::shared_with_binlog(flavour).database(),
        ))
    }

    fn on(server: Server) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { server, folder }
    }

    /// The one of two texts that suits the server.
    fn pick<'a>(&self, postgres: &'a str, mysql: &'a str) -> &'a str {
        match self.server {
            Server::Postgres(_) => postgres,
            Server::MySql(_) => mysql,
        }
    }

    #[track_caller]
    fn execute(&self, sql: &str) {
        match &self.server {
            Server::Postgres(database) => database.execute(sql),
            Server::MySql(database) => database.execute(sql),
        }
    }

    /// A table of the integers `n` from 1 to `count`, for a FROM clause.
    fn series(&self, count: u64) -> String {
        match self.server {
            Server::Postgres(_) => format!("generate_series(1, {count}) n"),
            Server::MySql(_) => mysql::series(count),
        }
    }

    /// Creates `t (id, note)` with the ids 1 to `rows`.
    fn create_t(&self, rows: u64) {
        self.execute(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, note varchar(100));
             INSERT INTO t SELECT n, concat('row ', n) FROM {}",
            self.series(rows)
        ));
    }

    /// Creates `t (id, note)` with keys that nothing can compress.
    fn create_t_with_random_keys(&self, rows: u64) {
        self.execute(&format!(
            "CREATE TABLE t (id varchar(200) {} PRIMARY KEY, note int);
             INSERT INTO t SELECT concat(md5(concat('a', n)), md5(concat('b', n)), md5(concat('c', n)),
                                         md5(concat('d', n)), md5(concat('e', n)), md5(concat('f', n))), n FROM {};
             {} t",
            self.pick("COLLATE \"C\"", "CHARACTER SET ascii"),
            self.series(rows),
            self.pick("ANALYZE", "ANALYZE TABLE")
        ));
    }

    fn stream(&self, table: &str) -> String {
        match &self.server {
            Server::Postgres(_) => format!("public.{table}"),
            Server::MySql(database) => database.stream(table),
        }
    }

    /// A config that names no method, and so compares with its index in the state.
    fn connector(&self) -> Connector {
        match &self.server {
            Server::Postgres(database) => database.connector(),
            Server::MySql(database) => database.connector(),
        }
    }

    /// A config that follows the log. In Postgres it first creates the publication and the slot.
    fn cdc_connector(&self) -> Connector {
        match &self.server {
            Server::Postgres(database) => {
                database.publish("FOR ALL TABLES");
                database.cdc_connector()
            }
            Server::MySql(database) => database.cdc_connector(),
        }
    }

    fn with_files(&self, connector: Connector) -> Connector {
        connector.with("row_index_url", self.folder.path().to_str())
    }

    /// Follows `t` with the index in the state, and with the index in files. Both have synced once.
    fn synced_both_ways(&self) -> [Follower; 2] {
        [self.connector(), self.with_files(self.connector())].map(|connector| self.synced(connector))
    }

    #[track_caller]
    fn synced(&self, connector: Connector) -> Follower {
        let mut follower = Follower::new(connector, &[&self.stream("t")]);
        follower.sync();
        follower
    }

    /// Requires that a sync sends exactly these changes of `t`, such as `deleted 1`, and leaves a right copy.
    #[track_caller]
    fn assert_sends(&self, follower: &mut Follower, expected: &[&str]) {
        let output = follower.sync();
        let mut expected = expected.to_vec();
        expected.sort_unstable();
        assert_eq!(sorted_changes(&output, &self.stream("t")), expected, "{output}");
        follower.assert_matches_table(&self.stream("t"));
    }

    /// Every file of the row indexes.
    fn index_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        let mut folders = vec![self.folder.path().to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(folder).unwrap() {
                let path = entry.unwrap().path();
                if path.is_dir() {
                    folders.push(path);
                } else {
                    files.push(path);
                }
            }
        }
        files.sort();
        files
    }
}

/// With [`Db::create_t_with_random_keys`], the keys of this many rows do not fit in the state.
const TOO_MANY_ROWS: u64 = 36_000;

fn sorted_changes(output: &Output, stream: &str) -> Vec<String> {
    let mut changes = output.changes(stream, "id");
    changes.sort_unstable();
    changes
}
