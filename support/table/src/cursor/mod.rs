//! Incremental reads by a cursor column, for every database.
//!
//! A connector loads its [`CursorState`], implements [`CursorSource`], and calls [`read`]. The algorithm that
//! decides which rows are safe to skip is `tidemark_protocol::cursor`. The terms used here are:
//!
//! - The **mark** is the highest cursor that no later write can fall below, once the open transactions have
//!   ended.
//! - The **bookmark** is the saved record of the cursor's ranges that were delivered.
//! - A **delivery** is one read of the rows that the bookmark does not cover.
//! - A **tracked** row was sent but lies outside the delivered ranges. Its fingerprint is saved, so that the
//!   next run can skip the row if it is unchanged.

mod conditions;
mod driver;
mod inherited;
pub mod lookback;
mod source;
mod state;
mod tracking;

use chrono::{DateTime, TimeDelta, Utc};
pub use conditions::{RangeSql, Side};
pub use driver::read;
pub use inherited::{Inherited, NotUsed};
pub use source::{CursorScan, CursorSource, Highest, Mark, Pass, TableReview, Writers};
pub use state::{CursorDefinition, CursorState, ExtraState, Period};
use tidemark_protocol::cursor::Cursor;
pub(crate) use tracking::without_fields;
pub use tracking::{TrackedBatch, TrackedRow};

use crate::CursorKind;

/// How many rows the mark of a number or text cursor stays below the highest. A value may have been typed in
/// far too high, and unlike a date it cannot be checked against a clock.
pub const ROWS_ABOVE_MARK: u32 = 100;

/// Decimals from this value on, including NaN, are treated like dates in the future.
pub const DECIMAL_HORIZON: &str = "1e900";

/// The value from which cursors count as being in the future, if this kind has one.
pub fn horizon(kind: CursorKind, now: DateTime<Utc>) -> Option<Cursor> {
    match kind {
        CursorKind::Integer | CursorKind::Text => None,
        CursorKind::Decimal => DECIMAL_HORIZON.parse().ok().map(Cursor::Decimal),
        CursorKind::Date | CursorKind::LocalTime | CursorKind::Instant => {
            Some(Cursor::Time(now + TimeDelta::days(1)))
        }
    }
}
