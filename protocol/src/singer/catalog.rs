//! Singer's catalog, and how streams are offered in it.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{names, schema};
use crate::change_fields::{CHANGE_TYPE, DELETED_AT};
use crate::config::typos::intended_key;
use crate::wire::catalog::null_as_default;
use crate::{Error, Result, Stream, SyncMode, assets};

pub(super) const FULL_TABLE: &str = "FULL_TABLE";
pub(super) const INCREMENTAL: &str = "INCREMENTAL";
pub(super) const LOG_BASED: &str = "LOG_BASED";

#[derive(Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub(super) streams: Vec<Entry>,
}

/// One stream of the catalog. Older tools put the key, method and cursor here; metadata takes precedence.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) tap_stream_id: String,
    pub(super) stream: Option<String>,
    pub(super) table_name: Option<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) key_properties: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) replication_method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) replication_key: Option<String>,
    pub(super) schema: Value,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) metadata: Vec<Item>,
    #[serde(flatten, skip_serializing)]
    unknown: BTreeMap<String, IgnoredAny>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Item {
    /// Empty for the stream, and `["properties", name]` for a field.
    pub(super) breadcrumb: Vec<String>,
    pub(super) metadata: Metadata,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Metadata {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) inclusion: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) selected: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) selected_by_default: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) schema_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) table_key_properties: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) view_key_properties: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) key_properties: Option<Vec<String>>,
    #[serde(alias = "replication_method", skip_serializing_if = "Option::is_none")]
    pub(super) replication_method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) forced_replication_method: Option<String>,
    #[serde(alias = "replication_key", skip_serializing_if = "Option::is_none")]
    pub(super) replication_key: Option<String>,
    /// Set if the source picks the cursor. The list is empty if the cursor is not a field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) valid_replication_keys: Option<Vec<String>>,
    /// Set if the source can compare the stream, given a key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) can_compare: Option<bool>,
    /// Overrides the entry's `stream`, which Meltano's users cannot set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) stream_name: Option<String>,
    /// False if the user's target keeps this stream apart from others with similar names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) check_name: Option<bool>,
    #[serde(flatten, skip_serializing)]
    unknown: BTreeMap<String, IgnoredAny>,
}

impl Catalog {
    /// Offers each stream in the best mode that needs no choice from the user.
    pub(crate) fn offer(streams: Vec<Stream>, has_log: bool) -> Self {
        Self {
            streams: streams
                .into_iter()
                .map(|stream| Entry::offer(stream, has_log))
                .collect(),
        }
    }
}

impl Entry {
    /// Other tools add keys of their own, but a mistyped `selected` would send what was meant to be withheld.
    pub(super) fn refuse_mistyped_keys(&self) -> Result<()> {
        let of_entry = [
            "metadata",
            "key_properties",
            "replication_method",
            "replication_key",
        ];
        let of_metadata = [
            "selected",
            "selected-by-default",
            "key-properties",
            "replication-method",
            "replication-key",
            "stream-name",
            "check-name",
        ];
        let entry_keys = self.unknown.keys().map(|key| (key, &of_entry[..]));
        let metadata_keys = self.metadata.iter().flat_map(|item| item.metadata.unknown.keys());
        for (key, known) in entry_keys.chain(metadata_keys.map(|key| (key, &of_metadata[..]))) {
            if let Some(meant) = intended_key(key, known.iter().copied()) {
                return Err(Error::config(format!(
                    "`{key}` is not a known key. Did you mean `{meant}`?"
                )));
            }
        }
        Ok(())
    }

    /// Refuses a deselection whose field name is mistyped, since the field would be sent after all.
    pub(super) fn refuse_stray_deselections(&self) -> Result<()> {
        for Item { breadcrumb, metadata } in &self.metadata {
            if metadata.selected != Some(false) || breadcrumb.is_empty() {
                continue;
            }
            if breadcrumb.len() < 2 || breadcrumb[0] != "properties" {
                return Err(Error::config(format!(
                    r#"the breadcrumb {breadcrumb:?} names no field. Write ["properties", "NAME"]."#
                )));
            }
            if let Some(field) = self.field_meant_by(&breadcrumb[1]) {
                return Err(Error::config(format!(
                    "the breadcrumb {breadcrumb:?} names no field. Did you mean `{field}`? If not, remove that entry."
                )));
            }
        }
        Ok(())
    }

    /// The field that `name` is a typo for. A name that resembles no field may be that of a dropped column.
    fn field_meant_by(&self, name: &str) -> Option<&str> {
        let fields = self.schema["properties"].as_object()?;
        if fields.contains_key(name) {
            return None;
        }
        let names = fields.keys().map(String::as_str);
        names
            .clone()
            .find(|field| field.eq_ignore_ascii_case(name))
            .or_else(|| intended_key(name, names))
    }

    fn offer(stream: Stream, has_log: bool) -> Self {
        let configured = stream.configure();
        let cursor = configured.cursor_field.first().cloned();
        let mut stream = configured.stream;
        let method = match configured.sync_mode {
            SyncMode::FullRefresh => FULL_TABLE,
            SyncMode::Incremental if has_log && stream.id() != assets::stream_id() => LOG_BASED,
            SyncMode::Incremental => INCREMENTAL,
        };
        let key: Vec<String> = configured.primary_key.into_iter().flatten().collect();
        let metadata = Metadata {
            selected_by_default: Some(true),
            schema_name: stream.namespace.clone(),
            table_key_properties: Some(key.clone()),
            // Meltano keeps this beside a `replication-key` that the user adds.
            replication_method: (method != FULL_TABLE).then(|| method.to_owned()),
            forced_replication_method: (stream.supported_sync_modes == [SyncMode::FullRefresh]
                && !stream.can_compare)
                .then(|| FULL_TABLE.to_owned()),
            replication_key: cursor,
            can_compare: stream.can_compare.then_some(true),
            valid_replication_keys: stream
                .source_defined_cursor
                .then(|| stream.default_cursor_field.clone()),
            ..Metadata::default()
        };
        let mut items = vec![Item {
            breadcrumb: Vec::new(),
            metadata,
        }];
        for (name, field) in stream.json_schema["properties"]
            .as_object_mut()
            .into_iter()
            .flatten()
        {
            // Without the change fields, a deletion would look like an ordinary row.
            let is_needed = key.contains(name) || [DELETED_AT, CHANGE_TYPE].contains(&name.as_str());
            let inclusion = if is_needed { "automatic" } else { "available" };
            items.push(Item {
                breadcrumb: vec!["properties".to_owned(), name.clone()],
                metadata: Metadata {
                    inclusion: Some(inclusion.to_owned()),
                    selected_by_default: Some(true),
                    ..Metadata::default()
                },
            });
            if let Some(column) = stream.column_types.get(name)
                && column.may_exceed_i64()
            {
                schema::widen_integer(field);
            }
            schema::adapt_field(field);
        }
        Self {
            tap_stream_id: names::tap_stream_id(&stream.id()),
            stream: Some(names::stream_name(&stream.id())),
            table_name: Some(stream.name),
            key_properties: key,
            replication_method: None,
            replication_key: None,
            schema: stream.json_schema,
            metadata: items,
            unknown: BTreeMap::new(),
        }
    }
}
