//! MySQL as a target of the torture suite: tables, writers and faults.

use std::sync::Mutex;

use fastrand::Rng;
use sqlx::mysql::MySqlDatabaseError;

use super::{Database, Flavour, READER, Server, ServerBuilder, Session, series};
use crate::suites::torture::{Feed, Table, Target, changes, pause, pause_before_commit, table_of};
use crate::wait_until;

const FIRST_ROWS: u32 = 9_000;

/// `orders` has a key and an indexed cursor of whole seconds, `notes` has neither key nor index on its
/// cursor of microseconds, and `events` is insert-only.
const TABLES: &str = "
    CREATE TABLE orders (id bigint AUTO_INCREMENT PRIMARY KEY, version bigint, at timestamp NULL, INDEX (at));
    CREATE TABLE notes (id bigint AUTO_INCREMENT, version bigint, at datetime(6), INDEX (id));
    CREATE TABLE events (id bigint AUTO_INCREMENT PRIMARY KEY, version bigint, at datetime(6))";

const CHANGING_TABLES: &str = "
    CREATE TABLE orders (id bigint PRIMARY KEY, version bigint, body varchar(300));
    CREATE TABLE documents (id bigint PRIMARY KEY, version bigint, body text);
    CREATE TABLE parts (id bigint PRIMARY KEY, version bigint, body char(32)) PARTITION BY KEY () PARTITIONS 2;
    CREATE TABLE numbers (n bigint PRIMARY KEY)";

/// A shutdown, a duplicate key, a lock timeout, a deadlock, an interrupted query and a killed connection.
/// Then the errors of an XA transaction that one of those rolled back, or that a lost connection still holds.
const EXPECTED_ERRORS: [u16; 11] = [1053, 1062, 1205, 1213, 1317, 1927, 1397, 1402, 1440, 1613, 1614];

/// A dedicated server, with the suite's tables.
pub struct Torture {
    server: Server,
    name: String,
    feeds: Vec<Feed>,
    deletes_rows: bool,
    has_binlog: bool,
    /// Dropping the database would drop the tables. The mutex only makes the field `Sync`.
    _database: Mutex<Database>,
}

impl Torture {
    pub fn start(flavour: Flavour) -> Self {
        let database = start_database(Server::builder(flavour), TABLES);
        let rows = series(FIRST_ROWS.into());
        for table in ["orders", "notes", "events"] {
            database.execute(&format!(
                "INSERT INTO {table} SELECT n, 0, now() - INTERVAL n DIV 3 SECOND FROM {rows}; ANALYZE TABLE {table}"
            ));
        }
        Self::new(cursor_feeds(&database), database, false)
    }

    pub fn start_compare(flavour: Flavour) -> Self {
        let database = start_changing_database(Server::builder(flavour));
        Self::new(
            changes::compare_feeds(database.name(), &database.connector()),
            database,
            true,
        )
    }

    pub fn start_cdc(flavour: Flavour) -> Self {
        let server = Server::binlog_builder(flavour).setting("max_binlog_size", "512K");
        let database = start_changing_database(server);
        let feeds = changes::log_feeds(database.name(), || database.cdc_connector());
        Self {
            has_binlog: true,
            ..Self::new(feeds, database, true)
        }
    }

    fn new(feeds: Vec<Feed>, database: Database, deletes_rows: bool) -> Self {
        Self {
            server: database.server().clone(),
            name: database.name().to_owned(),
            feeds,
            deletes_rows,
            has_binlog: false,
            _database: database.into(),
        }
    }

    /// Leaves the connector no way to see open transactions.
    pub fn hide_open_transactions(self) -> Self {
        self.session()
            .execute(&format!("REVOKE PROCESS ON *.* FROM {READER}"));
        self
    }

    fn session(&self) -> Session {
        self.server.session(&self.name)
    }

