//! A seeded simulation of Compare: writes, syncs, failed queries, kills, and states that are handed back again.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use tidemark_files::Folder;
use tidemark_protocol::Error;
use tidemark_table::row_index::{IndexFiles, SharedRoom};

use super::*;
use crate::row_indexes::RowIndexes;

const KEYS: i64 = 300;
const STEPS: usize = 12;

/// Holds all keys of a table, and about one sum for every four rows.
const SMALL_ROOM: usize = 1_700;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Files,
    State,
    StateWithSums,
}

/// A compared stream, and a destination that keeps the record with the highest cursor for each `id`.
struct Pipeline {
    /// Where the index starts out.
    place: Place,
    has_files: bool,
    folder: Folder,
    config: Value,
    state: Vec<Value>,
    latest: BTreeMap<i64, Value>,
}

impl Pipeline {
    fn new(place: Place) -> Self {
        Self {
            place,
            has_files: place == Place::Files,
            folder: Folder::in_memory(),
            config: json!({}),
            state: Vec::new(),
            latest: BTreeMap::new(),
        }
    }

    async fn read(&self, database: &Database) -> Recording {
        let mut stream = database.table().stream(true).unwrap();
        stream.can_compare = true;
        stream.offer_compare(&stream.source_defined_primary_key.concat());
        let mut indexes = RowIndexes::default();
        if self.has_files {
            indexes.files = Some(IndexFiles {
                root: self.folder.clone(),
                name: Some("test".to_owned()),
                source: "test".to_owned(),
                is_dry_run: false,
            });
        } else if self.place == Place::StateWithSums {
            indexes.room = SharedRoom::new(SMALL_ROOM);
        }
        // Sums need ranges of about 50 rows to make a difference.
        let failures = FAILURES - u32::from(self.place == Place::StateWithSums);
        let settings = testing::settings(&self.config);
        testing::read_stream(stream.configure(), &settings, &self.state, async |stream| {
            let options = tidemark_table::StreamOptions::of(stream.id(), &settings)?;
            let mode = ReadMode::Compare(indexes);
            let relation = Relation::new(database.open(), mode, &settings, options, stream, failures);
            crate::read::stream(relation, &OpenWriters::default(), stream).await
        })
        .await
    }

    /// Reads, and sets `row_index_url` if the read's error asks for that.
    async fn read_with_remedy(&mut self, database: &Database) -> Recording {
        let recording = self.read(database).await;
        if !recording
            .errors
            .iter()
            .any(|error| error.contains("`row_index_url`"))
        {
            return recording;
        }
        assert_eq!(self.place, Place::StateWithSums);
        self.has_files = true;
        self.read(database).await
    }

    fn keep_records(&mut self, records: &[Value]) {
        for record in records {
            let cursor = |record: &Value| record["_ab_cdc_cursor"].as_i64().unwrap();
            let kept = self.latest.entry(id(record)).or_insert_with(|| record.clone());
            if cursor(record) > cursor(kept) {
                kept.clone_from(record);
            }
        }
    }

    async fn sync(&mut self, database: &Database) -> Recording {
        let recording = self.read_with_remedy(database).await;
        assert_eq!(recording.errors, [""; 0]);
        self.keep_records(&recording.records);
        self.state = vec![recording.checkpoints.last().unwrap().state.clone()];
        recording
    }

    /// Keeps a part of a run's output, as a destination may after a kill. Only files cover the records that no
    /// saved state does.
    fn keep_some(&mut self, recording: &Recording, rng: &mut Rng) {
        let mut kept = 0;
        if let Some(checkpoint) = recording
            .checkpoints
            .get(rng.usize(..=recording.checkpoints.len()))
        {
            self.state = vec![checkpoint.state.clone()];
            kept = checkpoint.records_before;
        }
        if self.place == Place::Files {
            kept = rng.usize(kept..=recording.records.len());
        }
        self.keep_records(&recording.records[..kept]);
    }

    /// The rows that are not deleted, without their change fields.
    fn copy(&self) -> BTreeMap<i64, Value> {
        let mut copy = self.latest.clone();
        copy.retain(|_, record| record["_ab_cdc_deleted_at"].is_null());
        for record in copy.values_mut() {
            record
                .as_object_mut()
                .unwrap()
                .retain(|name, _| !name.starts_with('_'));
        }
        copy
    }

    async fn file_names(&self) -> Vec<String> {
        let mut names = self.folder.list("").await.unwrap();
        names.sort();
        names
    }
}

fn id(record: &Value) -> i64 {
    record["id"].as_i64().unwrap()
}

fn rows_where(database: &Database, condition: &str) -> BTreeMap<i64, Value> {
    let rows = database.records(condition).into_iter();
    rows.map(|row| (id(&row), row)).collect()
}

