use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough that only a hang reaches it, also on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        sleep(Duration::from_millis(20));
    }
}
