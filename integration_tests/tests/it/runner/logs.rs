//! What a run logs.

use integration_tests::harness::runner::Project;
use integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

/// 150 tables with a key and an unindexed time that has no zone, and 20 with neither.
const MANY_TABLES: &str = "DO $$ BEGIN FOR n IN 1..170 LOOP
    EXECUTE format('CREATE TABLE t%s (id int %s)', n, CASE WHEN n <= 150 THEN 'PRIMARY KEY, updated_at timestamp' END);
    EXECUTE format('INSERT INTO t%s VALUES (1)', n);
END LOOP; END $$";

#[test]
fn a_run_with_no_change_logs_a_few_lines_for_170_tables() {
    let source = Database::new(MANY_TABLES);
    for connector in [source.connector(), source.standard_connector()] {
        let project = Project::new(json!({"name": "postgres", "config": connector.config()}));
        project.run(&[]).success();
        let log = project.run(&[]).success().stderr;

        assert!(log.lines().count() <= 4, "{log}");
        assert!(
            log.contains("20 full refreshes: 20 records") && !log.contains("INDEX"),
            "{log}"
        );
        assert!(
            log.lines().last().unwrap().contains("shop: succeeded in"),
            "{log}"
        );
    }
}

#[test]
fn a_json_log_has_one_object_for_each_line_and_the_counts_as_fields() {
    let source = Database::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    let project = Project::new(json!({"name": "postgres", "config": source.config()}));
    project.set("streams", json!(["t", "missing"]));
    let log = project
        .run(&["--log-format", "json"])
        .exits(2, "no stream")
        .stderr;

    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let [stream, run, error] = lines.as_slice() else {
        panic!("{log}")
    };
    assert_eq!(
        (&stream["stream"], &stream["created"]),
        (&json!("public.t"), &json!(2))
    );
    assert_eq!(
        (&run["event"], &run["outcome"]),
        (&json!("run"), &json!("failed"))
    );
    assert_eq!(error["level"], "error");
}