    /// Waits out a restart, and commits what the writer had prepared when it lost its connection.
    fn connect_writer(&self, writer: usize) -> Session {
        let attempt = || {
            let session = self.server.try_session(&self.name)?;
            session.try_rows("SET lock_wait_timeout = 1")?;
            if session
                .try_rows("XA RECOVER")?
                .iter()
                .any(|row| row[3] == Some(writer.to_string()))
            {
                session.try_rows(&format!("XA COMMIT '{writer}'"))?;
            }
            Ok::<_, sqlx::Error>(session)
        };
        let mut session = None;
        wait_until("a writer can connect", || {
            session = attempt().ok();
            session.is_some()
        });
        session.expect("connected")
    }

    /// Changes how the next transactions are logged.
    fn vary_binlog(&self, session: &Session, rng: &mut Rng) -> Result<(), sqlx::Error> {
        let (least_metadata, compression) = match self.server.flavour() {
            Flavour::MySql => ("MINIMAL", "SESSION binlog_transaction_compression"),
            Flavour::MariaDb => ("NO_LOG", "GLOBAL log_bin_compress"),
        };
        let metadata = if rng.bool() { "FULL" } else { least_metadata };
        let sql = format!(
            "SET GLOBAL binlog_row_metadata = {metadata}, {compression} = {}",
            rng.u8(..2)
        );
        session.try_rows(&sql)?;
        Ok(())
    }
}

impl Target for Torture {
    fn feeds(&self) -> Vec<Feed> {
        self.feeds.clone()
    }

    fn write(&self, writer: usize, rng: &mut Rng, is_running: &dyn Fn() -> bool) -> usize {
        let mut committed = 0;
        loop {
            let session = self.connect_writer(writer);
            let error = loop {
                if !is_running() {
                    return committed;
                }
                if self.has_binlog
                    && rng.u8(..20) == 0
                    && let Err(error) = self.vary_binlog(&session, rng)
                {
                    break error;
                }
                match transact(&session, writer, rng, self.deletes_rows) {
                    Ok(has_committed) => committed += usize::from(has_committed),
                    Err(error) => break error,
                }
                pause(rng, 5, 100);
            };
            let number = error
                .as_database_error()
                .map(|error| error.downcast_ref::<MySqlDatabaseError>().number());
            assert!(
                number.is_none_or(|number| EXPECTED_ERRORS.contains(&number)),
                "{error}"
            );
        }
    }

    fn drop_connections(&self, rng: &mut Rng) -> usize {
        // Sometimes the writers' connections are dropped too, which rolls their transactions back.
        let victims = if rng.u8(..4) == 0 {
            "DB = database()".into()
        } else {
            format!("USER = '{READER}'")
        };
        let sql = format!(
            "SELECT ID FROM information_schema.PROCESSLIST WHERE ID <> connection_id() AND {victims}"
        );
        let session = self.session();
        let mut dropped = 0;
        wait_until("there is a connection to drop", || {
            let ids = session.column::<u64>(&sql);
            dropped = ids
                .iter()
                .filter(|id| session.try_rows(&format!("KILL {id}")).is_ok())
                .count();
            dropped > 0
        });
        dropped
    }

    fn restart(&self) {
        self.server.restart();
    }

    fn crash(&self) {
        self.server.crash();
        self.server.start();
    }

    fn table(&self, stream: &str) -> Table {
        let columns = if self.deletes_rows {
            "id, version, body"
        } else {
            "id, version"
        };
        table_of(&self.session().rows(&format!("SELECT {columns} FROM {stream}")))
    }
}

fn start_database(server: ServerBuilder, tables: &str) -> Database {
    // Gap locks would serialise the writers, and so would MariaDB's AUTO_INCREMENT lock.
    server
        .setting("transaction_isolation", "READ-COMMITTED")
        .setting("innodb_autoinc_lock_mode", "2")
        .setting("innodb_lock_wait_timeout", "1")
        .start()
        .database_with(tables)
}

fn start_changing_database(server: ServerBuilder) -> Database {
    let database = start_database(server, CHANGING_TABLES);
    database.execute(&format!(
        "INSERT INTO numbers SELECT n FROM {}; {} ANALYZE TABLE orders, documents, parts",
        series(changes::NUMBERS.into()),
        changes::first_rows()
    ));
    database
}

