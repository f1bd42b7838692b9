//! The closing report of a run: the streams that changed or failed, their totals, and a verdict.

use std::time::Duration;

use indicatif::HumanCount;
use serde_json::{Value, json};
use tidemark_protocol::counted;

use super::{Counts, Outcome, StreamOutcome};
use crate::common::{console, logger};

/// More streams of a kind that says little share one line.
const MAX_SINGLE_LINES: usize = 3;

/// One stream, or several that are alike.
struct Line {
    name: String,
    /// Set if the line is about one stream.
    stream: Option<String>,
    counts: Counts,
    took: Duration,
    is_complete: bool,
}

/// `label` starts each line.
pub(crate) fn show(label: &str, outcome: &Outcome) {
    let lines = lines(&outcome.streams);
    if console::is_terminal() && !lines.is_empty() && log::log_enabled!(log::Level::Info) {
        log::logger().flush();
        console::show(&table(label, &lines, outcome));
    } else {
        for line in &lines {
            let Line {
                name, counts, took, ..
            } = line;
            let result = completeness(line.is_complete);
            let records = counted(counts.records, "record");
            let text = format!(
                "{label}: {name}: {records} in {}, {result}{}",
                seconds(*took),
                changes(counts)
            );
            let mut fields = fields("stream", label, counts, *took, result);
            fields["stream"] = json!(line.stream);
            logger::report(&text, &fields);
        }
    }
    show_verdict(label, outcome);
}

/// The last line of the report.
pub(crate) fn show_verdict(label: &str, outcome: &Outcome) {
    let streams = &outcome.streams;
    let total = total(streams);
    let all = counted(streams.len() as u64, "stream");
    let sent = match streams.iter().filter(|stream| stream.counts.records > 0).count() {
        0 if streams.iter().any(|stream| stream.replaces_period) => {
            format!("the period has no rows to send in {all}")
        }
        0 => format!("no change in {all}"),
        changed => format!(
            "{}{} from {changed} of {all}",
            counted(total.records, "record"),
            changes(&total)
        ),
    };
    let took = seconds(outcome.took);
    let (verdict, text) = match streams.iter().filter(|stream| !stream.is_complete).count() {
        _ if outcome.errors.is_empty() => ("succeeded", format!("succeeded in {took}: {sent}.")),
        0 => ("failed", format!("FAILED after {took}, with {sent}.")),
        incomplete => {
            let sent = counted(total.records, "record");
            (
                "failed",
                format!("FAILED after {took}: {incomplete} of {all} incomplete, {sent} sent."),
            )
        }
    };
    logger::report(
        &format!("{label}: {text}"),
        &fields("run", label, &total, outcome.took, verdict),
    );
}

/// Leaves out the streams that are complete and unchanged.
fn lines(streams: &[StreamOutcome]) -> Vec<Line> {
    let (mut single, mut refreshed, mut unread) = (Vec::new(), Vec::new(), Vec::new());
    for stream in streams {
        match (stream.is_complete, stream.counts.records) {
            (true, 0) => {}
            (true, _) if stream.is_full_refresh => refreshed.push(stream),
            (false, 0) if stream.error.is_none() => unread.push(stream),
            _ => single.push(stream),
        }
    }
    let mut lines: Vec<_> = single.into_iter().map(Line::of).collect();
    for (group, name) in [(refreshed, "full refreshes"), (unread, "other streams")] {
        if group.len() <= MAX_SINGLE_LINES {
            lines.extend(group.into_iter().map(Line::of));
            continue;
        }
        lines.push(Line {
            name: format!("{} {name}", group.len()),
            stream: None,
            counts: total(group.iter().copied()),
            took: group.iter().map(|stream| stream.took).sum(),
            is_complete: group[0].is_complete,
        });
    }
    lines
}

impl Line {
    fn of(stream: &StreamOutcome) -> Self {
        Self {
            name: console::printable(&stream.id),
            stream: Some(stream.id.to_string()),
            counts: stream.counts,
            took: stream.took,
            is_complete: stream.is_complete,
        }
    }
}

fn table(label: &str, lines: &[Line], outcome: &Outcome) -> String {
    let row = |name: &str, counts: &Counts, took, result: &str| {
        let [created, updated, deleted] = counts
            .by_change()
            .map(|(_, count)| console::count_or_blank(count));
        let records = HumanCount(counts.records).to_string();
        [
            name.to_owned(),
            records,
            created,
            updated,
            deleted,
            seconds(took),
            result.to_owned(),
        ]
    };
    let mut rows = Vec::new();
    for line in lines {
        rows.push(row(
            &line.name,
            &line.counts,
            line.took,
            completeness(line.is_complete),
        ));
    }
    if lines.len() > 1 {
        rows.push(row("Total", &total(&outcome.streams), outcome.took, ""));
    }
    console::table(
        [
            label, "Records", "Created", "Updated", "Deleted", "Time", "Outcome",
        ],
        rows,
    )
}

fn total<'a>(streams: impl IntoIterator<Item = &'a StreamOutcome>) -> Counts {
    let mut total = Counts::default();
    for stream in streams {
        total.add(stream.counts);
    }
    total
}

/// Such as ` (3 created, 1 deleted)`.
fn changes(counts: &Counts) -> String {
    let present = counts.by_change().into_iter().filter(|(_, count)| *count > 0);
    let parts: Vec<_> = present.map(|(word, count)| format!("{count} {word}")).collect();
    if parts.is_empty() {
        String::new()
    } else {
        format!(" ({})", parts.join(", "))
    }
}

fn fields(event: &str, label: &str, counts: &Counts, took: Duration, outcome: &str) -> Value {
    let mut fields = json!({"event": event, "recipe": label, "outcome": outcome, "records": counts.records});
    for (word, count) in counts.by_change() {
        fields[word] = count.into();
    }
    fields["seconds"] = (took.as_millis() as f64 / 1000.0).into();
    fields
}

fn completeness(is_complete: bool) -> &'static str {
    if is_complete { "complete" } else { "incomplete" }
}

fn seconds(time: Duration) -> String {
    format!("{:.1} s", time.as_secs_f64())
}
