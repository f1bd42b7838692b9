//! Tables whose files do not hold all their rows: other access methods, foreign partitions and forks.

use integration_tests::servers::postgres::{Database, PASSWORD, READER};
use integration_tests::{Connector, Stream, report_not_run};
use serde_json::json;

use super::fixtures::{MANY, THREE_ROWS, assert_each_once, killed_at_checkpoint, many_rows};
use super::syncs::{Syncs, isolated};

const T: &str = "public.t";

/// A second name for the heap's code, which the connector cannot tell from columnar storage.
const OTHER_METHOD: &str = "CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler;";

/// SQL for a table `t (id, note)` of some dozen pages. `key` is its constraint, if any.
pub(super) fn several_pages(key: &str) -> String {
    format!(
        "CREATE TABLE t (id int {key}, note text); INSERT INTO t SELECT n, 'row ' || n FROM generate_series(1, 5000) n"
    )
}

/// Makes later sessions call this function instead of the built-in one.
fn replace_function(db: &Database, signature: &str, returns: &str, value: &str) {
    db.execute(&format!(
        "CREATE SCHEMA IF NOT EXISTS fake;
         CREATE FUNCTION fake.{signature} RETURNS {returns} LANGUAGE sql AS $$ SELECT {value} $$;
         ALTER DATABASE {} SET search_path = fake, pg_catalog, public",
        db.name()
    ));
}

/// Makes every file report this size, to imitate a table whose rows are stored elsewhere.
pub(super) fn report_file_size(db: &Database, bytes: u64) {
    replace_function(
        db,
        "pg_relation_size(regclass)",
        "int8",
        &format!("{bytes}::int8"),
    );
}

/// A full refresh that may be read by pages, which an overwrite never is.
pub(super) fn appended(connector: &Connector) -> Stream {
    connector
        .discover()
        .full_refresh(T)
        .with("destination_sync_mode", "append")
}

/// Requires that a full refresh and a first cursor read each send the ids that `t` has.
#[track_caller]
pub(super) fn assert_read_whole(db: &Database) -> Syncs {
    let (connector, ids) = (
        db.connector(),
        db.column::<i64>("SELECT id FROM public.t ORDER BY id"),
    );
    assert!(!ids.is_empty());
    let sent = connector
        .read(&[appended(&connector)], None)
        .success()
        .integers("id");
    assert!(
        sent == ids,
        "a full refresh sent {} of {} rows",
        sent.len(),
        ids.len()
    );
    let mut syncs = Syncs::by(db, "id");
    let sent = syncs.run().integers("id");
    assert!(sent == ids, "a cursor sent {} of {} rows", sent.len(), ids.len());
    syncs
}

/// Requires that `discover`, `check` and `read` refuse `t` under Xmin and CDC, each with these words.
#[track_caller]
pub(super) fn assert_only_queries_see_changes(db: &Database, words: &[&str]) {
    db.publish("FOR ALL TABLES");
    let xmin = db
        .connector()
        .with("replication_method", json!({"method": "Xmin"}));
    for (connector, mode) in [(xmin, "Xmin"), (db.cdc_connector(), "change data capture")] {
        let connector = connector.with("include", json!(["t"]));
        let words = [words, &[mode]].concat();
        let catalog = connector.discover();
        assert_eq!(
            catalog.stream(T)["supported_sync_modes"],
            json!(["full_refresh"]),
            "{mode}"
        );
        connector.run_with_config(&["discover"]).assert_warning(&words);
        connector.run_with_config(&["check"]).assert_warning(&words);
        let problem = connector.check().unwrap_err();
        assert!(words.iter().all(|word| problem.contains(word)), "{problem}");

        // A catalog from before the table's storage changed.
        let mut stream = catalog.by_own_cursor(T);
        stream.0["stream"]["supported_sync_modes"] = json!(["full_refresh", "incremental"]);
        stream.0["stream"]["source_defined_cursor"] = json!(true);
        let output = connector.read(&[stream], None);
        output.assert_error("config_error", &words);
        assert_eq!(output.records().count(), 0, "{mode}");
    }
}

#[test]
fn a_table_is_read_whole_whatever_size_its_files_report() {
    for bytes in [0, 8192] {
        let db = Database::new(&several_pages(""));
        report_file_size(&db, bytes);
        assert_read_whole(&db);
    }
}

