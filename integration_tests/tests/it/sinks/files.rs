//! The files of the `parquet` and `jsonl` sinks, as other programs find them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::postgres::Database;
use integration_tests::servers::s3;
use serde_json::json;

use super::{THREE_ORDERS, lines};

/// About 90 MB, which take several files.
const LARGE: &str = "CREATE TABLE t (id int PRIMARY KEY, body text);
    INSERT INTO t SELECT n, repeat(md5(n::text), 30) FROM generate_series(1, 90000) n;";

const SUMMARY: &str = "SELECT count(*), count(DISTINCT id), sum(id), sum(length(body)) FROM";

fn lake_of(source: &Database, path: &str) -> Project {
    let project = Project::new(json!({"name": "postgres", "config": source.config()}));
    project.set("sinks", json!([{"name": "parquet", "config": {"path": path}}]));
    project
}

#[track_caller]
fn assert_summary(project: &Project, source: &Database) {
    assert_eq!(
        project.duckdb(&format!("{SUMMARY} 'lake/public.t/*.parquet'")),
        source.rows(&format!("{SUMMARY} t"))
    );
}

/// Each Parquet file with its inode, which a rewrite changes.
fn files(project: &Project) -> BTreeMap<PathBuf, u64> {
    let all = project.files("lake/public.t").into_iter();
    let parquet = all.filter(|path| path.extension().is_some_and(|extension| extension == "parquet"));
    parquet
        .map(|path| (path.clone(), fs::metadata(path).unwrap().ino()))
        .collect()
}

#[test]
fn only_files_with_changed_keys_are_rewritten_and_none_is_removed() {
    let source = Database::new(LARGE);
    let project = lake_of(&source, "lake");
    project.run(&[]).success();
    let before = files(&project);
    assert!(before.len() > 3, "{before:?}");
    source.execute("UPDATE t SET body = 'new' WHERE id = 40000; DELETE FROM t WHERE id = 40001");
    project.run(&[]).success();
    assert_eq!(
        files(&project)
            .iter()
            .filter(|(path, inode)| before[*path] != **inode)
            .count(),
        1
    );
    assert_summary(&project, &source);

    source.execute("DELETE FROM t WHERE id % 20 > 0");
    project.run(&[]).success();
    assert_summary(&project, &source);
    let filled =
        "SELECT count(DISTINCT filename) FROM read_parquet('lake/public.t/*.parquet', filename = true)";
    assert_eq!(
        (lines(project.duckdb(filled)), files(&project).len()),
        (vec!["1".to_owned()], before.len())
    );
}

#[test]
fn keys_that_arrive_in_no_order_are_merged_once() {
    let source = Database::new(LARGE);
    source.execute("ALTER TABLE t ADD at bigint; UPDATE t SET at = id::bigint * 7919 % 90001");
    let project = lake_of(&source, "lake");
    project.set("streams", json!([{"name": "t", "cursor": "at"}]));
    project.run(&[]).success();
    assert_summary(&project, &source);
}

#[test]
fn an_empty_table_has_a_file_with_its_columns() {
    let source = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, price numeric(5,2)); CREATE TABLE keyless (day date)",
    );
    let project = lake_of(&source, "lake");
    project.run(&[]).success();
    assert_eq!(
        project.pyarrow("lake/public.t"),
        [["id", "int32", "[]"], ["price", "decimal128(5, 2)", "[]"]]
    );
    assert_eq!(
        lines(project.duckdb("SELECT count(day) FROM 'lake/public.keyless/*.parquet'")),
        ["0"]
    );
}

#[test]
fn a_query_during_overwrites_misses_no_file() {
    let source = Database::new("CREATE TABLE t AS SELECT generate_series(1, 100) AS id");
    for (sink, pattern) in [("jsonl", "*.jsonl"), ("parquet", "*.parquet")] {
        let project = Project::new(json!({"name": "postgres", "config": source.config()}));
        project.set("sinks", json!([{"name": sink, "config": {"path": "out"}}]));
        project.run(&[]).success();
        let names = project.files("out");
        let outcomes = project.query_during(&format!("SELECT sum(id) FROM 'out/public.t/{pattern}'"), || {
            for _ in 0..15 {
                project.run(&[]).success();
            }
        });
        assert_eq!(outcomes, ["[(5050,)]"]);
        assert_eq!(project.files("out"), names);
    }
}

#[test]
fn a_rebuilt_jsonl_stream_has_a_new_file_and_its_old_ones_are_empty() {
    let source = Database::new(THREE_ORDERS);
    let project = Project::new(json!({"name": "postgres", "config": source.config()}));
    project.run(&[]).success();
    project.run(&["--overwrite"]).success();
    let is_empty = project
        .files("out/public.t")
        .into_iter()
        .map(|path| fs::read(path).unwrap().is_empty());
    assert_eq!(Vec::from_iter(is_empty), [true, false]);
    assert_eq!(
        lines(project.duckdb("SELECT sum(id) FROM 'out/public.t/*.jsonl'")),
        ["6"]
    );
}

#[test]
fn a_lake_on_s3_is_kept_current_and_no_output_shows_its_key() {
    let Some(server) = s3::Server::shared() else {
        return;
    };
    let source = Database::new(&format!(
        "{THREE_ORDERS} CREATE TABLE \"odd %/name\" AS SELECT 1 AS n"
    ));
    let url = server.new_url();
    let project = lake_of(&source, &url);
    project.tidemark(&["check", RECIPE]).success();
    for (change, flags, rows) in [
        ("", &[][..], 3),
        ("DELETE FROM t WHERE id = 1", &[], 2),
        ("", &["--overwrite"], 2),
    ] {
        source.execute(change);
        project.run(flags).success();
        let report = project.tidemark(&["verify", RECIPE, "--json"]).success().json();
        assert_eq!(
            [&report["streams"][1]["equal"], &report["streams"][1]["synced"]],
            [rows, 0],
            "{report}"
        );
    }
    let mistaken = lake_of(&source, &url.replace(s3::SECRET_KEY, "mistaken"));
    assert!(
        !mistaken
            .run(&[])
            .exits(2, "AWS_ACCESS_KEY_ID")
            .stderr
            .contains("mistaken")
    );
}
