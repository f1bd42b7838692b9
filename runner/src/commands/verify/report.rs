//! Prints what `verify` has found.

use indicatif::HumanCount;
use serde::Serialize;
use tidemark_protocol::{Error, Result, counted};

use super::comparison::{Comparison, Example, Kind, Tally};
use super::{Options, Verifier};
use crate::common::console;

#[derive(Serialize)]
struct Report<'a> {
    recipe: &'a str,
    /// Whether every stream was compared, and none differs.
    is_equal: bool,
    streams: Vec<StreamReport<'a>>,
}

#[derive(Serialize)]
struct StreamReport<'a> {
    stream: String,
    sink: String,
    #[serde(flatten)]
    tally: &'a Tally,
    repaired: u64,
    examples: &'a [Example],
    #[serde(skip)]
    comparison: &'a Comparison,
}

pub(super) fn print(verifier: &Verifier<'_>, options: &Options) -> Result<()> {
    let mut compared: Vec<_> = verifier
        .comparisons
        .iter()
        .filter(|comparison| !comparison.has_failed)
        .collect();
    compared.sort_by_key(|comparison| comparison.stream);
    let sinks = verifier.recipe.sinks();
    let streams = compared.iter().map(|comparison| {
        let name = sinks[comparison.sink].name();
        let is_repeated = sinks.iter().filter(|sink| sink.name() == name).count() > 1;
        StreamReport {
            stream: verifier.selection.streams[comparison.stream].id.to_string(),
            sink: if is_repeated {
                format!("{name} (sink {})", comparison.sink + 1)
            } else {
                name.to_owned()
            },
            tally: &comparison.tally,
            repaired: comparison.repaired,
            examples: &comparison.examples,
            comparison,
        }
    });
    let report = Report {
        recipe: &verifier.recipe.name,
        is_equal: verifier.errors.is_empty() && !compared.iter().any(|comparison| comparison.differs()),
        streams: streams.collect(),
    };
    if options.json {
        return console::print(&serde_json::to_string_pretty(&report).map_err(Error::unexpected)?);
    }
    let rows = report.streams.iter().map(|entry| {
        let Tally {
            equal,
            missing,
            extra,
            different,
            ..
        } = entry.tally;
        let [equal, missing, extra, different] =
            [equal, missing, extra, different].map(|count| HumanCount(*count).to_string());
        [
            printable(&entry.stream),
            entry.sink.clone(),
            equal,
            missing,
            extra,
            different,
        ]
    });
    let mut text = console::table(["Stream", "Sink", "Equal", "Missing", "Extra", "Different"], rows);
    for entry in &report.streams {
        let notes = notes(entry);
        if !notes.is_empty() {
            text += &format!("\n\n{} in {}:", printable(&entry.stream), entry.sink);
            text.extend(notes.iter().map(|note| format!("\n  {}", printable(note))));
        }
    }
    console::print(&format!("{text}\n\n{}", verdict(&report, options)))
}

fn notes(entry: &StreamReport<'_>) -> Vec<String> {
    let mut notes = Vec::new();
    if entry.comparison.has_no_copy {
        notes.push("there is no copy".to_owned());
    }
    for (kind, label) in [
        (Kind::Missing, "missing"),
        (Kind::Extra, "extra"),
        (Kind::Different, "different"),
    ] {
        for Example { key, columns, .. } in entry.examples.iter().filter(|example| example.kind == kind) {
            let columns = if columns.is_empty() {
                String::new()
            } else {
                format!(", in {}", columns.join(", "))
            };
            notes.push(format!("{label}: {key}{columns}"));
        }
    }
    for (count, what) in [
        (entry.repaired, "repaired"),
        (entry.tally.synced, "put right by a sync"),
        (entry.tally.changing, "written meanwhile, and not judged"),
        (
            entry.tally.out_of_range,
            "outside the source's dates or retention, and not compared",
        ),
    ] {
        if count > 0 {
            notes.push(format!("{} {what}", counted(count, "row")));
        }
    }
    notes
}

fn verdict(report: &Report<'_>, options: &Options) -> String {
    let recipe = options.recipe.display();
    let wrong: Vec<_> = report
        .streams
        .iter()
        .filter(|entry| entry.comparison.differs())
        .collect();
    let Some(first) = wrong.first() else {
        let changing = report.streams.iter().map(|entry| entry.tally.changing).sum();
        return if !report.is_equal {
            "Not every stream could be compared.".to_owned()
        } else if changing > 0 {
            format!(
                "No wrong row was found, but {} changed meanwhile and could not be judged.",
                counted(changing, "row")
            )
        } else {
            "Every copy equals the source.".to_owned()
        };
    };
    if options.repair || first.comparison.has_no_copy {
        let stream = printable(&first.stream);
        format!(
            "Single records cannot put this right. Rebuild the copy: tidemark run {recipe} --overwrite --stream {stream}"
        )
    } else {
        format!("The copy differs from the source. To put it right: tidemark verify {recipe} --repair")
    }
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}
