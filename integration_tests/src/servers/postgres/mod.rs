//! Postgres servers, databases and SQL sessions for tests.
//!
//! Most tests call [`Database::new`], which is cheap. A test that changes the server itself starts its own
//! with [`Server::builder`].

mod cdc;
mod database;
mod server;
mod session;
mod torture;

pub use cdc::PUBLICATION;
pub use database::Database;
pub use server::{PASSWORD, READER, REPLICATOR, SUPERUSER, Server, ServerBuilder};
pub use session::Session;
pub use torture::Torture;
