//! A recipe's one list of streams: globs, and the source's own keys.

use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::postgres::Database;
use serde_json::json;

const TABLES: &str = "
    CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (id int PRIMARY KEY, n int);
    CREATE TABLE log_1 (id int PRIMARY KEY, n int);
    INSERT INTO a VALUES (1, 1), (2, 2); INSERT INTO b TABLE a; INSERT INTO log_1 TABLE a";

fn project(source: &Database, streams: &str) -> Project {
    let project = Project::new(json!({}));
    let entry = json!({"name": "postgres", "config": source.config()});
    let sinks = "sinks: [{name: jsonl, config: {path: out}}]";
    project.write(
        RECIPE,
        &format!("source: {entry}\nstate: state\n{sinks}\nstreams:\n{streams}"),
    );
    project
}

#[test]
fn three_lines_take_all_tables_and_two_of_them_differently() {
    let source = Database::new(TABLES);
    let project = project(
        &source,
        "- public.*\n- {name: a, filter: id > 1, exclude_columns: n}\n- {name: \"log_*\", cursor: id}",
    );
    project.run(&[]).success();
    assert_eq!(project.ids("public.a"), [2]);
    assert!(project.rows("public.a")[0].get("n").is_none());
    assert_eq!(project.rows("public.b")[0]["_change_type"], "created");
    assert_eq!(project.rows("public.log_1")[0], json!({"id": 1, "n": 1}));
    assert!(!project.path("out/_assets").exists());
    assert!(!project.run(&["--stream", "b"]).success().stderr.contains("WARN"));

    // A new table that the glob's cursor does not fit fails alone, and a dropped one only draws a warning.
    source.execute("CREATE TABLE c AS TABLE a; CREATE TABLE log_2 (other int); DROP TABLE b");
    let ended = project.run(&[]).exits(2, "public.log_2 has no field `id`");
    assert!(
        ended.stderr.contains("no longer offers public.b"),
        "{}",
        ended.stderr
    );
    assert_eq!(project.ids("public.c"), [1, 2]);
}

#[test]
fn a_misplaced_key_is_told_where_it_belongs_and_a_far_one_gets_no_guess() {
    let source = Database::new(TABLES);
    for (streams, words) in [
        (
            "- {name: a}\ncursor: id",
            "line 6: `cursor` is in the wrong place. It belongs in an entry under `streams`.",
        ),
        (
            "- {name: a, hash_key: x}",
            "line 5: `hash_key` is in the wrong place. It belongs under the `config`",
        ),
        (
            "- {name: a, filtre: x}",
            "line 5: unknown key. Did you mean `filter`?",
        ),
        ("- {name: a, wirte: append}", "Did you mean `write`?"),
        (
            "- {name: a, colour: x}",
            "unknown key. A stream of this source takes: columns, cursor,",
        ),
        (
            "- {name: public.invoices}",
            "there is no stream `public.invoices`. Fix the name",
        ),
        ("- *", "put quotes around a password, a glob"),
    ] {
        project(&source, streams).run(&[]).exits(2, words);
    }
    let output = source
        .connector()
        .with("publication", "p")
        .run_with_config(&["discover"]);
    output.assert_warning(&["`publication`", "It belongs under `replication_method`."]);
}
