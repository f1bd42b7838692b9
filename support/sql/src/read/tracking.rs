//! Fingerprints the rows that a cursor read must remember.

use std::borrow::Cow;

use memchr::memmem;
use tidemark_protocol::cursor::{Cursor, Fingerprint, Ranges};
use tidemark_protocol::{RecordSpan, json};

use super::CursorColumn;

/// Which rows need a fingerprint, and where their cursor is.
pub(super) struct Tracking {
    pub(super) column: CursorColumn,
    pub(super) ranges: Ranges,
    /// `"name":null` for each column that was added to the table.
    added_nulls: Vec<Vec<u8>>,
}

pub(super) struct TrackedRow {
    pub(super) span: RecordSpan,
    pub(super) cursor: Option<Cursor>,
    pub(super) fingerprint: Fingerprint,
}

impl Tracking {
    pub(super) fn new<'a>(
        column: CursorColumn,
        ranges: Ranges,
        added: impl Iterator<Item = &'a str>,
    ) -> Self {
        let null_field = |name: &str| {
            let mut field = Vec::new();
            json::string(&mut field, name);
            field.extend_from_slice(b":null");
            field
        };
        Self {
            column,
            ranges,
            added_nulls: added.map(null_field).collect(),
        }
    }

    /// A record as it was before the added columns, as far as those are NULL. It keeps the fingerprint that it had.
    pub(super) fn without_added_nulls<'a>(&self, record: &'a [u8]) -> Cow<'a, [u8]> {
        let mut record = Cow::Borrowed(record);
        for field in &self.added_nulls {
            // Inside a string a quote follows a backslash, so only a field's name can follow a comma or a brace.
            let is_field = |start: &usize| matches!(record[..*start].last(), Some(b',' | b'{'));
            let Some(start) = memmem::find_iter(&record, field).find(is_field) else {
                continue;
            };
            let end = start + field.len();
            let with_comma = if record[start - 1] == b',' {
                start - 1..end
            } else {
                start..end + 1
            };
            record.to_mut().drain(with_comma);
        }
        record
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CursorKind;

    #[test]
    fn leaves_out_only_the_nulls_of_added_columns() {
        let column = CursorColumn::plain("id".into(), CursorKind::Integer, false);
        let tracking = Tracking::new(column, Ranges::all(), ["a", "b"].into_iter());
        for (record, expected) in [
            (r#"{"id":1,"c":null,"a":null,"b":null}"#, r#"{"id":1,"c":null}"#),
            (r#"{"a":null,"b":null,"id":1}"#, r#"{"id":1}"#),
            (
                r#"{"id":1,"x\"a":null,"a":7,"b":null}"#,
                r#"{"id":1,"x\"a":null,"a":7}"#,
            ),
        ] {
            assert_eq!(
                &*tracking.without_added_nulls(record.as_bytes()),
                expected.as_bytes()
            );
        }
    }
}
