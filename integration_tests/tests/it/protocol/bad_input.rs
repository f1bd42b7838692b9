//! A bad config gets a message that names the file and the key.

use integration_tests::Connector;
use integration_tests::servers::postgres::{Database, PASSWORD};
use serde_json::{Value, json};

use crate::postgres::fixtures::THREE_ROWS;

#[test]
fn a_bad_config_value_is_named_by_every_command() {
    let db = Database::new(THREE_ROWS);
    let streams = [db.connector().discover().full_refresh("public.t")];
    let cases = [
        ("host", Value::Null),
        ("port", json!("many")),
        ("port", json!(70_000)),
        ("schemas", json!({"public": true})),
        ("ssl_mode", json!({"mode": "sometimes"})),
        ("replication_method", json!({"method": "Guess"})),
        ("max_db_connections", json!(0)),
        ("include", json!(["public.[t"])),
    ];
    for (key, value) in cases {
        let connector = db.connector().with(key, value);
        let message = connector.check().unwrap_err();
        assert!(
            message.contains("config.json") && message.contains(key),
            "{message}"
        );
        for output in [
            connector.run_with_config(&["discover"]),
            connector.read(&streams, None),
        ] {
            output.assert_error("config_error", &["config.json", key]);
            assert_eq!(output.errors().len(), 1);
        }
    }
}

#[test]
fn a_config_that_is_missing_or_not_json_is_explained_without_its_secrets() {
    let connector = Connector::new("source-postgres", json!({}));
    let missing = connector.run(&["discover", "--config", "nowhere.json"], &[]);
    missing.assert_error("config_error", &["nowhere.json", "path"]);

    let cut_short = format!(r#"{{"password": "{PASSWORD}", "host"#);
    for text in ["", "[]", &cut_short, &format!("\"{PASSWORD}\"")] {
        let output = connector.run(&["discover"], &[("config", text)]);
        output.assert_error("config_error", &["config.json"]);
        assert!(!output.stdout.contains(PASSWORD), "{output}");
    }
}

#[test]
fn an_unknown_config_key_draws_a_warning_with_the_nearest_known_one() {
    let db = Database::new(THREE_ROWS);
    let output = db
        .connector()
        .with("shemas", json!(["public"]))
        .run_with_config(&["discover"])
        .success();
    output.assert_warning(&["shemas", "schemas"]);
    let output = db
        .connector()
        .with("flavour", 1)
        .run_with_config(&["discover"])
        .success();
    output.assert_warning(&["flavour", "`spec` lists the keys"]);
}

#[test]
fn a_whole_config_of_airbytes_connector_works_unchanged() {
    let db = Database::new(THREE_ROWS);
    let connector = db
        .connector()
        .with("schemas", json!(["public"]))
        .with("ssl_mode", json!({"mode": "disable"}))
        .with("tunnel_method", json!({"tunnel_method": "NO_TUNNEL"}))
        .with("replication_method", json!({"method": "Standard"}))
        .with("jdbc_url_params", "")
        .with("entra_service_principal_auth", false)
        .with("checkpoint_target_interval_seconds", 300)
        .with("check_privileges", true);
    let output = connector.read_all("public.t");
    assert_eq!(
        (output.integers("id"), output.logs("WARN")),
        (vec![1, 2, 3], vec![])
    );
}

#[test]
fn a_record_past_its_limit_is_refused() {
    // Each of these characters takes six bytes in JSON.
    let db = Database::new("CREATE TABLE t AS SELECT repeat(chr(1), 45 * 1000 * 1000) AS note");
    let output = db
        .connector()
        .read(&[db.connector().discover().full_refresh("public.t")], None);
    output.assert_error("config_error", &["public.t", "limit is 256 MiB"]);
}
