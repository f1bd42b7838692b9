//! Finds the NULLs of added columns in a record. A row that only gained such a NULL is unchanged, so its hash
//! leaves them out.

use std::ops::Range;

use memchr::memmem;
use tidemark_protocol::json;

/// The columns that a stream's first rows were delivered without.
#[derive(Clone, Default)]
pub struct AddedColumns {
    /// `"name":null` for each column.
    null_fields: Vec<Vec<u8>>,
}

impl AddedColumns {
    /// Takes the columns' names.
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let null_fields = names.map(|name| [&json::label(name)[..], b"null"].concat());
        Self {
            null_fields: null_fields.collect(),
        }
    }

    /// Where a record has NULL in one of these columns, in order.
    #[inline]
    pub fn nulls_in(&self, record: &[u8]) -> Vec<Range<usize>> {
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
    use super::*;

    #[test]
    fn only_a_whole_field_counts_as_an_added_null() {
        let added = AddedColumns::new(["b", "a"].into_iter());
        assert_eq!(added.nulls_in(br#"{"a":null,"id":1,"b":null}"#), [1..9, 17..25]);
        assert!(
            added
                .nulls_in(br#"{"t":"\"a\":null","x\"a":null,"b":0}"#)
                .is_empty()
        );
    }
}
