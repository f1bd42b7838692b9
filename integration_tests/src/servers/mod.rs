//! Real servers and tools, each with the fixtures that its tests share.

pub mod bigquery;
pub(crate) mod builder;
pub mod dbt;
pub mod kafka;
pub mod mysql;
pub mod postgres;
pub mod redis;
pub mod s3;
pub(crate) mod session;
