//! A table that another session has locked.

use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::mysql::{self, Flavour, on_both};
use integration_tests::servers::postgres::Database;
use integration_tests::wait_until;
use serde_json::{Value, json};

on_both!(a_locked_mysql_table_is_read_last);

const TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY);
    CREATE VIEW a_view AS SELECT * FROM a; INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)";

fn has_rows(project: &Project, stream: &str, count: usize) -> bool {
    project.path(&format!("out/{stream}")).exists() && project.ids(stream).len() == count
}

fn assert_read_last(source: Value, schema: &str, unlock: impl FnOnce()) {
    let project = Project::new(source);
    let run = project.spawn(&["run", RECIPE]);
    wait_until("the other table has arrived", || {
        has_rows(&project, &format!("{schema}.b"), 1)
    });
    unlock();
    run.wait().success();
    assert_eq!(project.ids(&format!("{schema}.a")), [1]);
}

#[test]
fn a_locked_postgres_table_is_read_last() {
    let source = Database::new(TABLES);
    source.publish("FOR ALL TABLES");
    for connector in [source.connector(), source.cdc_connector()] {
        source.execute("BEGIN; LOCK a");
        assert_read_last(
            json!({"name": "postgres", "config": connector.config()}),
            "public",
            || source.execute("COMMIT"),
        );
    }
}

fn a_locked_mysql_table_is_read_last(flavour: Flavour) {
    let source = mysql::Database::new(flavour, TABLES);
    source.execute("LOCK TABLES a WRITE");
    assert_read_last(
        json!({"name": "mysql", "config": source.config()}),
        source.name(),
        || source.execute("UNLOCK TABLES"),
    );
}

#[test]
fn under_every_the_other_streams_go_on_while_one_is_locked() {
    let source = Database::new(TABLES);
    let project = Project::new(json!({"name": "postgres", "config": source.config()}));
    let locker = source.session();
    locker.execute("BEGIN; LOCK a");
    let run = project.spawn(&["run", RECIPE, "--every", "1s"]);
    for id in 2..=3 {
        source.execute(&format!("INSERT INTO b VALUES ({id})"));
        wait_until("the row has arrived", || has_rows(&project, "public.b", id));
    }
    assert!(
        project
            .tidemark(&["status", RECIPE])
            .exits(3, "")
            .stdout
            .contains("holds a lock")
    );

    locker.execute("COMMIT");
    wait_until("the locked table has arrived", || {
        has_rows(&project, "public.a", 1)
    });
    run.signal("TERM");
    run.wait().success();
}
