//! Fingerprints the rows that a cursor read must remember.

use std::borrow::Cow;
use std::ops::Range;

use tidemark_protocol::cursor::{Cursor, Fingerprint};
use tidemark_protocol::{Batch, RecordSpan, json};

/// Some records, and the fingerprints of those that the next run may read again.
pub struct TrackedBatch {
    /// All the records.
    pub batch: Batch,
    /// The tracked records, in order.
    pub tracked: Vec<TrackedRow>,
}

/// One record with a fingerprint.
pub struct TrackedRow {
    /// Where the record lies in its batch.
    pub span: RecordSpan,
    /// `None` stands for NULL.
    pub cursor: Option<Cursor>,
    pub(super) fingerprint: Fingerprint,
}

impl TrackedBatch {
    /// Wraps an empty batch.
    pub fn new(batch: Batch) -> Self {
        Self {
            batch,
            tracked: Vec::new(),
        }
    }

    /// Fingerprints the record that was just pushed. Without a `key`, the whole record identifies its row.
    ///
    /// `added_nulls` are the byte ranges, in order, of the null fields of columns that were added to the
    /// table. The fingerprint leaves them out, so that adding a column does not make every row look changed.
    #[inline]
    pub fn track(
        &mut self,
        span: RecordSpan,
        cursor: Option<Cursor>,
        key: Option<&[u8]>,
        added_nulls: &[Range<usize>],
    ) {
        let content = without_fields(self.batch.data(&span), added_nulls);
        let fingerprint = Fingerprint::new(key.unwrap_or(&content), &content);
        self.tracked.push(TrackedRow {
            span,
            cursor,
            fingerprint,
        });
    }
}

/// Each range in `fields` covers one field's name and value.
#[inline]
pub(crate) fn without_fields<'a>(record: &'a [u8], fields: &[Range<usize>]) -> Cow<'a, [u8]> {
    if fields.is_empty() {
        return Cow::Borrowed(record);
    }
    let mut kept = Vec::with_capacity(record.len());
    let mut from = 0;
    for field in fields {
        kept.extend_from_slice(&record[from..field.start]);
        // Skip the comma or closing brace after the field too.
        from = field.end + 1;
    }
    kept.extend_from_slice(&record[from..]);
    if from == record.len() {
        json::close(&mut kept, b'}');
    }
    Cow::Owned(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_left_out_with_its_comma() {
        let record = br#"{"a":null,"id":1,"b":null}"#;
        let (a, b) = (1..9, 17..25);
        assert_eq!(*without_fields(record, &[a, b.clone()]), *br#"{"id":1}"#);
        assert_eq!(*without_fields(record, &[b]), *br#"{"a":null,"id":1}"#);
    }
}
