//! What every source of tables shares, however it reaches its database.
//!
//! A connector describes each table as a [`Table`], which becomes a stream in `discover` and is checked
//! against the catalog in `read`. [`basis`] notices changes of a table that no write shows, and [`cursor`]
//! runs an incremental read. This crate sends no query and opens no connection.

pub mod basis;
mod configured;
pub mod cursor;
mod row_encoder;
mod stream_options;
mod table;

pub use configured::{catalog_key, lost_key_error};
pub use row_encoder::{Encode, RowEncoder};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use stream_options::StreamOptions;
pub use table::{Column, CursorKind, Table};

/// Any type that can be part of a stream's state.
pub trait Saveable: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Saveable for T {}
