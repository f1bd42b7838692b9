//! The sink of a new recipe.

use std::path::Path;

use serde_json::json;
use tidemark_protocol::{Error, Result};

use super::{read_config, replace_secrets};
use crate::cli::StoreFlag;
use crate::common::logger;
use crate::recipe::Recipe;
use crate::sinks;
use crate::source::selection::Selection;

/// The sink's entry under `sinks`, as YAML. A sink on a server is tested first.
pub(super) fn entry(name: &str, settings: &[String], secret_variables: &mut Vec<String>) -> Result<String> {
    let schema = sinks::settings_schema(name);
    let mut config = read_config(None, settings, &schema)?;
    if name != "postgres" && config["path"].is_null() {
        config["path"] = if name == "parquet" { "./lake" } else { "./out" }.into();
    }
    let path = config["path"].as_str().unwrap_or_default().to_owned();
    let recipe = json!({"source": {}, "sinks": [{"name": name, "config": config}]});
    let recipe = Recipe::parse(
        Path::new("--sink-set"),
        recipe.to_string(),
        &StoreFlag { location: None },
    )?;
    // A folder's path starts at the recipe, which does not exist yet.
    if name == "postgres" || path.contains("://") {
        for entry in recipe.sinks() {
            entry
                .config()
                .check(&recipe, &Selection::default())
                .map_err(|error| error.context("With the keys from --sink-set"))?;
        }
    }
    replace_secrets(&mut config, &schema, "SINK", secret_variables);
    if has_credentials(&path) {
        logger::hide(&path, "${SINK_PATH}");
        secret_variables.push("SINK_PATH".to_owned());
        config["path"] = "${SINK_PATH}".into();
    }
    let yaml = serde_saphyr::to_string(&[json!({"name": name, "config": config})]).map_err(Error::system)?;
    Ok(yaml.lines().map(|line| format!("  {line}\n")).collect())
}

/// Whether a URL's options hold a secret that is not a variable.
fn has_credentials(path: &str) -> bool {
    let options = path.split_once('?').map_or("", |(_, options)| options);
    let mut pairs = options.split('&').filter_map(|option| option.split_once('='));
    pairs.any(|(key, value)| (key.contains("secret") || key.contains("token")) && !value.starts_with("${"))
}
