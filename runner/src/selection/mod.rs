//! The streams of a run: what the source offers today, configured as the recipe asks.

mod builder;
mod configure;

use std::sync::atomic::{AtomicI64, Ordering};

use chrono::Utc;
use serde_json::{Value, json};
use tidemark_protocol::{ConfiguredStream, Error, StreamId, SyncMode, WriteMode, closest_match};

pub(crate) const NO_DATA: &str = "The source offers no stream of data. Check its `include`, `exclude` and privileges. To \
                                  read only what describes the source, list `_assets` under the recipe's `streams`.";

#[derive(Clone)]
pub(crate) struct Selected {
    pub(crate) id: StreamId,
    pub(crate) configured: ConfiguredStream,
    /// Marks the records of one overwrite apart from those it replaces.
    pub(crate) generation: i64,
    /// Whether the recipe names or implies its mode.
    pub(crate) is_mode_requested: bool,
    /// The fields that are offered today, if the source is one of Tidemark's.
    pub(crate) fields: Vec<String>,
    /// Fields that earlier runs read, and that are no longer offered.
    pub(crate) lost_fields: Vec<String>,
}

impl Selected {
    pub(crate) fn overwrites(&self) -> bool {
        self.configured.destination_sync_mode == WriteMode::Overwrite
    }

    pub(crate) fn is_incremental(&self) -> bool {
        self.configured.sync_mode == SyncMode::Incremental
    }
}

#[derive(Clone, Default)]
pub(crate) struct Selection {
    pub(crate) streams: Vec<Selected>,
    /// Why streams that the run should read cannot be read. They fail the run, but not the other streams.
    pub(crate) missing: Vec<Error>,
    /// Those of them that earlier runs read.
    pub(crate) stalled: Vec<StreamId>,
    /// Streams that earlier runs read by default, and that the source has dropped since.
    pub(crate) gone: Vec<StreamId>,
    /// Whether `--stream` leaves some of the recipe's streams out.
    pub(crate) is_partial: bool,
}

/// Whether a name, as people write it, means this stream.
pub(crate) fn is_named(id: &StreamId, name: &str) -> bool {
    id.name == name || is_qualified_name(id, name)
}

fn is_qualified_name(id: &StreamId, name: &str) -> bool {
    let unqualified = id.namespace.as_ref().map_or(Some(name), |namespace| {
        name.strip_prefix(namespace)?.strip_prefix('.')
    });
    unqualified == Some(&id.name)
}

/// The one stream that a name means, or why there is none.
pub(crate) fn find<'a>(ids: &'a [StreamId], name: &str) -> Result<&'a StreamId, String> {
    // A table's name may itself start or end with a space.
    let name = if ids.iter().any(|id| is_named(id, name)) {
        name
    } else {
        name.trim()
    };
    if let Some(id) = ids.iter().find(|id| is_qualified_name(id, name)) {
        return Ok(id);
    }
    let qualified = || ids.iter().map(StreamId::to_string).collect::<Vec<_>>();
    match ids
        .iter()
        .filter(|id| id.name == name)
        .collect::<Vec<_>>()
        .as_slice()
    {
        [only] => Ok(only),
        [first, second, ..] => Err(format!(
            "`{name}` could be {first} or {second}. Write the whole name."
        )),
        [] => Err(
            match closest_match(name, qualified().iter().map(String::as_str)) {
                Some(known) => format!("there is no stream `{name}`. Did you mean `{known}`?"),
                None => format!("there is no stream `{name}`, nor any other."),
            },
        ),
    }
}

impl Selection {
    /// The same streams, less those that fail a test.
    pub(crate) fn only(&self, is_kept: impl Fn(&Selected) -> bool) -> Self {
        let generation = new_generation();
        let kept = self.streams.iter().filter(|stream| is_kept(stream));
        Self {
            streams: kept
                .map(|stream| Selected {
                    generation,
                    ..stream.clone()
                })
                .collect(),
            ..Self::default()
        }
    }

    /// The configured catalog for the source. It still asks for the lost fields, since only the source can tell a
    /// dropped column, which it leaves out, from one that the login may no longer read, which fails the stream.
    pub(crate) fn source_catalog(&self) -> Value {
        let mut catalog = self.catalog();
        for (place, stream) in self.streams.iter().enumerate() {
            for name in &stream.lost_fields {
                catalog["streams"][place]["stream"]["json_schema"]["properties"][name] = json!({});
            }
        }
        catalog
    }

    /// The configured catalog.
    pub(crate) fn catalog(&self) -> Value {
        let entry = |stream: &Selected| {
            let mut entry = json!(stream.configured);
            let generation = if stream.overwrites() { stream.generation } else { 0 };
            entry["generation_id"] = json!(generation);
            entry["minimum_generation_id"] = json!(generation);
            entry["sync_id"] = json!(stream.generation);
            entry
        };
        json!({"streams": self.streams.iter().map(entry).collect::<Vec<_>>()})
    }
}

/// A number that rises from run to run, and that no two runs of this process share.
fn new_generation() -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    LAST.fetch_max(Utc::now().timestamp_micros(), Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed)
}
