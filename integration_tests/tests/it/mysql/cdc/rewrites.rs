//! Cases in which the destination could go wrong with no row event in the binlog to show it.

use integration_tests::on_both;
use integration_tests::servers::mysql::Flavour;

use super::fixtures::{Capture, TWO_ROWS, alone, both, recommended, unusual};

on_both!(
    an_alter_that_gives_a_column_other_values_causes_a_snapshot,
    harmless_alters_send_no_row_again,
    a_new_column_resends_only_the_rows_that_have_a_value,
    a_merge_table_offers_only_full_refresh,
    a_snapshot_after_a_reset_outranks_records_that_no_state_followed,
    a_savepoint_named_with_and_without_accents_sends_no_undone_row,
);

fn an_alter_that_gives_a_column_other_values_causes_a_snapshot(flavour: Flavour) {
    let mut t = Capture::new(
        recommended(flavour),
        "CREATE TABLE t (id int PRIMARY KEY, n decimal(9,3), note varchar(9), v int, g int AS (id * 2) STORED,
           serial int, zero int NOT NULL, padded varchar(9), fine double, at timestamp NULL, KEY (serial), KEY (zero));
         INSERT INTO t (id, n, note, zero, padded, fine) VALUES (1, 1.111, 'abcdefg😀', 0, 'a ', 1.111)",
    );
    for sql in [
        "ALTER TABLE t MODIFY g int AS (id * 3) STORED",
        "ALTER TABLE t MODIFY n decimal(9,1); ALTER TABLE t MODIFY n decimal(9,3)",
        "ALTER TABLE t MODIFY serial int NOT NULL AUTO_INCREMENT",
        "ALTER TABLE t MODIFY serial int NOT NULL, MODIFY zero int NOT NULL AUTO_INCREMENT;
         ALTER TABLE t MODIFY serial int NOT NULL AUTO_INCREMENT, MODIFY zero int NOT NULL",
        "ALTER TABLE t MODIFY padded char(9); ALTER TABLE t MODIFY padded varchar(9)",
        "ALTER TABLE t MODIFY fine float; ALTER TABLE t MODIFY fine double",
        "SET sql_mode = ''; ALTER TABLE t CONVERT TO CHARSET latin1; ALTER TABLE t CONVERT TO CHARSET utf8mb4",
        "ALTER TABLE t MODIFY note varchar(3); ALTER TABLE t MODIFY note varchar(9)",
        "ALTER TABLE t MODIFY v int NOT NULL",
        "ALTER TABLE t MODIFY at timestamp NOT NULL; ALTER TABLE t MODIFY at timestamp NULL",
    ] {
        t.assert_after(sql, &["created 1"])
            .assert_warning(&["new snapshot"]);
    }
}

fn harmless_alters_send_no_row_again(flavour: Flavour) {
    let setup = "CREATE TABLE t (id int PRIMARY KEY AUTO_INCREMENT, n decimal(9,2), count int NOT NULL, note varchar(9) NOT NULL,
                   kind enum('x'), at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP, price double(9,2))
                 PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (100))";
    let insert = "INSERT INTO t (n, count, note, kind, price) VALUES (1.25, 1, 'é', 'x', 1.14)";
    for (server, sql_mode) in both(flavour).into_iter().zip(["''", "DEFAULT"]) {
        let mut t = Capture::new(server, setup);
        t.assert_after(&format!("SET sql_mode = {sql_mode}; {insert}"), &["created 1"]);
        let alters = [
            "COMMENT 'drop n', CONVERT TO CHARACTER SET utf8mb4",
            "ADD middle varchar(9) AFTER id",
            "MODIFY id bigint NOT NULL AUTO_INCREMENT",
            "MODIFY n decimal(12,2), MODIFY count bigint NOT NULL, MODIFY price double(9,2) DEFAULT 1",
            "MODIFY note varchar(300) NOT NULL DEFAULT 'd'",
            "CHANGE note note text NOT NULL",
            "MODIFY kind enum('x','y'), ADD INDEX (n), ADD front int FIRST",
            "MODIFY at timestamp NOT NULL DEFAULT '2020-01-01' COMMENT 'when', ALTER count SET DEFAULT 3",
            "ADD PARTITION (PARTITION high VALUES LESS THAN (200))",
            "FORCE; OPTIMIZE TABLE t",
        ];
        for alter in alters {
            t.db.execute(&format!("ALTER TABLE t {alter}; {insert}"));
        }
        let expected: Vec<_> = (2..=alters.len() + 1).map(|id| format!("created {id}")).collect();
        let output = t.follower.sync();
        assert_eq!(output.changes(&t.stream, "id"), expected, "{output}");
        t.db.execute("ALTER TABLE t DROP middle, DROP front");
        t.assert_sends(&[]);
    }
}

