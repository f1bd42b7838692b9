//! Keeps the pieces of a mistyped secret out of the log, even if another author's connector prints its
//! config.

use serde_json::{Map, Value};

use crate::common::logger;

const SECRET_WORDS: [&str; 4] = ["password", "secret", "token", "key"];

/// Hides keys that are really part of a secret: YAML reads `{password:abcd}`, and the second half of
/// `{password: ab,cd}`, as a key. `text` is the whole recipe.
pub(super) fn hide_stray_keys(config: &Map<String, Value>, text: &str) {
    let mut follows_secret = false;
    for (key, value) in config {
        let lacks_space = value.is_null() && key.contains([':', '=']);
        if lacks_space || (follows_secret && text.contains(&format!(",{key}"))) {
            logger::hide(key, "***");
            follows_secret = true;
        } else {
            follows_secret =
                !value.is_null() && SECRET_WORDS.iter().any(|word| key.to_lowercase().contains(word));
        }
        match value {
            Value::Object(nested) => hide_stray_keys(nested, text),
            Value::String(value) => hide_swallowed_entry(value),
            _ => {}
        }
    }
}

/// After a missing comma or a stray indent, YAML reads `username: ann password:abcd` as one value, which a
/// server repeats.
fn hide_swallowed_entry(value: &str) {
    let Some((_, rest)) = value.split_once(char::is_whitespace) else {
        return;
    };
    let lowercase = rest.to_ascii_lowercase();
    let markers = SECRET_WORDS
        .iter()
        .map(|word| format!("{word}:"))
        .chain(["password=".to_owned()]);
    if let Some(start) = markers.filter_map(|marker| lowercase.find(&marker)).min() {
        logger::hide(&rest[start..], "***");
    }
}
