//! The assets that were reported, and the rules for what has changed since.
//!
//! An entry is written only after its asset was described, and reported if it had changed. An entry is
//! removed only when the deletion is reported. So an asset that is skipped because of a window, a filter or
//! an error keeps its old entry, and the first run that reaches it reports the change.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{Asset, AssetId, Listed};
use crate::ChangeType;
use crate::StreamId;
use crate::cursor::{Cursor, Ranges};
use crate::state::{compress, decompress};

/// The content hash of an asset that is to be sent again.
const FORGOTTEN: u64 = 0;

/// The state of the `_assets` stream.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Inventory {
    /// The scope in the URNs that were reported.
    pub(super) scope: String,
    /// The source's version and the filters at the last complete read. While both stay the same, nothing is
    /// listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) version: Option<String>,
    /// Set by the runner for `run --full`: every asset is to be sent again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    resend: bool,
    entries: Entries,
}

/// Keyed by an asset's type and path.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "String")]
struct Entries(BTreeMap<(String, String), Entry>);

#[derive(Debug)]
struct Entry {
    name: StreamId,
    version: Option<u64>,
    content: u64,
    tag: Option<String>,
}

fn key(id: &AssetId) -> (String, String) {
    (id.kind.clone(), id.path.clone())
}

impl Inventory {
    pub(super) fn new(scope: String) -> Self {
        Self {
            scope,
            version: None,
            resend: false,
            entries: Entries::default(),
        }
    }

    /// Starts a resend if the state asks for one, and returns whether it did. The entries lose their hashes
    /// but stay in the inventory, so that deletions are still found.
    pub(super) fn begin_resend(&mut self) -> bool {
        if self.resend {
            self.version = None;
            for entry in self.entries.0.values_mut() {
                entry.version = None;
                entry.content = FORGOTTEN;
                entry.tag = None;
            }
        }
        std::mem::take(&mut self.resend)
    }

    pub(crate) fn summary(&self) -> String {
        crate::counted(self.entries.0.len() as u64, "asset")
    }

    /// Whether a listed asset must be described to tell if it changed.
    pub(super) fn is_stale<H>(&self, listed: &Listed<H>, window: &Ranges) -> bool {
        if let Some(time) = listed.update_time
            && !window.contains(Some(&Cursor::Time(time)))
        {
            return false;
        }
        match self.entries.0.get(&key(&listed.id)) {
            Some(entry) => entry.version.is_none() || entry.version != listed.version,
            None => true,
        }
    }

    pub(super) fn tag(&self, id: &AssetId) -> Option<String> {
        self.entries.0.get(&key(id))?.tag.clone()
    }

    /// Records a description that was fetched after the listing showed `version`. Returns the change to
    /// report.
    pub(super) fn update(&mut self, asset: &Asset, version: Option<u64>) -> Option<ChangeType> {
        let content = asset.content_hash();
        let entry = Entry {
            name: asset.id.name.clone(),
            version,
            content,
            tag: asset.tag.clone(),
        };
        match self.entries.0.insert(key(&asset.id), entry) {
            None => Some(ChangeType::Created),
            Some(before) if before.content == FORGOTTEN => Some(ChangeType::Created),
            Some(before) => (before.content != content).then_some(ChangeType::Updated),
        }
    }

    /// The known assets that a complete listing lacks.
    pub(super) fn missing_from<H>(&self, listing: &[Listed<H>]) -> Vec<AssetId> {
        let listed: HashSet<_> = listing
            .iter()
            .map(|listed| (&listed.id.kind, &listed.id.path))
            .collect();
        let missing = self
            .entries
            .0
            .iter()
            .filter(|((kind, path), _)| !listed.contains(&(kind, path)));
        missing
            .map(|((kind, path), entry)| AssetId::new(kind, path.clone(), entry.name.clone()))
            .collect()
    }

    pub(super) fn remove(&mut self, id: &AssetId) -> Option<ChangeType> {
        self.entries.0.remove(&key(id)).map(|_| ChangeType::Deleted)
    }
}

/// Type, path, namespace, name, version, content hash and tag.
#[derive(Serialize, Deserialize)]
struct Saved<T>(T, T, Option<T>, T, Option<u64>, u64, Option<T>);

/// Saved as base64 of zlib of a JSON list. Sorted names have much in common, so they take little room.
impl Serialize for Entries {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let saved = self.0.iter().map(|((kind, path), entry)| {
            let StreamId { name, namespace } = &entry.name;
            Saved(
                kind,
                path,
                namespace.as_ref(),
                name,
                entry.version,
                entry.content,
                entry.tag.as_ref(),
            )
        });
        let mut json = Vec::new();
        serde::Serializer::collect_seq(&mut serde_json::Serializer::new(&mut json), saved)
            .map_err(serde::ser::Error::custom)?;
        serializer.serialize_str(&compress(&json))
    }
}

