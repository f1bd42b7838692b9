//! Keeps the pieces of a mistyped secret out of the log, even if another author's connector prints its config.

use serde_json::{Map, Value};

use crate::console;

const SECRET_WORDS: [&str; 4] = ["password", "secret", "token", "key"];

/// YAML reads `{password:abcd}`, and the second half of `{password: ab,cd}`, as a key. `text` is the recipe's.
pub(super) fn hide_stray_keys(config: &Map<String, Value>, text: &str) {
    let mut follows_secret = false;
    for (key, value) in config {
        let is_glued = value.is_null() && key.contains([':', '=']);
        if is_glued || (follows_secret && text.contains(&format!(",{key}"))) {
            console::hide(key, "***");
            follows_secret = true;
        } else {
            follows_secret =
                !value.is_null() && SECRET_WORDS.iter().any(|word| key.to_lowercase().contains(word));
        }
        if let Some(nested) = value.as_object() {
            hide_stray_keys(nested, text);
        }
    }
}
