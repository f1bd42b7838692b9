//! Reads a period again. A restatement neither reads nor moves the saved state, and never overwrites.

use chrono::{DateTime, SecondsFormat, Utc};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidemark_protocol::{
    Error, Result, Settings, WriteMode, assets, dates, fold_word, json, shared_settings,
};

use super::Source;
use super::selection::{self, SelectedStream, Selection};
use crate::common::console;
use crate::recipe::Recipe;
use crate::state::{Checkpoint, History};

pub(crate) const START: &str = "start_date";
pub(crate) const END: &str = "end_date";

/// The key of a SQL source's `streams` that says which column the dates apply to.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct WindowOptions {
    pub(crate) window_column: Option<String>,
}

/// The dates in the config of one of Tidemark's sources.
pub(crate) fn settings_of(source: &Source) -> Result<Settings> {
    console::quietly(|| shared_settings::<WindowOptions>(source.config.clone()))
}

/// Parses the value of a flag such as `--from`.
pub(crate) fn parse_date(flag: &str, text: &str, now: DateTime<Utc>) -> Result<DateTime<Utc>> {
    dates::parse(text, now).map_err(|cause| Error::config(format!("{flag}: {cause}.")))
}

pub(crate) fn format_time(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// The selected streams that a date window applies to, set to append. Each of the others is skipped with a
/// warning.
pub(crate) fn select(recipe: &Recipe, source: &Source, only: &[String]) -> Result<Selection> {
    // A restatement does not depend on the state, so it also works if the store cannot be read.
    let checkpoint = Checkpoint::load(recipe).unwrap_or_default();
    let mut selection = Selection::new(recipe, source, only, &History::cursors_of(&checkpoint))?;
    selection.attach(recipe, &checkpoint);
    // A source that does not know the keys would send everything, once for every window.
    let keys = &source.spec()?["properties"];
    if keys[START].is_null() || keys[END].is_null() {
        let label = &source.program.label;
        return Err(Error::config(format!(
            "{label} takes no `{START}` and `{END}`, so it cannot restate a period. Use `run --full`."
        )));
    }
    for skipped in selection
        .streams
        .iter()
        .filter(|stream| !can_be_windowed(stream, &source.config))
    {
        let id = &skipped.id;
        if skipped.configured.is_compared() {
            log::warn!(
                "Skipping {id}, which is compared: each run sends all that has changed in it, of any date. To \
                 restate it, give it a date `cursor`."
            );
        } else {
            log::warn!("Skipping {id}, which has no date cursor or `window_column` to apply the dates to.");
        }
    }
    let mut windowed = selection.only(|stream| can_be_windowed(stream, &source.config));
    windowed.errors.clone_from(&selection.errors);
    for stream in &mut windowed.streams {
        stream.is_restated = true;
    }
    for stream in windowed.streams.iter_mut().filter(|stream| stream.overwrites()) {
        log::warn!(
            "These rows of {} are appended, but the next `run` overwrites the stream. To keep them, give it `write: append`.",
            stream.id
        );
        stream.configured.destination_sync_mode = WriteMode::Append;
    }
    if windowed.streams.is_empty() {
        return Err(Error::config(
            "No stream can take the dates. Give one a date `cursor`, or give a full refresh a `window_column` in the source's config.",
        ));
    }
    Ok(windowed)
}

fn can_be_windowed(stream: &SelectedStream, config: &Value) -> bool {
    if !stream.is_incremental() {
        let is_this_stream = |entry: &Value| {
            entry["name"]
                .as_str()
                .is_some_and(|name| selection::is_named(&stream.id, name.trim()))
        };
        return json::items(&config["streams"])
            .any(|entry| is_this_stream(entry) && entry["window_column"].is_string());
    }
    let [cursor] = stream.configured.cursor() else {
        return false;
    };
    let format = &stream.configured.stream.json_schema["properties"][cursor]["format"];
    stream.id != assets::stream_id() && (format == "date" || format == "date-time")
}

/// The source with one of its dates replaced, for every stream.
pub(crate) fn with_date(mut source: Source, key: &str, time: DateTime<Utc>) -> Source {
    source.config[key] = format_time(time).into();
    for entry in stream_entries(&mut source).filter_map(Value::as_object_mut) {
        entry.insert(key.to_owned(), format_time(time).into());
    }
    source
}

/// The source set to read from `start` on. An `end_date` in the config stays, unless it would leave nothing
/// to read.
pub(crate) fn from_date(source: Source, start: DateTime<Utc>) -> Source {
    let mut source = with_date(source, START, start);
    let drop_early_end = |settings: &mut Value| {
        let end = settings[END]
            .as_str()
            .and_then(|end| dates::parse(end, Utc::now()).ok());
        if end.is_some_and(|end| end <= start) {
            settings[END] = Value::Null;
        }
    };
    drop_early_end(&mut source.config);
    for entry in stream_entries(&mut source) {
        drop_early_end(entry);
    }
    source
}

/// The source set to read rows of every date.
pub(crate) fn without_dates(mut source: Source) -> Source {
    let remove_dates = |settings: &mut Value| {
        if let Some(keys) = settings.as_object_mut() {
            keys.retain(|key, _| ![START, END].contains(&fold_word(key).as_str()));
        }
    };
    remove_dates(&mut source.config);
    stream_entries(&mut source).for_each(remove_dates);
    source
}

fn stream_entries(source: &mut Source) -> impl Iterator<Item = &mut Value> {
    source
        .config
        .get_mut("streams")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}
