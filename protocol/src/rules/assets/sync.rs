//! Reads the `_assets` stream.
//!
//! A checkpoint holds only assets whose records were sent, and none is made before the listing has completed.
//! Deletions come only from a listing that completed, within the filters, once the connector
//! has confirmed them.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Value, json};

use super::{Asset, AssetId, Assets, Edge, Inventory};
use crate::change_fields::{CHANGE_TYPE, DELETED_AT};
use crate::{ChangeType, CheckpointTimer, FieldType, Result, Settings, Stream, StreamWriter, SyncMode};

/// How many assets are described, and held in memory, at once.
const BATCH: usize = 500;

/// The state is large, so it is saved less often than that of other streams.
const CHECKPOINT_ASSETS: u64 = 20_000;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) fn stream() -> Stream {
    let (text, time) = (FieldType::String, FieldType::TimestampWithZone);
    let details = json!({"type": ["object", "null"]});
    let edge = json!({"type": "object", "properties": {
        "type": text.schema(false), "source_urn": text.schema(true), "target_urn": text.schema(false), "properties": details,
    }});
    let fields = [
        ("urn", text.schema(false)),
        ("type", text.schema(false)),
        ("name", text.schema(false)),
        ("source", text.schema(false)),
        ("description", text.schema(true)),
        ("properties", details),
        ("edges", json!({"type": ["array", "null"], "items": edge})),
        ("create_time", time.schema(true)),
        ("update_time", time.schema(true)),
        (CHANGE_TYPE, text.schema(false)),
        ("_detected_at", time.schema(false)),
        (DELETED_AT, time.schema(true)),
    ];
    let mut stream = Stream::new(
        super::stream_id(),
        fields.map(|(name, schema)| (name.to_owned(), schema)),
    );
    stream.supported_sync_modes.push(SyncMode::Incremental);
    stream.source_defined_cursor = true;
    stream.default_cursor_field = vec!["_detected_at".to_owned()];
    stream.source_defined_primary_key = vec![vec!["urn".to_owned()]];
    stream
}

pub(crate) async fn read<A: Assets>(
    assets: &A,
    source: &'static str,
    settings: &Settings,
    writer: &mut StreamWriter<Inventory>,
) -> Result<()> {
    // A default scope is kept once it is in use: a new name for the same host must not rename every asset.
    let saved = writer.state()?;
    let scope = settings
        .scope
        .clone()
        .or_else(|| saved.as_ref().map(|saved| saved.scope.clone()));
    let scope = scope.unwrap_or_else(|| assets.default_scope());
    assets.use_scope(&scope);
    let (mut inventory, replaced) = match saved {
        Some(saved) if saved.scope == scope => (saved, None),
        replaced => (Inventory::new(scope.clone()), replaced),
    };
    let is_resend = inventory.begin_resend();
    let records = RecordBuilder {
        source,
        scope,
        detected_at: Utc::now(),
    };

    let version = assets
        .version()
        .await?
        .map(|version| format!("{version} {}", settings.filters));
    // The saved version is cleared either way, since a checkpoint in mid-read matches neither version.
    if inventory.version.take() == version && version.is_some() {
        return Ok(());
    }
    let mut listing = assets.list().await?;
    let mut missing = inventory.missing_from(&listing);
    for id in missing.extract_if(.., |id| assets.is_foreign(id)) {
        inventory.remove(&id);
    }
    missing.retain(|id| settings.includes(&id.name));
    if is_resend {
        send_deletions(
            assets,
            std::mem::take(&mut missing),
            &mut inventory,
            &records,
            writer,
        )
        .await?;
    }
    let window = settings.stream(writer.id()).window.ranges();
    listing.retain(|listed| settings.includes(&listed.id.name) && inventory.is_stale(listed, &window));
    // Frees memory for the checkpoints, which hold the whole inventory.
    listing.shrink_to_fit();
    let is_incremental = writer.configured().sync_mode == SyncMode::Incremental;
    let mut timer = CheckpointTimer::new(CHECKPOINT_ASSETS, CHECKPOINT_INTERVAL);
    while !listing.is_empty() {
        // After a change of scope there is no checkpoint until the end: the old state is needed to delete the
        // old scope's assets.
        if is_incremental && replaced.is_none() && timer.unsaved_records() > 0 && timer.is_due() {
            writer.checkpoint(&inventory)?;
            timer.reset();
        }
        let mut batch: Vec<_> = listing.drain(..BATCH.min(listing.len())).collect();
        listing.shrink_to_fit();
        for listed in &mut batch {
            listed.tag = inventory.tag(&listed.id);
        }
        timer.count(batch.len() as u64);
        let versions: HashMap<_, _> = batch
            .iter()
            .map(|listed| ((&listed.id.kind, &listed.id.path), listed.version))
            .collect();
        let mut changes = Vec::new();
        for asset in assets.describe(&batch).await? {
            if let Some(version) = versions.get(&(&asset.id.kind, &asset.id.path))
                && let Some(change) = inventory.update(&asset, *version)
            {
                changes.push(records.of(asset, change));
            }
        }
        writer.send_json(changes).await?;
    }

    send_deletions(assets, missing, &mut inventory, &records, writer).await?;
    if let Some(replaced) = replaced {
        log::warn!(
            "`scope` has changed, so every asset is created under its new URN and deleted under its old one."
        );
        let records = RecordBuilder {
            scope: replaced.scope.clone(),
            ..records
        };
        for batch in replaced.missing_from::<()>(&[]).chunks(BATCH) {
            writer
                .send_json(batch.iter().map(|id| records.deletion(id)).collect())
                .await?;
        }
    }
    inventory.version = version;
    if is_incremental {
        writer.checkpoint(&inventory)?;
    }
    Ok(())
}

