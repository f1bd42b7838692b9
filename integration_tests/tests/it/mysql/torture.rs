//! Short rounds of `make torture`.

use integration_tests::servers::mysql::{Flavour, Torture, on_both};
use integration_tests::suites::torture;

on_both!(
    nothing_is_lost_under_writers_kills_and_server_faults,
    compared_tables_equal_their_copies_under_kills_and_server_faults,
    folded_changes_equal_the_tables_under_kills_and_server_faults
);

fn nothing_is_lost_under_writers_kills_and_server_faults(flavour: Flavour) {
    let report = torture::run(&Torture::start(flavour), 40, 1);
    println!("{report}");
    assert!(report.passed(), "{report}");
    assert!(
        report.transactions > 0 && report.kills_after_records > 0,
        "the round was idle\n{report}"
    );
}

fn compared_tables_equal_their_copies_under_kills_and_server_faults(flavour: Flavour) {
    let report = torture::run(&Torture::start_compare(flavour), 30, 1);
    assert!(report.passed() && report.kills_after_records > 0, "{report}");
}

fn folded_changes_equal_the_tables_under_kills_and_server_faults(flavour: Flavour) {
    let report = torture::run(&Torture::start_cdc(flavour), 30, 1);
    println!("{report}");
    assert!(report.passed() && report.hit_snapshot_and_log(), "{report}");
}

/// Shows that the torture test can detect a loss. The stream with the default lookback is the control.
#[test]
fn only_a_lookback_saves_late_rows_without_the_process_privilege() {
    // A seed fixes the choices but not the timing, so a single round may happen to lose nothing.
    let report = (1..=5)
        .map(|seed| {
            torture::run(
                &Torture::start(Flavour::MariaDb).hide_open_transactions(),
                80,
                seed,
            )
        })
        .find(|report| report.rows_lost() > 0)
        .expect("one of five rounds loses a row");
    println!("{report}");
    assert!(
        !report.lost.keys().any(|stream| stream.starts_with("all cursors")),
        "{report}"
    );
}
