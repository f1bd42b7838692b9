//! TLS, the SSH tunnel and a slow link. Their details are tested with Postgres, which shares the code.

use std::time::Duration;

use integration_tests::harness::certificates::pem;
use integration_tests::harness::delayed_link::DelayedLink;
use integration_tests::servers::mysql::{Database, Flavour, Server, on_both};
use integration_tests::{Connector, Follower, docker_available, report_not_run};
use serde_json::{Value, json};

use super::syncs::stream_t;

const ONE_ROW: &str = "CREATE TABLE t (id int); INSERT INTO t VALUES (1)";
const SSH_PORT: u16 = 2201;

const KEYS: &str = "
for authority in ca stranger; do
    openssl req -config /dev/null -x509 -nodes -newkey rsa:2048 -keyout $authority.key -out $authority.crt \
        -subj /CN=$authority -addext basicConstraints=CA:TRUE
done
for leaf in server client; do
    openssl req -config /dev/null -x509 -nodes -newkey rsa:2048 -keyout $leaf.key -out $leaf.crt -subj /CN=$leaf \
        -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost
done";

/// The text of a file in a server's sandbox.
fn file(server: &Server, name: &str) -> String {
    server.sandbox().sh(&format!("cat {name}"))
}

#[track_caller]
fn assert_reads_table_and_binlog(db: &Database, connector: Connector) {
    let mut follower = Follower::new(
        connector.with("replication_method", json!({"method": "CDC"})),
        &[&stream_t(db)],
    );
    assert_eq!(follower.sync().integers("id"), [1]);
    db.execute("INSERT INTO t VALUES (2); DELETE FROM t WHERE id = 2");
    assert_eq!(
        follower.sync().changes(&stream_t(db), "id"),
        ["created 2", "deleted 2"]
    );
}

fn each_tls_mode_checks_what_it_promises(flavour: Flavour) {
    let key_server = Server::shared(flavour);
    key_server.sandbox().sh(KEYS);
    let files = [
        ("ssl_ca", "ca.crt"),
        ("ssl_cert", "server.crt"),
        ("ssl_key", "server.key"),
    ];
    let builder = files
        .iter()
        .fold(Server::binlog_builder(flavour), |builder, (setting, name)| {
            builder.setting(setting, name).file(name, file(key_server, name))
        });
    let db = builder.start().database();
    let user = db.user();
    db.execute(&format!(
        "{ONE_ROW}; GRANT SELECT ON t TO {user}; ALTER USER {user} REQUIRE SSL"
    ));
    db.execute(&format!(
        "GRANT PROCESS, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
    ));
    let connector = |host: &str, mode: &Value| {
        db.connector()
            .with("username", user.as_str())
            .with("host", host)
            .with("ssl_mode", mode.clone())
    };
    let trusting =
        |mode: &str, authority: &str| json!({"mode": mode, "ca_certificate": file(key_server, authority)});
    for (host, mode, refusal) in [
        ("127.0.0.1", json!({"mode": "preferred"}), None),
        ("127.0.0.1", json!({"mode": "required"}), None),
        ("127.0.0.1", trusting("verify_ca", "ca.crt"), None),
        ("localhost", trusting("verify_identity", "ca.crt"), None),
        ("127.0.0.1", json!({"mode": "disabled"}), Some("Access denied")),
        (
            "127.0.0.1",
            trusting("required", "stranger.crt"),
            Some("certificate"),
        ),
        (
            "127.0.0.1",
            trusting("verify_ca", "stranger.crt"),
            Some("certificate"),
        ),
        (
            "127.0.0.1",
            trusting("verify_identity", "ca.crt"),
            Some("certificate"),
        ),
    ] {
        let connector = connector(host, &mode);
        match refusal {
            None => assert_reads_table_and_binlog(&db, connector),
            Some(word) => connector
                .run_with_config(&["discover"])
                .assert_error("config_error", &[word]),
        }
    }

    db.execute(&format!("ALTER USER {user} REQUIRE X509"));
    let mut mode = trusting("verify_identity", "ca.crt");
    assert!(
        connector("localhost", &mode)
            .check()
            .unwrap_err()
            .contains("client certificate")
    );
    mode["client_certificate"] = file(key_server, "client.crt").into();
    mode["client_key"] = file(key_server, "client.key").into();
    assert_reads_table_and_binlog(&db, connector("localhost", &mode));
}