/// Each record as its `id` and its change, sorted.
fn changes(recording: &Recording) -> Vec<(i64, &str)> {
    let records = recording.records.iter();
    let mut changes: Vec<_> = records
        .map(|record| (id(record), record["_change_type"].as_str().unwrap()))
        .collect();
    changes.sort_unstable();
    changes
}

fn differences(before: &BTreeMap<i64, Value>, after: &BTreeMap<i64, Value>) -> Vec<(i64, &'static str)> {
    let mut differences = Vec::new();
    for id in -KEYS..2 * KEYS {
        match (before.get(&id), after.get(&id)) {
            (None, Some(_)) => differences.push((id, "created")),
            (Some(_), None) => differences.push((id, "deleted")),
            (old, new) if old != new => differences.push((id, "updated")),
            _ => {}
        }
    }
    differences
}

fn write_at_random(database: &Database, rng: &mut Rng) {
    let first = rng.i64(-20..KEYS);
    let length = if rng.u8(..8) == 0 { rng.i64(0..60) } else { 0 };
    match rng.u8(..100) {
        0 => database.truncate(),
        1..40 => (first..=first + length).for_each(|id| database.delete(id)),
        _ => (first..=first + length).for_each(|id| database.write(id, days_ago(rng.i64(0..100)))),
    }
}

/// One stream, with the settings that a seed picks.
struct Simulation {
    rng: Rng,
    database: Database,
    pipeline: Pipeline,
    /// The condition for the rows that pass the filter.
    filter: &'static str,
    /// The condition for the rows inside the dates.
    window: String,
    /// The state that the latest run before this one was given.
    earlier_state: Vec<Value>,
    /// Whether the last run succeeded and all its output was kept.
    is_settled: bool,
}

impl Simulation {
    fn new(place: Place, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let ids: Vec<_> = (0..KEYS * 2 / 3).filter(|_| rng.u8(..10) > 0).collect();
        let mut database = Database::new(ids.into_iter().map(|id| (id, days_ago(id % 100))));
        database.has_versions = rng.bool();
        if rng.u8(..3) == 0 {
            database.key = vec![1, 0];
        }
        let mut simulation = Self {
            filter: if rng.u8(..4) == 0 { "note < 2" } else { "true" },
            window: "true".to_owned(),
            pipeline: Pipeline::new(place),
            earlier_state: Vec::new(),
            is_settled: true,
            database,
            rng,
        };
        let options = json!({"name": "t", "filter": simulation.filter, "window_column": "at"});
        simulation.pipeline.config = json!({"streams": [options]});
        simulation
    }

    async fn step(&mut self) {
        for _ in 0..self.rng.usize(..12) {
            write_at_random(&self.database, &mut self.rng);
        }
        match self.rng.u8(..20) {
            0 => self.database.is_key_indexed ^= true,
            1 => self.database.version += 1,
            2 => self.move_window(),
            3 if self.pipeline.place == Place::Files => {
                self.pipeline.state.clear();
                self.is_settled = false;
            }
            4 | 5 if self.pipeline.place == Place::Files => {
                self.pipeline.state.clone_from(&self.earlier_state);
                self.is_settled = false;
            }
            _ => {}
        }
        self.earlier_state.clone_from(&self.pipeline.state);
        if self.rng.bool() {
            self.sync_and_check().await;
        } else {
            self.sync_badly().await;
        }
    }

    fn move_window(&mut self) {
        let end = days_ago(self.rng.i64(0..60)).unwrap();
        let date = chrono::DateTime::from_timestamp(end, 0).unwrap();
        self.pipeline.config["end_date"] = date.to_rfc3339().into();
        self.window = format!("at < {end}");
    }

    /// A sync during which rows are written and queries may fail, and whose output is cut short.
    async fn sync_badly(&mut self) {
        let rng = Mutex::new(self.rng.fork());
        let can_fail = self.rng.bool();
        let mut database = self.database.clone();
        database.interference = Some(Arc::new(move |database| {
            let mut rng = rng.lock().unwrap();
            if rng.u8(..6) == 0 {
                write_at_random(database, &mut rng);
            }
            if can_fail && rng.u8(..40) == 0 {
                return Err(Error::transient("The connection broke"));
            }
            Ok(())
        }));
        let recording = self.pipeline.read_with_remedy(&database).await;
        assert!(
            recording
                .errors
                .iter()
                .all(|error| error.contains("connection broke")),
            "{:?}",
            recording.errors
        );
        self.pipeline.keep_some(&recording, &mut self.rng);
        self.is_settled = false;
    }

