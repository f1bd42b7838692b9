//! `run --every` and `--timeout`.

use std::io::{Read, Write};
use std::net::TcpStream;

use integration_tests::fakes::source::Script;
use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::postgres::Database;
use integration_tests::wait_until;
use serde_json::json;

fn scrape(log: &str) -> String {
    let address = log.split("http://").nth(1).unwrap().split('/').next().unwrap();
    let mut connection = TcpStream::connect(address).unwrap();
    connection
        .write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
        .unwrap();
    let mut reply = String::new();
    connection.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn every_follows_a_log_through_an_outage_and_stops_cleanly() {
    let source = Database::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    source.publish("FOR ALL TABLES");
    let warehouse = Database::new("");
    let project = Project::new(json!({"name": "postgres", "config": source.cdc_connector().config()}));
    project.set(
        "sinks",
        json!([{"name": "postgres", "config": warehouse.loader_config()}]),
    );
    let run = project.spawn(&["run", RECIPE, "--every", "1s", "--metrics-addr", "127.0.0.1:0"]);
    let has_rows = |count: usize| {
        warehouse
            .try_rows("TABLE t")
            .is_ok_and(|rows| rows.len() == count)
    };
    let is_failing = |flag: u8| {
        scrape(&run.stderr()).contains(&format!("tidemark_recipe_failing{{recipe=\"shop\"}} {flag}"))
    };
    wait_until("the snapshot has arrived", || has_rows(1));

    source.execute(&format!(
        "ALTER DATABASE {} CONNECTION LIMIT 0; INSERT INTO t VALUES (2)",
        source.name()
    ));
    wait_until("the metrics show the outage", || is_failing(1));
    source.execute(&format!(
        "ALTER DATABASE {} CONNECTION LIMIT -1; INSERT INTO t VALUES (3)",
        source.name()
    ));
    wait_until("the copy has caught up", || has_rows(3) && is_failing(0));

    run.signal("TERM");
    assert!(run.wait().success().stderr.ends_with("Stopped.\n"));
    project.tidemark(&["status", RECIPE]).success();
}

#[test]
fn every_logs_a_lasting_error_once_and_ends_on_a_mistake_at_its_start() {
    let (project, source) = Project::fake(&["a", "b"]);
    source.on_read(Script::default().fail("config_error", "A wrong password."));
    project.run(&["--every", "1s"]).exits(2, "A wrong password.");

    source.on_read(Script::default().fail("transient_error", "The server is down."));
    let run = project.spawn(&["run", RECIPE, "--every", "1s"]);
    wait_until("three cycles have failed", || source.reads().len() >= 4);
    run.signal("TERM");
    let log = run.wait().exits(143, "").stderr;
    assert_eq!(log.matches("The server is down.").count(), 1, "{log}");
}

#[test]
fn a_timeout_ends_the_run_at_a_checkpoint_and_the_next_starts_with_the_streams_that_waited() {
    let (project, source) = Project::fake(&["a", "b"]);
    source.on_read(
        Script::default()
            .batch("a", 1..=2)
            .shell("sleep 1.5")
            .batch("a", 3..=4)
            .records("a", 5..=6)
            .pause("never"),
    );
    project.run(&["--timeout", "1s"]).exits(75, "--timeout");
    assert_eq!(project.ids("a"), [1, 2, 3, 4]);

    // A source that sends no checkpoint is stopped too.
    source.on_read(Script::default().pause("silent"));
    project.run(&["--timeout", "1s"]).exits(75, "--timeout");
    assert_eq!(source.last_read().catalog["streams"][0]["stream"]["name"], "b");
}
