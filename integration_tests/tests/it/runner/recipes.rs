//! How recipe files are read. The runner tests their keys and values in memory.

use integration_tests::fakes::source::{FakeSource, Script};
use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::postgres::Database;
use serde_json::json;

const TEXT: &str = "\
# The orders of a shop.
source:
  command: COMMAND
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

fn edited(old: &str, new: &str) -> (Project, FakeSource) {
    assert!(TEXT.contains(old), "{old}");
    let (project, source) = Project::fake(&["orders", "items"]);
    project.write(
        RECIPE,
        &TEXT
            .replace(old, new)
            .replace("COMMAND", &source.entry()["command"].to_string()),
    );
    (project, source)
}

#[test]
fn an_error_names_the_file_and_the_line() {
    let (project, _source) = edited("sinks:", "sink:");
    project
        .run(&[])
        .exits(2, &format!("{RECIPE}: line 11: unknown key"));
}

#[test]
fn variables_have_defaults_and_can_be_escaped() {
    let (project, source) = edited("plain", r#""${SET}/${UNSET:-usual}/$${SET}/$5""#);
    project.with_env("SET", "a: b").run(&[]).success();
    assert_eq!(source.last_read().config["password"], "a: b/usual/${SET}/$5");
}

#[test]
fn paths_start_at_the_recipes_folder_also_in_a_file_saved_on_windows() {
    let (project, source) = edited("# The", "\u{feff}# The");
    project.write("nested/shop.yaml", &project.read(RECIPE).replace('\n', "\r\n"));
    source.on_read(Script::default().batch("orders", 1..=1));
    project.tidemark(&["run", "nested/shop.yaml"]).success();
    assert_eq!(project.files("nested/out/orders").len(), 1);
    assert!(project.path("nested/state").is_dir() && !project.path("state").exists());
}

#[test]
fn a_recipe_past_its_limit_of_size_nesting_or_aliases_is_refused() {
    let nested = "[".repeat(200) + &"]".repeat(200);
    let aliases = |count| format!("[&long {}, {}]", "x".repeat(100_000), "*long,".repeat(count));
    let level = |level: usize| format!("&l{} [{}],", level + 1, format!("*l{level},").repeat(9));
    for (value, words) in [
        ("[".repeat(200_000), "127 levels"),
        (r#"["]","#.repeat(100_000), "127 levels"),
        (nested, "127 levels"),
        ("a".repeat(16 << 20), "limit of 16 MiB"),
        (aliases(40_000), "16 MiB of text"),
        (format!("[&short x, {}]", "*short,".repeat(1_001)), "1000 aliases"),
        (
            format!("[&l0 x, {}]", (0..20).map(level).collect::<String>()),
            "500000 values",
        ),
        (format!("[{}]", "1,".repeat(7_000_000)), "500000 values"),
    ] {
        let (project, _source) = edited("plain", &value);
        project.run(&[]).exits(2, words);
    }
    let (project, _source) = edited("plain", &aliases(10));
    project.run(&[]).success();
}

#[test]
fn no_part_of_a_mistyped_secret_is_shown() {
    let database = Database::new("");
    let mut config = database.config();
    config.as_object_mut().unwrap().remove("password");
    let keys = config.to_string().replace(['{', '}'], "");
    let in_config = [
        "password:hunter2",
        "password=hunter2",
        "password: abc,hunter2",
        "password: abc,hunter2: x,hunter2b",
        "password: a,hunter2,hunter2",
        "password: *hunter2",
        "password: !hunter2",
        "password: @hunter2",
        "password: \"\\hunter2\"",
        "password: \"a${hunter2}b\"",
        "password: [hunter2]",
    ];
    let in_config = in_config.map(|text| format!("source: {{name: postgres, config: {{{keys}, {text}}}}}"));
    let elsewhere = [
        "source: {name: postgres, password:hunter2}",
        "source: {name: postgres, config: password=hunter2}",
        "source: hunter2",
        "{source: {name: postgres}, sinks: [{name: compass, config: {host: h, headers: {a: b,hunter2}}}]}",
        "{source: {name: postgres}, sinks: [{config: {host: h, token:hunter2}, name: compass}]}",
        "{source: {name: postgres}, sinks: [{name: stdout, token:hunter2}]}",
    ];
    let swallowed = format!(
        "source: {{name: postgres, config: {{{}, password: wrong}}}}",
        keys.replace("\"reader\"", "reader password:hunter2")
    );
    for recipe in in_config
        .iter()
        .chain([&swallowed])
        .map(String::as_str)
        .chain(elsewhere)
    {
        let project = Project::default();
        project.write(RECIPE, recipe);
        let ended = project.run(&[]).exits(2, "");
        assert!(!ended.stderr.contains("hunter"), "{recipe}: {ended}");
    }
    for (key, value) in [
        ("password:hunter2", json!(null)),
        ("hunter2", json!(null)),
        ("password=hunter", json!(2)),
    ] {
        let output = database
            .connector()
            .with(key, value)
            .run_with_config(&["discover"]);
        output.assert_warning(&["Unknown config key"]);
        assert!(!output.stdout.contains("hunter"), "{output}");
    }
}
