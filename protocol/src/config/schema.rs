//! Rewrites what schemars derives into the subset of JSON Schema that Airbyte's form renders.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

/// The schema of `T` with no references, no nullable types, and `oneOf` only for tagged objects.
pub(super) fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    visit(&mut schema, &simplify);
    schema
}

/// Adds the properties of `extra` after those of `schema`.
pub(super) fn merge(schema: &mut Value, mut extra: Value) {
    if let Value::Object(properties) = extra["properties"].take() {
        for (key, property) in properties {
            schema["properties"][key] = property;
        }
    }
}

/// Orders the fields, and drops what is accepted in a file but not offered in the form.
pub(super) fn prepare_form(schema: &mut Value) {
    visit(schema, &|node| {
        node.shift_remove("no_effect");
        node.shift_remove(super::unknown_keys::GUARDS_DATA);
        if let Some(Value::Array(branches)) = node.get_mut("oneOf") {
            branches.retain(|branch| branch["airbyte_hidden"] != true);
        }
        // Only top-level fields can be grouped.
        if let Some(Value::Object(fields)) = node
            .get_mut("items")
            .and_then(|items| items.get_mut("properties"))
        {
            for field in fields.values_mut().filter_map(Value::as_object_mut) {
                field.shift_remove("group");
            }
        }
        if let Some(Value::Object(properties)) = node.get_mut("properties") {
            for (order, property) in properties.values_mut().enumerate() {
                property["order"] = json!(order);
            }
        }
    });
}

fn visit(schema: &mut Value, change: &impl Fn(&mut Map<String, Value>)) {
    let Value::Object(node) = schema else { return };
    change(node);
    for (keyword, child) in node {
        match (keyword.as_str(), child) {
            ("properties", Value::Object(fields)) => {
                fields.values_mut().for_each(|field| visit(field, change))
            }
            ("oneOf", Value::Array(branches)) => branches.iter_mut().for_each(|branch| visit(branch, change)),
            ("items", items) => visit(items, change),
            _ => {}
        }
    }
}

fn simplify(node: &mut Map<String, Value>) {
    // An `Option` is a key that may be absent: the form cannot render a choice with null.
    if let Some(Value::Array(choices)) = node.shift_remove("anyOf")
        && let Some(Value::Object(present)) = choices.into_iter().find(|choice| choice["type"] != "null")
    {
        for (keyword, value) in present {
            node.entry(keyword).or_insert(value);
        }
    }
    if let Some(Value::Array(kinds)) = node.get("type") {
        node["type"] = kinds
            .iter()
            .find(|kind| *kind != "null")
            .cloned()
            .unwrap_or_default();
    }
    if let Some(Value::Array(values)) = node.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if node.get("default").is_some_and(Value::is_null) {
        node.shift_remove("default");
    }
    // Formats such as `uint16` are not JSON Schema; `minimum` and `maximum` say the same.
    if node
        .get("type")
        .is_some_and(|kind| kind == "integer" || kind == "number")
    {
        node.shift_remove("format");
    }
    if let Some(Value::String(description)) = node.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if let Some(Value::Array(branches)) = node.get("oneOf") {
        // schemars writes an enum of documented unit variants as a choice of constants.
        match branches
            .iter()
            .map(|branch| branch.get("const").cloned())
            .collect::<Option<Value>>()
        {
            Some(values) => {
                node.shift_remove("oneOf");
                node.extend([("type".into(), json!("string")), ("enum".into(), values)]);
            }
            None => {
                node.insert("type".into(), json!("object"));
            }
        }
    }
}
