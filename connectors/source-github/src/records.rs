//! Converts GitHub's objects into the records that Airbyte's own connector sends.

use serde_json::{Map, Value};

/// Adds `owner_field`, which names the item's repository or organization, and the fields that Airbyte
/// derives.
pub(crate) fn to_airbyte_record(mut item: Value, owner_field: &str, owner: &str) -> Value {
    let user_id = item["user"]["id"].clone();
    let first_assignee = item["assignees"][0].clone();
    let Value::Object(fields) = &mut item else {
        return item;
    };
    fields.insert(owner_field.to_owned(), owner.into());
    fields.entry("user_id").or_insert(user_id);
    fields.entry("assignee").or_insert(first_assignee);
    if let Some(Value::Object(reactions)) = fields.get_mut("reactions") {
        for (sign, name) in [("+1", "plus_one"), ("-1", "minus_one")] {
            if let Some(count) = reactions.shift_remove(sign) {
                reactions.insert(name.to_owned(), count);
            }
        }
    }
    if let Some(Value::Object(head)) = fields.get_mut("head") {
        replace_with_id(head, "repo");
    }
    if let Some(Value::Object(base)) = fields.get_mut("base") {
        add_id_of(base, "repo");
    }
    if let Some(Value::Array(assets)) = fields.get_mut("assets") {
        for asset in assets.iter_mut().filter_map(Value::as_object_mut) {
            replace_with_id(asset, "uploader");
        }
    }
    item
}

/// Adds `FIELD_id`, the id of the object in `field`.
fn add_id_of(object: &mut Map<String, Value>, field: &str) {
    let id = object
        .get(field)
        .map_or(Value::Null, |nested| nested["id"].clone());
    object.insert(format!("{field}_id"), id);
}

fn replace_with_id(object: &mut Map<String, Value>, field: &str) {
    add_id_of(object, field);
    object.shift_remove(field);
}
