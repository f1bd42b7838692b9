//! A repository with 100,000 issues.

use integration_tests::fakes::github::{GitHub, Kind, day};

use super::{Syncs, range};

const ISSUES: i64 = 100_000;

#[test]
fn a_first_read_resumes_after_a_kill_and_ten_edits_then_cost_one_page() {
    let github = GitHub::start();
    github.world().is_terse = true;
    github
        .world()
        .shop()
        .add(Kind::Issue, (0..ISSUES).map(|minute| day(0) + 60 * minute));
    let mut syncs = Syncs::new(github.connector(), "issues");

    let mut running = syncs.0.spawn();
    running.read_to_checkpoint(80_000);
    let memory = running.peak_memory();
    assert!(memory < 96 << 20, "{memory} bytes");
    let killed = running.kill();
    syncs.0.state = Some(killed.state());
    let resumed = syncs.run();
    assert!(
        [killed.integers("id"), resumed.integers("id")].concat() == range(1, ISSUES),
        "{killed}\n{resumed}"
    );
    let size = resumed.state().to_string().len();
    assert!(size < 2_000, "{size} bytes of state");

    let edited: Vec<_> = (1..=10).map(|number| number * 9_001).collect();
    edited
        .iter()
        .for_each(|number| github.world().edit(Kind::Issue, *number as u64));
    github.requests("");
    assert_eq!(syncs.numbers(), edited);
    // One request lists the repositories.
    let requests = github.requests("");
    assert_eq!(requests.len(), 2, "{requests:?}");
}
