//! Topics, messages and repeated syncs for the Kafka tests.

use std::ops::Range;

use integration_tests::servers::kafka::{Event, PartitionOffset, Topic};
use integration_tests::{Connector, Output, Record, Running, Stream};
use serde_json::{Value, json};

/// The number of messages that [`start_long_read`] produces.
pub(super) const BULK: usize = 4_000;

/// Messages `{"n": n}`, spread over the partitions round-robin.
pub(super) fn numbered(numbers: Range<i64>, partitions: i64) -> impl Iterator<Item = Event> {
    numbers.map(move |n| Event::json(&json!({"n": n})).partition((n % partitions) as i32))
}

/// A topic on the shared broker with `count` [`numbered`] messages.
pub(super) fn filled(partitions: i32, count: i64) -> Topic {
    let topic = Topic::new(partitions);
    topic.produce(numbered(0..count, partitions.into()));
    topic
}

/// The `n` of every record, sorted, with repeats kept.
pub(super) fn numbers(output: &Output) -> Vec<i64> {
    let number = |record: &Record| record.get("value")["n"].as_i64().expect("a numbered message");
    let mut numbers: Vec<_> = output.records().map(number).collect();
    numbers.sort_unstable();
    numbers
}

/// The partition and offset of every record, sorted, with repeats kept.
pub(super) fn positions(output: &Output) -> Vec<PartitionOffset> {
    let position = |record: &Record| {
        (
            record.raw("partition").parse().unwrap(),
            record.raw("offset").parse().unwrap(),
        )
    };
    let mut positions: Vec<_> = output.records().map(position).collect();
    positions.sort_unstable();
    positions
}

/// One field of every record, in the order sent.
pub(super) fn column(output: &Output, field: &str) -> Value {
    output.records().map(|record| record.get(field)).collect()
}

/// Fills partition 0 with far more bytes than the connector buffers, and holds a read at its first record.
pub(super) fn start_long_read(topic: &Topic, connector: &Connector) -> Running {
    let padding = "x".repeat(10_000);
    topic.produce((0..BULK).map(|n| format!(r#"{{"n": {n}, "padding": "{padding}"}}"#)));
    let mut running = connector.spawn_read(&[topic.incremental()], None);
    running.read_records(1);
    running
}

/// Incremental reads of one topic, each from the last state that any of them sent.
pub(super) struct Syncs {
    pub(super) connector: Connector,
    pub(super) state: Option<Value>,
    stream: Stream,
}

impl Syncs {
    pub(super) fn new(topic: &Topic) -> Self {
        Self {
            connector: topic.connector(),
            state: None,
            stream: topic.incremental(),
        }
    }

    /// Changes the config of later reads.
    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        self.connector = self.connector.clone().with(key, value);
        self
    }

    /// Runs one read, which may fail, and keeps its last state.
    #[track_caller]
    pub(super) fn run(&mut self) -> Output {
        let output = self
            .connector
            .read(std::slice::from_ref(&self.stream), self.state.as_ref());
        if !output.payloads("state").is_empty() {
            self.state = Some(output.state());
        }
        output
    }

    /// Requires a read that succeeds with exactly these [`numbers`].
    #[track_caller]
    pub(super) fn expect(&mut self, expected: impl IntoIterator<Item = i64>) -> Output {
        let output = self.run().success();
        assert_eq!(numbers(&output), Vec::from_iter(expected), "{output}");
        output
    }
}
