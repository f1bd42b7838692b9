//! The same faults for the runner, which is killed as it loads a Postgres warehouse and a folder of Parquet files.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::json;

use super::{Feed, Mode, Pipeline, Report, Round, SYNCS_PER_RESET, Table, Target, any_magnitude, table_of};
use crate::Stream;
use crate::harness::runner::{Project, RECIPE};
use crate::servers::postgres::{Database, Server};

const TRANSIENT_EXIT: i32 = 75;

/// Runs until at least `kills` runs have been killed. The target's tables must have `id`, `version` and `body`.
pub fn run_sinks<T: Target>(target: &T, kills: usize, seed: u64) -> Report {
    let server = Server::builder().start();
    let pipelines = target.feeds().into_iter().map(|feed| Recipe::new(feed, &server));
    let pipelines: Vec<_> = pipelines.collect();
    Round::new(&WithWarehouse { target, server }).run(pipelines, kills, seed)
}

/// Each fault strikes the source and the warehouse.
struct WithWarehouse<'a, T> {
    target: &'a T,
    server: Server,
}

impl<T: Target> Target for WithWarehouse<'_, T> {
    fn feeds(&self) -> Vec<Feed> {
        self.target.feeds()
    }

    fn write(&self, writer: usize, rng: &mut Rng, is_running: &dyn Fn() -> bool) -> usize {
        self.target.write(writer, rng, is_running)
    }

    fn drop_connections(&self, rng: &mut Rng) -> usize {
        if rng.bool() {
            return self.target.drop_connections(rng);
        }
        self.server.session("postgres").value(
            "SELECT count(*) FILTER (WHERE pg_terminate_backend(pid)) FROM pg_stat_activity
             WHERE application_name = 'tidemark-sink'",
        )
    }

    fn restart(&self) {
        self.server.restart();
        self.target.restart();
    }

    fn crash(&self) {
        self.server.crash();
        self.server.start();
        self.target.crash();
    }

    fn table(&self, stream: &str) -> Table {
        self.target.table(stream)
    }
}

struct Recipe {
    feed: Feed,
    project: Project,
    warehouse: Database,
    /// How long the latest run took that was not killed.
    usual_time: Duration,
}

impl Recipe {
    fn new(feed: Feed, server: &Server) -> Self {
        let warehouse = server.database();
        let program = feed
            .connector
            .command(&[])
            .get_program()
            .to_string_lossy()
            .into_owned();
        let project = Project::new(json!({"command": [program], "config": feed.connector.config()}));
        let streams: Vec<_> = feed
            .streams
            .iter()
            .map(|stream| json!({"name": stream.name()}))
            .collect();
        project.set("streams", streams);
        let lake = json!({"name": "parquet", "config": {"path": "lake"}});
        project.set(
            "sinks",
            json!([{"name": "postgres", "config": warehouse.loader_config()}, lake]),
        );
        Self {
            feed,
            project,
            warehouse,
            usual_time: Duration::from_secs(1),
        }
    }

    /// Runs a sync that must succeed, and returns the number of its records.
    fn sync(&self) -> usize {
        self.project.run(&[]).success();
        self.project.checkpoint()["records"].as_u64().expect("a count") as usize
    }
}

impl Pipeline for Recipe {
    fn sync_and_kill(&mut self, report: &Mutex<Report>, rng: &mut Rng) {
        let stream = rng.choice(&self.feed.streams).expect("a stream").name();
        let mut arguments = vec!["run", RECIPE];
        let resets = matches!(self.feed.mode, Mode::LogWithResets | Mode::CompareWithResets)
            && rng.u8(..SYNCS_PER_RESET) == 0;
        if resets {
            arguments.extend(["--overwrite", "--stream", &stream]);
        }
        // Most of a sink's work comes at a run's end.
        let limit = if rng.bool() {
            Duration::from_millis(any_magnitude(rng, 20, 3_000) as u64)
        } else {
            self.usual_time.mul_f32(0.6 + 0.6 * rng.f32())
        };
        let began = Instant::now();
        let mut running = self.project.spawn(&arguments);
        while began.elapsed() < limit && !running.has_ended() {
            thread::sleep(Duration::from_millis(2));
        }
        let ended = running.kill();
        let mut report = report.lock().expect("no thread has failed");
        report.resets += usize::from(resets);
        match ended.code {
            None => report.kills += 1,
            Some(0) => {
                report.syncs += 1;
                self.usual_time = began.elapsed();
            }
            Some(TRANSIENT_EXIT) => {
                report.failed_syncs += 1;
                drop(report);
                // Leaves the cores to a server that is starting.
                thread::sleep(Duration::from_millis(200));
            }
            Some(_) => drop(report.wrong_errors.insert(ended.stderr)),
        }
    }

    fn audit(&mut self, table: &dyn Fn(&str) -> Table, report: &mut Report) -> usize {
        report.records += self.sync();
        self.warehouse.reconnect();
        let mut rows = 0;
        for stream in self.feed.streams.iter().map(Stream::name) {
            let source = table(&stream);
            let in_warehouse = self
                .warehouse
                .rows(&format!("SELECT id, version, body FROM {stream}"));
            let in_lake = self.project.duckdb(&format!(
                "SELECT id, version, body FROM 'lake/{stream}/*.parquet'"
            ));
            for (sink, found) in [("postgres", in_warehouse), ("parquet", in_lake)] {
                let copy = table_of(&found);
                assert_eq!(copy.len(), found.len(), "{sink} has a key of {stream} twice");
                let wrong = source
                    .keys()
                    .chain(copy.keys())
                    .filter(|id| source.get(id) != copy.get(id));
                report.note_lost(
                    format!("{}: {stream} in {sink}", self.feed.name),
                    wrong.copied().collect(),
                );
                rows += source.len();
            }
        }
        report.repeats += self.sync();
        rows
    }
}
