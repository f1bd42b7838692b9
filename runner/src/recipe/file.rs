//! A recipe as it is written.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use tidemark_protocol::{SyncMode, WriteMode};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a recipe with at least a `source`")]
pub(super) struct RecipeFile {
    pub(super) name: Option<String>,
    pub(super) source: ConnectorEntry,
    pub(super) streams: Option<Vec<StreamEntry>>,
    pub(super) state: Option<String>,
    pub(super) sinks: Option<Vec<SinkEntry>>,
}

/// How a connector is started: by one of `name`, `command` and `image`.
#[derive(Clone, Default)]
pub(crate) struct Launch {
    pub(crate) name: Option<String>,
    pub(crate) command: Option<Vec<String>>,
    pub(crate) image: Option<String>,
    pub(crate) docker_args: Vec<String>,
}

/// A source, or the destination of an `airbyte` sink.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys such as `name` and `config`")]
pub(crate) struct ConnectorEntry {
    name: Option<String>,
    command: Option<Vec<String>>,
    image: Option<String>,
    #[serde(default)]
    docker_args: Vec<String>,
    pub(super) scope: Option<String>,
    pub(crate) config: Option<Map<String, Value>>,
}

impl ConnectorEntry {
    pub(crate) fn launch(&self) -> Launch {
        let Self {
            name,
            command,
            image,
            docker_args,
            ..
        } = self;
        Launch {
            name: name.clone(),
            command: command.clone(),
            image: image.clone(),
            docker_args: docker_args.clone(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a stream, such as {name: public.orders}")]
pub(crate) struct StreamEntry {
    pub(crate) name: String,
    #[serde(default, deserialize_with = "any_case")]
    pub(crate) mode: Option<SyncMode>,
    pub(crate) cursor: Option<String>,
    pub(crate) primary_key: Option<Names>,
    #[serde(default, deserialize_with = "any_case")]
    pub(crate) write: Option<WriteMode>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a field's name, or a list of them")]
pub(crate) enum Names {
    One(String),
    Many(Vec<String>),
}

impl Names {
    pub(crate) fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

#[derive(Deserialize)]
#[serde(
    tag = "name",
    content = "config",
    rename_all = "lowercase",
    deny_unknown_fields
)]
pub(crate) enum SinkEntry {
    Stdout(#[expect(dead_code, reason = "it is parsed only to refuse any setting")] Option<NoSettings>),
    Jsonl { path: String },
    Airbyte(ConnectorEntry),
    Compass(CompassEntry),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys such as `host` and `headers`")]
pub(crate) struct CompassEntry {
    pub(crate) host: String,
    #[serde(default)]
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) max_concurrency: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NoSettings {}

/// Takes `Full-Refresh` for `full_refresh`.
fn any_case<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Option<T>, D::Error> {
    let word = Option::<String>::deserialize(deserializer)?;
    word.map(|word| {
        T::deserialize(
            word.trim()
                .to_lowercase()
                .replace(['-', ' '], "_")
                .into_deserializer(),
        )
    })
    .transpose()
}
