//! Cursors, the windows and filters on them, and Airbyte's saved state.

use integration_tests::servers::mysql::{Database, Flavour, on_both, series};
use serde_json::{Value, json};

use super::syncs::{STAMPED, Syncs, alone, dated, stream_t, three_days};

const TIMES: [&str; 3] = ["timestamp", "datetime", "date"];

fn a_tie_within_one_second_sends_nothing_twice(flavour: Flavour) {
    let db = dated(flavour, "timestamp", &["2024-03-05 10:00:00"; 3]);
    let mut syncs = Syncs::by(&db, "at");
    syncs.sends_once(1..=3);
    db.execute("INSERT INTO t (at) VALUES ('2024-03-05 10:00:00'); UPDATE t SET note = 'again' WHERE id = 2");
    syncs.sends_once([2, 4]);
}

fn microseconds_count_and_a_future_row_hides_nothing(flavour: Flavour) {
    let db = dated(
        flavour,
        "datetime(6)",
        &["2024-03-05 10:00:00.600001", "2099-01-01"],
    );
    let mut syncs = Syncs::by(&db, "at");
    syncs.sends([1, 2]);
    db.execute("INSERT INTO t (at) VALUES ('2024-03-05 10:00:00.600002')");
    syncs.sends_once([3]);
}

fn a_zero_date_counts_as_null(flavour: Flavour) {
    for kind in TIMES {
        let db = dated(flavour, kind, &["0000-00-00", "NULL", "2024-03-05"]);
        let mut syncs = Syncs::by(&db, "at");
        let mut recent = syncs.with_options(json!({"start_date": "1900-01-01"}));
        recent.sends([3]).assert_warning(&["NULL", "left out"]);
        syncs.sends(1..=3);
        db.execute("INSERT INTO t (at) VALUES ('0000-00-00'), (NULL)");
        syncs.sends_once([4, 5]);
    }
}

fn numbers_and_text_are_cursors(flavour: Flavour) {
    for (kind, old, new) in [
        ("bigint unsigned", "18446744073709551614", "18446744073709551615"),
        (
            "decimal(30,20) zerofill",
            "1.00000000000000000001",
            "1.00000000000000000002",
        ),
        ("varchar(9) CHARSET latin1", "é", "€"),
    ] {
        let db = dated(flavour, kind, &[old; 150]);
        let mut syncs = Syncs::by(&db, "at");
        syncs.sends(1..=150);
        db.execute(&format!("INSERT INTO t (at) VALUES ('{new}')"));
        syncs.sends_once([151]);
    }
}

fn a_later_run_reads_many_changes_through_the_index(flavour: Flavour) {
    let rows = format!(
        "SELECT TIMESTAMP'2020-01-01 00:00:00' + INTERVAL n MINUTE FROM {}",
        series(40_000)
    );
    let (_server, db) = alone(
        flavour,
        &format!("{STAMPED} INSERT INTO t (at) {rows}; ANALYZE TABLE t"),
    );
    let mut syncs = Syncs::by(&db, "at");
    assert_eq!(syncs.sends(1..=40_000).logs("WARN"), [""; 0]);
    db.execute(
        "UPDATE t SET at = TIMESTAMP'2024-01-01 00:00:00' - INTERVAL id DIV 50 SECOND WHERE id % 3 = 0",
    );
    syncs.sends_once((3..=40_000).step_by(3));
}

fn a_cursor_without_an_index_causes_a_warning_with_the_statement_to_run(flavour: Flavour) {
    let db = three_days(flavour);
    db.execute("ALTER TABLE t DROP KEY at");
    let small = Syncs::by(&db, "at").sends_once(1..=3);
    assert!(!small.stdout.contains("no index"));

    db.execute(&format!(
        "INSERT INTO t (id, at) SELECT n + 3, '2024-01-01' FROM {}; ANALYZE TABLE t",
        integration_tests::servers::mysql::series(70_000)
    ));
    Syncs::by(&db, "at")
        .sends_once(1..=70_003)
        .assert_warning(&["no index", "ADD INDEX (`at`)"]);
}

fn a_window_takes_its_start_and_can_be_widened_past_2038(flavour: Flavour) {
    for kind in TIMES {
        let db = dated(
            flavour,
            kind,
            &["2024-01-31 23:59:59", "2024-02-01", "2024-03-01"],
        );
        let between = |start: &str, end: &str| json!({"start_date": start, "end_date": end});
        let mut february = Syncs::by(&db, "at").with_options(between("2024-02-01", "2024-03-01"));
        february.sends([2]);
        february
            .with_options(between("1950-01-01", "2200-01-01"))
            .sends_once([1, 3]);
    }
}

fn a_filter_applies_to_every_run(flavour: Flavour) {
    let db = three_days(flavour);
    let mut syncs =
        Syncs::by(&db, "at").with_options(json!({"filter": "id = 1 OR id > 2 -- not the second"}));
    syncs.sends([1, 3]);
    db.execute("UPDATE t SET at = now() WHERE id > 1");
    syncs.sends_once([3]);
}

