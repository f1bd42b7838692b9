//! Changes to a Postgres table that write no row, and what each sync method must send after them.

use integration_tests::report_not_run;
use integration_tests::servers::postgres::{Database, PASSWORD, SUPERUSER, Server};
use serde_json::json;

use super::{Destination, Mode, ROWS, Sends};
use crate::postgres::fixtures::{ENGLISH, MANY, killed_at_checkpoint, many_rows};

const T: &str = "public.t";
const MODES: [Mode; 4] = [Mode::Cursor("at"), Mode::Cursor("id"), Mode::Xmin, Mode::Cdc];

const TYPES: &str = "CREATE TYPE e AS ENUM ('a', 'b'); CREATE TYPE pair AS (x int, mood e);";
const COLUMNS: &str =
    "id int PRIMARY KEY, at timestamptz, v int, s varchar(20), n numeric(8,2), mood e, pairs pair[]";

/// Rows with these ids, and with `v` to tell one load from another.
fn fill(table: &str, ids: &str, v: i32) -> String {
    format!(
        "INSERT INTO {table} (id, at, v, s, n, mood, pairs)
         SELECT i, timestamptz '2020-01-01' + i * interval '1h', i + {v}, 's' || i, i, 'a', ARRAY[(i, 'b')::pair]
         FROM generate_series({ids}) i;"
    )
}

fn plain_table() -> String {
    format!(
        "{TYPES} CREATE TABLE t ({COLUMNS}); {}",
        fill("t", &format!("1, {ROWS}"), 0)
    )
}

fn partitioned_table() -> String {
    format!(
        "{TYPES} CREATE TABLE t ({COLUMNS}) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (1) TO (501);
         CREATE TABLE high PARTITION OF t FOR VALUES FROM (501) TO (2000); {}",
        fill("t", &format!("1, {ROWS}"), 0)
    )
}

fn destination(db: &Database, name: &str, mode: Mode) -> Destination {
    let connector = match mode {
        Mode::Cursor(_) => db.connector(),
        Mode::Xmin => db
            .connector()
            .with("replication_method", json!({"method": "Xmin"})),
        Mode::Cdc => {
            db.publish("FOR ALL TABLES");
            db.cdc_connector()
        }
    };
    Destination::synced(connector, name, mode)
}

/// Makes each change in turn, with syncs between them. Statements that are joined by ` && ` commit one by
/// one.
fn assert_follows(setup: &str, name: &str, modes: &[Mode], changes: &[(&str, Sends)]) {
    // Xmin sends a row again while any transaction of the server is older, so no other test may share it.
    let server = Server::builder().start();
    for mode in modes {
        let db = server.database();
        db.execute(setup);
        let mut destination = destination(&db, name, *mode);
        for (change, sends) in changes {
            for statement in change.split(" && ") {
                db.execute(statement);
            }
            destination.assert_follows(change, *sends);
        }
    }
}

#[test]
fn harmless_changes_send_nothing() {
    let changes = [
        "ALTER TABLE t ADD empty int",
        "ALTER TABLE t ALTER s TYPE varchar(50), ALTER n TYPE numeric(12,2)",
        "ALTER TABLE t ALTER s TYPE text && VACUUM FULL t",
        "CREATE INDEX ON t (v); ALTER TABLE t ALTER v SET NOT NULL, ALTER v SET DEFAULT 3",
        "VACUUM FREEZE t && CLUSTER t USING t_pkey",
        "ALTER TYPE e ADD VALUE 'first' BEFORE 'a'",
    ];
    assert_follows(
        &plain_table(),
        T,
        &MODES,
        &changes.map(|change| (change, Sends::Nothing)),
    );
}

