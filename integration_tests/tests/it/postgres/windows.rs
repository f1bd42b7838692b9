//! `start_date <= cursor < end_date`, and what people use that for.

use std::collections::BTreeMap;

use integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

use super::fixtures::assert_each_once;
use super::syncs::{STAMPED, Syncs, isolated, stamped_at};

/// Sets both dates. An empty one is unset.
fn between(syncs: &Syncs, start: &str, end: &str) -> Syncs {
    syncs.clone().with("start_date", start).with("end_date", end)
}

#[test]
fn a_row_on_the_edge_belongs_to_the_later_window() {
    for kind in ["timestamptz", "timestamp", "date"] {
        let db = Database::new(&stamped_at(&[
            "2024-01-01",
            "2024-01-31 23:59:59.999999",
            "2024-02-01",
            "2024-03-01",
        ]));
        db.execute(&format!("ALTER TABLE t ALTER at TYPE {kind}"));
        let mut january = between(&Syncs::by(&db, "at"), "2024-01-01", "2024-02-01");
        between(&january, "2024-02-01", "2024-03-01").expect_once(&[3]);
        january.expect_once(&[1, 2]);
        // The bookmark has not passed the end.
        january.with("end_date", Value::Null).expect_once(&[3, 4]);
    }
}

#[test]
fn a_period_is_restated_without_disturbing_the_ongoing_sync() {
    let db = Database::new(&stamped_at(&[
        "2021-06-30",
        "2021-07-01",
        "2021-09-30",
        "2021-10-01",
    ]));
    let mut ongoing = Syncs::by(&db, "at");
    let mut restatement = between(&ongoing, "2021-07-01", "2021-10-01");
    ongoing.expect(&[1, 2, 3, 4]);
    db.execute("INSERT INTO t DEFAULT VALUES");
    restatement.expect(&[2, 3]);
    ongoing.expect_once(&[5]);
}

#[test]
fn windows_side_by_side_meet_and_a_row_that_moves_ends_up_right() {
    let db = Database::new(&stamped_at(&[
        "NULL",
        "2020-12-31 23:59:59.999999",
        "2021-01-01",
        "2021-06-01",
        "2022-01-01",
    ]));
    let whole = Syncs::by(&db, "at");
    let windows = [
        ("", "2021-01-01"),
        ("2021-01-01", "2022-01-01"),
        ("2022-01-01", ""),
    ];
    let mut parts = windows.map(|(start, end)| between(&whole, start, end));
    let running = parts.each_ref().map(|part| {
        part.connector
            .spawn_read(std::slice::from_ref(&part.stream), None)
    });
    let outputs = running.map(|running| running.finish().success());
    assert_eq!(
        outputs.each_ref().map(|output| output.integers("id")),
        [vec![1, 2], vec![3, 4], vec![5]]
    );

    db.execute("UPDATE t SET at = now(), note = 'moved' WHERE id = 3");
    parts[2].state = Some(outputs[2].state());
    let again = parts[2].expect_once(&[3]);
    let rows = outputs
        .iter()
        .chain([&again])
        .flat_map(|output| output.rows("public.t"));
    let loaded: BTreeMap<_, _> = rows.map(|row| (row["id"].as_i64(), row)).collect();
    let mut table = whole.connector.read_all("public.t").rows("public.t");
    table.sort_by_key(|row| row["id"].as_i64());
    assert_eq!(loaded.into_values().collect::<Vec<_>>(), table);
}

#[test]
fn moving_the_start_back_reads_only_the_missing_years() {
    let db = Database::new(&stamped_at(&[
        "2021-06-01",
        "2022-06-01",
        "2023-01-01",
        "2024-01-01",
        "2024-06-01",
    ]));
    let mut syncs = Syncs::by(&db, "at");
    for (start, ids) in [
        ("2024-01-01", &[4, 5][..]),
        ("2023-01-01", &[3]),
        ("2024-01-01", &[]),
        ("2022-01-01", &[2]),
        ("", &[1]),
    ] {
        syncs = syncs.with("start_date", start);
        syncs.expect_once(ids);
    }
}

#[test]
fn rows_on_a_replica_are_sent_once_when_their_day_has_ended() {
    let db = isolated(&format!(
        "{STAMPED} CREATE TABLE clock AS SELECT now() - interval '2 days' AS cutoff;
         INSERT INTO t (at) SELECT now() + unnest('{{-5 days, -25 hours, 10 minutes}}'::interval[])"
    ));
    let standby = db.server().standby();
    let all = Syncs::by(&db, "at").on(&standby);
    // Time cannot be made to pass, so the cut-off moves instead.
    let mut by_date = all.clone().with("end_date", "now-3d/d");
    let mut by_filter = all.with_option("filter", "at < (SELECT cutoff FROM clock)");
    by_date.expect_once(&[1]);
    by_filter.expect_once(&[1]);

    db.execute(
        "UPDATE t SET note = 'final' WHERE id = 2; UPDATE clock SET cutoff = now() - interval '24 hours'",
    );
    standby.catch_up_with(db.server());
    for mut syncs in [
        by_date.clone().with("end_date", "today"),
        by_date.with("end_date", "now-24h"),
        by_filter,
    ] {
        assert_eq!(syncs.expect_once(&[2]).rows("public.t")[0]["note"], "final");
    }
}