fn a_new_column_resends_only_the_rows_that_have_a_value(flavour: Flavour) {
    for server in both(flavour) {
        let mut t = Capture::new(server, TWO_ROWS);
        t.db.execute("INSERT INTO t VALUES (3, 'c'); ALTER TABLE t ADD middle int AFTER id");
        t.refresh();
        assert_eq!(t.follower.sync().changes(&t.stream, "id"), ["created 3"]);
        t.db.execute("INSERT INTO t (id) VALUES (4); ALTER TABLE t ADD filled int DEFAULT 7 FIRST");
        t.refresh();
        t.follower.sync();
        t.assert_matches();
    }
}

fn a_merge_table_offers_only_full_refresh(flavour: Flavour) {
    let t = Capture::unsynced(
        recommended(flavour),
        "CREATE TABLE part (id int PRIMARY KEY) ENGINE = MyISAM;
         CREATE TABLE t (id int PRIMARY KEY) ENGINE = MERGE UNION = (part)",
    );
    t.follower
        .read()
        .assert_error("config_error", &["engine", "full refresh"]);
}

fn a_snapshot_after_a_reset_outranks_records_that_no_state_followed(flavour: Flavour) {
    let server = alone(flavour);
    let mut t = Capture::new(&server, TWO_ROWS);
    let state = t.follower.state.clone();
    t.assert_after("UPDATE t SET note = 'unsaved' WHERE id = 1", &["updated 1"]);
    t.follower.state = state;
    super::positions::reset(&t.db);
    t.db.execute("UPDATE t SET note = 'kept' WHERE id = 1");
    t.assert_lost(&["reset"]);
}

fn a_savepoint_named_with_and_without_accents_sends_no_undone_row(flavour: Flavour) {
    let mut t = Capture::new(
        unusual(flavour),
        &format!("{TWO_ROWS}; CREATE TABLE plain (id int) ENGINE MyISAM"),
    );
    // The MyISAM write cannot be rolled back, which makes the server log the rolled-back row too.
    t.db.execute(
        "BEGIN; INSERT INTO t (id) VALUES (3); SAVEPOINT é; INSERT INTO t (id) VALUES (4);
         INSERT INTO plain VALUES (1); ROLLBACK TO e; COMMIT",
    );
    match flavour {
        Flavour::MySql => {
            t.assert_sends(&["created 3"]);
        }
        Flavour::MariaDb => t.assert_lost(&["savepoint"]),
    }
}

#[test]
fn the_hidden_hash_of_a_long_key_is_not_taken_for_a_new_column() {
    let mut t = Capture::new(
        recommended(Flavour::MariaDb),
        "CREATE TABLE t (id int PRIMARY KEY, note text, UNIQUE (note) USING HASH); INSERT INTO t VALUES (1, 'a')",
    );
    let output = t.sync_after("UPDATE t SET note = 'b'; ALTER TABLE t ADD added datetime");
    assert_eq!(output.changes(&t.stream, "note"), [r#"updated "b""#]);
}

#[test]
fn a_start_position_may_lie_after_a_transactions_gtid() {
    if Flavour::MySql.is_available() {
        let server = alone(Flavour::MySql);
        let mut t = Capture::unsynced(&server, TWO_ROWS);
        t.db.execute("FLUSH BINARY LOGS; INSERT INTO t (id) VALUES (3)");
        let (file, _) = t.db.binlog_end();
        let events = t.db.rows(&format!("SHOW BINLOG EVENTS IN '{file}'"));
        let begin = events
            .iter()
            .find(|event| event[5].as_deref() == Some("BEGIN"))
            .unwrap();
        t.set("snapshot", "never");
        t.set("start_position", format!("{file}:{}", begin[1].as_ref().unwrap()));
        assert_eq!(t.follower.sync().changes(&t.stream, "id"), ["created 3"]);
    }
}
