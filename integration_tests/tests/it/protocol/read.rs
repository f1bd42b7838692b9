//! What the platform expects of `read`.

use integration_tests::Stream;
use integration_tests::servers::postgres::{Database, PASSWORD};
use serde_json::{Value, json};

use crate::postgres::fixtures::{MANY, THREE_ROWS, many_rows};

#[test]
fn a_plain_read_shows_no_secret_and_no_warning() {
    let db = Database::new(THREE_ROWS);
    let output = db.connector().read_all("public.t");
    assert_eq!(output.rows("public.t")[0], json!({"id": 1, "note": "a"}));
    assert!(!output.stdout.contains(PASSWORD));
    assert_eq!(output.logs("WARN"), [""; 0]);
}

#[test]
fn a_stream_gets_an_estimate() {
    let db = Database::new(&many_rows("PRIMARY KEY"));
    let connector = db.connector();
    let mut running = connector.spawn_read(&[connector.discover().full_refresh("public.t")], None);
    running.read_records(1);
    let output = running.kill();

    let estimate = output.traces("estimate")[0];
    assert_eq!(
        [&estimate["type"], &estimate["namespace"], &estimate["name"]],
        ["STREAM", "public", "t"]
    );
    assert!(
        (MANY / 2..MANY * 2).contains(&estimate["row_estimate"].as_i64().unwrap()),
        "{estimate}"
    );
}

#[test]
fn an_empty_table_completes_with_a_state_in_both_modes() {
    let db = Database::new("CREATE TABLE t (id int PRIMARY KEY)");
    let connector = db.connector();
    let catalog = connector.discover();
    for stream in [
        catalog.full_refresh("public.t"),
        catalog.incremental("public.t", "id"),
    ] {
        let output = connector.read(&[stream], None).success();
        assert_eq!(output.records().count(), 0);
        assert!(output.state()[0]["stream"]["stream_state"]["format"].is_number());
    }
}

#[test]
fn only_selected_columns_are_sent_even_without_the_key() {
    let db = Database::new(THREE_ROWS);
    let connector = db.connector();
    let stream = connector.discover().full_refresh("public.t").select(&["note"]);
    let rows = connector.read(&[stream], None).success().rows("public.t");
    assert_eq!(
        rows,
        [json!({"note": "a"}), json!({"note": "b"}), json!({"note": "c"})]
    );
}

#[test]
fn a_failing_stream_stops_no_other_and_fails_the_run() {
    let db = Database::new(&format!(
        "{THREE_ROWS} CREATE VIEW broken AS SELECT 1 / (id - 2) AS id FROM t; CREATE TABLE u AS TABLE t"
    ));
    let connector = db.connector();
    let catalog = connector.discover();
    let streams = ["public.t", "public.broken", "public.u"].map(|name| catalog.full_refresh(name));
    let output = connector.read(&streams, None);

    output.assert_error("config_error", &["public.broken", "division by zero"]);
    assert_eq!(
        output.errors()[0]["stream_descriptor"],
        json!({"name": "broken", "namespace": "public"})
    );
    assert_eq!(output.statuses("public.broken").last(), Some(&"INCOMPLETE"));
    for name in ["public.t", "public.u"] {
        assert_eq!(
            (output.rows(name).len(), output.statuses(name).last()),
            (3, Some(&"COMPLETE"))
        );
    }
}

#[test]
fn discover_prints_column_types_only_for_the_runner() {
    let db = Database::new(THREE_ROWS);
    let discover =
        |connector: integration_tests::Connector| connector.run_with_config(&["discover"]).success().stdout;
    assert!(!discover(db.connector()).contains("column_types"));
    assert!(
        discover(db.connector().with_env("TIDEMARK_COLUMN_TYPES", "1"))
            .contains(r#""id":{"field":"integer""#)
    );
}

#[test]
fn discover_configured_prints_a_catalog_that_read_takes() {
    let db = Database::new(&format!("{THREE_ROWS} CREATE VIEW v AS TABLE t"));
    let connector = db.connector();
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, connector.config().to_string()).unwrap();
    let printed = connector
        .command(&["discover", "--configured", "--config"])
        .arg(config.path())
        .output();
    let printed = printed.unwrap();
    assert!(printed.status.success());

    let catalog: Value = serde_json::from_slice(&printed.stdout).unwrap();
    let streams: Vec<_> = catalog["streams"]
        .as_array()
        .unwrap()
        .iter()
        .cloned()
        .map(Stream)
        .collect();
    assert_eq!(Stream::catalog(&streams), catalog);
    let output = connector.read(&streams, None).success();
    assert_eq!(
        (output.rows("public.t").len(), output.rows("public.v").len()),
        (3, 3)
    );
}
