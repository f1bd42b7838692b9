//! What Airbyte's acceptance tests and its setup form demand of a spec.

use std::collections::HashSet;

use integration_tests::Connector;
use serde_json::{Value, json};

const FORBIDDEN: [&str; 11] = [
    "$ref",
    "anyOf",
    "allOf",
    "not",
    "if",
    "then",
    "else",
    "patternProperties",
    "prefixItems",
    "dependentSchemas",
    "dependentRequired",
];

fn spec() -> Value {
    Connector::new("source-postgres", json!({})).spec()
}

/// Every schema in the form, with its path.
fn schemas() -> Vec<(String, Value)> {
    let mut found = vec![(String::new(), spec()["connectionSpecification"].take())];
    let mut next = 0;
    while let Some((path, schema)) = found.get(next).cloned() {
        found.extend(properties(&schema).map(|(key, child)| (format!("{path}/{key}"), child.clone())));
        found.extend(list(&schema["oneOf"]).iter().map(|branch| (format!("{path}/*"), branch.clone())));
        found.extend(schema.get("items").map(|items| (format!("{path}/*"), items.clone())));
        next += 1;
    }
    found
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn type_of(schema: &Value) -> &str {
    schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or_default()
}

fn all_differ(mut values: impl Iterator<Item = String>) -> bool {
    let mut seen = HashSet::new();
    values.all(|value| seen.insert(value))
}

#[test]
fn offers_the_keys_of_airbytes_connector() {
    let spec = spec();
    assert!(spec["protocol_version"].as_str().unwrap().starts_with("0."));
    let form = &spec["connectionSpecification"];
    let keys = "host port database username password schemas ssl_mode tunnel_method replication_method \
                jdbc_url_params max_db_connections check_privileges include exclude";
    for key in keys.split(' ') {
        assert!(form["properties"][key].is_object(), "{key}");
    }
    assert_eq!(form["properties"]["port"]["default"], 5432);
    assert_eq!(form["properties"]["schemas"]["default"], json!(["public"]));
    for key in ["host", "database", "username"] {
        assert!(list(&form["required"]).contains(&json!(key)), "{key}");
    }
}

#[test]
fn uses_only_what_the_form_renders() {
    for (path, schema) in schemas() {
        for keyword in FORBIDDEN {
            assert!(schema.get(keyword).is_none(), "{path} has {keyword}");
        }
        assert!(schema.get("additionalProperties").is_none_or(|allowed| allowed == true), "{path}");
        assert!(all_differ(list(&schema["enum"]).iter().map(Value::to_string)), "{path}");
        if let Some(types) = schema["type"].as_array() {
            assert!(types.len() == 2 && types[1] == "null" && types[0] != "object", "{path}: {types:?}");
        }
        match type_of(&schema) {
            "object" => assert!(schema["properties"].is_object() || schema["oneOf"].is_array(), "{path}"),
            "array" => {
                let item = type_of(&schema["items"]);
                assert!(matches!(item, "object" | "string" | "number" | "integer"), "{path}");
            }
            _ => {}
        }
    }
}

#[test]
fn every_choice_has_one_constant_that_tells_its_branches_apart() {
    let choices: Vec<_> = schemas().into_iter().filter(|(_, schema)| schema["oneOf"].is_array()).collect();
    assert!(choices.len() >= 3, "ssl_mode, tunnel_method and replication_method are choices");
    for (path, schema) in choices {
        assert_eq!(schema["type"], "object", "{path}");
        let branches = list(&schema["oneOf"]);
        let is_constant = |key: &&String| branches.iter().all(|b| b["properties"][key]["const"].is_string());
        let constants: Vec<_> = properties(&branches[0]).map(|(key, _)| key).filter(is_constant).collect();
        assert_eq!(constants.len(), 1, "{path}");
        let tags = || branches.iter().map(|branch| &branch["properties"][constants[0]]);
        assert!(all_differ(tags().map(|tag| tag["const"].to_string())), "{path}");
        for tag in tags() {
            assert!(tag.get("default").is_none_or(|default| *default == tag["const"]), "{path}");
            assert!(tag.get("enum").is_none_or(|values| *values == json!([tag["const"]])), "{path}");
        }
        assert!(branches.iter().all(|branch| branch["title"].is_string()), "{path}");
    }
}

#[test]
fn secrets_are_masked_and_nothing_else_that_cannot_be() {
    let names = ["password", "tunnel_user_password", "ssh_key", "client_key", "client_key_password"];
    let schemas = schemas();
    for name in names {
        let mut fields = schemas.iter().filter(|(path, _)| path.ends_with(&format!("/{name}"))).peekable();
        assert!(fields.peek().is_some(), "{name} is missing");
        assert!(fields.all(|(_, schema)| schema["airbyte_secret"] == true), "{name}");
    }
    for (path, schema) in schemas.iter().filter(|(_, schema)| schema["airbyte_secret"] == true) {
        assert!(type_of(schema) == "string" && schema.get("const").is_none(), "{path}");
    }
}

#[test]
fn fields_have_titles_a_unique_order_and_known_groups() {
    let schemas = schemas();
    let groups: Vec<_> = list(&schemas[0].1["groups"]).iter().map(|group| &group["id"]).collect();
    for (path, schema) in &schemas {
        let places = properties(schema).filter(|(_, field)| field.get("order").is_some());
        assert!(all_differ(places.map(|(_, f)| format!("{} {}", f["group"], f["order"]))), "{path}");
        assert!(schema.get("display_type").is_none() || schema["oneOf"].is_array(), "{path}");
        for (key, field) in properties(schema).filter(|(_, field)| field.get("const").is_none()) {
            assert!(field["title"].is_string() && field["order"].is_number(), "{path}/{key}");
            match path.as_str() {
                "" => assert!(groups.contains(&&field["group"]), "{key}"),
                _ => assert!(field.get("group").is_none(), "{path}/{key}"),
            }
        }
    }
}
