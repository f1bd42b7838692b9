//! Items in the shape that Airbyte's connector gives them.

use serde_json::Value;

/// Adds the field that names the item's repository or organization, and those that Airbyte derives.
pub(crate) fn as_airbyte(mut item: Value, (field, owner): &(&str, String)) -> Value {
    let Value::Object(fields) = &mut item else {
        return item;
    };
    fields.insert((*field).to_owned(), owner.as_str().into());
    for (name, value) in [
        ("user_id", fields.get("user").map(|user| &user["id"])),
        ("assignee", fields.get("assignees").map(|all| &all[0])),
    ]
    .map(|(name, value)| (name, value.cloned()))
    {
        fields.entry(name).or_insert(value.unwrap_or_default());
    }
    if let Some(Value::Object(reactions)) = fields.get_mut("reactions") {
        for (sign, name) in [("+1", "plus_one"), ("-1", "minus_one")] {
            let count = reactions.shift_remove(sign);
            reactions.extend(count.map(|count| (name.to_owned(), count)));
        }
    }
    for (end, keeps_repository) in [("head", false), ("base", true)] {
        fields
            .get_mut(end)
            .into_iter()
            .for_each(|end| refer_by_id(end, "repo", keeps_repository));
    }
    for asset in fields
        .get_mut("assets")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        refer_by_id(asset, "uploader", false);
    }
    item
}

fn refer_by_id(object: &mut Value, field: &str, keeps_field: bool) {
    let id = object[field]["id"].clone();
    if let Value::Object(fields) = object {
        fields.insert(format!("{field}_id"), id);
        fields.retain(|name, _| keeps_field || name != field);
    }
}
