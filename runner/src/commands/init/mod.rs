//! `tidemark init`: writes a recipe for a live source.

mod sink;
mod streams;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use serde_json::{Map, Value, json};
use tidemark_protocol::{Error, Result, fold_word, input, json};

use crate::common::{console, logger};
use crate::recipe::{ConnectorEntry, variables};
use crate::source::Source;
use crate::source::program::Program;
use crate::source::selection;

#[derive(Args)]
#[command(group(ArgGroup::new("connector").required(true).args(["source", "command", "image"])))]
pub(crate) struct Options {
    /// The file to write. Without it, the recipe is printed
    recipe: Option<PathBuf>,
    /// The source's name, such as postgres
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// The source's program
    #[arg(long, value_name = "PATH")]
    command: Option<String>,
    /// The source's image
    #[arg(long)]
    image: Option<String>,
    /// The source's config, as JSON. Its secrets are written as ${VAR}
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One key of the config, such as host=localhost or 'password=${PGPASSWORD}'
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Where the copy is kept
    #[arg(long, value_name = "NAME", default_value = "jsonl", value_parser = ["postgres", "parquet", "jsonl"], ignore_case = true)]
    sink: String,
    /// One key of the sink's config, such as host=warehouse or path=./lake
    #[arg(long = "sink-set", value_name = "KEY=VALUE")]
    sink_settings: Vec<String>,
}

pub(crate) fn execute(options: Options) -> Result<()> {
    let here = std::env::current_dir().map_err(Error::system)?;
    // A recipe's paths start at its own folder, which need not be this one.
    let command = options.command.map(|path| {
        if path.contains('/') {
            here.join(path).display().to_string()
        } else {
            path
        }
    });
    let launch = ConnectorEntry {
        name: options.source,
        command: command.map(|path| vec![path]),
        image: options.image,
        ..ConnectorEntry::default()
    };
    let mut source = Source::new(
        Program::find("source", &launch, &here).map_err(Error::config)?,
        Map::new(),
    );
    let spec = source.spec()?;
    let mut written = read_config(options.config.as_deref(), &options.settings, &spec)?;
    source.config = written.clone();
    variables::expand_all(&mut source.config).map_err(|unset| Error::config(unset.to_string()))?;
    let mut secret_variables = Vec::new();
    replace_secrets(&mut written, &spec, "SOURCE", &mut secret_variables);
    source.check()?;
    let sink = sink::entry(
        &options.sink.to_lowercase(),
        &options.sink_settings,
        &mut secret_variables,
    )?;

    let entry =
        json!({"name": launch.name, "command": launch.command, "image": launch.image, "config": written});
    let catalog = source.discover()?;
    if catalog.found_no_data {
        return Err(Error::config(selection::NO_DATA));
    }
    // The recipe's state goes into a folder, which has room for any row index. A container cannot reach it.
    let has_index_files = !source.program.is_image();
    let estimates = source.estimate(&streams::compared(&catalog.streams))?;
    let text = recipe_text(
        entry,
        &sink,
        &streams::section(catalog.streams, &estimates, has_index_files),
    )?;
    match &options.recipe {
        None => console::print(&text)?,
        Some(path) => {
            File::create_new(path)
                .and_then(|mut file| file.write_all(text.as_bytes()))
                .map_err(|error| {
                    Error::config(format!(
                        "Cannot write {} ({error}). Name a new file in a folder that exists.",
                        path.display()
                    ))
                })?;
            log::info!("Wrote {0}. Look it over, then: tidemark run {0}", path.display());
        }
    }
    if !secret_variables.is_empty() {
        log::info!(
            "The recipe holds no secret. Before a run, export {}.",
            secret_variables.join(", ")
        );
    }
    Ok(())
}

/// The config from `--config`, with each `--set` applied.
fn read_config(file: Option<&Path>, settings: &[String], spec: &Value) -> Result<Value> {
    let mut config = match file {
        Some(path) => read_object(path).map_err(|error| error.context(path.display()))?,
        None => json!({}),
    };
    for setting in settings {
        let (key, text) = setting
            .split_once('=')
            .ok_or_else(|| Error::config("--set and --sink-set take KEY=VALUE, such as host=localhost."))?;
        set(&mut config, &[spec], key.trim(), text);
    }
    Ok(config)
}

