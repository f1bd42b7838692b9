//! The result of a connector's run, and assertions on it.

use std::collections::BTreeMap;
use std::fmt;
use std::process::ExitStatus;

use serde_json::Value;

use super::{Message, Record, name_of};

/// Everything that a run printed, and its exit status. Displays as a summary for failed assertions.
pub struct Output {
    pub messages: Vec<Message>,
    /// The text of `messages`.
    pub stdout: String,
    pub stderr: String,
    pub status: ExitStatus,
}

impl Output {
    /// Requires exit code 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{self}");
        self
    }

    /// Requires a failed run with an error of this `failure_type` whose message has all the `words`.
    #[track_caller]
    pub fn assert_error(&self, failure_type: &str, words: &[&str]) {
        let matches = |error: &Value| {
            let message = error["message"].as_str().unwrap_or_default();
            error["failure_type"] == failure_type && words.iter().all(|word| message.contains(word))
        };
        let found = !self.status.success() && self.errors().into_iter().any(matches);
        assert!(found, "expected a {failure_type} that mentions {words:?}\n{self}");
    }

    /// Requires a warning that has all the `words`.
    #[track_caller]
    pub fn assert_warning(&self, words: &[&str]) {
        let found = self
            .logs("WARN")
            .iter()
            .any(|log| words.iter().all(|word| log.contains(word)));
        assert!(found, "expected a warning that mentions {words:?}\n{self}");
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.messages.iter().filter_map(Message::record)
    }

    pub fn records_of(&self, stream: &str) -> impl Iterator<Item = &Record> {
        self.records().filter(move |record| record.stream() == stream)
    }

    /// The data of one stream's records, in the order sent.
    pub fn rows(&self, stream: &str) -> Vec<Value> {
        self.records_of(stream).map(Record::json).collect()
    }

    /// An integer field of every record, sorted, with repeats kept.
    pub fn integers(&self, field: &str) -> Vec<i64> {
        let mut values: Vec<_> = self
            .records()
            .map(|r| r.raw(field).parse().expect("an integer"))
            .collect();
        values.sort_unstable();
        values
    }

    /// The payloads of the messages of one type: `state`, `trace`, `log` and so on.
    pub fn payloads(&self, key: &str) -> Vec<&Value> {
        self.messages
            .iter()
            .filter_map(|message| message.payload(key))
            .collect()
    }

    /// The payload of a message that must occur exactly once.
    #[track_caller]
    pub fn only(&self, key: &str) -> &Value {
        let payloads = self.payloads(key);
        assert_eq!(payloads.len(), 1, "expected one {key}\n{self}");
        payloads[0]
    }

    /// The `--state` that the platform would save: the last STATE of each stream, or the global one.
    pub fn state(&self) -> Value {
        let owner = |state: &Value| state.pointer("/stream/stream_descriptor").map(name_of);
        let latest: BTreeMap<_, _> = self
            .payloads("state")
            .into_iter()
            .map(|s| (owner(s), s))
            .collect();
        latest.into_values().cloned().collect()
    }

    /// The payloads of one kind of TRACE: `error`, `estimate` or `stream_status`.
    pub fn traces(&self, kind: &str) -> Vec<&Value> {
        self.payloads("trace")
            .into_iter()
            .filter_map(|trace| trace.get(kind))
            .collect()
    }

    pub fn errors(&self) -> Vec<&Value> {
        self.traces("error")
    }

    /// A stream's statuses, in order.
    pub fn statuses(&self, stream: &str) -> Vec<&str> {
        let own = self.traces("stream_status").into_iter();
        let own = own.filter(|status| name_of(&status["stream_descriptor"]) == stream);
        own.map(|status| status["status"].as_str().expect("a status"))
            .collect()
    }

    pub fn logs(&self, level: &str) -> Vec<&str> {
        let logs = self
            .payloads("log")
            .into_iter()
            .filter(|log| log["level"] == level);
        logs.map(|log| log["message"].as_str().expect("a message"))
            .collect()
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let records = self.records().count();
        let states = self.payloads("state").len();
        writeln!(f, "{}, {records} records, {states} states", self.status)?;
        for payload in self.payloads("log").into_iter().chain(self.errors()) {
            writeln!(f, "  {payload}")?;
        }
        write!(f, "{}", self.stderr)
    }
}
