//! Picks the streams of a restatement or a backfill, and sets the source's dates for it.

use chrono::{DateTime, SecondsFormat, Utc};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidemark_protocol::{
    Error, Result, Settings, Window, WriteMode, assets, dates, fold_word, shared_settings,
};

use super::Source;
use super::selection::{SelectedStream, Selection};
use crate::common::errors::combine;
use crate::common::logger;
use crate::recipe::Recipe;
use crate::state::{Checkpoint, History};

pub(crate) const START: &str = "start_date";
pub(crate) const END: &str = "end_date";

/// The key of a SQL source's `streams` that says which column the dates apply to.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct WindowOptions {
    pub(crate) window_column: Option<String>,
}

/// The rows whose `window_column` is within some dates.
#[derive(Clone)]
pub(crate) struct Period {
    pub(crate) column: String,
    pub(crate) dates: Window,
    /// Whether the stream is read from its saved state, and not as a full refresh of the period.
    pub(crate) uses_state: bool,
    /// Whether an ordinary run overwrites the stream.
    pub(crate) is_usually_overwritten: bool,
}

/// What the dates are applied for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A stream with a `window_column` has its period replaced.
    Restatement,
    /// Windows are read side by side, and only add rows. The last step needs a date cursor.
    Backfill,
}

/// The dates in the config of one of Tidemark's sources.
pub(crate) fn settings_of(source: &Source) -> Result<Settings> {
    logger::quietly(|| shared_settings::<WindowOptions>(source.config.clone()))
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
pub(crate) fn select(
    recipe: &Recipe,
    source: &Source,
    only: &[String],
    purpose: Purpose,
) -> Result<Selection> {
    // Most streams do not depend on the state, so they can be read even if the store cannot.
    let checkpoint = Checkpoint::load(recipe).unwrap_or_default();
    let mut selection = Selection::new(recipe, source, only, &History::choices_of(&checkpoint))?;
    selection.attach(recipe, &checkpoint);
    // A source that does not know the keys would send everything, once for every window.
    let keys = &source.spec()?["properties"];
    if keys[START].is_null() || keys[END].is_null() {
        let label = &source.program.label;
        return Err(Error::config(format!(
            "{label} takes no `{START}` and `{END}`, so it cannot restate a period. Use `run --full`."
        )));
    }
    let settings = selection
        .is_tidemark_source
        .then(|| settings_of(source))
        .transpose()?;
    let mut windowed = selection.only(|_| true);
    windowed.errors.clone_from(&selection.errors);
    for mut stream in std::mem::take(&mut windowed.streams) {
        let mut period = None;
        if let Some(settings) = settings.as_ref().map(|settings| settings.stream(&stream.id))
            && let Some(column) = settings.options::<WindowOptions>()?.window_column
            && stream.id != assets::stream_id()
        {
            period = Some(Period {
                column,
                dates: settings.window,
                uses_state: false,
                is_usually_overwritten: stream.overwrites(),
            });
        }
        if let Some(reason) = why_skipped(&stream, period.is_some(), purpose) {
            if stream.id != assets::stream_id() {
                log::warn!("Stream {} is skipped: {reason}", stream.id);
            }
            continue;
        }
        stream.period = period.filter(|_| purpose == Purpose::Restatement);
        stream.is_restated = stream.period.is_none();
        if stream.overwrites() {
            log::warn!(
                "Stream {} is overwritten by the next `run`. To keep these rows, give it `write: append`.",
                stream.id
            );
            stream.configured.destination_sync_mode = WriteMode::Append;
        }
        windowed.streams.push(stream);
    }
    if windowed.streams.is_empty() {
        combine(windowed.errors)?;
        return Err(Error::config(
            "No stream can take the dates. Give one a date `cursor`, or name its date column as `window_column`.",
        ));
    }
    Ok(windowed)
}

fn why_skipped(stream: &SelectedStream, has_window_column: bool, purpose: Purpose) -> Option<&'static str> {
    let has_date_cursor = match stream.configured.cursor() {
        [cursor] if stream.is_incremental() && stream.id != assets::stream_id() => {
            let format = &stream.configured.stream.json_schema["properties"][cursor]["format"];
            format == "date" || format == "date-time"
        }
        _ => false,
    };
    if has_date_cursor {
        None
    } else if purpose == Purpose::Backfill && stream.is_incremental() {
        Some("a backfill finds the rows that change meanwhile by a date `cursor`, and it has none.")
    } else if has_window_column {
        None
    } else {
        Some("it has no date cursor or `window_column` to apply the dates to.")
    }
}

/// The source with one of its dates replaced, for every stream.
pub(crate) fn with_date(mut source: Source, key: &str, time: DateTime<Utc>) -> Source {
    source.config[key] = format_time(time).into();
    for entry in stream_entries(&mut source).filter_map(Value::as_object_mut) {
        entry.insert(key.to_owned(), format_time(time).into());
    }
    source
}

/// The source set to read the rows whose cursor is `start` or later. An `end_date` in the config stays, unless
/// it would leave nothing to read.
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
        if let Some(keys) = entry.as_object_mut() {
            keys.retain(|key, _| fold_word(key) != "window_column");
        }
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
