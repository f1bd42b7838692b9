//! Reads a small source in memory, to test what the framework does with state files and catalogs.

use std::io::Write;

use serde_json::{Value, json};

use super::read::Read;
use crate::state::SavedStates;
use crate::testing::{self, Recording};
use crate::{
    ConfiguredStream, Error, FieldType, Result, Settings, Source, Stream, StreamId, StreamWriter, SyncMode,
    input,
};

/// Sends the numbers from 1 to `last` in every stream, and fails in the stream `broken`.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Counter {
    last: u64,
    database: String,
}

impl Source for Counter {
    const NAME: &'static str = "counter";
    type Config = Self;
    type State = u64;

    async fn connect(config: Self, _: &Settings) -> Result<Self> {
        Ok(config)
    }

    fn identity(&self) -> &str {
        &self.database
    }

    async fn check(&self) -> Vec<Error> {
        Vec::new()
    }

    async fn discover(&self) -> Result<Vec<Stream>> {
        Ok(Vec::new())
    }

    async fn read(&self, stream: &mut StreamWriter<u64>) -> Result<()> {
        if stream.id().name == "broken" {
            return Err(Error::config("No such table."));
        }
        for id in stream.state()?.unwrap_or(0) + 1..=self.last {
            stream.send_json(vec![json!({"id": id})]).await?;
            stream.checkpoint(&id)?;
        }
        Ok(())
    }
}

fn stream(name: &str) -> ConfiguredStream {
    let id = StreamId {
        name: name.into(),
        namespace: None,
    };
    let mut stream = Stream::new(id, [("id".into(), FieldType::Integer.schema(false))]);
    stream.supported_sync_modes.push(SyncMode::Incremental);
    stream.source_defined_cursor = true;
    stream.configure()
}

fn file(text: &str) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

async fn read_with(config: Value, state_file: &str) -> Recording {
    let (source, settings) = testing::connect::<Counter>(config).await.unwrap();
    let (state, catalog) = (
        file(state_file),
        file(&json!({"streams": [stream("t")]}).to_string()),
    );
    testing::record(async |output| {
        let read = Read::load(catalog.path(), Some(state.path()))?;
        read.run(&source, &settings, output).await.map(drop)
    })
    .await
}

async fn read(last: u64, state_file: &str) -> Recording {
    read_with(json!({"last": last, "database": "shop"}), state_file).await
}

async fn state_after_three() -> Value {
    read(3, "").await.state().pop().unwrap()
}

fn edited(state: &Value, pointer: &str, value: Value) -> String {
    let mut state = state.clone();
    *state.pointer_mut(pointer).unwrap() = value;
    json!([state]).to_string()
}

#[track_caller]
fn ids(recording: &Recording) -> Vec<&Value> {
    assert_eq!(recording.errors, [""; 0]);
    recording.records.iter().map(|record| &record["id"]).collect()
}

#[tokio::test]
async fn every_form_of_no_state_reads_everything() {
    let saved = state_after_three().await;
    for state in [
        "",
        " \n",
        "[]",
        "{}",
        "[{ }]",
        "null",
        &edited(&saved, "/stream/stream_state", json!({})),
        &edited(&saved, "/stream/stream_state", Value::Null),
        &edited(&saved, "/stream/stream_descriptor/name", json!("another")),
    ] {
        assert_eq!(ids(&read(3, state).await), [1, 2, 3], "{state}");
    }
}

#[tokio::test]
async fn every_form_of_a_saved_state_reads_only_what_is_new() {
    let saved = state_after_three().await;
    let mut sorted = json!([saved]);
    sorted.sort_all_objects();
    let from_pyairbyte =
        json!([{"type": "STREAM", "stream": saved["stream"], "global_": null, "data": null, "id": 1}]);
    let record = json!({"type": "RECORD", "record": {"stream": "t", "data": {"id": 3}}});
    let output = format!(
        "{record}\n{record}\r\n{}\n{record}\n",
        json!({"type": "STATE", "state": saved})
    );
    for state in [
        saved.to_string(),
        format!("\u{feff}{:#}", json!([saved])),
        sorted.to_string(),
        from_pyairbyte.to_string(),
        format!("{output}{{\"type\":\"STATE\",\"sta"),
        format!("{output}{{\"type\":\"RECORD\",\"rec"),
        output,
    ] {
        assert_eq!(ids(&read(4, &state).await), [4], "{state}");
    }
}

#[tokio::test]
async fn an_output_without_a_state_draws_a_warning() {
    let recording = read(1, "{\"type\":\"LOG\"}\n").await;
    assert_eq!(ids(&recording), [1]);
    assert!(recording.warnings[0].contains("holds no STATE message"));
}

