//! Waiting for a condition, which tests do instead of sleeping.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// The limit of every wait. Only a hang reaches it: the slowest outage in a test takes two minutes.
pub(crate) const WAIT_LIMIT: Duration = Duration::from_secs(180);

/// Polls until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + WAIT_LIMIT;
    // Most waits are for a process that is about to exit, so the first pauses are short.
    let mut pause = Duration::from_millis(1);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}
