//! Harness for the black-box tests: real servers, and a driver for a connector's binary.
//!
//! Its functions panic instead of returning errors, since only tests and benchmarks call them.

pub mod bigquery;
mod builder;
pub mod certificates;
pub mod compass;
pub mod confluence;
mod connector;
pub mod dbt;
pub mod destination;
pub mod differential;
pub mod github;
pub mod help_desk;
mod http;
pub mod kafka;
pub mod mysql;
pub mod notion;
pub mod postgres;
pub mod proxy;
mod reaper;
pub mod redis;
pub mod relay;
pub mod runner;
pub mod s3;
mod sandbox;
mod server_image;
mod session;
pub mod torture;
mod wait;

pub use connector::{Catalog, Connector, Follower, Message, Output, Record, Running, Stream, binary};
pub use http::Request;
pub use sandbox::{Port, Sandbox, SandboxOptions};
pub use server_image::{ServerImage, docker_available, report_not_run};
pub use session::Session;
pub use wait::wait_until;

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
