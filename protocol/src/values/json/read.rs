//! Reads a `Value` whose parts may be missing.

use serde_json::{Map, Value};

/// The text of a string. Any other value gives empty text.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of an array. Any other value gives none.
pub fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map_or(&[][..], Vec::as_slice).iter()
}

/// The fields of an object, without those that are null, empty text, an empty array or an empty object.
/// A property that was cleared and one that was never set then compare equal.
pub fn non_empty(object: Value) -> Map<String, Value> {
    let Value::Object(mut fields) = object else {
        return Map::new();
    };
    fields.retain(|_, value| match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    });
    fields
}