#[test]
fn a_wider_integer_sends_nothing_to_a_cursor_unless_its_values_change() {
    let changes = [
        ("ALTER TABLE t ALTER small TYPE int", Sends::Nothing),
        // The state identifies the newest rows by the bytes of their key, so those rows are sent again.
        ("ALTER TABLE t ALTER id TYPE bigint", Sends::AtMost(101)),
        ("ALTER TABLE t ALTER v TYPE bigint USING v * 100", Sends::Any),
    ];
    assert_follows(
        &format!("{} ALTER TABLE t ADD small int2 DEFAULT 1", plain_table()),
        T,
        &MODES[..2],
        &changes,
    );
}

#[test]
fn values_that_change_with_no_write_arrive() {
    let changes = [
        ("ALTER TABLE t ADD c int NOT NULL DEFAULT 7", Sends::AtMost(ROWS)),
        (
            "ALTER TABLE t ADD few int && UPDATE t SET few = 1 WHERE id <= 5",
            Sends::AtMost(10),
        ),
        ("ALTER TYPE e RENAME VALUE 'a' TO 'z'", Sends::Any),
        ("ALTER TYPE e RENAME VALUE 'b' TO 'y'", Sends::Any),
        ("ALTER TYPE pair ADD ATTRIBUTE z int", Sends::Any),
        (
            "ALTER TABLE t ALTER v TYPE int USING CASE WHEN id = 500 THEN 0 ELSE v END",
            Sends::Any,
        ),
        ("ALTER TABLE t ALTER v TYPE text", Sends::Any),
        ("ALTER TABLE t DROP c, ADD c int", Sends::Any),
        (
            "ALTER TABLE t RENAME s TO was_s; ALTER TABLE t RENAME v TO s; ALTER TABLE t RENAME was_s TO v",
            Sends::Any,
        ),
        // The state has a hash of each of the newest rows, so those rows are sent again.
        ("ALTER TABLE t DROP n", Sends::AtMost(101)),
        ("ALTER TABLE t ADD n int", Sends::Any),
    ];
    assert_follows(&plain_table(), T, &MODES, &changes);
}

#[test]
fn a_reloaded_or_swapped_table_is_read_again() {
    let one_row_differs = "CREATE TEMPORARY TABLE u AS TABLE t; UPDATE u SET v = -1 WHERE id = 500;";
    let changes = [
        format!("TRUNCATE t; {}", fill("t", "1, 1200", 1)),
        format!("{one_row_differs} TRUNCATE t; INSERT INTO t TABLE u; DROP TABLE u && VACUUM FULL t"),
        format!("DELETE FROM t; {}", fill("t", "1, 1200", 2)),
        // Neither end of this load lies at an end of the one before.
        format!("DELETE FROM t; {}", fill("t", "1050, 1150", 5)),
        format!(
            "CREATE TABLE u (LIKE t INCLUDING ALL); {} DROP TABLE t; ALTER TABLE u RENAME TO t",
            fill("u", "1, 900", 3)
        ),
        "ALTER TABLE t SET UNLOGGED && UPDATE t SET v = 0 WHERE id = 500 && ALTER TABLE t SET LOGGED"
            .to_owned(),
        "TRUNCATE t".to_owned(),
        fill("t", "1, 500", 4),
    ];
    let changes: Vec<_> = changes
        .iter()
        .map(|change| (change.as_str(), Sends::Any))
        .collect();
    assert_follows(&plain_table(), T, &MODES, &changes);
}

#[test]
fn numbers_that_are_used_again_arrive() {
    let refill = fill("t", "701, 1000", 1);
    let changes = [
        ("DELETE FROM t WHERE id > 700", Sends::AtMost(1)),
        (&refill, Sends::AtMost(300)),
    ];
    assert_follows(&plain_table(), T, &[Mode::Cursor("id")], &changes);
}

