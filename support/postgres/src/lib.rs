//! What the Postgres source and the Postgres sink share: the keys of a connection, and the login.
//!
//! It speaks the server's protocol itself, because sqlx can neither replicate nor send a statement before the
//! last one is answered.

pub mod activity;
mod config;
mod fallback;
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
use tls::TlsMode;
