//! `tidemark verify`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

use super::{Copies, THREE_ORDERS, lines, postgres_copies, synced};

/// Each comparison of `t`, as its sink and its equal, missing, extra and different rows.
fn tallies(report: &Value) -> Vec<String> {
    let of_t = report["streams"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry["stream"] == "public.t");
    let describe = |entry: &Value| {
        let counts = ["equal", "missing", "extra", "different"].map(|key| entry[key].to_string());
        format!("{} {}", entry["sink"].as_str().unwrap(), counts.join(" "))
    };
    of_t.map(describe).collect()
}

#[test]
fn damage_is_named_by_key_and_column_and_only_that_is_repaired() {
    let (source, copies) = synced();
    source.execute("INSERT INTO t VALUES (4, 'four')");
    copies.run(&[]).success();
    copies.warehouse.execute("DELETE FROM t WHERE id = 1; UPDATE t SET amount = 0, at = NULL WHERE id = 2; INSERT INTO t VALUES (9)");
    let shown = copies.verify(&[]).exits(3, "").stdout;
    for line in [
        "missing: id = 1\n",
        "extra: id = 9\n",
        "different: id = 2, in amount, at\n",
        "--repair",
    ] {
        assert!(shown.contains(line), "{shown}");
    }
    assert_eq!(
        tallies(&copies.verify(&["--json"]).exits(3, "").json()),
        ["postgres 2 1 1 1", "parquet 4 0 0 0"]
    );

    let untouched = || copies.warehouse.rows("SELECT xmin FROM t WHERE id IN (3, 4)");
    let before = untouched();
    assert!(
        copies
            .verify(&["--repair"])
            .success()
            .stdout
            .contains("3 rows repaired")
    );
    copies.assert_equal(&source);
    assert_eq!(untouched(), before);
    copies.run(&[]).exits(0, "no change");
}

#[test]
fn what_a_cursor_cannot_see_is_found_and_repaired_in_every_sink() {
    let (source, copies) = postgres_copies(THREE_ORDERS);
    let sinks = json!([
        {"name": "postgres", "config": copies.loader},
        {"name": "parquet", "config": {"path": "lake"}},
        {"name": "jsonl", "config": {"path": "out"}},
    ]);
    copies.project.set("sinks", sinks);
    copies
        .project
        .set("streams", json!([{"name": "t", "cursor": "at"}]));
    source.execute("INSERT INTO t SELECT n, 'n', n, timestamptz '2024-03-01' + n * interval '1 day' FROM generate_series(4, 60) n");
    copies.run(&[]).success();
    source.execute("DELETE FROM t WHERE id = 20; UPDATE t SET note = 'unstamped' WHERE id = 21; INSERT INTO t VALUES (61, 'new', 1, now())");
    let report = copies.verify(&["--json"]).exits(3, "").json();
    assert_eq!(
        tallies(&report),
        ["postgres 59 0 1 1", "parquet 59 0 1 1", "jsonl 59 0 1 1"]
    );
    copies.verify(&["--repair"]).success();
    copies.assert_equal(&source);
    copies.assert_verified();
    assert_eq!(copies.project.ids("public.t")[60..], [61, 20, 21]);
}

