//! The limit that Airbyte puts on the state of all streams together.
//!
//! One stream's saved state is padded, and stands for the thousands of streams that the protocol crate's unit tests play.

use integration_tests::servers::postgres::Database;
use integration_tests::{Connector, Output, Stream};
use serde_json::Value;

const MIB: usize = 1 << 20;

/// Every row lies within the default lookback, and so has a fingerprint.
fn tables(names: &[&str]) -> Database {
    let table = |name: &&str| {
        format!(
            "CREATE TABLE {name} (id int PRIMARY KEY, note text, updated_at timestamptz DEFAULT now());
             INSERT INTO {name} SELECT generate_series(1, 500);"
        )
    };
    Database::new(&names.iter().map(table).collect::<String>())
}

fn streams(connector: &Connector, names: &[&str]) -> Vec<Stream> {
    let catalog = connector.discover();
    names
        .iter()
        .map(|name| catalog.incremental(&format!("public.{name}"), "updated_at"))
        .collect()
}

fn under_airbyte(connector: Connector) -> Connector {
    connector
        .with_env("WORKER_JOB_ID", "1")
        .with_env("WORKER_JOB_ATTEMPT", "0")
}

/// Pads the last stream's state. That stream is read last, so the others find the room taken.
fn padded(mut state: Value, bytes: usize) -> Value {
    let last = state.as_array_mut().unwrap().last_mut().unwrap();
    let entry = match last.pointer_mut("/global/stream_states") {
        Some(streams) => streams.as_array_mut().unwrap().last_mut().unwrap(),
        None => &mut last["stream"],
    };
    entry["stream_state"]["summary"] = "x".repeat(bytes).into();
    state
}

fn size_of_first_state(output: &Output) -> usize {
    output.state()[0].to_string().len()
}

#[test]
fn a_stream_that_lacks_room_keeps_fewer_fingerprints_and_still_sends_only_after_a_change() {
    let db = tables(&["a", "z"]);
    let (connector, streams) = (
        under_airbyte(db.connector()),
        streams(&db.connector(), &["a", "z"]),
    );
    let roomy = connector.read(&streams, None).success();
    let read = |last: &Output| {
        connector
            .read(&streams, Some(&padded(last.state(), 8 * MIB)))
            .success()
    };

    let tight = read(&roomy);
    tight.assert_warning(&["10 MiB", "fewer fingerprints"]);
    assert!(size_of_first_state(&tight) < size_of_first_state(&roomy) - 5000);
    let idle = read(&tight);
    assert_eq!((tight.records().count(), idle.records().count()), (0, 0));

    db.execute("UPDATE a SET note = 'changed' WHERE id = 250");
    let changed = read(&idle);
    assert!(
        changed
            .rows("public.a")
            .iter()
            .any(|row| row["note"] == "changed"),
        "{changed}"
    );
    assert_eq!(read(&changed).records().count(), 0);
}

#[test]
fn new_streams_that_cannot_fit_fail_under_airbyte_alone() {
    let db = tables(&["a", "b", "z"]);
    let streams = streams(&db.connector(), &["a", "b", "z"]);
    let state = padded(
        db.connector().read(&streams[2..], None).success().state(),
        9 * MIB,
    );

    let refused = under_airbyte(db.connector()).read(&streams, Some(&state));
    refused.assert_error("config_error", &["public.a", "10 MiB", "several connections"]);
    refused.assert_error("config_error", &["public.b", "10 MiB"]);
    assert_eq!(refused.records_of("public.b").count(), 0);
    assert_eq!(refused.statuses("public.z"), ["STARTED", "COMPLETE"]);

    let as_the_runner_starts_it = db.connector().with_env("WORKER_JOB_ID", "0");
    assert_eq!(
        as_the_runner_starts_it
            .read(&streams, Some(&state))
            .success()
            .records()
            .count(),
        1000
    );
}

#[test]
fn a_logs_state_is_compressed_and_a_table_that_cannot_fit_fails_before_its_snapshot() {
    let db = tables(&["a", "b", "y", "z"]);
    db.publish("FOR ALL TABLES");
    let mut follower = db.follower(&["public.b", "public.y", "public.z"]);
    follower.connector = under_airbyte(follower.connector);
    follower.state = Some(padded(follower.sync().state(), 8 * MIB));
    for id in [501, 502] {
        db.execute(&format!("INSERT INTO b VALUES ({id})"));
        let output = follower.sync();
        assert_eq!(output.integers("id"), [id]);
        assert!(output.state()[0]["global"]["shared_state"]["progress"]["packed"].is_string());
    }

    follower.state = Some(padded(follower.state.take().unwrap(), 9 * MIB));
    follower.select(&["public.a", "public.b", "public.y", "public.z"]);
    let refused = follower.read();
    refused.assert_error("config_error", &["10 MiB", "several connections"]);
    assert_eq!(refused.records().count(), 0);

    follower.state = Some(padded(refused.state(), 0));
    assert_eq!(follower.sync().records_of("public.a").count(), 500);
}
