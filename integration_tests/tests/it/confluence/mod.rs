//! source-confluence against a fake.

mod access;
mod assets;
mod changes;
mod conformance;
mod keys;
mod streams;
mod validators;
mod volume;

use integration_tests::fakes::confluence::{Confluence, Requests};
use integration_tests::{Connector, Output, Running, Stream};
use serde_json::Value;

/// One incremental stream, read again and again from its last state.
struct Syncs<'a> {
    confluence: &'a Confluence,
    connector: Connector,
    streams: [Stream; 1],
    state: Option<Value>,
}

impl<'a> Syncs<'a> {
    fn new(confluence: &'a Confluence, stream: &str) -> Self {
        let connector = confluence.connector();
        Self {
            confluence,
            streams: [connector.discover().by_own_cursor(stream)],
            connector,
            state: None,
        }
    }

    /// Like `new`, after a first read.
    #[track_caller]
    fn caught_up(confluence: &'a Confluence, stream: &str) -> Self {
        let mut syncs = Self::new(confluence, stream);
        syncs.run();
        syncs
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.connector = self.connector.clone().with(key, value);
    }

    fn spawn(&self) -> Running {
        self.confluence.site().take_requests();
        self.connector.spawn_read(&self.streams, self.state.as_ref())
    }

    /// A run that must succeed.
    #[track_caller]
    fn run(&mut self) -> Output {
        let output = self.spawn().finish().success();
        self.state = Some(output.state());
        output
    }

    /// The ids of the documents that a run sends.
    #[track_caller]
    fn ids(&mut self) -> Vec<u64> {
        ids(&self.run())
    }

    /// What a run of `_assets` reports, such as `deleted document:7`, sorted.
    #[track_caller]
    fn changes(&mut self) -> Vec<String> {
        let changes = self.run().changes("_assets", "urn").into_iter();
        let mut changes: Vec<_> = changes
            .map(|change| change.replace(URN, "").replace('"', ""))
            .collect();
        changes.sort();
        changes
    }

    /// Counts the last run's requests.
    #[track_caller]
    fn assert_requests(&self, listings: usize, bodies: usize) {
        assert_eq!(
            self.confluence.site().take_requests(),
            Requests { listings, bodies }
        );
    }
}

const URN: &str = "urn:confluence:acme.example:";
const NOTHING: [&str; 0] = [];

/// Sorted, with repeats kept.
fn ids(output: &Output) -> Vec<u64> {
    let mut ids: Vec<_> = output
        .records()
        .map(|record| record.raw("id").trim_matches('"').parse().unwrap())
        .collect();
    ids.sort_unstable();
    ids
}