#[test]
fn another_access_method_is_read_by_key_or_in_one_query() {
    for (key, is_resumable) in [("PRIMARY KEY", true), ("", false)] {
        let table = several_pages(key);
        let db = Database::new(&format!(
            "{OTHER_METHOD} SET default_table_access_method = other; {table}"
        ));
        report_file_size(&db, 0);
        assert_eq!(
            db.connector().discover().stream(T)["is_resumable"] == true,
            is_resumable
        );
        assert_read_whole(&db);
        assert_only_queries_see_changes(&db, &["public.t", "access method `other`"]);
    }
}

#[test]
fn one_part_with_another_access_method_rules_out_xmin_and_cdc() {
    for family in [
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE recent PARTITION OF t DEFAULT;
         CREATE TABLE old PARTITION OF t FOR VALUES FROM (0) TO (3) USING other",
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE old () INHERITS (t) USING other;
         INSERT INTO old VALUES (0)",
    ] {
        let db = Database::new(&format!(
            "{OTHER_METHOD} {family}; INSERT INTO t VALUES (1), (2), (3)"
        ));
        assert_read_whole(&db);
        assert_only_queries_see_changes(&db, &["public.old", "access method `other`"]);
    }
}

#[test]
fn a_foreign_partition_is_read_by_queries_alone() {
    let db = Database::new("CREATE TABLE far (id int); INSERT INTO far VALUES (1), (2)");
    let (port, name) = (db.server().port().inside, db.name());
    db.execute(&format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{port}', dbname '{name}');
         CREATE USER MAPPING FOR PUBLIC SERVER here OPTIONS (user '{READER}', password '{PASSWORD}');
         CREATE TABLE t (id int) PARTITION BY RANGE (id);
         CREATE TABLE recent PARTITION OF t DEFAULT; INSERT INTO t VALUES (3);
         CREATE FOREIGN TABLE old PARTITION OF t FOR VALUES FROM (0) TO (3) SERVER here OPTIONS (table_name 'far')"
    ));
    assert_read_whole(&db);
    assert_only_queries_see_changes(&db, &["public.old", "foreign table"]);
}

/// YugabyteDB has no `ctid` or `xmin`, even in its catalogs.
#[test]
fn a_fork_is_read_with_no_system_column() {
    let db = isolated(&several_pages(""));
    replace_function(
        &db,
        "version()",
        "text",
        "'PostgreSQL 15.2-YB-2025.1.0.0-b0 on x86_64-pc-linux-gnu'",
    );
    report_file_size(&db, 0);
    db.execute(&format!("ALTER ROLE {READER} SET log_statement = 'all'"));
    let mut syncs = assert_read_whole(&db);
    db.execute("INSERT INTO t VALUES (5001)");
    let output = syncs.run();
    assert!(output.integers("id").contains(&5001), "{output}");
    assert!(
        output.logs("INFO").iter().any(|log| log.contains("looks back")),
        "{output}"
    );
    let log = db.server().log();
    assert!(
        log.contains("COPY (") && !log.contains("xmin") && !log.contains("ctid"),
        "{log}"
    );
    assert_only_queries_see_changes(&db, &["public.t", "15.2-YB-2025"]);
}

#[test]
fn check_passes_under_xmin_while_one_table_can_be_followed() {
    let db = Database::new(&format!(
        "{OTHER_METHOD} {THREE_ROWS} CREATE TABLE odd (id int) USING other"
    ));
    let connector = db
        .connector()
        .with("replication_method", json!({"method": "Xmin"}));
    assert_eq!(connector.check(), Ok(()));
    connector
        .run_with_config(&["check"])
        .assert_warning(&["public.odd", "only full refresh"]);
}

/// A server in FIPS mode refuses `md5()`. The connector's own digest must equal the server's, which older
/// state holds.
#[test]
fn a_read_by_pages_resumes_on_a_server_without_md5() {
    let db = isolated(&format!(
        "{} REVOKE EXECUTE ON FUNCTION md5(text), md5(bytea) FROM PUBLIC",
        many_rows("")
    ));
    if db.server().major_version() < 14 {
        // The table is read in one query, so there is nothing to resume.
        assert_read_whole(&db);
        report_not_run("PostgreSQL 14 or later");
        return;
    }
    let connector = db.connector();
    let streams = [appended(&connector)];
    let killed = killed_at_checkpoint(&connector, &streams);
    let digest: String = db.value("SELECT md5('t'::regclass::oid || ':' || pg_relation_filenode('t'))");
    assert!(
        killed.state().to_string().contains(&format!("/{digest}\"")),
        "{}",
        killed.state()
    );
    let resumed = connector.read(&streams, Some(&killed.state())).success();
    assert_each_once([killed.integers("id"), resumed.integers("id")].concat(), MANY);
}
