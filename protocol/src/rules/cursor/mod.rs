//! The rules that keep a cursor read from losing or repeating rows. They do no I/O.
//!
//! A row's cursor is stamped no earlier than its transaction began, but the row appears only when
//! that transaction commits. So a value is safe to pass only once every transaction that was open
//! when the value was seen has ended. A connector therefore, in this order:
//!
//! 1. observes the mark: the highest cursor in the data that is not in the future;
//! 2. lists the open [`Transactions`], and waits a moment for them;
//! 3. calls [`Bookmark::begin`], and reads the [`Delivery`]'s pending ranges;
//! 4. calls [`Bookmark::finish`], which grows the delivered ranges up to the last safe mark.
//!
//! Rows that were sent but lie outside those ranges are read again by the next run, and skipped if
//! their [`Fingerprint`] is known. Forgetting a fingerprint can only cause a repeat.

mod bookmark;
mod delivery;
mod fingerprints;
mod inherited;
mod packed;
mod ranges;
#[cfg(test)]
mod simulation;
mod transactions;
mod value;

pub use bookmark::{Bookmark, Observation};
pub use delivery::{Delivery, Survey};
pub use fingerprints::Fingerprint;
pub use inherited::refuse_future_bookmark;
pub(crate) use packed::PackedU64s;
pub use ranges::{Bound, Ranges};
pub use transactions::Transactions;
pub use value::Cursor;
