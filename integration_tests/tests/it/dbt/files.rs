//! Files that are damaged, of the wrong kind, or saved in another way than dbt's.

use std::fs;

use integration_tests::Follower;
use integration_tests::servers::dbt::{ASSETS, Target, altered, artifact};
use serde_json::{Value, json};

use super::{EDITS, assert_idle, changes, synced};

/// `check` and `read` both fail with these words, nothing is sent, and the state stays.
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
    let without = |section| {
        altered("edited", |manifest| {
            drop(manifest.as_object_mut().unwrap().remove(section))
        })
    };
    let cases = [
        ("", "is empty"),
        (&whole[..40], "ends too soon"),
        (&whole[..5_000], "ends too soon"),
        (
            &whole[..whole.find(r#", "sources": {"#).unwrap()],
            "ends too soon",
        ),
        (&whole[..whole.len() - 1], "ends too soon"),
        (&whole.repeat(2), "more text follows"),
        ("{}", "no `metadata`"),
        ("<html>Sign in</html>", "expected `{`"),
        (artifact("catalog"), "dbt/catalog/"),
        (artifact("run_results"), "dbt/run-results/"),
        (&without("nodes"), "no `nodes`"),
        (&without("sources"), "no `sources`"),
        (
            &altered("edited", |manifest| manifest["nodes"] = Value::Null),
            "`nodes`: expected `{`",
        ),
        (
            &altered("edited", |manifest| {
                manifest["nodes"]["model.shop.orders"] = json!({})
            }),
            "model.shop.orders",
        ),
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

#[test]
fn a_number_may_lie_across_two_reads() {
    const NUMBER: &str = "-1.5e+3,";
    let numbers = format!(r#""numbers": [{}0], "nodes": {{"#, NUMBER.repeat(200_000));
    let manifest = artifact("parsed").replacen(r#""nodes": {"#, &numbers, 1);
    for shift in 0..NUMBER.len() {
        let target = Target::new(" ".repeat(shift) + &manifest);
        assert_eq!(target.connector().read_all("_assets").records().count(), ASSETS);
    }
}

#[test]
fn a_file_address_is_a_path_and_empty_settings_are_unset() {
    let target = Target::new(artifact("parsed"));
    let connector = target
        .connector()
        .with("manifest", format!("file://{}", target.path("manifest")));
    assert_eq!(
        connector
            .with("catalog", "")
            .with("token", "")
            .read_all("_assets")
            .records()
            .count(),
        ASSETS
    );
}
