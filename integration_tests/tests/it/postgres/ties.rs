//! Many rows with one cursor value, and later runs that have many rows to send.

use std::collections::BTreeSet;

use integration_tests::servers::postgres::{Database, READER};

use super::fixtures::assert_each_once;
use super::syncs::{STAMPED, Syncs, isolated};

fn tie_of(rows: i64) -> String {
    format!("{STAMPED} INSERT INTO t (at) SELECT '2024-03-05' FROM generate_series(1, {rows}); ANALYZE t;")
}

#[test]
fn a_tie_is_sent_once_while_a_transaction_that_has_written_idles() {
    let db = Database::new(&tie_of(1_000));
    let (mut syncs, idle) = (Syncs::by(&db, "at"), db.session());
    idle.execute("BEGIN; INSERT INTO t DEFAULT VALUES");
    assert_each_once(syncs.run().integers("id"), 1_000);
    syncs.expect(&[]);
    db.execute("UPDATE t SET note = 'same cursor' WHERE id IN (1, 500, 1000)");
    syncs.expect_once(&[1, 500, 1000]);
    db.execute("UPDATE t SET at = now() WHERE id IN (2, 3, 4)");
    syncs.expect_once(&[2, 3, 4]);
    idle.execute("COMMIT");
    syncs.expect_once(&[1_001]);
}

#[test]
fn a_kill_inside_a_huge_tie_loses_nothing_and_a_change_in_it_repeats_little() {
    const ROWS: i64 = 350_000;
    let db = Database::new(&tie_of(ROWS));
    let mut syncs = Syncs::by(&db, "at");
    let before = syncs.kill_after(100_000);
    assert!(before.len() < 200_000, "no checkpoint came in time");
    db.execute(&format!(
        "UPDATE t SET note = 'changed' WHERE id IN (7, {ROWS}); UPDATE t SET id = 0 WHERE id = {ROWS} - 1"
    ));
    db.execute("VACUUM FULL t");

    let resumed = syncs.run();
    let after = resumed.integers("id");
    assert!(before.len() + after.len() < ROWS as usize + 3_000, "{resumed}");
    let delivered: BTreeSet<_> = before.into_iter().chain(after).collect();
    assert_eq!(
        (0..=ROWS)
            .filter(|id| !delivered.contains(id))
            .collect::<Vec<_>>(),
        [ROWS - 1]
    );
    let changed = resumed.records().filter(|record| record.raw("note") != "null");
    assert_eq!(
        changed.map(|record| record.raw("id")).collect::<BTreeSet<_>>(),
        ["7", "350000"].into()
    );
    syncs.expect(&[]);

    db.execute("UPDATE t SET note = 'changed' WHERE id IN (11, 222222)");
    let ids = syncs.run().integers("id");
    assert!(
        ids.contains(&11) && ids.contains(&222_222) && ids.len() < 3_000,
        "{} rows",
        ids.len()
    );
    let state = syncs.expect(&[]).state().to_string();
    assert!(state.len() < 50_000, "{} bytes of state", state.len());
}

/// After a first sync, adds ties, distinct values and NULLs, each more than a first chunk holds.
/// Requires each row once from a whole run, and from runs that are killed at every checkpoint.
#[track_caller]
fn assert_later_run_resumes(key: &str) {
    const ROWS: i64 = 20_000;
    let db = Database::new(&format!(
        "CREATE TABLE t (a int DEFAULT 1, id int, at timestamptz {key}); CREATE INDEX ON t (at);
         INSERT INTO t (id, at) VALUES (0, '1970-01-01')"
    ));
    let mut syncs = Syncs::by(&db, "at");
    syncs.expect(&[0]);
    db.execute(&format!(
        "INSERT INTO t (id, at)
         SELECT n, to_timestamp(CASE n % 4 WHEN 0 THEN 1 WHEN 1 THEN n + 1 WHEN 2 THEN {ROWS} END)
         FROM generate_series({ROWS}, 1, -1) n"
    ));
    assert_each_once(syncs.clone().run().integers("id"), ROWS);

    let (mut ids, mut kills) = (Vec::new(), 0);
    while ids.len() < ROWS as usize {
        ids.extend(syncs.kill_after(1));
        kills += 1;
    }
    assert!(kills >= 4, "only {kills} checkpoints");
    assert_each_once(ids, ROWS);
    syncs.expect_once(&[]);
}

#[test]
fn a_later_run_resumes_inside_ties_and_nulls() {
    assert_later_run_resumes(", PRIMARY KEY (id)");
}

#[test]
fn a_later_run_resumes_by_a_composite_key() {
    assert_later_run_resumes(", PRIMARY KEY (a, id)");
}

#[test]
fn a_later_run_resumes_without_a_key() {
    assert_later_run_resumes("");
}

#[test]
fn a_later_run_passes_over_no_old_row_if_the_cursor_has_an_index() {
    let db = isolated(&format!(
        "{STAMPED} INSERT INTO t (at) SELECT to_timestamp(n) FROM generate_series(1, 20000) n; ANALYZE t"
    ));
    let mut syncs = Syncs::by(&db, "at");
    syncs.run();
    db.execute(&format!(
        "ALTER ROLE {READER} SET session_preload_libraries = auto_explain;
         ALTER ROLE {READER} SET auto_explain.log_min_duration = 0;
         ALTER ROLE {READER} SET auto_explain.log_analyze = on;
         UPDATE t SET at = clock_timestamp() WHERE id <= 3000"
    ));
    let output = syncs.run();
    assert_each_once(output.integers("id"), 3_000);
    assert_eq!(output.logs("WARN"), [""; 0]);

    let plans = db.server().log();
    let passed_over = plans
        .lines()
        .filter_map(|line| line.split_once("Rows Removed by Filter: "));
    let most = passed_over
        .map(|(_, rows)| rows.parse::<u32>().expect("a count"))
        .max();
    assert!(plans.contains("t_at_idx") && most < Some(5_000), "{plans}");
}

#[test]
fn without_an_index_a_large_table_resumes_and_draws_a_warning() {
    let db = Database::new(&format!("{} DROP INDEX t_at_idx", tie_of(3)));
    let mut syncs = Syncs::by(&db, "at");
    syncs.expect(&[1, 2, 3]);
    db.execute("UPDATE t SET at = now() WHERE id = 2");
    assert!(!syncs.expect_once(&[2]).stdout.contains("no index"));

    db.execute("INSERT INTO t (at) SELECT clock_timestamp() FROM generate_series(1, 51000)");
    let before = syncs.kill_after(1);
    assert!(before.len() < 51_000, "no checkpoint came before the end");
    assert_each_once(
        [vec![1, 2, 3], before, syncs.run().integers("id")].concat(),
        51_003,
    );
    db.execute("ANALYZE t");
    syncs
        .expect(&[])
        .assert_warning(&["no index", r#"CREATE INDEX ON "public"."t" ("at")"#]);
}
