//! Joins what the source offers with what the recipe asks for, and with what earlier runs read.

use std::collections::{BTreeMap, HashMap, HashSet};

use tidemark_protocol::{Catalog, Error, Result, Stream, StreamId, assets, change_fields};

use super::columns::has_change_fields;
use super::configure::{can_continue, configure, requested_mode};
use super::{NO_DATA, SelectedStream, Selection, compare, find, is_named, new_generation};
use crate::common::errors::combine;
use crate::recipe::{Recipe, StreamEntry};
use crate::source::Source;
use crate::state::History;

struct Builder<'a> {
    recipe: &'a Recipe,
    source: &'a Source,
    history: &'a History,
    offered: Vec<StreamId>,

    generation: i64,
    selection: Selection,
    /// Streams that cannot be read. A listed stream that no run has read has no id.
    failures: Vec<(Option<StreamId>, Error)>,
}

impl Selection {
    /// `only` holds the names given as `--stream`.
    pub(crate) fn new(recipe: &Recipe, source: &Source, only: &[String], history: &History) -> Result<Self> {
        Self::from_catalog(source.discover()?, recipe, source, only, history)
    }

    pub(super) fn from_catalog(
        mut catalog: Catalog,
        recipe: &Recipe,
        source: &Source,
        only: &[String],
        history: &History,
    ) -> Result<Self> {
        compare::adjust_offers(&mut catalog.streams, recipe, source, history)?;
        let offered: Vec<_> = catalog.streams.iter().map(Stream::id).collect();
        let is_tidemark_source = offered.contains(&assets::stream_id());
        let mut builder = Builder {
            recipe,
            source,
            history,
            offered,
            generation: new_generation(),
            selection: Self {
                is_tidemark_source,
                keeps_row_index: catalog.keeps_row_index,
                source_name: catalog.source_name.clone(),
                ..Self::default()
            },
            failures: Vec::new(),
        };
        if recipe.streams().is_empty() {
            builder.add_defaults(catalog)?;
        } else {
            builder.add_listed(catalog)?;
        }
        if !only.is_empty() {
            builder.keep_only(only)?;
        }
        builder.finish()
    }
}

