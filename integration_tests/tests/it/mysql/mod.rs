//! source-mysql against real MySQL and MariaDB servers. Ids such as M1 name the failure mode that a test covers.

mod conformance;
mod judges;
mod torture;
mod types;
mod resume;
mod late_commits;
mod cursors;
mod server_settings;
mod assets;
mod access;
mod transport;
mod syncs;
