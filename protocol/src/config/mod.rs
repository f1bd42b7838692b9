//! Turns a config file into a connector's config struct, and that struct into its `spec`.

mod normalize;
mod schema;

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::settings::SettingsConfig;
use crate::{Catalog, Error, Result, Settings, Source, StreamId, input};

const GROUPS: [(&str, &str); 4] = [
    ("db", "Connection"),
    ("security", "Security"),
    ("sync", "What to sync"),
    ("advanced", "Advanced"),
];

/// The schema of a whole config file: the connector's keys, then the shared ones.
fn file_schema<S: Source>() -> Value {
    let mut schema = schema::of::<S::Config>();
    schema::merge(&mut schema, schema::of::<SettingsConfig>());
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
    load_with_missing::<S>(path).map(|(config, settings, _)| (config, settings))
}

/// Also gives the streams that the runner has listed under [`Catalog::MISSING_KEY`].
pub(crate) fn load_with_missing<S: Source>(path: &Path) -> Result<(S::Config, Settings, Vec<StreamId>)> {
    let load = || {
        let mut config: Value = input::parse(&input::read(path)?)
            .map_err(|cause| Error::config(format!("{cause}. Fix it; `spec` lists the keys.")))?;
        let missing: Option<_> = typed(&config[Catalog::MISSING_KEY])?;
        normalize::apply(&mut config, &file_schema::<S>())?;
        Ok((
            typed(&config)?,
            Settings::new(typed(&config)?)?,
            missing.unwrap_or_default(),
        ))
    };
    load().map_err(|error: Error| error.context(format!("Config file {}", path.display())))
}

fn typed<T: DeserializeOwned>(config: &Value) -> Result<T> {
    serde_path_to_error::deserialize(config).map_err(|error| {
        Error::config(format!(
            "`{}`: {}. Fix it; `spec` describes the key.",
            error.path(),
            error.inner()
        ))
    })
}
