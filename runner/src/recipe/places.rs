//! Says where a key belongs that was written in the wrong part of a recipe.

use tidemark_protocol::fold_word;

/// Each place, worded to follow "belongs", with the keys that people are likely to misplace.
const PLACES: [(&str, &[&str]); 4] = [
    (
        "at the top level, with no indentation",
        &["source", "streams", "state", "sinks"],
    ),
    (
        "directly under `source`",
        &["command", "image", "docker_args", "scope"],
    ),
    (
        "in an entry under `streams`",
        &[
            "mode",
            "cursor",
            "primary_key",
            "write",
            "filter",
            "query",
            "columns",
            "exclude_columns",
            "hash_columns",
            "window_column",
            "cursor_fallback",
            "cursor_timezone",
        ],
    ),
    (
        "under the `config` of its source or sink",
        &[
            "host",
            "port",
            "database",
            "username",
            "password",
            "schema",
            "schemas",
            "ssl_mode",
            "authentication",
            "replication_method",
            "hash_key",
            "include",
            "exclude",
            "start_date",
            "end_date",
            "lookback",
            "path",
            "deletes",
        ],
    ),
];

/// `None` for a key that is not known. Only a known key is safe to show, as any other may be part of a secret.
pub(crate) fn where_key_belongs(typed: &str) -> Option<String> {
    let key = fold_word(typed);
    let (place, _) = PLACES.iter().find(|(_, keys)| keys.contains(&key.as_str()))?;
    Some(format!("`{key}` is in the wrong place. It belongs {place}."))
}
