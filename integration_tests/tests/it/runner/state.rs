//! State is opaque to the runner, and the `state` command looks after it.

use integration_tests::fakes::source::Script;
use integration_tests::harness::runner::{Project, RECIPE};
use serde_json::json;

use super::{EXOTIC, after_one_run, saved_id};

#[test]
fn records_and_every_kind_of_state_keep_their_exact_text() {
    let own = format!(r#"{{"stream_descriptor":{{"name":"a"}},"stream_state":{EXOTIC}}}"#);
    let stream = format!(r#"{{"type":"STREAM","stream":{own}}}"#);
    let global =
        format!(r#"{{"type":"GLOBAL","global":{{"shared_state":{EXOTIC},"stream_states":[{own}]}}}}"#);

    for (state, given) in [(&stream, format!("[{stream}]")), (&global, format!("[{global}]"))] {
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
fn import_replaces_the_state_unless_the_file_holds_none() {
    let (project, _source) = after_one_run();
    let stream = json!({"stream_descriptor": {"name": "a"}, "stream_state": {"id": 9}});
    project.write(
        "import.json",
        &json!([{"type": "STREAM", "stream": stream}]).to_string(),
    );
    let import = || project.tidemark(&["state", "import", RECIPE, "import.json"]);
    assert_eq!(import().success().stdout, "Imported 1 position into shop.\n");
    project.write("import.json", "{}");
    import().exits(2, "holds no state");
    assert_eq!((saved_id(&project, "a"), saved_id(&project, "b")), (9, 0));
}

#[test]
fn a_saved_legacy_state_is_shown_and_handed_to_the_source_and_can_be_reset() {
    let (project, source) = Project::fake(&["a"]);
    let saved = format!(
        r#"{{"format":1,"last_run":null,"last_success":null,"records":2,"state":[{{"type":"LEGACY","data":{EXOTIC}}}]}}"#
    );
    project.write("state/recipe.shop.json", &saved);
    let shown = project.tidemark(&["state", "show", RECIPE]).success().stdout;
    assert!(shown.contains(EXOTIC), "{shown}");

    source.on_read(Script::default().line(json!({"type": "STATE", "state": {"data": {"at": 3}}})));
    project.run(&[]).exits(2, "Upgrade the source");
    source.on_read(Script::default().batch("a", 3..=3));
    project.run(&[]).success();
    assert!(
        source
            .reads()
            .iter()
            .all(|read| read.state.as_deref() == Some(EXOTIC))
    );
    assert_eq!(saved_id(&project, "a"), 3);

    project.write("state/recipe.shop.json", &saved);
    project.run(&["--reset"]).success();
    assert_eq!(source.last_read().state, None);
}
