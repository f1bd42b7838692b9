//! What people see on stderr: bars and tables in a terminal, plain lines in a log.

use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use chrono::{SecondsFormat, Utc};
use comfy_table::{Table, presets};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use log::{Level, LevelFilter, Metadata, Record};
use tidemark_protocol::{Error, Result, lock};

/// Hiding a shorter value would garble messages, and protect nothing.
const MIN_SECRET_BYTES: usize = 4;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Each secret and its placeholder, longest secret first.
static SECRETS: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

struct Logger;

pub(crate) fn install() {
    if log::set_logger(&Logger).is_ok() {
        let level = std::env::var("LOG_LEVEL")
            .ok()
            .and_then(|level| level.parse().ok());
        log::set_max_level(level.unwrap_or(LevelFilter::Info));
    }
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

/// Keeps a value out of the log from now on, even if a connector prints it.
pub(crate) fn hide(secret: &str, placeholder: &str) {
    let mut secrets = lock(&SECRETS);
    // A connector may print a secret line by line, or inside JSON.
    let escaped = serde_json::Value::from(secret).to_string();
    let forms = secret
        .lines()
        .chain([&escaped[1..escaped.len() - 1]])
        .filter(|text| text.len() >= MIN_SECRET_BYTES);
    secrets.extend(forms.map(|text| (text.to_owned(), placeholder.to_owned())));
    secrets.sort_by(|(left, _), (right, _)| right.len().cmp(&left.len()).then(left.cmp(right)));
    secrets.dedup_by(|(left, _), (right, _)| left == right);
}

impl log::Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("tidemark")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let secrets = lock(&SECRETS);
        let mut text = record.args().to_string();
        for (secret, placeholder) in secrets.iter() {
            text = text.replace(secret, placeholder);
        }
        let prefix = match record.level() {
            level if !is_terminal() => {
                format!(
                    "{} {level:5} ",
                    Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true)
                )
            }
            Level::Error => "error: ".to_owned(),
            Level::Warn => "warning: ".to_owned(),
            _ => String::new(),
        };
        show(&format!("{prefix}{text}"));
    }

    fn flush(&self) {}
}

pub(crate) fn is_terminal() -> bool {
    io::stderr().is_terminal()
}

/// Writes a line to stderr, above any bars.
pub(crate) fn show(text: &str) {
    let _ = without_bars(|| writeln!(io::stderr(), "{text}"));
}

/// Writes a line to stderr without waiting for the bars, whose lock a blocked write to stdout holds.
pub(crate) fn show_at_once(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Writes a command's result to stdout.
pub(crate) fn print(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{}", text.trim_end()).map_err(unwritable_stdout)
}

pub(crate) fn unwritable_stdout(error: io::Error) -> Error {
    Error::transient(format!(
        "Cannot write to stdout ({error}). Check its reader or its disk, and run again."
    ))
    .with_cause(error)
}

pub(crate) fn without_bars<T>(write: impl FnOnce() -> T) -> T {
    BARS.suspend(write)
}

/// A bar that counts a stream's records. It is hidden unless stderr is a terminal.
pub(crate) fn bar(label: String) -> ProgressBar {
    let bar = BARS.add(ProgressBar::no_length().with_prefix(label));
    bar.set_style(style("{spinner} {prefix}  {human_pos} records  {elapsed}"));
    if is_terminal() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

pub(crate) fn show_estimate(bar: &ProgressBar, records: u64) {
    bar.set_length(records);
    bar.set_style(style(
        "{prefix}  {bar:24}  {human_pos} of about {human_len} records  {eta} left",
    ));
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are constants")
}

pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_header(header)
        .add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
