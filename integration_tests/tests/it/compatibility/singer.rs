//! Singer's state, which wraps the same positions in one document.

use std::fs;
use std::process::Output;

use integration_tests::Connector;
use integration_tests::fakes::confluence::Confluence;
use integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

use super::fixtures;

const PAGES: u64 = 1100;

fn run(connector: &Connector, flags: &[&str], files: &[(&str, &Value)]) -> Output {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), connector.command(flags));
    for (flag, content) in files.iter().chain([&("config", connector.config())]) {
        let path = folder.path().join(flag);
        fs::write(&path, content.to_string()).unwrap();
        command.arg(format!("--{flag}")).arg(path);
    }
    command.output().unwrap()
}

fn tap(connector: &Connector, flags: &[&str], files: &[(&str, &Value)]) -> Vec<Value> {
    let output = run(connector, flags, files);
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

fn catalog_of(connector: &Connector, stream: &str, method: &str) -> Value {
    let mut catalog = tap(connector, &["--discover"], &[]).remove(0);
    for entry in catalog["streams"].as_array_mut().unwrap() {
        entry["metadata"][0]["metadata"]["selected"] = (entry["tap_stream_id"] == stream).into();
        entry["metadata"][0]["metadata"]["replication-method"] = method.into();
    }
    catalog
}

fn ids(messages: &[Value]) -> Vec<u64> {
    let ids = messages
        .iter()
        .filter_map(|message| message["record"]["id"].as_str());
    let mut ids: Vec<_> = ids.map(|id| id.parse().unwrap()).collect();
    ids.sort_unstable();
    ids
}

#[test]
fn a_tap_goes_on_from_its_bookmarks() {
    let confluence = Confluence::with_pages(PAGES);
    let connector = confluence.connector().with("allow_source_change", true);
    let catalog = catalog_of(&connector, "pages", "INCREMENTAL");
    let sync = |state: &Value| tap(&connector, &[], &[("catalog", &catalog), ("state", state)]);

    let first_checkpoint = || {
        let whole = sync(&json!({}));
        let place = whole
            .iter()
            .position(|message| message["type"] == "STATE")
            .unwrap();
        json!({"owed": ids(&whole[place..]), "state": whole[place]["value"]})
    };
    for fixture in fixtures("singer.checkpoint", first_checkpoint) {
        let sent = ids(&sync(&fixture["state"]));
        assert!(
            (1..PAGES).contains(&(sent.len() as u64)),
            "the checkpoint is not in mid-read"
        );
        assert_eq!(json!(sent), fixture["owed"]);
    }

    let finished = fixtures(
        "singer.finished",
        || json!({"state": sync(&json!({})).pop().unwrap()["value"]}),
    );
    confluence.site().add(PAGES + 1, |_| ());
    finished
        .iter()
        .for_each(|fixture| assert_eq!(ids(&sync(&fixture["state"])), [PAGES + 1]));
}

/// A connector compares sources after it has parsed the whole position, so the refusal shows that it did.
#[test]
fn a_tap_knows_the_server_of_its_log_position() {
    let db = Database::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    db.publish("FOR TABLE t");
    let connector = db.cdc_connector();
    let catalog = catalog_of(&connector, "public-t", "LOG_BASED");
    let first_sync = || {
        let mut messages = tap(&connector, &[], &[("catalog", &catalog)]);
        assert!(messages.iter().any(|message| message["record"]["id"] == 1));
        json!({"state": messages.pop().unwrap()["value"]})
    };
    for fixture in fixtures("singer-cdc.finished", first_sync) {
        let output = run(
            &connector,
            &[],
            &[("catalog", &catalog), ("state", &fixture["state"])],
        );
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && log.contains("came from another source"),
            "{log}"
        );
    }
}