impl Builder<'_> {
    fn takes_only_assets(&self) -> bool {
        self.recipe
            .sinks()
            .iter()
            .all(|sink| sink.config().takes_only_assets())
    }

    fn add_listed(&mut self, catalog: Catalog) -> Result<()> {
        let recipe = self.recipe;
        let mut unused: HashMap<_, _> = catalog
            .streams
            .into_iter()
            .map(|stream| (stream.id(), stream))
            .collect();
        let mut absent = Vec::new();
        for (index, entry) in recipe.streams().iter().enumerate() {
            let error_at = |message| recipe.stream_error(index, None, message);
            let id = match find(&self.offered, &entry.name) {
                Ok(id) => id,
                Err(cause) => {
                    let known = self.history.streams.keys().find(|id| is_named(id, &entry.name));
                    absent.push((known, error_at(cause)));
                    continue;
                }
            };
            if self.takes_only_assets() && *id != assets::stream_id() {
                return Err(error_at(format!(
                    "Compass takes only `_assets`. Add another sink for {id}, or remove it."
                )));
            }
            let Some(stream) = unused.remove(id) else {
                return Err(error_at(format!("{id} is listed twice. Remove one of the two.")));
            };
            self.add(stream, entry, |field, message| {
                recipe.stream_error(index, field, message)
            })?;
        }
        let mut denied = self.denied(&absent.iter().filter_map(|(id, _)| *id).collect::<Vec<_>>())?;
        for (id, error) in absent {
            let denial = id.and_then(|id| denied.remove(id));
            self.failures.push((id.cloned(), denial.unwrap_or(error)));
        }
        Ok(())
    }

    fn add_defaults(&mut self, catalog: Catalog) -> Result<()> {
        let recipe = self.recipe;
        let history = self.history;
        let only_assets = self.takes_only_assets();
        let mut left_out = BTreeMap::<String, Vec<StreamId>>::new();
        for stream in catalog.streams {
            if only_assets && stream.id() != assets::stream_id() {
                continue;
            }
            let was_read = history.streams.contains_key(&stream.id())
                || (history.has_read_partitions && stream.unreadable.is_none());
            match stream.why_not_default().filter(|_| !was_read) {
                Some(reason) => left_out.entry(reason).or_default().push(stream.id()),
                None => self.add(stream, &StreamEntry::default(), |_, message| {
                    recipe.error_at("source", message)
                })?,
            }
        }
        for (reason, ids) in left_out {
            let more = if ids.len() > 1 {
                format!(", like {} more", ids.len() - 1)
            } else {
                String::new()
            };
            log::info!("Stream {} is left out{more}: {reason}", ids[0]);
        }
        if only_assets {
            return Ok(());
        }
        let offered: HashSet<_> = self.offered.iter().collect();
        let known = history
            .streams
            .values()
            .filter(|known| !known.is_gone)
            .map(|known| &known.stream);
        let absent: Vec<_> = known.filter(|id| !offered.contains(id)).collect();
        let mut denied = self.denied(&absent)?;
        for id in absent {
            match denied.remove(id) {
                Some(error) => self.failures.push((Some(id.clone()), error)),
                None => self.selection.gone.push(id.clone()),
            }
        }
        // A source whose last table was dropped has nothing more to copy, which is no failure.
        let had_data = history.streams.keys().any(|id| *id != assets::stream_id());
        let is_filtered = ["include", "exclude"]
            .iter()
            .any(|key| !self.source.config[key].is_null());
        if catalog.found_no_data && self.failures.is_empty() && (is_filtered || !had_data) {
            return Err(recipe.error_at("source", NO_DATA));
        }
        Ok(())
    }

    fn add(
        &mut self,
        stream: Stream,
        entry: &StreamEntry,
        error_at: impl Fn(Option<&str>, String) -> Error,
    ) -> Result<()> {
        let id = stream.id();
        let known = self.history.streams.get(&id);
        if let Err(error) = can_continue(&stream, entry, known) {
            self.failures.push((Some(id), error));
            return Ok(());
        }
        let mut fields = Vec::new();
        let mut lost_fields = Vec::new();
        if self.selection.is_tidemark_source
            && let Some(offered) = stream.json_schema["properties"].as_object()
        {
            // Compare's fields come and go with the stream's mode, and are no columns that could be lost.
            let is_column = |name: &&String| !stream.can_compare || !change_fields::contains(name);
            fields.extend(offered.keys().filter(is_column).cloned());
            let earlier = known.iter().flat_map(|known| &known.fields);
            lost_fields.extend(
                earlier
                    .filter(is_column)
                    .filter(|name| !offered.contains_key(*name))
                    .cloned(),
            );
        }
        let configured = configure(stream, entry, known, error_at)?;
        let stream = SelectedStream {
            id,
            has_change_fields: has_change_fields(&configured),
            configured,
            generation: self.generation,
            is_mode_requested: requested_mode(entry).is_some(),
            fields,
            lost_fields,
            is_rebuilt: false,
            is_restated: false,
            filled_sinks: Vec::new(),
            stale_sinks: Vec::new(),
            last_rebuild: None,
        };
        if log::log_enabled!(log::Level::Debug) {
            let columns: Vec<_> = stream.columns().iter().map(ToString::to_string).collect();
            log::debug!(
                "Stream {} has the key ({}) and the columns {}",
                stream.id,
                stream.key().join(", "),
                columns.join(", ")
            );
        }
        self.selection.streams.push(stream);
        Ok(())
    }

    /// The errors of the absent streams that lack only a privilege. Only Tidemark's sources can tell.
    fn denied(&self, absent: &[&StreamId]) -> Result<HashMap<StreamId, Error>> {
        if absent.is_empty() || !self.selection.is_tidemark_source {
            return Ok(HashMap::new());
        }
        let errors = self.source.denied(absent)?.into_iter().map(|denied| {
            let error = Error::config(format!(
                "{} Or stop syncing it, with the source's `exclude` or the recipe's `streams`.",
                denied.message
            ));
            let error = error.context(format!("Stream {}", denied.stream));
            (denied.stream, error)
        });
        Ok(errors.collect())
    }

    fn keep_only(&mut self, names: &[String]) -> Result<()> {
        let Self {
            selection, failures, ..
        } = self;
        let failed = failures.iter().filter_map(|(id, _)| id.clone());
        let ids: Vec<_> = selection.ids().cloned().chain(failed).collect();
        let wanted = names
            .iter()
            .map(|name| find(&ids, name))
            .collect::<Result<Vec<_>, _>>();
        let wanted = wanted.map_err(|cause| Error::config(format!("--stream: in this recipe, {cause}")))?;
        let before = selection.streams.len() + failures.len();
        selection.streams.retain(|stream| wanted.contains(&&stream.id));
        failures.retain(|(id, _)| id.as_ref().is_some_and(|id| wanted.contains(&id)));
        selection.is_partial = selection.streams.len() + failures.len() < before;
        Ok(())
    }

    fn finish(self) -> Result<Selection> {
        let (stalled, errors): (Vec<_>, _) = self.failures.into_iter().unzip();
        let selection = Selection {
            errors,
            stalled: stalled.into_iter().flatten().collect(),
            ..self.selection
        };
        if selection.streams.is_empty() {
            combine(selection.errors)?;
            return Err(self.recipe.error_at(
                "source",
                "the source offers no stream that the sinks take. Run `tidemark check`.",
            ));
        }
        Ok(selection)
    }
}
