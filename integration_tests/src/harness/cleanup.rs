//! Removes containers and stops servers however the test process ends.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// Runs a clean-up script when dropped, or when this process ends in any way.
///
/// Statics are never dropped and a killed process runs no code. So the script runs in a child process,
/// which first waits for a pipe from this process to close.
pub(crate) struct Cleanup(Child);

impl Cleanup {
    /// The script gets `argument` as `$1`.
    pub(crate) fn new(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let child = Command::new("sh")
            .args(["-c", &format!("read -r _; {script}"), "cleanup"])
            .arg(argument)
            .process_group(0) // Ctrl-C must not reach the script.
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Self(child.expect("start sh"))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}
