//! The replication connection supports the same logins as the query connections.

use std::sync::LazyLock;

use integration_tests::servers::postgres::{Database, PASSWORD, Server};
use integration_tests::wait_until;
use serde_json::{Value, json};

use super::{Capture, T, THREE_ROWS};
use crate::postgres::certificates::{pem, tls_server, trusting};
use crate::postgres::{pgbouncer, tunnel};

/// Each role may log in only one way, so a sync that succeeds has used that way.
static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let hba = "host all replicator all scram-sha-256
               hostssl all only_tls all scram-sha-256
               hostnossl all only_plain all scram-sha-256
               hostssl all certified all cert map=names
               hostssl all wave all scram-sha-256
               host all hashed all md5
               host all clear all password";
    let server = tls_server("server")
        .hba(hba)
        .file("pg_ident.conf", "names reader certified\n")
        .start();
    for role in ["only_tls", "only_plain", "certified", "hashed", "clear", "wave"] {
        let encryption = if role == "hashed" { "md5" } else { "scram-sha-256" };
        server.session("postgres").execute(&format!(
            "SET password_encryption = '{encryption}';
             CREATE ROLE {role} LOGIN REPLICATION PASSWORD '{PASSWORD}' IN ROLE reader"
        ));
    }
    server
});

fn on(db: Database) -> Capture {
    db.execute(THREE_ROWS);
    Capture::of(db, "FOR TABLE t", &[T])
}

#[track_caller]
fn assert_follows(capture: &mut Capture) {
    capture.assert_changes("UPDATE t SET note = note || '!' WHERE id = 1", &["updated 1"]);
}

#[test]
fn each_tls_mode_and_way_to_log_in_reads_the_log() {
    let mut capture = on(SERVER.database());
    capture.configure("host", "localhost");
    let mode = |mode: &str| json!({"mode": mode});
    let mut with_certificate = trusting("verify-full");
    with_certificate["client_certificate"] = pem("client.crt").into();
    with_certificate["client_key"] = pem("client.key").into();
    for (role, ssl_mode) in [
        ("only_plain", mode("disable")),
        ("only_plain", mode("allow")),
        ("only_tls", mode("allow")),
        ("only_plain", mode("prefer")),
        ("only_tls", mode("prefer")),
        ("only_tls", mode("require")),
        ("only_tls", trusting("verify-ca")),
        ("only_tls", trusting("verify-full")),
        ("certified", with_certificate),
        ("hashed", Value::Null),
        ("clear", Value::Null),
    ] {
        println!("{role} with {}", ssl_mode["mode"]);
        capture.configure("username", role);
        capture.configure("ssl_mode", ssl_mode);
        assert_follows(&mut capture);
    }
}

#[test]
fn verify_ca_takes_an_address_that_verify_full_refuses() {
    let mut capture = on(SERVER.database());
    capture.configure("ssl_mode", trusting("verify-ca"));
    assert_follows(&mut capture);
    capture.configure("ssl_mode", trusting("verify-full"));
    capture.assert_refused(&["subjectAltName"]);
}

#[test]
fn one_connection_besides_the_replication_connection_is_enough() {
    let mut capture =
        Capture::new("CREATE TABLE t (id int PRIMARY KEY, one int GENERATED ALWAYS AS (1) STORED)");
    capture.configure("max_db_connections", 1);
    capture.configure(
        "jdbc_url_params",
        "options=-c DateStyle=German -c statement_timeout=60s&socketTimeout=60",
    );
    capture.assert_changes("INSERT INTO t VALUES (1)", &["created 1"]);
}

#[test]
fn the_log_is_read_through_an_ssh_tunnel() {
    if tunnel::lacks_docker() {
        return;
    }
    let mut capture = on(tunnel::database(""));
    capture.configure("port", capture.db.server().port().inside);
    capture.configure("tunnel_method", tunnel::by_key("id_ed25519"));
    capture.configure("host", "localhost");
    for ssl_mode in [json!({"mode": "disable"}), trusting("verify-full")] {
        capture.configure("ssl_mode", ssl_mode);
        assert_follows(&mut capture);
    }
}

/// PgBouncer passes replication connections on from version 1.23.
#[test]
fn a_pooler_is_reported_unless_it_forwards_replication() {
    let (db, pooled) = pgbouncer::pooled("");
    let mut capture = on(db);
    capture.configure("port", pooled.config()["port"].clone());
    match capture.connector.check() {
        Ok(()) => assert_follows(&mut capture),
        Err(message) => {
            assert!(message.contains("direct connection"), "{message}");
            capture.assert_refused(&["direct connection"]);
        }
    }
}

#[test]
fn a_password_that_saslprep_forbids_logs_in_as_it_does_with_psql() {
    let mut capture = on(SERVER.database());
    capture
        .db
        .execute("SET password_encryption = 'scram-sha-256'; ALTER ROLE wave PASSWORD 'tide🌊mark'");
    capture.configure("username", "wave");
    capture.configure("password", "tide🌊mark");
    assert_follows(&mut capture);
    capture.configure("password", "tide🌊");
    capture.assert_refused(&["Check username and password"]);
}

#[test]
fn a_replication_connection_that_was_closed_before_its_use_is_replaced() {
    let mut capture = Capture::new(THREE_ROWS);
    let blocker = capture.db.session();
    // The connector opens the connection, and then waits for this lock as it describes the table.
    blocker.execute("INSERT INTO t VALUES (4)");
    blocker.execute("BEGIN; LOCK pg_inherits");
    let running = capture.spawn();
    let sender = "FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'walsender'";
    // The connector tests the connection before use only if it has been idle for 250 ms.
    wait_until(
        "the connector has identified the server and left the connection idle",
        || {
            capture.db.holds(&format!(
                "SELECT count(*) > 0 {sender} AND state = 'idle' AND query <> ''
               AND now() - state_change > '500 ms'"
            ))
        },
    );
    capture
        .db
        .execute(&format!("SELECT pg_terminate_backend(pid) {sender}"));
    wait_until("the walsender has exited", || {
        capture.db.holds(&format!("SELECT count(*) = 0 {sender}"))
    });
    blocker.execute("COMMIT");
    capture.keep(&running.finish().success());
    capture.assert_matches_table(T);
}
