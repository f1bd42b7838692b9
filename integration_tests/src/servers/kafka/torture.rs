//! Kafka as a target of the torture suite: topics, producers and faults.
//!
//! A topic's expected content comes from the broker's acknowledgements, never from reading the topic.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, AtomicI64, Ordering::Relaxed};

use chrono::Utc;
use fastrand::Rng;
use serde_json::json;

use super::producer::Producer;
use super::{Broker, Event, PartitionOffset, Topic};
use crate::suites::torture::{Feed, Table, Target, any_magnitude, pause, pause_before_commit};
use crate::{Record, wait_until};

/// Takes messages outside transactions.
const PLAIN: &str = "plain";
/// Takes messages both inside and outside transactions.
const MIXED: &str = "mixed";
/// Has one partition, and is compacted while it is read.
const KEYED: &str = "keyed";

const FIRST_MESSAGES: usize = 5_000;
const FIRST_PARTITIONS: i32 = 2;
const MAX_PARTITIONS: i32 = 40;
const KEYS: i64 = 2_000;

/// How far a timestamp may lie in the future, and how far the moving `end_date` trails the present.
const SKEW_MS: i64 = 1_000;

/// A topic, and a row's id in it.
type Key = (&'static str, i64);

/// A dedicated broker, with the suite's topics.
pub struct Torture {
    broker: Broker,
    /// [`PLAIN`] and [`MIXED`], which gain partitions together.
    growing: [Topic; 2],
    partitions: AtomicI32,
    last_version: AtomicI64,
    /// By topic and id, the offset and version of the latest committed message.
    committed: Mutex<BTreeMap<Key, (i64, i64)>>,
}

/// Messages that the broker has acknowledged, though perhaps not committed.
struct Batch {
    topic: &'static str,
    /// Ids and versions.
    rows: Vec<(i64, i64)>,
    positions: Vec<PartitionOffset>,
}

impl Torture {
    pub fn start() -> Self {
        let broker = Broker::builder().start();
        let growing = [PLAIN, MIXED].map(|name| broker.topic_named(name, FIRST_PARTITIONS, &[]));
        broker.topic_named(KEYED, 1, &[Topic::COMPACTED, &[("segment.ms", "2000")]].concat());
        let torture = Self {
            broker,
            growing,
            partitions: AtomicI32::new(FIRST_PARTITIONS),
            last_version: AtomicI64::new(0),
            committed: Mutex::default(),
        };
        let producer = Producer::new(&torture.broker, &[]);
        let mut rng = Rng::with_seed(0);
        for topic in [PLAIN, MIXED, KEYED] {
            torture.record(torture.send(&producer, topic, FIRST_PARTITIONS, FIRST_MESSAGES, &mut rng));
        }
        torture
    }

    fn send(
        &self,
        producer: &Producer,
        topic: &'static str,
        partitions: i32,
        count: usize,
        rng: &mut Rng,
    ) -> Batch {
        let mut rows = Vec::new();
        let events = (0..count).map(|_| {
            let version = self.last_version.fetch_add(1, Relaxed) + 1;
            let id = if topic == KEYED { rng.i64(0..KEYS) } else { version };
            rows.push((id, version));
            let event = Event::json(&json!({"id": id, "version": version})).key(id.to_string());
            if topic == KEYED {
                return event;
            }
            let age = if rng.u8(..20) == 0 {
                rng.i64(0..86_400_000)
            } else {
                rng.i64(-SKEW_MS..3 * SKEW_MS)
            };
            event
                .partition(rng.i32(0..partitions))
                .timestamp(Utc::now().timestamp_millis() - age)
        });
        let positions = producer.send(topic, events);
        Batch {
            topic,
            rows,
            positions,
        }
    }

    fn record(&self, batch: Batch) {
        let mut committed = self.committed.lock().expect("no thread has failed");
        for ((id, version), (_, offset)) in batch.rows.into_iter().zip(batch.positions) {
            let latest = committed.entry((batch.topic, id)).or_insert((offset, version));
            *latest = (offset, version).max(*latest);
        }
    }

    /// Runs one random transaction, and returns whether it committed.
    fn transact(&self, producer: &Producer, partitions: i32, rng: &mut Rng) -> bool {
        producer.begin();
        let mut batches = Vec::new();
        for _ in 0..rng.u8(1..=3) {
            pause(rng, 1, 30);
            batches.push(self.send(producer, MIXED, partitions, any_magnitude(rng, 1, 100), rng));
        }
        pause_before_commit(rng);
        let commits = rng.u8(..4) > 0;
        producer.end(commits);
        if commits {
            for batch in batches {
                self.record(batch);
            }
        }
        commits
    }

    /// Waits until the markers are written, and the moving `end_date` has passed every timestamp.
    fn settle(&self) {
        // Date math starts from a whole second, so the end may trail by one more.
        let passed = Utc::now().timestamp_millis() + 2 * SKEW_MS + 1_000;
        wait_until("no timestamp is held back", || {
            Utc::now().timestamp_millis() > passed
        });
        let [_, mixed] = &self.growing;
        wait_until("every transaction has ended", || !mixed.has_open_transactions());
    }
}

impl Target for Torture {
    fn feeds(&self) -> Vec<Feed> {
        let connector = self.broker.connector();
        let catalog = connector.discover();
        let streams = |names: &[&str]| names.iter().map(|name| catalog.by_own_cursor(name)).collect();
        let windowed = connector
            .clone()
            .with("end_date", format!("now-{}s", SKEW_MS / 1_000));
        vec![
            Feed::new("all topics", &connector, streams(&[PLAIN, MIXED, KEYED])),
            Feed::new("moving end_date", &windowed, streams(&[PLAIN, MIXED])),
        ]
    }

    fn write(&self, writer: usize, rng: &mut Rng, is_running: &dyn Fn() -> bool) -> usize {
        let is_transactional = writer.is_multiple_of(2);
        let mut committed = 0;
        while is_running() {
            // A producer does not notice new partitions for minutes, so new partitions need a new producer.
            let partitions = self.partitions.load(Relaxed);
            let producer = if is_transactional {
                Producer::transactional(&self.broker)
            } else {
                let codec = rng
                    .choice(["none", "gzip", "snappy", "lz4", "zstd"])
                    .expect("a codec");
                Producer::new(&self.broker, &[("compression.type", codec)])
            };
            while is_running() && partitions == self.partitions.load(Relaxed) {
                if is_transactional {
                    committed += usize::from(self.transact(&producer, partitions, rng));
                } else {
                    let topic = rng.choice([PLAIN, MIXED, KEYED]).expect("a topic");
                    self.record(self.send(&producer, topic, partitions, any_magnitude(rng, 1, 100), rng));
                }
                pause(rng, 10, 300);
            }
        }
        self.settle();
        committed
    }

    /// Kafka has no command that cuts a connection. Instead the broker freezes, or partitions are added.
    fn drop_connections(&self, rng: &mut Rng) -> usize {
        let partitions = self.partitions.load(Relaxed) + 1;
        if partitions <= MAX_PARTITIONS && rng.bool() {
            for topic in &self.growing {
                topic.grow_to(partitions);
            }
            self.partitions.store(partitions, Relaxed);
        } else {
            self.broker.pause();
            pause(rng, 100, 1_500);
            self.broker.resume();
        }
        0
    }

    fn restart(&self) {
        self.broker.restart();
    }

    fn crash(&self) {
        self.broker.crash();
        self.broker.start();
    }

    fn table(&self, stream: &str) -> Table {
        let committed = self.committed.lock().expect("no thread has failed");
        let of_topic = committed.iter().filter(|((topic, _), _)| *topic == stream);
        of_topic.map(|(&(_, id), &(_, version))| (id, version)).collect()
    }

    fn row(record: &Record) -> (i64, i64) {
        let value = record.get("value");
        let number = |field: &str| value[field].as_i64().expect("an integer");
        (number("id"), number("version"))
    }
}