fn a_version_1_certificate_encrypts_where_its_signer_is_not_checked(flavour: Flavour) {
    let files = [("ssl_cert", "v1.crt"), ("ssl_key", "v1.key")];
    let builder = files
        .iter()
        .fold(Server::binlog_builder(flavour), |builder, (setting, name)| {
            builder.setting(setting, name).file(name, pem(name))
        });
    let db = builder.start().database();
    let user = db.user();
    db.execute(&format!(
        "{ONE_ROW}; GRANT SELECT ON t TO {user}; ALTER USER {user} REQUIRE SSL"
    ));
    db.execute(&format!(
        "GRANT PROCESS, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
    ));
    let connector = |mode: Value| {
        db.connector()
            .with("username", user.as_str())
            .with("ssl_mode", mode)
    };
    assert_reads_table_and_binlog(&db, connector(json!({"mode": "preferred"})));
    assert_reads_table_and_binlog(&db, connector(json!({"mode": "required"})));

    let wrong_password = connector(json!({"mode": "required"})).with("password", "wrong");
    wrong_password
        .run_with_config(&["discover"])
        .assert_error("config_error", &["Access denied"]);
    let checking = connector(json!({"mode": "verify_ca", "ca_certificate": pem("ca.crt")}));
    checking
        .run_with_config(&["discover"])
        .assert_error("config_error", &["version 1", "Reissue"]);
}

#[test]
fn tls_is_required_unless_the_config_says_otherwise() {
    let db = Server::builder(Flavour::MariaDb)
        .setting("ssl", "0")
        .start()
        .database();
    assert_eq!(db.connector().check(), Ok(()));
    assert!(
        db.connector()
            .with("ssl_mode", Value::Null)
            .check()
            .unwrap_err()
            .contains("ssl_mode")
    );
}

#[test]
fn a_table_and_the_binlog_are_read_through_an_ssh_tunnel() {
    // sshd logs in real accounts, so it runs only in a container. CI does not allow a missing engine.
    if !docker_available() {
        report_not_run("Docker");
        return;
    }
    let server = Server::binlog_builder(Flavour::preferred())
        .port(SSH_PORT)
        .start();
    let (db, sandbox) = (server.database(), server.sandbox());
    db.execute(ONE_ROW);
    let (address, port) = (sandbox.listen_address(), sandbox.port(SSH_PORT));
    sandbox.sh(&format!(
        "for key in host user; do ssh-keygen -q -N '' -t ed25519 -f $key; done
         $(command -v sshd) -f /dev/null -h $PWD/host -o ListenAddress={address}:{} -o StrictModes=no \
             -o AuthorizedKeysFile=$PWD/user.pub -o PidFile=$PWD/sshd.pid
         timeout 30 sh -c 'until [ -s sshd.pid ]; do sleep 0.1; done'",
        port.inside
    ));
    let tunnel = json!({"tunnel_method": "SSH_KEY_AUTH", "tunnel_host": "127.0.0.1", "tunnel_port": port.host,
        "tunnel_user": "server", "ssh_key": file(&server, "user"), "tunnel_host_key": file(&server, "host.pub")});
    let connector = db
        .connector()
        .with("port", server.port().inside)
        .with("tunnel_method", tunnel);
    assert_reads_table_and_binlog(&db, connector);
}

on_both!(
    each_tls_mode_checks_what_it_promises,
    a_version_1_certificate_encrypts_where_its_signer_is_not_checked
);

/// Rows with a float come in binary from a near server, and as text from a distant one.
#[test]
fn a_table_with_floats_is_the_same_from_near_and_far() {
    let db = Database::new(
        Flavour::preferred(),
        "CREATE TABLE t (id int PRIMARY KEY, wide double, narrow float, at datetime(6));
         INSERT INTO t VALUES (1, 1e15, 0.1, '2024-01-01 10:00:00.5'), (2, 1.0e-7, 3e38, NULL), (3, 2, -0.0, NULL)",
    );
    let link = DelayedLink::start(db.server().port().host, Duration::from_millis(20));
    let (near, far) = (db.connector(), db.connector().with("port", link.port));
    let streams = [near.discover().by_own_cursor(&stream_t(&db))];
    let [from_near, from_far] = [&near, &far].map(|connector| connector.read(&streams, None).success());
    for column in ["wide", "narrow", "at"] {
        let [near_values, far_values] = [&from_near, &from_far]
            .map(|output| Vec::from_iter(output.records().map(|record| record.raw(column).to_owned())));
        assert_eq!(near_values.len(), 3);
        assert_eq!(near_values, far_values);
    }
    let unchanged = far.read(&streams, Some(&from_near.state())).success();
    assert_eq!(unchanged.records().count(), 0);
}
