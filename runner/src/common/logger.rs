//! The log on stderr: lines for people or JSON for machines, with no secret in either.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use chrono::{SecondsFormat, Utc};
use clap::ValueEnum;
use log::{Level, LevelFilter, Metadata, Record};
use serde_json::{Value, json};
use tidemark_protocol::{SimilarLines, lock};

use super::console;

/// The target of the lines that a connector has logged. It has joined the similar ones itself.
pub(crate) const CONNECTOR: &str = "tidemark-connector";

/// Hiding a shorter value would garble messages, and protect nothing.
const MIN_SECRET_BYTES: usize = 4;

static IS_JSON: AtomicBool = AtomicBool::new(false);
/// Each secret and its placeholder, longest secret first.
static SECRETS: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());
static HELD: Mutex<SimilarLines> = Mutex::new(SimilarLines::new());
/// Set under `run --every`.
static REPEATS: Mutex<Option<Repeats>> = Mutex::new(None);

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub(crate) enum LogFormat {
    /// Lines to read, and in a terminal bars and tables
    #[default]
    Text,
    /// One JSON object for each line
    Json,
}

/// The lines of the last cycle and of this one.
#[derive(Default)]
struct Repeats {
    earlier: HashSet<String>,
    current: HashSet<String>,
}

struct Logger;

pub(crate) fn install(format: LogFormat) {
    IS_JSON.store(format == LogFormat::Json, Ordering::Relaxed);
    if log::set_logger(&Logger).is_ok() {
        let level = std::env::var("LOG_LEVEL")
            .ok()
            .and_then(|level| level.parse().ok());
        log::set_max_level(level.unwrap_or(LevelFilter::Info));
    }
}

pub(crate) fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// Logs only warnings and errors while `work` runs.
pub(crate) fn quietly<T>(work: impl FnOnce() -> T) -> T {
    let level = log::max_level();
    if level == LevelFilter::Info {
        log::set_max_level(LevelFilter::Warn);
    }
    let outcome = work();
    log::set_max_level(level);
    outcome
}

/// Begins a cycle of `run --every`. Unless `repeats_lines` is set, a line that the last cycle had too is left out.
pub(crate) fn begin_cycle(repeats_lines: bool) {
    let mut repeats = lock(&REPEATS);
    let last = repeats.take().filter(|_| !repeats_lines).unwrap_or_default();
    *repeats = Some(Repeats {
        earlier: last.current,
        current: HashSet::new(),
    });
}

/// Keeps a value out of the log from now on, even if a connector prints it.
pub(crate) fn hide(secret: &str, placeholder: &str) {
    let mut secrets = lock(&SECRETS);
    // A connector may print a secret line by line, or inside JSON.
    let escaped = Value::from(secret).to_string();
    let forms = secret
        .lines()
        .chain([&escaped[1..escaped.len() - 1]])
        .filter(|text| text.len() >= MIN_SECRET_BYTES);
    secrets.extend(forms.map(|text| (text.to_owned(), placeholder.to_owned())));
    secrets.sort_by(|(left, _), (right, _)| right.len().cmp(&left.len()).then(left.cmp(right)));
    secrets.dedup_by(|(left, _), (right, _)| left == right);
}

/// The text with a placeholder for each value that was [hidden](hide).
pub(crate) fn without_secrets(text: &str) -> String {
    let mut text = text.to_owned();
    for (secret, placeholder) in lock(&SECRETS).iter() {
        text = text.replace(secret, placeholder);
    }
    text
}

/// Logs a result. As JSON, the line also has the keys of the object `fields`.
pub(crate) fn report(text: &str, fields: &Value) {
    log::logger().flush();
    if log::log_enabled!(Level::Info) {
        console::show(&format_line(Level::Info, text, fields));
    }
}

pub(super) fn format_line(level: Level, text: &str, fields: &Value) -> String {
    let text = without_secrets(text);
    let now = Utc::now();
    if is_json() {
        let time = now.to_rfc3339_opts(SecondsFormat::Millis, true);
        let mut line = json!({"time": time, "level": level.as_str().to_lowercase(), "message": text});
        for (key, value) in fields.as_object().into_iter().flatten() {
            line[key] = value.clone();
        }
        return line.to_string();
    }
    match level {
        _ if !console::is_terminal() => format!(
            "{} {level:5} {text}",
            now.to_rfc3339_opts(SecondsFormat::Secs, true)
        ),
        Level::Error => format!("error: {text}"),
        Level::Warn => format!("warning: {text}"),
        _ => text,
    }
}

fn print(level: Level, text: &str) {
    if let Some(repeats) = &mut *lock(&REPEATS) {
        repeats.current.insert(text.to_owned());
        if repeats.earlier.contains(text) {
            return;
        }
    }
    console::show(&format_line(level, text, &Value::Null));
}

impl log::Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("tidemark")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let text = record.args().to_string();
        if record.target() == CONNECTOR || !lock(&HELD).hold(record.level(), &text) {
            self.flush();
            print(record.level(), &text);
        }
    }

    fn flush(&self) {
        let held = lock(&HELD).take_all();
        for (level, text) in held {
            print(level, &text);
        }
    }
}