async fn send_deletions<A: Assets>(
    assets: &A,
    missing: Vec<AssetId>,
    inventory: &mut Inventory,
    records: &RecordBuilder,
    writer: &mut StreamWriter<Inventory>,
) -> Result<()> {
    for batch in assets.confirm_gone(missing).await?.chunks(BATCH) {
        let mut deletions = Vec::new();
        for id in batch {
            if inventory.remove(id).is_some() {
                deletions.push(records.deletion(id));
            }
        }
        writer.send_json(deletions).await?;
    }
    Ok(())
}

/// Turns assets into records.
struct RecordBuilder {
    source: &'static str,
    scope: String,
    detected_at: DateTime<Utc>,
}

impl RecordBuilder {
    fn of(&self, mut asset: Asset, change: ChangeType) -> Value {
        let format_time = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Micros, true);
        let urn = self.urn(&asset.id);
        let edges: Vec<_> = asset
            .edges
            .into_iter()
            .map(|edge| self.edge(edge, &urn))
            .collect();
        asset.properties.append(&mut asset.figures);
        let mut record = json!({
            "urn": urn,
            "type": asset.id.kind,
            "name": asset.id.name.name,
            "source": self.source,
            "description": asset.description,
            "properties": null,
            "edges": edges,
            "create_time": asset.create_time.map(format_time),
            "update_time": asset.update_time.map(format_time),
            CHANGE_TYPE: change,
            "_detected_at": format_time(self.detected_at),
            DELETED_AT: (change == ChangeType::Deleted).then(|| format_time(self.detected_at)),
        });
        // Moved in afterwards, because `json!` would copy the properties.
        record["properties"] = Value::Object(asset.properties);
        record
    }

    fn deletion(&self, id: &AssetId) -> Value {
        self.of(Asset::new(id.clone()), ChangeType::Deleted)
    }

    fn edge(&self, edge: Edge, own_urn: &str) -> Value {
        let mut link = if edge.is_inbound {
            json!({"type": edge.kind, "source_urn": self.urn(&edge.other), "target_urn": own_urn})
        } else {
            json!({"type": edge.kind, "target_urn": self.urn(&edge.other)})
        };
        if !edge.properties.is_empty() {
            link["properties"] = Value::Object(edge.properties);
        }
        link
    }

    fn urn(&self, id: &AssetId) -> String {
        if id.kind.is_empty() {
            id.path.clone()
        } else {
            format!("urn:{}:{}:{}:{}", self.source, self.scope, id.kind, id.path)
        }
    }
}
