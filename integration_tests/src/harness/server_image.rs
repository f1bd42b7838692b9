//! Builds the test servers' images, and reports the tests that cannot run for lack of a server.

use std::io::{Write, stderr};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// A test server's programs, as `docker/servers/build.sh` leaves them.
pub struct ServerImage {
    /// `name:tag` in the Docker engine, if there is one.
    pub name: String,
    /// The same files in a folder.
    pub root: PathBuf,
}

impl ServerImage {
    /// Builds the image unless it is current.
    pub fn build(server: &str) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../docker/servers/build.sh");
        let output = Command::new(script)
            .arg(server)
            .stderr(Stdio::inherit())
            .output()
            .expect(script);
        assert!(output.status.success(), "{script} {server} failed");
        let printed = String::from_utf8(output.stdout).expect("UTF-8");
        let (name, root) = printed
            .trim_end()
            .split_once('\n')
            .expect("an image and a folder");
        Self {
            name: name.into(),
            root: root.into(),
        }
    }
}

/// Whether a Docker engine answers. Under CI a missing one fails the test.
pub fn docker_available() -> bool {
    static AVAILABLE: LazyLock<bool> = LazyLock::new(|| {
        let found = Command::new("docker")
            .arg("version")
            .output()
            .is_ok_and(|out| out.status.success());
        if !found {
            // Unlike `eprintln!`, this is not hidden when the test passes.
            let _ = writeln!(
                stderr(),
                "No Docker engine answers: test servers run as local processes."
            );
        }
        found
    });
    assert!(
        *AVAILABLE || !in_ci(),
        "CI=true, but no Docker engine answers `docker version`"
    );
    *AVAILABLE
}

/// Reports that the calling test did not run, for lack of `missing`.
pub fn report_not_run(missing: &str) {
    let thread = std::thread::current();
    // Unlike `eprintln!`, this is not hidden when the test passes.
    let _ = writeln!(
        stderr(),
        "NOT RUN, for lack of {missing}: {}",
        thread.name().unwrap_or_default()
    );
}

/// Whether a server that only conda-forge has can be installed. If not, reports the test as not run.
pub(crate) fn conda_server_available(server: &str) -> bool {
    if !has_micromamba() {
        report_not_run(&format!("{server} (put micromamba on PATH to get it)"));
    }
    has_micromamba()
}

/// Whether a server from a later release of Debian can run. If not, reports the test as not run.
pub(crate) fn debian_server_available(server: &str) -> bool {
    let system = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let is_available = system.lines().any(|line| line == "ID=debian") && docker_available();
    if !is_available {
        report_not_run(&format!("{server} (it needs a Debian host with Docker)"));
    }
    is_available
}

/// Under CI a missing micromamba fails the test.
pub(crate) fn has_micromamba() -> bool {
    static FOUND: LazyLock<bool> =
        LazyLock::new(|| Command::new("micromamba").arg("--version").output().is_ok());
    assert!(
        *FOUND || !in_ci(),
        "CI=true, but micromamba, which installs MySQL and Kafka, is not on PATH"
    );
    *FOUND
}

fn in_ci() -> bool {
    std::env::var("CI").is_ok_and(|value| value == "true")
}