#[test]
fn only_a_partition_that_brings_rows_is_read() {
    let attach = format!(
        "CREATE TABLE old (LIKE t INCLUDING ALL); {} ALTER TABLE t ATTACH PARTITION old FOR VALUES FROM (-100) TO (1)",
        fill("old", "-49, 0", 0)
    );
    let changes = [
        (
            "CREATE TABLE next PARTITION OF t FOR VALUES FROM (2000) TO (3000)",
            Sends::Nothing,
        ),
        (
            "CREATE TABLE later (LIKE t) && ALTER TABLE t ATTACH PARTITION later FOR VALUES FROM (3000) TO (4000)",
            Sends::Nothing,
        ),
        ("VACUUM FULL t", Sends::Nothing),
        // Change data capture also has these rows in its log.
        (&attach, Sends::AtMost(100)),
        (
            "ALTER TABLE t DETACH PARTITION old && UPDATE old SET v = 0
             && ALTER TABLE t ATTACH PARTITION old FOR VALUES FROM (-100) TO (1)",
            Sends::AtMost(100),
        ),
        (
            &format!(
                "CREATE TABLE born PARTITION OF t FOR VALUES FROM (4000) TO (5000) && {}",
                fill("t", "4001, 4010", 0)
            ),
            Sends::AtMost(10),
        ),
    ];
    assert_follows(&partitioned_table(), T, &MODES, &changes);
}

#[test]
fn a_logged_deletion_arrives_though_its_partitioned_table_was_then_swapped() {
    let db = Database::new(&partitioned_table());
    let mut destination = destination(&db, T, Mode::Cdc);
    db.execute("DELETE FROM t WHERE id = 7");
    db.execute("CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u TABLE t; DROP TABLE t; ALTER TABLE u RENAME TO t");
    destination.assert_follows("a swap", Sends::Any);
    assert_eq!(destination.rows.len(), ROWS - 1);
}

#[test]
fn pg_repack_sends_nothing() {
    let server = Server::builder().start();
    // Only the distribution's build of the server comes with the extension.
    if std::env::var_os("POSTGRES_VERSION").is_some_and(|version| !version.is_empty()) {
        report_not_run("pg_repack under POSTGRES_VERSION");
        return;
    }
    for mode in [Mode::Cursor("at"), Mode::Cursor("id"), Mode::Cdc] {
        let db = server.database();
        db.execute(&format!("CREATE EXTENSION pg_repack; {}", plain_table()));
        let mut destination = destination(&db, T, mode);
        let (port, name) = (server.port().inside, db.name());
        server.sandbox().sh(&format!(
            "PGPASSWORD={PASSWORD} pg_repack -h 127.0.0.1 -p {port} -U {SUPERUSER} -t t {name}"
        ));
        destination.assert_follows("pg_repack", Sends::Nothing);
        db.execute("ALTER TABLE t SET UNLOGGED; UPDATE t SET v = 0 WHERE id = 500");
        db.execute("ALTER TABLE t SET LOGGED");
        destination.assert_follows("a rewrite that is not pg_repack's", Sends::Any);
    }
}

#[test]
fn values_that_were_written_and_then_altered_between_two_runs_arrive() {
    let changes = [
        "ALTER TYPE e ADD VALUE 'c' && UPDATE t SET mood = 'c' WHERE id = 500 && ALTER TYPE e RENAME VALUE 'c' TO 'd'",
        "ALTER TABLE t ADD c int && UPDATE t SET c = 5 WHERE id = 500 && ALTER TABLE t DROP c, ADD c int",
        "ALTER TABLE t ADD d int && UPDATE t SET d = 5 WHERE id = 500 && ALTER TABLE t ALTER d TYPE int USING NULL",
    ];
    assert_follows(
        &plain_table(),
        T,
        &[Mode::Cdc],
        &changes.map(|change| (change, Sends::Any)),
    );
}

#[test]
fn a_lower_numeric_scale_has_the_rows_read_again() {
    let changes = [
        ("ALTER TABLE t ALTER n TYPE numeric(12,1)", Sends::Any),
        ("ALTER TABLE t ALTER n TYPE numeric", Sends::Nothing),
    ];
    assert_follows(
        &format!("{} UPDATE t SET n = 1.55 WHERE id = 500", plain_table()),
        T,
        &MODES[..1],
        &changes,
    );
}

