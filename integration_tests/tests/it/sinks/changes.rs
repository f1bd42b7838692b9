//! Rows that are created, updated and deleted, in each write mode.

use integration_tests::fakes::source::{FakeSource, Script};
use integration_tests::harness::runner::RECIPE;
use integration_tests::servers::postgres::Database;
use serde_json::json;

use super::{Copies, THREE_ORDERS, columns_of, lines, postgres_copies, synced};

const CHANGES: &str = "
    UPDATE t SET note = 'new', at = now() WHERE id = 1; DELETE FROM t WHERE id = 2;
    UPDATE t SET id = 30 WHERE id = 3; INSERT INTO t VALUES (4, 'four', -0.04, now())";

#[test]
fn a_compared_table_is_copied_with_its_columns_and_its_key() {
    let (source, copies) = synced();
    assert_eq!(columns_of(&copies.warehouse, "t"), columns_of(&source, "t"));
    let key = "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 't'::regclass AND contype = 'p'";
    assert_eq!(copies.warehouse.value::<String>(key), "PRIMARY KEY (id)");
    copies.assert_equal(&source);
    source.execute(CHANGES);
    copies.run(&[]).success();
    copies.assert_equal(&source);
    copies.assert_verified();
    source.execute("TRUNCATE t");
    copies.run(&[]).success();
    copies.assert_equal(&source);
}

#[test]
fn a_log_is_applied_in_its_order() {
    let source = Database::new(THREE_ORDERS);
    source.publish("FOR ALL TABLES");
    let copies = Copies::of("postgres", source.cdc_connector().config());
    copies.run(&[]).success();
    source.execute(CHANGES);
    source.execute("INSERT INTO t VALUES (2, 'back'), (5, 'brief'); DELETE FROM t WHERE id = 5");
    source.execute("UPDATE t SET note = 'newer' WHERE id = 1");
    copies.run(&[]).success();
    copies.assert_equal(&source);

    // A fresh read leaves the slot alone.
    let slot = format!("SELECT confirmed_flush_lsn FROM {}", source.slot_clause());
    let before = source.rows(&slot);
    copies.assert_verified();
    assert_eq!(source.rows(&slot), before);
}

#[test]
fn a_replay_writes_no_row_and_no_file() {
    let (_source, copies) = synced();
    let versions = || copies.warehouse.rows("SELECT xmin, ctid FROM t ORDER BY id");
    let file = || std::fs::read(copies.project.path("lake/public.t/part-00000.parquet")).unwrap();
    let before = (versions(), file());
    copies.run(&["--full"]).exits(0, "3 records");
    assert!((versions(), file()) == before);
}

#[test]
fn marked_rows_keep_their_values_until_they_come_back() {
    let (source, copies) = synced();
    copies.set_options(json!({"deletes": "mark"}));
    source.execute("DELETE FROM t WHERE id < 3");
    copies.run(&[]).success();
    source.execute("INSERT INTO t VALUES (2, 'back')");
    copies.run(&[]).success();
    let marked = "SELECT id, note, (_ab_cdc_deleted_at > '2025-01-01')::int FROM t ORDER BY id";
    assert_eq!(lines(copies.rows(marked)), ["1|one|1", "2|back|", "3||"]);
    copies.assert_verified();
    copies.set_options(json!({}));
    copies.run(&[]).exits(2, "another `deletes`");
}

#[test]
fn append_keeps_every_record_with_its_change_fields() {
    let (source, copies) = postgres_copies(THREE_ORDERS);
    copies
        .project
        .set("streams", json!([{"name": "t", "write": "append"}]));
    copies.run(&[]).success();
    source.execute("UPDATE t SET note = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2");
    copies.run(&[]).success();
    assert_eq!(
        lines(copies.rows("SELECT id, note, _change_type FROM t ORDER BY id, _ab_cdc_cursor")),
        [
            "1|one|created",
            "1|new|updated",
            "2|two|created",
            "2||deleted",
            "3||created"
        ]
    );
    copies.assert_verified();
}

#[test]
fn a_table_without_a_key_keeps_its_repeated_rows() {
    let (source, copies) = postgres_copies(
        "CREATE TABLE t (n int, at date); INSERT INTO t VALUES (1, '2024-01-01'), (1, '2024-01-01')",
    );
    copies
        .project
        .set("streams", json!([{"name": "t", "cursor": "at"}]));
    copies.run(&[]).success();
    source.execute("INSERT INTO t VALUES (2, '2024-01-02')");
    copies.run(&[]).success();
    copies.assert_equal(&source);
    copies.assert_verified();
}

#[test]
fn a_restated_row_never_replaces_a_newer_one() {
    let (copies, source) = (Copies::of("unused", &json!({})), FakeSource::new(&["t"]));
    copies.project.set("source", source.entry());
    let send = |version: &str, day: &str| {
        let row = json!({"id": 1, "updated_at": format!("2024-01-{day}T00:00:00Z"), "version": version});
        source.on_read(Script::default().record("t", row).state("t", json!({})));
    };
    let version = || lines(copies.rows_of("t", "t", "SELECT _tidemark_extra ->> 'version' FROM t"));
    send("newer", "20");
    copies.run(&[]).success();
    send("older", "10");
    copies.run(&["--start-date", "2024-01-01"]).success();
    assert_eq!(version(), ["newer"]);
    send("corrected", "20");
    copies.run(&["--start-date", "2024-01-01"]).success();
    assert_eq!(version(), ["corrected"]);
    // An ordinary run always has the present row, even if its cursor was set back.
    send("set back", "05");
    copies.run(&[]).success();
    assert_eq!(version(), ["set back"]);
}

#[test]
fn the_windows_of_a_backfill_fill_one_table_side_by_side() {
    let (source, copies) = postgres_copies(
        "CREATE TABLE t (id int PRIMARY KEY, at date);
         INSERT INTO t SELECT n, date '2024-01-01' + n * 7919 % 360 FROM generate_series(1, 5000) n",
    );
    copies
        .project
        .set("streams", json!([{"name": "t", "cursor": "at"}]));
    let backfill = [
        "backfill",
        RECIPE,
        "--from",
        "2024-01-01",
        "--to",
        "2025-01-01",
        "--jobs",
        "4",
    ];
    copies.project.tidemark(&backfill).success();
    copies.assert_equal(&source);
    copies.run(&[]).success();
    copies.assert_verified();
}

#[test]
fn keys_that_only_the_server_takes_as_equal_are_one_row() {
    let source = Database::new(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE EXTENSION ltree SCHEMA ext;
         CREATE TABLE t (name ext.citext, path ext.ltree, n numeric, PRIMARY KEY (name, path, n));
         INSERT INTO t VALUES ('bob', 'a.b', 1.0), ('eve', 'a', 2)",
    );
    source.publish("FOR ALL TABLES");
    let copies = Copies::of("postgres", source.cdc_connector().config());
    copies.warehouse.execute(
        "CREATE SCHEMA ext; GRANT USAGE ON SCHEMA ext TO PUBLIC;
         CREATE EXTENSION citext SCHEMA ext; CREATE EXTENSION ltree SCHEMA ext",
    );
    copies.only_postgres(json!({}));
    copies.run(&[]).success();
    source.execute("UPDATE t SET name = 'Bob', n = 1.00 WHERE n = 1; UPDATE t SET name = 'BOB' WHERE n = 1; DELETE FROM t WHERE n = 2");
    copies.run(&[]).success();
    assert_eq!(lines(copies.warehouse.rows("TABLE t")), ["BOB|a.b|1.00"]);
    assert_eq!(columns_of(&copies.warehouse, "t"), columns_of(&source, "t"));
}
