//! Generates `docs/reference/settings.md` from the connectors' specs, so that the page cannot drift from them.

use integration_tests::Connector;
use serde_json::{Value, json};

use crate::checked_in::assert_equals_checked_in;

const SOURCES: [&str; 8] = [
    "source-postgres",
    "source-mysql",
    "source-kafka",
    "source-bigquery",
    "source-dbt",
    "source-github",
    "source-confluence",
    "source-notion",
];
const INTRODUCTION: &str = "# Settings

These tables list every config key. `a.b` is the key `b` inside the object `a`, and `a[].b` is the key `b` in each
entry of the list `a`. `make specs` generates this page from the connectors' specs.
";
const NO_EFFECT: &str = "Has no effect.";

/// One line of a table.
#[derive(Clone, PartialEq)]
struct Setting {
    key: String,
    /// The JSON of the default, `required`, or nothing.
    default: String,
    description: String,
    values: Vec<String>,
}

/// Adds the keys of an object, and of all objects within it. The branches of a choice share their lines.
fn collect(object: &Value, prefix: &str, settings: &mut Vec<Setting>) {
    for (name, field) in object["properties"].as_object().into_iter().flatten() {
        let key = format!("{prefix}{name}");
        let is_required = list(&object["required"]).contains(&json!(name));
        let default = match field.get("default") {
            Some(default) if *default != json!([]) && field.get("const").is_none() => code(default),
            _ if is_required && prefix.is_empty() => "required".into(),
            _ => String::new(),
        };
        let values = list(&field["enum"]).iter().chain(field.get("const")).map(code);
        if !settings.iter().any(|setting| setting.key == key) {
            settings.push(Setting {
                key: key.clone(),
                default,
                description: field["description"]
                    .as_str()
                    .unwrap_or_default()
                    .replace('\n', " "),
                values: Vec::new(),
            });
        }
        let setting = settings.iter_mut().find(|setting| setting.key == key).unwrap();
        for value in values {
            if !setting.values.contains(&value) {
                setting.values.push(value);
            }
        }
        collect(&field["items"], &format!("{key}[]."), settings);
        for inner in [field].into_iter().chain(list(&field["oneOf"])) {
            collect(inner, &format!("{key}."), settings);
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn code(value: &Value) -> String {
    match value.as_str() {
        Some("") => String::new(),
        Some(text) => format!("`{text}`"),
        None => format!("`{value}`"),
    }
}

/// Removes the settings that all of these sources have, and returns them.
fn take_shared(sources: &mut [Vec<Setting>]) -> Vec<Setting> {
    let mut shared = sources[0].clone();
    shared.retain(|setting| sources.iter().all(|source| source.contains(setting)));
    for source in sources {
        source.retain(|setting| !shared.contains(setting));
    }
    shared
}

fn section(title: &str, opening: &str, settings: &[Setting]) -> String {
    let mut text = format!("\n## {title}\n\n{opening}| Key | Default | Meaning |\n|---|---|---|\n");
    let mut ignored = Vec::new();
    for Setting {
        key,
        default,
        description,
        values,
    } in settings
    {
        if description == NO_EFFECT {
            ignored.push(format!("`{key}`"));
            continue;
        }
        let mut meaning = description.replace('|', "\\|").replace('<', "&lt;");
        if !values.is_empty() {
            meaning += &format!(" Values: {}.", values.join(", "));
        }
        text += &format!("| `{key}` | {default} | {} |\n", meaning.trim());
    }
    if !ignored.is_empty() {
        text += &format!(
            "\nThese keys of Airbyte's connector are accepted and ignored: {}.\n",
            ignored.join(", ")
        );
    }
    text
}

#[test]
fn the_page_of_settings_equals_its_checked_in_copy() {
    let mut sources = SOURCES.map(|name| {
        let mut settings = Vec::new();
        collect(
            &Connector::new(name, json!({})).spec()["connectionSpecification"],
            "",
            &mut settings,
        );
        settings
    });
    let mut page = INTRODUCTION.to_owned();
    page += &section("Every source", "", &take_shared(&mut sources));
    page += &section("Postgres and MySQL", "", &take_shared(&mut sources[..2]));
    for (place, (name, settings)) in SOURCES.iter().zip(&sources).enumerate() {
        let opening = if place < 2 {
            "The [shared keys above](#postgres-and-mysql) apply too.\n\n"
        } else {
            ""
        };
        page += &section(name, opening, settings);
    }
    assert_equals_checked_in("../docs/reference/settings.md", &page);
}
