//! Rewrites a config as people type it into the exact form of its schema.
//!
//! Messages name keys and never values, because a value may be a secret. An unknown key may be one too: YAML
//! reads `{password:abcd}`, and the second half of `{password: ab,cd}`, as a key.

use serde_json::{Map, Value};

use crate::config::typos::fold_word;
use crate::config::unknown_keys::UnknownKey;
use crate::{Error, Result, json};

/// Fixes what is unambiguous, and fails with a list of all remaining problems.
pub(super) fn apply(config: &mut Value, schema: &Value) -> Result<()> {
    let mut findings = Findings {
        root: schema,
        problems: Vec::new(),
    };
    normalize(config, schema, "", &mut findings);
    let problems = findings.problems;
    if problems.is_empty() {
        Ok(())
    } else {
        Err(Error::config(problems.join(" ")))
    }
}

struct Findings<'a> {
    /// The whole config's schema.
    root: &'a Value,
    problems: Vec<String>,
}

fn normalize(value: &mut Value, schema: &Value, path: &str, findings: &mut Findings<'_>) {
    let kind = schema["type"].as_str().unwrap_or_default();
    match (kind, &mut *value) {
        ("object", Value::Object(object)) => match branch(object, schema, path) {
            Ok(branch) => {
                drop_keys_of_other_branches(object, branch, schema, path);
                normalize_object(object, branch, path, findings);
            }
            Err(problem) => findings.problems.push(problem),
        },
        ("array", Value::Array(items)) => {
            for (index, item) in items.iter_mut().enumerate() {
                normalize(item, &schema["items"], &format!("{path}[{index}]"), findings);
            }
        }
        _ => match scalar(value, schema) {
            Some(normalized) => *value = normalized,
            None if path.is_empty() => findings
                .problems
                .push("It must hold one JSON object, in braces.".into()),
            None => findings
                .problems
                .push(format!("`{path}` must be {}.", expectation(schema))),
        },
    }
}

fn normalize_object(
    object: &mut Map<String, Value>,
    schema: &Value,
    path: &str,
    findings: &mut Findings<'_>,
) {
    let Some(properties) = schema["properties"].as_object() else {
        return;
    };
    let mut may_be_secret = false;
    for (key, mut value) in std::mem::take(object) {
        let Some((name, property)) = properties.iter().find(|(name, _)| same_word(name, &key)) else {
            let is_word = key
                .chars()
                .all(|character| character.is_alphanumeric() || "_-.".contains(character));
            may_be_secret |= value.is_null() || !is_word;
            // A hidden branch lists no keys of its own, and Airbyte adds keys that start with `__`.
            if schema["airbyte_hidden"] != true && !key.starts_with("__") {
                let unknown = UnknownKey {
                    key: &key,
                    value: &value,
                    path: &join(path, ""),
                    properties,
                    may_be_secret,
                };
                findings.problems.extend(unknown.report(findings.root));
            }
            continue;
        };
        may_be_secret = false;
        let path = join(path, name);
        if let Value::String(text) = &mut value
            && property["airbyte_secret"] != true
        {
            *text = text.trim().to_owned();
        }
        if value.is_null() || value == "" {
            continue;
        }
        if property["no_effect"] == true {
            log::info!("Config key `{path}` is accepted, but has no effect in this connector.");
        }
        normalize(&mut value, property, &path, findings);
        if object.insert(name.clone(), value).is_some() {
            findings
                .problems
                .push(format!("`{path}` is given twice. Remove one of the two."));
        }
    }
    for name in json::items(&schema["required"])
        .filter_map(Value::as_str)
        .filter(|name| !object.contains_key(*name))
    {
        findings.problems.push(format!(
            "`{}` is missing or empty. Set it to {}.",
            join(path, name),
            expectation(&properties[name])
        ));
    }
}

/// Drops the keys that belong to another variant of a choice. They get their own warning, because the choice
/// itself is more likely wrong than the key.
fn drop_keys_of_other_branches(object: &mut Map<String, Value>, chosen: &Value, schema: &Value, path: &str) {
    let has = |branch: &Value, key: &str| {
        branch["properties"]
            .as_object()
            .is_some_and(|own| own.keys().any(|name| same_word(name, key)))
    };
    object.retain(|key, _| {
        let owner = json::items(&schema["oneOf"]).find(|other| has(other, key));
        let Some((tag, word)) = owner.and_then(tag) else {
            return true;
        };
        if has(chosen, key) {
            return true;
        }
        log::warn!(
            "Config key `{}` is ignored. It applies when `{tag}` is, for example, {word}.",
            join(path, key)
        );
        false
    });
}

