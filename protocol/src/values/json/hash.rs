//! A stable hash of a JSON value.

use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The order of an object's keys does not count.
pub(crate) fn content_hash(value: &Value) -> u64 {
    match value {
        Value::Null => 1,
        Value::Bool(flag) => 2 + u64::from(*flag),
        Value::Number(number) => xxh3_64_with_seed(number.to_string().as_bytes(), 4),
        Value::String(text) => xxh3_64_with_seed(text.as_bytes(), 5),
        Value::Array(items) => items.iter().fold(6, |hash, item| {
            xxh3_64_with_seed(&content_hash(item).to_le_bytes(), hash)
        }),
        Value::Object(fields) => object_hash(fields),
    }
}

pub(crate) fn object_hash(fields: &Map<String, Value>) -> u64 {
    fields
        .iter()
        .map(|(name, value)| xxh3_64_with_seed(name.as_bytes(), content_hash(value)))
        .fold(7, u64::wrapping_add)
}
