//! Where the user picks nothing, a table with a key is compared, and no cursor is guessed.

use integration_tests::Connector;
use integration_tests::harness::runner::{Ended, Project, RECIPE, Spawned};
use integration_tests::servers::postgres::PASSWORD;
use serde_json::{Value, json};

use super::{Db, TOO_MANY_ROWS, on_all};

on_all!(
    discovery_compares_what_fits_and_says_why_it_refreshes_the_rest,
    a_cursor_stream_keeps_its_cursor
);

const SMALL_TABLES: &str = "
    CREATE TABLE keyed (id int PRIMARY KEY, updated_at timestamp NULL); CREATE TABLE keyless (updated_at timestamp NULL)";

fn run(connector: &Connector, arguments: &[&str]) -> Ended {
    let project = Project::default();
    project.write("config.json", &connector.config().to_string());
    let mut command = connector.command(arguments);
    Spawned::start(command.arg("--config").arg(project.path("config.json")))
        .wait()
        .success()
}

fn discovery_compares_what_fits_and_says_why_it_refreshes_the_rest(db: Db) {
    db.create_t_with_random_keys(TOO_MANY_ROWS);
    db.execute(SMALL_TABLES);
    db.execute(&format!(
        "CREATE TABLE long_run (id int PRIMARY KEY); INSERT INTO long_run SELECT n FROM {}",
        db.series(20_000)
    ));
    // MySQL's count of rows can be far too low for wide keys, so this doubles them.
    db.execute(&format!(
        "INSERT INTO t SELECT reverse(id), note FROM t; {} t",
        db.pick("ANALYZE", "ANALYZE TABLE")
    ));
    for (connector, fits) in [(db.connector(), false), (db.with_files(db.connector()), true)] {
        let airbyte = run(&connector, &["discover", "--configured"]);
        let singer = run(&connector, &["--discover"]);
        for (table, is_compared) in [
            ("keyed", true),
            ("long_run", true),
            ("keyless", false),
            ("t", fits),
        ] {
            let entry = |ended: &Ended, pointer| {
                let catalog = ended.json();
                let mut streams = catalog["streams"].as_array().unwrap().iter();
                streams
                    .find(|entry| entry.pointer(pointer).unwrap() == table)
                    .unwrap()
                    .clone()
            };
            let (configured, tapped) = (entry(&airbyte, "/stream/name"), entry(&singer, "/table_name"));
            let (mode, cursor) = if is_compared {
                ("incremental", json!("_ab_cdc_cursor"))
            } else {
                ("full_refresh", Value::Null)
            };
            assert_eq!(
                (&configured["sync_mode"], &configured["cursor_field"][0]),
                (&json!(mode), &cursor),
                "{table}"
            );
            assert_eq!(
                tapped["metadata"][0]["metadata"]["replication-key"], cursor,
                "{table}"
            );
            for schema in [&configured["stream"]["json_schema"], &tapped["schema"]] {
                assert_eq!(
                    schema["properties"].get("_change_type").is_some(),
                    is_compared,
                    "{table}"
                );
            }
        }
        for ended in [airbyte, singer] {
            assert_eq!(ended.stderr.contains("`row_index_url`"), !fits, "{ended}");
        }
    }
}

fn a_cursor_stream_keeps_its_cursor(db: Db) {
    db.execute(SMALL_TABLES);
    db.execute("INSERT INTO keyed VALUES (1, '2024-01-01')");
    let name = db.stream("keyed");
    let method = json!({"method": db.pick("Standard", "STANDARD")});
    let standard = db.connector().with("replication_method", method);
    let first = standard
        .read(&[standard.discover().by_own_cursor(&name)], None)
        .success();

    db.execute("INSERT INTO keyed VALUES (2, '2024-01-02')");
    let rediscovered = db.connector().discover().by_own_cursor(&name);
    let second = db
        .connector()
        .read(&[rediscovered], Some(&first.state()))
        .success();
    assert_eq!(second.integers("id"), [2]);
    assert!(second.rows(&name)[0].get("_change_type").is_none());
}

#[test]
fn init_explains_the_choices_and_points_a_very_large_table_elsewhere() {
    let db = Db::postgres();
    db.create_t(1);
    db.execute(SMALL_TABLES);
    db.execute("UPDATE pg_class SET reltuples = 2e8 WHERE relname = 't'");
    let project = Project::default().with_env("SOURCE_PASSWORD", PASSWORD);
    project.write("config.json", &db.connector().config().to_string());
    project
        .tidemark(&["init", RECIPE, "--source", "postgres", "--config", "config.json"])
        .success();
    let recipe = project.read(RECIPE);
    for line in [
        "is compared. That sees every insert, update and delete",
        "  - {name: \"*\"}",
        "  # - {name: public.t}  # About 200 million rows, which each run scans. CDC or a `cursor`",
    ] {
        assert!(recipe.contains(line), "{recipe}");
    }
    project.run(&[]).success();
    assert_eq!(project.rows("public.t")[0]["_change_type"], "created");
}
