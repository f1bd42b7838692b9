//! The streams of a run: what the source offers today, configured as the recipe asks.

mod builder;
mod columns;
mod compare;
mod configure;
mod entries;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::atomic::{AtomicI64, Ordering};

use chrono::Utc;
use serde_json::{Value, json};
use tidemark_protocol::{ConfiguredStream, Error, StreamId, SyncMode, WriteMode, closest_match};

use super::restatement::Period;
use crate::recipe::Recipe;
use crate::sinks;
use crate::state::{Checkpoint, History};

pub(crate) const NO_DATA: &str = "The source offers no stream of data. Check its `include`, `exclude` and privileges. To \
                                  read only what describes the source, list `_assets` under the recipe's `streams`.";

#[derive(Clone)]
pub(crate) struct SelectedStream {
    pub(crate) id: StreamId,
    pub(crate) configured: ConfiguredStream,
    /// Tells the records of one overwrite from those that it replaces.
    pub(crate) generation: i64,
    /// Whether the recipe names or implies the stream's mode.
    pub(crate) is_mode_requested: bool,
    /// The fields that the source offers now, if it is one of Tidemark's.
    pub(crate) fields: Vec<String>,
    /// Fields that earlier runs read, and that are no longer offered.
    pub(crate) lost_fields: Vec<String>,
    /// Whether the records' change fields are the source's own, and so may mark a deletion.
    pub(crate) has_change_fields: bool,
    /// Whether this run reads the stream from its start and replaces its copy, for `run --overwrite`.
    pub(crate) is_rebuilt: bool,
    /// Whether this run sends a period again, whose rows may be older than those of the copy.
    pub(crate) is_restated: bool,
    /// Set if this run sends all the rows of a period, which replace those that the copy has in it.
    pub(crate) period: Option<Period>,
    /// The sinks that must already hold earlier records, because the saved state covers some.
    pub(crate) filled_sinks: Vec<String>,
    /// The sinks that had the stream's records, and then sat out a run.
    pub(crate) stale_sinks: Vec<String>,
    /// The generation of the stream's latest `run --overwrite`, which may be this run.
    pub(crate) last_rebuild: Option<i64>,
}

impl SelectedStream {
    /// Whether this run's records replace the earlier ones.
    pub(crate) fn overwrites(&self) -> bool {
        self.is_rebuilt || self.is_always_overwritten()
    }

    pub(crate) fn is_always_overwritten(&self) -> bool {
        self.configured.destination_sync_mode == WriteMode::Overwrite
    }

    pub(crate) fn is_incremental(&self) -> bool {
        self.configured.sync_mode == SyncMode::Incremental
    }
}

#[derive(Clone, Default)]
pub(crate) struct Selection {
    pub(crate) streams: Vec<SelectedStream>,
    /// One error for each stream that the run should read and cannot. They fail the run, but not the other
    /// streams.
    pub(crate) errors: Vec<Error>,
    /// Those of the errors whose stream is known, each with that stream.
    pub(crate) stalled: Vec<(StreamId, Error)>,
    /// Streams that earlier runs read by default, and that the source has dropped since.
    pub(crate) gone: Vec<StreamId>,
    /// Whether some of the recipe's streams are left out, as by `--stream`.
    pub(crate) is_partial: bool,
    /// Whether the source is one of Tidemark's, which are known by their `_assets` stream.
    pub(crate) is_tidemark_source: bool,
    /// Whether the source's config takes `row_index_url`.
    pub(crate) keeps_row_index: bool,
    /// The name of one of Tidemark's sources, such as `postgres`.
    pub(crate) source_name: Option<String>,
    /// The [id](Checkpoint::id) of the recipe's checkpoint, if it has one.
    pub(crate) state_id: Option<String>,
}

/// Whether a name, as people write it, means this stream.
pub(crate) fn is_named(id: &StreamId, name: &str) -> bool {
    id.name == name || is_qualified_name(id, name)
}

