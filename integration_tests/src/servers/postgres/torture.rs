//! Postgres as a target of the torture suite: tables, writers and faults.

use fastrand::Rng;
use serde_json::json;

use super::{Database, PUBLICATION, READER, REPLICATOR, Server, Session};
use crate::suites::torture::{Feed, Table, Target, changes, pause, pause_before_commit, table_of};
use crate::{Connector, unique_name, wait_until};

const FIRST_ROWS: u32 = 9_000;

/// `orders` has a key and an index on its cursor, `notes` has neither, and `events` is insert-only.
const TABLES: &str = "
    CREATE SEQUENCE versions;
    CREATE TABLE orders (id bigserial PRIMARY KEY, version bigint DEFAULT nextval('versions'), at timestamptz);
    CREATE INDEX ON orders (at);
    CREATE TABLE notes (id bigserial, version bigint DEFAULT nextval('versions'), at timestamptz);
    CREATE INDEX ON notes (id);
    CREATE TABLE events (id bigserial PRIMARY KEY, version bigint DEFAULT nextval('versions'), at timestamptz);";

/// The log omits a `body` in `documents` that an update did not change. A new key in `parts` may move the
/// row to another partition, and one partition logs whole old rows.
const CHANGING_TABLES: &str = "
    CREATE TABLE orders (id bigint PRIMARY KEY, version bigint, body text);
    CREATE TABLE documents (LIKE orders INCLUDING ALL);
    ALTER TABLE documents ALTER body SET STORAGE EXTERNAL;
    CREATE TABLE parts (LIKE orders INCLUDING ALL) PARTITION BY HASH (id);
    CREATE TABLE parts_0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE parts_1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    ALTER TABLE parts_1 REPLICA IDENTITY FULL;
    CREATE TABLE numbers (n bigint PRIMARY KEY)";

/// A dedicated server, with the suite's tables.
pub struct Torture {
    server: Server,
    name: String,
    feeds: Vec<Feed>,
    deletes_rows: bool,
    /// Dropping the database would drop the tables. The mutex only makes the field `Sync`.
    _database: std::sync::Mutex<Database>,
}

impl Torture {
    pub fn start() -> Self {
        let database = start_database(TABLES);
        for table in ["orders", "notes", "events"] {
            database.execute(&format!(
                "INSERT INTO {table} (at) SELECT now() - n / 3 * interval '1s' FROM generate_series(1, {FIRST_ROWS}) n;
                 ANALYZE {table}"
            ));
        }
        Self::new(cursor_feeds(&database.connector()), database, false)
    }

    pub fn start_compare() -> Self {
        let database = start_changing_database();
        Self::new(
            changes::compare_feeds("public", &database.connector()),
            database,
            true,
        )
    }

    pub fn start_cdc() -> Self {
        let database = start_changing_database();
        database.execute(&format!(
            "CREATE PUBLICATION {PUBLICATION} FOR TABLE orders, documents, parts"
        ));
        let with_own_slot = || {
            let slot = unique_name("slot");
            let mut method = database.cdc_method();
            database.execute(&format!(
                "SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"
            ));
            method["replication_slot"] = slot.into();
            database.cdc_connector().with("replication_method", method)
        };
        Self::new(changes::log_feeds("public", with_own_slot), database, true)
    }

    fn new(feeds: Vec<Feed>, database: Database, deletes_rows: bool) -> Self {
        Self {
            server: database.server().clone(),
            name: database.name().to_owned(),
            feeds,
            deletes_rows,
            _database: database.into(),
        }
    }

    /// Disables the connector's wait for open transactions, which has no switch. Empty views shadow the views
    /// that list transactions.
    pub fn hide_open_transactions(self) -> Self {
        self.session().execute(&format!(
            "CREATE SCHEMA shadow;
             CREATE VIEW shadow.pg_locks AS SELECT * FROM pg_catalog.pg_locks WHERE false;
             CREATE VIEW shadow.pg_prepared_xacts AS SELECT * FROM pg_catalog.pg_prepared_xacts WHERE false;
             ALTER ROLE {READER} SET search_path = shadow, pg_catalog, public"
        ));
        self
    }

    fn session(&self) -> Session {
        self.server.session(&self.name)
    }

