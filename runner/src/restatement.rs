//! Reads a period again. A restatement neither reads nor moves the saved state, and never overwrites.

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::Value;
use tidemark_protocol::{Error, Result, WriteMode, assets, dates};

use crate::selection::{self, Selected, Selection};
use crate::source::Source;

pub(crate) const START: &str = "start_date";
pub(crate) const END: &str = "end_date";

/// Resolves the date of a flag.
pub(crate) fn date(flag: &str, text: &str, now: DateTime<Utc>) -> Result<DateTime<Utc>> {
    dates::parse(text, now).map_err(|cause| Error::config(format!("{flag}: {cause}.")))
}

pub(crate) fn spell(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// The streams that can be windowed, set to append. The others are skipped, by name.
pub(crate) fn windowed(source: &Source, selection: &Selection) -> Result<Selection> {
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
        log::warn!(
            "Skipping {}, which has no date cursor or `window_column` to apply the dates to.",
            skipped.id
        );
    }
    let mut windowed = selection.only(|stream| can_be_windowed(stream, &source.config));
    windowed.missing.clone_from(&selection.missing);
    for stream in windowed.streams.iter_mut().filter(|stream| stream.overwrites()) {
        log::warn!(
            "These rows of {} are appended, but the next `run` overwrites the stream. To keep them, give it `write: append`.",
            stream.id
        );
        stream.configured.destination_sync_mode = WriteMode::Append;
    }
    if windowed.streams.is_empty() {
        return Err(Error::config(
            "No stream can take the dates. Give one a date `cursor`, or a `window_column` in the source's config.",
        ));
    }
    Ok(windowed)
}

fn can_be_windowed(stream: &Selected, config: &Value) -> bool {
    if !stream.is_incremental() {
        let names = |entry: &Value| {
            entry["name"]
                .as_str()
                .is_some_and(|name| selection::is_named(&stream.id, name.trim()))
        };
        return config["streams"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|entry| names(entry) && entry["window_column"].is_string());
    }
    let [cursor] = stream.configured.cursor() else {
        return false;
    };
    let format = &stream.configured.stream.json_schema["properties"][cursor]["format"];
    stream.id != assets::stream_id() && (format == "date" || format == "date-time")
}

/// The source with one of its dates replaced, for every stream.
pub(crate) fn with_date(mut source: Source, key: &str, time: DateTime<Utc>) -> Source {
    source.config[key] = spell(time).into();
    for entry in stream_entries(&mut source).filter_map(Value::as_object_mut) {
        entry.insert(key.to_owned(), spell(time).into());
    }
    source
}

/// The source from `start` on. An `end_date` of the config stays unless it would leave nothing to read.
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
    stream_entries(&mut source).for_each(drop_early_end);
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