fn cursor_feeds(database: &Database) -> Vec<Feed> {
    let connector = database.connector();
    let catalog = connector.discover();
    let [orders, notes, events] = [("orders", "at"), ("notes", "at"), ("events", "id")]
        .map(|(table, cursor)| catalog.incremental(&database.stream(table), cursor));
    // A lookback would hide a mistake in the wait for open transactions.
    let no_lookback = connector.clone().with("lookback", "0s");
    vec![
        Feed::new("timestamp", &no_lookback, vec![orders.clone()]),
        Feed::new("auto-increment", &no_lookback, vec![events.clone()]),
        Feed::new("all cursors", &connector, vec![orders, notes, events]),
    ]
}

/// Runs one random transaction, and returns whether it committed.
fn transact(
    session: &Session,
    writer: usize,
    rng: &mut Rng,
    deletes_rows: bool,
) -> Result<bool, sqlx::Error> {
    let run = |sql: &str| session.try_rows(sql);
    if !deletes_rows && rng.u8(..100) == 0 {
        // Other writers wait for this lock with `now()` fixed, before InnoDB lists their transactions.
        run("LOCK TABLES orders READ")?;
        pause(rng, 100, 800);
        run("UNLOCK TABLES")?;
        return Ok(false);
    }
    let is_prepared = rng.u8(..6) == 0;
    run(&if is_prepared {
        format!("XA START '{writer}'")
    } else {
        "BEGIN".to_owned()
    })?;
    for _ in 0..rng.u8(1..=4) {
        pause(rng, 1, 30);
        let write = if deletes_rows {
            changes::statement(rng, "ON DUPLICATE KEY UPDATE")
        } else {
            statement(rng)
        };
        run(&match rng.u8(..8) {
            0 => format!("SAVEPOINT s; {write}; RELEASE SAVEPOINT s"),
            1 => format!("SAVEPOINT s; {write}; ROLLBACK TO s"),
            _ => write,
        })?;
    }
    if is_prepared {
        pause(rng, 1, 100);
        run(&format!("XA END '{writer}'; XA PREPARE '{writer}'"))?;
    }
    pause_before_commit(rng);
    let ending = if rng.u8(..10) == 0 { "ROLLBACK" } else { "COMMIT" };
    run(&if is_prepared {
        format!("XA {ending} '{writer}'")
    } else {
        ending.to_owned()
    })?;
    Ok(ending == "COMMIT")
}

fn statement(rng: &mut Rng) -> String {
    let (table, now) = if rng.bool() {
        ("orders", "now()")
    } else {
        ("notes", "now(6)")
    };
    let stamp = match rng.u8(..40) {
        0 => "NULL",
        1 => "'2037-01-01'",
        2 => "now() + INTERVAL 2 SECOND",
        _ => now,
    };
    let insert = |table, rows| {
        format!(
            "INSERT INTO {table} (version, at) SELECT uuid_short(), {stamp} FROM {}",
            series(rows)
        )
    };
    let update = format!("UPDATE {table} SET version = uuid_short(), at = {stamp} WHERE id");
    match rng.u16(..400) {
        // More rows than the first chunks hold, or than a state has fingerprints for.
        0..3 => {
            let first = rng.u32(1..2_000);
            format!("{update} BETWEEN {first} AND {}", first + rng.u32(2_100..7_000))
        }
        3 if rng.u8(..4) == 0 => insert("events", 2_500),
        // The bookmark stays 100 rows below the top, so it takes more to overtake an open transaction.
        3..30 => insert("events", rng.u64(101..200)),
        30..100 => insert("events", rng.u64(1..4)),
        100..200 => insert(table, rng.u64(1..4)),
        // Of the new rows only even ones change, so that no later write hides the loss of an odd one.
        200..250 => {
            format!(
                "SELECT max(id) DIV 2 * 2 INTO @id FROM {table}; {update} = @id - {}",
                rng.u32(..10) * 2
            )
        }
        _ => format!("{update} = {}", rng.u32(1..=FIRST_ROWS)),
    }
}
