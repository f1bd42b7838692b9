//! MySQL and MariaDB servers, databases and SQL sessions for tests.
//!
//! Most tests call [`Database::new`], which is cheap. A test that changes the server itself starts its own
//! with [`Server::builder`]. So does a test that holds a transaction open or needs none to be open, because
//! the connector waits for the transactions of the whole server.

mod cdc;
mod database;
mod flavour;
mod server;
mod torture;

pub use database::{Database, series};
pub use flavour::Flavour;
pub use server::{READER, SUPERUSER, Server, ServerBuilder};
pub use torture::Torture;

pub use crate::on_both;
pub use crate::servers::postgres::PASSWORD;

pub type Session = crate::Session<sqlx::MySql>;
