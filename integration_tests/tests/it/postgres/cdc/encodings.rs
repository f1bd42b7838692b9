//! Databases that are not in UTF-8, and bytes that cannot be converted to UTF-8.

use integration_tests::servers::postgres::{Database, Server};

use super::{Capture, T, THREE_ROWS};

/// SQL for a byte that is neither a WIN1251 character nor valid UTF-8.
const BAD: &str = r"convert_from('\x98', getdatabaseencoding())";

fn database(encoding: &str, setup: &str) -> Database {
    let db = Server::shared().database_with(&format!("ENCODING '{encoding}'"));
    db.execute(setup);
    db
}

#[test]
fn text_and_names_are_converted_as_a_query_converts_them() {
    for (encoding, word) in [
        ("WIN1251", "Привет"),
        ("EUC_JP", "日ｱ丂"),
        ("EUC_TW", "中乂"),
        ("SQL_ASCII", "é"),
    ] {
        let db = database(
            encoding,
            &format!(
                r#"CREATE TABLE "{word}" (id text PRIMARY KEY, "{word}" text); CREATE PUBLICATION "{word}" FOR ALL TABLES"#
            ),
        );
        let stream = format!("public.{word}");
        let mut capture = Capture::unsynced(db, "FOR ALL TABLES", &[&stream]);
        capture.set("publication", word);
        capture.sync();
        let output = capture.after(&format!(r#"INSERT INTO "{word}" VALUES ('{word}', 'a{word}z')"#));
        assert_eq!(
            output.changes(&stream, word),
            [format!(r#"created "a{word}z""#)],
            "{encoding}"
        );
        capture.assert_matches_table(&stream);
    }
}

#[test]
fn a_bad_byte_in_a_table_that_is_not_selected_affects_no_other() {
    for encoding in ["WIN1251", "SQL_ASCII"] {
        let db = database(
            encoding,
            &format!("{THREE_ROWS} CREATE TABLE u (note text PRIMARY KEY)"),
        );
        let mut capture = Capture::of(db, "FOR ALL TABLES", &[T]);
        capture.assert_changes(
            &format!("INSERT INTO u VALUES ({BAD}); INSERT INTO t VALUES (4)"),
            &["created 4"],
        );
    }
}

#[test]
fn a_bad_byte_fails_its_stream_only_until_it_is_repaired() {
    for (encoding, identity) in [
        ("WIN1251", "DEFAULT"),
        ("WIN1251", "FULL"),
        ("SQL_ASCII", "DEFAULT"),
    ] {
        let db = database(
            encoding,
            &format!("{THREE_ROWS} ALTER TABLE t REPLICA IDENTITY {identity}"),
        );
        let mut capture = Capture::of(db, "FOR TABLE t", &[T]);
        capture
            .db
            .execute(&format!("UPDATE t SET note = {BAD} WHERE id < 3"));
        capture.assert_refused(&[T, "Repair the value"]);
        capture.after("UPDATE t SET note = 'fine' WHERE id = 1; DELETE FROM t WHERE id = 2");
        capture.assert_matches_table(T);
    }
}

#[test]
fn a_bad_byte_in_a_key_fails_its_stream_only_until_it_is_repaired() {
    let db = database(
        "WIN1251",
        "CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('a'), ('b')",
    );
    let mut capture = Capture::of(db, "FOR TABLE t", &[T]);
    capture
        .db
        .execute(&format!("UPDATE t SET id = {BAD} WHERE id = 'a'"));
    let failed = capture.read();
    failed.assert_error("config_error", &[T, "Repair the value"]);
    capture.keep(&failed);
    capture.after(&format!("UPDATE t SET id = 'c' WHERE id = {BAD}"));
    capture.assert_matches_table(T);
}
