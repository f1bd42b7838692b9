//! Streams that are overwritten in each run, and `run --overwrite`.

use integration_tests::fakes::source::{FakeSource, Script};
use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::postgres::Database;
use integration_tests::wait_until;
use serde_json::{Value, json};

use super::{Copies, THREE_ORDERS, lines, postgres_copies};

#[test]
fn readers_see_the_old_rows_until_an_overwrite_is_whole_and_views_survive() {
    let (copies, source) = (Copies::of("unused", &json!({})), FakeSource::new(&["t"]));
    copies.project.set("source", source.entry());
    copies
        .project
        .set("streams", json!([{"name": "t", "mode": "full_refresh"}]));
    let ids = || lines(copies.rows_of("t", "ids", "SELECT id FROM t ORDER BY id"));
    source.on_read(Script::default().batch("t", 1..=2));
    copies.run(&[]).success();
    copies.warehouse.execute("CREATE VIEW ids AS SELECT id FROM t");

    source.on_read(
        Script::default()
            .batch("t", 3..=3)
            .pause("half")
            .batch("t", 4..=4),
    );
    let killed = copies.project.spawn(&["run", RECIPE]);
    source.await_pause("half");
    wait_until("a row is staged", || {
        let staged: String = copies
            .warehouse
            .value("SELECT relname FROM pg_class WHERE relname LIKE '_tidemark_new%'");
        copies
            .warehouse
            .holds(&format!("SELECT count(*) = 1 FROM {staged}"))
    });
    assert_eq!(ids(), ["1", "2"]);
    killed.kill();

    let earlier_reader = copies.warehouse.session();
    earlier_reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM ids");
    source.resume("half");
    copies.run(&[]).success();
    assert_eq!(ids(), ["3", "4"]);
    assert_eq!(lines(earlier_reader.rows("TABLE ids")), ["1", "2"]);
    assert_eq!(
        copies
            .warehouse
            .value::<i64>("SELECT count(*) FROM pg_stat_user_tables"),
        1
    );
}

#[test]
fn overwrite_rebuilds_every_sink_and_the_next_run_sends_only_changes() {
    let (source, copies) = postgres_copies(THREE_ORDERS);
    let sinks = json!([
        {"name": "postgres", "config": copies.loader},
        {"name": "parquet", "config": {"path": "lake"}},
        {"name": "jsonl", "config": {"path": "out"}},
    ]);
    copies.project.set("sinks", sinks);
    copies
        .project
        .set("streams", json!([{"name": "t", "cursor": "at"}]));
    copies.run(&[]).success();
    source.execute("DELETE FROM t WHERE id = 1");
    copies.run(&["--overwrite"]).success();
    source.execute("INSERT INTO t VALUES (4, 'four', 4, '2024-04-01')");
    copies.run(&[]).exits(0, "1 record in");
    copies.assert_equal(&source);
    assert_eq!(copies.project.ids("public.t"), [2, 3, 4]);
}

#[test]
fn an_overwrite_that_failed_is_taken_up_by_the_next_run() {
    let (project, source) = Project::fake(&["a", "b"]);
    source.on_read(Script::default().batch("a", 1..=2).batch("b", 1..=1));
    project.run(&[]).success();
    source.on_read(
        Script::default()
            .batch("a", 3..=3)
            .fail("transient_error", "Lost."),
    );
    project.run(&["--overwrite", "--stream", "a"]).exits(75, "Lost.");
    assert_eq!(project.ids("a"), [1, 2]);

    source.on_read(Script::default().batch("a", 4..=4).batch("b", 2..=2));
    project.run(&[]).exits(0, "did not finish, so it starts again");
    assert_eq!(
        [source.last_read().position("a"), source.last_read().position("b")],
        [Value::Null, json!({"id": 1})]
    );
    project.run(&[]).success();
    assert_eq!((project.ids("a"), project.ids("b")), (vec![4, 4], vec![1, 2, 2]));
}

#[test]
fn an_airbyte_destination_is_cleared_and_then_deduplicates() {
    let (project, source) = Project::fake(&["a", "b"]);
    project.write(
        "destination.sh",
        r#"cat "$5" >>catalogs; echo >>catalogs; tee -a received | grep '"STATE"' || true"#,
    );
    project.set(
        "sinks",
        json!([{"name": "airbyte", "config": {"command": ["sh", "destination.sh"]}}]),
    );
    source.on_read(Script::default().batch("a", 1..=1));
    project.run(&["--overwrite", "--stream", "a"]).success();
    let describe = |line: &str| {
        let entry = &line.parse::<Value>().unwrap()["streams"][0];
        (
            entry["destination_sync_mode"].clone(),
            entry["minimum_generation_id"] != 0,
        )
    };
    let catalogs: Vec<_> = project.read("catalogs").lines().map(describe).collect();
    assert_eq!(
        catalogs,
        [(json!("overwrite"), true), (json!("append_dedup"), false)]
    );
    assert!(
        project
            .read("received")
            .lines()
            .next()
            .unwrap()
            .contains("COMPLETE")
    );
}

#[test]
fn one_stream_of_a_log_is_rebuilt_while_the_others_follow_the_log() {
    let source = Database::new(&format!("{THREE_ORDERS} CREATE TABLE other (id int PRIMARY KEY)"));
    source.publish("FOR ALL TABLES");
    let copies = Copies::of("postgres", source.cdc_connector().config());
    copies.run(&[]).success();
    source.execute(
        "UPDATE t SET amount = 7.77; ALTER TABLE t ALTER amount TYPE int; INSERT INTO other VALUES (1)",
    );
    copies.run(&[]).exits(2, "none goes on until that is fixed");
    copies.run(&["--overwrite", "--stream", "t"]).success();
    source.execute("DELETE FROM t WHERE id = 1");
    copies.run(&[]).success();
    copies.assert_equal(&source);
    copies.assert_verified();

    // Rebuilding every stream needs no position in the log.
    source.drop_slot();
    source.execute("DELETE FROM t WHERE id = 2");
    source.create_slot();
    copies.run(&["--overwrite"]).success();
    copies.assert_equal(&source);
}

#[test]
fn backfilled_rows_are_not_lost_unnoticed() {
    let (source, copies) = postgres_copies(THREE_ORDERS);
    let backfill = |flags: &[&str]| {
        let command = ["backfill", RECIPE, "--from", "2024-01-01", "--to", "2024-03-01"];
        copies.project.tidemark(&[&command, flags].concat())
    };
    let start_at = |date: &str| {
        let mut config = source.config();
        config["start_date"] = date.into();
        copies
            .project
            .set("source", json!({"name": "postgres", "config": config}));
    };
    copies
        .project
        .set("streams", json!([{"name": "t", "cursor": "at"}]));
    backfill(&["--index", "0"]).success();
    std::fs::remove_dir_all(copies.project.path("lake")).unwrap();
    backfill(&[]).exits(2, "is gone");
    backfill(&["--reset"]).success();

    start_at("2024-03-01");
    copies.run(&[]).success();
    copies.run(&["--overwrite"]).exits(2, "set that to 2024-01-01");
    copies.run(&[]).success();
    copies.assert_equal(&source);
    start_at("2024-01-01");
    copies.run(&["--overwrite"]).success();
    copies.assert_equal(&source);
}
