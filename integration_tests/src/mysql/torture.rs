//! The MySQL side of the torture: its tables, writers and faults.

use std::sync::Mutex;

use fastrand::Rng;
use sqlx::mysql::MySqlDatabaseError;

use super::{Database, Flavour, READER, Server, Session, series};
use crate::torture::{Feed, Table, Target, pause, pause_before_commit, table_of};
use crate::{Connector, wait_until};

const FIRST_ROWS: u32 = 9_000;

/// `orders` has a key and an indexed cursor of whole seconds, `notes` has neither key nor index on its
/// cursor of microseconds, and `events` is insert-only.
const TABLES: &str = "
    CREATE TABLE orders (id bigint AUTO_INCREMENT PRIMARY KEY, version bigint, at timestamp NULL, INDEX (at));
    CREATE TABLE notes (id bigint AUTO_INCREMENT, version bigint, at datetime(6), INDEX (id));
    CREATE TABLE events (id bigint AUTO_INCREMENT PRIMARY KEY, version bigint, at datetime(6))";

/// A shutdown, a lock timeout, a deadlock, an interrupted query and a killed connection; then an XA
/// transaction that was rolled back for one of those, or that a lost connection still holds.
const EXPECTED_ERRORS: [u16; 10] = [1053, 1205, 1213, 1317, 1927, 1397, 1402, 1440, 1613, 1614];

/// A server of its own, with tables to torture.
pub struct Torture {
    server: Server,
    name: String,
    connector: Connector,
    /// Dropping it would drop the tables. The lock only makes it `Sync`.
    _database: Mutex<Database>,
}

impl Torture {
    pub fn start(flavour: Flavour) -> Self {
        // Gap locks would make the writers take turns, and so would MariaDB's lock on the counter.
        let server = Server::builder(flavour)
            .setting("transaction_isolation", "READ-COMMITTED")
            .setting("innodb_autoinc_lock_mode", "2")
            .setting("innodb_lock_wait_timeout", "1")
            .start();
        let database = server.database();
        database.execute(TABLES);
        let rows = series(FIRST_ROWS.into());
        for table in ["orders", "notes", "events"] {
            database.execute(&format!(
                "INSERT INTO {table} SELECT n, 0, now() - INTERVAL n DIV 3 SECOND FROM {rows}; ANALYZE TABLE {table}"
            ));
        }
        let (name, connector) = (database.name().to_owned(), database.connector());
        Self { server, name, connector, _database: database.into() }
    }

    /// Leaves the connector no way to see open transactions.
    pub fn hide_open_transactions(self) -> Self {
        self.session().execute(&format!("REVOKE PROCESS ON *.* FROM {READER}"));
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
            if session.try_rows("XA RECOVER")?.iter().any(|row| row[3] == Some(writer.to_string())) {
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
}

impl Target for Torture {
    fn feeds(&self) -> Vec<Feed> {
        let catalog = self.connector.discover();
        let [orders, notes, events] = [("orders", "at"), ("notes", "at"), ("events", "id")]
            .map(|(table, cursor)| catalog.incremental(&format!("{}.{table}", self.name), cursor));
        let feed = |name, streams| Feed { name, connector: self.connector.clone(), streams };
        // This is the default too, unless open transactions are hidden.
        let connector = self.connector.clone().with("lookback", "0s");
        vec![
            Feed { name: "timestamp", connector, streams: vec![orders.clone()] },
            feed("auto-increment", vec![events.clone()]),
            feed("all cursors", vec![orders, notes, events]),
        ]
    }

    fn write(&self, writer: usize, rng: &mut Rng, go_on: &dyn Fn() -> bool) -> usize {
        let mut committed = 0;
        loop {
            let session = self.connect_writer(writer);
            let error = loop {
                if !go_on() {
                    return committed;
                }
                match transact(&session, writer, rng) {
                    Ok(has_committed) => committed += usize::from(has_committed),
                    Err(error) => break error,
                }
                pause(rng, 5, 100);
            };
            let number =
                error.as_database_error().map(|error| error.downcast_ref::<MySqlDatabaseError>().number());
            assert!(number.is_none_or(|number| EXPECTED_ERRORS.contains(&number)), "{error}");
        }
    }

    fn drop_connections(&self, rng: &mut Rng) -> usize {
        // Now and then the writers go too, which rolls their transactions back.
        let whose = if rng.u8(..4) == 0 { "DB = database()".into() } else { format!("USER = '{READER}'") };
        let sql =
            format!("SELECT ID FROM information_schema.PROCESSLIST WHERE ID <> connection_id() AND {whose}");
        let (session, mut dropped) = (self.session(), 0);
        wait_until("there is a connection to drop", || {
            let ids = session.column::<u64>(&sql);
            dropped = ids.iter().filter(|id| session.try_rows(&format!("KILL {id}")).is_ok()).count();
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
        table_of(&self.session().rows(&format!("SELECT id, version FROM {stream}")))
    }
}

/// Runs one random transaction, and says whether it committed.
fn transact(session: &Session, writer: usize, rng: &mut Rng) -> Result<bool, sqlx::Error> {
    let run = |sql: &str| session.try_rows(sql).map(drop);
    if rng.u8(..100) == 0 {
        // Others' statements wait for this lock with `now()` fixed, before InnoDB knows of them.
        run("LOCK TABLES orders READ")?;
        pause(rng, 100, 800);
        return run("UNLOCK TABLES").map(|()| false);
    }
    let is_prepared = rng.u8(..6) == 0;
    run(&if is_prepared { format!("XA START '{writer}'") } else { "BEGIN".to_owned() })?;
    for _ in 0..rng.u8(1..=4) {
        pause(rng, 1, 30);
        let write = statement(rng);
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
    run(&if is_prepared { format!("XA {ending} '{writer}'") } else { ending.to_owned() })?;
    Ok(ending == "COMMIT")
}

fn statement(rng: &mut Rng) -> String {
    let (table, now) = if rng.bool() { ("orders", "now()") } else { ("notes", "now(6)") };
    let stamp = match rng.u8(..40) {
        0 => "NULL",
        1 => "'2037-01-01'",
        2 => "now() + INTERVAL 2 SECOND",
        _ => now,
    };
    let insert = |table, rows| {
        format!("INSERT INTO {table} (version, at) SELECT uuid_short(), {stamp} FROM {}", series(rows))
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
            format!("SELECT max(id) DIV 2 * 2 INTO @id FROM {table}; {update} = @id - {}", rng.u32(..10) * 2)
        }
        _ => format!("{update} = {}", rng.u32(1..=FIRST_ROWS)),
    }
}
