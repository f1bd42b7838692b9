use std::io::Write;
use std::sync::Arc;

use serde_json::{Value, json};
use tidemark_protocol::{Failure, Result, StreamId};

use super::stores::Store;
use super::stores::memory::MemoryStore;
use super::{Checkpoint, Document, RawState, SourceState, import};

const KEY: &str = "recipe.shop";

fn id(name: &str) -> StreamId {
    StreamId {
        name: name.into(),
        namespace: None,
    }
}

fn entry(name: &str, position: Value) -> Value {
    json!({"stream_descriptor": id(name), "stream_state": position})
}

fn per_stream(name: &str, position: Value) -> Value {
    json!({"type": "STREAM", "stream": entry(name, position)})
}

fn global(lsn: u64, streams: &[Value]) -> Value {
    json!({"type": "GLOBAL", "global": {"shared_state": {"lsn": lsn}, "stream_states": streams}})
}

fn applied(messages: &[Value]) -> SourceState {
    let mut state = SourceState::default();
    for message in messages {
        state.apply(RawState::parse(&message.to_string()).unwrap());
    }
    state
}

fn document(store: &Arc<dyn Store>) -> Document {
    Document::new(store, KEY.to_owned())
}

fn imported(text: &str) -> Result<SourceState> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    Ok(import::read(file.path())?.state)
}

#[test]
fn each_stream_keeps_its_latest_position_and_a_read_gets_only_its_own_streams() {
    let state = applied(&[
        per_stream("a", json!(1)),
        per_stream("b", json!(1)),
        per_stream("c", json!(1)),
        per_stream("a", json!(2)),
        per_stream("c", Value::Null),
    ]);
    assert_eq!(
        json!(state),
        json!([per_stream("a", json!(2)), per_stream("b", json!(1))])
    );
    assert_eq!(
        state.file_for([&id("b")]),
        Some(json!([per_stream("b", json!(1))]).to_string())
    );
    assert_eq!(state.file_for([&id("c")]), None);
}

#[test]
fn a_state_of_another_kind_replaces_all() {
    let ours = json!({"format": 1, "progress": {}});
    assert_eq!(
        json!(applied(&[per_stream("a", ours.clone()), global(1, &[])])),
        json!([global(1, &[])])
    );
    let state = applied(&[global(1, &[entry("a", ours)]), per_stream("b", json!(1))]);
    assert_eq!(json!(state), json!([per_stream("b", json!(1))]));
}

#[test]
fn a_stream_that_a_shared_position_leaves_behind_starts_again_unless_its_source_can_tell() {
    let ours = entry("ours", json!({"format": 1, "progress": {}}));
    let state = applied(&[
        global(1, &[ours.clone(), entry("theirs", json!({"at": 1}))]),
        global(2, &[]),
    ]);
    assert_eq!(json!(state), json!([global(2, &[ours])]));
}

#[test]
fn a_restart_keeps_the_position_in_the_log_and_the_inventory_of_assets() {
    let assets = |inventory| {
        entry(
            "_assets",
            json!({"format": 1, "progress": {"incremental": inventory}}),
        )
    };
    let mut state = applied(&[global(7, &[assets(json!({})), entry("a", json!(1))])]);
    state.restart([&id("_assets"), &id("a")]);
    assert_eq!(
        json!(state),
        json!([global(7, &[assets(json!({"resend": true}))])])
    );
}

#[test]
fn a_saved_legacy_state_is_kept_whole_until_the_source_replaces_it() {
    let data = r#"{"lsn":123456789012345678901234567890, "at":1.10}"#;
    let list = format!(r#"[{{"type":"LEGACY","data":{data}}}]"#);
    let saved = format!(r#"{{"format":1,"last_run":null,"last_success":null,"records":2,"state":{list}}}"#);
    let store = MemoryStore::holding(KEY, saved.as_bytes());
    let checkpoint: Checkpoint = document(&store).load().unwrap().unwrap();
    let mut state = checkpoint.state;
    assert_eq!(state.file_for([&id("a")]).as_deref(), Some(data));
    assert_eq!(serde_json::to_string(&state).unwrap(), list);
    assert_eq!(serde_json::to_string(&imported(&saved).unwrap()).unwrap(), list);
    assert!(state.may_cover(&id("a")));

    state.apply(RawState::parse(&per_stream("a", json!(1)).to_string()).unwrap());
    assert_eq!(json!(state), json!([per_stream("a", json!(1))]));
}

#[test]
fn a_damaged_checkpoint_is_refused_but_can_be_replaced() {
    let not_utf8 = b"{\"format\":1,\"records\":1,\"state\":[],\"recipe_file\":\"\xff\"}";
    let bad_state = br#"{"format":1,"records":1,"state":[{"type":"STREAM"}]}"#;
    for (bytes, words) in [
        (&not_utf8[..], "UTF-8"),
        (bad_state, "damaged"),
        (b"", "damaged"),
        (br#"{"format":2}"#, "newer"),
    ] {
        let mut document = document(&MemoryStore::holding(KEY, bytes));
        let error = document.load::<Checkpoint>().err().unwrap();
        assert!(
            error.failure() == Failure::Config && error.to_string().contains(words),
            "{error}"
        );
        assert!(document.load_to_replace::<Checkpoint>().unwrap().is_none());
        document.save(&Checkpoint::default()).unwrap();
    }
}

#[test]
fn a_save_fails_once_another_run_has_saved() {
    let store: Arc<dyn Store> = Arc::new(MemoryStore::default());
    let mut first = document(&store);
    first.save(&Checkpoint::default()).unwrap();
    let mut second = document(&store);
    second.load::<Checkpoint>().unwrap();
    second
        .save(&Checkpoint {
            records: 2,
            ..Checkpoint::default()
        })
        .unwrap();
    assert_eq!(
        first.save(&Checkpoint::default()).unwrap_err().failure(),
        Failure::Transient
    );
    assert_eq!(first.load::<Checkpoint>().unwrap().unwrap().records, 2);
}

#[test]
fn import_takes_the_forms_in_which_airbyte_gives_state() {
    let state = per_stream("a", json!({"id": 7}));
    let api = json!({"stateType": "stream", "streamState": [{"streamDescriptor": {"name": "a"}, "streamState": {"id": 7}}]});
    let output = format!(
        "{}\n{}\n",
        json!({"type": "LOG"}),
        json!({"type": "STATE", "state": state})
    );
    for text in [
        format!("{:#}", json!([state])),
        state.to_string(),
        format!("{output}{{\"type\":\"ST"),
        output,
        api.to_string(),
    ] {
        assert_eq!(json!(imported(&text).unwrap()), json!([state]), "{text}");
    }
    for (text, words) in [
        ("{}", "holds no state"),
        (r#"{"state": []}"#, "holds no state"),
        ("[", "not valid JSON"),
        (
            r#"[{"type": "LEGACY", "data": {}}]"#,
            "LEGACY state is not supported",
        ),
    ] {
        let error = imported(text).err().unwrap().to_string();
        assert!(error.contains(words), "{text}: {error}");
    }
}
