//! The streams and fields that a Singer catalog selects, and how each is read.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::catalog::{Catalog, Entry, FULL_TABLE, INCREMENTAL, LOG_BASED, Metadata};
use super::record::{META, Rule, TARGET_DELETED_AT};
use super::versions::{self, Versions};
use super::{Activations, Bookmarks, RecordFormat, RecordFormats, names, schema};
use crate::change_fields::{CURSOR, DELETED_AT};
use crate::wire::compare::{COMPARE_FIELDS, is_compare_field};
use crate::{
    ConfiguredCatalog, ConfiguredStream, Error, Result, Stream, StreamId, SyncMode, WriteMode, assets, input,
};

/// Says whether a date window limits a stream's read. This comes from the config, never from the catalog: a
/// wrong answer would make a target delete every row outside the window.
type HasWindow<'a> = &'a dyn Fn(&StreamId) -> bool;

pub(crate) struct Selection(pub(super) Vec<SelectedStream>);

pub(super) struct SelectedStream {
    /// The `tap_stream_id`, which is the key of the stream's bookmark.
    pub(super) id: String,
    /// The stream's name in messages.
    pub(super) name: String,
    /// Whether to refuse the stream if a target may put it into another stream's table.
    pub(super) checks_name: bool,
    /// The selected fields, with their schemas as targets get them.
    pub(super) fields: Map<String, Value>,
    pub(super) follows_log: bool,
    /// Whether the connector marks some of its records as deletions.
    pub(super) has_deletions: bool,
    has_window: bool,
    pub(super) configured: ConfiguredStream,
}

impl Selection {
    pub(crate) fn load(path: &Path, has_log: bool, has_window: HasWindow<'_>) -> Result<Self> {
        let invalid = |cause| {
            Error::config(format!(
                "{cause}. Fix it, or make a new catalog with `--discover`."
            ))
        };
        let load = || {
            Self::of(
                input::parse(&input::read_up_to(path, input::LARGE)?).map_err(invalid)?,
                has_log,
                has_window,
            )
        };
        load().map_err(|error| error.context(format!("Catalog file {}", path.display())))
    }

    pub(crate) fn of(catalog: Catalog, has_log: bool, has_window: HasWindow<'_>) -> Result<Self> {
        let (mut selected, mut ids, mut tables) = (Vec::new(), HashSet::new(), HashSet::new());
        for entry in catalog.streams {
            let id = entry.tap_stream_id.clone();
            let Some(stream) = SelectedStream::of(entry, has_log, has_window)
                .map_err(|error| error.context(format!("Stream {id}")))?
            else {
                continue;
            };
            if !ids.insert(id.clone()) || !tables.insert(stream.configured.stream.id()) {
                return Err(Error::config(format!(
                    "two selected streams are {id}. Select only one, or give each table its own `tap_stream_id` and `stream`."
                )));
            }
            selected.push(stream);
        }
        names::refuse_shared_tables(&selected)?;
        Ok(Self(selected))
    }

    pub(crate) fn record_formats(&self, bookmarks: &Bookmarks) -> RecordFormats {
        let entry = |stream: &SelectedStream| {
            let format = RecordFormat::new(stream, stream.version(&bookmarks.versions));
            (stream.configured.stream.id(), Arc::new(format))
        };
        self.0.iter().map(entry).collect()
    }

    pub(crate) fn activations(&self, bookmarks: &Bookmarks) -> Activations {
        Activations::new(self, &bookmarks.versions)
    }

    /// A SCHEMA message for each stream.
    pub(crate) fn schemas(&self) -> Vec<u8> {
        self.0
            .iter()
            .flat_map(|stream| format!("{}\n", stream.schema_message()).into_bytes())
            .collect()
    }

    pub(crate) fn into_catalog(self) -> ConfiguredCatalog {
        ConfiguredCatalog {
            streams: self.0.into_iter().map(|stream| stream.configured).collect(),
        }
    }
}

