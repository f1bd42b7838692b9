//! `check` lists every unmet prerequisite, with the SQL that fixes it.

use integration_tests::servers::postgres::{Database, READER, Server};
use integration_tests::{Connector, report_not_run};

use super::{Capture, T, THREE_ROWS, with_option};

#[track_caller]
fn assert_named(connector: &Connector, words: &[&str]) {
    let message = connector.check().unwrap_err();
    assert!(
        words.iter().all(|word| message.contains(word)),
        "expected {words:?} in: {message}"
    );
}

#[test]
fn an_unprepared_server_has_every_problem_listed_at_once() {
    let server = Server::builder()
        .setting("wal_level", "minimal")
        .setting("max_wal_senders", "0");
    let db = server.setting("max_replication_slots", "0").start().database();
    db.execute(THREE_ROWS);
    assert_named(
        &db.cdc_connector().with("username", READER),
        &[
            "SET wal_level = logical;",
            "SET max_replication_slots",
            "SET max_wal_senders",
            "CREATE PUBLICATION",
            "pg_create_logical_replication_slot",
            "ALTER ROLE \"reader\" REPLICATION;",
        ],
    );
}

#[test]
fn a_role_that_may_not_replicate_is_given_the_sql() {
    let mut capture = Capture::new(THREE_ROWS);
    assert_eq!(capture.connector.check(), Ok(()));
    capture.configure("username", READER);
    assert_named(&capture.connector, &["ALTER ROLE \"reader\" REPLICATION;"]);
    capture.assert_refused(&["REPLICATION;"]);
}

#[test]
fn a_slot_of_the_wrong_kind_is_refused() {
    let db = Database::new(&format!("{THREE_ROWS} CREATE PUBLICATION tidemark FOR TABLE t"));
    let (slot, elsewhere) = (db.slot(), Database::new(""));
    let mut kinds = vec![
        (&db, format!("physical_replication_slot('{slot}')")),
        (
            &db,
            format!("logical_replication_slot('{slot}', 'test_decoding')"),
        ),
        (
            &elsewhere,
            format!("logical_replication_slot('{slot}', 'pgoutput')"),
        ),
    ];
    if db.server().major_version() >= 14 {
        kinds.push((
            &db,
            format!("logical_replication_slot('{slot}', 'pgoutput', false, true)"),
        ));
    } else {
        report_not_run("PostgreSQL 14 or later, for two-phase slots");
    }
    for (owner, kind) in kinds {
        owner.execute(&format!("SELECT pg_create_{kind}"));
        assert_named(
            &db.cdc_connector(),
            &["does not use pgoutput", "pg_drop_replication_slot"],
        );
        db.drop_slot();
    }
    assert_named(
        &with_option(&db.cdc_connector(), "replication_slot", "My slot"),
        &["lower-case"],
    );
}

#[test]
fn a_publication_must_have_every_kind_of_row_change() {
    let capture = Capture::new(THREE_ROWS);
    let publish = |kinds| {
        capture
            .db
            .execute(&format!("ALTER PUBLICATION tidemark SET (publish = '{kinds}')"))
    };
    for kinds in ["insert, update", "insert, delete", "update, delete"] {
        publish(kinds);
        assert_named(
            &capture.connector,
            &["SET (publish = 'insert, update, delete, truncate');"],
        );
        capture.assert_refused(&["leaves out"]);
    }
    publish("insert, update, delete");
    // What was left out meanwhile is a gap, so only a new stream can be read.
    capture.assert_refused(&["publication's options were altered"]);
    capture
        .connector
        .read(&capture.streams, None)
        .success()
        .assert_warning(&["TRUNCATE"]);
}

#[test]
fn a_publication_with_no_usable_table_fails() {
    let capture = Capture::unsynced(Database::new(THREE_ROWS), "", &[T]);
    assert_named(&capture.connector, &["no table can be captured"]);
}