#[test]
fn a_resumed_read_finishes_its_own_window_before_the_new_one() {
    let db = Database::new(&format!(
        "{STAMPED} INSERT INTO t (at) SELECT timestamptz '2000-01-01' + n * interval '1 day' FROM generate_series(0, 7999) n"
    ));
    let mut syncs = between(&Syncs::by(&db, "at"), "2001-01-01", "2020-01-01");
    let before = syncs.kill_after(1);
    assert!(before.len() < 6_000, "no checkpoint came before the end");
    let mut widened = between(&syncs, "", "");
    assert_each_once([before, widened.run().integers("id")].concat(), 8_000);
    widened.expect(&[]);
}

#[test]
fn the_server_computes_no_row_outside_the_window() {
    let db = Database::new(
        "CREATE TABLE base (id int, at date); INSERT INTO base VALUES (0, '2020-01-01'), (1, '2021-01-01'), (0, '2022-01-01');
         CREATE VIEW t AS SELECT 1 / id AS id, at FROM base",
    );
    let mut syncs =
        between(&Syncs::by(&db, "at"), "2021-01-01", "2022-01-01").with_option("window_column", "at");
    assert_eq!(syncs.connector.read_all("public.t").integers("id"), [1]);
    syncs.expect_once(&[1]);
}

#[test]
fn window_column_windows_a_full_refresh() {
    let db = Database::new(&stamped_at(&["NULL", "2020-01-01", "2021-01-01", "2022-01-01"]));
    let mut syncs = between(&Syncs::by(&db, "at"), "2021-01-01", "2022-01-01");
    syncs.stream = syncs.connector.discover().full_refresh("public.t");
    syncs
        .attempt()
        .assert_error("config_error", &["start_date", "window_column"]);
    for wrong in ["note", "missing"] {
        let refused = syncs.clone().with_option("window_column", wrong).attempt();
        refused.assert_error("config_error", &["window_column", wrong]);
    }
    let mut syncs = syncs.with_option("window_column", "at");
    syncs.expect(&[3]).assert_warning(&["NULL", "start_date"]);
    syncs.expect(&[3]);
}

#[test]
fn a_streams_own_date_takes_the_place_of_the_global_one() {
    let db = Database::new(&stamped_at(&["2020-01-01", "2021-01-01", "2022-01-01"]));
    let syncs = between(&Syncs::by(&db, "at"), "2021-01-01", "2022-01-01");
    let entry = |name: &str| {
        syncs
            .clone()
            .with("streams", json!([{"name": name, "start_date": "2020-01-01"}]))
    };
    entry("t").expect(&[1, 2]);
    entry("public.t").expect(&[1, 2]);
    entry("T").expect(&[2]).assert_warning(&["`T`", "no stream"]);
}

#[test]
fn a_global_window_fails_only_the_stream_that_has_no_date() {
    let db = Database::new(&format!(
        "{} CREATE TABLE plain (id int PRIMARY KEY); INSERT INTO plain VALUES (9)",
        stamped_at(&["2020-01-01", "2021-01-01"])
    ));
    let connector = db.connector().with("start_date", "2021-01-01");
    let catalog = connector.discover();
    let streams = [
        catalog.incremental("public.plain", "id"),
        catalog.incremental("public.t", "at"),
    ];
    let output = connector.read(&streams, None);
    output.assert_error("config_error", &["public.plain", "start_date", "ignore_dates"]);
    assert_eq!(output.integers("id"), [2]);

    let exempted = connector.with("streams", json!([{"name": "plain", "ignore_dates": true}]));
    assert_eq!(exempted.read(&streams, None).success().integers("id"), [2, 9]);
}

#[test]
fn dates_are_taken_as_people_type_them_and_logged_once() {
    let db = Database::new(&format!(
        "{} INSERT INTO t (at) SELECT now() - unnest('{{60 hours, 1 hour}}'::interval[])",
        stamped_at(&["2020-12-31 23:59:59", "2021-01-01"])
    ));
    let syncs = Syncs::by(&db, "at");
    let new_year = [
        "2021-01-01",
        " 2021/01/01 ",
        "2021-01-01 00:00:00",
        "2021-01-01T00:00:00Z",
        "2020-12-31 19:00 -05:00",
    ];
    let relative = [("3 days ago", &[3, 4][..]), ("now-24h", &[4]), ("now-1d/d", &[4])];
    for (typed, ids) in new_year
        .map(|typed| (typed, &[2, 3, 4][..]))
        .into_iter()
        .chain(relative)
    {
        let output = between(&syncs, typed, "").expect(ids);
        let resolutions = output
            .logs("INFO")
            .into_iter()
            .filter(|log| log.contains("`start_date`"));
        let is_as_logged = typed == "2021-01-01T00:00:00Z";
        assert_eq!(resolutions.count(), usize::from(!is_as_logged), "{output}");
    }
}

#[test]
fn a_wrong_date_names_its_key_and_the_remedy() {
    let db = Database::new(STAMPED);
    let syncs = Syncs::by(&db, "at");
    for (wrong, words) in [
        (
            between(&syncs, "01/02/2021", ""),
            ["`start_date`", "ambiguous", "year first"],
        ),
        (
            between(&syncs, "", "now() - 1"),
            ["`end_date`", "not a date", "now-24h"],
        ),
        (
            between(&syncs, "2021-01-01", "2021/01/01"),
            ["`start_date`", "`end_date`", "start before the end"],
        ),
        (
            between(&syncs, "2022-01-01", "").with_option("end_date", "2021-01-01"),
            ["`start_date`", "`streams[0].end_date`", "start before the end"],
        ),
    ] {
        wrong.attempt().assert_error("config_error", &words);
        let message = wrong.connector.check().expect_err("a failed check");
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    }
}
