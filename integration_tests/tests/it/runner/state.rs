//! State is opaque to the runner, and the `state` command looks after it.

use integration_tests::harness::runner::{Project, RECIPE, Script};
use serde_json::json;

use super::{EXOTIC, after_one_run, saved_id};

#[test]
fn records_and_every_kind_of_state_keep_their_exact_text() {
    let own = format!(r#"{{"stream_descriptor":{{"name":"a"}},"stream_state":{EXOTIC}}}"#);
    let stream = format!(r#"{{"type":"STREAM","stream":{own}}}"#);
    let global =
        format!(r#"{{"type":"GLOBAL","global":{{"shared_state":{EXOTIC},"stream_states":[{own}]}}}}"#);
    let legacy = format!(r#"{{"data":{EXOTIC}}}"#);
    for (state, given) in [
        (&stream, format!("[{stream}]")),
        (&global, format!("[{global}]")),
        (&legacy, EXOTIC.into()),
    ] {
        let (project, source) = Project::fake(&["a"]);
        let record =
            format!(r#"{{"type":"RECORD","record":{{"stream":"a","data":{EXOTIC},"emitted_at":1}}}}"#);
        source.on_read_number(
            0,
            Script::default()
                .line(record)
                .line(format!(r#"{{"type":"STATE","state":{state}}}"#)),
        );
        project.run(&[]).success();
        assert_eq!(project.text("a"), format!("{EXOTIC}\n"));
        project.run(&[]).success();
        assert_eq!(source.last_read().state.as_ref(), Some(&given));

        project.write(
            "backup.json",
            &project
                .tidemark(&["state", "show", RECIPE, "--json"])
                .success()
                .stdout,
        );
        project.tidemark(&["state", "delete", RECIPE]).success();
        project
            .tidemark(&["state", "import", RECIPE, "backup.json"])
            .success();
        project.run(&[]).success();
        assert_eq!(source.last_read().state, Some(given));
    }
}

#[test]
fn one_stream_is_not_read_alone_from_a_shared_position() {
    let (project, source) = Project::fake(&["a", "b"]);
    let state = json!({"type": "GLOBAL", "global": {"shared_state": {"lsn": 1}, "stream_states": []}});
    source.on_read(Script::default().line(json!({"type": "STATE", "state": state})));
    project.run(&[]).success();
    project
        .run(&["--stream", "a"])
        .exits(2, "one position for all streams");
}

#[test]
fn a_finished_full_refresh_does_not_cost_the_others_their_shared_position() {
    let (project, source) = Project::fake(&["a", "b"]);
    project.set(
        "streams",
        json!([{"name": "a"}, {"name": "b", "mode": "full_refresh"}]),
    );
    let streams = json!([{"stream_descriptor": {"name": "b"}, "stream_state": {"id": 1}}]);
    let state = json!({"type": "GLOBAL", "global": {"shared_state": {"lsn": 1}, "stream_states": streams}});
    source.on_read(Script::default().line(json!({"type": "STATE", "state": state})));
    project.run(&[]).success();
    assert_eq!(
        project.checkpoint()["state"][0]["global"],
        json!({"shared_state": {"lsn": 1}, "stream_states": []})
    );
}

#[test]
fn list_and_show_tell_the_runs_and_positions() {
    let (project, _source) = after_one_run();
    let listed = project
        .tidemark(&["state", "list", "--state", "state", "--json"])
        .success()
        .json();
    assert_eq!(listed, json!([project.checkpoint()]));
    let table = project.tidemark(&["state", "list", RECIPE]).success().stdout;
    assert!(
        table
            .lines()
            .nth(1)
            .is_some_and(|row| row.starts_with("shop") && row.ends_with(" 3")),
        "{table}"
    );
    let shown = project
        .tidemark(&["state", "show", "shop", "--state", "state"])
        .success()
        .stdout;
    assert!(
        shown.contains("Last success") && shown.contains(r#"{"id":2}"#),
        "{shown}"
    );
    project
        .tidemark(&["state", "show", "shp", "--state", "state"])
        .exits(2, "It has one for `shop`");
}

#[test]
fn delete_takes_one_stream_or_all() {
    let (project, source) = after_one_run();
    project
        .tidemark(&["state", "delete", RECIPE, "--stream", "a"])
        .success();
    assert_eq!((saved_id(&project, "a"), saved_id(&project, "b")), (0, 1));
    project.tidemark(&["state", "delete", RECIPE]).success();
    project.tidemark(&["state", "show", RECIPE]).exits(2, "no state");
    project.run(&[]).success();
    assert_eq!(source.last_read().state, None);
}

#[test]
fn import_takes_the_forms_in_which_airbyte_gives_state() {
    let (project, _source) = after_one_run();
    let state = |id| json!({"type": "STREAM", "stream": {"stream_descriptor": {"name": "a"}, "stream_state": {"id": id}}});
    let api = json!({"stateType": "stream", "streamState": [{"streamDescriptor": {"name": "a"}, "streamState": {"id": 9}}]});
    let output = format!(
        "{}\n{}\n",
        json!({"type": "LOG"}),
        json!({"type": "STATE", "state": state(8)})
    );
    for (text, id) in [
        (format!("{:#}", json!([state(7)])), 7),
        (output, 8),
        (api.to_string(), 9),
    ] {
        project.write("import.json", &text);
        project
            .tidemark(&["state", "import", RECIPE, "import.json"])
            .success();
        assert_eq!((saved_id(&project, "a"), saved_id(&project, "b")), (id, 0));
    }
    project.write("import.json", "{}");
    project
        .tidemark(&["state", "import", RECIPE, "import.json"])
        .exits(2, "holds no state");
    assert_eq!(saved_id(&project, "a"), 9);
}
