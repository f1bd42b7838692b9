use serde_json::{Value, json};
use tidemark_protocol::{Failure, Result};

use crate::common::errors::combine;
use crate::sinks;
use crate::source::selection::tests::{recipe, select, stream};

const TEXT: &str = "\
# The orders of a shop.
source:
  command: [unused]
  config: {streams: [{name: orders}, {name: items}], password: plain}
streams:
  - {name: items, primary_key: id}
  - name: orders
    primary_key: id
    write: append
state: ./state
sinks:
  - name: jsonl
    config:
      path: ./out
";

/// Loads [`TEXT`] with one change and selects its streams. Returns the source's config.
fn load_edited(old: &str, new: &str) -> Result<Value> {
    assert!(TEXT.contains(old), "{old}");
    let recipe = recipe(&TEXT.replace(old, new))?;
    combine(select(&recipe, json!({"streams": [stream("orders"), stream("items")]}))?.errors)?;
    Ok(recipe.source()?.config)
}

#[test]
fn an_error_names_its_line_and_the_nearest_valid_word() {
    for (old, new, line, words) in [
        ("sinks:", "sink:", 11, "Did you mean `sinks`?"),
        ("  command:", "  comand:", 3, "Did you mean `command`?"),
        ("write: append", "write: apend", 9, "Did you mean `append`?"),
        (
            "write: append",
            "mode: incremantal",
            9,
            "Did you mean `incremental`?",
        ),
        ("name: jsonl", "name: json", 12, "Did you mean `jsonl`?"),
        ("path:", "paht:", 14, "Did you mean `path`?"),
        ("    config:", "    confg:", 13, "Did you mean `config`?"),
        ("- name: orders", "- name: ordrs", 7, "Did you mean `orders`?"),
        (
            "    primary_key: id",
            "    primary_key: idd",
            8,
            "Did you mean `id`?",
        ),
        ("write: append", "cursor: id", 7, "Remove `cursor`"),
        ("- name: orders", "- name: items", 7, "listed twice"),
        ("plain", "\"${TIDEMARK_UNSET}\"", 4, "TIDEMARK_UNSET is not set"),
        ("plain", "${TIDEMARK_UNSET}", 4, "put quotes around"),
        ("    write", "\twrite", 9, "indent with spaces"),
        (
            "command: [unused]",
            "name: postgress",
            3,
            "source-postgress is neither",
        ),
        (
            "state: ./state",
            "state: ./state\nstate: ./other",
            11,
            "duplicate",
        ),
    ] {
        let error = load_edited(old, new).unwrap_err();
        let message = error.to_string();
        assert!(
            message.contains(&format!("line {line}: ")) && message.contains(words),
            "{new}: {message}"
        );
        assert_eq!(error.failure(), Failure::Config, "{new}");
    }
}

#[test]
fn unquoted_words_and_digits_keep_their_text() {
    for text in ["no", "on", "0123", "1_000", ".inf", "2024-01-01", "12:30"] {
        assert_eq!(load_edited("plain", text).unwrap()["password"], text);
    }
}

#[test]
fn a_variable_has_a_default_and_can_be_escaped() {
    let config = load_edited("plain", r#""${TIDEMARK_UNSET:-usual}/$${PATH}/$5""#).unwrap();
    assert_eq!(config["password"], "usual/${PATH}/$5");
}

#[test]
fn the_scope_goes_into_the_config_of_the_source() {
    assert_eq!(
        load_edited("  config: {s", "  scope: prod\n  config: {s").unwrap()["scope"],
        "prod"
    );
}

/// Saved checkpoints hold these ids, and a sink whose id changes is refused as new.
#[test]
fn a_copy_is_known_by_the_kind_of_its_sink_and_by_its_written_path() {
    let copies = |path: &str, stream: &str| {
        let sinks = json!([
            {"name": "stdout"},
            {"config": {"path": path}, "name": "jsonl"},
            {"name": "airbyte", "config": {"image": "any"}},
            {"name": "compass", "config": {"host": "any"}},
        ]);
        let recipe = recipe(&json!({"source": {}, "sinks": sinks}).to_string()).unwrap();
        sinks::copies_of(&recipe, &serde_json::from_value(json!({"name": stream})).unwrap())
    };
    let jsonl = format!("jsonl-{:08x}", xxhash_rust::xxh3::xxh3_64(b"out") as u32);
    assert_eq!(copies("./out/", "orders"), [&jsonl, "airbyte"]);
    assert_eq!(copies("out", "_assets"), [&jsonl, "airbyte", "compass"]);
    assert_ne!(copies("other", "orders")[0], jsonl);
}
