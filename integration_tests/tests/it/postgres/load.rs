//! What a read costs the server and the connector.

use std::time::Duration;

use integration_tests::harness::delayed_link::DelayedLink;
use integration_tests::servers::postgres::{Database, Server};
use integration_tests::wait_until;

use super::fixtures::{CONNECTOR_SESSIONS, MANY, assert_each_once, many_rows};

const MIB: u64 = 1 << 20;

/// Makes the table of [`many_rows`] so large that its read opens all connections at once.
const WIDEN: &str = "UPDATE t SET note = repeat('x', 150)";

fn database_that_logs_connections() -> Database {
    let server = Server::builder()
        .setting("log_connections", "on")
        .setting("log_disconnections", "on");
    server.start().database()
}

/// The most connections that a server's log shows open at once for the connector's role.
fn most_connections(log: &str) -> i32 {
    let mut open = 0;
    let counts = log
        .lines()
        .filter(|line| line.contains("user=reader"))
        .map(|line| {
            open +=
                i32::from(line.contains("connection authorized")) - i32::from(line.contains("disconnection"));
            open
        });
    counts.max().unwrap()
}

#[test]
fn max_db_connections_is_honoured() {
    let db = database_that_logs_connections();
    db.execute(&many_rows("PRIMARY KEY"));
    let catalog = db.connector().with("username", "postgres").discover();
    let connector = db.connector().with("max_db_connections", 1);
    let output = connector
        .read(&[catalog.incremental("public.t", "id")], None)
        .success();
    assert_each_once(output.integers("id"), MANY);
    assert_eq!(most_connections(&db.server().log()), 1);
}

#[test]
fn logins_side_by_side_stay_within_max_db_connections() {
    let db = database_that_logs_connections();
    db.execute(&(many_rows("PRIMARY KEY") + WIDEN));
    let catalog = db.connector().with("username", "postgres").discover();
    let link = DelayedLink::start(db.server().port().host, Duration::from_millis(20));
    let connector = db
        .connector()
        .with("port", link.port)
        .with("max_db_connections", 3);
    let output = connector
        .read(&[catalog.by_own_cursor("public.t")], None)
        .success();
    assert_each_once(output.integers("id"), MANY);
    assert_eq!(most_connections(&db.server().log()), 3);
}

#[test]
fn a_role_that_is_limited_to_one_connection_needs_no_setting() {
    let db = Database::new(&(many_rows("PRIMARY KEY") + WIDEN));
    let streams = [db.connector().discover().full_refresh("public.t")];
    let role = db.role();
    db.execute(&format!(
        "GRANT reader TO {role}; ALTER ROLE {role} CONNECTION LIMIT 1"
    ));
    assert_each_once(
        db.connector()
            .with("username", role)
            .read(&streams, None)
            .success()
            .integers("id"),
        MANY,
    );
}

#[test]
fn sessions_are_named_and_take_the_settings_in_jdbc_url_params() {
    let db = Database::new(
        "CREATE VIEW v AS
         SELECT current_setting('application_name') AS name, current_setting('statement_timeout') AS timeout",
    );
    let settings = |params: &str| {
        db.connector()
            .with("jdbc_url_params", params)
            .read_all("public.v")
            .rows("public.v")
            .remove(0)
    };
    assert!(
        settings("")["name"]
            .as_str()
            .unwrap()
            .to_lowercase()
            .contains("tidemark")
    );
    let given = settings("ApplicationName=nightly%20sync&options=-c%20statement_timeout=77s");
    assert_eq!([&given["name"], &given["timeout"]], ["nightly sync", "77s"]);
}

#[test]
fn a_read_is_many_short_transactions() {
    let db = Database::new(&many_rows("PRIMARY KEY"));
    let connector = db.connector();
    let mut running = connector.spawn_read(&[connector.discover().full_refresh("public.t")], None);
    running.read_records(1);
    // The reader has stalled, and vacuum must not be held back for as long as that lasts.
    let no_snapshot = format!("SELECT count(backend_xmin) = 0 FROM {CONNECTOR_SESSIONS}");
    wait_until("no snapshot is held", || db.holds(&no_snapshot));
    assert!(running.finish().success().payloads("state").len() > 1);
}

/// The connector's peak memory, taken when it has sent all but the last `left` of `rows` rows.
fn peak_memory(db: &Database, rows: usize, left: usize) -> u64 {
    let connector = db.connector();
    let mut running = connector.spawn_read(&[connector.discover().full_refresh("public.t")], None);
    running.read_records(rows - left);
    let peak = running.peak_memory();
    assert_eq!(running.finish().success().records().count(), rows);
    peak
}

#[test]
fn memory_is_bounded_in_bytes_when_small_rows_are_followed_by_large_ones() {
    let db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, body text);
         INSERT INTO t SELECT n, repeat('x', CASE WHEN n > 5000 THEN 100000 ELSE 1 END)
         FROM generate_series(1, 6500) n",
    );
    let peak = peak_memory(&db, 6500, 50);
    assert!(peak < 48 * MIB, "{} MiB for 150 MB of rows", peak / MIB);
}

#[test]
fn rows_of_20_mb_are_held_a_few_at_a_time() {
    let db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, body text);
         INSERT INTO t SELECT n, repeat('x', 20000000) FROM generate_series(1, 12) n",
    );
    let peak = peak_memory(&db, 12, 1);
    assert!(peak < 160 * MIB, "{} MiB for 240 MB of rows", peak / MIB);
}
