//! Citus, imitated on plain Postgres: its catalogs, the empty files of its tables, and a second database as a
//! worker.

use integration_tests::servers::postgres::{Database, PASSWORD, SUPERUSER};

use super::storage::{assert_only_queries_see_changes, assert_read_whole, report_file_size, several_pages};
use super::syncs::{STAMPED, Syncs};

struct Cluster {
    coordinator: Database,
    worker: Database,
}

/// How one database of the shared server reaches another.
fn address(db: &Database) -> String {
    let (port, name) = (db.server().port().inside, db.name());
    format!("host=127.0.0.1 port={port} dbname={name} user={SUPERUSER} password={PASSWORD}")
}

impl Cluster {
    /// Runs `setup` on the coordinator, and marks its table `t` as distributed.
    fn new(setup: &str) -> Self {
        let (coordinator, worker) = (Database::new(setup), Database::new("SELECT"));
        coordinator.execute(&format!(
            "CREATE EXTENSION dblink; SET allow_system_table_mods = on;
             CREATE TABLE pg_catalog.pg_dist_partition AS SELECT 't'::regclass AS logicalrelid;
             CREATE TABLE pg_catalog.pg_dist_local_group AS SELECT 0 AS groupid;
             CREATE TABLE pg_catalog.pg_dist_node AS SELECT 2 AS nodeid, 1 AS groupid, '{}' AS address;
             CREATE FUNCTION pg_catalog.run_command_on_all_nodes(command text, OUT nodeid int, OUT success bool, OUT result text)
             RETURNS SETOF record LANGUAGE plpgsql SECURITY DEFINER AS $$
             BEGIN
               RETURN QUERY SELECT n.nodeid, true, reply FROM pg_dist_node n, public.dblink(address, command) AS r(reply text);
             EXCEPTION WHEN connection_exception THEN
               RETURN QUERY SELECT n.nodeid, false, 'failed to connect' FROM pg_dist_node n;
             END $$",
            address(&worker)
        ));
        report_file_size(&coordinator, 0);
        Self { coordinator, worker }
    }
}

#[test]
fn a_distributed_table_is_read_whole_and_refused_by_xmin_and_cdc() {
    for key in ["PRIMARY KEY", ""] {
        let cluster = Cluster::new(&several_pages(key));
        assert_read_whole(&cluster.coordinator);
        assert_only_queries_see_changes(&cluster.coordinator, &["public.t", "Citus"]);
    }
}

#[test]
fn a_reload_is_noticed_though_the_files_stay_empty() {
    let cluster =
        Cluster::new("CREATE TABLE t AS SELECT n AS id, 'old' AS note FROM generate_series(1, 300) n");
    let mut syncs = assert_read_whole(&cluster.coordinator);
    // The first rows stay as they were, so no sample shows the reload.
    cluster.coordinator.execute(
        "TRUNCATE t; INSERT INTO t SELECT n, CASE WHEN n = 50 THEN 'new' ELSE 'old' END FROM generate_series(1, 300) n",
    );
    let output = syncs.run();
    assert!(
        output.records().any(|record| record.get("note") == "new"),
        "{output}"
    );
}

#[test]
fn a_late_commit_through_a_worker_arrives() {
    for steps in [
        ["SELECT", "COMMIT"],
        ["PREPARE TRANSACTION '{gid}'", "COMMIT PREPARED '{gid}'"],
    ] {
        let Cluster { coordinator, worker } = &Cluster::new(STAMPED);
        let [hold, commit] = steps.map(|step| step.replace("{gid}", worker.name()));
        // The default lookback would find the late row with no wait.
        let (mut syncs, late) = (
            Syncs::by(coordinator, "at").with_option("lookback", "0s"),
            worker.session(),
        );
        late.execute("BEGIN");
        let stamp: String = late.value("SELECT now()");
        late.execute(&hold);
        coordinator.execute("INSERT INTO t DEFAULT VALUES");
        syncs
            .expect_once(&[1])
            .assert_warning(&["long-lived transaction", "Citus node 2"]);

        coordinator.execute(&format!("INSERT INTO t (at) VALUES ('{stamp}')"));
        late.execute(&commit);
        syncs.expect_once(&[2]);
    }
}

#[test]
fn a_cursor_fails_while_a_node_cannot_be_asked() {
    let Cluster { coordinator, worker } = &Cluster::new(&format!("{STAMPED} INSERT INTO t DEFAULT VALUES"));
    let syncs = Syncs::by(coordinator, "at");
    coordinator.execute(&format!(
        "ALTER DATABASE {} ALLOW_CONNECTIONS false",
        worker.name()
    ));
    syncs
        .attempt()
        .assert_error("transient_error", &["node 2 did not answer"]);

    coordinator.execute("UPDATE pg_dist_local_group SET groupid = 1");
    syncs
        .attempt()
        .assert_error("config_error", &["citus_set_coordinator_host"]);
}

#[test]
fn a_serial_cursor_fails_once_a_worker_has_numbered_a_row() {
    let cluster = Cluster::new("CREATE TABLE t (id bigserial PRIMARY KEY); INSERT INTO t DEFAULT VALUES");
    let syncs = assert_read_whole(&cluster.coordinator);
    cluster
        .coordinator
        .execute("INSERT INTO t VALUES ((1::int8 << 48) + 1)");
    syncs
        .attempt()
        .assert_error("config_error", &["Citus worker", "`id`", "date"]);
}
