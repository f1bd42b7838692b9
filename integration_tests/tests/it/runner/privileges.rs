//! A lost privilege or a mistyped pattern hides no table.

use integration_tests::harness::runner::Project;
use integration_tests::servers::mysql::{self, Flavour};
use integration_tests::servers::postgres::Database;
use serde_json::json;

const TABLES: &str = "CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS SELECT 2 AS id;";

#[test]
fn a_postgres_table_that_may_no_longer_be_read_fails_until_it_is_granted_or_excluded() {
    for revoke in ["SELECT ON a", "SELECT ON a, b"] {
        let database = Database::new(TABLES);
        let mut config = database.config();
        let project = Project::new(json!({"name": "postgres", "config": config}));
        project.run(&[]).success();
        let last_success = project.checkpoint()["last_success"].clone();
        database.execute(&format!("REVOKE {revoke} FROM reader"));
        for flags in [&[][..], &[], &["--stream", "a"]] {
            project
                .run(flags)
                .exits(2, r#"GRANT SELECT ON "public"."a" TO "reader""#);
        }
        assert_eq!(
            (project.ids("public.a"), &project.checkpoint()["last_success"]),
            (vec![1], &last_success)
        );

        database.execute("GRANT SELECT ON b TO reader");
        config["exclude"] = json!(["a"]);
        project.set("source", json!({"name": "postgres", "config": config}));
        project.run(&[]).exits(0, "no longer offers public.a");
    }
}

#[test]
fn a_column_that_may_no_longer_be_read_fails_its_stream_but_a_dropped_one_does_not() {
    let database = Database::new("CREATE TABLE a AS SELECT 1 AS id, 'kept' AS note, 0 AS old");
    let project = Project::new(json!({"name": "postgres", "config": database.config()}));
    project.run(&[]).success();
    database.execute("ALTER TABLE a DROP old");
    project.run(&[]).exits(0, "`old`");
    assert!(!project.run(&[]).success().stderr.contains("`old`"));

    database.execute("REVOKE SELECT ON a FROM reader; GRANT SELECT (id) ON a TO reader");
    for flags in [&[][..], &["--full"], &[]] {
        project
            .run(flags)
            .exits(2, "permission denied for column `note`")
            .exits(2, "run --overwrite");
    }
    assert_eq!(project.rows("public.a"), [json!({"id": 1, "note": "kept"})]);

    project.run(&["--overwrite", "--stream", "a"]).success();
    project.run(&[]).success();
    assert_eq!(project.rows("public.a"), [json!({"id": 1})]);
}

#[test]
fn a_log_waits_for_a_table_that_may_no_longer_be_read() {
    let database = Database::new(&format!(
        "{TABLES} ALTER TABLE a ADD PRIMARY KEY (id); ALTER TABLE b ADD PRIMARY KEY (id)"
    ));
    database.publish("FOR ALL TABLES");
    let project = Project::new(json!({"name": "postgres", "config": database.cdc_connector().config()}));
    project.run(&[]).success();
    let role = database.cdc_connector().config()["username"]
        .as_str()
        .unwrap()
        .to_owned();
    database.execute(&format!("REVOKE SELECT ON a FROM reader, {role}; DELETE FROM a"));
    project.run(&[]).exits(2, "GRANT SELECT");
    database.execute(&format!("GRANT SELECT ON a TO {role}"));
    project.run(&[]).success();
    assert_eq!(project.rows("public.a")[1]["_change_type"], "deleted");
}

#[test]
fn mysql_tells_a_lost_privilege_from_a_dropped_table() {
    let database = mysql::Database::new(Flavour::preferred(), TABLES);
    let (user, mut config) = (database.user(), database.config());
    database.execute(&format!(
        "GRANT SELECT ON a TO {user}; GRANT SELECT ON b TO {user}"
    ));
    config["username"] = json!(user);
    let project = Project::new(json!({"name": "mysql", "config": config}));
    project.run(&[]).success();
    database.execute(&format!("REVOKE SELECT ON a FROM {user}"));
    project
        .run(&[])
        .exits(2, &format!("GRANT SELECT ON `{}`.`a`", database.name()));
    database.execute(&format!("GRANT SELECT ON a TO {user}; DROP TABLE b"));
    project
        .run(&[])
        .exits(0, &format!("no longer offers {}.b", database.name()));
}

#[test]
fn a_pattern_that_matches_no_stream_is_reported() {
    let database = Database::new(TABLES);
    let mut config = database.config();
    (config["include"], config["exclude"]) = (json!(["public.a", "flim*"]), json!(["b", "public.a.id"]));
    let ended = Project::new(json!({"name": "postgres", "config": config})).run(&[]);
    let ended = ended
        .exits(0, "`flim*` under `include`")
        .exits(0, "`public.a.id` under `exclude`");
    assert_eq!(ended.stderr.matches("matches no stream").count(), 2, "{ended}");
}