#[test]
fn a_table_that_is_attached_with_partitions_of_its_own_is_read() {
    let attach = "ALTER TABLE t ATTACH PARTITION old FOR VALUES FROM (-100) TO (1)";
    let create = format!(
        "CREATE TABLE old (LIKE t INCLUDING ALL) PARTITION BY HASH (id);
         CREATE TABLE leaf PARTITION OF old FOR VALUES WITH (MODULUS 1, REMAINDER 0); {} && {attach}",
        fill("old", "-49, 0", 0)
    );
    let detach = format!("ALTER TABLE t DETACH PARTITION old && UPDATE old SET v = 0 && {attach}");
    assert_follows(
        &partitioned_table(),
        T,
        &MODES,
        &[(&create, Sends::AtMost(100)), (&detach, Sends::AtMost(100))],
    );
}

#[test]
fn purging_old_rows_and_updating_new_ones_is_no_reload() {
    let work = |round: i32| {
        format!("DELETE FROM t WHERE id < {round} * 20; UPDATE t SET v = -{round}, at = now() WHERE id > 990")
    };
    let (first, second) = (work(1), work(2));
    assert_follows(
        &plain_table(),
        T,
        &MODES[..2],
        &[(&first, Sends::AtMost(10)), (&second, Sends::AtMost(10))],
    );
}

#[test]
fn ordinary_work_during_an_overwrite_does_not_fail_it() {
    let db = Database::new(&format!(
        "{} INSERT INTO t SELECT id + {MANY} * n FROM t, generate_series(1, 3) n",
        many_rows("PRIMARY KEY")
    ));
    let connector = db.connector();
    let mut running = connector.spawn_read(&[connector.discover().full_refresh(T)], None);
    running.read_to_checkpoint(1);
    db.execute("DELETE FROM t WHERE id < 20; UPDATE t SET note = 'changed'");
    assert_eq!(running.finish().success().records().count(), MANY as usize * 4);
}

#[test]
fn a_key_of_another_type_fails_the_stream() {
    for mode in [Mode::Cursor("at"), Mode::Xmin, Mode::Cdc] {
        let db = Database::new(&plain_table());
        let destination = destination(&db, T, mode);
        db.execute("ALTER TABLE t ALTER id TYPE text");
        destination
            .read(destination.stream())
            .assert_error("config_error", &[T, "key (id)", "new type"]);
    }
}

#[test]
fn a_bad_byte_in_a_key_that_the_filter_leaves_out_does_no_harm() {
    let db = Server::shared().database_with("ENCODING 'WIN1251' LOCALE 'C'");
    db.execute(r"CREATE TABLE t (id text PRIMARY KEY, n int); INSERT INTO t VALUES ('z', 1), (convert_from('\x6198', 'WIN1251'), -1)");
    let connector = db
        .connector()
        .with("streams", json!([{"name": "t", "filter": "n > 0"}]));
    assert_eq!(Destination::synced(connector, T, Mode::Cursor("n")).rows.len(), 1);
}

#[test]
fn row_security_that_hides_every_row_fails_the_stream() {
    let db = Database::new(&format!(
        "{} ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        plain_table()
    ));
    let connector = db.connector();
    connector
        .read(&[connector.discover().full_refresh(T)], None)
        .assert_error("config_error", &[T, "policy", "BYPASSRLS"]);
}

#[test]
fn a_view_is_read_again_when_its_query_or_its_table_changes() {
    let view = "CREATE VIEW shown AS SELECT id, at, v FROM t;";
    let (recreate, reload) = (
        format!("DROP VIEW shown; {view}"),
        format!("TRUNCATE t; {}", fill("t", "1, 1200", 1)),
    );
    let changes = [
        (recreate.as_str(), Sends::Nothing),
        ("VACUUM FULL t", Sends::Nothing),
        (
            "CREATE OR REPLACE VIEW shown AS SELECT id, at, v * 2 AS v FROM t",
            Sends::Any,
        ),
        (&reload, Sends::Any),
        (
            &format!("DROP VIEW shown; ALTER TABLE t DROP v, ADD v int DEFAULT 7; {view}"),
            Sends::Any,
        ),
        (
            &format!("DROP VIEW shown; ALTER TABLE t DROP v, ADD v int DEFAULT 8; {view}"),
            Sends::Any,
        ),
    ];
    assert_follows(
        &format!("{} {view}", plain_table()),
        "public.shown",
        &MODES[..1],
        &changes,
    );
}

