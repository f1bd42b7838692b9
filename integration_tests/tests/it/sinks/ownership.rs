//! Whose a table is, and the names that it gets.

use std::fs;

use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::postgres::Database;
use serde_json::json;

use super::{Copies, THREE_ORDERS, columns_of, lines, postgres_copies, synced};

#[test]
fn a_table_that_tidemark_did_not_make_is_replaced_only_when_asked_twice() {
    let (source, copies) = postgres_copies(THREE_ORDERS);
    let loader = copies.loader["username"].as_str().unwrap();
    copies.warehouse.execute(&format!(
        "CREATE TABLE t (id text PRIMARY KEY, theirs int); INSERT INTO t VALUES ('mine', 1); ALTER TABLE t OWNER TO {loader}"
    ));
    copies.project.write("lake/public.t/theirs.parquet", "");
    for (options, flags) in [
        (json!({}), &[][..]),
        (json!({"take_over": true}), &[]),
        (json!({}), &["--overwrite"]),
    ] {
        copies.set_options(options);
        let refused = copies.run(flags).exits(2, "`take_over: true`");
        assert_eq!(
            refused.stderr.matches("was not made by Tidemark").count(),
            2,
            "{refused}"
        );
        assert_eq!(lines(copies.warehouse.rows("TABLE t")), ["mine|1"]);
        assert_eq!(copies.project.files("lake/public.t").len(), 1);
    }
    copies.set_options(json!({"take_over": true}));
    copies.run(&["--overwrite"]).success();
    copies.assert_equal(&source);
}

#[test]
fn a_sink_that_points_at_the_source_changes_nothing_there() {
    let (source, copies) = postgres_copies(THREE_ORDERS);
    copies.project.set(
        "sinks",
        json!([{"name": "postgres", "config": source.loader_config()}]),
    );
    copies.run(&["--overwrite"]).exits(2, "was not made by Tidemark");
    assert_eq!(source.value::<i64>("SELECT count(*) FROM t"), 3);
}

#[test]
fn another_recipe_cannot_write_to_a_table_whatever_its_name() {
    let (source, copies) = synced();
    let lake = json!({"name": "parquet", "config": {"path": copies.project.path("lake")}});
    for (name, words) in [
        ("other", "of the recipe `shop`"),
        ("shop", "this name and another state"),
    ] {
        let other = Project::new(json!({"name": "postgres", "config": source.config()}));
        other.set("name", name);
        other.set("streams", json!([{"name": "t"}]));
        other.set(
            "sinks",
            json!([{"name": "postgres", "config": copies.loader}, lake]),
        );
        let refused = other.run(&[]).exits(2, words);
        assert_eq!(refused.stderr.matches(words).count(), 2, "{refused}");
    }
}

#[test]
fn a_state_that_is_moved_keeps_its_tables_and_a_lost_one_needs_an_overwrite() {
    let (source, copies) = synced();
    copies
        .project
        .write("saved.json", &copies.project.checkpoint().to_string());
    copies.project.tidemark(&["state", "delete", RECIPE]).success();
    copies.run(&[]).exits(2, "If the state was deleted or lost");
    copies
        .project
        .tidemark(&["state", "import", RECIPE, "saved.json"])
        .success();
    source.execute("DELETE FROM t WHERE id = 1");
    copies.run(&[]).success();
    copies.assert_equal(&source);

    fs::remove_dir_all(copies.project.path("state")).unwrap();
    source.execute("DELETE FROM t WHERE id = 2");
    copies.run(&["--overwrite"]).success();
    copies.assert_equal(&source);
}

#[test]
fn a_copy_that_was_removed_is_not_filled_with_changes_alone() {
    let (source, copies) = synced();
    copies.warehouse.execute("DROP TABLE t");
    fs::remove_file(copies.project.path("lake/public.t/part-00000.parquet")).unwrap();
    for flags in [&[][..], &["--full"]] {
        let refused = copies.run(flags).exits(2, "is gone, and with it the rows");
        refused.exits(2, "was removed");
    }
    copies.run(&["--overwrite"]).success();
    copies.assert_equal(&source);
}

#[test]
fn two_streams_never_share_a_table() {
    let source = Database::new(THREE_ORDERS);
    let copies = Copies::of("postgres", source.connector().with("schemas", json!([])).config());
    copies.only_postgres(json!({"schema": "shop"}));
    copies.run(&[]).success();
    source.execute("CREATE SCHEMA sales; CREATE TABLE sales.t AS SELECT 9 AS id; DELETE FROM t WHERE id = 1");
    copies.run(&[]).exits(
        2,
        r#"Stream sales.t: The postgres sink: public.t and sales.t would share the table "shop"."t""#,
    );
    assert_eq!(
        lines(copies.warehouse.rows("SELECT id FROM shop.t ORDER BY id")),
        ["2", "3"]
    );
}

