//! Streams as `discover` offers them and as `read` is asked for them.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use crate::{ColumnType, CompareEstimate, Concealment, Error, Failure};

/// Identifies a stream in catalogs, records and state.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId {
    /// The table, topic or resource.
    pub name: String,
    /// The schema, database or dataset that holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

impl StreamId {
    /// The stream `name` in a schema, database or dataset.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            namespace: Some(namespace.to_owned()),
        }
    }

    /// A stream with no namespace.
    pub fn bare(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            namespace: None,
        }
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(formatter, "{namespace}.{}", self.name),
            None => formatter.write_str(&self.name),
        }
    }
}

/// How a stream is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SyncMode {
    /// Every record, in every run.
    FullRefresh,
    /// Only what the state does not cover.
    Incremental,
}

/// What a destination does with a stream's records. A source ignores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WriteMode {
    /// Add them to what is there.
    #[default]
    Append,
    /// Replace what is there.
    Overwrite,
    /// Keep the newest record of each key.
    AppendDedup,
    /// Change records that are there.
    Update,
    /// Mark records as deleted.
    SoftDelete,
}

/// A stream that a source offers.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stream {
    /// The table, topic or resource.
    pub name: String,
    /// The schema, database or dataset that holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The records' JSON Schema. In a configured catalog it lists only the selected fields.
    #[serde(default)]
    pub json_schema: Value,
    /// The modes in which the stream can be read.
    #[serde(default, deserialize_with = "null_as_default")]
    pub supported_sync_modes: Vec<SyncMode>,
    /// Whether the source, not the user, picks the cursor.
    #[serde(default, deserialize_with = "null_as_default")]
    pub source_defined_cursor: bool,
    /// The path of the cursor that is used unless the user picks another.
    #[serde(default, deserialize_with = "null_as_default")]
    pub default_cursor_field: Vec<String>,
    /// The paths of the fields that identify a record.
    #[serde(default, deserialize_with = "null_as_default")]
    pub source_defined_primary_key: Vec<Vec<String>>,
    /// Whether an interrupted read resumes from its last checkpoint.
    #[serde(default, deserialize_with = "null_as_default")]
    pub is_resumable: bool,
    /// Other streams that include all of this stream's rows, as a partitioned table includes those of a
    /// partition.
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub part_of: Vec<StreamId>,
    /// Why a read would fail at present, and the remedy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
    /// The types of the fields that are columns, by name. Airbyte is never shown them.
    #[serde(skip)]
    pub column_types: BTreeMap<String, ColumnType>,
    /// Whether the source can compare the stream with what it delivered, given a key. Airbyte is never shown
    /// this.
    #[serde(skip)]
    pub can_compare: bool,
    /// The columns that the config keeps private. Airbyte is never shown this.
    #[serde(skip)]
    pub private_columns: BTreeMap<String, Concealment>,
    /// Why the stream's entry in the config cannot be applied, so that a read of it fails. Airbyte is never
    /// shown this.
    #[serde(skip)]
    pub problem: Option<(Failure, String)>,
}

impl Stream {
    /// A stream with the given fields that offers only full refresh.
    pub fn new(id: StreamId, fields: impl IntoIterator<Item = (String, Value)>) -> Self {
        let mut json_schema = json!({"type": "object"});
        json_schema["properties"] = Value::Object(Map::from_iter(fields));
        Self {
            name: id.name,
            namespace: id.namespace,
            json_schema,
            supported_sync_modes: vec![SyncMode::FullRefresh],
            source_defined_cursor: false,
            default_cursor_field: Vec::new(),
            source_defined_primary_key: Vec::new(),
            is_resumable: false,
            part_of: Vec::new(),
            unreadable: None,
            column_types: BTreeMap::new(),
            can_compare: false,
            private_columns: BTreeMap::new(),
            problem: None,
        }
    }

    /// The stream's name and namespace.
    pub fn id(&self) -> StreamId {
        StreamId {
            name: self.name.clone(),
            namespace: self.namespace.clone(),
        }
    }

