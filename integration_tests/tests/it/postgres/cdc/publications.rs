//! Tables whose changes the log does not hold, or does not hold whole.

use integration_tests::report_not_run;
use integration_tests::servers::postgres::{Database, REPLICATOR, Server};

use super::{Capture, ON_LOSS, T, THREE_ROWS, assert_not_captured};

/// Row filters, column lists and whole schemas came with PostgreSQL 15. On an older server, this says that
/// the calling test did not run.
fn has_partial_publications() -> bool {
    let is_supported = Server::shared().major_version() >= 15;
    if !is_supported {
        report_not_run("PostgreSQL 15 or later");
    }
    is_supported
}

#[test]
fn a_table_that_is_not_published_is_named() {
    assert_not_captured(
        THREE_ROWS,
        "FOR TABLE u",
        &["not in the publication", "ADD TABLE public.t;"],
    );
}

#[test]
fn a_table_that_leaves_the_publication_stops_the_log_and_has_a_gap_on_its_return() {
    let mut capture = Capture::of(Database::new(THREE_ROWS), "FOR TABLE t", &[T]);
    capture.db.execute("ALTER PUBLICATION tidemark DROP TABLE t");
    capture.db.execute("INSERT INTO t VALUES (4)");
    capture.assert_refused(&[T, "not in the publication"]);
    capture.db.execute("ALTER PUBLICATION tidemark ADD TABLE t");
    capture.assert_refused(&[T, "out of the publication", "reset the stream"]);
    capture.set(super::ON_LOSS, "Re-sync data");
    capture.assert_new_snapshot("", "out of the publication");
}

#[test]
fn a_publication_that_left_out_deletions_for_a_time_has_a_gap_and_a_new_owner_does_not() {
    let mut capture = Capture::of(Database::new(THREE_ROWS), "FOR TABLE t", &[T]);
    capture.db.execute(&format!(
        "ALTER PUBLICATION tidemark OWNER TO {}",
        capture.db.role()
    ));
    capture.assert_idle();
    capture
        .db
        .execute("ALTER PUBLICATION tidemark SET (publish = 'insert')");
    capture.db.execute("DELETE FROM t WHERE id = 1");
    capture
        .db
        .execute("ALTER PUBLICATION tidemark SET (publish = 'insert, update, delete, truncate')");
    capture.assert_refused(&[T, "publication", "reset the stream"]);
}

#[test]
fn an_unlogged_table_row_security_and_a_taken_name_are_refused() {
    for (change, words) in [
        ("SET UNLOGGED", "ALTER TABLE public.t SET LOGGED;"),
        ("ENABLE ROW LEVEL SECURITY", "BYPASSRLS"),
        ("ADD _change_type text", "Rename the column"),
    ] {
        assert_not_captured(
            &format!("{THREE_ROWS} ALTER TABLE t {change}"),
            "FOR ALL TABLES",
            &[words],
        );
    }
}

#[test]
fn a_role_that_bypasses_row_security_is_accepted() {
    let db = Database::new(&format!("{THREE_ROWS} ALTER TABLE t ENABLE ROW LEVEL SECURITY"));
    let role = db.role();
    db.execute(&format!(
        "ALTER ROLE {role} REPLICATION BYPASSRLS; GRANT {REPLICATOR} TO {role}"
    ));
    let mut capture = Capture::unsynced(db, "FOR TABLE t", &[]);
    capture.configure("username", role);
    capture.select(&[T]);
    capture.sync();
    capture.assert_changes("INSERT INTO t VALUES (4)", &["created 4"]);
}

#[test]
fn views_and_foreign_tables_offer_only_full_refresh() {
    let db = Database::new(
        "CREATE VIEW v AS SELECT 1 AS id; CREATE MATERIALIZED VIEW m AS SELECT 1 AS id;
         CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w; CREATE FOREIGN TABLE f (id int) SERVER s",
    );
    let names = ["public.v", "public.m", "public.f"];
    let capture = Capture::unsynced(db, "FOR ALL TABLES", &names);
    let output = capture.read();
    for (name, stream) in names.into_iter().zip(&capture.streams) {
        assert_eq!(
            stream.0["stream"]["supported_sync_modes"],
            serde_json::json!(["full_refresh"])
        );
        output.assert_error("config_error", &[name, "Use full refresh"]);
    }
}

