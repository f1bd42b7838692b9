//! Keys and replica identities.

use integration_tests::servers::postgres::Database;
use serde_json::json;

use super::{Capture, ON_LOSS, T, THREE_ROWS, assert_not_captured};

const KEYLESS: &str = "CREATE TABLE t (id int NOT NULL, note text); INSERT INTO t VALUES (1, 'a'), (2, 'b');";

#[test]
fn a_table_with_no_usable_identity_is_explained() {
    for setup in [
        KEYLESS,
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE)",
        "CREATE TABLE t (id int PRIMARY KEY); ALTER TABLE t REPLICA IDENTITY NOTHING",
        "CREATE TABLE t (id int NOT NULL); CREATE UNIQUE INDEX i ON t (id);
         ALTER TABLE t REPLICA IDENTITY USING INDEX i; DROP INDEX i",
    ] {
        assert_not_captured(
            setup,
            "FOR ALL TABLES",
            &["ALTER TABLE public.t REPLICA IDENTITY FULL;"],
        );
    }
}

#[test]
fn a_unique_index_is_the_key() {
    for other_key in ["", "ALTER TABLE t ADD PRIMARY KEY (note);"] {
        let mut capture = Capture::new(&format!(
            "{KEYLESS} {other_key} CREATE UNIQUE INDEX i ON t (id) INCLUDE (note);
             ALTER TABLE t REPLICA IDENTITY USING INDEX i"
        ));
        assert_eq!(
            capture.streams[0].0["stream"]["source_defined_primary_key"],
            json!([["id"]])
        );
        capture.assert_changes(
            "UPDATE t SET note = 'c' WHERE id = 1; UPDATE t SET id = 3 WHERE id = 2; DELETE FROM t WHERE id = 1",
            &["updated 1", "deleted 2", "created 3", "deleted 1"],
        );
    }
}

#[test]
fn a_full_identity_with_no_key_has_its_changes_appended() {
    let mut capture = Capture::new(&format!("{KEYLESS} ALTER TABLE t REPLICA IDENTITY FULL"));
    let output = capture.after("UPDATE t SET id = 3 WHERE id = 1; DELETE FROM t WHERE id = 2");
    assert_eq!(output.changes(T, "id"), ["updated 3", "deleted 2"]);
    assert_eq!(output.changes(T, "note"), [r#"updated "a""#, r#"deleted "b""#]);
}

#[test]
fn a_deferrable_key_that_two_rows_share_for_a_moment_gives_a_correct_copy() {
    let mut capture = Capture::new(&format!(
        "{KEYLESS} ALTER TABLE t ADD PRIMARY KEY (id) DEFERRABLE INITIALLY DEFERRED, REPLICA IDENTITY FULL"
    ));
    for sql in [
        "UPDATE t SET id = 3 - id",
        "UPDATE t SET id = id + 1",
        "INSERT INTO t VALUES (2, 'new'); DELETE FROM t WHERE id = 2 AND note <> 'new'",
        "INSERT INTO t VALUES (2, 'brief'); DELETE FROM t WHERE note = 'brief'",
    ] {
        capture.after(sql);
        capture.assert_matches_table(T);
    }
}

#[test]
fn a_key_that_the_user_picks_must_be_in_the_identity() {
    let mut capture = Capture::unsynced(Database::new(THREE_ROWS), "FOR TABLE t", &[T]);
    capture.streams[0].0["primary_key"] = json!([["note"]]);
    capture.assert_refused(&["`note`", "REPLICA IDENTITY FULL"]);

    capture.after("ALTER TABLE t REPLICA IDENTITY FULL");
    let output = capture.after("UPDATE t SET note = 'z' WHERE id = 1");
    assert_eq!(output.changes(T, "note"), [r#"deleted "a""#, r#"created "z""#]);
}

#[test]
fn a_deletion_that_was_logged_under_another_identity_is_not_passed_over() {
    let mut capture = Capture::new(&format!(
        "{THREE_ROWS} ALTER TABLE t ALTER note SET NOT NULL; CREATE UNIQUE INDEX i ON t (note)"
    ));
    capture.db.execute(
        "ALTER TABLE t REPLICA IDENTITY USING INDEX i; DELETE FROM t WHERE id = 1;
         ALTER TABLE t REPLICA IDENTITY DEFAULT",
    );
    capture.assert_refused(&[T, "without the key"]);
    capture.set(ON_LOSS, "Re-sync data");
    let output = capture.sync();
    output.assert_warning(&[T, "new snapshot"]);
    assert_eq!(output.changes(T, "id"), ["deleted 1", "created 2", "created 3"]);
}

#[test]
fn a_key_change_that_was_logged_under_another_identity_is_not_passed_over() {
    let capture = Capture::new(&format!(
        "{THREE_ROWS} ALTER TABLE t ALTER note SET NOT NULL; CREATE UNIQUE INDEX by_note ON t (note)"
    ));
    capture.db.execute(
        "ALTER TABLE t REPLICA IDENTITY USING INDEX by_note; UPDATE t SET id = 9 WHERE id = 1;
         ALTER TABLE t REPLICA IDENTITY DEFAULT",
    );
    capture.assert_refused(&[T, "without the key"]);
}

#[test]
fn a_generated_column_needs_a_key_and_cannot_be_one() {
    let generated = "CREATE TABLE t (n int, id int GENERATED ALWAYS AS (n + 1) STORED";
    for (rest, words) in [
        ("PRIMARY KEY)", "key column `id`"),
        ("); ALTER TABLE t REPLICA IDENTITY FULL", "Deselect"),
    ] {
        let db = Database::new(&format!("{generated} {rest}"));
        Capture::unsynced(db, "FOR TABLE t", &[T]).assert_refused(&[T, words]);
    }
}