impl SelectedStream {
    fn of(mut entry: Entry, has_log: bool, has_window: HasWindow<'_>) -> Result<Option<Self>> {
        entry.refuse_mistyped_keys()?;
        entry.refuse_stray_deselections()?;
        let mut items: HashMap<_, _> = entry
            .metadata
            .drain(..)
            .map(|item| (item.breadcrumb, item.metadata))
            .collect();
        let own = items.remove(&Vec::new()).unwrap_or_default();
        let is_selected = own
            .selected
            .or(entry.schema["selected"].as_bool())
            .or(own.selected_by_default);
        if is_selected != Some(true) {
            return Ok(None);
        }
        let (sync_mode, cursor) = method(&entry, &own, has_log)?;
        let can_compare = own.can_compare == Some(true) && !has_log;
        let is_compared = can_compare && cursor.as_deref() == Some(CURSOR);
        // Discovery writes a table's primary key in both places. Any other key is the user's own.
        let is_discovered_key = own.key_properties.is_none()
            && own.view_key_properties.is_none()
            && own.table_key_properties.as_ref() == Some(&entry.key_properties);
        let key = own
            .key_properties
            .or(own.view_key_properties)
            .or(own.table_key_properties)
            .unwrap_or(entry.key_properties);
        let name = entry.stream.unwrap_or_else(|| entry.tap_stream_id.clone());

        let mut fields = entry
            .schema
            .get_mut("properties")
            .and_then(Value::as_object_mut)
            .map(std::mem::take)
            .unwrap_or_default();
        fields.retain(|field, _| {
            let metadata = items
                .remove(&vec!["properties".to_owned(), field.clone()])
                .unwrap_or_default();
            key.contains(field) || cursor.as_ref() == Some(field) || metadata.selects_field()
        });
        if can_compare && !is_compared {
            fields.retain(|field, _| !is_compare_field(field));
        }
        if fields.is_empty() {
            return Err(Error::config(
                "no field is selected. Select one, or deselect the stream.",
            ));
        }
        let is_inside_selected =
            |path: &[String]| path.get(1).is_some_and(|field| fields.contains_key(field));
        if let Some((path, _)) = items
            .iter()
            .find(|(path, metadata)| is_inside_selected(path) && !metadata.selects_field())
        {
            log::warn!(
                "Stream {name}: `{}` is sent whole, since only top-level fields can be deselected.",
                path[1]
            );
        }

        let id = StreamId {
            name: entry.table_name.unwrap_or_else(|| name.clone()),
            namespace: own.schema_name,
        };
        let follows_log = has_log && sync_mode == SyncMode::Incremental && id != assets::stream_id();
        if follows_log {
            fields
                .entry(DELETED_AT)
                .or_insert_with(|| json!({"type": ["string", "null"]}));
        }
        // Discovery lists no change fields for a stream whose key only the catalog knows.
        if is_compared && !fields.contains_key(CURSOR) {
            for (name, field) in &mut fields {
                if !key.contains(name) && field.get("type").is_some() {
                    schema::allow_null(field);
                }
            }
            for (name, field_type) in COMPARE_FIELDS {
                fields.insert(name.to_owned(), field_type.schema(true));
            }
        }
        // In any other table, a column of this name is the user's own data.
        let has_deletions =
            follows_log || is_compared || (id.namespace.is_none() && fields.contains_key(DELETED_AT));
        for (name, field) in &mut fields {
            schema::adapt_field(field);
            if Rule::for_schema(field) == Some(Rule::Date) && !key.contains(name) {
                schema::allow_null(field);
            }
        }

        let has_window = has_window(&id);
        let destination_sync_mode = match sync_mode {
            SyncMode::Incremental => WriteMode::Append,
            SyncMode::FullRefresh => full_table_write_mode(&id, has_window),
        };
        let primary_key: Vec<_> = key.into_iter().map(|field| vec![field]).collect();
        let mut stream = Stream::new(id, schema::for_connector(&fields));
        stream.can_compare = can_compare;
        if is_discovered_key {
            stream.source_defined_primary_key = primary_key.clone();
        }
        let configured = ConfiguredStream {
            stream,
            sync_mode,
            destination_sync_mode,
            cursor_field: cursor.into_iter().collect(),
            primary_key,
            always_merges: true,
            unknown_keys: Default::default(),
        };
        Ok(Some(Self {
            id: entry.tap_stream_id,
            name: own.stream_name.filter(|name| !name.is_empty()).unwrap_or(name),
            checks_name: own.check_name.unwrap_or(true),
            fields,
            follows_log,
            has_deletions,
            has_window,
            configured,
        }))
    }

    /// Reads a compared stream as FULL_TABLE instead, because its last run did. A first comparison could not
    /// report the rows that were deleted since.
    pub(super) fn stay_full_table(&mut self) {
        log::info!(
            "Stream {} stays FULL_TABLE. To compare it instead, empty its table in the target, and remove the \
             stream from `bookmarks` and `{}` in the state.",
            self.id,
            versions::STATE_KEY
        );
        self.has_deletions = false;
        self.fields.retain(|field, _| !is_compare_field(field));
        let configured = &mut self.configured;
        configured.sync_mode = SyncMode::FullRefresh;
        configured.cursor_field.clear();
        configured.destination_sync_mode = full_table_write_mode(&configured.stream.id(), self.has_window);
    }

