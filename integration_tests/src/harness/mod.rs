//! Runs the binaries under test and their servers, and puts proxies and relays between them.

pub mod certificates;
pub(crate) mod connector;
pub mod proxy;
pub(crate) mod reaper;
pub mod relay;
pub mod runner;
pub(crate) mod sandbox;
pub(crate) mod server_image;
pub(crate) mod wait;
