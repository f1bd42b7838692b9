//! Feeds a transfer lines in memory, with sinks that are slow to make records durable, or that fail.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::{Value, json};
use tidemark_protocol::ChangeType;

use super::*;
use crate::sinks::{Operation, Refusal};
use crate::source::selection::tests::{logged_table, select_all, stream};

/// What a [`FakeSink`] was given.
#[derive(Default)]
struct Received {
    data: Vec<String>,
    operations: Vec<Operation>,
    /// The number of records before each checkpoint.
    checkpoints: Vec<usize>,
    durable_records: usize,
    calls: usize,
}

#[derive(Clone, Default)]
struct FakeSink {
    received: Rc<RefCell<Received>>,
    /// How many of the latest checkpoints are not durable before the end.
    lag: usize,
    /// Every call from this one on fails.
    fails_from: Option<usize>,
    /// Once it has this many checkpoints, the sink refuses the first stream from its second checkpoint on.
    refuses_at: Option<usize>,
}

impl FakeSink {
    fn call(&self) -> Result<std::cell::RefMut<'_, Received>> {
        let mut received = self.received.borrow_mut();
        received.calls += 1;
        if self.fails_from.is_some_and(|call| received.calls >= call) {
            return Err(Error::transient("The disk is full."));
        }
        Ok(received)
    }
}

impl Sink for FakeSink {
    fn write(&mut self, record: &Record<'_>) -> Result<()> {
        let mut received = self.call()?;
        received.data.push(record.data.to_owned());
        received.operations.push(record.operation()?);
        Ok(())
    }

    fn checkpoint(&mut self, number: u64, _: &RawState) -> Result<()> {
        let mut received = self.call()?;
        let records = received.data.len();
        received.checkpoints.push(records);
        assert_eq!(number, received.checkpoints.len() as u64);
        Ok(())
    }

    fn durable(&mut self) -> Result<u64> {
        let mut received = self.call()?;
        let durable = received.checkpoints.len().saturating_sub(self.lag);
        let records = received.checkpoints[..durable].last().copied().unwrap_or(0);
        received.durable_records = received.durable_records.max(records);
        Ok(durable as u64)
    }

    fn take_refusals(&mut self) -> Vec<Refusal> {
        let checkpoints = self.received.borrow().checkpoints.len();
        let refusal = self
            .refuses_at
            .take_if(|count| checkpoints >= *count)
            .map(|_| Refusal {
                stream: 0,
                error: Error::config("A value does not fit."),
                last_checkpoint: 1,
            });
        refusal.into_iter().collect()
    }

    fn finish(&mut self, _: &[bool]) -> Result<()> {
        self.call()?;
        self.lag = 0;
        Ok(())
    }
}

