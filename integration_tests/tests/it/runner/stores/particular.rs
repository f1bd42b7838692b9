//! What only one kind of store does.

use std::io::{BufRead, BufReader, Read, Write};

use integration_tests::fakes::source::FakeSource;
use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::postgres::{Database, PASSWORD, SUPERUSER, Server};
use integration_tests::{servers::redis, servers::s3, unique_name};
use serde_json::json;

use super::suite::{held_run, names, resumed_from};
use super::{in_redis, postgres_url, project_at, relay, s3_url};

#[track_caller]
fn assert_keeps_state(project: &Project, source: &FakeSource) {
    project.run(&[]).success();
    assert_eq!(resumed_from(project, source), json!({"id": 3}));
}

#[test]
fn errors_in_a_url_are_named_and_show_no_password() {
    let address = format!("127.0.0.1:{}", relay::serve(drop));
    for (location, words) in [
        ("postgres://user:s3cret/x@ADDRESS/db", "%2F"),
        ("postgres://ADDRESS/s3cret@ADDRESS/db", "%2F"),
        ("redis://ADDRESS#s3cret@ADDRESS", "%23"),
        ("postgres://user:s3cret@ADDRESS/db?sslmod=require", "Use sslmode."),
        (
            "postgres://user:s3cret@ADDRESS/db?sslmode=always",
            "Correct its URL",
        ),
        ("redis://:s3cret@ADDRESS/first", "redis://user:password@host"),
        (
            "s3://b?endpoint=http://ADDRESS&access_key_id=a&secret_access_key=s3cret&regoin=x",
            "Use region.",
        ),
        (
            "s3://b?endpoint=ADDRESS&access_key_id=a&secret_access_key=s3cret",
            "endpoint is no URL",
        ),
        ("mongodb://user:s3cret@ADDRESS", "no kind of store"),
    ] {
        let (project, _source) = project_at(&location.replace("ADDRESS", &address));
        let ended = project.run(&[]).exits(2, words);
        assert!(!ended.stderr.contains("s3cret"), "{ended}");
    }
}

#[test]
fn a_postgres_password_that_the_client_cannot_send_is_explained_and_not_shown() {
    let db = Database::new("");
    let url = postgres_url(SUPERUSER, db.server().port().host, &db).replace(PASSWORD, "s3cret%F0%9F%98%80");
    let ended = project_at(&url).0.run(&[]).exits(2, "such as an emoji");
    assert!(
        !ended.stderr.contains('😀') && !ended.stderr.contains("s3cret"),
        "{ended}"
    );
}

#[test]
fn postgres_needs_only_a_table_and_grants_on_it() {
    let db = Database::new(r#"CREATE SCHEMA "Ops"; GRANT USAGE ON SCHEMA "Ops" TO PUBLIC"#);
    let role = db.role();
    let (project, source) =
        project_at(&(postgres_url(&role, db.server().port().host, &db) + "?table=Ops.runs"));
    assert_eq!(names(&project), [""; 0]);
    project.run(&[]).exits(2, "Grant its user CREATE");
    db.execute(&format!(
        r#"CREATE TABLE "Ops".runs (key text PRIMARY KEY, value text NOT NULL, version text NOT NULL);
           GRANT SELECT, INSERT, UPDATE, DELETE ON "Ops".runs TO {role}"#
    ));
    assert_keeps_state(&project, &source);
    assert_eq!(
        db.column::<String>(r#"SELECT key FROM "Ops".runs"#),
        ["recipe.shop"]
    );
}

#[test]
fn postgres_works_through_pgbouncer_and_across_a_restart() {
    const POOLER_PORT: u16 = 6432;
    let server = Server::builder().port(POOLER_PORT).start();
    let (db, sandbox) = (server.database(), server.sandbox());
    let (direct, source) = project_at(&postgres_url(SUPERUSER, server.port().host, &db));
    let run = held_run(&direct, &source);
    server.restart();
    source.resume("held");
    run.wait().success();

    let (address, port) = (sandbox.listen_address(), sandbox.port(POOLER_PORT));
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = {address}\nlisten_port = {}\n\
         unix_socket_dir =\npool_mode = statement\nauth_type = scram-sha-256\nauth_file = users.txt\n",
        server.port().inside,
        port.inside
    );
    sandbox.write("pooler.ini", settings);
    sandbox.write("users.txt", format!("\"{SUPERUSER}\" \"{PASSWORD}\"\n"));
    sandbox.daemon("pooler", "pgbouncer pooler.ini", "process up");
    let pooled = postgres_url(SUPERUSER, port.host, &db);
    direct.set("state", pooled.as_str());
    assert_eq!(resumed_from(&direct, &source), json!({"id": 2}));
    assert_keeps_state(&direct, &source);
    direct.set("state", pooled.replace(PASSWORD, "wrong"));
    direct.run(&[]).exits(2, "password");
}

#[test]
fn redis_over_tls_checks_the_certificate() {
    let server = redis::Server::shared();
    let location = relay::redirect(&in_redis().location, server.tls_port()).replace("redis:", "rediss:");
    let (project, source) = project_at(&location);
    project.run(&[]).exits(2, "SSL_CERT_FILE");
    project.write("ca.crt", &server.authority());
    assert_keeps_state(&project.with_env("SSL_CERT_FILE", "ca.crt"), &source);
}

#[test]
fn a_lock_from_long_ago_is_taken_without_waiting() {
    let place = in_redis();
    let prefix = place.location.split_once("prefix=").unwrap().1;
    let claim = json!({"owner": "gone", "renewed": "2020-01-01T00:00:00Z"});
    redis::Server::shared().cli(&format!(
        "HSET '{prefix}:lock.recipe.shop' version 1 value '{claim}'"
    ));
    let (project, _source) = place.project();
    let ended = project.run(&[]).exits(0, "has expired");
    assert!(!ended.stderr.contains("Waiting"), "{ended}");
}

#[test]
fn s3_takes_the_usual_variables_and_names_a_missing_bucket() {
    let Some(server) = s3::Server::shared() else {
        return;
    };
    let (project, source) = project_at(&format!("s3://{}/{}/", s3::BUCKET, unique_name("run")));
    let project = project
        .with_env("AWS_ENDPOINT_URL", &format!("http://127.0.0.1:{}", server.port()))
        .with_env("AWS_ACCESS_KEY_ID", s3::ACCESS_KEY)
        .with_env("AWS_SECRET_ACCESS_KEY", s3::SECRET_KEY);
    assert_keeps_state(&project, &source);
    project.set("state", "s3://absent");
    project
        .tidemark(&["state", "show", RECIPE])
        .exits(2, "Create the bucket");
}

#[test]
fn an_s3_server_that_ignores_conditions_is_refused() {
    let port = relay::serve(|mut client| {
        let mut request = BufReader::new(&client);
        let head: Vec<_> = request
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        request.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
        let status = if head[0].starts_with("GET") {
            "404 Not Found"
        } else {
            "200 OK"
        };
        write!(
            client,
            "HTTP/1.1 {status}\r\netag: \"1\"\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
        )
        .unwrap();
    });
    let (project, source) = project_at(&s3_url("states", port));
    project.run(&[]).exits(2, "does not honour conditional writes");
    assert!(source.reads().is_empty());
}
