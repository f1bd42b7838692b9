//! A short round of `make torture`.

use integration_tests::servers::kafka::{Torture, require_kafka};
use integration_tests::suites::torture;

#[test]
fn nothing_is_lost_or_invented_under_producers_kills_and_broker_faults() {
    require_kafka!();
    let report = torture::run(&Torture::start(), 40, 1);
    println!("{report}");
    assert!(report.passed(), "{report}");
    assert!(
        report.transactions > 0 && report.kills_after_records > 0,
        "the round was idle\n{report}"
    );
}
