//! Secrets stay secret, and files stay in their folder.

use std::fs;

use integration_tests::fakes::source::{FakeSource, Script};
use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::wait_until;
use serde_json::json;

#[test]
fn a_secret_reaches_the_source_but_no_command_line_log_or_file_even_after_a_kill() {
    let secret = "s3cret: \"two\" #words";
    let (project, source) = Project::fake(&["a"]);
    let project = project.with_env("PASSWORD", secret);
    let mut entry = source.entry();
    entry["config"] = json!({"nested": [{"password": "${PASSWORD}"}]});
    project.set("source", entry);
    let careless = Script::default().shell(r#"cat "$given/config" >&2; echo >&2; echo "Using $PASSWORD""#);
    source.on_read_number(0, careless.clone().batch("a", 1..=1).pause("here"));
    source.on_read(careless.fail("config_error", &format!("Refused {secret}")));

    let run = project.spawn(&["run", RECIPE]);
    wait_until("the source has logged", || {
        run.stderr().matches("${PASSWORD}").count() == 2
    });
    let read = source.last_read();
    assert_eq!(read.config["nested"][0]["password"], secret);
    let logs = [
        read.arguments,
        run.kill().stderr,
        project.run(&[]).exits(2, "Refused ${PASSWORD}").stderr,
    ];
    let files = project
        .files("")
        .into_iter()
        .map(|path| fs::read_to_string(path).unwrap());
    for text in files.chain(logs.clone()) {
        assert!(!text.contains("s3cret"), "{text}");
    }
    let config = logs[0]
        .split(' ')
        .skip_while(|word| *word != "--config")
        .nth(1)
        .unwrap();
    assert!(fs::metadata(config).is_err(), "{config} is left");
}

#[test]
fn each_hostile_stream_name_gets_its_own_folder_inside_the_output() {
    let long = "é".repeat(300);
    let longer = format!("{long}x");
    let names = [
        "..",
        ".",
        "",
        "../up",
        "a/../../up",
        "a%2F..%2F..%2Fup",
        "a\\b",
        "a\nb",
        "a\0b",
        ".overwrite",
        &long,
        &longer,
    ];
    let (project, source) = Project::fake(&[]);
    let absolute = project.path("absolute").display().to_string();
    let names = [&names[..], &[&absolute]].concat();
    source.offer(names.iter().map(|name| FakeSource::stream(name)).collect());
    source.on_read(
        names
            .iter()
            .fold(Script::default(), |script, name| script.batch(name, 1..=1)),
    );
    let log = project.run(&[]).success().stderr;
    assert!(
        log.lines().count() == names.len() + 1 && !log.contains('\0'),
        "{log}"
    );

    let mut folders: Vec<_> = project
        .files("out")
        .iter()
        .map(|file| file.parent().unwrap().to_owned())
        .collect();
    folders.dedup();
    assert_eq!(folders.len(), names.len());
    assert!(
        folders
            .iter()
            .all(|folder| folder.parent().unwrap() == project.path("out")),
        "{folders:?}"
    );
    assert_eq!(
        project.files("").len(),
        names.len() + project.files("state").len() + 1
    );
}

#[test]
fn streams_whose_names_read_alike_never_share_a_folder() {
    let (project, source) = Project::fake(&[]);
    let stream = |namespace: Option<&str>, name| {
        let mut stream = FakeSource::stream(name);
        stream["namespace"] = json!(namespace);
        stream
    };
    let record = |namespace, name| json!({"type": "RECORD", "record": {"namespace": namespace, "stream": name, "data": {"id": 1}}});
    source.offer(vec![stream(Some("a.b"), "c"), stream(Some("a"), "b.c")]);
    source.on_read(
        Script::default()
            .line(record("a.b", "c"))
            .line(record("a", "b.c")),
    );
    project.run(&[]).success();
    assert_eq!((project.ids("a%2Eb.c"), project.ids("a.b.c")), (vec![1], vec![1]));

    source.offer(vec![stream(None, "a.b"), stream(Some("a"), "b")]);
    project.run(&[]).exits(2, "share the folder");
}

#[test]
fn streams_share_no_folder_where_the_file_system_ignores_case() {
    let (project, source) = Project::fake(&["users", "Users"]);
    source.on_read(Script::default().batch("users", 1..=1));
    project.run(&[]).success();
    // A link makes the two names one folder, as such a file system does.
    fs::remove_dir(project.path("out/Users")).unwrap();
    std::os::unix::fs::symlink("users", project.path("out/Users")).unwrap();
    project.run(&[]).exits(2, "share the folder");
}

#[test]
fn an_overwrite_deletes_no_file_of_another_recipe() {
    let (project, source) = Project::fake(&["a"]);
    source.on_read(Script::default().batch("a", 1..=2));
    project.run(&[]).success();
    project.set("name", "other");
    project.set("streams", json!([{"name": "a", "write": "overwrite"}]));
    source.on_read(Script::default().batch("a", 7..=7));
    project.run(&[]).exits(2, "a `path` of its own");
    assert_eq!(project.ids("a"), [1, 2]);
}
