//! `tidemark init`: writes a recipe that lists what a live source offers.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use serde_json::{Map, Value, json};
use tidemark_protocol::{Error, Result, Stream, SyncMode, input};

use crate::program::Program;
use crate::recipe::{Launch, variables};
use crate::source::Source;
use crate::{console, selection};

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
    let launch = Launch {
        name: options.source,
        command: command.map(|path| vec![path]),
        image: options.image,
        ..Launch::default()
    };
    let mut source = Source::new(
        Program::find("source", &launch, &here).map_err(Error::config)?,
        Map::new(),
    );
    let spec = source.spec()?;
    let mut written = config(options.config.as_deref(), &options.settings, &spec)?;
    source.config = written.clone();
    variables::expand_all(&mut source.config).map_err(|unset| Error::config(unset.to_string()))?;
    let mut needed = Vec::new();
    replace_secrets(&mut written, &spec, "", &mut needed);
    source.check()?;

    let entry =
        json!({"name": launch.name, "command": launch.command, "image": launch.image, "config": written});
    let catalog = source.discover()?;
    if catalog.found_no_data {
        return Err(Error::config(selection::NO_DATA));
    }
    let text = recipe_text(entry, catalog.streams)?;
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
    if !needed.is_empty() {
        log::info!(
            "The recipe holds no secret. Before a run, export {}.",
            needed.join(", ")
        );
    }
    Ok(())
}

fn config(file: Option<&Path>, settings: &[String], spec: &Value) -> Result<Value> {
    let load = |path: &Path| {
        let parse = |text: String| match input::parse(&text) {
            Ok(Value::Object(config)) => Ok(config),
            Ok(_) => Err(Error::config("it must hold one JSON object, in braces.")),
            Err(cause) => Err(Error::config(format!("{cause}. Fix it."))),
        };
        input::read(path)
            .and_then(parse)
            .map_err(|error| error.context(path.display()))
    };
    let mut config = Value::Object(file.map(load).transpose()?.unwrap_or_default());
    for setting in settings {
        let (key, text) = setting
            .split_once('=')
            .ok_or_else(|| Error::config("--set takes KEY=VALUE, such as host=localhost."))?;
        set(&mut config, &[spec], key.trim(), text);
    }
    Ok(config)
}

/// Sets a key such as `ssl_mode.mode`. `schemas` are those that `object` may have.
fn set(object: &mut Value, schemas: &[&Value], key: &str, text: &str) {
    let schemas_of = |name: &str| -> Vec<&Value> {
        let branches = schemas
            .iter()
            .flat_map(|schema| schema["oneOf"].as_array().into_iter().flatten().chain([*schema]));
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

/// Puts a variable in place of each value that the spec calls secret, and lists those variables.
fn replace_secrets(value: &mut Value, schema: &Value, name: &str, needed: &mut Vec<String>) {
    let branches = schema["oneOf"].as_array().into_iter().flatten().chain([schema]);
    match value {
        Value::Object(fields) => {
            for branch in branches {
                for (key, field) in fields.iter_mut() {
                    let word = key
                        .to_uppercase()
                        .replace(|character: char| !character.is_ascii_alphanumeric(), "_");
                    let mut properties = branch["properties"].as_object().into_iter().flatten();
                    if let Some((_, schema)) =
                        properties.find(|(known, _)| known.eq_ignore_ascii_case(key.trim()))
                    {
                        replace_secrets(field, schema, &format!("{name}_{word}"), needed);
                    }
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                replace_secrets(item, &schema["items"], &format!("{name}_{index}"), needed);
            }
        }
        Value::String(text) if text.is_empty() || text.starts_with("${") => {}
        Value::String(_) | Value::Number(_) if schema["airbyte_secret"] == true => {
            let reference = format!("${{SOURCE{name}}}");
            console::hide(value.as_str().unwrap_or_default(), &reference);
            needed.push(format!("SOURCE{name}"));
            *value = reference.into();
        }
        _ => {}
    }
}

fn recipe_text(mut source: Value, streams: Vec<Stream>) -> Result<String> {
    source
        .as_object_mut()
        .into_iter()
        .for_each(|entry| entry.retain(|_, value| !value.is_null()));
    let mut text = serde_saphyr::to_string(&json!({"source": source})).map_err(Error::system)?;
    text.push_str("\n# Without this list, every stream is read, new ones too.\nstreams:\n");
    let quoted = |word: &str| {
        let is_plain = word
            .chars()
            .all(|character| character.is_alphanumeric() || "_.".contains(character));
        if is_plain && !word.is_empty() && !word.eq_ignore_ascii_case("null") {
            word.to_owned()
        } else {
            json!(word).to_string()
        }
    };
    for configured in streams.into_iter().map(Stream::configure) {
        let choice = match (configured.sync_mode, configured.cursor()) {
            (SyncMode::FullRefresh, _) => ", mode: full_refresh".to_owned(),
            (_, [cursor]) if !configured.stream.source_defined_cursor => {
                format!(", cursor: {}", quoted(cursor))
            }
            _ => String::new(),
        };
        let entry = format!(
            "- {{name: {}{choice}}}",
            quoted(&configured.stream.id().to_string())
        );
        text.push_str(&match configured.stream.why_not_default() {
            Some(reason) => format!(
                "  # {entry}  # Left out: {}\n",
                reason.replace(char::is_control, " ")
            ),
            None => format!("  {entry}\n"),
        });
    }
    Ok(text + "\nstate: ./state\n\nsinks:\n  - {name: jsonl, config: {path: ./out}}\n")
}
