//! What the records of inserts, updates and deletes hold.

use integration_tests::servers::mysql::{Flavour, on_both};
use integration_tests::{Record, wait_until};
use serde_json::json;

use super::fixtures::{Capture, TWO_ROWS, both, recommended};

fn each_change_arrives_once_in_order_with_its_change_fields(flavour: Flavour) {
    for server in both(flavour) {
        let mut t = Capture::unsynced(server, TWO_ROWS);
        let snapshot = t.assert_sends(&["created 1", "created 2"]);
        let now = "SELECT date_format(utc_timestamp(), '%Y-%m-%dT%T')";
        let (before, (file, offset)) = (t.db.value::<String>(now), t.db.binlog_end());
        let output = t.assert_after(
            "INSERT INTO t VALUES (3, 'c'); UPDATE t SET note = 'z' WHERE id < 3; DELETE FROM t WHERE id = 2",
            &["created 3", "updated 1", "updated 2", "deleted 2"],
        );
        let times = before..t.db.value::<String>(now) + "Z";
        assert_eq!(output.logs("WARN"), [""; 0]);
        let records: Vec<_> = snapshot
            .records()
            .last()
            .into_iter()
            .chain(output.records())
            .collect();
        assert!(records.is_sorted_by(|earlier, later| earlier.cursor() < later.cursor()));
        for record in output.records() {
            let at = record.get("_ab_cdc_updated_at");
            assert!(
                times.contains(&at.as_str().unwrap().to_owned()),
                "{at} is not in {times:?}"
            );
            assert_eq!(
                record.get("_ab_cdc_deleted_at") == at,
                record.get("_change_type") == "deleted"
            );
            assert_eq!(record.get("_ab_cdc_log_file"), file);
            assert!(record.get("_ab_cdc_log_pos").as_u64().unwrap() >= offset);
        }
        assert_eq!(records[4].columns(), json!({"id": 2, "note": "z"}));
        t.assert_sends(&[]);
    }
}

