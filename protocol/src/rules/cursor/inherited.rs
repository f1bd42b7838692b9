//! The rule for a bookmark that another tool saved, which tables and feeds share.

use super::Cursor;
use crate::StreamId;

/// Whether an inherited bookmark is in the future, in which case this warns that the stream is read again.
///
/// Such a bookmark must be dropped: the tool that saved it has skipped every record since it first read one
/// with that date.
pub fn refuse_future_bookmark(stream: &StreamId, bookmark: &Cursor, now: &Cursor) -> bool {
    let is_future = bookmark > now;
    if is_future {
        log::warn!(
            "Stream {stream} starts again from the beginning, because the inherited bookmark, {bookmark}, is in \
             the future. The connector that saved it has skipped every record since it first read one with \
             that date."
        );
    }
    is_future
}