#[tokio::test]
async fn damaged_or_newer_state_is_refused_and_not_taken_as_empty() {
    let saved = state_after_three().await;
    for (state, word) in [
        (r#"[{"type": "STREAM", "#.to_owned(), "JSON"),
        (r#"{"type":"STATE","sta"#.to_owned(), "JSON"),
        ("[] [".to_owned(), "JSON"),
        (
            "{\"type\":\"LOG\"}\nwords\n{\"type\":\"LOG\"}".to_owned(),
            "value 2",
        ),
        ("42".to_owned(), "clear"),
        (json!({"cursor": 3}).to_string(), "clear"),
        (json!([{"type": "LEGACY", "data": {}}]).to_string(), "LEGACY"),
        (
            json!([{"type": "GLOBAL", "global_": {"stream_states": []}}]).to_string(),
            "change data capture",
        ),
        (
            edited(&saved, "/stream/stream_state", json!({"cursor": 3})),
            "clear",
        ),
        (edited(&saved, "/stream/stream_state", json!("text")), "clear"),
        (edited(&saved, "/stream/stream_state/format", json!(999)), "newer"),
    ] {
        let recording = read(3, &state).await;
        let error = recording.errors.concat();
        assert!(
            error.contains("State file") && error.contains(word),
            "{state}: {error}"
        );
        assert_eq!(
            (recording.records.len(), recording.checkpoints.len()),
            (0, 0),
            "{state}"
        );
    }
}

#[tokio::test]
async fn another_source_refuses_the_state_unless_allowed() {
    let saved = state_after_three().await.to_string();
    let mut config = json!({"last": 4, "database": "copy"});
    assert!(read_with(config.clone(), &saved).await.errors[0].contains("allow_source_change"));
    config["allow_source_change"] = json!(true);
    assert_eq!(ids(&read_with(config, &saved).await), [4]);
}

#[tokio::test]
async fn a_failing_stream_stops_no_other() {
    let (source, settings) = testing::connect::<Counter>(json!({"last": 1, "database": "shop"}))
        .await
        .unwrap();
    let recording = testing::read(&source, &settings, ["t", "broken", "u"].map(stream).into(), &[]).await;
    assert_eq!(recording.errors, ["Stream broken: No such table."]);
    assert_eq!(recording.records.len(), 2);
}

#[tokio::test]
async fn a_catalog_may_hold_nulls_and_unknown_keys_and_only_a_typo_draws_a_warning() {
    let mut entry = json!(stream("t"));
    for key in ["cursor_field", "primary_key", "generation_id", "Cursor-Feild"] {
        entry[key] = Value::Null;
    }
    for key in [
        "source_defined_cursor",
        "default_cursor_field",
        "source_defined_primary_key",
        "is_resumable",
    ] {
        entry["stream"][key] = Value::Null;
    }
    entry["future"] = json!({"a": [1]});
    let catalog = file(&json!({"streams": [entry]}).to_string());
    let recording = testing::record(async |_| input::catalog(catalog.path()).map(drop)).await;
    assert_eq!(recording.errors, [""; 0]);
    assert_eq!(
        recording.warnings,
        ["Unknown catalog key `Cursor-Feild` is ignored. Did you mean `cursor_field`?"]
    );
}

#[test]
fn a_bad_catalog_is_named() {
    for (catalog, words) in [
        ("{".to_owned(), "JSON"),
        ("{}".to_owned(), "streams"),
        (
            json!({"streams": [stream("t").stream]}).to_string(),
            "plain `discover`",
        ),
        (
            json!({"streams": [stream("t"), stream("t")]}).to_string(),
            "lists t twice",
        ),
    ] {
        let error = input::catalog(file(&catalog).path()).unwrap_err().to_string();
        assert!(
            error.starts_with("Catalog file") && error.contains(words),
            "{error}"
        );
    }
}

#[test]
fn a_file_past_its_limit_of_size_or_nesting_is_refused() {
    type Load = fn(&std::path::Path) -> Result<()>;
    let load_config = |path: &std::path::Path| crate::config::load::<Counter>(path).map(drop);
    let loaders: [(Load, u64); 3] = [
        (load_config, 16),
        (|path| input::catalog(path).map(drop), 1024),
        (|path| SavedStates::load(path).map(drop), 1024),
    ];
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let deep = format!(
        r#"{{"type":"STREAM", "stream":{{"stream_state":{deep}}}, "streams":[{{"stream":{{"json_schema":{deep}}}}}]}}"#
    );
    for (load, limit) in loaders {
        // All but the first line is a hole, which takes no disk.
        let large = file("{\n");
        large.as_file().set_len((limit << 20) + 1).unwrap();
        let error = load(large.path()).unwrap_err().to_string();
        assert!(error.contains(&format!("limit of {limit} MiB")), "{error}");
        let error = load(file(&deep).path()).unwrap_err().to_string();
        assert!(error.contains("recursion limit"), "{error}");
    }
}

#[tokio::test]
async fn an_inherited_bookmark_that_is_not_a_time_draws_a_warning() {
    let inherited = json!({"singer": true, "cursor_field": ["id"], "cursor": "soon"});
    let state = edited(&state_after_three().await, "/stream/stream_state", inherited);
    let recording = read(2, &state).await;
    assert_eq!(ids(&recording), [1, 2]);
    assert!(recording.warnings[0].contains("starts from the beginning"));
}