fn read_object(path: &Path) -> Result<Value> {
    match input::parse(&input::read(path)?) {
        Ok(config @ Value::Object(_)) => Ok(config),
        Ok(_) => Err(Error::config("it must hold one JSON object, in braces.")),
        Err(cause) => Err(Error::config(format!("{cause}. Fix it."))),
    }
}

/// Sets a key such as `ssl_mode.mode`. `schemas` are those that `object` may have.
fn set(object: &mut Value, schemas: &[&Value], key: &str, text: &str) {
    let schemas_of = |name: &str| -> Vec<&Value> {
        let branches = schemas
            .iter()
            .flat_map(|schema| json::items(&schema["oneOf"]).chain([*schema]));
        branches
            .filter_map(|branch| branch["properties"].get(name))
            .collect()
    };
    if !object.is_object() {
        *object = json!({});
    }
    let own = schemas_of(key);
    match key.split_once('.') {
        Some((outer, rest)) if own.is_empty() => set(&mut object[outer], &schemas_of(outer), rest, text),
        _ if own.iter().any(|schema| schema["type"] == "string") => object[key] = text.into(),
        _ => object[key] = serde_json::from_str(text).unwrap_or_else(|_| text.into()),
    }
}

/// Puts a variable in place of each value that the spec calls secret, and lists those variables. Their
/// names start with `name`.
fn replace_secrets(value: &mut Value, schema: &Value, name: &str, secret_variables: &mut Vec<String>) {
    let branches = json::items(&schema["oneOf"]).chain([schema]);
    match value {
        Value::Object(fields) => {
            for branch in branches {
                for (key, field) in fields.iter_mut() {
                    let word = key
                        .to_uppercase()
                        .replace(|character: char| !character.is_ascii_alphanumeric(), "_");
                    let mut properties = branch["properties"].as_object().into_iter().flatten();
                    if let Some((_, schema)) =
                        properties.find(|(known, _)| fold_word(known) == fold_word(key))
                    {
                        replace_secrets(field, schema, &format!("{name}_{word}"), secret_variables);
                    }
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                replace_secrets(
                    item,
                    &schema["items"],
                    &format!("{name}_{index}"),
                    secret_variables,
                );
            }
        }
        Value::String(text) if text.is_empty() || text.starts_with("${") => {}
        Value::String(_) | Value::Number(_) if schema["airbyte_secret"] == true || has_password(value) => {
            let reference = format!("${{{name}}}");
            logger::hide(value.as_str().unwrap_or_default(), &reference);
            secret_variables.push(name.to_owned());
            *value = reference.into();
        }
        _ => {}
    }
}

/// Whether a list of parameters, such as `jdbc_url_params`, holds a password that is not a variable.
fn has_password(value: &Value) -> bool {
    let text = value.as_str().unwrap_or_default().to_lowercase();
    text.split("password=")
        .skip(1)
        .any(|rest| !rest.starts_with("${"))
}

fn recipe_text(mut source: Value, sink: &str, streams: &str) -> Result<String> {
    if let Some(entry) = source.as_object_mut() {
        entry.retain(|_, value| !value.is_null());
    }
    let source = serde_saphyr::to_string(&json!({"source": source})).map_err(Error::system)?;
    Ok(format!("{source}\n{streams}\nstate: ./state\n\nsinks:\n{sink}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_replaced_under_any_form_of_its_key_that_a_source_accepts() {
        let spec = json!({"properties": {"api_token": {"airbyte_secret": true}, "host": {}}});
        let mut config = json!({"API-Token": "hunter2", "host": "db"});
        let mut variables = Vec::new();
        replace_secrets(&mut config, &spec, "SOURCE", &mut variables);
        assert_eq!(config, json!({"API-Token": "${SOURCE_API_TOKEN}", "host": "db"}));
        assert_eq!(variables, ["SOURCE_API_TOKEN"]);
    }
}
