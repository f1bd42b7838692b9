//! Records that a sink cannot hold, full disks, lost connections and kills.

use integration_tests::binary;
use integration_tests::fakes::source::{FakeSource, Script};
use integration_tests::harness::relay::{Outage, Relay};
use integration_tests::harness::runner::{RECIPE, Spawned};
use integration_tests::servers::postgres::Torture;
use integration_tests::suites::torture;
use serde_json::json;

use super::{Copies, THREE_ORDERS, lines, postgres_copies, synced};

fn fake_copies() -> (Copies, FakeSource) {
    let (copies, source) = (Copies::of("unused", &json!({})), FakeSource::new(&[]));
    let mut stream = FakeSource::stream("a");
    stream["json_schema"]["properties"]["note"] = json!({"type": "string"});
    source.offer(vec![stream, FakeSource::stream("b")]);
    copies.project.set("source", source.entry());
    (copies, source)
}

#[test]
fn a_record_that_cannot_be_held_fails_only_its_stream_and_is_sent_again() {
    for (data, column) in [
        (json!({"id": 7, "updated_at": "yesterday"}), "updated_at"),
        (json!({"id": 7, "note": "a\0b"}), "note"),
        (json!({"id": 7, "undeclared": "a\0b"}), "_tidemark_extra"),
    ] {
        let (copies, source) = fake_copies();
        source.on_read(Script::default().batch("a", 1..=2));
        copies.run(&[]).success();
        source.on_read(
            Script::default()
                .records("a", 3..=6)
                .record("a", data)
                .batch("a", 8..=9)
                .batch("b", 1..=1),
        );
        copies.run(&[]).exits(
            2,
            &format!("column `{column}` cannot hold its value in the row with id = 7"),
        );
        source.on_read(Script::default().batch("a", 3..=9));
        copies.run(&[]).success();
        assert_eq!(
            [source.last_read().position("a"), source.last_read().position("b")],
            [json!({"id": 2}), json!({"id": 1})]
        );
        assert_eq!(lines(copies.rows_of("a", "a", "SELECT count(*) FROM t")), ["9"]);
        assert_eq!(lines(copies.rows_of("b", "b", "SELECT id FROM t")), ["1"]);
    }
}

#[test]
fn a_value_that_parquet_cannot_hold_is_stored_as_text_when_asked() {
    let (source, copies) = synced();
    source.execute("UPDATE t SET amount = 'NaN' WHERE id = 2");
    copies.run(&[]).exits(
        2,
        "The parquet sink: column `amount` cannot hold its value in the row with id = 2",
    );
    copies.set_options(json!({"text_columns": ["t.amount"]}));
    copies.run(&["--overwrite"]).success();
    copies.assert_equal(&source);
}

#[test]
fn a_constraint_that_refuses_a_row_is_named_with_its_key() {
    let (source, copies) = synced();
    copies
        .warehouse
        .execute("ALTER TABLE t ADD CONSTRAINT cheap CHECK (amount < 100)");
    source.execute("INSERT INTO t SELECT n, '', CASE n WHEN 77 THEN 100 END FROM generate_series(4, 300) n");
    copies
        .run(&[])
        .exits(2, "refuses the row with id = 77")
        .exits(2, "cheap");
}

#[test]
fn a_full_disk_leaves_whole_files_and_loses_nothing() {
    let (source, copies) = synced();
    source.execute("INSERT INTO t SELECT n, (SELECT string_agg(md5(n || '/' || m), '') FROM generate_series(1, 200) m) FROM generate_series(4, 60) n");
    let mut bash = copies.project.command("bash");
    bash.args(["-c", "trap '' XFSZ; ulimit -f 64; exec \"$0\" run \"$1\""])
        .arg(binary("tidemark"))
        .arg(RECIPE);
    Spawned::start(&mut bash)
        .wait()
        .exits(75, "The parquet sink")
        .exits(75, "free space");
    assert_eq!(
        lines(
            copies
                .project
                .duckdb("SELECT count(*) FROM 'lake/public.t/*.parquet'")
        ),
        ["3"]
    );
    copies.run(&[]).success();
    copies.assert_equal(&source);
}

#[test]
fn a_connection_that_is_lost_at_any_point_loses_nothing() {
    let (source, copies) = postgres_copies(THREE_ORDERS);
    let port = copies.warehouse.server().port().host;
    let through = |port: u16| {
        copies.only_postgres(json!({"port": "${PORT}"}));
        let mut command = copies.project.command(binary("tidemark"));
        Spawned::start(command.args(["run", RECIPE]).env("PORT", port.to_string())).wait()
    };
    let mut failures = 0;
    for allowance in (600..).step_by(350) {
        source.execute("UPDATE t SET amount = amount + 1; INSERT INTO t SELECT max(id) + 1 FROM t");
        let relay = Relay::start(port, allowance, Outage::Closed);
        let ended = through(relay.port);
        if ended.code == Some(0) {
            break;
        }
        ended.exits(75, "The postgres sink");
        failures += 1;
    }
    assert!(failures > 3);
    assert_eq!(
        copies.warehouse.rows("TABLE t ORDER BY id"),
        source.rows("TABLE t ORDER BY id")
    );
}

#[test]
fn a_connection_that_was_closed_while_the_source_was_quiet_is_opened_again() {
    let (copies, source) = fake_copies();
    source.on_read(
        Script::default()
            .pause("quiet")
            .shell("sleep 0.3")
            .batch("a", 1..=1),
    );
    let run = copies.project.spawn(&["run", RECIPE]);
    source.await_pause("quiet");
    copies.warehouse.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()",
    );
    source.resume("quiet");
    run.wait().success();
    assert_eq!(lines(copies.rows_of("a", "a", "SELECT id FROM t")), ["1"]);
}

#[test]
fn compared_tables_equal_their_copies_under_kills_and_faults_of_both_servers() {
    let report = torture::run_sinks(&Torture::start_compare(), 30, 1);
    assert!(report.passed() && report.transactions > 0, "{report}");
}

#[test]
fn followed_tables_equal_their_copies_under_kills_and_faults_of_both_servers() {
    let report = torture::run_sinks(&Torture::start_cdc(), 30, 1);
    assert!(report.passed() && report.transactions > 0, "{report}");
}
