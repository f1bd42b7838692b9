//! Columns that are added, dropped, renamed or retyped between two runs.

use serde_json::json;

use super::{Capture, T, THREE_ROWS};

#[test]
fn a_new_column_waits_for_the_catalog_and_then_reaches_old_rows() {
    let mut capture = Capture::new(THREE_ROWS);
    let output = capture.after("ALTER TABLE t ADD c int DEFAULT 7; INSERT INTO t VALUES (4, 'd', 8)");
    assert_eq!(
        output.records().map(|r| r.columns()).collect::<Vec<_>>(),
        [json!({"id": 4, "note": "d"})]
    );
    capture.select(&[T]);
    capture.assert_new_snapshot("", "is new");
    assert_eq!(capture.rows(T)[0]["c"], 7);
}

#[test]
fn a_change_from_before_a_selected_column_is_made_whole_by_the_snapshot() {
    let mut capture = Capture::new(THREE_ROWS);
    capture
        .db
        .execute("INSERT INTO t VALUES (4); DELETE FROM t WHERE id = 1; ALTER TABLE t ADD c int DEFAULT 7");
    capture.select(&[T]);
    capture.assert_new_snapshot("", "is new");
}

#[test]
fn a_column_that_is_dropped_and_added_again_reaches_old_rows() {
    let mut capture = Capture::new(THREE_ROWS);
    capture.assert_new_snapshot(
        "ALTER TABLE t DROP note, ADD note text DEFAULT 'fresh'",
        "replaced by another",
    );
}

#[test]
fn each_change_has_the_layout_of_its_time() {
    let mut capture = Capture::new("CREATE TABLE t (id int PRIMARY KEY, b text, c text)");
    capture
        .db
        .execute("INSERT INTO t VALUES (1, 'b', 'c'); ALTER TABLE t DROP b; INSERT INTO t VALUES (2, 'd')");
    capture.select(&[T]);
    let output = capture.assert_changes("", &["created 1", "created 2"]);
    assert_eq!(output.changes(T, "c"), [r#"created "c""#, r#"created "d""#]);
}

#[test]
fn a_dropped_column_that_is_still_selected_gives_a_warning() {
    let mut capture = Capture::new(THREE_ROWS);
    let output =
        capture.after("INSERT INTO t VALUES (4, 'd'); ALTER TABLE t DROP note; INSERT INTO t VALUES (5)");
    output.assert_warning(&["note"]);
    assert_eq!(output.changes(T, "id"), ["created 4", "created 5"]);
}

#[test]
fn a_renamed_column_reaches_old_rows() {
    let mut capture = Capture::new(THREE_ROWS);
    capture.db.execute(
        "INSERT INTO t VALUES (4, 'd'); ALTER TABLE t RENAME note TO remark; DELETE FROM t WHERE id = 1",
    );
    capture.select(&[T]);
    capture.assert_new_snapshot("", "is new");
}

#[test]
fn a_retyped_column_is_decoded_as_it_was_and_read_again() {
    let mut capture = Capture::new(THREE_ROWS);
    capture.db.execute(
        "INSERT INTO t VALUES (4, 'four'); DELETE FROM t WHERE id = 1;
         ALTER TABLE t ALTER note TYPE int USING length(note), ALTER id TYPE bigint; INSERT INTO t VALUES (5, 5)",
    );
    capture.select(&[T]);
    capture.assert_new_snapshot("", "new type");
}

#[test]
fn a_column_whose_former_type_is_gone_is_still_decoded() {
    let mut capture =
        Capture::new("CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, m mood)");
    capture
        .db
        .execute("INSERT INTO t VALUES (1, 'sad'); ALTER TABLE t ALTER m TYPE text; DROP TYPE mood");
    capture.assert_new_snapshot("", "new type");
}

#[test]
fn a_new_scale_is_a_new_type() {
    let mut capture =
        Capture::new("CREATE TABLE t (id int PRIMARY KEY, n numeric(9, 3)); INSERT INTO t VALUES (1, 1.234)");
    capture.assert_new_snapshot("ALTER TABLE t ALTER n TYPE numeric(9, 1)", "column");
}

#[test]
fn values_that_alter_type_computes_are_read_again_and_other_changes_cause_no_snapshot() {
    let mut capture =
        Capture::new("CREATE TABLE t (id int PRIMARY KEY, s varchar(5)); INSERT INTO t VALUES (1, 'a')");
    for harmless in [
        "ALTER TABLE t ALTER s TYPE varchar(9), ALTER s SET NOT NULL",
        "VACUUM FULL t",
    ] {
        capture.db.execute(harmless);
        capture.assert_idle();
    }
    capture.assert_new_snapshot(
        "ALTER TABLE t ALTER s TYPE varchar(9) USING upper(s)",
        "rewritten",
    );
}