#[test]
fn rows_that_a_new_policy_shows_arrive() {
    let policy = "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id % 100 <> 50)";
    let changes = [("ALTER POLICY p ON t USING (true)", Sends::Any)];
    assert_follows(&format!("{} {policy}", plain_table()), T, &MODES[..3], &changes);
}

#[test]
fn a_key_that_is_no_longer_unique_fails_the_stream() {
    for mode in MODES {
        let db = Database::new(&plain_table());
        let destination = destination(&db, T, mode);
        let old_catalog = destination.stream();
        db.execute("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v)");
        db.execute(&fill("t", "1, 2", 5));
        destination
            .read(old_catalog.clone())
            .assert_error("config_error", &[T, "key", "(id)"]);
        // A Singer catalog names the key without saying that the source defined it.
        let mut named = old_catalog.with("primary_key", json!([["id"]]));
        named.0["stream"]["source_defined_primary_key"] = json!([]);
        destination
            .read(named)
            .assert_error("config_error", &[T, "key", "(id)"]);
    }
}

#[test]
fn a_collation_that_changes_during_a_read_loses_no_row() {
    let db = Database::new(&format!(
        "{ENGLISH} CREATE TABLE t (id text COLLATE \"C\" PRIMARY KEY, at date);
         INSERT INTO t SELECT substr('aB', n % 2 + 1, 1) || n, date '2020-01-01' + n % 300 FROM generate_series(1, 200000) n"
    ));
    let mut destination = Destination::new(db.connector(), T, Mode::Cursor("at"));
    let mut running = destination.connector.spawn_read(&[destination.stream()], None);
    running.read_to_checkpoint(1);
    db.execute("ALTER TABLE t ALTER id TYPE text COLLATE english");
    destination.keep(&running.finish().success());
    assert_eq!(destination.rows.len(), 200_000);
}

#[test]
fn a_table_that_is_reloaded_during_a_read_is_read_again_in_the_same_run() {
    let db = Database::new(&format!(
        "{} INSERT INTO t SELECT id + {MANY} * n FROM t, generate_series(1, 3) n",
        many_rows("PRIMARY KEY")
    ));
    let mut destination = Destination::new(db.connector(), T, Mode::Cursor("id"));
    let mut running = destination.connector.spawn_read(&[destination.stream()], None);
    running.read_to_checkpoint(1);
    db.execute("TRUNCATE t; INSERT INTO t VALUES (1, 'new'), (1000000, 'new')");
    destination.keep(&running.finish().success());
    destination.assert_holds_table("a reload during the read");
}

#[test]
fn a_new_column_still_reaches_every_row_after_a_kill() {
    let db = Database::new(&many_rows("PRIMARY KEY"));
    let mut destination = Destination::synced(db.connector(), T, Mode::Cursor("id"));
    db.execute("ALTER TABLE t ADD c int DEFAULT 7");
    let mut running = destination
        .connector
        .spawn_read(&[destination.stream()], destination.state.as_ref());
    running.read_to_checkpoint(1);
    let killed = running.kill();
    destination.keep(&killed);
    destination.assert_follows("a kill", Sends::AtMost(MANY as usize - 1));
}