fn record(stream: &str, data: &str) -> String {
    format!(r#"{{"type":"RECORD","record":{{"stream":"{stream}","data":{data}}}}}"#)
}

/// A checkpoint of stream `a`, whose position is the number of records that it covers.
fn state(records: usize) -> String {
    let stream = json!({"stream_descriptor": {"name": "a"}, "stream_state": records});
    json!({"type": "STATE", "state": {"type": "STREAM", "stream": stream}}).to_string()
}

fn status(stream: &str, status: &str) -> String {
    let status = json!({"stream_descriptor": {"name": stream}, "status": status});
    json!({"type": "TRACE", "trace": {"type": "STREAM_STATUS", "emitted_at": 1, "stream_status": status}})
        .to_string()
}

fn position(state: &SourceState) -> usize {
    state
        .positions()
        .next()
        .map_or(0, |(_, position)| position.get().parse().unwrap())
}

fn selection(names: &[&str]) -> Selection {
    select_all(json!({"streams": names.iter().map(|name| stream(name)).collect::<Vec<_>>()}))
}

/// Polls the sinks and saves at every chance. Only the last line may lack its line break.
fn transfer(
    selection: &Selection,
    sinks: &[&FakeSink],
    output: &str,
    exit: Result<()>,
    save: Save<'_>,
) -> Outcome {
    let sinks = sinks
        .iter()
        .map(|sink| Box::new((*sink).clone()) as Box<dyn Sink>);
    let mut transfer = Transfer::new("shop", selection, sinks.collect(), SourceState::default());
    let read = output.split_inclusive('\n').try_for_each(|line| {
        transfer.next_poll = Instant::now();
        transfer.next_save = Instant::now();
        let next = match line.strip_suffix('\n') {
            Some(line) => Next::Line(line.as_bytes()),
            None => Next::Unterminated(line.as_bytes()),
        };
        transfer.handle(next, "source", save)
    });
    let read = read.and_then(|()| transfer.handle_exit(exit, "source"));
    transfer.finish(read)
}

fn run(selection: &Selection, lines: &[String]) -> (Outcome, Received) {
    let sink = FakeSink::default();
    let outcome = transfer(
        selection,
        &[&sink],
        &(lines.join("\n") + "\n"),
        Ok(()),
        &mut |_, _| Ok(()),
    );
    (outcome, sink.received.take())
}

#[test]
fn no_state_is_saved_ahead_of_the_records_that_are_durable_in_every_sink() {
    let selection = selection(&["a"]);
    let batch = |last| [record("a", "{}"), record("a", "{}"), state(last)].join("\n") + "\n";
    let output = [2, 4, 6, 8].map(batch).concat();
    // Each sink gets 18 calls, so this fails each of them at every step.
    for fails_from in (1..=18).map(Some).chain([None]) {
        for (failing_lag, other_lag, fails_first) in [
            (0, 0, true),
            (0, 2, false),
            (2, 0, true),
            (1, 9, false),
            (9, 1, false),
        ] {
            let failing = FakeSink {
                lag: failing_lag,
                fails_from,
                ..FakeSink::default()
            };
            let other = FakeSink {
                lag: other_lag,
                ..FakeSink::default()
            };
            let sinks = if fails_first {
                [&failing, &other]
            } else {
                [&other, &failing]
            };
            let assert_covered = |state: &SourceState| {
                for sink in sinks {
                    assert!(
                        position(state) <= sink.received.borrow().durable_records,
                        "{fails_from:?}, {failing_lag}"
                    );
                }
            };
            let mut saved = Vec::new();
            let outcome = transfer(&selection, &sinks, &output, Ok(()), &mut |state, records| {
                assert_covered(state);
                assert_eq!(position(state) as u64, records);
                saved.push(position(state));
                Ok(())
            });
            assert_covered(&outcome.state);
            match fails_from {
                None => {
                    assert_eq!(
                        saved,
                        [2, 4, 6, 8][..4_usize.saturating_sub(failing_lag.max(other_lag))]
                    );
                    assert_eq!(
                        (position(&outcome.state), outcome.records, outcome.errors.len()),
                        (8, 8, 0)
                    );
                }
                Some(call) => assert!(
                    !outcome.errors.is_empty(),
                    "a failure of call {call} went unreported"
                ),
            }
        }
    }
}

#[test]
fn a_slow_sink_gets_a_durable_state_saved_though_most_checkpoints_were_dropped() {
    let output: String = (1..=100)
        .map(|last| format!("{}\n{}\n", record("a", "{}"), state(last)))
        .collect();
    let sink = FakeSink {
        lag: 3 * MAX_PENDING,
        ..FakeSink::default()
    };
    let mut saved = Vec::new();
    let outcome = transfer(&selection(&["a"]), &[&sink], &output, Ok(()), &mut |state, _| {
        assert!(position(state) <= sink.received.borrow().durable_records);
        saved.push(position(state));
        Ok(())
    });
    assert!(saved.len() < 50 && saved.last() > Some(&50), "{saved:?}");
    assert_eq!(position(&outcome.state), 100);
}

#[test]
fn a_failed_save_stops_the_read() {
    let sink = FakeSink::default();
    let output = [record("a", "{}"), state(1), record("a", "{}")].join("\n");
    let outcome = transfer(&selection(&["a"]), &[&sink], &output, Ok(()), &mut |_, _| {
        Err(Error::transient("Taken over."))
    });
    assert_eq!(outcome.errors[0].to_string(), "Taken over.");
    assert_eq!(
        (sink.received.borrow().data.len(), outcome.complete.len()),
        (1, 0)
    );
}

#[test]
fn only_a_stream_that_never_failed_is_complete() {
    let lines = [
        status("a", "COMPLETE"),
        status("b", "INCOMPLETE"),
        status("b", "COMPLETE"),
        status("c", "STARTED"),
    ];
    let (outcome, _) = run(&selection(&["a", "b", "c", "d"]), &lines);
    assert_eq!(json!(outcome.complete), json!([{"name": "a"}]));
    assert!(outcome.errors[0].to_string().contains("left a stream incomplete"));
}

#[test]
fn invalid_json_from_another_authors_source_reaches_no_sink() {
    for invalid in [r#"{"id":}"#, r#"{"id":NaN}"#, r#"{"text":"a}"#] {
        let lines = [
            record("a", r#"{"id":1}"#),
            record("a", r#"{"id":2}"#),
            record("a", invalid),
            state(3),
        ];
        let (outcome, received) = run(&selection(&["a"]), &lines);
        assert_eq!(received.data, [r#"{"id":1}"#, r#"{"id":2}"#]);
        assert_eq!(position(&outcome.state), 0);
        assert!(outcome.errors[0].to_string().contains("cannot be read"));
    }
}

#[test]
fn the_last_line_of_a_killed_source_is_not_taken_for_a_record() {
    let whole = record("a", r#"{"a":{"b":{}},"c":1}"#);
    let output = format!("{whole}\n{}", whole.replace(r#"{}},"c":1}}}"#, r#"{"c":{}}}"#));
    let sink = FakeSink::default();
    let killed = Err(Error::transient("It was killed."));
    let outcome = transfer(
        &selection(&["a", "_assets"]),
        &[&sink],
        &output,
        killed,
        &mut |_, _| Ok(()),
    );
    assert_eq!(sink.received.borrow().data.len(), 1);
    assert_eq!(outcome.errors[0].to_string(), "It was killed.");
}

#[test]
fn a_legacy_state_is_refused_with_the_remedy() {
    let legacy = json!({"type": "STATE", "state": {"data": {"at": 2}}}).to_string();
    let (outcome, _) = run(&selection(&["a"]), &[state(1), legacy]);
    assert_eq!(
        (outcome.errors[0].failure(), position(&outcome.state)),
        (Failure::Config, 1)
    );
    assert!(outcome.errors[0].to_string().contains("Upgrade the source"));
}

#[test]
fn change_fields_give_the_operation_unless_they_are_a_tables_own_columns() {
    let mut loaded_by_airbyte = logged_table("copy");
    loaded_by_airbyte["default_cursor_field"] = json!(["updated_at"]);
    let selection = select_all(json!({"streams": [logged_table("orders"), loaded_by_airbyte]}));
    let line = |(stream, data): (&str, Value)| {
        json!({"type": "RECORD", "record": {"namespace": "public", "stream": stream, "data": data}})
            .to_string()
    };
    let records = [
        (
            "orders",
            json!({"_change_type": "created", "_ab_cdc_deleted_at": null}),
        ),
        (
            "orders",
            json!({"_change_type": "updated", "note": {"_ab_cdc_deleted_at": "now"}}),
        ),
        ("orders", json!({"_change_type": "U"})),
        ("orders", json!({"_change_type": "deleted"})),
        ("orders", json!({"_ab_cdc_deleted_at": "2024-01-01T00:00:00Z"})),
        (
            "copy",
            json!({"_change_type": "deleted", "_ab_cdc_deleted_at": "2024-01-01T00:00:00Z"}),
        ),
    ];
    let (_, received) = run(&selection, &records.map(line));
    use Operation::{Delete, Upsert};
    assert_eq!(
        received.operations,
        [
            Upsert(Some(ChangeType::Created)),
            Upsert(Some(ChangeType::Updated)),
            Upsert(None),
            Delete,
            Delete,
            Upsert(None)
        ]
    );
}

#[test]
fn a_refusal_takes_back_its_streams_later_checkpoints_and_spares_the_other_streams() {
    let selection = selection(&["a", "b"]);
    let mut lines = Vec::new();
    for count in 1..=4 {
        lines.extend([record("a", "{}"), state(count)]);
    }
    lines.push(record("b", r#"{"id":1}"#));
    for refuses_at in 1..=4 {
        let sink = FakeSink {
            lag: 4,
            refuses_at: Some(refuses_at),
            ..FakeSink::default()
        };
        let outcome = transfer(
            &selection,
            &[&sink],
            &lines.join("\n"),
            Ok(()),
            &mut |_, _| Ok(()),
        );
        assert_eq!((position(&outcome.state), outcome.errors.len()), (1, 1));
        assert_eq!(outcome.complete, [selection.streams[1].id.clone()]);
        assert_eq!(sink.received.borrow().data.last().unwrap(), r#"{"id":1}"#);
    }
}
