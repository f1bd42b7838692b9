//! The `streams` of a new recipe: all of them, with comments that say how to change that.

use std::collections::{BTreeMap, HashMap};

use serde_json::json;
use tidemark_protocol::{CompareEstimate, Stream, StreamId, counted};

/// From this many rows on, a scan in every run takes about a minute or more.
const VERY_MANY_ROWS: u64 = 50_000_000;

const CHOICES: &str = "\
# A stream can be read in these ways:
#   With no mode, a table with a key is compared. That sees every insert, update and delete, and scans the table in each run.
#   `cursor: COLUMN` sees the rows in which that column has risen, and no delete. With an index, it reads only those rows.
#   `mode: full_refresh` sees everything, and sends every row in each run. To compare a view, replace that by `primary_key`.
#   CDC, as the source's `replication_method`, sees every change and reads only the log. It needs replication rights.
";

const EVERY_STREAM: &str = "\
streams:
  - {name: \"*\"}  # Every stream, new ones too. Add an entry for each that is to be read differently.
";

const EXAMPLES: &str = "  # For example:
  # - {name: events, cursor: created_at}
  # - {name: users, exclude_columns: [password_hash]}
";

/// The streams that are compared by default.
pub(super) fn compared(streams: &[Stream]) -> Vec<StreamId> {
    let compared = streams.iter().filter(|stream| stream.is_compared_by_default());
    compared.map(Stream::id).collect()
}

/// `has_index_files` says whether the recipe's store has room for the source's row indexes.
pub(super) fn section(streams: Vec<Stream>, estimates: &[CompareEstimate], has_index_files: bool) -> String {
    let estimates: HashMap<_, _> = estimates
        .iter()
        .map(|estimate| (&estimate.stream, estimate))
        .collect();
    let mut text = String::new();
    if streams.iter().any(|stream| stream.can_compare) {
        text.push_str(CHOICES);
    }
    text.push_str(EVERY_STREAM);
    let mut left_out = BTreeMap::<String, Vec<StreamId>>::new();
    for stream in &streams {
        let id = stream.id();
        if let Some(reason) = stream.why_not_default() {
            left_out.entry(reason).or_default().push(id);
        } else if let Some(advice) = estimates
            .get(&id)
            .and_then(|estimate| advice(estimate, has_index_files))
        {
            log::warn!("Stream {id}: {advice}");
            text += &commented_entry(&id, &advice);
        }
    }
    for (reason, ids) in left_out {
        let more = if ids.len() > 1 {
            format!(", with {}", counted(ids.len() as u64 - 1, "other stream"))
        } else {
            String::new()
        };
        text += &commented_entry(&ids[0], &format!("Left out{more}: {reason}"));
    }
    if streams.iter().any(|stream| !stream.column_types.is_empty()) {
        text.push_str(EXAMPLES);
    }
    text
}

fn advice(estimate: &CompareEstimate, has_index_files: bool) -> Option<String> {
    if estimate.has_too_many_keys && !has_index_files {
        return Some(format!(
            "A full refresh, because {}",
            CompareEstimate::TOO_MANY_KEYS
        ));
    }
    (estimate.rows >= VERY_MANY_ROWS).then(|| {
        let millions = estimate.rows / 1_000_000;
        format!(
            "About {millions} million rows, which each run scans. CDC or a `cursor` reads only the changes."
        )
    })
}

fn commented_entry(id: &StreamId, comment: &str) -> String {
    let comment = comment.replace(char::is_control, " ");
    format!("  # - {{name: {}}}  # {comment}\n", quoted(&id.to_string()))
}

fn quoted(word: &str) -> String {
    let is_plain = word
        .chars()
        .all(|character| character.is_alphanumeric() || "_.".contains(character));
    if is_plain && !word.is_empty() && !word.eq_ignore_ascii_case("null") {
        word.to_owned()
    } else {
        json!(word).to_string()
    }
}
