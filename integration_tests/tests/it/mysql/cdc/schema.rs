//! Tables that are altered, replaced or emptied, and kinds of table whose changes the binlog lacks.

use integration_tests::Record;
use integration_tests::servers::mysql::{Database, Flavour, on_both};
use serde_json::json;

use super::fixtures::{Capture, TWO_ROWS, alone, both, recommended, unusual};

const PARTITIONED: &str = "CREATE TABLE t (id int PRIMARY KEY, note text)
    PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN (100));
    INSERT INTO t VALUES (1, 'a')";

/// The columns of the records that a sync sends after `sql`.
#[track_caller]
fn rows_after(t: &mut Capture, sql: &str) -> serde_json::Value {
    t.sync_after(sql).records().map(Record::columns).collect()
}

fn an_online_migration_shifts_no_value_and_brings_a_snapshot(flavour: Flavour) {
    for server in both(flavour) {
        let mut t = Capture::new(server, TWO_ROWS);
        t.db.execute(
            "CREATE TABLE _t_gho (id int PRIMARY KEY, extra text, note text); INSERT INTO t VALUES (3, 'c');
             DELETE FROM t WHERE id = 1; INSERT INTO _t_gho SELECT id, 'new', note FROM t;
             RENAME /* gh-ost */ TABLE t TO _t_del, _t_gho TO t; INSERT INTO t VALUES (4, 'new', 'd')",
        );
        t.refresh();
        let output = t.follower.sync();
        output.assert_warning(&["new snapshot"]);
        assert!(output.records().all(|record| record.get("note") != "new"));
        t.assert_matches();
        t.assert_after("UPDATE t SET extra = 'newer' WHERE id = 2", &["updated 2"]);
    }
}

fn a_replaced_table_gets_a_new_snapshot(flavour: Flavour) {
    let twin =
        "CREATE TABLE twin (id int PRIMARY KEY, note text); INSERT INTO twin VALUES (1, 'z'), (2, 'b')";
    let mut swaps = vec![
        "RENAME TABLE t TO old, twin TO t",
        "DROP TABLE t; ALTER TABLE twin RENAME TO t",
        "DROP TABLE IF EXISTS missing, t; CREATE TABLE t (id int PRIMARY KEY, note text) SELECT * FROM twin",
        "ALTER TABLE t EXCHANGE PARTITION low WITH TABLE twin",
    ];
    if flavour == Flavour::MariaDb {
        swaps.push("CREATE OR REPLACE TABLE t (id int PRIMARY KEY, note text) SELECT * FROM twin");
    }
    for (server, swap) in both(flavour).into_iter().cycle().zip(swaps) {
        let mut t = Capture::new(server, &format!("{PARTITIONED}; {twin}"));
        t.sync_after(swap).assert_warning(&["new snapshot"]);
        t.assert_matches();
        t.assert_after("DELETE FROM t WHERE id = 2", &["deleted 2"]);
    }
}

fn truncate_and_a_dropped_partition_send_their_deletions(flavour: Flavour) {
    let mut t = Capture::new(recommended(flavour), PARTITIONED);
    t.assert_after("UPDATE t SET id = 11", &["deleted 1", "created 11"]);
    let from_afar = format!("USE mysql; truncate table `{}` . t; USE {0}", t.db.name());
    t.assert_after("ALTER TABLE t TRUNCATE PARTITION high", &["deleted 11"]);
    t.assert_after(
        "INSERT INTO t (id) VALUES (2), (12)",
        &["created 2", "created 12"],
    );
    t.assert_after("ALTER TABLE t DROP PARTITION high", &["deleted 12"]);
    t.assert_after(&from_afar, &["deleted 2"]);
}

fn with_full_metadata_every_alter_is_safe(flavour: Flavour) {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, a text, b text, kind enum('x','😀'))";
    let mut t = Capture::new(unusual(flavour), setup);
    let rows = rows_after(
        &mut t,
        "INSERT INTO t VALUES (1, 'a', 'b', 2); ALTER TABLE t MODIFY b text FIRST, ADD passing int AFTER id;
         INSERT INTO t (id, a, b, kind) VALUES (2, 'a', 'b', 2); ALTER TABLE t MODIFY b text AFTER a, DROP passing;
         INSERT INTO t VALUES (3, 'a', 'b', 2)",
    );
    assert_eq!(
        rows,
        json!([1, 2, 3].map(|id| json!({"id": id, "a": "a", "b": "b", "kind": "😀"})))
    );
}

fn without_metadata_columns_and_labels_may_be_added_at_the_end(flavour: Flavour) {
    let mut t = Capture::new(
        recommended(flavour),
        "CREATE TABLE t (id int PRIMARY KEY, kind enum('x'))",
    );
    t.db.execute(
        "INSERT INTO t VALUES (1, 'x'); ALTER TABLE t ADD a int; INSERT INTO t VALUES (2, 'x', 5);
         ALTER TABLE t MODIFY kind enum('x','y'); INSERT INTO t VALUES (3, 'y', 6);
         ALTER TABLE t ADD b text, CHANGE kind kind enum('x','y','z'); INSERT INTO t VALUES (4, 'z', 7, 'b')",
    );
    let output = t.follower.sync();
    let kinds: Vec<_> = output
        .records()
        .take(4)
        .map(|record| record.get("kind"))
        .collect();
    assert_eq!(kinds, ["x", "x", "y", "z"]);
    t.refresh();
    assert_eq!(
        t.follower.sync().changes(&t.stream, "id"),
        ["created 2", "created 3", "created 4"]
    );
    assert_eq!(
        t.follower.rows(&t.stream)[3],
        json!({"id": 4, "kind": "z", "a": 7, "b": "b"})
    );
}

