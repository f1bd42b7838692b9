//! Columns that are added, widened, narrowed and dropped.

use serde_json::json;

use super::{THREE_ORDERS, columns_of, lines, postgres_copies, synced};

#[test]
fn new_columns_are_added_and_types_widened_under_the_views() {
    let (source, copies) = synced();
    let (loader, analyst) = (
        copies.loader["username"].as_str().unwrap(),
        copies.warehouse.role(),
    );
    copies.warehouse.execute(&format!(
        "SET ROLE {loader}; CREATE VIEW totals WITH (security_barrier) AS SELECT id, amount FROM t;
         CREATE VIEW total AS SELECT sum(amount) FROM totals; COMMENT ON COLUMN totals.amount IS 'it''s money';
         GRANT SELECT ON total TO {analyst}; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC; RESET ROLE"
    ));
    let views = "SELECT relname, relowner, reloptions, col_description(oid, 2), has_table_privilege('reader', oid, 'SELECT'),
                 has_table_privilege('{analyst}', oid, 'SELECT') FROM pg_class WHERE relname LIKE 'total%' ORDER BY 1"
        .replace("{analyst}", &analyst);
    let before = copies.warehouse.rows(&views);
    source.execute(
        "ALTER TABLE t ALTER id TYPE bigint, ALTER amount TYPE numeric(24,4), ADD tags int[], ADD day date DEFAULT '2024-05-06';
         INSERT INTO t VALUES (5000000000, 'big', 12345678901234567890.1234)",
    );
    copies.run(&[]).success();
    copies.assert_equal(&source);
    assert_eq!(columns_of(&copies.warehouse, "t"), columns_of(&source, "t"));
    assert_eq!(copies.warehouse.rows(&views), before);
    assert_eq!(
        lines(copies.warehouse.rows("TABLE total")),
        ["12345678901234567893.4234"]
    );
    copies.assert_verified();
}

#[test]
fn a_view_that_the_sink_cannot_restore_is_named_and_stays() {
    let (source, copies) = synced();
    copies
        .warehouse
        .execute("CREATE MATERIALIZED VIEW frozen AS SELECT amount FROM t");
    source.execute("ALTER TABLE t ALTER amount TYPE numeric(9,2)");
    copies.run(&[]).exits(2, "materialized view frozen");
    copies.warehouse.execute("DROP MATERIALIZED VIEW frozen");
    copies.run(&[]).success();
    copies.assert_verified();
}

#[test]
fn a_change_that_could_lose_data_fails_until_the_copy_is_overwritten() {
    let (source, copies) = synced();
    source.execute("ALTER TABLE t ALTER amount TYPE int; CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)");
    let failed = copies.run(&[]).exits(2, "run --overwrite");
    assert_eq!(
        failed
            .stderr
            .matches("`amount` has changed from numeric(8,2) to integer")
            .count(),
        2,
        "{failed}"
    );
    assert_eq!(lines(copies.rows("SELECT amount FROM t WHERE id = 1")), ["1.10"]);
    assert_eq!(
        lines(copies.rows_of("public.other", "other", "SELECT * FROM t")),
        ["1"]
    );
    copies.run(&["--overwrite", "--stream", "t"]).success();
    copies.assert_equal(&source);
    assert_eq!(columns_of(&copies.warehouse, "t"), columns_of(&source, "t"));
}

#[test]
fn a_dropped_column_stays_and_cannot_pass_for_a_new_one() {
    let (source, copies) = synced();
    source.execute("ALTER TABLE t DROP note; UPDATE t SET amount = 9 WHERE id = 1");
    copies.run(&[]).exits(0, "no longer has `note`");
    assert_eq!(
        lines(copies.rows("SELECT note, amount FROM t WHERE id = 1")),
        ["|9.00"]
    );
    copies.assert_verified();
    source.execute("ALTER TABLE t ADD note int");
    copies.run(&[]).exits(2, "still has the old one's values");
    source.execute("ALTER TABLE t DROP note");
    copies.run(&["--overwrite"]).success();
    copies.assert_equal(&source);
}

#[test]
fn a_column_that_was_hidden_for_a_time_is_not_taken_for_dropped() {
    let (source, copies) = synced();
    source.execute("REVOKE SELECT ON t FROM reader; GRANT SELECT (id, amount, at) ON t TO reader");
    copies.run(&[]).exits(2, "note");
    source.execute("GRANT SELECT ON t TO reader");
    copies.run(&[]).success();
    copies.assert_equal(&source);
}

#[test]
fn another_key_or_write_mode_needs_an_overwrite() {
    let (source, copies) = synced();
    for (entry, words) in [
        (json!({"name": "t", "primary_key": "at"}), "has the key (id)"),
        (json!({"name": "t", "write": "append"}), "another `write` mode"),
    ] {
        copies.project.set("streams", json!([entry]));
        copies.run(&[]).exits(2, words);
        copies.run(&["--overwrite"]).success();
        source.execute("UPDATE t SET amount = amount + 1");
        copies.run(&[]).success();
        copies.assert_verified();
    }
}

#[test]
fn a_mistyped_text_column_is_reported() {
    let (_source, copies) = postgres_copies(THREE_ORDERS);
    copies.set_options(json!({"text_columns": ["t.amount", "t.amuont"]}));
    let run = copies.run(&[]).exits(0, "`t.amuont`, which no stream has");
    assert!(!run.stderr.contains("`t.amount`"), "{run}");
}
