//! A recipe as it is written.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use tidemark_protocol::{SyncMode, WriteMode, fold_word};

use crate::sinks::SinkEntry;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a recipe with at least a `source`")]
pub(super) struct RecipeFile {
    pub(super) name: Option<String>,
    pub(super) source: ConnectorEntry,
    pub(super) streams: Option<Vec<StreamEntry>>,
    pub(super) state: Option<String>,
    pub(super) sinks: Option<Vec<SinkEntry>>,
}

/// A source, or the destination of an `airbyte` sink. It is started by `name`, `command` or `image`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys such as `name` and `config`")]
pub(crate) struct ConnectorEntry {
    pub(crate) name: Option<String>,
    pub(crate) command: Option<Vec<String>>,
    pub(crate) image: Option<String>,
    #[serde(default)]
    pub(crate) docker_args: Vec<String>,
    pub(crate) scope: Option<String>,
    pub(crate) config: Option<Map<String, Value>>,
}

/// An entry under `streams`. A name alone is short for `{name: NAME}`.
#[derive(Clone, Default, Deserialize)]
#[serde(remote = "Self")]
pub(crate) struct StreamEntry {
    pub(crate) name: String,
    #[serde(default, deserialize_with = "any_case")]
    pub(crate) mode: Option<SyncMode>,
    pub(crate) cursor: Option<String>,
    pub(crate) primary_key: Option<FieldNames>,
    #[serde(default, deserialize_with = "any_case")]
    pub(crate) write: Option<WriteMode>,
    /// The keys that go into the source's own `streams`.
    #[serde(flatten)]
    pub(super) source_keys: Map<String, Value>,
}

impl<'de> Deserialize<'de> for StreamEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StreamEntryVisitor)
    }
}

struct StreamEntryVisitor;

impl<'de> Visitor<'de> for StreamEntryVisitor {
    type Value = StreamEntry;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a stream, such as {name: public.orders}")
    }

    fn visit_str<E>(self, name: &str) -> Result<StreamEntry, E> {
        Ok(StreamEntry {
            name: name.to_owned(),
            ..StreamEntry::default()
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<StreamEntry, A::Error> {
        StreamEntry::deserialize(MapAccessDeserializer::new(keys))
    }
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a field's name, or a list of them")]
pub(crate) enum FieldNames {
    One(String),
    Many(Vec<String>),
}

impl FieldNames {
    pub(crate) fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

/// Takes `Full-Refresh` for `full_refresh`.
fn any_case<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Option<T>, D::Error> {
    let Some(word) = Option::<String>::deserialize(deserializer)? else {
        return Ok(None);
    };
    T::deserialize(fold_word(&word).into_deserializer()).map(Some)
}
