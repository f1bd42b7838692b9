//! Settings, privileges and logins. TLS and the tunnel are tested with those of other reads.

use integration_tests::servers::mysql::{Database, Flavour, PASSWORD, Server, on_both, series};
use serde_json::json;

use super::fixtures::{Capture, TWO_ROWS, alone, recommended, unusual};

#[track_caller]
fn assert_fails_with(outcome: Result<(), String>, words: &[&str]) {
    let message = outcome.unwrap_err();
    assert!(
        words.iter().all(|word| message.contains(word)),
        "{words:?} are not all in: {message}"
    );
}

fn check_names_a_binlog_that_is_off(flavour: Flavour) {
    let db = Database::new(flavour, TWO_ROWS);
    assert_fails_with(db.cdc_connector().check(), &["log_bin"]);
    db.follower(&["t"])
        .read()
        .assert_error("config_error", &["log_bin"]);
}

fn check_names_every_missing_setting_and_privilege_at_once(flavour: Flavour) {
    let server = alone(flavour);
    let db = server.database_with(TWO_ROWS);
    let user = db.user();
    db.execute(&format!(
        "GRANT SELECT ON t TO {user}; SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_image = MINIMAL"
    ));
    let mut words = vec![
        "binlog_format",
        "binlog_row_image",
        "GRANT",
        "REPLICATION SLAVE",
        "REPLICATION CLIENT",
        &user,
    ];
    if flavour == Flavour::MySql {
        db.execute("SET GLOBAL binlog_row_value_options = PARTIAL_JSON");
        words.push("binlog_row_value_options");
    }
    assert_fails_with(db.cdc_connector().with("username", user.as_str()).check(), &words);
    db.follower(&["t"])
        .read()
        .assert_error("config_error", &["binlog_format"]);
}

fn each_privilege_is_named_and_process_is_optional(flavour: Flavour) {
    let mut t = Capture::unsynced(recommended(flavour), TWO_ROWS);
    for [held, missing] in [["SLAVE", "CLIENT"], ["CLIENT", "SLAVE"]] {
        let (user, missing) = (t.db.user(), format!("REPLICATION {missing}"));
        t.db.execute(&format!(
            "GRANT SELECT ON t TO {user}; GRANT REPLICATION {held} ON *.* TO {user}"
        ));
        t.configure("username", user.as_str());
        assert_fails_with(t.follower.connector.check(), &["GRANT", &missing]);
        t.follower.read().assert_error("config_error", &[&missing]);
        t.db.execute(&format!("GRANT {missing} ON *.* TO {user}"));
        assert_eq!(t.follower.connector.check(), Ok(()));
    }
    t.assert_sends(&["created 1", "created 2"]);
    t.assert_after("DELETE FROM t WHERE id = 1", &["deleted 1"]);
}

/// Follows `t` as a user who may select only its first and last columns.
fn with_column_grants(server: &Server) -> Capture {
    let mut t = Capture::unsynced(
        server,
        "CREATE TABLE t (id int PRIMARY KEY, secret text, note text)",
    );
    let user = t.db.user();
    t.db.execute(&format!(
        "GRANT SELECT (id, note) ON t TO {user}; GRANT PROCESS, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
    ));
    t.configure("username", user);
    t.refresh();
    t
}

fn a_column_that_is_not_granted_is_never_sent(flavour: Flavour) {
    let insert = "INSERT INTO t VALUES (1, 'hidden', 'seen')";
    let mut t = with_column_grants(unusual(flavour));
    t.follower.sync();
    t.assert_after(insert, &["created 1"]);
    assert_eq!(t.follower.rows(&t.stream), [json!({"id": 1, "note": "seen"})]);

    let mut t = with_column_grants(recommended(flavour));
    let first = t.follower.read();
    t.follower.keep(&first);
    t.db.execute(insert);
    let output = t.follower.read();
    output.assert_error("config_error", &["binlog_row_metadata"]);
    assert!(!output.stdout.contains("hidden"));
}

#[test]
fn caching_sha2_logs_in_fully_without_tls() {
    if Flavour::MySql.is_available() {
        let server = alone(Flavour::MySql);
        let mut t = Capture::new(&server, TWO_ROWS);
        let (user, password) = (
            t.db.user(),
            format!("{PASSWORD}, and longer than the twenty bytes of a nonce"),
        );
        t.db.execute(&format!(
            "ALTER USER {user} IDENTIFIED WITH caching_sha2_password BY '{password}';
             GRANT SELECT, PROCESS, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
        ));
        t.configure("username", user);
        t.configure("password", password);
        t.configure("ssl_mode", json!({"mode": "disabled"}));
        // The full login runs only when the server's password cache lacks the user, and earlier connections
        // fill that cache. So the cache is emptied while the connector is blocked on the first of two large
        // transactions. It then connects again to fetch the second.
        for first in [2, 1_502] {
            t.db.execute(&format!(
                "INSERT INTO t SELECT {first} + n, repeat('x', 9000) FROM {}",
                series(1_500)
            ));
        }
        let mut running = t.follower.spawn();
        running.read_records(1);
        t.db.execute("FLUSH PRIVILEGES");
        assert_eq!(running.finish().success().records().count(), 3_000);
    }
}

fn check_names_a_replica_that_does_not_log_and_a_database_that_is_left_out(flavour: Flavour) {
    let builder = Server::binlog_builder(flavour).setting("log_slave_updates", "OFF");
    let db = builder
        .setting("binlog_do_db", "another")
        .start()
        .database_with(TWO_ROWS);
    // Only the replica's SQL thread is started, so the server connects to nothing.
    db.execute(match flavour {
        Flavour::MySql => "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1'; START REPLICA SQL_THREAD",
        Flavour::MariaDb => "CHANGE MASTER TO MASTER_HOST = '127.0.0.1'; START REPLICA SQL_THREAD",
    });
    assert_fails_with(db.cdc_connector().check(), &["log_slave_updates", "binlog_do_db"]);
}

on_both!(
    check_names_a_binlog_that_is_off,
    check_names_every_missing_setting_and_privilege_at_once,
    each_privilege_is_named_and_process_is_optional,
    a_column_that_is_not_granted_is_never_sent,
    check_names_a_replica_that_does_not_log_and_a_database_that_is_left_out,
);
