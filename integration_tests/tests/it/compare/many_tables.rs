//! Small tables are read side by side, and still arrive whole and in the order of the catalog.

use std::thread;
use std::time::Duration;

use integration_tests::{Connector, Follower, Output};
use serde_json::{Value, json};

use super::{Db, on_all};

on_all!(
    every_table_arrives_whole_and_in_order,
    a_table_that_is_larger_than_its_statistics_arrives_whole,
    a_table_that_fails_holds_up_no_other,
    sql_with_a_nul_is_refused,
    a_table_that_is_locked_while_it_waits_is_read_last,
    the_states_of_a_log_grow_no_faster_than_its_tables,
);

/// Creates `t0`, `t1` and so on. Each table has as many rows as its number. Returns the names of the streams.
fn create_tables(db: &Db, numbers: std::ops::Range<u64>) -> Vec<String> {
    let create = |number| {
        db.execute(&format!(
            "CREATE TABLE t{number} (id int PRIMARY KEY, note text);
             INSERT INTO t{number} SELECT n, concat('row ', n, ' of {number}') FROM {}",
            db.series(number)
        ));
        db.stream(&format!("t{number}"))
    };
    numbers.map(create).collect()
}

fn follow(connector: Connector, streams: &[String]) -> Follower {
    Follower::new(connector, &streams.iter().map(String::as_str).collect::<Vec<_>>())
}

/// The streams that sent records. A stream is named again if another one interrupted it.
fn senders(output: &Output) -> Vec<String> {
    let mut streams: Vec<_> = output
        .records()
        .map(|record| record.stream().to_owned())
        .collect();
    streams.dedup();
    streams
}

fn rows_of(number: u64) -> Vec<Value> {
    (1..=number)
        .map(|id| json!({"id": id, "note": format!("row {id} of {number}")}))
        .collect()
}

fn every_table_arrives_whole_and_in_order(db: Db) {
    let mut streams = create_tables(&db, 0..140);
    streams.reverse();
    let connectors = [
        db.with_files(db.connector()),
        db.connector().with("max_db_connections", 1),
    ];
    let mut followers = connectors.map(|connector| follow(connector, &streams));
    for follower in &mut followers {
        assert_eq!(senders(&follower.sync()), streams[..139]);
        for number in 0..140 {
            assert_eq!(follower.rows(&db.stream(&format!("t{number}"))), rows_of(number));
        }
        assert_eq!(follower.sync().records().count(), 0);
    }

    db.execute(
        "DELETE FROM t1; UPDATE t70 SET note = 'changed' WHERE id = 7; INSERT INTO t139 VALUES (0, 'new')",
    );
    for follower in &mut followers {
        let output = follower.sync();
        assert_eq!(output.records().count(), 3, "{output}");
        for (table, change) in [("t1", "deleted 1"), ("t70", "updated 7"), ("t139", "created 0")] {
            assert_eq!(output.changes(&db.stream(table), "id"), [change]);
        }
    }
}

/// Both servers store such values outside the table's own pages, and Postgres compresses them.
fn a_table_that_is_larger_than_its_statistics_arrives_whole(db: Db) {
    let streams = create_tables(&db, 200..206);
    db.execute("UPDATE t202 SET note = repeat('a', 3000); UPDATE t204 SET note = repeat('b', 60000)");
    for connections in [1, 4] {
        let mut follower = follow(db.connector().with("max_db_connections", connections), &streams);
        assert_eq!(senders(&follower.sync()), streams);
        for (number, stream) in (200..).zip(&streams) {
            assert_eq!(follower.rows(stream).len(), number);
        }
        assert_eq!(follower.rows(&streams[4])[203]["note"], "b".repeat(60_000));
        assert_eq!(follower.rows(&streams[5]), rows_of(205));
    }
}

fn a_table_that_fails_holds_up_no_other(db: Db) {
    let streams = create_tables(&db, 1..9);
    // The subquery fails only once the statement runs, in the middle of a batch.
    let filter = "id = (SELECT id FROM t8 other)";
    let settings = json!([{"name": streams[3], "filter": filter}]);
    let mut follower = follow(db.connector(), &streams);
    follower.connector = follower.connector.with("streams", settings);
    db.execute("DROP TABLE t6");
    let output = follower.read();
    assert!(!output.status.success(), "{output}");
    for (number, stream) in (1..).zip(&streams) {
        let has_failed = [4, 6].contains(&number);
        let expected = if has_failed {
            (0, "INCOMPLETE")
        } else {
            (number, "COMPLETE")
        };
        let found = (
            output.records_of(stream).count(),
            output.statuses(stream).pop().unwrap(),
        );
        assert_eq!(found, expected, "{stream}: {output}");
    }
}

fn sql_with_a_nul_is_refused(db: Db) {
    let streams = create_tables(&db, 1..2);
    let selected = follow(db.connector(), &streams).streams;
    for entry in [
        json!({"name": streams[0], "filter": "true THEN true END;\0"}),
        json!({"name": "totals", "query": "SELECT 1 AS n;\0"}),
    ] {
        let output = db
            .connector()
            .with("streams", json!([entry]))
            .read(&selected, None);
        output.assert_error("config_error", &["NUL character"]);
    }
}

/// The first table fills the pipe, and the next ones the room for early reads.
fn a_table_that_is_locked_while_it_waits_is_read_last(db: Db) {
    let streams = create_tables(&db, 3_000..3_012);
    for stream in &streams {
        db.execute(&format!("UPDATE {stream} SET note = repeat('a', 200)"));
        db.execute(&format!("{} {stream}", db.pick("ANALYZE", "ANALYZE TABLE")));
    }
    let follower = follow(db.connector().with("max_db_connections", 1), &streams);
    let mut running = follower.spawn();
    thread::sleep(Duration::from_secs(3));
    db.execute(db.pick("BEGIN; LOCK t3010", "LOCK TABLES t3010 WRITE"));
    running.read_until(|message| {
        message
            .record()
            .is_some_and(|record| record.stream() == streams[11])
    });
    db.execute(db.pick("COMMIT", "UNLOCK TABLES"));

    let output = running.finish().success();
    assert_eq!(senders(&output)[10..], [&*streams[11], &*streams[10]]);
    assert_eq!(output.records_of(&streams[10]).count(), 3_010);
}

/// Each GLOBAL state repeats every stream, so one state for each table would cost the square of their number.
fn the_states_of_a_log_grow_no_faster_than_its_tables(db: Db) {
    let streams = create_tables(&db, 1..81);
    let mut follower = follow(db.cdc_connector(), &streams);
    let output = follower.sync();
    let states = output.payloads("state").len();
    assert!(states < streams.len() / 2, "{states} states");
    assert_eq!(follower.rows(&streams[79]), rows_of(80));
    assert_eq!(follower.sync().records().count(), 0);
}
