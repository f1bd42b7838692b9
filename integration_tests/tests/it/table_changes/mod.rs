//! A table changes under a stream in ways that its mode does not see by itself.

mod mysql;
mod postgres;

use std::collections::BTreeMap;

use integration_tests::{Connector, Output, Record, Stream};
use serde_json::Value;

/// The number of rows in a test's table. Their stamps are old, so no lookback covers them.
const ROWS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    /// By this column.
    Cursor(&'static str),
    Xmin,
    Cdc,
}

/// What a sync may send after a change.
#[derive(Clone, Copy, Debug)]
enum Sends {
    Nothing,
    AtMost(usize),
    /// As many records as a right copy takes.
    Any,
}

/// A destination for one stream, which keeps the last record for each `id`.
struct Destination {
    connector: Connector,
    name: String,
    mode: Mode,
    state: Option<Value>,
    rows: BTreeMap<String, Value>,
}

impl Destination {
    fn new(connector: Connector, name: &str, mode: Mode) -> Self {
        Self {
            connector,
            name: name.to_owned(),
            mode,
            state: None,
            rows: BTreeMap::new(),
        }
    }

    /// Syncs until the bookmark has passed every row that it can.
    #[track_caller]
    fn synced(connector: Connector, name: &str, mode: Mode) -> Self {
        let mut destination = Self::new(connector, name, mode);
        destination.sync();
        destination.sync();
        destination
    }

    /// The stream as a new catalog has it.
    fn stream(&self) -> Stream {
        let catalog = self.connector.discover();
        match self.mode {
            Mode::Cursor(cursor) => catalog.incremental(&self.name, cursor),
            Mode::Xmin | Mode::Cdc => catalog.by_own_cursor(&self.name),
        }
    }

    fn read(&self, stream: Stream) -> Output {
        self.connector.read(&[stream], self.state.as_ref())
    }

    #[track_caller]
    fn sync(&mut self) -> Output {
        let output = self.read(self.stream()).success();
        self.keep(&output);
        output
    }

    fn keep(&mut self, output: &Output) {
        for record in output.records() {
            if self.mode == Mode::Cdc && record.is_deletion() {
                self.rows.remove(record.raw("id"));
            } else {
                self.rows.insert(record.raw("id").to_owned(), record.columns());
            }
        }
        self.state = Some(output.state());
    }

    /// Requires that a sync leaves each of the table's rows right in the copy, and that the next sends nothing.
    #[track_caller]
    fn assert_follows(&mut self, change: &str, sends: Sends) {
        let output = self.sync();
        let context = format!("{:?}: {change}\n{output}", self.mode);
        self.assert_holds_table(&context);
        let most = match sends {
            Sends::Nothing => 0,
            Sends::AtMost(records) => records,
            Sends::Any => usize::MAX,
        };
        assert!(output.records().count() <= most, "expected {sends:?}, {context}");
        let next = self.sync();
        assert_eq!(next.records().count(), 0, "in the sync after {context}\n{next}");
    }

    /// A column that a record lacks counts as null. Deleted rows may stay.
    #[track_caller]
    fn assert_holds_table(&self, context: &str) {
        for row in self.connector.read_all(&self.name).records().map(Record::columns) {
            let copy = self.rows.get(&row["id"].to_string()).unwrap_or(&Value::Null);
            let is_right = row
                .as_object()
                .unwrap()
                .iter()
                .all(|(name, value)| copy[name] == *value);
            assert!(is_right, "the table has {row} and the copy {copy}, {context}");
        }
    }
}