    async fn sync_and_check(&mut self) {
        let before = self.pipeline.copy();
        let recording = self.pipeline.sync(&self.database).await;
        let copy = self.pipeline.copy();

        // A row outside the dates stays in the copy as it was, or absent.
        let present = rows_where(&self.database, self.filter);
        let mut expected = before.clone();
        expected.retain(|id, _| present.contains_key(id));
        expected.extend(rows_where(
            &self.database,
            &format!("{} AND {}", self.filter, self.window),
        ));
        assert_eq!(differences(&copy, &expected), [], "what the copy lacks");

        let mut sent = changes(&recording);
        assert!(
            sent.is_sorted_by(|left, right| left.0 < right.0),
            "a row was sent twice"
        );
        if self.is_settled {
            let changed = differences(&before, &copy);
            if self.pipeline.place == Place::StateWithSums {
                sent.retain(|change| change.1 != "updated" || changed.contains(change));
            }
            assert_eq!(sent, changed);
        }
        // A row that a failed run left in doubt stays so while it is held back.
        self.is_settled |= self.window == "true";
        // A change that was held back can still send its neighbours, once it has come to share a sum with them.
        let may_repeat = self.pipeline.place == Place::StateWithSums && self.window != "true";
        if self.rng.u8(..3) == 0 && !may_repeat {
            self.earlier_state.clone_from(&self.pipeline.state);
            assert_eq!(changes(&self.pipeline.sync(&self.database).await), []);
        }
    }
}

async fn simulate(place: Place) {
    let factor: u64 = std::env::var("SIMULATION_FACTOR").map_or(1, |factor| factor.parse().unwrap());
    for seed in 0..20 * factor {
        println!("{place:?}, seed {seed}");
        let mut simulation = Simulation::new(place, seed);
        for _ in 0..STEPS {
            simulation.step().await;
        }
        simulation.sync_and_check().await;
    }
}

#[tokio::test]
async fn a_sync_leaves_a_right_copy_with_the_index_in_files() {
    simulate(Place::Files).await;
}

#[tokio::test]
async fn a_sync_leaves_a_right_copy_with_the_index_in_the_state() {
    simulate(Place::State).await;
}

#[tokio::test]
async fn a_sync_leaves_a_right_copy_with_sums_in_the_state() {
    simulate(Place::StateWithSums).await;
}

fn table_of(rows: i64) -> Database {
    Database::new((0..rows).map(|id| (id, days_ago(1))))
}

#[tokio::test]
async fn sums_send_only_a_few_neighbours_of_a_change() {
    let database = table_of(KEYS);
    let mut pipeline = Pipeline::new(Place::StateWithSums);
    pipeline.sync(&database).await;
    database.write(100, days_ago(0));
    let recording = pipeline.sync(&database).await;
    let sent = changes(&recording);
    assert!(
        sent.contains(&(100, "updated")) && (2..=16).contains(&sent.len()),
        "{sent:?}"
    );
}

#[tokio::test]
async fn keys_that_do_not_fit_fail_the_stream_before_its_first_record() {
    let recording = Pipeline::new(Place::StateWithSums)
        .read(&Database::new((0..3_000).map(|n| (n * n * n, None))))
        .await;
    assert!(
        recording.errors[0].contains("`row_index_url`"),
        "{:?}",
        recording.errors
    );
    assert_eq!(recording.records.len(), 0);
}

#[tokio::test]
async fn a_state_covers_the_records_that_come_right_after_it() {
    let database = table_of(50);
    let mut pipeline = Pipeline::new(Place::State);
    pipeline.sync(&database).await;
    database.write(70, None);
    let killed = pipeline.read(&database).await;
    assert_eq!(killed.checkpoints[0].records_before, 0);
    pipeline.state = vec![killed.checkpoints[0].state.clone()];
    pipeline.keep_records(&killed.records);

    database.delete(70);
    assert_eq!(changes(&pipeline.sync(&database).await), [(70, "deleted")]);
}

#[tokio::test]
async fn a_run_writes_only_the_files_that_changed_and_old_ones_are_removed() {
    let database = table_of(KEYS);
    let mut pipeline = Pipeline::new(Place::Files);
    for _ in 0..3 {
        pipeline.sync(&database).await;
    }
    let settled = pipeline.file_names().await;
    pipeline.sync(&database).await;
    assert_eq!(pipeline.file_names().await, settled);

    database.write(100, days_ago(0));
    pipeline.sync(&database).await;
    let mut written = pipeline.file_names().await;
    written.retain(|name| !settled.contains(name) && name.contains("-rows-"));
    assert_eq!(written.len(), 1);

    for _ in 0..2 {
        pipeline.sync(&database).await;
    }
    assert_eq!(pipeline.file_names().await.len(), settled.len());
}