#[test]
fn a_full_refresh_goes_on_only_if_the_rows_that_it_sent_are_unchanged() {
    for change in [
        "DELETE FROM t WHERE id = 700",
        "UPDATE t SET note = '' WHERE id = 700",
        "TRUNCATE t; INSERT INTO t VALUES (700)",
    ] {
        let db = Database::new(&many_rows("PRIMARY KEY"));
        let connector = db.connector();
        let overwrite = [connector.discover().full_refresh(T)];
        let append = [overwrite[0].clone().with("destination_sync_mode", "append")];
        let killed = killed_at_checkpoint(&connector, &overwrite);

        db.execute("INSERT INTO t VALUES (1000000)");
        let resumed = connector.read(&overwrite, Some(&killed.state())).success();
        assert_eq!(
            killed.records().count() + resumed.records().count(),
            MANY as usize + 1
        );

        db.execute(change);
        connector
            .read(&overwrite, Some(&killed.state()))
            .assert_error("config_error", &[T, "overwrite", "state"]);
        let restarted = connector.read(&append, Some(&killed.state())).success();
        assert_eq!(
            restarted.integers("id"),
            db.column::<i64>("SELECT id FROM t ORDER BY id"),
            "{change}"
        );
    }
}

#[test]
fn a_text_cursor_loses_no_row_whatever_its_encoding_or_collation() {
    let koi8 = Server::shared().database_with("ENCODING 'KOI8R' LOCALE 'C'");
    let english = Database::new(ENGLISH);
    for (db, collation, series) in [
        (koi8, "\"C\"", ["Б", "В", "Г", "Д"]),
        (english, "english", ["a", "B", "c", "D"]),
    ] {
        db.execute(&format!(
            "CREATE TABLE t (id text COLLATE {collation} PRIMARY KEY)"
        ));
        let mut destination = Destination::new(db.connector(), T, Mode::Cursor("id"));
        for letter in series {
            db.execute(&format!(
                "INSERT INTO t SELECT '{letter}' || n FROM generate_series(101, 400) n"
            ));
            destination.assert_follows(letter, Sends::Any);
        }
        assert_eq!(destination.rows.len(), 1200);
    }
}

#[test]
fn a_row_that_an_application_stamped_a_moment_ago_arrives() {
    let db = Database::new("CREATE TABLE t (id int PRIMARY KEY, at timestamptz); CREATE INDEX ON t (at);
                            INSERT INTO t SELECT n, now() - n * interval '1ms' FROM generate_series(1, 30000) n");
    let mut destination = Destination::synced(db.connector(), T, Mode::Cursor("at"));
    db.execute("INSERT INTO t SELECT -n, now() FROM generate_series(1, 100) n");
    destination.assert_follows("new rows", Sends::AtMost(100));
    db.execute("INSERT INTO t SELECT 0, max(at) - interval '20ms' FROM t");
    destination.assert_follows("a late stamp", Sends::AtMost(50));
}

#[test]
fn an_old_bookmark_stops_reading_its_last_five_minutes() {
    let db = Database::new("CREATE TABLE t (id int PRIMARY KEY, at timestamptz);
                            INSERT INTO t SELECT n, timestamptz '2020-01-01 12:00' - n * interval '1s' FROM generate_series(0, 999) n");
    let mut destination = Destination::new(db.connector(), T, Mode::Cursor("at"));
    let summary = |destination: &Destination| {
        destination.state.as_ref().unwrap()[0]["stream"]["stream_state"]["summary"].clone()
    };
    destination.sync();
    assert_eq!(summary(&destination), "at: up to 2020-01-01 11:55:00");
    assert_eq!(destination.sync().records().count(), 0);
    assert_eq!(summary(&destination), "at: up to 2020-01-01 12:00:00");
    db.execute("INSERT INTO t VALUES (-1, '2020-01-01 12:01')");
    destination.assert_follows("a new row", Sends::AtMost(1));
}

#[test]
fn a_new_empty_column_does_not_repeat_recent_rows() {
    let setup = format!("{} UPDATE t SET at = now()", plain_table());
    assert_follows(
        &setup,
        T,
        &MODES[..1],
        &[("ALTER TABLE t ADD empty int", Sends::Nothing)],
    );
}