    /// Notes why the stream's entry in the config cannot be applied.
    pub fn set_problem(&mut self, error: &Error) {
        self.problem = Some((error.failure(), error.to_string()));
    }

    /// That problem, with the stream's name before it.
    pub fn problem_as_error(&self) -> Option<Error> {
        let (failure, problem) = self.problem.as_ref()?;
        Some(Error::new(*failure, problem).context(format!("Stream {}", self.id())))
    }

    /// Why the stream is read only when asked for by name, or `None` if it is read by default.
    pub fn why_not_default(&self) -> Option<String> {
        let parent = self
            .part_of
            .first()
            .map(|parent| format!("its rows are read with {parent}."));
        parent.or_else(|| self.unreadable.clone())
    }

    /// Configures the stream in the best mode that needs no choice from the user.
    pub fn configure(self) -> ConfiguredStream {
        let has_cursor = self.source_defined_cursor || !self.default_cursor_field.is_empty();
        let incremental = self.supported_sync_modes.contains(&SyncMode::Incremental)
            && (has_cursor || !self.supported_sync_modes.contains(&SyncMode::FullRefresh));
        let (sync_mode, destination_sync_mode) = if !incremental {
            (SyncMode::FullRefresh, WriteMode::Overwrite)
        } else if self.source_defined_primary_key.is_empty() {
            (SyncMode::Incremental, WriteMode::Append)
        } else {
            (SyncMode::Incremental, WriteMode::AppendDedup)
        };
        ConfiguredStream {
            sync_mode,
            destination_sync_mode,
            cursor_field: if incremental {
                self.default_cursor_field.clone()
            } else {
                Vec::new()
            },
            primary_key: self.source_defined_primary_key.clone(),
            always_merges: false,
            unknown_keys: BTreeMap::new(),
            stream: self,
        }
    }
}

/// What `discover` prints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalog {
    /// The streams on offer.
    pub streams: Vec<Stream>,
    /// Whether the source normally has streams of data, and found none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub found_no_data: bool,
    /// Of the streams that the config lists under [`Catalog::MISSING_KEY`], those that the login may no
    /// longer read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<DeniedStream>,
    /// An estimate for each stream that the config lists under [`Catalog::ESTIMATE_KEY`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub estimates: Vec<CompareEstimate>,
    /// Whether the config takes `row_index_url`. Only the runner is told.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_row_index: bool,
    /// The source's name, such as `postgres`, which says whose types the column types name. Only the runner is
    /// told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_name: Option<String>,
    /// The fields of [`Stream`] that Airbyte is never shown, in transit. They stay outside `streams`, which are
    /// passed on to other programs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) column_types: Vec<StreamColumnTypes>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StreamColumnTypes {
    stream: StreamId,
    columns: BTreeMap<String, ColumnType>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    can_compare: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    private_columns: BTreeMap<String, Concealment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    problem: Option<(Failure, String)>,
}

impl Catalog {
    /// The config key under which the runner lists streams that it has synced, and that `discover` no longer
    /// offers.
    pub const MISSING_KEY: &str = "__missing_streams";

    /// The config key under which the runner lists the streams that it means to compare.
    pub const ESTIMATE_KEY: &str = "__compared_streams";

    /// The environment variable by which the runner asks `discover` for column types. It is not a config key,
    /// because at that point the runner does not know who wrote the source, and other sources may refuse an
    /// unknown key.
    pub const COLUMN_TYPES_VARIABLE: &str = "TIDEMARK_COLUMN_TYPES";

    /// Makes the streams' column types part of the printed catalog.
    pub(crate) fn export_column_types(&mut self) {
        for stream in self
            .streams
            .iter()
            .filter(|stream| !stream.column_types.is_empty() || stream.problem.is_some())
        {
            self.column_types.push(StreamColumnTypes {
                stream: stream.id(),
                columns: stream.column_types.clone(),
                can_compare: stream.can_compare,
                private_columns: stream.private_columns.clone(),
                problem: stream.problem.clone(),
            });
        }
    }