#[test]
fn repaired_lines_have_the_change_fields_of_their_stream() {
    let source = Database::new(&format!("{THREE_ORDERS} UPDATE t SET at = 'infinity'"));
    let project = Project::new(json!({"name": "postgres", "config": source.config()}));
    project.run(&[]).success();
    let file = &project.files("out/public.t")[0];
    fs::write(
        file,
        fs::read_to_string(file)
            .unwrap()
            .replace(r#""id":3"#, r#""id":33"#),
    )
    .unwrap();
    project.tidemark(&["verify", RECIPE, "--repair"]).success();
    let rows = project.rows("public.t");
    assert_eq!(
        [&rows[3]["_change_type"], &rows[4]["_change_type"]],
        ["deleted", "created"]
    );
    assert!(rows[4]["_ab_cdc_cursor"].as_i64() > rows[2]["_ab_cdc_cursor"].as_i64());
    assert_eq!(rows[4]["_tidemark_meta"], rows[2]["_tidemark_meta"]);
}

#[test]
fn rows_that_the_application_keeps_writing_raise_no_alarm() {
    let (source, copies) = postgres_copies(
        "CREATE TABLE t (id int PRIMARY KEY, is_on bool, n int); INSERT INTO t SELECT n, true, 0 FROM generate_series(1, 2000) n",
    );
    copies.run(&[]).success();
    let (writer, is_done) = (source.session(), AtomicBool::new(false));
    thread::scope(|scope| {
        let is_done = &is_done;
        scope.spawn(move || {
            let mut random = fastrand::Rng::with_seed(1);
            while !is_done.load(Relaxed) {
                let [flipped, counted, brief] = [random.u32(1..50), random.u32(50..2000), random.u32(3000..3020)];
                writer.execute(&format!(
                    "UPDATE t SET is_on = NOT is_on WHERE id = {flipped}; UPDATE t SET n = n + 1 WHERE id = {counted};
                     DELETE FROM t WHERE id = {brief}; INSERT INTO t VALUES (6020 - {brief}) ON CONFLICT DO NOTHING"
                ));
            }
        });
        let outcomes = [(); 3].map(|()| copies.verify(&[]));
        copies.warehouse.execute("UPDATE t SET n = -1 WHERE id = 2000");
        let damaged = copies.verify(&["--json"]);
        is_done.store(true, Relaxed);
        for outcome in outcomes {
            outcome.success();
        }
        assert_eq!(
            damaged.exits(3, "").json()["streams"][0]["examples"],
            json!([{"kind": "different", "key": "id = 2000", "columns": ["n"]}])
        );
    });
}

#[test]
fn rows_outside_the_filter_or_the_dates_are_not_missing_or_extra() {
    for (stream, dated_by) in [
        (json!({"name": "t"}), json!("at")),
        (json!({"name": "t", "cursor": "at"}), Value::Null),
    ] {
        let source = Database::new(&format!(
            "{THREE_ORDERS} INSERT INTO t VALUES (4, 'hidden', 4, '2024-02-02'), (5, '', 5, '2024-02-03')"
        ));
        let config_from = |start: &str| {
            let entry = json!({"name": "t", "filter": "id <> 4", "window_column": dated_by, "start_date": start, "end_date": "2024-03-01"});
            source
                .connector()
                .with("streams", json!([entry]))
                .config()
                .clone()
        };
        let copies = Copies::of("postgres", &config_from("2024-01-01"));
        copies.project.set("streams", json!([stream]));
        copies.run(&[]).success();
        // The window moves past row 1, which the source then purges. Row 5 moves past the window.
        copies.project.set(
            "source",
            json!({"name": "postgres", "config": config_from("2024-02-01")}),
        );
        source.execute("DELETE FROM t WHERE id = 1; UPDATE t SET at = '2024-06-01' WHERE id = 5");
        let report = copies.verify(&["--json", "--repair"]).success().json();
        assert_eq!(tallies(&report), ["postgres 1 0 0 0", "parquet 1 0 0 0"]);
        assert_eq!(
            lines(copies.rows("SELECT id FROM t ORDER BY id")),
            ["1", "2", "5"]
        );
        copies
            .warehouse
            .execute("INSERT INTO t VALUES (6, '', 6, '2024-02-06')");
        assert_eq!(
            tallies(&copies.verify(&["--json"]).exits(3, "").json())[0],
            "postgres 1 0 1 0"
        );
    }
}

#[test]
fn a_table_without_a_key_is_compared_as_a_multiset() {
    let (source, copies) = postgres_copies(
        "CREATE TABLE t (n int, at date); INSERT INTO t SELECT n / 3, date '2024-01-01' + n / 3 FROM generate_series(0, 8) n",
    );
    copies.only_postgres(json!({}));
    copies
        .project
        .set("streams", json!([{"name": "t", "cursor": "at"}]));
    copies.run(&[]).success();
    copies
        .warehouse
        .execute("DELETE FROM t WHERE ctid IN (SELECT ctid FROM t WHERE n = 0 LIMIT 2)");
    assert_eq!(
        tallies(&copies.verify(&["--json"]).exits(3, "").json()),
        ["postgres 7 2 0 0"]
    );
    copies.verify(&["--repair"]).success();
    assert_eq!(
        copies.warehouse.rows("TABLE t ORDER BY n"),
        source.rows("TABLE t ORDER BY n")
    );

    copies.warehouse.execute("INSERT INTO t VALUES (1, '2024-01-02')");
    let shown = copies.verify(&["--repair"]).exits(3, "").stdout;
    assert!(
        shown.contains(r#"extra: n = 1, at = "2024-01-02""#) && shown.contains("--overwrite"),
        "{shown}"
    );
}

#[test]
fn a_copy_that_is_only_behind_is_synced_and_one_that_is_gone_is_reported() {
    let (source, copies) = synced();
    source.execute("UPDATE t SET amount = 5 WHERE id = 2; DELETE FROM t WHERE id = 1");
    assert!(
        copies
            .verify(&["--stream", "t"])
            .success()
            .stdout
            .contains("2 rows put right by a sync")
    );
    copies.assert_equal(&source);
    source.execute("ALTER TABLE t ADD day date DEFAULT '2024-01-01'");
    copies.verify(&[]).success();
    copies.assert_equal(&source);
    copies.warehouse.execute("DROP TABLE t");
    assert_eq!(
        tallies(&copies.verify(&["--json"]).exits(3, "").json()),
        ["postgres 0 2 0 0", "parquet 2 0 0 0"]
    );
    copies.project.set("sinks", json!([{"name": "stdout"}]));
    copies.verify(&[]).exits(2, "would be printed among its report");
    copies.project.set(
        "sinks",
        json!([{"name": "airbyte", "config": {"command": ["true"]}}]),
    );
    copies.verify(&[]).exits(2, "there is no copy to compare");
}

#[test]
fn a_new_column_does_not_hide_rows_that_only_the_copy_has() {
    let (source, copies) = postgres_copies(THREE_ORDERS);
    copies
        .project
        .set("streams", json!([{"name": "t", "cursor": "at"}]));
    copies.run(&[]).success();
    source.execute("DELETE FROM t WHERE id = 2; ALTER TABLE t ADD c int");
    assert_eq!(
        copies
            .verify(&[])
            .exits(3, "")
            .stdout
            .matches("extra: id = 2")
            .count(),
        2
    );
    copies.verify(&["--repair"]).success();
    copies.assert_equal(&source);
}

#[test]
fn a_busy_row_that_no_sync_carries_is_wrong() {
    let (source, copies) = postgres_copies(THREE_ORDERS);
    copies
        .project
        .set("streams", json!([{"name": "t", "cursor": "at"}]));
    copies.run(&[]).success();
    let write = "UPDATE t SET amount = amount + 0.01 WHERE id = 1";
    source.execute(write);
    let project = &copies.project;
    let verified = std::thread::scope(|scope| {
        let verifying = scope.spawn(|| project.tidemark(&["verify", RECIPE]));
        while !verifying.is_finished() {
            source.execute(write);
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        verifying.join().unwrap()
    });
    assert!(
        verified
            .exits(3, "")
            .stdout
            .contains("different: id = 1, in amount")
    );
}

#[test]
fn a_stream_whose_sync_fails_leaves_the_report_of_the_others() {
    let (source, copies) =
        postgres_copies(&format!("{THREE_ORDERS} CREATE TABLE other (id int PRIMARY KEY)"));
    copies.run(&[]).success();
    copies.warehouse.execute("ALTER TABLE t ADD CHECK (amount < 5)");
    source.execute("UPDATE t SET amount = 9");
    assert!(
        copies
            .verify(&[])
            .exits(2, "a sync failed")
            .stdout
            .contains("public.other")
    );
}

#[test]
fn a_row_that_leaves_the_window_while_it_is_a_suspect_is_not_extra() {
    let (source, copies) = postgres_copies(THREE_ORDERS);
    let mut config = source.config();
    config["end_date"] = "2025-01-01".into();
    copies
        .project
        .set("source", json!({"name": "postgres", "config": config}));
    copies
        .project
        .set("streams", json!([{"name": "t", "cursor": "at"}]));
    copies.run(&[]).success();
    source.execute("UPDATE t SET amount = 9 WHERE id = 1; INSERT INTO t VALUES (4, 'four', 4, '2024-04-01')");
    // The lock holds up the sync that follows the first reading.
    let holder = copies.warehouse.session();
    holder.execute("BEGIN; LOCK t IN SHARE MODE");
    let verifying = copies.project.spawn(&["verify", RECIPE, "--repair"]);
    integration_tests::wait_until("the sync waits", || {
        copies
            .warehouse
            .holds("SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 't'::regclass AND NOT granted)")
    });
    source.execute("UPDATE t SET at = '2026-01-01' WHERE id = 1");
    holder.execute("COMMIT");
    verifying.wait().success();
    assert_eq!(copies.rows("SELECT id FROM t").len(), 4);
}

#[test]
fn assets_are_compared_if_they_are_the_only_stream() {
    let (_source, copies) = postgres_copies(THREE_ORDERS);
    copies.project.set("streams", json!([{"name": "_assets"}]));
    copies.run(&[]).success();
    copies.assert_verified();
    copies.warehouse.execute("DELETE FROM _assets");
    copies.verify(&[]).exits(3, "");
}
