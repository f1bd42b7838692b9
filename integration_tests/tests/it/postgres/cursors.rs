//! What a cursor delivers from run to run, for each kind of value that it can hold.

use integration_tests::servers::postgres::Database;
use serde_json::json;

use super::fixtures::{MANY, assert_each_once};
use super::syncs::{STAMPED, Syncs, stamped_at};

#[test]
fn a_new_row_that_ties_with_the_bookmark_is_sent_alone() {
    for (kind, value) in [
        ("date", "2024-03-05"),
        ("bigint", "9007199254740993"),
        ("numeric", "0.10"),
    ] {
        let db = Database::new(&format!(
            "CREATE TABLE t (id int, at {kind}); INSERT INTO t VALUES (1, '{value}')"
        ));
        let mut syncs = Syncs::by(&db, "at");
        syncs.expect_once(&[1]);
        db.execute(&format!("INSERT INTO t VALUES (2, '{value}')"));
        syncs.expect_once(&[2]);
    }
}

#[test]
fn a_keyless_row_that_equals_one_already_sent_is_sent() {
    let insert = "INSERT INTO t VALUES (1, '2024-03-05')";
    let db = Database::new(&format!("CREATE TABLE t (id int, at date); {insert}"));
    let mut syncs = Syncs::by(&db, "at");
    syncs.expect(&[1]);
    db.execute(insert);
    syncs.expect_once(&[1]);
}

#[test]
fn a_row_one_microsecond_later_is_sent() {
    let db = Database::new(&stamped_at(&[
        "2024-03-05 10:00:00.600000",
        "2024-03-05 10:00:00.600001",
    ]));
    let mut syncs = Syncs::by(&db, "at");
    syncs.expect(&[1, 2]);
    db.execute("INSERT INTO t (at) VALUES ('2024-03-05 10:00:00.600002')");
    syncs.expect_once(&[3]);
}

#[test]
fn the_zones_of_server_and_connector_shift_no_cursor() {
    for (kind, zone) in [("timestamp", ""), ("timestamptz", "Z")] {
        let db = Database::new(&format!(
            "CREATE TABLE t (id int, at {kind});
             INSERT INTO t VALUES (1, '2024-03-04 23:59'), (2, '2024-03-05 00:00'), (3, '2024-03-05 10:00')"
        ));
        db.execute(&format!(
            "ALTER DATABASE {} SET timezone = 'Asia/Tokyo'",
            db.name()
        ));
        let mut syncs = Syncs::by(&db, "at").with("start_date", "2024-03-05");
        syncs.connector = syncs.connector.with_env("TZ", "America/Denver");
        syncs.expect(&[2, 3]);
        db.execute("INSERT INTO t VALUES (4, '2024-03-05 10:01')");
        let rows = syncs.expect_once(&[4]).rows("public.t");
        assert_eq!(rows[0]["at"], format!("2024-03-05T10:01:00.000000{zone}"));
    }
}

#[test]
fn a_row_in_the_future_is_sent_once_and_hides_no_other() {
    let db = Database::new(&stamped_at(&[
        "-infinity",
        "2024-03-05",
        "2099-01-01",
        "infinity",
    ]));
    let mut syncs = Syncs::by(&db, "at");
    syncs.expect(&[1, 2, 3, 4]);
    db.execute("INSERT INTO t DEFAULT VALUES");
    syncs.expect(&[5]);
    db.execute("UPDATE t SET note = 'changed' WHERE id = 3");
    syncs.expect_once(&[3]);
}

#[test]
fn rows_with_a_null_cursor_are_sent_when_new_or_changed() {
    let db = Database::new(&stamped_at(&["NULL", "NULL", "2024-03-05"]));
    let mut syncs = Syncs::by(&db, "at");
    syncs.expect_once(&[1, 2, 3]);
    db.execute("INSERT INTO t (at) VALUES (NULL); UPDATE t SET note = 'changed' WHERE id = 1");
    syncs.expect(&[1, 4]);
    db.execute("UPDATE t SET at = now() WHERE id = 2");
    syncs.expect_once(&[2]);
}

#[test]
fn a_start_date_leaves_out_null_cursors_with_a_warning() {
    let db = Database::new(&stamped_at(&["NULL", "2024-03-05"]));
    let mut syncs = Syncs::by(&db, "at").with("start_date", "2024-01-01");
    syncs.expect(&[2]).assert_warning(&["NULL", "cursor_fallback"]);
    syncs
        .with("start_date", "")
        .with("end_date", "2024-01-01")
        .expect_once(&[1]);
}