    /// Whether a complete read holds every row that the target should keep.
    pub(super) fn replaces_table(&self) -> bool {
        self.configured.destination_sync_mode == WriteMode::Overwrite
    }

    /// The version of this run's records, if they have one.
    pub(super) fn version(&self, versions: &Versions) -> Option<i64> {
        if self.replaces_table() {
            versions.get(&self.id).copied()
        } else {
            None
        }
    }

    fn schema_message(&self) -> Value {
        let mut fields = self.fields.clone();
        if self.has_deletions {
            fields.insert(
                TARGET_DELETED_AT.into(),
                json!({"type": ["string", "null"], "format": "date-time"}),
            );
        }
        fields
            .entry(META)
            .or_insert_with(|| json!({"type": ["string", "null"]}));
        json!({
            "type": "SCHEMA",
            "stream": self.name,
            "schema": {"type": "object", "properties": fields},
            "key_properties": self.configured.primary_key.concat(),
            "bookmark_properties": self.configured.cursor_field,
        })
    }
}

impl Metadata {
    fn selects_field(&self) -> bool {
        match self.inclusion.as_deref() {
            Some("automatic") => true,
            Some("unsupported") => false,
            _ => self.selected.or(self.selected_by_default).unwrap_or(true),
        }
    }
}

fn full_table_write_mode(id: &StreamId, has_window: bool) -> WriteMode {
    if !has_window {
        return WriteMode::Overwrite;
    }
    log::warn!(
        "Stream {id} has a date window, so the target will keep rows that were deleted. To replace its table in \
         each run, set `ignore_dates` in its entry under `streams`."
    );
    WriteMode::Append
}

/// A stream's sync mode and cursor.
fn method(entry: &Entry, own: &Metadata, has_log: bool) -> Result<(SyncMode, Option<String>)> {
    let given = |values: [&Option<String>; 2]| {
        values
            .into_iter()
            .flatten()
            .find(|text| !text.is_empty())
            .cloned()
    };
    let cursor = given([&own.replication_key, &entry.replication_key]);
    let asked = given([&own.replication_method, &entry.replication_method])
        .map(|word| word.trim().to_uppercase().replace('-', "_"));
    let forced = own
        .forced_replication_method
        .as_deref()
        .filter(|word| !word.is_empty());
    if let Some(forced) = forced
        && let Some(asked) = &asked
        && forced != asked
    {
        log::warn!(
            "Stream {} is read as {forced}, since it does not offer {asked}.",
            entry.tap_stream_id
        );
    }
    let usual = if cursor.is_some() { INCREMENTAL } else { FULL_TABLE };
    let problem = match (
        forced.or(asked.as_deref()).unwrap_or(usual),
        &own.valid_replication_keys,
    ) {
        (FULL_TABLE, _) => return Ok((SyncMode::FullRefresh, None)),
        (LOG_BASED, _) if !has_log => {
            "LOG_BASED needs a config whose `replication_method` is CDC. Set that, or choose INCREMENTAL."
                .to_owned()
        }
        (INCREMENTAL | LOG_BASED, Some(valid))
            if cursor.as_ref().is_none_or(|cursor| valid.contains(cursor)) =>
        {
            return Ok((SyncMode::Incremental, cursor.or_else(|| valid.first().cloned())));
        }
        (INCREMENTAL | LOG_BASED, Some(_)) => {
            "the source picks its cursor. Remove `replication-key`.".to_owned()
        }
        (INCREMENTAL, None) if cursor.is_none() && own.can_compare == Some(true) => {
            return Ok((SyncMode::Incremental, Some(CURSOR.to_owned())));
        }
        (INCREMENTAL, None) if cursor.is_none() => {
            "INCREMENTAL needs a `replication-key`. Name one, or choose FULL_TABLE.".to_owned()
        }
        (INCREMENTAL | LOG_BASED, None) => return Ok((SyncMode::Incremental, cursor)),
        (other, _) => {
            format!("`replication-method` is {other}. Write {FULL_TABLE}, {INCREMENTAL} or {LOG_BASED}.")
        }
    };
    Err(Error::config(problem))
}
