//! Fakes of the services that tests cannot run, and of the features that the test servers lack.

pub mod aws;
pub mod bigquery;
pub mod compass;
pub mod confluence;
pub mod dbt_site;
pub mod destination;
pub mod github;
pub mod help_desk;
pub(crate) mod http;
pub mod identity_provider;
pub mod kafka_relay;
pub mod notion;
pub mod schema_registry;
pub mod source;
