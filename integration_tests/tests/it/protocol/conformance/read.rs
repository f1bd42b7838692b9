//! What the platform expects of `read`, and what we promise about its state.

use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use integration_tests::fakes::destination::assert_survives;
use integration_tests::{Message, Output, Record, Stream};
use serde_json::{Value, json};

use super::{Fixture, assert_valid, list, steps};

pub(crate) fn every_stream_yields_valid_records_and_again_in_a_second_full_refresh(fixture: &Fixture) {
    let streams = fixture.all_full_refresh();
    let read = || {
        let start = now_in_ms();
        let output = fixture.connector.read(&streams, None).success();
        let span = start..=now_in_ms();
        assert!(
            output.records().all(|record| span.contains(&record.emitted_at)),
            "emitted_at is not now"
        );
        output
    };
    let (first, second) = (read(), read());
    assert_eq!(first.records_of(fixture.stream).count(), fixture.records);

    let mut cases = Vec::new();
    for stream in &streams {
        let (name, rows) = (stream.name(), first.rows(&stream.name()));
        assert!(!rows.is_empty(), "{name} has no records");
        assert!(
            identities(stream, &second.rows(&name)).is_superset(&identities(stream, &rows)),
            "{name}"
        );
        assert_survives(stream, first.records_of(&name));
        cases.push((&stream.0["stream"]["json_schema"], rows));
    }
    assert_valid(&cases);
}

pub(crate) fn a_bad_catalog_yields_an_error(fixture: &Fixture) {
    let mut unknown = fixture.full_refresh();
    unknown.0["stream"]["name"] = "no_such_stream".into();
    fixture
        .connector
        .read(std::slice::from_ref(&unknown), None)
        .assert_error("config_error", &["no_such_stream"]);
    let invalid = unknown.with("sync_mode", "often");
    fixture
        .connector
        .read(&[invalid], None)
        .assert_error("config_error", &["catalog.json", "sync_mode"]);
}

pub(crate) fn an_unchanged_source_sends_nothing_and_a_change_arrives(fixture: &Fixture) {
    let streams = fixture.all_incremental();
    let read = |state: &Value| fixture.connector.read(&streams, Some(state)).success();
    let assert_idle = |state: &Value| {
        let idle = read(state);
        assert_eq!(idle.records().count(), 0, "{idle}");
        idle.state()
    };
    let first = fixture.connector.read(&streams, None).success();
    assert_eq!(first.records_of(fixture.stream).count(), fixture.records);
    // An idle run keeps the position, also if its descriptors were rebuilt as Airbyte's tests do.
    let state = assert_idle(&without_namespaces(assert_idle(&first.state())));

    (fixture.add_record)();
    let changed = read(&state);
    for stream in &streams {
        let name = stream.name();
        assert_survives(stream, first.records_of(&name).chain(changed.records_of(&name)));
    }
    let [old, new] = [&first, &changed].map(|output| table(output.records_of(fixture.stream)));
    assert_eq!(new.difference(&old).count(), 1, "{changed}");
    // A few old records may share a bucket of fingerprints with the new one.
    assert!(new.len() <= 1 + fixture.records / 100, "{changed}");
    assert_idle(&changed.state());
}

pub(crate) fn a_full_refresh_resumes_from_every_checkpoint(fixture: &Fixture) {
    assert_resumes(
        fixture,
        fixture.full_refresh().with("destination_sync_mode", "append"),
    );
}

pub(crate) fn an_incremental_read_resumes_from_every_checkpoint(fixture: &Fixture) {
    assert_resumes(fixture, fixture.incremental());
}

/// The records before any checkpoint and those of a read from it are the table, each once.
fn assert_resumes(fixture: &Fixture, stream: Stream) {
    // As in a retry of one job. In another, a finished full refresh would start again.
    let connector = fixture.connector.clone().with_env("WORKER_JOB_ID", "1");
    let streams = [stream];
    let whole = connector.read(&streams, None).success();
    let expected = table(whole.records());
    assert_eq!(expected.len(), fixture.records);

    let mut has_inner_checkpoint = false;
    for (before, state) in checkpoints(&whole) {
        let resumed = connector.read(&streams, Some(&json!([state]))).success();
        let records = || whole.records().take(before).chain(resumed.records());
        assert!(
            table(records()) == expected,
            "another table after {before} records and {state}\n{resumed}"
        );
        assert_eq!(records().count(), fixture.records, "repeats after {state}");
        has_inner_checkpoint |= (1..fixture.records).contains(&before);
    }
    // A slow read may make a timed checkpoint even where the fixture promises none.
    assert!(
        has_inner_checkpoint || !fixture.has_inner_checkpoint,
        "no checkpoint before the last record"
    );
}

/// Each STATE, with the number of records before it.
fn checkpoints(output: &Output) -> Vec<(usize, &Value)> {
    let (mut records, mut found) = (0, Vec::new());
    for message in &output.messages {
        records += usize::from(matches!(message, Message::Record(_)));
        found.extend(message.payload("state").map(|state| (records, state)));
    }
    found
}

/// The distinct records, as printed, without the fields that say when a change was captured.
fn table<'a>(records: impl Iterator<Item = &'a Record>) -> BTreeSet<Vec<&'a str>> {
    let own = |record: &'a Record| {
        record
            .data
            .iter()
            .filter(|(field, _)| !field.starts_with("_ab_cdc_"))
    };
    records
        .map(|record| own(record).map(|(_, value)| value.get()).collect())
        .collect()
}

/// The rows' keys, which must be scalars and not all null, or the rows themselves if there is no key.
fn identities(stream: &Stream, rows: &[Value]) -> BTreeSet<String> {
    let paths = list(&stream.0["stream"]["source_defined_primary_key"]);
    let identity = |row: &Value| {
        if paths.is_empty() {
            return row.to_string();
        }
        let key: Vec<_> = paths
            .iter()
            .map(|path| steps(path).fold(row, |value, step| &value[step]))
            .collect();
        assert!(
            key.iter().all(|part| !part.is_object() && !part.is_array()),
            "the key of {row}"
        );
        assert!(key.iter().any(|part| !part.is_null()), "the key of {row}");
        json!(key).to_string()
    };
    rows.iter().map(identity).collect()
}

fn without_namespaces(mut state: Value) -> Value {
    let descriptors = state.as_array_mut().unwrap().iter_mut();
    for descriptor in descriptors.filter_map(|entry| entry.pointer_mut("/stream/stream_descriptor")) {
        descriptor.as_object_mut().unwrap().remove("namespace");
    }
    state
}

fn now_in_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}
