//! What the Postgres source and the Postgres sink share: the keys of a connection, and the login.
//!
//! It speaks the server's protocol itself. The source hands most of its connections to sqlx, with the settings
//! of a [`Login`].

pub mod activity;
mod config;
mod login;
pub mod messages;
pub mod quote;
pub mod remedies;
mod session;
mod settings;
mod tls;

pub use config::ConnectionConfig;
pub use login::Login;
pub use session::Session;
pub use tls::TlsMode;
