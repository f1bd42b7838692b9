//! What Airbyte's own connector saved, and state from elsewhere.

use integration_tests::servers::bigquery::require_bigquery;
use serde_json::json;

use super::syncs::{Syncs, three_days};

#[test]
fn the_config_of_airbyte_is_accepted() {
    require_bigquery!();
    let dataset = three_days("DATE");
    // A plain-http endpoint is sent no credentials, so the key is never used.
    let key = json!({"type": "service_account", "token_uri": dataset.config()["api_endpoint"]});
    let connector = dataset.connector().with("credentials_json", key.to_string());
    let connector = connector.with("job_project_id", "").with("max_db_connections", 2);
    assert_eq!(connector.check(), Ok(()));
    assert_eq!(connector.read_all(&dataset.stream("t")).integers("id"), [1, 2, 3]);
}

#[test]
fn the_state_of_airbyte_resumes_from_the_rows_at_its_value() {
    require_bigquery!();
    for (kind, value) in [
        ("TIMESTAMP", "2024-03-02T00:00:00.000000Z"),
        ("DATETIME", "2024-03-02T00:00:00.000000"),
        ("DATE", "2024-03-02"),
    ] {
        let dataset = three_days(kind);
        // Version 0.4 saves all three types in the same format.
        let old = json!({"stream_name": "t", "stream_namespace": dataset.name(), "cursor_field": ["stamp"],
                         "cursor": "2024-03-02T00:00:00Z", "cursor_record_count": 1});
        let mut syncs = Syncs::by(&dataset, "stamp").with_options(json!({"lookback": "0 seconds"}));
        for saved in [old, json!({"primary_key": {}, "cursors": {"stamp": value}})] {
            syncs = syncs.inheriting(saved);
            syncs.sends([2, 3]);
        }
    }
}

#[test]
fn an_unfinished_first_read_of_airbyte_starts_again() {
    require_bigquery!();
    let saved = json!({"primary_key": {"id": 2}, "cursors": {"stamp": "2024-03-03"}});
    for output in Syncs::by(&three_days("DATE"), "stamp")
        .inheriting(saved)
        .sends(1..=3)
    {
        output.assert_warning(&["starts again", "inherited state"]);
    }
}

#[test]
fn the_state_of_another_project_is_refused() {
    require_bigquery!();
    let dataset = three_days("DATE");
    let mut syncs = Syncs::by(&dataset, "stamp");
    syncs.sends(1..=3);
    // The same table, in another project.
    let copy = format!("`tidemark-other.{}", dataset.name());
    dataset.execute(&format!(
        "CREATE SCHEMA {copy}`; CREATE TABLE {copy}.t` (id INT64, stamp DATE, note STRING)"
    ));
    for output in syncs.with("project_id", json!("tidemark-other")).attempt() {
        output.assert_error(
            "config_error",
            &["another source", "tidemark-other", "allow_source_change"],
        );
    }
}