#[test]
fn odd_names_stay_apart_and_stay_text() {
    let names = [
        "t",
        "T",
        "t_pkey2",
        r#"a"; DROP TABLE t; --"#,
        r"it's \ $$ é/..",
        "stored",
        "excluded",
    ];
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let columns = names.map(|name| format!("{} int", quoted(name))).join(", ");
    let create = |(n, name): (usize, &&str)| {
        let name = quoted(name);
        format!(
            "CREATE TABLE {name} (place int PRIMARY KEY, {columns}); INSERT INTO {name} VALUES ({n}, 1, 2, 3, 4, 5, 6, 7);"
        )
    };
    let (source, copies) = postgres_copies(&names.iter().enumerate().map(create).collect::<String>());
    copies.run(&[]).success();
    source.execute(
        &names
            .map(|name| format!("UPDATE {} SET stored = 0;", quoted(name)))
            .concat(),
    );
    copies.run(&[]).success();
    for name in names {
        let all = format!("TABLE {}", quoted(name));
        assert_eq!(copies.warehouse.rows(&all), source.rows(&all));
    }
    assert_eq!(columns_of(&copies.warehouse, "t"), columns_of(&source, "t"));
    copies.assert_verified();
}

#[test]
fn check_names_each_missing_privilege() {
    let (_source, copies) = postgres_copies(THREE_ORDERS);
    let check = || copies.project.tidemark(&["check", RECIPE]);
    check().success();
    let (role, database) = (
        copies.loader["username"].as_str().unwrap(),
        copies.warehouse.name(),
    );
    copies.warehouse.execute(&format!(
        "REVOKE CREATE ON SCHEMA public FROM {role}, PUBLIC; REVOKE CREATE, TEMPORARY ON DATABASE {database} FROM {role}, PUBLIC"
    ));
    check()
        .exits(2, "TEMPORARY on the database")
        .exits(2, "GRANT USAGE, CREATE ON SCHEMA \"public\"");
    copies.only_postgres(json!({"schema": "shop"}));
    check().exits(2, "CREATE SCHEMA \"shop\" AUTHORIZATION");
    copies.only_postgres(json!({"shema": "shop"}));
    check().exits(2, "Did you mean `schema`?");
    assert_eq!(
        copies
            .warehouse
            .value::<i64>("SELECT count(*) FROM pg_stat_user_tables"),
        0
    );
}

#[test]
fn the_sources_own_table_is_never_taken_over() {
    let (source, copies) = postgres_copies(super::THREE_ORDERS);
    let mut config = source.loader_config();
    source.execute(&format!(
        "ALTER TABLE t OWNER TO {}",
        config["username"].as_str().unwrap()
    ));
    config["take_over"] = true.into();
    copies
        .project
        .set("sinks", json!([{"name": "postgres", "config": config}]));
    copies
        .run(&["--overwrite"])
        .exits(2, "it points at the source's own database");
}

#[test]
fn an_overwrite_deletes_no_rows_of_other_tables() {
    let (_source, copies) = synced();
    copies
        .warehouse
        .execute("CREATE TABLE notes (id int REFERENCES t ON DELETE CASCADE); INSERT INTO notes VALUES (1)");
    copies.run(&["--overwrite"]).exits(2, "notes_id_fkey of notes");
    copies.warehouse.execute("ALTER TABLE notes DROP CONSTRAINT notes_id_fkey, ADD FOREIGN KEY (id) REFERENCES t DEFERRABLE INITIALLY DEFERRED");
    copies.run(&[]).success();
    assert_eq!(copies.warehouse.value::<i64>("SELECT count(*) FROM notes"), 1);
}

#[test]
fn a_row_policy_cannot_swallow_a_deletion() {
    let (source, copies) = synced();
    copies
        .warehouse
        .execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
    source.execute("DELETE FROM t WHERE id = 1");
    copies.run(&[]).exits(2, "BYPASSRLS");
    copies
        .warehouse
        .execute("ALTER TABLE t NO FORCE ROW LEVEL SECURITY");
    copies.run(&[]).success();
    copies.assert_equal(&source);
}

#[test]
fn a_table_that_sat_out_a_run_needs_an_overwrite() {
    let (source, copies) = synced();
    copies.only_postgres(json!({}));
    source.execute("DELETE FROM t WHERE id = 1");
    copies.run(&[]).success();
    copies.set_options(json!({}));
    for flags in [&["--full"][..], &["--reset"], &[]] {
        copies.run(flags).exits(2, "has missed a run");
    }
    copies.run(&["--overwrite"]).success();
    copies.assert_equal(&source);
}

#[test]
fn a_table_that_sat_out_an_overwrite_is_refused() {
    let (source, copies) = synced();
    let rename = |from, to| std::fs::rename(copies.project.path(from), copies.project.path(to)).unwrap();
    rename("lake", "old");
    source.execute("DELETE FROM t WHERE id = 1");
    copies.run(&["--overwrite"]).success();
    rename("lake", "new");
    rename("old", "lake");
    copies.run(&[]).exits(2, "has missed a run");
}

#[test]
fn a_failed_filling_of_a_new_sink_can_be_repeated() {
    let (source, copies) = postgres_copies(super::THREE_ORDERS);
    copies.only_postgres(json!({}));
    source.execute("UPDATE t SET amount = 'NaN' WHERE id = 3");
    copies.run(&[]).success();
    copies.set_options(json!({}));
    copies.run(&["--full"]).exits(2, "no NaN");
    source.execute("DELETE FROM t WHERE id = 3");
    copies.run(&["--full"]).success();
    copies.run(&[]).success();
    copies.assert_equal(&source);
}

#[test]
fn a_lost_state_needs_an_overwrite_even_with_take_over() {
    let (_source, copies) = synced();
    copies.set_options(json!({"take_over": true}));
    std::fs::remove_dir_all(copies.project.path("state")).unwrap();
    copies.run(&[]).exits(2, "another state");
}
