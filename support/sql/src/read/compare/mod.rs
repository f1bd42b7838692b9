//! Finds created, updated and deleted rows by comparing a table with its row index, with nothing but `SELECT`.
//!
//! The key is cut into ranges, which together hold every row. Each range is read in one short transaction. A
//! row is deleted only if a complete read of its range lacks it, so an error deletes nothing. The
//! [row index](tidemark_table::row_index) explains why a failed run loses no change.
//!
//! | Module | Job |
//! |---|---|
//! | `stream` | Runs a stream of the Compare method. Change data capture uses the modules below too |
//! | `table`, `order`, `records` | The queries and the records of one table |
//! | `pass` | Compares the whole table once |
//! | `sums` | Skips the ranges whose rows all have the versions that they had |
//! | `planner`, `reader` | Read the other ranges on several connections |
//! | `delivery` | Notes keys, sends records, updates the index and saves it, in that order |
//! | `key_scan` | Lists a table's keys, to start an index or to cut one anew |

mod delivery;
mod key_scan;
mod order;
mod pass;
mod planner;
mod reader;
mod records;
mod stream;
mod sums;
mod table;

pub(crate) use delivery::Destination;
pub(crate) use key_scan::delete_missing_keys;
pub(crate) use pass::{Progress, compare};
pub(crate) use records::Trailers;
pub use stream::CompareState;
pub(crate) use stream::FIELDS;
pub(super) use stream::{cursor_to_keep, read};
pub(crate) use table::ComparedTable;
