//! `check`, and failures to connect.

use std::net::TcpListener;

use integration_tests::servers::postgres::{Database, PASSWORD};
use serde_json::json;

use super::fixtures::THREE_ROWS;

#[test]
fn a_role_that_may_only_select_passes() {
    assert_eq!(Database::new(THREE_ROWS).connector().check(), Ok(()));
}

#[test]
fn a_refused_login_names_the_key_and_is_not_retried_by_the_platform() {
    let db = Database::new(THREE_ROWS);
    for (key, value) in [
        ("password", "wr0ng-guess"),
        ("username", "stranger"),
        ("database", "absent"),
    ] {
        let connector = db.connector().with(key, value);
        let message = connector.check().unwrap_err();
        assert!(message.contains(key), "{message}");
        assert!(
            !message.contains(PASSWORD) && !message.contains("wr0ng-guess"),
            "{message}"
        );
        connector
            .run_with_config(&["discover"])
            .assert_error("config_error", &[key]);
    }
}

#[test]
fn a_server_that_never_answers_is_given_up_on_after_the_configured_timeout() {
    let db = Database::new("");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let connector = db.connector().with("port", silent.local_addr().unwrap().port());
    let message = connector
        .with("jdbc_url_params", "connectTimeout=1&loginTimeout=1")
        .check()
        .unwrap_err();
    assert!(message.contains("Timeout"), "{message}");
}

#[test]
fn every_unmet_prerequisite_is_listed_at_once() {
    let db = Database::new("CREATE SCHEMA locked; CREATE TABLE locked.t (id int)");
    let connector = db.connector().with("username", db.role());
    let message = connector
        .with("schemas", json!(["absent", "locked", "PUBLIC"]))
        .check()
        .unwrap_err();
    for word in ["absent", "locked", "USAGE", "PUBLIC"] {
        assert!(message.contains(word), "{message}");
    }
}

#[test]
fn a_role_that_can_read_no_table_fails() {
    let db = Database::new(THREE_ROWS);
    let message = db.connector().with("username", db.role()).check().unwrap_err();
    assert!(message.contains("SELECT"), "{message}");
}