fn a_filter_that_is_more_than_a_condition_is_refused(flavour: Flavour) {
    let db = three_days(flavour);
    db.execute("CREATE FUNCTION wipe() RETURNS int DETERMINISTIC BEGIN DELETE FROM t; RETURN 1; END");
    // Unlike the usual user, this one has the right to write.
    let mut syncs = Syncs::by(&db, "at");
    let user = db.user();
    db.execute(&format!("GRANT ALL ON {}.* TO {user}", db.name()));
    syncs.connector = db.connector().with("username", user);
    for filter in [
        "true); DELETE FROM t; SELECT (true",
        "true THEN true END; DELETE FROM t; SELECT CASE WHEN true",
        "false) OR (true",
        "id = 1 /* unfinished",
        "no_such_column = 1",
        "wipe()",
    ] {
        let output = syncs.with_options(json!({"filter": filter})).attempt();
        output.assert_error("config_error", &["filter"]);
        assert!(
            output.records().next().is_none() && db.holds("SELECT count(*) = 3 FROM t"),
            "{filter}"
        );
    }
}

fn a_fallback_stands_in_for_null_and_zero_dates(flavour: Flavour) {
    let db = dated(flavour, "datetime", &["NULL", "0000-00-00", "2024-03-05", "NULL"]);
    db.execute(
        "ALTER TABLE t ADD made datetime DEFAULT '2024-02-01'; UPDATE t SET made = '2020-01-01' WHERE id > 2",
    );
    let options = json!({"cursor_fallback": "made", "start_date": "2024-01-01"});
    Syncs::by(&db, "at").with_options(options).sends_once(1..=3);
}

fn the_zone_of_a_cursor_says_what_is_in_the_future(flavour: Flavour) {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, at datetime, KEY (at));
                 INSERT INTO t VALUES (1, UTC_TIMESTAMP() - INTERVAL 1 HOUR)";
    let (_server, db) = alone(flavour, setup);
    let mut syncs = Syncs::by(&db, "at").with_options(json!({"cursor_timezone": "-07:00"}));
    syncs.sends([1]);
    db.execute("INSERT INTO t VALUES (2, UTC_TIMESTAMP() - INTERVAL 7 HOUR)");
    syncs.sends_once([2]);
    let unknown = syncs
        .with_options(json!({"cursor_timezone": "Mars/Olympus"}))
        .attempt();
    unknown.assert_error("config_error", &["cursor_timezone", "Mars/Olympus"]);
}

fn a_view_and_a_table_without_a_key_are_read(flavour: Flavour) {
    for kind in ["VIEW", "TABLE"] {
        let db = three_days(flavour);
        db.execute(&format!(
            "RENAME TABLE t TO base; CREATE {kind} t AS SELECT * FROM base"
        ));
        assert_eq!(db.connector().read_all(&stream_t(&db)).integers("id"), [1, 2, 3]);
        Syncs::by(&db, "at").sends_once(1..=3);
    }
}

fn inheriting(db: &Database, cursor: &str, saved: Value) -> Syncs {
    let mut syncs = Syncs::by(db, cursor);
    let stream = json!({"stream_descriptor": {"name": "t", "namespace": db.name()}, "stream_state": saved});
    syncs.state = Some(json!([{"type": "STREAM", "stream": stream}]));
    syncs
}

fn the_state_of_airbyte_is_taken_over(flavour: Flavour) {
    let db = three_days(flavour);
    for (column, value) in [
        ("at", "2024-03-02T00:00:00.000000Z"),
        ("at", "2024-03-02T00:00:00"),
        ("id", "2"),
    ] {
        let saved = json!({"version": 2, "state_type": "cursor_based", "cursor_field": [column], "cursor": value,
                           "stream_name": "t", "stream_namespace": db.name(), "cursor_record_count": 1});
        inheriting(&db, column, saved).sends_once([2, 3]);
    }
    let unfinished = json!({"version": 2, "state_type": "primary_key", "pk_name": "id", "pk_val": "2"});
    inheriting(&db, "at", unfinished)
        .sends(1..=3)
        .assert_warning(&["starts again", "inherited state"]);
}

on_both!(
    a_tie_within_one_second_sends_nothing_twice,
    microseconds_count_and_a_future_row_hides_nothing,
    a_zero_date_counts_as_null,
    numbers_and_text_are_cursors,
    a_later_run_reads_many_changes_through_the_index,
    a_cursor_without_an_index_causes_a_warning_with_the_statement_to_run,
    a_window_takes_its_start_and_can_be_widened_past_2038,
    a_filter_applies_to_every_run,
    a_filter_that_is_more_than_a_condition_is_refused,
    a_fallback_stands_in_for_null_and_zero_dates,
    the_zone_of_a_cursor_says_what_is_in_the_future,
    a_view_and_a_table_without_a_key_are_read,
    the_state_of_airbyte_is_taken_over,
);