#[test]
fn cursor_fallback_stands_in_for_a_null_cursor() {
    let db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, created date, at date); CREATE INDEX ON t (coalesce(at, created));
         INSERT INTO t VALUES (1, '2023-01-01', NULL), (2, '2023-01-01', '2024-02-01'), (3, '2024-03-01', NULL)",
    );
    let mut syncs = Syncs::by(&db, "at")
        .with("start_date", "2024-01-01")
        .with_option("cursor_fallback", "created");
    assert_eq!(syncs.expect(&[2, 3]).logs("WARN"), [""; 0]);
    db.execute("INSERT INTO t VALUES (4, '2024-04-01', NULL); UPDATE t SET at = '2024-04-02' WHERE id = 1");
    syncs.expect_once(&[1, 4]);

    for wrong in ["id", "missing"] {
        let refused = syncs.clone().with_option("cursor_fallback", wrong).attempt();
        refused.assert_error("config_error", &["cursor_fallback", wrong]);
    }
}

#[test]
fn rows_that_move_during_a_read_displace_none() {
    let db = Database::new(&format!(
        "{STAMPED} INSERT INTO t (at) SELECT to_timestamp(n) FROM generate_series(1, {MANY}) n; ANALYZE t"
    ));
    // A start date makes the read follow the cursor's order, in which an update moves a row.
    let mut syncs = Syncs::by(&db, "at").with("start_date", "1970-01-01");
    let mut running = syncs
        .connector
        .spawn_read(std::slice::from_ref(&syncs.stream), None);
    running.read_to_checkpoint(1);
    db.execute(&format!(
        "UPDATE t SET at = now() WHERE id IN (1, {MANY}); DELETE FROM t WHERE id = 2"
    ));
    let first = running.finish().success();
    syncs.state = Some(first.state());
    syncs.expect_once(&[1, MANY]);
    assert_each_once(
        first
            .integers("id")
            .into_iter()
            .filter(|id| *id != MANY)
            .collect(),
        MANY - 1,
    );
}

#[test]
fn rows_stored_in_falling_order_leave_the_bookmark_at_the_highest() {
    let db = Database::new(&stamped_at(&["2024-03-03", "2024-03-02", "2024-03-01"]));
    let mut syncs = Syncs::by(&db, "at");
    syncs.expect_once(&[1, 2, 3]);
    db.execute("UPDATE t SET note = 'below the bookmark' WHERE id = 2");
    syncs.expect(&[]);
}

#[test]
fn an_empty_run_keeps_the_position_and_an_emptied_table_starts_again() {
    let db = Database::new(STAMPED);
    let mut syncs = Syncs::by(&db, "at");
    syncs.expect(&[]);
    db.execute("INSERT INTO t (at) VALUES ('2024-03-01'), ('2024-03-02')");
    syncs.expect(&[1, 2]);
    let bookmark = |state: serde_json::Value| {
        state
            .pointer("/0/stream/stream_state/progress/incremental/cursor/bookmark")
            .cloned()
            .expect("a bookmark")
    };
    let before = bookmark(syncs.expect(&[]).state());
    assert_eq!(bookmark(syncs.expect(&[]).state()), before);
    db.execute("TRUNCATE t");
    syncs.expect(&[]);
    db.execute("INSERT INTO t (at) VALUES ('2024-03-01'), ('2024-03-03')");
    syncs.expect(&[3, 4]);
}

#[test]
fn a_lookback_finds_late_rows_and_never_drags_the_bookmark_back() {
    let db = Database::new(&stamped_at(&[
        "2024-03-05 10:45",
        "2024-03-05 11:15",
        "2024-03-05 12:00",
    ]));
    let mut syncs = Syncs::by(&db, "at").with("lookback", "1h");
    syncs.expect(&[1, 2, 3]);
    db.execute("DELETE FROM t WHERE id = 3");
    syncs.expect_once(&[]);
    db.execute("INSERT INTO t (at) VALUES ('2024-03-05 10:59'), ('2024-03-05 11:00')");
    syncs.expect_once(&[5]);
    syncs
        .with("lookback", "60")
        .attempt()
        .assert_error("config_error", &["lookback", "unit"]);
}

#[test]
fn a_uuid_serves_as_a_key_and_is_refused_as_a_cursor() {
    let insert = |id: i32| format!("INSERT INTO t VALUES (gen_random_uuid(), {id}, now())");
    let db = Database::new(&format!(
        "CREATE TABLE t (k uuid PRIMARY KEY, id int, at timestamptz); {}",
        insert(1)
    ));
    let mut syncs = Syncs::by(&db, "at");
    syncs.expect(&[1]);
    db.execute(&insert(2));
    syncs.expect_once(&[2]);
    Syncs::by(&db, "k")
        .attempt()
        .assert_error("config_error", &["`k`", "cannot be a cursor"]);
}

