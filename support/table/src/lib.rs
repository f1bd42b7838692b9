//! What every source of tables shares, however it reaches its database.
//!
//! A connector describes each table as a [`Table`], which becomes a stream in `discover` and is checked
//! against the catalog in `read`. [`basis`] notices changes of a table that no write shows, [`cursor`] runs an
//! incremental read, and [`row_index`] remembers which rows were delivered. This crate sends no query.

mod added_columns;
pub mod basis;
mod configured;
pub mod cursor;
mod private;
mod query;
mod row_encoder;
pub mod row_index;
mod stream_options;
mod table;

pub use added_columns::AddedColumns;
pub use configured::{catalog_key, lost_key_error};
pub use private::{HashKey, HashKeyConfig, Privacy, PrivateColumns, withheld_error};
pub use query::QueryStream;
pub use row_encoder::{Encode, RowEncoder};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use stream_options::StreamOptions;
pub use table::{Column, CursorKind, Table};

/// Any type that can be part of a stream's state.
pub trait Saveable: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Saveable for T {}
