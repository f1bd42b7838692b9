use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// Runs a clean-up script when dropped, or when this process ends in any way.
///
/// Statics are never dropped and a killed process runs no code, so the script waits in a process
/// of its own for a pipe from this one to close.
pub(crate) struct Reaper(Child);

impl Reaper {
    /// The script gets `argument` as `$1`.
    pub(crate) fn new(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let child = Command::new("sh")
            .args(["-c", &format!("read -r _; {script}"), "reaper"])
            .arg(argument)
            .process_group(0) // Out of the reach of Ctrl-C.
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Self(child.expect("start sh"))
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}
