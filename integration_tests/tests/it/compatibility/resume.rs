//! Saves a connector's states, and goes on from saved ones on a source that was rebuilt with the same data.

use std::slice;

use integration_tests::{Connector, Output, Stream};
use serde_json::{Value, json};

use super::fixtures;

/// What a read from a saved state must do on the rebuilt source.
#[derive(Clone, Copy)]
pub(super) enum Then {
    /// It sends each record that came after the state, once, and no other.
    GoesOn,
    /// It sends those, and perhaps earlier ones.
    MayRepeat,
    StartsAgain,
    /// The position holds only on the server that gave it. A connector compares sources after it has parsed the
    /// whole position, so this refusal shows that it did.
    KnowsItsServer,
}

pub(super) struct Case {
    connector: Connector,
    stream: Stream,
    /// The field that tells records apart.
    key: &'static str,
    checkpoint: Option<Then>,
    finished: Then,
}

impl Case {
    pub(super) fn new(connector: Connector, stream: Stream, key: &'static str) -> Self {
        let finished = if stream.0["sync_mode"] == "incremental" {
            Then::GoesOn
        } else {
            Then::StartsAgain
        };
        Self {
            connector,
            stream,
            key,
            checkpoint: Some(Then::GoesOn),
            finished,
        }
    }

    pub(super) fn by_own_cursor(connector: Connector, stream: &str, key: &'static str) -> Self {
        let stream = connector.discover().by_own_cursor(stream);
        Self::new(connector, stream, key)
    }

    /// `None` is for a read that has no checkpoint before its end.
    pub(super) fn at_checkpoint(self, checkpoint: Option<Then>) -> Self {
        Self { checkpoint, ..self }
    }

    pub(super) fn of_assets(connector: Connector) -> Self {
        Self::by_own_cursor(connector, "_assets", "urn").at_checkpoint(None)
    }

    pub(super) fn when_finished(self, finished: Then) -> Self {
        Self { finished, ..self }
    }

    pub(super) fn bound_to_its_server(self) -> Self {
        Self {
            checkpoint: Some(Then::KnowsItsServer),
            finished: Then::KnowsItsServer,
            ..self
        }
    }

    /// Tests every version's checkpoint, adds one record, and tests every version's finished state.
    pub(super) fn test(&self, name: &str, add_record: impl FnOnce()) {
        let whole = self.read(&self.connector, None).success();
        let keys = self.keys(&whole);
        let namespace = &self.stream.0["stream"]["namespace"];
        if let Some(then) = self.checkpoint {
            for fixture in fixtures(&format!("{name}.checkpoint"), || {
                self.first_checkpoint(&whole, &keys)
            }) {
                let sent: Vec<(usize, usize)> = serde_json::from_value(fixture["sent"].clone()).unwrap();
                let is_owed =
                    |place: &usize| !sent.iter().any(|(first, last)| (first..=last).contains(&place));
                let owed: Vec<_> = (0..keys.len())
                    .filter(is_owed)
                    .map(|place| keys[place].clone())
                    .collect();
                assert!(
                    !owed.is_empty() && owed.len() < keys.len(),
                    "the checkpoint is not in mid-read"
                );
                self.assert_follows(&fixture, then, &owed, &keys);
            }
        }
        let finished = fixtures(
            &format!("{name}.finished"),
            || json!({"namespace": namespace, "state": whole.state()}),
        );
        add_record();
        let all = self.keys(&self.read(&self.connector, None).success());
        let added: Vec<_> = all
            .iter()
            .filter(|key| keys.binary_search(key).is_err())
            .cloned()
            .collect();
        assert_eq!(added.len(), 1);
        finished
            .iter()
            .for_each(|fixture| self.assert_follows(fixture, self.finished, &added, &all));
    }

    fn read(&self, connector: &Connector, state: Option<&Value>) -> Output {
        connector.read(slice::from_ref(&self.stream), state)
    }

    /// Sorted, with repeats kept.
    fn keys(&self, output: &Output) -> Vec<Key> {
        let mut keys: Vec<_> = output.records().map(|record| key(record.raw(self.key))).collect();
        keys.sort();
        keys
    }

    /// The first STATE that follows a record. `sent` has the records before it, as ranges of places in `keys`.
    fn first_checkpoint(&self, whole: &Output, keys: &[Key]) -> Value {
        let mut places = Vec::new();
        let state = whole.messages.iter().find_map(|message| {
            places.extend(
                message
                    .record()
                    .map(|record| keys.binary_search(&key(record.raw(self.key))).unwrap()),
            );
            message.payload("state").filter(|_| !places.is_empty())
        });
        assert!(places.len() < keys.len(), "no checkpoint came before the end");
        places.sort_unstable();
        let sent: Vec<_> = places
            .chunk_by(|a, b| a + 1 == *b)
            .map(|run| [run[0], run[run.len() - 1]])
            .collect();
        json!({"namespace": self.stream.0["stream"]["namespace"], "sent": sent, "state": [state]})
    }

    #[track_caller]
    fn assert_follows(&self, fixture: &Value, then: Then, owed: &[Key], all: &[Key]) {
        // MySQL's namespace is the database, whose name is new in each test.
        let (old, new) = (&fixture["namespace"], &self.stream.0["stream"]["namespace"]);
        let [old, new] = [old, new].map(|name| format!(r#""namespace":{name}"#));
        let mut state = fixture["state"].to_string().replace(&old, &new);
        // So is a fake's port, which a saved link to the next page holds.
        if let Some((before, link)) = state.split_once("http://127.0.0.1:") {
            let address = self.connector.config()["api_url"].as_str().unwrap();
            state = format!("{before}{address}{}", link.trim_start_matches(char::is_numeric));
        }
        let may_move = !matches!(then, Then::KnowsItsServer);
        let connector = self.connector.clone().with("allow_source_change", may_move);
        let output = self.read(&connector, Some(&serde_json::from_str(&state).unwrap()));
        let expected = match then {
            Then::GoesOn => owed,
            Then::MayRepeat => {
                let sent = self.keys(&output.success());
                return assert!(
                    owed.iter().all(|key| sent.binary_search(key).is_ok()),
                    "lost after {state}"
                );
            }
            Then::StartsAgain => all,
            Then::KnowsItsServer => {
                output.assert_error("config_error", &["came from another source"]);
                let moved = connector.with("allow_source_change", true);
                let moved = self.read(&moved, Some(&serde_json::from_str(&state).unwrap()));
                assert!(!moved.to_string().contains("damaged"), "{moved}");
                &[]
            }
        };
        let is_expected = self.keys(&output) == expected && output.status.success() == may_move;
        assert!(
            is_expected,
            "expected {} records after {state:.2000}\n{output}",
            expected.len()
        );
    }
}

/// A key's length and text, so that numbers sort by value.
type Key = (usize, String);

fn key(text: &str) -> Key {
    (text.len(), text.to_owned())
}