fn a_new_key_is_a_deletion_and_a_creation(flavour: Flavour) {
    let mut t = Capture::new(recommended(flavour), TWO_ROWS);
    t.assert_after("UPDATE t SET id = 3 WHERE id = 2", &["deleted 2", "created 3"]);
    t.assert_after("UPDATE t SET id = 2 WHERE id = 1", &["deleted 1", "created 2"]);
    let shift = "UPDATE t SET id = id + 1 ORDER BY id DESC";
    t.assert_after(shift, &["deleted 3", "created 4", "deleted 2", "created 3"]);

    let setup = "CREATE TABLE t (n int, id varchar(9), PRIMARY KEY (id, n)); INSERT INTO t VALUES (1, 'a')";
    let mut t = Capture::new(recommended(flavour), setup);
    t.assert_after("UPDATE t SET id = 'A'", &[r#"deleted "a""#, r#"created "A""#]);
    t.assert_after("UPDATE t SET n = 2", &[r#"deleted "A""#, r#"created "A""#]);
}

fn replacing_upserting_and_joined_statements_leave_a_right_copy(flavour: Flavour) {
    let setup =
        format!("{TWO_ROWS}; CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1), (3)");
    let mut t = Capture::new(recommended(flavour), &setup);
    t.sync_after(
        "CREATE TRIGGER copy AFTER INSERT ON other FOR EACH ROW INSERT INTO t VALUES (NEW.id, 'trigger');
         REPLACE INTO t VALUES (1, 'r'), (3, 'r');
         INSERT INTO t VALUES (4, 'x'), (4, 'y'), (4, 'z') ON DUPLICATE KEY UPDATE note = VALUES(note);
         UPDATE t JOIN other USING (id) SET note = 'joined', other.id = other.id + 10;
         INSERT INTO other VALUES (5), (6); DELETE t, other FROM t JOIN other USING (id) WHERE id = 6",
    );
    assert_eq!(t.follower.rows(&t.stream).len(), 5);
    t.assert_matches();
}

fn a_table_without_a_key_has_its_changes_appended(flavour: Flavour) {
    let mut t = Capture::new(recommended(flavour), "CREATE TABLE t (id int)");
    let output = t
        .sync_after("INSERT INTO t VALUES (1), (1); UPDATE t SET id = 2 LIMIT 1; DELETE FROM t WHERE id = 1");
    assert_eq!(
        output.changes(&t.stream, "id"),
        ["created 1", "created 1", "updated 2", "deleted 1"]
    );
}

fn only_selected_tables_and_fields_are_sent(flavour: Flavour) {
    for server in both(flavour) {
        let (mut t, twin) = (Capture::new(server, TWO_ROWS), server.database_with(TWO_ROWS));
        t.follower.streams[0] =
            t.follower.streams[0]
                .clone()
                .select(&["id", "_ab_cdc_cursor", "_change_type"]);
        twin.execute("DELETE FROM t; ALTER TABLE t DROP note; TRUNCATE t; DROP TABLE t");
        t.db.execute(
            "CREATE TABLE T (id int); INSERT INTO T VALUES (7); DROP TABLE T; INSERT INTO t VALUES (3, 'c')",
        );
        let output = t.follower.read().success();
        let fields: Vec<_> = output.records().flat_map(|record| record.data.keys()).collect();
        assert_eq!(fields, ["_ab_cdc_cursor", "_change_type", "id"]);
        assert_eq!((output.integers("id"), output.logs("WARN")), (vec![3], vec![]));
    }
}

fn odd_names_and_other_engines_are_followed(flavour: Flavour) {
    for server in both(flavour) {
        let db = server.database_with(
            "CREATE TABLE `é ``x.y` (id int PRIMARY KEY, `a\"b é` int); CREATE TABLE plain (id int PRIMARY KEY) ENGINE MyISAM",
        );
        let mut follower = db.follower(&["é `x.y", "plain"]);
        follower.sync();
        db.execute("INSERT INTO `é ``x.y` VALUES (1, 2); INSERT INTO plain VALUES (3)");
        let records: Vec<_> = follower.sync().records().map(Record::columns).collect();
        assert_eq!(records, [json!({"id": 1, "a\"b é": 2}), json!({"id": 3})]);
        db.execute("TRUNCATE `é ``x.y`");
        assert_eq!(follower.sync().changes(&db.stream("é `x.y"), "id"), ["deleted 1"]);
    }
}

fn check_warns_that_a_cascading_foreign_key_has_its_table_compared(flavour: Flavour) {
    for (rule, is_unlogged) in [
        ("ON DELETE CASCADE", true),
        ("ON UPDATE SET NULL", true),
        ("ON DELETE RESTRICT", false),
    ] {
        let setup = format!(
            "CREATE TABLE parent (id int PRIMARY KEY);
             CREATE TABLE t (id int PRIMARY KEY, p int, FOREIGN KEY (p) REFERENCES parent (id) {rule})"
        );
        let output = Capture::unsynced(recommended(flavour), &setup)
            .follower
            .connector
            .run_with_config(&["check"]);
        assert_eq!(
            output.logs("WARN").iter().any(|log| log.contains("foreign key")),
            is_unlogged,
            "{output}"
        );
    }
}

fn end_date_stops_before_the_first_commit_at_it_and_start_date_skips_nothing(flavour: Flavour) {
    for server in both(flavour) {
        let mut t = Capture::new(server, TWO_ROWS);
        t.db.execute("INSERT INTO t VALUES (3, 'c'); SET @first = now()");
        wait_until("the next second has come", || t.db.holds("SELECT now() > @first"));
        t.db.execute("INSERT INTO t VALUES (4, 'd'); INSERT INTO t VALUES (5, 'e')");
        let second = t
            .follower
            .read()
            .records()
            .nth(1)
            .unwrap()
            .get("_ab_cdc_updated_at");
        t.configure("end_date", second);
        assert_eq!(t.follower.sync().integers("id"), [3]);
        assert_eq!(t.follower.sync().records().count(), 0);
        t.configure("end_date", "2999-01-02");
        t.configure("start_date", "2999-01-01");
        let output = t.follower.sync();
        output.assert_warning(&["start_date", "no effect"]);
        assert_eq!(output.integers("id"), [4, 5]);
    }
}

fn a_filter_is_refused(flavour: Flavour) {
    let mut t = Capture::unsynced(recommended(flavour), TWO_ROWS);
    t.configure("streams", json!([{"name": "t", "filter": "id > 1"}]));
    t.follower.read().assert_error("config_error", &["filter"]);
}

on_both!(
    each_change_arrives_once_in_order_with_its_change_fields,
    a_new_key_is_a_deletion_and_a_creation,
    replacing_upserting_and_joined_statements_leave_a_right_copy,
    a_table_without_a_key_has_its_changes_appended,
    only_selected_tables_and_fields_are_sent,
    odd_names_and_other_engines_are_followed,
    check_warns_that_a_cascading_foreign_key_has_its_table_compared,
    end_date_stops_before_the_first_commit_at_it_and_start_date_skips_nothing,
    a_filter_is_refused,
);
