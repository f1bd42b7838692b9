//! source-notion against a fake of the service.

mod assets;
mod caps;
mod changes;
mod conformance;
mod faults;
mod properties;
mod scale;
mod streams;
mod validators;
mod windows;

use integration_tests::fakes::notion::{Id, Notion, Route, Workspace};
use integration_tests::{Connector, Output, Stream};
use serde_json::Value;

/// Incremental reads of one stream of a new workspace, each from the state that the last one left.
struct Syncs {
    notion: Notion,
    connector: Connector,
    stream: Stream,
    state: Option<Value>,
}

impl Syncs {
    /// Also returns the result of `fill`.
    fn of<T>(stream: &str, fill: impl FnOnce(&mut Workspace) -> T) -> (Self, T) {
        let notion = Notion::start();
        let made = fill(&mut notion.workspace());
        let connector = notion.connector();
        let stream = connector.discover().by_own_cursor(stream);
        notion.workspace().traffic.reset_counts();
        (
            Self {
                notion,
                connector,
                stream,
                state: None,
            },
            made,
        )
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.connector = self.connector.clone().with(key, value);
    }

    fn change<T>(&self, change: impl FnOnce(&mut Workspace) -> T) -> T {
        change(&mut self.notion.workspace())
    }

    /// A read that may fail.
    #[track_caller]
    fn attempt(&mut self) -> Output {
        self.notion.workspace().traffic.reset_counts();
        let output = self
            .connector
            .read(std::slice::from_ref(&self.stream), self.state.as_ref());
        if !output.payloads("state").is_empty() {
            self.state = Some(output.state());
        }
        output
    }

    #[track_caller]
    fn rows(&mut self) -> Vec<Value> {
        self.attempt().success().rows(&self.stream.name())
    }

    /// Requires a read to send these items, each once.
    #[track_caller]
    fn assert_sends(&mut self, expected: &[Id]) {
        assert_eq!(ids_in(&self.attempt().success()), sorted_ids(expected));
    }

    /// How many requests the last read sent to `route`.
    fn count(&self, route: Route) -> usize {
        self.notion.workspace().traffic.count(route)
    }
}

/// Sorted, with repeats kept.
fn ids_in(output: &Output) -> Vec<String> {
    let mut ids: Vec<_> = output
        .records()
        .map(|record| record.raw("id").replace('"', ""))
        .collect();
    ids.sort();
    ids
}

fn sorted_ids(ids: &[Id]) -> Vec<String> {
    let mut ids: Vec<_> = ids.iter().map(Id::to_string).collect();
    ids.sort();
    ids
}

/// Requires some reads to have sent these items between them, perhaps more than once.
#[track_caller]
fn assert_covered(outputs: &[Output], expected: &[Id]) {
    let sent: std::collections::BTreeSet<_> = outputs.iter().flat_map(ids_in).collect();
    assert_eq!(Vec::from_iter(sent), sorted_ids(expected));
}
