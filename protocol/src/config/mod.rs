//! Turns a config file into a connector's config struct, and that struct into its `spec`.

pub mod dates;
pub mod input;
mod normalize;
pub(crate) mod patterns;
mod schema;
pub(crate) mod secret;
pub(crate) mod settings;
pub(crate) mod typos;
mod unknown_keys;
pub(crate) mod window;

use std::collections::HashSet;
use std::path::Path;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::config::settings::SettingsConfig;
use crate::{Catalog, Error, Result, Settings, Source, StreamId};

const GROUPS: [(&str, &str); 4] = [
    ("db", "Connection"),
    ("security", "Security"),
    ("sync", "What to sync"),
    ("advanced", "Advanced"),
];

/// The keys that a source adds to each entry under `streams`. See [`Source::STREAM_KEYS`].
pub struct StreamKeys(fn() -> Value);

impl StreamKeys {
    /// The fields of the struct `T`.
    pub const fn of<T: JsonSchema>() -> Self {
        Self(schema::of::<T>)
    }
}

/// The schema of a whole config file: the connector's keys, then the shared ones.
fn file_schema<S: Source>() -> Value {
    let mut schema = schema::of::<S::Config>();
    schema::merge(&mut schema, schema::of::<SettingsConfig>());
    if let Some(StreamKeys(own_keys)) = S::STREAM_KEYS {
        schema::merge(&mut schema["properties"]["streams"]["items"], own_keys());
    }
    schema
}

pub(crate) fn spec<S: Source>() -> Value {
    let mut form = file_schema::<S>();
    schema::prepare_form(&mut form);
    form["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    form["title"] = json!(format!("Tidemark source-{}", S::NAME));
    form["groups"] = GROUPS
        .iter()
        .map(|(id, title)| json!({"id": id, "title": title}))
        .collect();
    json!({"connectionSpecification": form, "protocol_version": "0.2.0"})
}

pub(crate) fn load<S: Source>(path: &Path) -> Result<(S::Config, Settings)> {
    load_with_questions::<S>(path).map(|(config, settings, _)| (config, settings))
}

/// What the runner asks `discover` about some streams.
pub(crate) struct Questions {
    /// See [`Catalog::MISSING_KEY`].
    pub(crate) missing: Vec<StreamId>,
    /// See [`Catalog::ESTIMATE_KEY`].
    pub(crate) compared: HashSet<StreamId>,
}

/// Like [`load`], and also returns what the runner has added to the config.
pub(crate) fn load_with_questions<S: Source>(path: &Path) -> Result<(S::Config, Settings, Questions)> {
    let load = || {
        let config: Value = input::parse(&input::read(path)?)
            .map_err(|cause| Error::config(format!("{cause}. Fix it; `spec` lists the keys.")))?;
        let questions = Questions {
            missing: typed::<Option<_>>(&config[Catalog::MISSING_KEY])?.unwrap_or_default(),
            compared: typed::<Option<_>>(&config[Catalog::ESTIMATE_KEY])?.unwrap_or_default(),
        };
        let from_runner = typed(&config).unwrap_or_default();
        let (config, mut settings) = parse::<S>(config)?;
        settings.from_runner = from_runner;
        Ok((config, settings, questions))
    };
    load().map_err(|error: Error| error.context(format!("Config file {}", path.display())))
}

pub(crate) fn parse<S: Source>(mut config: Value) -> Result<(S::Config, Settings)> {
    normalize::apply(&mut config, &file_schema::<S>())?;
    Ok((typed(&config)?, Settings::new(typed(&config)?)?))
}

/// The JSON Schema of a config struct.
pub fn config_schema<T: JsonSchema>() -> Value {
    schema::of::<T>()
}

/// Reads a config that is not a source's, and takes the same forms of keys and values as sources do.
pub fn parse_config<T: DeserializeOwned + JsonSchema>(mut config: Value) -> Result<T> {
    normalize::apply(&mut config, &schema::of::<T>())?;
    typed(&config)
}

/// Reads the shared settings out of any source's config, and ignores its other keys. Under `streams`, it also
/// keeps the fields of `K`.
pub fn shared_settings<K: JsonSchema>(mut config: Value) -> Result<Settings> {
    let mut schema = schema::of::<SettingsConfig>();
    let entry = &mut schema["properties"]["streams"]["items"];
    schema::merge(entry, schema::of::<K>());
    // An unknown key in a hidden object draws no warning.
    entry["airbyte_hidden"] = true.into();
    schema["airbyte_hidden"] = true.into();
    normalize::apply(&mut config, &schema)?;
    Settings::new(typed(&config)?)
}

pub(crate) fn typed<T: DeserializeOwned>(config: &Value) -> Result<T> {
    serde_path_to_error::deserialize(config).map_err(|error| {
        Error::config(format!(
            "`{}`: {}. Fix it; `spec` describes the key.",
            error.path(),
            error.inner()
        ))
    })
}
