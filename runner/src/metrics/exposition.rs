//! The metrics' names, and their text. Dashboards and `deploy/prometheus/alerts.yaml` depend on the names.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, Result, TextEncoder};

use crate::state::SavedStatus;

struct Families(Registry);

pub(super) fn text(recipes: &BTreeMap<String, SavedStatus>) -> Result<String> {
    let families = Families(Registry::new_custom(Some("tidemark".to_owned()), None)?);
    add_runs(&families, recipes)?;
    add_streams(&families, recipes)?;
    TextEncoder::new().encode_to_string(&families.0.gather())
}

fn add_runs(families: &Families, recipes: &BTreeMap<String, SavedStatus>) -> Result<()> {
    let gauge = |name, help| families.gauge(name, help, &["recipe"]);
    let failing = gauge(
        "recipe_failing",
        "1 if a run has failed since the last successful run of all streams.",
    )?;
    let last_success = gauge(
        "recipe_last_success_timestamp_seconds",
        "When the last successful run of all streams ended, or 0 if none has.",
    )?;
    let duration = gauge("recipe_last_run_duration_seconds", "How long the last run took.")?;
    let runs = families.counter("runs_total", "The runs that have ended.", &["recipe", "outcome"])?;
    for (
        name,
        SavedStatus {
            last_success: time,
            status,
        },
    ) in recipes
    {
        failing
            .with_label_values(&[name])
            .set(f64::from(status.is_failing));
        last_success.with_label_values(&[name]).set(timestamp(*time));
        duration
            .with_label_values(&[name])
            .set(status.last_run_millis as f64 / 1000.0);
        runs.with_label_values(&[name, "success"])
            .inc_by(status.successes);
        runs.with_label_values(&[name, "failure"]).inc_by(status.failures);
    }
    Ok(())
}

fn add_streams(families: &Families, recipes: &BTreeMap<String, SavedStatus>) -> Result<()> {
    let gauge = |name, help| families.gauge(name, help, &["recipe", "stream"]);
    let failing = gauge("stream_failing", "1 if the last run did not complete the stream.")?;
    let current_as_of = gauge(
        "stream_current_as_of_timestamp_seconds",
        "The copy has every change from before this time. It is 0 until a run has completed the stream.",
    )?;
    let records = families.counter(
        "stream_records_total",
        "The records that were sent to the sinks, by how their row changed.",
        &["recipe", "stream", "change"],
    )?;
    for (recipe, saved) in recipes {
        for stream in &saved.status.streams {
            let name = stream.stream.to_string();
            failing
                .with_label_values(&[recipe, &name])
                .set(f64::from(stream.is_failing));
            current_as_of
                .with_label_values(&[recipe, &name])
                .set(timestamp(stream.current_as_of));
            let mut unknown = stream.all_runs.records;
            for (change, count) in stream.all_runs.by_change() {
                records.with_label_values(&[recipe, &name, change]).inc_by(count);
                unknown = unknown.saturating_sub(count);
            }
            records
                .with_label_values(&[recipe, &name, "unknown"])
                .inc_by(unknown);
        }
    }
    Ok(())
}

impl Families {
    fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        let family = GaugeVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(family.clone()))?;
        Ok(family)
    }

    fn counter(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntCounterVec> {
        let family = IntCounterVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(family.clone()))?;
        Ok(family)
    }
}

fn timestamp(time: Option<DateTime<Utc>>) -> f64 {
    time.map_or(0.0, |time| time.timestamp_millis() as f64 / 1000.0)
}
