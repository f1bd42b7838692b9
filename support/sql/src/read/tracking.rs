//! Says which rows of a scan need a fingerprint, and which fields a fingerprint leaves out.

use tidemark_protocol::cursor::Ranges;
use tidemark_table::AddedColumns;

use super::CursorColumn;

pub(super) struct Tracking {
    pub(super) column: CursorColumn,
    /// The rows with a cursor in these ranges are tracked.
    pub(super) ranges: Ranges,
    pub(super) added: AddedColumns,
}