fn is_qualified_name(id: &StreamId, name: &str) -> bool {
    match &id.namespace {
        Some(namespace) => {
            name.strip_prefix(namespace)
                .and_then(|rest| rest.strip_prefix('.'))
                == Some(&id.name)
        }
        None => name == id.name,
    }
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
    let same_name: Vec<_> = ids.iter().filter(|id| id.name == name).collect();
    match same_name[..] {
        [only] => return Ok(only),
        [first, second, ..] => {
            return Err(format!(
                "`{name}` could be {first} or {second}. Write the whole name."
            ));
        }
        [] => {}
    }
    // A long namespace would make every name look close, so the names are compared without it.
    let short_name = name.rsplit('.').next().unwrap_or_default();
    let closest = closest_match(short_name, ids.iter().map(|id| id.name.as_str()));
    match ids.iter().find(|id| Some(id.name.as_str()) == closest) {
        Some(known) => Err(format!("there is no stream `{name}`. Did you mean `{known}`?")),
        None => Err(format!(
            "there is no stream `{name}`. Fix the name, or remove it."
        )),
    }
}

impl Selection {
    pub(crate) fn ids(&self) -> impl Iterator<Item = &StreamId> {
        self.streams.iter().map(|stream| &stream.id)
    }

    /// Whether a stream's records have change fields that a full refresh of it lacks.
    pub(crate) fn adds_change_fields(&self, stream: &SelectedStream) -> bool {
        self.is_tidemark_source
            && stream.id != tidemark_protocol::assets::stream_id()
            && stream.is_incremental()
            && stream.has_change_fields
            && matches!(stream.configured.cursor(), [cursor] if tidemark_protocol::change_fields::contains(cursor))
    }

    /// Whether one of Tidemark's sources reads a stream by change data capture.
    pub(crate) fn follows_log(&self, stream: &SelectedStream) -> bool {
        self.adds_change_fields(stream) && !stream.configured.is_compared()
    }

    /// The streams that pass a test, with a new generation.
    pub(crate) fn only(&self, is_kept: impl Fn(&SelectedStream) -> bool) -> Self {
        let generation = new_generation();
        let kept = self.streams.iter().filter(|stream| is_kept(stream));
        Self {
            streams: kept
                .map(|stream| SelectedStream {
                    generation,
                    ..stream.clone()
                })
                .collect(),
            is_tidemark_source: self.is_tidemark_source,
            source_name: self.source_name.clone(),
            state_id: self.state_id.clone(),
            is_partial: true,
            ..Self::default()
        }
    }

    /// Tells the sinks what a checkpoint expects of them.
    pub(crate) fn attach(&mut self, recipe: &Recipe, checkpoint: &Checkpoint) {
        self.state_id.clone_from(&checkpoint.id);
        let history = History::of(checkpoint);
        for stream in &mut self.streams {
            let id = &stream.id;
            stream.last_rebuild = if stream.is_rebuilt {
                Some(stream.generation)
            } else {
                checkpoint.last_rebuilds.get(&id.to_string()).copied()
            };
            stream.stale_sinks = checkpoint
                .stale_sinks
                .get(&id.to_string())
                .cloned()
                .unwrap_or_default();
            if checkpoint.state.has_position(id) && !checkpoint.overwrites.contains_key(&id.to_string()) {
                stream.filled_sinks = match history.filled_sinks(id) {
                    Some(filled) => filled.to_vec(),
                    None => sinks::copies_of(recipe, id),
                };
            }
        }
    }

    /// The configured catalog for the source. It still asks for the lost fields, because only the source can
    /// tell a dropped column from one that the login may no longer read. It leaves out the first, and fails
    /// the stream for the second.
    pub(crate) fn source_catalog(&self) -> Value {
        let mut catalog = self.catalog();
        for (index, stream) in self.streams.iter().enumerate() {
            if stream.period.as_ref().is_some_and(|period| !period.uses_state) {
                catalog["streams"][index]["sync_mode"] = json!(SyncMode::FullRefresh);
            }
            for name in &stream.lost_fields {
                catalog["streams"][index]["stream"]["json_schema"]["properties"][name] = json!({});
            }
        }
        catalog
    }

    /// The configured catalog, as a destination gets it.
    pub(crate) fn catalog(&self) -> Value {
        let entry = |stream: &SelectedStream| {
            let mut entry = json!(stream.configured);
            let generation = if stream.is_always_overwritten() {
                stream.generation
            } else {
                0
            };
            entry["generation_id"] = json!(generation);
            entry["minimum_generation_id"] = json!(generation);
            entry["sync_id"] = json!(stream.generation);
            entry
        };
        json!({"streams": self.streams.iter().map(entry).collect::<Vec<_>>()})
    }
}

/// A number that rises from run to run. No two transfers of this process share one.
fn new_generation() -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    LAST.fetch_max(Utc::now().timestamp_micros(), Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed)
}
