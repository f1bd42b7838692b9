//! Joins what the source offers with what the recipe asks for, and with what earlier runs read.

use std::collections::{BTreeMap, HashMap, HashSet};

use tidemark_protocol::{
    Catalog, Error, NamePattern, Result, Stream, StreamId, assets, change_fields, counted,
};

use super::columns::has_change_fields;
use super::configure::{can_continue, configure, requested_mode};
use super::entries::{Entries, Meaning};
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
        let offered: Vec<_> = catalog.streams.iter().map(Stream::id).collect();
        let entries = Entries::new(recipe.streams(), &offered);
        compare::adjust_offers(&mut catalog.streams, &entries, recipe, source, history)?;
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
        let found_no_data = catalog.found_no_data;
        builder.add_offered(catalog.streams, &entries)?;
        builder.report_absent(&entries)?;
        if found_no_data {
            builder.require_earlier_data(&entries)?;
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

    /// Adds the streams that the recipe selects, in the order of its entries.
    fn add_offered(&mut self, streams: Vec<Stream>, entries: &Entries) -> Result<()> {
        let recipe = self.recipe;
        let mut unused: Vec<_> = streams.into_iter().map(Some).collect();
        let places: HashMap<_, _> = self.offered.iter().cloned().zip(0..).collect();
        for (index, (_, meaning)) in entries.list.iter().enumerate() {
            let id = match meaning {
                Meaning::Stream(id) => id,
                Meaning::Glob(glob) => {
                    self.add_matching(&mut unused, glob, index, entries);
                    continue;
                }
                Meaning::Nothing(_) => continue,
            };
            let error_at = |message| recipe.stream_error(index, None, message);
            if self.takes_only_assets() && *id != assets::stream_id() {
                return Err(error_at(format!(
                    "Compass takes only `_assets`. Add another sink for {id}, or remove it."
                )));
            }
            let Some(stream) = unused[places[id]].take() else {
                return Err(error_at(format!("{id} is listed twice. Remove one of the two.")));
            };
            let entry = entries.of(&stream, self.history).unwrap_or_default();
            self.add(stream, &entry, |field, message| {
                recipe.stream_error(index, field, message)
            })?;
        }
        Ok(())
    }

    /// Adds the streams that a glob matches and no entry names. One that its keys do not fit, such as a new table
    /// that lacks the cursor, fails alone.
    fn add_matching(
        &mut self,
        unused: &mut [Option<Stream>],
        glob: &NamePattern,
        index: usize,
        entries: &Entries,
    ) {
        let recipe = self.recipe;
        if !self.offered.iter().any(|id| glob.matches(id)) && !recipe.streams().is_empty() {
            log::warn!("The glob `{glob}` under `streams` matches no stream. Globs are case-sensitive.");
        }
        let only_assets = self.takes_only_assets();
        let is_wanted = |stream: &mut Stream| {
            let id = stream.id();
            glob.matches(&id) && entries.naming(&id).is_none() && (!only_assets || id == assets::stream_id())
        };
        let mut left_out = BTreeMap::<String, Vec<StreamId>>::new();
        for stream in unused.iter_mut().filter_map(|stream| stream.take_if(is_wanted)) {
            let id = stream.id();
            let Some(entry) = entries.of(&stream, self.history) else {
                let reason = entries.why_left_out(&stream, self.history).unwrap_or_default();
                left_out.entry(reason).or_default().push(id);
                continue;
            };
            let error_at = |field: Option<&str>, message| match recipe.streams() {
                [] => recipe.error_at("source", message),
                _ => recipe.stream_error(index, field, message),
            };
            if let Err(error) = self.add(stream, &entry, error_at) {
                self.failures.push((Some(id), error));
            }
        }
        for (reason, ids) in left_out {
            let more = if ids.len() > 1 {
                format!(", with {}", counted(ids.len() as u64 - 1, "other stream"))
            } else {
                String::new()
            };
            // Once a recipe has run, that is no news.
            let level = if self.history.streams.is_empty() {
                log::Level::Info
            } else {
                log::Level::Debug
            };
            log::log!(level, "Stream {} is left out{more}: {reason}", ids[0]);
        }
    }

    /// Deals with the streams that the source does not offer. One that the recipe names is an error. One that a
    /// glob matched in earlier runs is gone, unless it lacks only a privilege.
    fn report_absent(&mut self, entries: &Entries) -> Result<()> {
        let history = self.history;
        let mut absent = Vec::new();
        for (index, (entry, meaning)) in entries.list.iter().enumerate() {
            if let Meaning::Nothing(cause) = meaning {
                let known = history.streams.keys().find(|id| is_named(id, &entry.name));
                absent.push((known, Some(self.recipe.stream_error(index, None, cause.clone()))));
            }
        }
        let offered: HashSet<_> = self.offered.iter().collect();
        for known in history
            .streams
            .values()
            .filter(|known| !known.is_gone && !self.takes_only_assets())
        {
            let id = &known.stream;
            let is_listed = absent.iter().any(|(listed, _)| *listed == Some(id));
            if !offered.contains(id) && !is_listed && entries.matching(id).next().is_some() {
                absent.push((Some(id), None));
            }
        }
        let mut denied = self.denied(&absent.iter().filter_map(|(id, _)| *id).collect::<Vec<_>>())?;
        for (id, error) in absent {
            match id.and_then(|id| denied.remove(id)).or(error) {
                Some(error) => self.failures.push((id.cloned(), error)),
                None => self.selection.gone.extend(id.cloned()),
            }
        }
        Ok(())
    }

    /// For a source that offers no data: fails a recipe of globs, unless the last table was dropped.
    fn require_earlier_data(&self, entries: &Entries) -> Result<()> {
        let has_only_globs = entries
            .list
            .iter()
            .all(|(_, meaning)| matches!(meaning, Meaning::Glob(_)));
        let had_data = self.history.streams.keys().any(|id| *id != assets::stream_id());
        let is_filtered = ["include", "exclude"]
            .iter()
            .any(|key| !self.source.config[key].is_null());
        if has_only_globs
            && !self.takes_only_assets()
            && self.failures.is_empty()
            && (is_filtered || !had_data)
        {
            return Err(self.recipe.error_at("source", NO_DATA));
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
        if let Some(error) = stream
            .problem_as_error()
            .or_else(|| can_continue(&stream, entry, known).err())
        {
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
            period: None,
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
        let errors = self.failures.iter().map(|(_, error)| error.clone()).collect();
        let stalled = self
            .failures
            .into_iter()
            .filter_map(|(id, error)| Some((id?, error)));
        let selection = Selection {
            errors,
            stalled: stalled.collect(),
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
