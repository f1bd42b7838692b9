//! PgBouncer in transaction mode.

use std::sync::LazyLock;

use integration_tests::servers::postgres::{Database, PASSWORD, Server};
use integration_tests::{Connector, wait_until};
use serde_json::json;

use super::certificates::{tls_server, trusting};
use super::connection::{SESSION, assert_refused, session};
use super::fixtures::{MANY, assert_each_once, many_rows};

const POOLER_PORT: u16 = 6432;

/// Transactions take turns on two server connections, and clients must use TLS.
static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let server = tls_server("server").port(POOLER_PORT).start();
    let sandbox = server.sandbox();
    let (address, port) = (sandbox.listen_address(), sandbox.port(POOLER_PORT).inside);
    let settings = format!(
        "[databases]
* = host=127.0.0.1 port={}
[pgbouncer]
listen_addr = {address}
listen_port = {port}
unix_socket_dir =
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
auth_type = scram-sha-256
auth_file = users.txt
client_tls_sslmode = require
client_tls_ca_file = primary/ca.crt
server_tls_ca_file = primary/ca.crt
client_tls_cert_file = primary/server.crt
client_tls_key_file = primary/server.key
pidfile = pgbouncer.pid
logfile = pgbouncer.log
",
        server.port().inside
    );
    sandbox.write("pgbouncer.ini", settings);
    sandbox.write(
        "users.txt",
        format!("\"reader\" \"{PASSWORD}\"\n\"replicator\" \"{PASSWORD}\"\n"),
    );
    sandbox.sh("pgbouncer -d pgbouncer.ini");
    wait_until("PgBouncer listens", || {
        sandbox.sh("cat pgbouncer.log").contains("process up")
    });
    server
});

pub(crate) fn pooled(setup: &str) -> (Database, Connector) {
    let db = SERVER.database();
    db.execute(setup);
    let connector = db
        .connector()
        .with("port", SERVER.sandbox().port(POOLER_PORT).host);
    (db, connector)
}

#[test]
fn every_kind_of_read_works_with_more_clients_than_server_connections() {
    let (db, connector) = pooled(&many_rows("PRIMARY KEY"));
    let connector = connector.with("max_db_connections", 4);
    assert_eq!(connector.check(), Ok(()));
    assert_each_once(connector.read_all("public.t").integers("id"), MANY);

    // A filter is the one thing that is sent as a prepared statement.
    let connector = connector.with("streams", json!([{"name": "t", "filter": "id > 0"}]));
    let streams = [connector.discover().incremental("public.t", "id")];
    let first = connector.read(&streams, None).success();
    assert_each_once(first.integers("id"), MANY);
    db.execute(&format!("INSERT INTO t VALUES ({MANY} + 1)"));
    assert_eq!(
        connector
            .read(&streams, Some(&first.state()))
            .success()
            .integers("id"),
        [MANY + 1]
    );
}

#[test]
fn options_apply_and_do_not_reach_the_next_client() {
    let (_db, connector) = pooled(SESSION);
    let before = session(&connector);
    let tuned = session(
        &connector
            .clone()
            .with("jdbc_url_params", "options=-c work_mem=9MB&currentSchema=a"),
    );
    assert_eq!(
        (&tuned["work_mem"], &tuned["search_path"]),
        (&json!("9MB"), &json!("a"))
    );
    assert_eq!(session(&connector), before);
}

#[test]
fn the_poolers_refusals_are_understood() {
    let (_db, connector) = pooled(SESSION);
    let with = |key, value| connector.clone().with(key, value);
    assert_eq!(with("ssl_mode", json!({"mode": "allow"})).check(), Ok(()));
    assert_eq!(with("ssl_mode", trusting("verify-ca")).check(), Ok(()));
    assert_refused(
        &with("ssl_mode", json!({"mode": "disable"})),
        "config",
        &["ssl_mode"],
    );
    assert_refused(&with("password", json!("wrong-s3cret")), "config", &["password"]);
    assert_refused(&with("username", json!("stranger")), "config", &["username"]);
    assert_refused(
        &with("database", json!("absent")),
        "config",
        &["absent", "Check database"],
    );
}
