//! Restating by a `window_column`, which replaces the period in the sinks' tables.

use serde_json::{Value, json};

use super::{Copies, copies_by, lines};

const SALES: &str = "
    CREATE TABLE t (id int PRIMARY KEY, day date, amount int, updated_at timestamptz DEFAULT '2025-01-01');
    INSERT INTO t (id, day, amount) VALUES (1, '2024-01-31', 1), (2, '2024-02-01', 2), (3, '2024-02-15', 3),
        (4, '2024-02-29', 4), (5, '2024-03-01', 5), (6, NULL, 6)";

const FEBRUARY: [&str; 4] = ["--start-date", "2024-02-01", "--end-date", "2024-03-01"];

fn by_day(copies: &Copies, mut entry: Value) {
    entry["name"] = "t".into();
    entry["window_column"] = "day".into();
    copies.project.set("streams", json!([entry]));
}

fn amounts(copies: &Copies) -> Vec<String> {
    lines(copies.rows("SELECT id, amount FROM t ORDER BY 1, 2"))
}

#[test]
fn the_period_is_replaced_beside_every_way_of_reading() {
    for (method, keys, catches_up) in [
        ("Standard", json!({"cursor": "updated_at"}), false),
        ("Compare", json!({"mode": "full_refresh"}), true),
        ("Compare", json!({}), true),
        ("Xmin", json!({}), true),
        ("CDC", json!({}), true),
    ] {
        let (source, copies) = copies_by(method, SALES);
        by_day(&copies, keys);
        copies.run(&[]).success();
        source.execute(
            "UPDATE t SET amount = amount * 10; DELETE FROM t WHERE id = 3; UPDATE t SET day = '2024-04-01' WHERE id = 4;
             INSERT INTO t (id, day, amount) VALUES (7, '2024-02-07', 70), (8, '2024-05-01', 80)",
        );
        for _ in 0..2 {
            copies.run(&FEBRUARY).success();
            assert_eq!(
                amounts(&copies),
                ["1|1", "2|20", "5|5", "6|6", "7|70"],
                "{method}"
            );
        }
        if catches_up {
            copies.run(&[]).success();
            copies.assert_equal(&source);
        }
    }
}

#[test]
fn a_row_that_moves_into_the_period_is_not_repeated() {
    for keys in [
        json!({"mode": "full_refresh"}),
        json!({"cursor": "updated_at"}),
        json!({}),
    ] {
        let (source, copies) = copies_by("Compare", SALES);
        by_day(&copies, keys);
        copies.run(&[]).success();
        source.execute("UPDATE t SET day = '2024-02-11' WHERE id = 1");
        copies.run(&FEBRUARY).success();
        copies.assert_equal(&source);
    }
}

#[test]
fn a_compared_stream_stays_right_when_restated_changes_are_undone() {
    let (source, copies) = copies_by("Compare", SALES);
    by_day(&copies, json!({}));
    copies.run(&[]).success();
    source.execute("UPDATE t SET amount = 0 WHERE id = 2; UPDATE t SET day = '2024-04-01' WHERE id = 4; INSERT INTO t VALUES (7, '2024-02-07')");
    copies.warehouse.execute("UPDATE t SET amount = -1 WHERE id = 3");
    copies.run(&FEBRUARY).success();

    source.execute("UPDATE t SET amount = 2 WHERE id = 2; UPDATE t SET day = '2024-02-29' WHERE id = 4; DELETE FROM t WHERE id = 7");
    let ended = copies.run(&[]).success();
    assert!(ended.stderr.contains("t: 3 records"), "{}", ended.stderr);
    copies.assert_equal(&source);
}

#[test]
fn rows_that_left_are_marked_where_deletions_are() {
    let (source, copies) = copies_by("Compare", SALES);
    copies.set_options(json!({"deletes": "mark"}));
    by_day(&copies, json!({}));
    copies.run(&[]).success();
    source.execute("UPDATE t SET day = NULL WHERE id = 3");
    copies.run(&FEBRUARY).success();

    assert_eq!(
        lines(copies.rows("SELECT id FROM t WHERE _ab_cdc_deleted_at IS NOT NULL")),
        ["3"]
    );
}

#[test]
fn a_table_with_no_key_has_its_period_replaced_and_a_failure_removes_nothing() {
    let (source, copies) = copies_by("Compare", &SALES.replace("PRIMARY KEY", ""));
    by_day(&copies, json!({"write": "append"}));
    copies.run(&[]).success();
    source.execute("DELETE FROM t WHERE id IN (1, 3, 6); INSERT INTO t VALUES (2, '2024-02-02', 2)");

    by_day(&copies, json!({"write": "append", "filter": "1 / (id - 4) < 9"}));
    copies.run(&FEBRUARY).exits(2, "division by zero");
    assert_eq!(amounts(&copies).len(), 6);

    by_day(&copies, json!({"write": "append"}));
    copies.run(&FEBRUARY).success();
    assert_eq!(amounts(&copies), ["1|1", "2|2", "2|2", "4|4", "5|5", "6|6"]);
    // With no start, the period has the NULL dates too.
    copies.run(&FEBRUARY[2..]).success();
    copies.assert_equal(&source);
}

#[test]
fn the_configs_dates_apply_to_the_window_column_beside_a_cursor() {
    let (source, copies) = copies_by("Standard", SALES);
    let run_from = |start: &str| {
        by_day(&copies, json!({"cursor": "updated_at", "start_date": start}));
        copies.run(&[]).success().stderr
    };
    run_from("2024-02-02");
    assert_eq!(amounts(&copies), ["3|3", "4|4", "5|5"]);
    copies.assert_verified();
    assert!(run_from("2024-02-16").contains("no change"));

    source.execute("UPDATE t SET amount = 0, updated_at = now() WHERE id IN (1, 4)");
    run_from("2024-02-16");
    assert_eq!(amounts(&copies), ["3|3", "4|0", "5|5"]);
    run_from("2024-01-01");
    assert_eq!(amounts(&copies), ["1|0", "2|2", "3|3", "4|0", "5|5"]);
}
