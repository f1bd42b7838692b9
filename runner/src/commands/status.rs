//! `tidemark status`: shows how each stream of a recipe is doing, from the store alone.

use std::path::PathBuf;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use clap::Args;
use serde::Serialize;
use tidemark_protocol::{Error, Result, counted};

use crate::cli::{StoreFlag, parse_duration};
use crate::common::console;
use crate::recipe::Recipe;
use crate::state::{LastError, SavedStatus, StreamStatus};
use crate::transfer::Counts;

#[derive(Args)]
pub(crate) struct Options {
    /// The recipe's file
    recipe: PathBuf,
    /// Exit with 3 if a stream's lag is longer than this, such as 30m
    #[arg(long, value_name = "SPAN", value_parser = parse_duration)]
    max_age: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreFlag,
}

/// From the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Health {
    Ok,
    Stale,
    NeverSynced,
    Failing,
}

#[derive(Serialize)]
struct Report<'a> {
    recipe: &'a str,
    status: Health,
    last_success: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    running_since: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_error: Option<&'a LastError>,
    streams: Vec<StreamReport<'a>>,
}

#[derive(Serialize)]
struct StreamReport<'a> {
    name: String,
    status: Health,
    last_success: Option<String>,
    lag_seconds: Option<u64>,
    #[serde(flatten)]
    counts: Counts,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_error: Option<&'a LastError>,
}

/// Returns whether a stream is failing, too old or not synced yet.
pub(crate) fn execute(options: &Options) -> Result<bool> {
    let recipe = Recipe::load(&options.recipe, &options.store)?;
    let saved = SavedStatus::load(&recipe)?;
    let report = Report::new(&recipe.name, &saved, options.max_age);
    if options.json {
        console::print(&serde_json::to_string(&report).map_err(Error::system)?)?;
    } else {
        console::print(&report.text())?;
    }
    Ok(report.status != Health::Ok)
}

impl<'a> Report<'a> {
    fn new(recipe: &'a str, saved: &'a SavedStatus, max_age: Option<Duration>) -> Self {
        let status = &saved.status;
        let streams: Vec<_> = status
            .streams
            .iter()
            .map(|stream| StreamReport::new(stream, max_age))
            .collect();
        let worst_stream = streams.iter().map(|stream| stream.status).max();
        let health = match worst_stream {
            _ if status.is_failing => Health::Failing,
            Some(health) => health,
            // The checkpoint is from before the first run ended, or from version 0.1.0.
            None => Health::of(saved.last_success.map(age), max_age),
        };
        Self {
            recipe,
            status: health,
            last_success: saved.last_success.map(time),
            running_since: status.running_since.map(time),
            last_error: status.last_error.as_ref(),
            streams,
        }
    }

    fn text(&self) -> String {
        let mut lines = Vec::new();
        if !self.streams.is_empty() {
            let header = [
                "Stream",
                "Status",
                "Last success",
                "Lag",
                "Records",
                "Created",
                "Updated",
                "Deleted",
            ];
            lines.push(console::table(header, self.streams.iter().map(StreamReport::row)) + "\n");
        }
        let mut errors: Vec<_> = self
            .streams
            .iter()
            .filter_map(|stream| stream.last_error)
            .collect();
        // A run's error is made of those of its streams, if they have any.
        if let Some(error) = self.last_error
            && errors.iter().all(|own| own.at != error.at)
        {
            errors.push(error);
        }
        for error in errors {
            lines.push(format!("Last error, at {}: {}", time(error.at), error.message));
        }
        if let Some(since) = &self.running_since {
            lines.push(format!(
                "A run began at {since}. It is still going, or was killed."
            ));
        }
        let all = counted(self.streams.len() as u64, "stream");
        let share = match self
            .streams
            .iter()
            .filter(|stream| stream.status == self.status)
            .count()
        {
            0 => String::new(),
            count => format!(" ({count} of {all})"),
        };
        let last_success = self.last_success.as_deref().unwrap_or("none");
        lines.push(format!(
            "{}: {}{share}. Last successful run: {last_success}.",
            self.recipe,
            self.status.words()
        ));
        lines.join("\n")
    }
}

impl<'a> StreamReport<'a> {
    fn new(stream: &'a StreamStatus, max_age: Option<Duration>) -> Self {
        let lag = stream.current_as_of.map(age);
        Self {
            name: stream.stream.to_string(),
            status: if stream.is_failing {
                Health::Failing
            } else {
                Health::of(lag, max_age)
            },
            last_success: stream.last_success.map(time),
            lag_seconds: lag.map(|lag| lag.as_secs()),
            counts: stream.last_run,
            last_error: stream.last_error.as_ref(),
        }
    }

    fn row(&self) -> [String; 8] {
        let [created, updated, deleted] = self
            .counts
            .by_change()
            .map(|(_, count)| console::count_or_blank(count));
        [
            console::printable(&self.name),
            self.status.words().to_owned(),
            self.last_success.clone().unwrap_or_else(|| "never".to_owned()),
            self.lag_seconds.map(span).unwrap_or_default(),
            indicatif::HumanCount(self.counts.records).to_string(),
            created,
            updated,
            deleted,
        ]
    }
}

impl Health {
    fn of(lag: Option<Duration>, max_age: Option<Duration>) -> Self {
        match (lag, max_age) {
            (None, _) => Self::NeverSynced,
            (Some(lag), Some(max_age)) if lag > max_age => Self::Stale,
            _ => Self::Ok,
        }
    }

    fn words(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Stale => "stale",
            Self::NeverSynced => "never synced",
            Self::Failing => "failing",
        }
    }
}

fn age(time: DateTime<Utc>) -> Duration {
    (Utc::now() - time).to_std().unwrap_or_default()
}

fn time(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// Such as `45s`, `12m 5s` or `3d 4h`.
fn span(seconds: u64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m {}s", seconds % 60),
        3600..86_400 => format!("{hours}h {}m", minutes % 60),
        _ => format!("{days}d {}h", hours % 24),
    }
}
