//! Moves the keys of a recipe's streams that are the source's own, such as `filter`, into the source's config.

use serde_json::{Map, Value, json};
use tidemark_protocol::{Result, closest_match, fold_word};

use super::{Recipe, where_key_belongs};
use crate::source::Source;

/// The keys that [`StreamEntry`](super::StreamEntry) takes itself.
const OWN_KEYS: [&str; 5] = ["name", "mode", "cursor", "primary_key", "write"];

impl Recipe {
    pub(super) fn add_source_keys(&self, source: &mut Source) -> Result<()> {
        if self.streams().iter().all(|entry| entry.source_keys.is_empty()) {
            return Ok(());
        }
        let spec = source.spec()?;
        let no_keys = Map::new();
        let known = spec["properties"]["streams"]["items"]["properties"]
            .as_object()
            .unwrap_or(&no_keys);
        let mut entries = match source.config["streams"].take() {
            Value::Array(entries) => entries,
            Value::Null => Vec::new(),
            _ => return Err(self.error_at("streams", "`streams` in the source's config must be a list.")),
        };
        for (index, entry) in self.streams().iter().enumerate() {
            let name = entry.name.trim();
            for (key, value) in self.expand_all(&Some(entry.source_keys.clone()))? {
                let error_at_key = |message| self.stream_error(index, Some(&key), message);
                let folded = fold_word(&key);
                if OWN_KEYS.contains(&folded.as_str()) || !known.contains_key(&folded) {
                    return Err(error_at_key(unknown_key(&folded, known)));
                }
                let position = entries
                    .iter()
                    .position(|earlier| earlier["name"] == name)
                    .unwrap_or_else(|| {
                        entries.push(json!({"name": name}));
                        entries.len() - 1
                    });
                if entries[position].get(&folded).is_some() {
                    let message = format!(
                        "`{folded}` is set twice for {name}, here or in the source's config. Keep one."
                    );
                    return Err(error_at_key(message));
                }
                // A recipe takes one name for a list of them, as it does for `primary_key`.
                let is_lone_item = known[&folded]["type"] == "array" && value.is_string();
                entries[position][&folded] = if is_lone_item { json!([value]) } else { value };
            }
        }
        source.config["streams"] = entries.into();
        Ok(())
    }
}

fn unknown_key(key: &str, source_keys: &Map<String, Value>) -> String {
    let known: Vec<_> = OWN_KEYS
        .into_iter()
        .chain(source_keys.keys().map(String::as_str))
        .collect();
    let place = where_key_belongs(key).filter(|place| !place.contains("`streams`."));
    match (place, closest_match(key, known.iter().copied())) {
        (Some(place), Some(meant)) => format!("{place} Or did you mean `{meant}`?"),
        (Some(place), None) => place,
        (None, Some(meant)) => format!("unknown key. Did you mean `{meant}`?"),
        (None, None) => {
            let mut known = known;
            known.sort_unstable();
            known.dedup();
            format!(
                "unknown key. A stream of this source takes: {}.",
                known.join(", ")
            )
        }
    }
}
