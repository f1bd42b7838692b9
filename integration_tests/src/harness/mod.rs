//! Runs the binaries under test and their servers, and puts proxies and relays between them.

pub mod certificates;
pub(crate) mod cleanup;
pub(crate) mod connector;
pub mod delayed_link;
pub mod proxy;
mod readers;
pub mod relay;
pub mod runner;
pub(crate) mod sandbox;
pub(crate) mod server_image;
pub(crate) mod wait;

use std::process::Command;

/// Sends a signal by its name, such as `TERM` or `STOP`.
fn send_signal(pid: u32, name: &str) {
    let script = format!("kill -{name} {pid}");
    let status = Command::new("sh").args(["-c", &script]).status();
    assert!(status.expect("run sh").success(), "{script} failed");
}
