//! Leaving Airbyte's connector, and starting without a snapshot.

use integration_tests::servers::mysql::{Flavour, on_both};
use serde_json::{Value, json};

use super::fixtures::{Capture, TWO_ROWS, alone, both, recommended};
use super::positions::gtids;

/// The changes of one sync.
#[track_caller]
fn changes(t: &mut Capture) -> Vec<String> {
    t.follower.sync().changes(&t.stream, "id")
}

fn without_a_snapshot_a_first_run_starts_at_the_present(flavour: Flavour) {
    let mut t = Capture::unsynced(recommended(flavour), TWO_ROWS);
    t.set("snapshot", "never");
    assert_eq!(changes(&mut t), [""; 0]);
    t.db.execute("DELETE FROM t WHERE id = 1");
    assert_eq!(changes(&mut t), ["deleted 1"]);
    let output = t.sync_after(
        "CREATE TABLE twin LIKE t; INSERT INTO twin VALUES (5, 'e'); RENAME TABLE t TO old, twin TO t",
    );
    output.assert_warning(&["out of date"]);
    assert_eq!(output.changes(&t.stream, "id"), ["deleted 2"]);
}

fn a_first_run_starts_at_a_gtid_set(flavour: Flavour) {
    let server = alone(flavour);
    let mut t = Capture::unsynced(&server, TWO_ROWS);
    t.set("start_position", gtids(&t.db));
    t.follower
        .read()
        .assert_error("config_error", &["only if `snapshot` is never"]);
    t.set("snapshot", "never");
    assert_eq!(t.follower.read().success().records().count(), 0);
    t.db.execute("DELETE FROM t WHERE id = 1");
    assert_eq!(changes(&mut t), ["deleted 1"]);
    t.db.execute("DELETE FROM t");
    assert_eq!(changes(&mut t), ["deleted 2"]);
}

fn an_invalid_start_position_is_a_config_error(flavour: Flavour) {
    let mut t = Capture::unsynced(recommended(flavour), TWO_ROWS);
    let (file, offset) = t.db.binlog_end();
    t.db.execute("DELETE FROM t");
    t.set("snapshot", "never");
    let inside = format!("{file}:{}", offset + 1);
    for position in [
        "soon",
        "0/16B3748",
        "binlog.999999:4",
        &format!("{file}:4000000000"),
        &inside,
    ] {
        t.set("start_position", position);
        let output = t.follower.read();
        output.assert_error("config_error", &[]);
        assert_eq!(output.records().count(), 0);
    }
}

fn airbytes_config_is_taken_and_its_state_names_where_to_start(flavour: Flavour) {
    for server in both(flavour) {
        let mut t = Capture::unsynced(server, TWO_ROWS);
        let method = json!({"method": "CDC", "server_timezone": "Europe/Berlin", "initial_waiting_seconds": 300,
            "invalid_cdc_cursor_position_behavior": "Fail sync", "initial_load_timeout_hours": 8});
        t.configure("replication_method", method);
        assert_eq!(t.follower.connector.check(), Ok(()));
        let (name, (file, offset)) = (t.db.name(), t.db.binlog_end());
        let key = json!([name, {"server": name}]).to_string();
        let saved = json!({"ts_sec": 1_700_000_000, "file": file, "pos": offset}).to_string();
        t.follower.state = Some(json!([{"type": "GLOBAL", "global": {
            "shared_state": {"state": {"mysql_cdc_offset": {key: saved}, "mysql_db_history": "{}"}},
            "stream_states": [{"stream_descriptor": {"name": "t", "namespace": name},
                "stream_state": {"stream_name": "t", "stream_namespace": name, "cursor_field": []}}],
        }}]));
        t.db.execute("DELETE FROM t WHERE id = 1");
        let position = format!("{file}:{offset}");
        t.follower
            .read()
            .assert_error("config_error", &["start_position", &position]);

        t.follower.state = None;
        t.set("snapshot", "never");
        t.set("start_position", position);
        let output = t.follower.sync();
        assert_eq!(output.changes(&t.stream, "id"), ["deleted 1"]);
        let airbytes = (file[7..].parse::<i64>().unwrap() << 32) + offset.cast_signed();
        // Its older releases counted from the clock.
        let older: i64 = t.db.value("SELECT (UNIX_TIMESTAMP() + 1) * 100000000");
        assert!(
            output
                .records()
                .all(|record| record.cursor() > airbytes.max(older))
        );
        t.set("snapshot", "initial");
        t.set("start_position", Value::Null);
        t.db.execute("DELETE FROM t");
        assert_eq!(changes(&mut t), ["deleted 2"]);
    }
}

on_both!(
    without_a_snapshot_a_first_run_starts_at_the_present,
    a_first_run_starts_at_a_gtid_set,
    an_invalid_start_position_is_a_config_error,
    airbytes_config_is_taken_and_its_state_names_where_to_start,
);
