//! source-mysql against real MySQL and MariaDB servers.

mod access;
mod assets;
mod cdc;
mod conformance;
mod cursors;
mod late_commits;
mod outages;
mod resume;
mod server_settings;
mod syncs;
mod torture;
mod transport;
pub(crate) mod types;
mod validators;
