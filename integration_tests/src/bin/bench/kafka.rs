//! source-kafka against `kcat`, in plaintext.

use std::sync::LazyLock;

use fastrand::Rng;
use integration_tests::servers::kafka::{self, Broker, Event, Listener, Topic};
use integration_tests::{Stream, binary};
use serde_json::json;
use tempfile::TempDir;

use crate::job::{Job, file_argument};
use crate::report::{Baseline, Row, Target, count};
use crate::{Settings, growth};

const MESSAGE_BYTES: usize = 400;
const WORDS: [&str; 8] = [
    "fragile", "leave", "at", "the", "door", "gift", "wrapped", "express",
];

// Docker's port proxy would distort the ratios.
static BROKER: LazyLock<Broker> = LazyLock::new(|| Broker::builder().local().start());

pub(crate) fn read(settings: &Settings, messages: u64, partitions: i32, codec: &str) -> Vec<Row> {
    let messages = settings.scaled(messages);
    let Some(source) = Source::filled(messages, partitions, codec) else {
        return Vec::new();
    };
    let ours = source.read();
    assert_eq!(ours.sent().records, messages);

    let baseline = Baseline {
        name: "kcat -C -e -J",
        job: source.kcat().args(["-C", "-e", "-J", "-q"]),
    };
    let compression = if codec == "none" {
        String::new()
    } else {
        format!(", {codec}")
    };
    let work = format!(
        "Kafka, {} messages, {partitions} partitions{compression}",
        count(messages)
    );
    vec![Row::measure(
        work,
        &ours,
        &baseline,
        Target {
            ratio: 1.0,
            mebibytes: Some(96.0),
        },
        settings.rounds,
    )]
}

pub(crate) fn nothing_new(settings: &Settings) -> Vec<Row> {
    let Some(source) = Source::filled(settings.scaled(1_000_000), 6, "none") else {
        return Vec::new();
    };
    let first = source.read();
    let state = first.sent().state();
    let ours = first.args([file_argument(&source.files, "state", &state)]);
    assert_eq!(ours.sent().records, 0);

    let baseline = Baseline {
        name: "kcat -L",
        job: source.kcat().args(["-L"]),
    };
    let target = Target {
        ratio: 2.0,
        mebibytes: None,
    };
    vec![Row::measure(
        "Kafka, nothing new".into(),
        &ours,
        &baseline,
        target,
        settings.rounds * 5,
    )]
}

/// Messages that are a thousand times their compressed size.
pub(crate) fn growth(settings: &Settings) -> Vec<Row> {
    if !kafka::is_available() {
        return Vec::new();
    }
    let prepare = |messages| {
        let source = Source::empty(1);
        let value = json!("a".repeat(500_000)).to_string();
        let events = (0..messages).map(|_| Event::new(&value));
        source.topic.produce_with(&[("compression.type", "gzip")], events);
        let job = source.read();
        assert_eq!(job.sent().records, messages);
        (source, job)
    };
    let work = "Kafka, {} gzip messages of 500 kB of one letter";
    vec![growth::measure(settings, work, 2_000, prepare)]
}

/// A topic, and the commands that read it.
struct Source {
    topic: Topic,
    files: TempDir,
}

impl Source {
    fn empty(partitions: i32) -> Self {
        Self {
            topic: BROKER.topic(partitions, &[]),
            files: tempfile::tempdir().expect("create a folder"),
        }
    }

    /// `None` if no broker can be installed.
    fn filled(messages: u64, partitions: i32, codec: &str) -> Option<Self> {
        if !kafka::is_available() {
            return None;
        }
        let source = Self::empty(partitions);
        let mut rng = Rng::with_seed(1);
        let events = (0..messages).map(|id| {
            Event::new(order(id, &mut rng))
                .key(id.to_string())
                .partition((id % partitions as u64) as i32)
        });
        source.topic.produce_with(
            &[
                ("compression.type", codec),
                ("linger.ms", "50"),
                ("max.in.flight", "5"),
            ],
            events,
        );
        // Leaves the kernel no pages to write during the timed runs.
        BROKER.sandbox().sh("sync -f .");
        Some(source)
    }

    fn read(&self) -> Job {
        let catalog = Stream::catalog(&[self.topic.incremental()]);
        let files = [("config", self.topic.config()), ("catalog", catalog)];
        let files = files.map(|(flag, content)| file_argument(&self.files, flag, &content));
        Job::new(binary("source-kafka")).args(["read"]).args(files)
    }

    fn kcat(&self) -> Job {
        let root = &Broker::image().root;
        Job::new(root.join("usr/bin/kcat"))
            .env("LD_LIBRARY_PATH", root.join("opt/local-lib"))
            .args([
                "-b",
                &BROKER.address(Listener::Plaintext),
                "-t",
                self.topic.name(),
            ])
    }
}

impl Drop for Source {
    /// Otherwise this topic's partitions would slow the next case.
    fn drop(&mut self) {
        self.topic.delete();
    }
}

/// A JSON object of exactly [`MESSAGE_BYTES`].
fn order(id: u64, rng: &mut Rng) -> String {
    let customer = rng.u32(..100_000);
    let cents = rng.u32(..1_000_000);
    let reference = rng.u128(..);
    let item = rng.u16(..);
    let mut text = format!(
        r#"{{"id":{id},"customer_id":{customer},"status":"shipped","amount":{}.{:02},"paid":true,"coupon":null,"reference":"{reference:032x}","created_at":"2024-03-05T10:{:02}:{:02}Z","address":{{"city":"Rotterdam","country":"NL"}},"items":[{{"sku":"A-{item}","quantity":2}},{{"sku":"B-{customer}","quantity":1}}],"note":""#,
        cents / 100,
        cents % 100,
        id / 60 % 60,
        id % 60
    );
    while text.len() < MESSAGE_BYTES {
        text += WORDS[rng.usize(..WORDS.len())];
        text.push(' ');
    }
    text.truncate(MESSAGE_BYTES - 2);
    text + "\"}"
}