#[test]
fn a_row_filter_is_refused() {
    if has_partial_publications() {
        assert_not_captured(THREE_ROWS, "FOR TABLE t WHERE (id > 1)", &["row filter"]);
    }
}

#[test]
fn a_column_list_must_have_every_selected_column() {
    if has_partial_publications() {
        let mut capture = Capture::unsynced(Database::new(THREE_ROWS), "FOR TABLE t (id)", &[T]);
        capture.assert_refused(&["`note`", "Deselect"]);
        let selected = ["id", "_ab_cdc_lsn", "_ab_cdc_deleted_at", "_change_type"];
        capture.streams[0] = capture.streams[0].clone().select(&selected);
        capture.sync();
        assert_eq!(
            capture
                .after("UPDATE t SET note = 'x' WHERE id = 1")
                .changes(T, "id"),
            ["updated 1"]
        );
    }
}

#[test]
fn a_published_schema_is_read() {
    if has_partial_publications() {
        let mut capture = Capture::of(Database::new(THREE_ROWS), "FOR TABLES IN SCHEMA public", &[T]);
        capture.assert_changes("INSERT INTO t VALUES (4)", &["created 4"]);
    }
}

#[test]
fn a_table_that_is_replaced_by_a_rename_gets_a_snapshot() {
    let mut capture = Capture::new(THREE_ROWS);
    capture.db.execute("DELETE FROM t WHERE id = 3");
    capture.assert_new_snapshot(
        "CREATE TABLE next (LIKE t INCLUDING ALL); INSERT INTO next SELECT id, 'new' FROM t;
         ALTER TABLE t RENAME TO former; ALTER TABLE next RENAME TO t",
        "replaced",
    );
    capture.assert_changes("DELETE FROM former; INSERT INTO t VALUES (4)", &["created 4"]);
}

#[test]
fn a_table_that_is_renamed_and_renamed_back_loses_nothing() {
    let mut capture = Capture::new(THREE_ROWS);
    let sql = "ALTER TABLE t RENAME TO away; INSERT INTO away VALUES (4); ALTER TABLE away RENAME TO t";
    capture.assert_changes(sql, &["created 4"]);
}

#[test]
fn names_that_need_quotes_are_read() {
    let (publication, table) = (r#""It's, ""odd""""#, r#""Odd ""one"."é.t""#);
    let db = Database::new(&format!(
        r#"CREATE SCHEMA "Odd ""one"; CREATE TABLE {table} ("I d" int PRIMARY KEY, "a'""b" int GENERATED ALWAYS AS (7) STORED);
           CREATE PUBLICATION {publication} FOR ALL TABLES"#
    ));
    let (mut capture, stream) = (Capture::unsynced(db, "", &[]), r#"Odd "one.é.t"#);
    capture.configure("schemas", serde_json::json!([]));
    capture.set("publication", r#"It's, "odd""#);
    capture.select(&[stream]);
    capture.sync();
    assert_eq!(
        capture
            .after(&format!("INSERT INTO {table} VALUES (1)"))
            .changes(stream, "a'\"b"),
        ["created 7"]
    );
}

#[test]
fn a_publication_that_is_younger_than_the_slot_is_read_after_a_snapshot() {
    let db = Database::new(THREE_ROWS);
    db.create_slot();
    db.execute("INSERT INTO t VALUES (4)");
    db.execute("CREATE PUBLICATION tidemark FOR TABLE t");
    let mut capture = Capture {
        follower: db.follower(&[T]),
        db,
    };
    capture.sync();
    capture.assert_changes("INSERT INTO t VALUES (5)", &["created 5"]);
}

#[test]
fn a_publication_that_is_made_again_can_be_recovered_from() {
    let mut capture = Capture::new(THREE_ROWS);
    capture.db.execute("DROP PUBLICATION tidemark");
    capture.db.execute("INSERT INTO t VALUES (4)");
    capture.db.execute("CREATE PUBLICATION tidemark FOR TABLE t");
    capture.assert_refused(&["out of the publication", ON_LOSS]);
    capture.set(ON_LOSS, "Re-sync data");
    capture.sync();
    capture.assert_matches_table(T);
    capture.assert_changes("INSERT INTO t VALUES (5)", &["created 5"]);
}
