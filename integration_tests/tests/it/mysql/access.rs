//! Logging in, grants, and leaving nothing behind.

use integration_tests::servers::mysql::{Database, Flavour, on_both};
use integration_tests::wait_until;
use serde_json::json;

use super::syncs::{stream_t, three_days};

fn a_wrong_password_or_database_is_a_config_error(flavour: Flavour) {
    let db = three_days(flavour);
    assert_eq!(db.connector().check(), Ok(()));
    for (key, remedy) in [
        ("password", "Check username and password"),
        ("database", "Check database"),
    ] {
        db.connector()
            .with(key, "mistyped")
            .run_with_config(&["discover"])
            .assert_error("config_error", &[remedy]);
    }
}

fn only_granted_columns_are_discovered_and_read(flavour: Flavour) {
    let db = three_days(flavour);
    let user = db.user();
    db.execute(&format!(
        "CREATE TABLE other (id int); UPDATE t SET note = 'seen'; 
         GRANT SELECT (id, note), INSERT (at) ON t TO {user}"
    ));
    let connector = db.connector().with("username", user);
    assert_eq!(connector.discover().tables(), [stream_t(&db)]);
    let rows = connector.read_all(&stream_t(&db)).rows(&stream_t(&db));
    assert_eq!(rows, [1, 2, 3].map(|id| json!({"id": id, "note": "seen"})));
    let other = db
        .connector()
        .discover()
        .full_refresh(&format!("{}.other", db.name()));
    connector
        .read(&[other], None)
        .assert_error("config_error", &["denied", "Grant"]);
}

fn a_grant_through_a_role_is_enough(flavour: Flavour) {
    let db = three_days(flavour);
    let user = db.user();
    let (name, preposition) = (db.name(), if flavour == Flavour::MySql { "TO" } else { "FOR" });
    db.execute(&format!(
        "CREATE ROLE r_{name}; GRANT SELECT ON {name}.* TO r_{name};
         GRANT r_{name} TO {user}; SET DEFAULT ROLE r_{name} {preposition} {user}"
    ));
    assert_eq!(
        db.connector()
            .with("username", user)
            .read_all(&stream_t(&db))
            .integers("id"),
        [1, 2, 3]
    );
}

fn a_broken_view_hides_no_other_table(flavour: Flavour) {
    let db = three_days(flavour);
    db.execute("CREATE TABLE gone (id int); CREATE VIEW broken AS SELECT id FROM gone; DROP TABLE gone");
    assert_eq!(db.connector().discover().tables(), [stream_t(&db)]);
}

fn sigterm_leaves_no_query_running(flavour: Flavour) {
    let db = Database::new(flavour, "CREATE TABLE t (id int); INSERT INTO t VALUES (1)");
    let connector = db
        .connector()
        .with("streams", json!([{"name": "t", "filter": "SLEEP(600 * id) = 0"}]));
    let running = connector.spawn_read(&[connector.discover().full_refresh(&stream_t(&db))], None);
    let sleeps = "SELECT count(*) > 0 FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND STATE = 'User sleep'";
    wait_until("the query runs", || db.holds(sleeps));
    assert!(!running.terminate().status.success());
    wait_until("the query has ended", || !db.holds(sleeps));
}

on_both!(
    a_wrong_password_or_database_is_a_config_error,
    only_granted_columns_are_discovered_and_read,
    a_grant_through_a_role_is_enough,
    a_broken_view_hides_no_other_table,
    sigterm_leaves_no_query_running,
);