fn a_new_type_brings_a_snapshot(flavour: Flavour) {
    for server in both(flavour) {
        let mut t = Capture::new(
            server,
            "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)",
        );
        t.db.execute(
            "INSERT INTO t VALUES (2, 2), (3, 3); DELETE FROM t WHERE id = 1; ALTER TABLE t MODIFY n varchar(9);
             INSERT INTO t VALUES (4, 'four')",
        );
        t.refresh();
        t.follower.sync().assert_warning(&["new snapshot", "new type"]);
        t.assert_matches();
    }
}

fn changes_before_and_after_a_dropped_column_arrive(flavour: Flavour) {
    for server in both(flavour) {
        let mut t = Capture::new(
            server,
            "CREATE TABLE t (gone text, id int PRIMARY KEY, note text)",
        );
        t.db.execute(
            "INSERT INTO t VALUES ('x', 1, 'a'); ALTER TABLE t DROP gone; INSERT INTO t VALUES (2, 'b')",
        );
        t.refresh();
        t.assert_sends(&["created 1", "created 2"]);
    }
}

fn a_dropped_table_holds_up_the_log_until_it_is_deselected(flavour: Flavour) {
    let mut t = Capture::unsynced(
        recommended(flavour),
        &format!("{TWO_ROWS}; CREATE TABLE other (id int)"),
    );
    t.follower.select(&[&t.stream, &t.db.stream("other")]);
    t.follower.sync();
    t.db.execute("DELETE FROM t WHERE id = 1; DROP TABLE other");
    let failed = t.follower.read();
    failed.assert_error("config_error", &["No change is read"]);
    t.follower.keep(&failed);
    t.refresh();
    t.assert_sends(&["deleted 1"]);
}

fn views_and_versioned_tables_are_refused(flavour: Flavour) {
    let db = Database::with_binlog(flavour, &format!("{TWO_ROWS}; CREATE VIEW v AS SELECT * FROM t"));
    let mut kinds = vec![("v", "view")];
    if flavour == Flavour::MariaDb {
        db.execute("CREATE TABLE history (id int PRIMARY KEY) WITH SYSTEM VERSIONING");
        kinds.push(("history", "versioned"));
    }
    let catalog = db.cdc_connector().discover();
    for (table, word) in kinds {
        assert_eq!(
            catalog.stream(&db.stream(table))["supported_sync_modes"],
            json!(["full_refresh"])
        );
        let mut stream = catalog.by_own_cursor(&db.stream("t"));
        stream.0["stream"]["name"] = table.into();
        db.cdc_connector()
            .read(&[stream], None)
            .assert_error("config_error", &[word]);
    }
    assert_eq!(
        db.cdc_connector().read_all(&db.stream("v")).integers("id"),
        [1, 2]
    );
}

fn an_alter_brings_a_snapshot_only_if_it_can_change_values(flavour: Flavour) {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n decimal(9,3), at datetime(3), kind enum('x'), note varchar(9));
                 INSERT INTO t VALUES (1, 1.234, '2024-03-05 10:20:30.123', 'x', 'a')";
    for server in both(flavour) {
        let mut t = Capture::new(server, setup);
        for alter in [
            "MODIFY n decimal(9,1)",
            "MODIFY at datetime",
            "MODIFY kind enum('X') COMMENT 'upper'",
            "DROP note, ADD note varchar(9) DEFAULT 'b'",
            "ADD next varchar(9) DEFAULT 'c'; ALTER TABLE t DROP COLUMN `Note`, RENAME COLUMN next TO note",
        ] {
            t.assert_after(&format!("ALTER TABLE t {alter}"), &["created 1"])
                .assert_warning(&["new snapshot"]);
        }
        t.assert_after(
            "ALTER TABLE t MODIFY note varchar(99), MODIFY kind enum('X','y'), ADD INDEX (n)",
            &[],
        );
    }
}

#[test]
fn times_in_mariadbs_old_format_are_refused() {
    let server = alone(Flavour::MariaDb);
    let setup =
        "SET GLOBAL mysql56_temporal_format = OFF; CREATE TABLE t (id int PRIMARY KEY, at datetime(3));
                 SET GLOBAL mysql56_temporal_format = ON";
    let t = Capture::new(&server, setup);
    t.db.execute("INSERT INTO t VALUES (1, now())");
    t.follower
        .read()
        .assert_error("config_error", &["storage format", "FORCE"]);
}

on_both!(
    an_online_migration_shifts_no_value_and_brings_a_snapshot,
    a_replaced_table_gets_a_new_snapshot,
    truncate_and_a_dropped_partition_send_their_deletions,
    with_full_metadata_every_alter_is_safe,
    without_metadata_columns_and_labels_may_be_added_at_the_end,
    a_new_type_brings_a_snapshot,
    changes_before_and_after_a_dropped_column_arrive,
    a_dropped_table_holds_up_the_log_until_it_is_deselected,
    views_and_versioned_tables_are_refused,
    an_alter_brings_a_snapshot_only_if_it_can_change_values,
);