impl TryFrom<String> for Entries {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let json = decompress(&text);
        let saved: Vec<Saved<String>> = json
            .and_then(|json| serde_json::from_slice(&json).ok())
            .ok_or("not a list of assets")?;
        let mut entries = BTreeMap::new();
        for Saved(kind, path, namespace, name, version, content, tag) in saved {
            let name = StreamId { name, namespace };
            entries.insert(
                (kind, path),
                Entry {
                    name,
                    version,
                    content,
                    tag,
                },
            );
        }
        Ok(Self(entries))
    }
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;
    use fastrand::Rng;

    use super::*;
    use crate::cursor::Bound;

    fn id(name: &str) -> AssetId {
        let stream = StreamId {
            name: name.to_owned(),
            namespace: Some("analytics".to_owned()),
        };
        AssetId::new("table", format!("warehouse.analytics.{name}"), stream)
    }

    /// An asset's content, and the time of its last edit or touch.
    type Source = BTreeMap<String, (u32, i64)>;

    /// Syncs into `catalog`, checks each change against it, and counts the changes and descriptions.
    fn sync(
        source: &Source,
        saved: &mut String,
        window: &Ranges,
        catalog: &mut BTreeMap<String, u32>,
    ) -> (usize, usize) {
        let mut inventory: Inventory = serde_json::from_str(saved).unwrap();
        let list = |(name, (content, time)): (&String, &(u32, i64))| Listed {
            update_time: DateTime::from_timestamp(*time, 0),
            ..Listed::new(id(name), *content, time.to_string())
        };
        let listing: Vec<_> = source.iter().map(list).collect();
        let stale: Vec<_> = listing
            .iter()
            .filter(|listed| inventory.is_stale(listed, window))
            .collect();
        let mut changes = 0;
        for listed in &stale {
            let mut asset = Asset::new(listed.id.clone());
            asset.properties.insert("content".into(), listed.handle.into());
            asset.figures.insert("rows".into(), listed.version.into());
            let expected = match catalog.insert(listed.id.name.name.clone(), listed.handle) {
                None => Some(ChangeType::Created),
                Some(before) => (before != listed.handle).then_some(ChangeType::Updated),
            };
            assert_eq!(inventory.update(&asset, listed.version), expected);
            changes += usize::from(expected.is_some());
        }
        for gone in inventory.missing_from(&listing) {
            assert_eq!(inventory.remove(&gone), Some(ChangeType::Deleted));
            assert!(catalog.remove(&gone.name.name).is_some());
            changes += 1;
        }
        *saved = serde_json::to_string(&inventory).unwrap();
        (changes, stale.len())
    }

    #[test]
    fn the_changes_fold_to_the_source_under_any_windows() {
        for seed in 0..40 {
            let mut random = Rng::with_seed(seed);
            let (mut source, mut catalog) = (Source::new(), BTreeMap::new());
            let mut saved = serde_json::to_string(&Inventory::new("test".into())).unwrap();
            for now in 1..80 {
                let name = format!("t{}", random.u8(..10));
                let mut bound = || {
                    Bound::Before(Cursor::Time(
                        DateTime::from_timestamp(random.i64(0..80), 0).unwrap(),
                    ))
                };
                let window = Ranges::between(bound(), bound());
                match random.u8(..6) {
                    0 => drop(source.remove(&name)),
                    1 => drop(sync(&source, &mut saved, &window, &mut catalog)),
                    _ => drop(source.insert(name, (random.u32(..3), now))),
                }
            }
            sync(&source, &mut saved, &Ranges::all(), &mut catalog);
            assert!(
                catalog
                    .iter()
                    .eq(source.iter().map(|(name, (content, _))| (name, content))),
                "seed {seed}"
            );
            assert_eq!(
                sync(&source, &mut saved, &Ranges::all(), &mut catalog),
                (0, 0),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn an_asset_takes_under_sixty_bytes_of_state() {
        let (mut random, mut inventory) = (Rng::with_seed(1), Inventory::new("test".into()));
        for number in 0..10_000 {
            let mut asset = Asset::new(id(&format!(
                "stg_customer_orders_{:08x}_{number}",
                random.u32(..)
            )));
            asset.description = Some(number.to_string());
            inventory.update(&asset, Some(random.u64(..)));
        }
        let size = serde_json::to_string(&inventory).unwrap().len();
        assert!(size < 600_000, "{size} bytes");
    }
}