/// The schema of the variant that an object's tag picks, if the schema is a choice.
fn branch<'a>(object: &Map<String, Value>, schema: &'a Value, path: &str) -> Result<&'a Value, String> {
    let Some(branches) = schema["oneOf"].as_array() else {
        return Ok(schema);
    };
    let picked = |(tag, word): (&str, &str)| {
        object.iter().any(|(key, value)| {
            same_word(key, tag) && value.as_str().is_some_and(|text| same_word(text, word))
        })
    };
    let branch = branches.iter().find(|branch| tag(branch).is_some_and(picked));
    branch.ok_or_else(|| format!("`{path}` must be {}.", expectation(schema)))
}

/// The key and the constant that tell a branch from the others.
fn tag(branch: &Value) -> Option<(&str, &str)> {
    let mut properties = branch["properties"].as_object()?.iter();
    properties.find_map(|(key, property)| Some((key.as_str(), property["const"].as_str()?)))
}

/// Converts a value to the schema's scalar type or choice. Returns `None` if that is not possible.
fn scalar(value: &Value, schema: &Value) -> Option<Value> {
    let text = match value {
        Value::String(text) if schema["airbyte_secret"] == true => text.clone(),
        Value::String(text) => text.trim().to_owned(),
        // A fraction may have lost digits on its way to a float, so it cannot stand for text.
        Value::Number(number) if number.is_f64() && schema["type"] == "string" => return None,
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        _ => return None,
    };
    if let Some(choices) = choices(schema) {
        return choices
            .iter()
            .find(|choice| choice.as_str().is_some_and(|word| same_word(word, &text)))
            .cloned();
    }
    match schema["type"].as_str()? {
        "string" => Some(text.into()),
        "boolean" => fold_word(&text).parse::<bool>().ok().map(Value::from),
        "integer" => {
            let number: i64 = text.strip_suffix(".0").unwrap_or(&text).parse().ok()?;
            let lowest = schema["minimum"].as_i64().unwrap_or(i64::MIN);
            let highest = schema["maximum"].as_i64().unwrap_or(i64::MAX);
            (lowest..=highest).contains(&number).then(|| number.into())
        }
        "number" => text.parse::<f64>().ok().map(Value::from),
        _ => None,
    }
}

fn choices(schema: &Value) -> Option<&[Value]> {
    schema
        .get("const")
        .map(std::slice::from_ref)
        .or_else(|| schema["enum"].as_array().map(Vec::as_slice))
}

/// Describes the values that a schema accepts, to follow "must be".
fn expectation(schema: &Value) -> String {
    if let Some(choices) = choices(schema) {
        return format!(
            "one of {}",
            choices
                .iter()
                .map(Value::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        );
    }
    if let Some(branches) = schema["oneOf"].as_array() {
        let offered = branches.iter().filter(|branch| branch["airbyte_hidden"] != true);
        let (tags, words): (Vec<_>, Vec<_>) = offered.filter_map(tag).unzip();
        return format!(
            "an object whose `{}` is one of {}",
            tags.first().unwrap_or(&""),
            words.join(", ")
        );
    }
    match (schema["type"].as_str(), &schema["minimum"], &schema["maximum"]) {
        (Some("integer"), Value::Number(low), Value::Number(high)) => {
            format!("a whole number from {low} to {high}")
        }
        (Some("integer"), Value::Number(low), _) => format!("a whole number of at least {low}"),
        (Some("integer"), ..) => "a whole number".into(),
        (Some("number"), ..) => "a number".into(),
        (Some("boolean"), ..) => "true or false".into(),
        (Some("array"), ..) => {
            format!(
                "a list in square brackets, each item {}",
                expectation(&schema["items"])
            )
        }
        (Some("object"), ..) => "an object in braces".into(),
        _ => "text in quotes".into(),
    }
}

fn same_word(left: &str, right: &str) -> bool {
    fold_word(left) == fold_word(right)
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() {
        key.to_owned()
    } else {
        format!("{path}.{key}")
    }
}
