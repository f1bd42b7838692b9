//! Stand-ins for the services that tests cannot reach.

pub mod compass;
pub mod confluence;
pub mod destination;
pub mod github;
pub mod help_desk;
pub(crate) mod http;
pub mod notion;
