//! The one driver of reads by a cursor column, for every database.
//!
//! A connector opens its [`CursorState`], implements [`CursorSource`], and calls [`read`]. The algorithm itself, which
//! decides what is safe to skip, is `tidemark_protocol::cursor`.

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
pub use state::{CursorDefinition, CursorState, ExtraState};
use tidemark_protocol::cursor::Cursor;
pub use tracking::{TrackedBatch, TrackedRow};

use crate::CursorKind;

/// No clock shows that a number or a text is too high, as one typed in by hand may be. So the mark of such a cursor
/// stays this many rows below the highest.
pub const ROWS_ABOVE_MARK: u32 = 100;

/// Decimals from here on, NaN among them, count as the future.
pub const DECIMAL_HORIZON: &str = "1e900";

/// Where the values start that no row written today will have.
pub fn horizon(kind: CursorKind, now: DateTime<Utc>) -> Option<Cursor> {
    match kind {
        CursorKind::Integer | CursorKind::Text => None,
        CursorKind::Decimal => DECIMAL_HORIZON.parse().ok().map(Cursor::Decimal),
        CursorKind::Date | CursorKind::LocalTime | CursorKind::Instant => {
            Some(Cursor::Time(now + TimeDelta::days(1)))
        }
    }
}
