//! What Airbyte's acceptance tests and its setup form demand of a spec.

use integration_tests::Connector;
use serde_json::{Value, json};

use super::{all_differ, list, properties, schemas_in, steps, type_of};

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

const SECRET_ENDINGS: &str = "password secret token jwt credentials credentials_json api_key access_key \
                              client_key private_key secret_key ssh_key";

fn spec(binary: &str) -> Value {
    Connector::new(binary, json!({})).spec()
}

/// Every schema in the form, with its path.
fn schemas(binary: &str) -> Vec<(String, Value)> {
    schemas_in(&spec(binary)["connectionSpecification"])
}

/// The copy puts every change to the form, and so to the configs that it takes, into a diff.
pub(crate) fn equals_its_checked_in_copy(binary: &str) {
    crate::checked_in::assert_equals_checked_in(
        &format!("data/specs/{binary}.json"),
        &format!("{:#}\n", spec(binary)),
    );
}

pub(crate) fn uses_only_what_the_form_renders(binary: &str) {
    for (path, schema) in schemas(binary) {
        for keyword in FORBIDDEN {
            assert!(schema.get(keyword).is_none(), "{path} has {keyword}");
        }
        assert!(
            schema
                .get("additionalProperties")
                .is_none_or(|allowed| allowed == true),
            "{path}"
        );
        assert!(
            all_differ(list(&schema["enum"]).iter().map(Value::to_string)),
            "{path}"
        );
        if let Some(types) = schema["type"].as_array() {
            assert!(
                types.len() == 2 && types[1] == "null" && types[0] != "object",
                "{path}: {types:?}"
            );
        }
        match type_of(&schema) {
            "object" => assert!(
                schema["properties"].is_object() || schema["oneOf"].is_array(),
                "{path}"
            ),
            "array" => {
                let item = type_of(&schema["items"]);
                assert!(
                    matches!(item, "object" | "string" | "number" | "integer"),
                    "{path}"
                );
            }
            _ => {}
        }
    }
}

pub(crate) fn every_choice_has_one_constant_that_tells_its_branches_apart(binary: &str) {
    for (path, schema) in schemas(binary)
        .into_iter()
        .filter(|(_, schema)| schema["oneOf"].is_array())
    {
        assert_eq!(schema["type"], "object", "{path}");
        let branches = list(&schema["oneOf"]);
        let is_constant = |key: &&String| branches.iter().all(|b| b["properties"][key]["const"].is_string());
        let constants: Vec<_> = properties(&branches[0])
            .map(|(key, _)| key)
            .filter(is_constant)
            .collect();
        assert_eq!(constants.len(), 1, "{path}");
        let tags = || branches.iter().map(|branch| &branch["properties"][constants[0]]);
        assert!(all_differ(tags().map(|tag| tag["const"].to_string())), "{path}");
        for tag in tags() {
            assert!(
                tag.get("default").is_none_or(|default| *default == tag["const"]),
                "{path}"
            );
            assert!(
                tag.get("enum")
                    .is_none_or(|values| *values == json!([tag["const"]])),
                "{path}"
            );
        }
        assert!(
            branches
                .iter()
                .all(|branch| branch["title"].is_string() && branch["properties"].is_object()),
            "{path}"
        );
    }
}

pub(crate) fn secrets_are_masked_and_nothing_else_that_cannot_be(binary: &str) {
    for (path, schema) in schemas(binary) {
        let can_be_masked = type_of(&schema) == "string" && schema.get("const").is_none();
        let name = path.rsplit('/').next().unwrap();
        if schema["airbyte_secret"] == true {
            assert!(can_be_masked, "{path} cannot be masked");
        } else {
            assert!(
                !can_be_masked || !SECRET_ENDINGS.split(' ').any(|end| name.ends_with(end)),
                "{path} is not masked"
            );
        }
    }
}

pub(crate) fn fields_have_titles_a_unique_order_and_known_groups(binary: &str) {
    let schemas = schemas(binary);
    let groups: Vec<_> = list(&schemas[0].1["groups"])
        .iter()
        .map(|group| &group["id"])
        .collect();
    for (path, schema) in &schemas {
        let places = properties(schema).filter(|(_, field)| field.get("order").is_some());
        assert!(
            all_differ(places.map(|(_, f)| format!("{} {}", f["group"], f["order"]))),
            "{path}"
        );
        assert!(
            schema.get("display_type").is_none() || schema["oneOf"].is_array(),
            "{path}"
        );
        for (key, field) in properties(schema).filter(|(_, field)| field.get("const").is_none()) {
            assert!(
                field["title"].is_string() && field["order"].is_number(),
                "{path}/{key}"
            );
            match path.as_str() {
                "" => assert!(groups.contains(&&field["group"]), "{key}"),
                _ => assert!(field.get("group").is_none(), "{path}/{key}"),
            }
        }
    }
}

pub(crate) fn date_formats_have_a_pattern_and_oauth_paths_exist(binary: &str) {
    let schemas = schemas(binary);
    for (path, schema) in &schemas {
        let is_date = schema["format"] == "date" || schema["format"] == "date-time";
        assert!(!is_date || schema["pattern"].is_string(), "{path}");
    }
    let spec = spec(binary);
    let auth = &spec["advanced_auth"];
    let parts = auth["oauth_config_specification"]
        .as_object()
        .into_iter()
        .flat_map(|parts| parts.values());
    let paths = parts
        .flat_map(properties)
        .filter_map(|(_, field)| field.get("path_in_connector_config"));
    for wanted in paths.chain(auth.get("predicate_key")) {
        let wanted: String = steps(wanted).map(|step| format!("/{step}")).collect();
        assert!(
            schemas.iter().any(|(path, _)| path.replace("/*", "") == wanted),
            "{wanted} is not in the form"
        );
    }
}
