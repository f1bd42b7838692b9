//! The names of streams in Singer's messages.
//!
//! A target makes a table's name from a stream's, and drops parts of it on the way. Two streams in one table
//! would overwrite and delete each other's rows, so a run that selects such a pair is refused. Neither stream
//! is renamed, because a name that depends on other streams could change between runs and split a stream over
//! two tables.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64;

use super::selection::SelectedStream;
use crate::{Error, Result, StreamId};

/// The longest name of a table in Postgres, in bytes.
const LONGEST_NAME: usize = 63;

/// A stream's name in selection rules and bookmarks, as in Meltano's SQL taps.
pub(super) fn tap_stream_id(stream: &StreamId) -> String {
    match &stream.namespace {
        Some(namespace) => format!("{namespace}-{}", stream.name),
        None => stream.name.clone(),
    }
}

/// A stream's name in messages. Targets take the text after the last hyphen as the table.
pub(super) fn stream_name(stream: &StreamId) -> String {
    tap_stream_id(&StreamId {
        name: identifier(&stream.name),
        namespace: stream.namespace.as_deref().map(identifier),
    })
}

/// A name that no target splits or cuts short.
fn identifier(name: &str) -> String {
    let plain = name.replace(['-', '.', '/'], "_");
    if plain.len() <= LONGEST_NAME {
        return plain;
    }
    let suffix = format!("_{:08x}", xxh3_64(name.as_bytes()) as u32);
    format!(
        "{}{suffix}",
        &plain[..plain.floor_char_boundary(LONGEST_NAME - suffix.len())]
    )
}

/// The table that a stream gets in a target that has one schema and normalizes names as Meltano's SDK does.
fn target_table(stream_name: &str) -> String {
    let table = stream_name.rsplit('-').next().unwrap_or_default();
    let mut conformed = table.trim().to_lowercase().replace(['.', ' '], "_");
    conformed.retain(|character| character == '_' || !character.is_ascii_punctuation());
    if let Some(digit @ b'0'..=b'9') = conformed.bytes().next() {
        conformed.replace_range(..1, &char::from(digit - b'0' + b'a').to_string());
    }
    conformed[..conformed.floor_char_boundary(LONGEST_NAME)].to_owned()
}

pub(super) fn refuse_shared_tables(streams: &[SelectedStream]) -> Result<()> {
    let (mut names, mut tables) = (HashMap::new(), HashMap::new());
    for stream in streams {
        if let Some(other) = names.insert(&stream.name, &stream.id) {
            return Err(Error::config(format!(
                "streams {other} and {} are both named {}, so their rows would land in one table. Deselect one, or \
                 give it another name with `stream-name` in its metadata.",
                stream.id, stream.name
            )));
        }
        let table = target_table(&stream.name);
        if stream.checks_name
            && let Some(other) = tables.insert(table.clone(), &stream.id)
        {
            return Err(Error::config(format!(
                "a target may put streams {other} and {} into one table, `{table}`, since many targets drop the schema \
                 and the case of a name. Deselect one, or give it another name with `stream-name` in its metadata. If \
                 your target keeps these two apart, set `check-name` to false there.",
                stream.id
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(namespace: Option<&str>, name: &str) -> String {
        stream_name(&StreamId {
            name: name.to_owned(),
            namespace: namespace.map(str::to_owned),
        })
    }

    #[test]
    fn the_only_hyphen_follows_the_namespace() {
        assert_eq!(name(None, "order-events.v1"), "order_events_v1");
        assert_eq!(name(Some("my-shop"), "Order Lines"), "my_shop-Order Lines");
    }

    #[test]
    fn long_names_stay_different_within_the_limit() {
        let [first, second] = ["1", "2"].map(|end| name(None, &format!("x{}{end}", "é".repeat(40))));
        assert!(first.len() <= LONGEST_NAME, "{first}");
        assert_ne!(target_table(&first), target_table(&second));
        assert_eq!(name(None, &"x".repeat(LONGEST_NAME)), "x".repeat(LONGEST_NAME));
    }

    #[test]
    fn names_that_a_target_merges_have_one_table() {
        let long = ["1", "2"].map(|end| "x".repeat(LONGEST_NAME) + end);
        for (first, second) in [
            ("order-events", "user-events"),
            ("public-orders", "sales-Orders"),
            ("a.b", "a b"),
            ("cost$", "cost"),
            ("1st", "bst"),
            (&long[0], &long[1]),
        ] {
            assert_eq!(target_table(first), target_table(second));
        }
        assert_ne!(target_table("订单"), target_table("用户"));
    }
}
