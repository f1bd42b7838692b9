//! `tidemark run --every`, from change data capture into the `postgres` sink.

use std::time::{Duration, Instant};
use std::{fs, thread};

use integration_tests::harness::runner::{Project, RECIPE, Spawned};
use integration_tests::wait_until;
use serde_json::json;

use super::Source;
use crate::Settings;
use crate::report::{Row, Target};
use crate::sql_source::SqlSource;

const INTERVAL: Duration = Duration::from_secs(5);
const COMMIT_PAUSE: Duration = Duration::from_millis(100);

struct Pipeline {
    source: Source,
    warehouse: Source,
    project: Project,
}

impl Pipeline {
    fn new() -> Self {
        let (source, warehouse) = (Source::empty(), Source::empty());
        source
            .database
            .execute("CREATE TABLE events (id int PRIMARY KEY); INSERT INTO events VALUES (0)");
        source.database.publish("FOR ALL TABLES");
        let connector = source.database.cdc_connector();
        let project = Project::new(json!({"name": "postgres", "config": connector.config()}));
        project.set(
            "sinks",
            json!([{"name": "postgres", "config": warehouse.database.loader_config()}]),
        );
        project.run(&[]).success();
        Self {
            source,
            warehouse,
            project,
        }
    }

    fn commit_row(&self) {
        self.source
            .database
            .execute("INSERT INTO events SELECT max(id) + 1 FROM events");
    }

    fn rows_arrived(&self) -> usize {
        self.warehouse.database.value("SELECT max(id) FROM events")
    }

    fn runs(&self) -> u64 {
        let checkpoint = self.project.checkpoint();
        checkpoint["status"]["successes"]
            .as_u64()
            .expect("a count of runs")
    }
}

/// The time from each commit until its row can be read in the warehouse.
pub(crate) fn lag(settings: &Settings) -> Vec<Row> {
    let pipeline = Pipeline::new();
    let every = format!("{}s", INTERVAL.as_secs());
    let run = pipeline.project.spawn(&["run", RECIPE, "--every", &every]);
    let total = settings.scaled(600) as usize;
    let began = Instant::now();
    let mut commits = Vec::new();
    let mut pairs = Vec::new();
    while pairs.len() < total {
        if commits.len() < total && began.elapsed() >= COMMIT_PAUSE * commits.len() as u32 {
            pipeline.commit_row();
            commits.push(Instant::now());
        }
        for commit in &commits[pairs.len()..pipeline.rows_arrived()] {
            pairs.push((commit.elapsed().as_secs_f64(), INTERVAL.as_secs_f64()));
        }
        let is_overdue = commits.last().is_some_and(|last| last.elapsed() > INTERVAL * 10);
        assert!(!is_overdue, "rows are missing: {}", run.stderr());
        thread::sleep(Duration::from_millis(5));
    }
    let mebibytes = memory(&run, "VmHWM");
    stop(run);
    let target = Target {
        ratio: 1.0,
        mebibytes: None,
    };
    let work = format!("CDC, from a commit to Postgres, --every {every}");
    vec![Row::of_pairs(work, "the interval", target, mebibytes, pairs)]
}

/// Prints the runner's memory as cycles follow each other without a pause, and nearly all carry a change.
pub(crate) fn memory_over_cycles(settings: &Settings) -> Vec<Row> {
    let pipeline = Pipeline::new();
    let run = pipeline.project.spawn(&["run", RECIPE, "--every", "0s"]);
    for cycles in [100, 1_000, 2_000, 3_000].map(|count| settings.scaled(count)) {
        while pipeline.runs() < cycles {
            let runs = pipeline.runs();
            pipeline.commit_row();
            wait_until("another cycle has ended", || pipeline.runs() > runs);
        }
        eprintln!("After {cycles} cycles: {:.1} MiB", memory(&run, "VmRSS"));
    }
    stop(run);
    Vec::new()
}

/// A figure of the process's status, in MiB.
fn memory(run: &Spawned, figure: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", run.id())).expect("the runner's status");
    let line = status.lines().find(|line| line.starts_with(figure));
    let kibibytes = line.and_then(|line| line.split_whitespace().nth(1)?.parse::<f64>().ok());
    kibibytes.expect("a size in kB") / 1024.0
}

fn stop(run: Spawned) {
    run.signal("TERM");
    run.wait().success();
}