    /// Gives each stream of a parsed catalog the column types that were printed for it.
    pub fn import_column_types(&mut self) {
        let mut printed: BTreeMap<_, _> = self
            .column_types
            .drain(..)
            .map(|types| (types.stream.clone(), types))
            .collect();
        for stream in &mut self.streams {
            if let Some(types) = printed.remove(&stream.id()) {
                stream.column_types = types.columns;
                stream.can_compare = types.can_compare;
                stream.private_columns = types.private_columns;
                stream.problem = types.problem;
            }
        }
    }
}

/// A stream that is not offered only because a privilege is lacking.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeniedStream {
    /// The stream.
    pub stream: StreamId,
    /// The cause, and the grant that fixes it.
    pub message: String,
}

/// A stream that a run is asked to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ConfiguredStream {
    /// The stream as it was discovered, without the fields that were not selected.
    pub stream: Stream,
    /// How the stream is read.
    pub sync_mode: SyncMode,
    /// What the destination does with the records.
    #[serde(default, deserialize_with = "null_as_default")]
    pub destination_sync_mode: WriteMode,
    /// The path of the cursor that the user picked.
    #[serde(default, deserialize_with = "null_as_default")]
    pub cursor_field: Vec<String>,
    /// The paths of the key that the destination deduplicates by.
    #[serde(default, deserialize_with = "null_as_default")]
    pub primary_key: Vec<Vec<String>>,
    /// Whether the destination merges rows by that key in every write mode, as a Singer target does.
    #[serde(skip)]
    pub always_merges: bool,
    /// The entry's other keys, which are searched for typos.
    #[serde(flatten, skip_serializing)]
    pub(crate) unknown_keys: BTreeMap<String, IgnoredAny>,
}

impl ConfiguredStream {
    /// The path of the cursor in force; empty if there is none.
    pub fn cursor(&self) -> &[String] {
        if self.cursor_field.is_empty() {
            &self.stream.default_cursor_field
        } else {
            &self.cursor_field
        }
    }

    /// The selected fields and their schemas. A catalog that lists none selects all.
    pub fn selection(&self) -> Option<&Map<String, Value>> {
        self.stream.json_schema["properties"]
            .as_object()
            .filter(|fields| !fields.is_empty())
    }

    /// Whether the catalog selects the field `name`.
    pub fn selects(&self, name: &str) -> bool {
        self.selection().is_none_or(|fields| fields.contains_key(name))
    }
}

/// What `read` takes as `--catalog`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConfiguredCatalog {
    /// The streams to read, in order.
    pub streams: Vec<ConfiguredStream>,
}

/// Airbyte's tools write absent fields as explicit nulls.
pub(crate) fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ColumnSize, FieldType};

    #[test]
    fn column_types_are_printed_only_when_exported_and_never_inside_a_stream() {
        let id = StreamId {
            name: "orders".into(),
            namespace: Some("public".into()),
        };
        let mut stream = Stream::new(id, [("total".into(), FieldType::Number.schema(true))]);
        let mut catalog: Catalog = serde_json::from_value(json!({"streams": [stream]})).unwrap();
        let for_airbyte = json!(catalog);
        let total = ColumnType {
            field: FieldType::Number,
            size: Some(ColumnSize::Decimal {
                precision: Some(38),
                scale: Some(9),
            }),
            source_type: Some("numeric(38,9)".into()),
        };
        stream.column_types.insert("total".into(), total.clone());
        catalog.streams = vec![stream];
        assert_eq!(json!(catalog), for_airbyte);

        catalog.export_column_types();
        let mut parsed: Catalog = serde_json::from_value(json!(catalog)).unwrap();
        parsed.import_column_types();
        assert_eq!(parsed.streams[0].column_types["total"], total);
        assert_eq!(json!(parsed), for_airbyte);
    }
}
