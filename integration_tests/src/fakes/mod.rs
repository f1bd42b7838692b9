//! Fakes of the services that tests cannot run, and of the features that the test servers lack.

pub(crate) mod bigquery;
pub mod compass;
pub mod confluence;
pub(crate) mod dbt_site;
pub mod destination;
pub mod github;
pub mod help_desk;
pub(crate) mod http;
pub(crate) mod kafka_relay;
pub mod notion;
pub(crate) mod schema_registry;
pub(crate) mod source;
