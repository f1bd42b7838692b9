//! Short rounds of `make torture`.

use integration_tests::servers::postgres::Torture;
use integration_tests::suites::torture;

#[test]
fn nothing_is_lost_under_writers_kills_and_server_faults() {
    let report = torture::run(&Torture::start(), 50, 1);
    assert!(report.passed(), "{report}");
    assert!(
        report.transactions > 0 && report.kills_after_records > 0,
        "the round was idle\n{report}"
    );
}

#[test]
fn compared_tables_equal_their_copies_under_kills_and_server_faults() {
    let report = torture::run(&Torture::start_compare(), 30, 1);
    assert!(report.passed() && report.kills_after_records > 0, "{report}");
}

#[test]
fn folded_changes_equal_the_tables_under_kills_and_server_faults() {
    let report = torture::run(&Torture::start_cdc(), 30, 1);
    println!("{report}");
    assert!(report.passed() && report.hit_snapshot_and_log(), "{report}");
}

/// Shows that a torture round can detect lost rows. Two kinds of stream must still lose none: Xmin, which
/// needs no list of transactions, and date cursors with the default lookback.
#[test]
fn cursors_lose_rows_without_the_wait_for_open_transactions() {
    // A seed fixes the choices but not the timing, so one round may lose nothing.
    let report = (1..=5)
        .map(|seed| torture::run(&Torture::start().hide_open_transactions(), 50, seed))
        .find(|report| report.rows_lost() > 0)
        .expect("one of five rounds loses a row");
    println!("{report}");
    let has_no_lookback = |stream: &String| stream.starts_with("timestamp") || stream.ends_with(".events");
    assert!(report.lost.keys().all(has_no_lookback), "{report}");
}
