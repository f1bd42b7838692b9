//! A generic source for SQL databases. It names no database.
//!
//! A connector implements [`Connector`] for its database, and [`Dialect`] and the traits in [`backend`] for
//! one opened table. Its `main` runs [`SqlSource`], which does the rest: `check`, `discover`, retries, reads
//! in resumable chunks ([`read`]), Compare, and change data capture ([`cdc`]).

mod allocator;
pub mod backend;
pub mod batcher;
mod catalog;
pub mod cdc;
mod connector;
mod dialect;
mod estimate;
pub mod pool;
pub mod read;
mod row_indexes;
mod source;

pub use catalog::{CatalogTable, ChangeTracking};
pub use connector::{Connector, SyncMethod};
pub use dialect::{Dialect, FromItem};
pub use row_indexes::RowIndexConfig;
pub use source::SqlSource;
