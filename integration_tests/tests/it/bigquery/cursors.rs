//! Cursors, and the windows and filters on them.

use integration_tests::servers::bigquery::{Dataset, require_bigquery};
use serde_json::json;

use super::syncs::{Syncs, both_paths, insert, stamped, three_days};

const TIMES: [&str; 3] = ["TIMESTAMP", "DATETIME", "DATE"];

#[test]
fn ties_nulls_and_future_rows_in_any_order_are_sent_once() {
    require_bigquery!();
    for kind in TIMES {
        let dataset = stamped(kind, &["2099-01-01", "2024-03-05", "2024-03-01", "NULL"]);
        let mut syncs = Syncs::by(&dataset, "stamp");
        syncs.sends(1..=4);
        insert(&dataset, kind, 5, &["2024-03-05", "2024-03-06", "NULL"]);
        syncs.sends_once(5..=7);
    }
}

#[test]
fn microseconds_count_in_a_cursor_whose_name_has_a_space() {
    require_bigquery!();
    for kind in ["TIMESTAMP", "DATETIME"] {
        let row = |id| format!("INSERT INTO t VALUES ({id}, {kind} '2024-03-05 10:00:00.60000{id}')");
        let dataset = Dataset::new(&format!(
            "CREATE TABLE t (id INT64, `Event Timestamp` {kind}); {}",
            row(1)
        ));
        let mut syncs = Syncs::by(&dataset, "Event Timestamp").with_options(json!({"lookback": "0 seconds"}));
        syncs.sends([1]);
        dataset.execute(&row(2));
        syncs.sends_once([2]);
    }
}

#[test]
fn integers_and_text_are_cursors() {
    require_bigquery!();
    for (kind, falling, top, above) in [
        (
            "INT64",
            "9223372036854775806 - n",
            "9223372036854775806",
            "9223372036854775807",
        ),
        (
            "STRING",
            r"CONCAT('it\'s \\ ', CAST(999 - n AS STRING))",
            r"it\'s \\ 999",
            "é",
        ),
    ] {
        let dataset = stamped(kind, &[top, "NULL"]);
        dataset.execute(&format!(
            "INSERT INTO t (id, stamp) SELECT n, {falling} FROM UNNEST(GENERATE_ARRAY(3, 150)) n"
        ));
        let mut syncs = Syncs::by(&dataset, "stamp");
        syncs.sends(1..=150);
        insert(&dataset, kind, 151, &[top, above, "NULL"]);
        syncs.sends_once(151..=153);
    }
}

#[test]
fn a_large_tie_resends_only_the_bucket_that_changed() {
    require_bigquery!();
    let dataset = stamped("DATE", &["2024-03-05"]);
    dataset.execute(
        "INSERT INTO t (id, stamp) SELECT n, DATE '2024-03-05' FROM UNNEST(GENERATE_ARRAY(2, 2500)) n",
    );
    let mut syncs = Syncs::by(&dataset, "stamp");
    syncs.sends_once(1..=2500);
    insert(&dataset, "DATE", 2501, &["2024-03-05"]);
    for output in syncs.run() {
        let ids = output.integers("id");
        assert!(ids.contains(&2501) && ids.len() < 20, "{ids:?}");
    }
}

#[test]
fn neither_an_empty_table_nor_a_lookback_drags_the_state_back() {
    require_bigquery!();
    let dataset = Dataset::new("CREATE TABLE t (id INT64, stamp TIMESTAMP)");
    let mut syncs = Syncs::by(&dataset, "stamp").with_options(json!({"lookback": "1 hour"}));
    syncs.sends([]);
    insert(
        &dataset,
        "TIMESTAMP",
        1,
        &[
            "2024-03-05 08:45:00",
            "2024-03-05 09:30:00",
            "2024-03-05 10:00:00",
        ],
    );
    syncs.sends(1..=3);
    dataset.execute("DELETE FROM t WHERE id = 3");
    syncs.sends_once([]);
    insert(&dataset, "TIMESTAMP", 4, &["2024-03-05 09:15:00"]);
    syncs.sends([4]);
}

#[test]
fn a_window_takes_its_start_but_not_its_end_and_can_be_widened() {
    require_bigquery!();
    for kind in TIMES {
        let dataset = stamped(kind, &["2024-01-31", "2024-02-01", "2024-03-01"]);
        let between = |start: &str, end: &str| json!({"start_date": start, "end_date": end});
        let mut february = Syncs::by(&dataset, "stamp").with_options(between("2024-02-01", "2024-03-01"));
        february.sends([2]);
        february
            .with_options(between("2023-01-01", "2025-01-01"))
            .sends([1, 3]);
    }
}

#[test]
fn a_full_refresh_takes_a_window_on_a_named_column() {
    require_bigquery!();
    let dataset = three_days("DATE");
    let entry =
        json!({"name": "t", "window_column": "stamp", "start_date": "2024-03-02", "end_date": "2024-03-03"});
    for connector in both_paths(&dataset) {
        assert_eq!(
            connector
                .with("streams", json!([entry]))
                .read_all(&dataset.stream("t"))
                .integers("id"),
            [2]
        );
    }
}

#[test]
fn a_filter_applies_to_every_run() {
    require_bigquery!();
    let dataset = three_days("TIMESTAMP");
    let filter = json!({"filter": "id = 1 OR id > 2 -- not the second"});
    let mut syncs = Syncs::by(&dataset, "stamp").with_options(filter);
    syncs.sends([1, 3]);
    dataset.execute("UPDATE t SET stamp = TIMESTAMP '2024-04-01' WHERE id > 1");
    syncs.sends_once([3]);
}

#[test]
fn a_filter_that_is_no_condition_is_refused() {
    require_bigquery!();
    let mut syncs = Syncs::by(&three_days("TIMESTAMP"), "stamp");
    for filter in [
        "no_such_column = 1",
        "false) OR (true",
        "true); DELETE FROM t WHERE (true",
    ] {
        syncs = syncs.with_options(json!({"filter": filter}));
        for output in syncs.attempt() {
            output.assert_error("config_error", &["filter"]);
            assert_eq!(output.records().count(), 0, "{filter}");
        }
    }
}

#[test]
fn a_fallback_stands_in_for_null() {
    require_bigquery!();
    let dataset = Dataset::new(
        "CREATE TABLE t (id INT64, stamp DATE, made DATE);
         INSERT INTO t VALUES (1, NULL, '2024-02-01'), (2, '2024-03-05', '2020-01-01'), (3, NULL, '2020-01-01')",
    );
    let options = json!({"cursor_fallback": "made", "start_date": "2024-01-01"});
    let mut syncs = Syncs::by(&dataset, "stamp").with_options(options);
    syncs.sends([1, 2]);
    dataset.execute("INSERT INTO t VALUES (4, NULL, '2024-04-01')");
    syncs.sends_once([4]);
}

#[test]
fn a_view_follows_the_table_under_it() {
    require_bigquery!();
    let dataset = Dataset::new("CREATE TABLE base AS SELECT 1 id, TIMESTAMP '2024-03-01' stamp");
    dataset.execute(&format!(
        "CREATE VIEW t AS SELECT * FROM {}",
        dataset.stream("base")
    ));
    let mut syncs = Syncs::by(&dataset, "stamp");
    syncs.sends([1]);
    dataset.execute("INSERT INTO base VALUES (2, TIMESTAMP '2024-03-02')");
    syncs.sends_once([2]);
    assert_eq!(
        dataset.connector().read_all(&dataset.stream("t")).integers("id"),
        [1, 2]
    );
}
