//! What the SQL sources share: how a table is cut into chunks and read by a cursor or from a log, the pool of
//! connections, the SSH tunnel, TLS material and `jdbc_url_params`.
//!
//! A connector describes its tables as [`Table`]s, and implements the traits in [`backend`].

pub mod backend;
pub mod basis;
pub mod cdc;
mod columns;
pub mod jdbc;
pub mod network;
pub mod pool;
pub mod read;
mod row_encoder;
pub mod socket;
mod stream_options;
mod table;
pub mod tls;
pub mod tunnel;
pub mod watchdog;

pub use row_encoder::{Encode, RowEncoder};
pub use stream_options::StreamOptions;
pub use table::{Column, CursorKind, Table};
