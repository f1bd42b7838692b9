//! Files that are damaged, of the wrong kind, or in another encoding.

use std::fs;

use integration_tests::Follower;
use integration_tests::servers::dbt::{Target, artifact};
use serde_json::Value;

use super::{EDITS, assert_idle, changes, synced};

/// Asserts that `check` and `read` both fail with these words, send nothing, and keep the state.
#[track_caller]
fn assert_refused(follower: &Follower, words: &[&str]) {
    let output = follower.read();
    output.assert_error("config_error", words);
    assert_eq!(output.records().count(), 0, "{output}");
    let saved = &follower.state.as_ref().unwrap()[0]["stream"];
    assert!(
        output
            .payloads("state")
            .iter()
            .all(|state| state["stream"] == *saved),
        "{output}"
    );
    let message = follower.connector.check().unwrap_err();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[test]
fn a_damaged_or_wrong_manifest_deletes_nothing() {
    let (whole, target) = (artifact("edited"), Target::new(artifact("parsed")));
    let mut follower = synced(target.connector());
    let cases = [
        (&whole[..whole.len() - 1], "ends too soon"),
        (artifact("run_results"), "dbt/run-results/"),
    ];
    for (text, cause) in cases {
        let path = target.write("manifest", text);
        assert_refused(&follower, &[&path, "not a whole manifest.json", cause]);
    }
    fs::remove_file(target.path("manifest")).unwrap();
    assert_refused(&follower, &["`manifest`", "cannot be read"]);

    target.write("manifest", whole);
    assert_eq!(changes(&follower.sync()), EDITS);
}

#[test]
fn a_damaged_or_wrong_catalog_updates_nothing() {
    let (whole, target) = (artifact("catalog"), Target::new(artifact("compiled")));
    let follower = synced(target.connector().with("catalog", target.write("catalog", whole)));
    for text in ["", &whole[..whole.len() / 2], artifact("compiled")] {
        target.write("catalog", text);
        assert_refused(&follower, &["`catalog`", "not a whole catalog.json"]);
    }
}

#[test]
fn the_encoding_the_line_ends_and_the_order_of_sections_change_nothing() {
    let target = Target::new(artifact("parsed"));
    let mut follower = synced(target.connector());
    let manifest: Value = serde_json::from_str(artifact("parsed")).unwrap();
    let windows = format!("\u{feff}{manifest:#}\n").replace('\n', "\r\n");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let reversed: Value = manifest.as_object().unwrap().clone().into_iter().rev().collect();
    for bytes in [
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        windows.into(),
        reversed.to_string().into(),
    ] {
        target.write("manifest", bytes);
        assert_idle(&mut follower);
    }
}
