//! Explains a key that a config's schema lacks: where it belongs, or which key was meant.
//!
//! Such a key is ignored with a warning, so that a config for another version still works. A key that was meant
//! to keep data private is an error instead, since ignoring it would send that data.

use serde_json::{Map, Value};

use crate::config::typos::{fold_word, intended_key};
use crate::json;

/// Marks a key that keeps data private in a schema.
pub(super) const GUARDS_DATA: &str = "guards_data";

/// Keys of the runner's recipes, each with its place there.
const RECIPE_KEYS: [(&str, &str); 5] = [
    ("mode", "in the recipe's own `streams`, or in the catalog"),
    ("cursor", "in the recipe's own `streams`, or in the catalog"),
    ("write", "in the recipe's own `streams`, or in the catalog"),
    ("sinks", "at the top level of the recipe"),
    ("state", "at the top level of the recipe"),
];

/// A key that the object at `path` does not take.
pub(super) struct UnknownKey<'a> {
    pub(super) key: &'a str,
    pub(super) value: &'a Value,
    /// Empty at the top level, and otherwise ends with a dot.
    pub(super) path: &'a str,
    /// The keys that the object does take.
    pub(super) properties: &'a Map<String, Value>,
    pub(super) may_be_secret: bool,
}

impl UnknownKey<'_> {
    /// Warns of the key, or returns it as a problem. `root` is the whole config's schema.
    pub(super) fn report(&self, root: &Value) -> Option<String> {
        let Self { key, path, .. } = self;
        let mut all_keys = Vec::new();
        list_keys(root, "", &mut all_keys);
        let folded = fold_word(key);
        let elsewhere = all_keys.iter().find(|known| fold_word(known.name) == folded);
        let in_recipe = RECIPE_KEYS.iter().find(|(name, _)| *name == folded);
        let similar = intended_key(key, self.properties.keys().map(String::as_str));
        let guards = all_keys.iter().filter(|known| known.guards_data);
        let similar_guard = intended_key(key, guards.clone().map(|known| known.name));
        let is_own_guard = |name: &str| self.properties[name][GUARDS_DATA] == true;

        let (remedy, guards_data) = match (similar, elsewhere, in_recipe) {
            (_, _, Some((_, place))) if path.is_empty() || path.starts_with("streams[") => {
                (format!("It belongs {place}."), false)
            }
            (Some(name), ..) if is_own_guard(name) => (format!("Did you mean `{name}`?"), true),
            (_, Some(known), _) => (known.place(), known.guards_data),
            (Some(name), ..) => (format!("Did you mean `{name}`?"), similar_guard.is_some()),
            _ => match guards.clone().find(|known| Some(known.name) == similar_guard) {
                Some(known) => (format!("Did you mean `{}{}`?", known.path, known.name), true),
                None => ("`spec` lists the keys.".to_owned(), false),
            },
        };
        let holds_guard = guards.clone().any(|known| holds_key(self.value, known.name));
        if guards_data || holds_guard {
            return Some(format!(
                "`{path}{key}` is no key, and ignoring it could send private data. {remedy}"
            ));
        }
        let is_one_edit_away = |name: &String| strsim::osa_distance(name, key) == 1;
        if self.may_be_secret && elsewhere.is_none() && !self.properties.keys().any(is_one_edit_away) {
            log::warn!(
                "Unknown config key `{path}***` is ignored, and not shown as it may be part of a secret. {remedy} In \
                 YAML, put a space after each colon, and quotes around a value that holds a comma."
            );
        } else {
            log::warn!("Unknown config key `{path}{key}` is ignored. {remedy}");
        }
        None
    }
}

/// Whether an object at any depth of `value` has this key.
fn holds_key(value: &Value, name: &str) -> bool {
    match value {
        Value::Object(object) => object
            .iter()
            .any(|(key, inner)| fold_word(key) == fold_word(name) || holds_key(inner, name)),
        Value::Array(items) => items.iter().any(|item| holds_key(item, name)),
        _ => false,
    }
}

struct KnownKey<'a> {
    /// Empty at the top level, and otherwise ends with a dot.
    path: String,
    name: &'a str,
    guards_data: bool,
}

impl KnownKey<'_> {
    fn place(&self) -> String {
        let parent = self.path.trim_end_matches('.');
        match parent.strip_suffix("[]") {
            _ if parent.is_empty() => "It belongs at the top level of the config.".to_owned(),
            Some(list) => format!("It belongs in an entry under `{list}`."),
            None => format!("It belongs under `{parent}`."),
        }
    }
}

/// Lists the keys of a schema at every depth, the outer ones first.
fn list_keys<'a>(schema: &'a Value, path: &str, keys: &mut Vec<KnownKey<'a>>) {
    let branches = json::items(&schema["oneOf"]).chain([schema]);
    let properties = branches
        .filter_map(|branch| branch["properties"].as_object())
        .flatten();
    let properties: Vec<_> = properties.collect();
    for (name, property) in &properties {
        keys.push(KnownKey {
            path: path.to_owned(),
            name,
            guards_data: property[GUARDS_DATA] == true,
        });
    }
    for (name, property) in properties {
        list_keys(property, &format!("{path}{name}."), keys);
        list_keys(&property["items"], &format!("{path}{name}[]."), keys);
    }
}
