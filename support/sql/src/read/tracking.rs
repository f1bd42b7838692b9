//! Says which rows of a scan need a fingerprint, and which fields a fingerprint leaves out.

use std::ops::Range;

use memchr::memmem;
use tidemark_protocol::cursor::Ranges;
use tidemark_protocol::json;

use super::CursorColumn;

pub(super) struct Tracking {
    pub(super) column: CursorColumn,
    /// The rows with a cursor in these ranges are tracked.
    pub(super) ranges: Ranges,
    /// `"name":null` for each column that was added to the table.
    null_fields: Vec<Vec<u8>>,
}

impl Tracking {
    pub(super) fn new<'a>(
        column: CursorColumn,
        ranges: Ranges,
        added: impl Iterator<Item = &'a str>,
    ) -> Self {
        let null_fields = added
            .map(|name| [&json::label(name)[..], b"null"].concat())
            .collect();
        Self {
            column,
            ranges,
            null_fields,
        }
    }

    /// Where a record has NULL in a column that was added to the table, in order.
    #[inline]
    pub(super) fn added_nulls(&self, record: &[u8]) -> Vec<Range<usize>> {
        // Inside a string a quote follows a backslash, so only a field's name can follow a comma or a brace.
        let starts_field = |start: &usize| matches!(record[..*start].last(), Some(b',' | b'{'));
        let mut found = Vec::new();
        for field in &self.null_fields {
            if let Some(start) = memmem::find_iter(record, field).find(starts_field) {
                found.push(start..start + field.len());
            }
        }
        found.sort_by_key(|field| field.start);
        found
    }
}

#[cfg(test)]
mod tests {
    use tidemark_table::CursorKind;

    use super::*;

    #[test]
    fn only_the_nulls_of_added_columns_are_found() {
        let column = CursorColumn::plain("id".into(), CursorKind::Integer, false);
        let tracking = Tracking::new(column, Ranges::all(), ["a", "b"].into_iter());
        for (record, expected) in [
            (r#"{"id":1,"c":null,"b":null,"a":null}"#, r#""b":null "a":null"#),
            (r#"{"a":null,"b":null,"id":1}"#, r#""a":null "b":null"#),
            (r#"{"id":1,"x\"a":null,"a":7,"b":null}"#, r#""b":null"#),
        ] {
            let found = tracking.added_nulls(record.as_bytes());
            assert_eq!(
                Vec::from_iter(found.into_iter().map(|field| &record[field])).join(" "),
                expected
            );
        }
    }
}
