//! Singer's state, which wraps the same positions in one document.

use std::fs;

use integration_tests::Connector;
use integration_tests::fakes::confluence::Confluence;
use serde_json::{Value, json};

use super::fixtures;

const PAGES: u64 = 1100;

fn tap(connector: &Connector, flags: &[&str], files: &[(&str, &Value)]) -> Vec<Value> {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), connector.command(flags));
    for (flag, content) in files.iter().chain([&("config", connector.config())]) {
        let path = folder.path().join(flag);
        fs::write(&path, content.to_string()).unwrap();
        command.arg(format!("--{flag}")).arg(path);
    }
    let output = command.output().unwrap();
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
    let mut catalog = tap(&connector, &["--discover"], &[]).remove(0);
    for entry in catalog["streams"].as_array_mut().unwrap() {
        entry["metadata"][0]["metadata"]["selected"] = (entry["tap_stream_id"] == "pages").into();
        entry["metadata"][0]["metadata"]["replication-method"] = "INCREMENTAL".into();
    }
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
