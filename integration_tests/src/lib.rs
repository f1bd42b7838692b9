//! Support code for the black-box tests in `tests/it` and the programs in `src/bin`.
//!
//! - [`harness`] runs the binaries under test.
//! - [`servers`] runs real servers and tools.
//! - [`fakes`] imitates the services that tests cannot run.
//! - [`suites`] holds the torture and differential suites.
//!
//! Functions here panic instead of returning errors, since only tests and benchmarks call them.

pub mod fakes;
pub mod harness;
pub mod servers;
pub mod suites;

pub use fakes::http::Request;
pub use harness::connector::{
    Catalog, Connector, Follower, Message, Output, Record, Running, Stream, binary,
};
pub use harness::sandbox::{Port, Sandbox, SandboxOptions};
pub use harness::server_image::{ServerImage, docker_available, report_not_run};
pub use harness::wait::wait_until;
pub use servers::session::Session;

/// A setting such as `make bench ROUNDS=3`.
pub fn number_from_env<T: std::str::FromStr>(name: &str, default: T) -> anyhow::Result<T> {
    let Ok(text) = std::env::var(name) else {
        return Ok(default);
    };
    text.parse()
        .map_err(|_| anyhow::anyhow!("{name}={text} is not a valid number"))
}

/// A name that no other test uses, in this process or another.
pub fn unique_name(prefix: &str) -> String {
    format!("{prefix}_{:012x}", fastrand::u64(..1 << 48))
}
