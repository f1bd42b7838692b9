//! Bars and tables for a terminal, and the writing of lines to stdout and stderr.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::Duration;

use comfy_table::{Table, presets};
use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressStyle};
use tidemark_protocol::{Error, Result};

use super::logger;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Whether a person is watching stderr.
pub(crate) fn is_terminal() -> bool {
    io::stderr().is_terminal() && !logger::is_json()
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
    if !is_terminal() {
        return ProgressBar::hidden();
    }
    let bar = BARS.add(ProgressBar::no_length().with_prefix(label));
    bar.set_style(style("{spinner} {prefix}  {human_pos} records  {elapsed}"));
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

pub(crate) fn remove_bar(bar: &ProgressBar) {
    bar.finish_and_clear();
    BARS.remove(bar);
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

/// A name from a source, with no character that a terminal would act on.
pub(crate) fn printable(name: &impl std::fmt::Display) -> String {
    name.to_string().replace(char::is_control, "?")
}

/// A table's cell, in which a zero would only be noise.
pub(crate) fn count_or_blank(count: u64) -> String {
    if count == 0 {
        String::new()
    } else {
        HumanCount(count).to_string()
    }
}