#[test]
fn a_row_from_the_second_pass_of_a_repeated_hour_is_sent() {
    let db = Database::new(
        "CREATE TABLE t (id int, at timestamp); INSERT INTO t VALUES (1, '2023-11-05 01:30'), (2, '2023-11-05 01:59')",
    );
    let mut syncs = Syncs::by(&db, "at").with_option("cursor_timezone", "America/Denver");
    syncs.expect(&[1, 2]);
    db.execute("INSERT INTO t VALUES (3, '2023-11-05 01:00')");
    syncs.expect_once(&[3]);
}

#[test]
fn the_cursors_zone_says_what_lies_in_the_future() {
    let db = Database::new("CREATE TABLE t (id int, at timestamp)");
    let insert = |id: i32, ahead: &str| {
        db.execute(&format!(
            "INSERT INTO t VALUES ({id}, (now() + '{ahead}') AT TIME ZONE 'Pacific/Honolulu')"
        ));
    };
    insert(1, "3 hours");
    let mut named = Syncs::by(&db, "at").with_option("cursor_timezone", "Pacific/Honolulu");
    named.expect(&[1]);
    db.execute(&format!(
        "ALTER DATABASE {} SET timezone = 'Pacific/Honolulu'",
        db.name()
    ));
    let mut by_default = Syncs::by(&db, "at");
    by_default.expect(&[1]);

    insert(2, "0");
    named.expect_once(&[2]);
    by_default.expect_once(&[2]);
    for wrong in ["Mars/Olympus", "+05:00"] {
        let refused = named.clone().with_option("cursor_timezone", wrong).attempt();
        refused.assert_error("config_error", &["cursor_timezone", wrong]);
    }
}

#[test]
fn a_changed_cursor_column_starts_the_stream_again() {
    let db = Database::new(&stamped_at(&["2024-03-01", "2024-03-02"]));
    let mut syncs = Syncs::by(&db, "at");
    syncs.expect(&[1, 2]);
    syncs.stream = syncs.stream.with("cursor_field", json!(["id"]));
    syncs
        .expect_once(&[1, 2])
        .assert_warning(&["public.t", "starts again", "cursor"]);
}

#[test]
fn a_cursor_that_is_not_selected_still_moves() {
    let db = Database::new(&stamped_at(&["2024-03-01", "2024-03-02"]));
    let mut syncs = Syncs::by(&db, "at");
    syncs.stream = syncs.stream.select(&["id"]);
    syncs.expect(&[1, 2]);
    db.execute("INSERT INTO t DEFAULT VALUES");
    syncs.expect_once(&[3]);
}

#[test]
fn a_sequence_that_caches_numbers_is_refused() {
    for column in ["serial", "int GENERATED ALWAYS AS IDENTITY"] {
        let db = Database::new(&format!(
            "CREATE TABLE t (id {column} PRIMARY KEY); INSERT INTO t DEFAULT VALUES"
        ));
        let mut syncs = Syncs::by(&db, "id");
        assert_eq!(syncs.expect(&[1]).logs("WARN"), [""; 0]);
        db.execute("ALTER SEQUENCE t_id_seq CACHE 20");
        syncs.attempt().assert_error("config_error", &["CACHE 1"]);
    }
}

#[test]
fn a_number_or_a_text_that_is_far_too_high_hides_no_later_row() {
    for (cursor, outlier) in [("id", "(999999, '0')"), ("note", "(0, '2099-01-01')")] {
        let rows = |ids: &str| {
            format!("INSERT INTO t (id, note) SELECT n, date '2020-01-01' + n FROM generate_series({ids}) n;")
        };
        let db = Database::new(&format!(
            "{STAMPED} {} INSERT INTO t (id, note) VALUES {outlier}",
            rows("1, 500")
        ));
        let mut syncs = Syncs::by(&db, cursor);
        assert_eq!(syncs.run().records().count(), 501);
        db.execute(&rows("501, 502"));
        syncs.expect_once(&[501, 502]);
    }
}

#[test]
fn a_future_row_does_not_make_a_run_chase_its_writers() {
    let db = Database::new(&stamped_at(&["2099-01-01", "2020-01-01"]));
    let mut syncs = Syncs::by(&db, "at");
    syncs.run();
    let insert = |rows: i64| {
        db.execute(&format!(
            "INSERT INTO t (at) SELECT clock_timestamp() FROM generate_series(1, {rows})"
        ))
    };
    insert(MANY);
    let mut running = syncs
        .connector
        .spawn_read(std::slice::from_ref(&syncs.stream), syncs.state.as_ref());
    running.read_to_checkpoint(1);
    let mut checkpoints = 0;
    while let Some(message) = running.next_message() {
        if message.payload("state").is_some() {
            checkpoints += 1;
            assert!(checkpoints < 20, "the run does not end");
            insert(MANY);
        }
    }
    running.finish().success();
}
