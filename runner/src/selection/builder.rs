//! Joins what the source offers with what the recipe asks for, and with what earlier runs read.

use std::collections::{BTreeMap, HashMap, HashSet};

use tidemark_protocol::{Catalog, Error, Result, Stream, StreamId, assets};

use super::configure::{can_continue, configure, requested_mode};
use super::{NO_DATA, Selected, Selection, find, is_named, new_generation};
use crate::errors::combine;
use crate::history::History;
use crate::recipe::{Recipe, SinkEntry, StreamEntry};
use crate::source::Source;

struct Builder<'a> {
    recipe: &'a Recipe,
    source: &'a Source,
    history: &'a History,
    offered: Vec<StreamId>,
    /// Tidemark's sources are known by `_assets`. Only they can say that a privilege is lacking.
    is_tidemark_source: bool,
    generation: i64,
    selection: Selection,
    /// Streams that cannot be read. One that is listed and was never read has no id.
    failures: Vec<(Option<StreamId>, Error)>,
}

impl Selection {
    /// `only` holds the names given as `--stream`.
    pub(crate) fn new(recipe: &Recipe, source: &Source, only: &[String], history: &History) -> Result<Self> {
        let catalog = source.discover()?;
        let mut builder = Builder {
            recipe,
            source,
            history,
            offered: catalog.streams.iter().map(Stream::id).collect(),
            is_tidemark_source: catalog
                .streams
                .iter()
                .any(|stream| stream.id() == assets::stream_id()),
            generation: new_generation(),
            selection: Self::default(),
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
            .all(|sink| matches!(sink, SinkEntry::Compass { .. }))
    }

    fn add_listed(&mut self, catalog: Catalog) -> Result<()> {
        let recipe = self.recipe;
        let mut unused: HashMap<_, _> = catalog
            .streams
            .into_iter()
            .map(|stream| (stream.id(), stream))
            .collect();
        let mut absent = Vec::new();
        for (place, entry) in recipe.streams().iter().enumerate() {
            let mistake = |message| recipe.stream_mistake(place, None, message);
            let id = match find(&self.offered, &entry.name) {
                Ok(id) => id,
                Err(cause) => {
                    let synced = self.history.streams.keys().find(|id| is_named(id, &entry.name));
                    absent.push((synced, mistake(cause)));
                    continue;
                }
            };
            if self.takes_only_assets() && *id != assets::stream_id() {
                return Err(mistake(format!(
                    "Compass takes only `_assets`. Add another sink for {id}, or remove it."
                )));
            }
            let Some(stream) = unused.remove(id) else {
                return Err(mistake(format!("{id} is listed twice. Remove one of the two.")));
            };
            self.add(stream, entry, |field, message| {
                recipe.stream_mistake(place, field, message)
            })?;
        }
        let mut denied = self.denied(&absent.iter().filter_map(|(id, _)| *id).collect::<Vec<_>>())?;
        for (id, error) in absent {
            self.failures
                .push((id.cloned(), id.and_then(|id| denied.remove(id)).unwrap_or(error)));
        }
        Ok(())
    }

    fn add_defaults(&mut self, catalog: Catalog) -> Result<()> {
        let (recipe, history, only_assets) = (self.recipe, self.history, self.takes_only_assets());
        let mut left_out = BTreeMap::<String, Vec<StreamId>>::new();
        for stream in catalog
            .streams
            .into_iter()
            .filter(|stream| !only_assets || stream.id() == assets::stream_id())
        {
            let was_read = history.streams.contains_key(&stream.id())
                || (history.has_read_partitions && stream.unreadable.is_none());
            match stream.why_not_default().filter(|_| !was_read) {
                Some(reason) => left_out.entry(reason).or_default().push(stream.id()),
                None => self.add(stream, &StreamEntry::default(), |_, message| {
                    recipe.mistake("source", message)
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
        let synced = history
            .streams
            .values()
            .filter(|synced| !synced.is_gone)
            .map(|synced| &synced.stream);
        let absent: Vec<_> = synced.filter(|id| !offered.contains(id)).collect();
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
            return Err(recipe.mistake("source", NO_DATA));
        }
        Ok(())
    }

    fn add(
        &mut self,
        stream: Stream,
        entry: &StreamEntry,
        mistake: impl Fn(Option<&str>, String) -> Error,
    ) -> Result<()> {
        let id = stream.id();
        let synced = self.history.streams.get(&id);
        let properties = stream.json_schema["properties"]
            .as_object()
            .filter(|_| self.is_tidemark_source);
        let fields = properties
            .map(|fields| fields.keys().cloned().collect())
            .unwrap_or_default();
        let is_lost = |name: &&String| properties.is_some_and(|fields| !fields.contains_key(*name));
        let lost_fields = synced
            .iter()
            .flat_map(|synced| &synced.fields)
            .filter(is_lost)
            .cloned()
            .collect();
        match can_continue(&stream, entry, synced) {
            Err(error) => self.failures.push((Some(id), error)),
            Ok(()) => self.selection.streams.push(Selected {
                id,
                configured: configure(stream, entry, synced, mistake)?,
                generation: self.generation,
                is_mode_requested: requested_mode(entry).is_some(),
                fields,
                lost_fields,
            }),
        }
        Ok(())
    }

    /// The errors of those absent streams that lack only a privilege.
    fn denied(&self, absent: &[&StreamId]) -> Result<HashMap<StreamId, Error>> {
        if absent.is_empty() || !self.is_tidemark_source {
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
        let ids: Vec<_> = selection
            .streams
            .iter()
            .map(|stream| stream.id.clone())
            .chain(failed)
            .collect();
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
        let (stalled, missing): (Vec<_>, _) = self.failures.into_iter().unzip();
        let selection = Selection {
            missing,
            stalled: stalled.into_iter().flatten().collect(),
            ..self.selection
        };
        if selection.streams.is_empty() {
            combine(selection.missing)?;
            return Err(self.recipe.mistake(
                "source",
                "the source offers no stream that the sinks take. Run `tidemark check`.",
            ));
        }
        Ok(selection)
    }
}
