//! Puts the list of a record's altered values into its line, and takes it out again.

use serde::Deserialize;
use serde_json::value::RawValue;

/// The key that holds a record's `meta.changes`. A table that Airbyte loaded has a column `_airbyte_meta` of
/// its own.
const META_KEY: &str = "_tidemark_meta";

/// A record's data with `changes` under [`META_KEY`]. A table that a Singer target loaded already has a
/// column of that name, whose value then moves under `source`.
pub(super) fn with_changes(data: &str, changes: &str) -> String {
    if let Some((before, own, after)) = split_at_meta(data) {
        return format!(r#"{before}{{"changes":{changes},"source":{own}}}{after}"#);
    }
    let Some(fields) = data.strip_suffix('}') else {
        return data.to_owned();
    };
    let comma = if fields.trim_end() == "{" { "" } else { "," };
    format!(r#"{fields}{comma}"{META_KEY}":{{"changes":{changes}}}}}"#)
}

/// The inverse of [`with_changes`]. Returns `None` for a line with no altered values.
pub(super) fn without_changes(line: &str) -> Option<(String, &str)> {
    #[derive(Deserialize)]
    struct Meta<'a> {
        #[serde(borrow)]
        changes: &'a RawValue,
    }
    if !line.contains(META_KEY) {
        return None;
    }
    let (before, meta, after) = split_at_meta(line)?;
    let changes = serde_json::from_str::<Meta<'_>>(meta).ok()?.changes.get();
    let rest = meta
        .strip_prefix(r#"{"changes":"#)?
        .strip_prefix(changes)?
        .strip_suffix('}')?;
    if let Some(own) = rest.strip_prefix(r#","source":"#) {
        return Some((format!("{before}{own}{after}"), changes));
    }
    let fields = before.strip_suffix(&format!(r#""{META_KEY}":"#))?;
    Some((format!("{}{after}", fields.trim_end_matches(',')), changes))
}

/// The text before the value of [`META_KEY`], that value, and the text after it.
fn split_at_meta(data: &str) -> Option<(&str, &str, &str)> {
    #[derive(Deserialize)]
    struct WithMeta<'a> {
        #[serde(rename = "_tidemark_meta", borrow)]
        value: &'a RawValue,
    }
    let value = serde_json::from_str::<WithMeta<'_>>(data).ok()?.value.get();
    // The value is a slice of `data`.
    let start = value.as_ptr().addr() - data.as_ptr().addr();
    Some((&data[..start], value, &data[start + value.len()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn altered_values_are_added_under_one_key() {
        for (data, expected) in [
            ("{}", r#"{"_tidemark_meta":{"changes":[1]}}"#),
            (r#"{"a":1.10}"#, r#"{"a":1.10,"_tidemark_meta":{"changes":[1]}}"#),
            (
                r#"{"_tidemark_meta":"own","a":1}"#,
                r#"{"_tidemark_meta":{"changes":[1],"source":"own"},"a":1}"#,
            ),
            (
                r#"{"_tidemark_meta": null}"#,
                r#"{"_tidemark_meta": {"changes":[1],"source":null}}"#,
            ),
        ] {
            assert_eq!(with_changes(data, "[1]"), expected);
            assert_eq!(without_changes(expected), Some((data.to_owned(), "[1]")));
        }
    }
}