    /// Waits out a restart, and commits what the writer had prepared when it lost its connection.
    fn connect_writer(&self, writer: usize) -> Session {
        let attempt = || {
            let session = Session::try_connect(self.server.port().host, &self.name)?;
            session.try_rows("SET lock_timeout = '300ms'")?;
            if !session
                .try_rows(&format!("SELECT FROM pg_prepared_xacts WHERE gid = '{writer}'"))?
                .is_empty()
            {
                session.try_rows(&format!("COMMIT PREPARED '{writer}'"))?;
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
        self.feeds.clone()
    }

    fn write(&self, writer: usize, rng: &mut Rng, is_running: &dyn Fn() -> bool) -> usize {
        let mut session = self.connect_writer(writer);
        let mut committed = 0;
        while is_running() {
            match transact(&session, writer, rng, self.deletes_rows) {
                Ok(has_committed) => committed += usize::from(has_committed),
                Err(error) => {
                    // A duplicate key, a deadlock, a lock timeout, a shutdown.
                    let is_expected = |code: &str| {
                        ["23505", "40", "55", "57"]
                            .iter()
                            .any(|start| code.starts_with(start))
                    };
                    let code = error.as_database_error().and_then(|error| error.code());
                    assert!(code.is_none_or(|code| is_expected(&code)), "{error}");
                    drop(session);
                    session = self.connect_writer(writer);
                }
            }
            pause(rng, 5, 100);
        }
        committed
    }

    fn drop_connections(&self, rng: &mut Rng) -> usize {
        // Sometimes the writers' connections are dropped too, which rolls their transactions back.
        let others = if rng.u8(..4) == 0 {
            "datname = current_database()"
        } else {
            "false"
        };
        let sql = format!(
            "SELECT count(*) FILTER (WHERE pg_terminate_backend(pid)) FROM pg_stat_activity
             WHERE backend_type IN ('client backend', 'walsender') AND pid <> pg_backend_pid()
               AND (usename IN ('{READER}', '{REPLICATOR}') OR {others})"
        );
        let session = self.session();
        let mut dropped = 0;
        wait_until("there is a connection to drop", || {
            dropped = session.value(&sql);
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

fn start_database(tables: &str) -> Database {
    let database = Server::builder()
        .setting("deadlock_timeout", "100ms")
        .start()
        .database();
    database.execute(tables);
    database
}

fn start_changing_database() -> Database {
    let database = start_database(CHANGING_TABLES);
    database.execute(&format!(
        "INSERT INTO numbers SELECT generate_series(1, {}); {} ANALYZE",
        changes::NUMBERS,
        changes::first_rows()
    ));
    database
}

fn cursor_feeds(standard: &Connector) -> Vec<Feed> {
    let xmin = standard
        .clone()
        .with("replication_method", json!({"method": "Xmin"}));
    let by_cursor = standard.discover();
    let by_xmin = xmin.discover();
    let stamped = ["public.orders", "public.notes"];
    let [orders, notes] = stamped.map(|name| by_cursor.incremental(name, "at"));
    let events = by_cursor.incremental("public.events", "id");
    // A lookback would hide a mistake in the wait for open transactions.
    let no_lookback = standard.clone().with("lookback", "0s");
    vec![
        Feed::new("timestamp", &no_lookback, vec![orders.clone()]),
        Feed::new("serial", standard, vec![events.clone()]),
        Feed::new("all cursors", standard, vec![orders, notes, events]),
        Feed::new(
            "xmin",
            &xmin,
            stamped.map(|name| by_xmin.by_own_cursor(name)).into(),
        ),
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
    run("BEGIN")?;
    for _ in 0..rng.u8(1..=4) {
        // Also before the first write, when `now()` is fixed but the transaction has no id.
        pause(rng, 1, 30);
        let write = if deletes_rows {
            changes::statement(rng, "ON CONFLICT (id) DO UPDATE SET")
        } else {
            statement(rng)
        };
        run(&match rng.u8(..8) {
            0 => format!("SAVEPOINT s; {write}; RELEASE s"),
            1 => format!("SAVEPOINT s; {write}; ROLLBACK TO s"),
            _ => write,
        })?;
    }
    let ending = if rng.u8(..10) == 0 { "ROLLBACK" } else { "COMMIT" };
    let is_prepared = rng.u8(..6) == 0;
    if is_prepared {
        pause(rng, 1, 100);
        run(&format!("PREPARE TRANSACTION '{writer}'"))?;
    }
    pause_before_commit(rng);
    run(&if is_prepared {
        format!("{ending} PREPARED '{writer}'")
    } else {
        ending.to_owned()
    })?;
    Ok(ending == "COMMIT")
}

fn statement(rng: &mut Rng) -> String {
    let table = if rng.bool() { "orders" } else { "notes" };
    let stamp = match rng.u8(..40) {
        0 => "NULL::timestamptz",
        1 => "timestamptz '2099-01-01'",
        2 => "now() + interval '2s'",
        // Ties with other transactions. Rounded up, as no cursor sees a stamp from before its transaction.
        3..8 => "date_trunc('second', now()) + interval '1s'",
        _ => "now()",
    };
    let insert =
        |table, rows| format!("INSERT INTO {table} (at) SELECT {stamp} FROM generate_series(1, {rows})");
    let update = format!("UPDATE {table} SET version = DEFAULT, at = {stamp} WHERE id");
    match rng.u16(..400) {
        // More rows than the first chunks hold, or than a state has fingerprints for.
        0..3 => {
            let first = rng.u32(1..2_000);
            let span = format!("id BETWEEN {first} AND {}", first + rng.u32(2_100..7_000));
            format!("{update} IN (SELECT id FROM {table} WHERE {span} FOR UPDATE SKIP LOCKED)")
        }
        3 if rng.u8(..4) == 0 => insert("events", 2_500),
        // The bookmark stays 100 rows below the top, so it takes more to overtake an open transaction.
        3..30 => insert("events", rng.u32(101..200)),
        30..100 => insert("events", rng.u32(1..4)),
        100..200 => insert(table, rng.u32(1..4)),
        // Of the new rows only even ones change, so that no later write hides the loss of an odd one.
        200..250 => format!(
            "{update} = (SELECT max(id) / 2 * 2 - {} FROM {table})",
            rng.u32(..10) * 2
        ),
        _ => format!("{update} = {}", rng.u32(1..=FIRST_ROWS)),
    }
}
