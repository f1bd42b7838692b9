//! Addresses, timeouts, `jdbc_url_params` and the environment.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::{Duration, Instant};

use integration_tests::servers::postgres::{Database, PASSWORD};
use integration_tests::{Connector, Output};
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use super::fixtures::THREE_ROWS;

/// A view that shows the settings of whichever session reads it.
pub(super) const SESSION: &str = "CREATE VIEW session AS
    SELECT ssl, current_setting('work_mem') AS work_mem, current_setting('search_path') AS search_path,
        current_setting('application_name') AS application, 'é' AS accent
    FROM pg_stat_ssl WHERE pid = pg_backend_pid();";

#[track_caller]
pub(super) fn session(connector: &Connector) -> Value {
    let output = connector.read_all("public.session");
    assert_no_secret(connector, &output);
    output.rows("public.session").remove(0)
}

/// Requires that the connector fails with this class and these words, and prints no secret.
#[track_caller]
pub(super) fn assert_refused(connector: &Connector, class: &str, words: &[&str]) {
    let output = connector.run_with_config(&["discover"]);
    output.assert_error(&format!("{class}_error"), words);
    assert_no_secret(connector, &output);
}

/// Every password in these tests holds `s3cret`.
#[track_caller]
fn assert_no_secret(connector: &Connector, output: &Output) {
    let keys = ["/ssl_mode/client_key", "/tunnel_method/ssh_key"];
    let keys = keys
        .iter()
        .filter_map(|key| connector.config().pointer(key)?.as_str());
    let lines = keys
        .flat_map(str::split_whitespace)
        .filter(|word| word.len() > 40);
    for secret in lines.chain(["s3cret"]) {
        assert!(!output.stdout.contains(secret), "{secret} was printed\n{output}");
    }
}

/// A port that refuses connections for as long as the socket is kept.
pub(super) fn closed_port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

#[test]
fn a_closed_port_or_another_service_is_named() {
    let db = Database::new("");
    let (_socket, port) = closed_port();
    let address = format!("127.0.0.1:{port}");
    assert_refused(
        &db.connector().with("port", port),
        "transient",
        &[&address, "refused", "host and port"],
    );

    let web = TcpListener::bind("127.0.0.1:0").unwrap();
    let connector = db.connector().with("port", web.local_addr().unwrap().port());
    let server = std::thread::spawn(move || {
        let (mut client, _) = web.accept().unwrap();
        client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        let _ = client.read_to_end(&mut Vec::new());
    });
    assert_refused(&connector, "config", &["does not answer as Postgres", "port"]);
    server.join().unwrap();
}

#[test]
fn either_timeout_bounds_the_wait_for_a_silent_server() {
    let db = Database::new("");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let connector = db.connector().with("port", silent.local_addr().unwrap().port());
    for params in ["connectTimeout=1", "connectTimeout=0&loginTimeout=0.5"] {
        let started = Instant::now();
        assert_refused(
            &connector.clone().with("jdbc_url_params", params),
            "transient",
            &["timed out"],
        );
        assert!(started.elapsed() < Duration::from_secs(20), "{params}");
    }
    assert_eq!(
        Database::new(THREE_ROWS)
            .connector()
            .with("jdbc_url_params", "connectTimeout=0")
            .check(),
        Ok(())
    );
}

#[test]
fn socket_timeout_ends_a_silent_query() {
    let db = Database::new("CREATE VIEW slow AS SELECT 1 AS id FROM pg_sleep(600)");
    let stream = db.connector().discover().full_refresh("public.slow");
    let output = db
        .connector()
        .with("jdbc_url_params", "socketTimeout=1")
        .read(&[stream], None);
    output.assert_error("transient_error", &["socketTimeout"]);
}

#[test]
fn bad_settings_are_named_and_their_values_are_not_repeated() {
    let db = Database::new("");
    for (key, value, word) in [
        ("host", json!("postgres://reader:s3cret@127.0.0.1/db"), "host"),
        ("password", json!("wrong-s3cret"), "password"),
        ("password", json!("s3cret\u{7}"), "password"),
        ("database", json!("db\0options"), "database"),
        ("entra_service_principal_auth", json!(true), "Entra"),
        ("jdbc_url_params", json!("sslpassword=a&s3cret"), "entry 2"),
        (
            "jdbc_url_params",
            json!("connectTimeout=s3cret"),
            "connectTimeout",
        ),
        ("jdbc_url_params", json!("sslmode=s3cret"), "sslmode"),
        ("jdbc_url_params", json!("options=s3cret"), "options"),
        (
            "jdbc_url_params",
            json!("options=-c no_such_setting=1"),
            "jdbc_url_params",
        ),
        (
            "jdbc_url_params",
            json!("channelBinding=require"),
            "channelBinding",
        ),
    ] {
        assert_refused(&db.connector().with(key, value), "config", &[word]);
    }
}

#[test]
fn parameters_take_effect_or_are_logged() {
    let db = Database::new(SESSION);
    let params = "ApplicationName=night+sync&options=-c%20work_mem=9MB%20--client-encoding=LATIN1\
                  &currentSchema=a,b&password=s3cret";
    let connector = db
        .connector()
        .with("jdbc_url_params", params)
        .with("entra_service_principal_auth", false);
    let expected = json!({"ssl": false, "work_mem": "9MB", "search_path": "a,b", "application": "night sync", "accent": "é"});
    assert_eq!(session(&connector), expected);
    connector
        .run_with_config(&["check"])
        .assert_warning(&["password", "no effect"]);
}

#[test]
fn libpq_variables_and_pgpass_change_nothing() {
    let db = Database::new(SESSION);
    let (_socket, port) = closed_port();
    let passfile = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&passfile, format!("*:*:*:*:{PASSWORD}\n")).unwrap();
    let variables = [
        ("PGHOSTADDR", "127.0.0.2"),
        ("PGPORT", &port.to_string()),
        ("PGOPTIONS", "-c work_mem=9MB"),
        ("PGAPPNAME", "other"),
        ("PGSSLMODE", "verify-full"),
        ("PGPASSWORD", PASSWORD),
        ("PGPASSFILE", passfile.path().to_str().unwrap()),
    ];
    let connector = variables.iter().fold(db.connector(), |connector, (name, value)| {
        connector.with_env(name, value)
    });
    assert_eq!(session(&connector), session(&db.connector()));
    assert_refused(&connector.with("password", Value::Null), "config", &["password"]);
}
