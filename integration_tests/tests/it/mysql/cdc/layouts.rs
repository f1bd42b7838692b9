//! Under the default `binlog_row_metadata` a change names no columns, so their layout comes from the
//! statements.

use integration_tests::servers::mysql::{Flavour, on_both};
use serde_json::json;

use super::fixtures::{Capture, alone, recommended};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, a text, b text); INSERT INTO t VALUES (1, 'a', 'b')";

fn insert(id: u32) -> String {
    format!("INSERT INTO t (id, a, b) VALUES ({id}, 'aé', 'bé')")
}

fn changes_between_any_number_of_alters_keep_their_columns(flavour: Flavour) {
    let mut t = Capture::new(recommended(flavour), TABLE);
    let alters = [
        "ADD x int AFTER id",
        "MODIFY a text AFTER b",
        "ADD y int FIRST, ADD z varchar(9) AFTER y",
        "CHANGE x w int unsigned AFTER a, MODIFY b text CHARSET latin1 FIRST",
        "RENAME COLUMN w TO y, RENAME COLUMN y TO w",
        "DROP w, DROP COLUMN `Y`, DROP z, MODIFY b text AFTER a",
    ];
    let mut expected = Vec::new();
    for (alter, id) in alters.iter().zip(2..) {
        t.db.execute(&format!(
            "ALTER TABLE t {alter}; {}; DELETE FROM t WHERE id < {id}",
            insert(id)
        ));
        expected.extend([format!("created {id}"), format!("deleted {}", id - 1)]);
    }
    let output = t.assert_sends(&expected.iter().map(String::as_str).collect::<Vec<_>>());
    for record in output.records().filter(|record| !record.is_deletion()) {
        assert_eq!([record.get("a"), record.get("b")], ["aé", "bé"]);
    }
}

fn a_deletion_between_two_new_columns_arrives(flavour: Flavour) {
    let mut t = Capture::new(recommended(flavour), TABLE);
    t.db.execute(&format!(
        "{}; ALTER TABLE t ADD x int AFTER id; DELETE FROM t WHERE id = 1; ALTER TABLE t ADD y int AFTER id",
        insert(2)
    ));
    t.refresh();
    t.follower.sync();
    t.assert_matches();
}

fn a_deletion_between_two_online_migrations_arrives(flavour: Flavour) {
    let mut t = Capture::new(recommended(flavour), TABLE);
    let swap = "INSERT INTO ghost (id, a, b) SELECT id, a, b FROM t; RENAME TABLE t TO old, ghost TO t; DROP TABLE old";
    t.sync_after(&format!(
        "CREATE TABLE ghost LIKE t; ALTER TABLE ghost ADD x int FIRST; {swap}; {}; DELETE FROM t WHERE id = 1;
         CREATE TABLE ghost (b text, a text, id int NOT NULL, y int, PRIMARY KEY (id)); {swap}; {};
         DELETE FROM t WHERE id = 2; ALTER TABLE t DROP y",
        insert(2),
        insert(3)
    ));
    t.assert_matches();
}

fn a_deletion_is_a_loss_only_if_its_layout_cannot_be_worked_out(flavour: Flavour) {
    for (change, alter, is_lost) in [
        (
            "DELETE FROM t",
            "MODIFY a mediumtext, ADD y int FIRST, RENAME COLUMN x TO z",
            false,
        ),
        (&*insert(2), "DROP x", false),
        ("DELETE FROM t", "DROP x", true),
    ] {
        let twin =
            "CREATE TABLE twin (x int, id int PRIMARY KEY, a text, b text); INSERT INTO twin (id) VALUES (1)";
        let mut t = Capture::new(recommended(flavour), &format!("{TABLE}; {twin}"));
        t.db.execute(&format!(
            "RENAME TABLE t TO old, twin TO t; {change}; ALTER TABLE t {alter}"
        ));
        if is_lost {
            t.follower
                .read()
                .assert_error("config_error", &["cannot be read", "binlog_row_metadata"]);
        } else {
            t.follower.sync();
            t.assert_matches();
        }
    }
}

fn labels_that_are_swapped_and_restored_keep_their_text(flavour: Flavour) {
    let mut t = Capture::new(
        recommended(flavour),
        "CREATE TABLE t (id int PRIMARY KEY, kind enum('x','y'))",
    );
    t.assert_after(
        "ALTER TABLE t MODIFY kind enum('y','x'); INSERT INTO t VALUES (1, 'x');
         ALTER TABLE t MODIFY kind enum('x','y')",
        &["created 1"],
    );
}

fn a_label_that_the_catalog_shows_wrongly_is_looked_up(flavour: Flavour) {
    let setup = "CREATE TABLE t (id int, mood enum('😀 a','😁 b'), tags set('x','😀','why?'), PRIMARY KEY (id, mood))";
    let mut t = Capture::new(recommended(flavour), setup);
    t.sync_after("INSERT INTO t VALUES (1, 1, 0), (2, 2, 7), (3, 2, 2)");
    t.assert_after("DELETE FROM t WHERE id = 3", &["deleted 3"]);
    assert_eq!(
        t.follower.rows(&t.stream)[1],
        json!({"id": 2, "mood": "😁 b", "tags": "x,😀,why?"})
    );
    t.db.execute("DELETE FROM t WHERE id = 2");
    match flavour {
        Flavour::MySql => t
            .follower
            .read()
            .assert_error("config_error", &["label", "binlog_row_metadata"]),
        Flavour::MariaDb => {
            t.assert_sends(&["deleted 2"]);
        }
    }
}

fn statements_are_read_as_their_session_wrote_them(flavour: Flavour) {
    let prepared = |charset: &str, sql: &str| {
        format!(
            "SET @sql = CONVERT('{sql}' USING {charset}); SET NAMES {charset}; PREPARE s FROM @sql; EXECUTE s"
        )
    };
    for alter in [
        r"SET sql_mode = 'NO_BACKSLASH_ESCAPES'; ALTER TABLE t ADD root varchar(20) DEFAULT 'D:\', DROP légacy",
        r#"SET sql_mode = 'ANSI_QUOTES'; ALTER TABLE "t" ADD "root\" text, DROP "légacy""#,
        "ALTER TABLE t /*!99999 DROP a, */ /*!40000 DROP légacy, */ ADD root text",
        &prepared("latin1", "ALTER TABLE t ADD root text, DROP légacy"),
        // The last byte of this character is that of a backslash.
        &prepared(
            "sjis",
            "ALTER TABLE t ADD root text COMMENT ''表'', MODIFY a text FIRST",
        ),
    ] {
        let mut t = Capture::unsynced(
            recommended(flavour),
            "CREATE TABLE t (id int PRIMARY KEY, légacy text, a text, b text)",
        );
        t.follower.streams[0] =
            t.follower.streams[0]
                .clone()
                .select(&["id", "a", "b", "_ab_cdc_cursor", "_ab_cdc_deleted_at"]);
        t.follower.sync();
        t.db.execute("INSERT INTO t VALUES (1, 'old', 'aé', 'bé')");
        t.db.session().execute(alter);
        let output = t.sync_after(&format!("{}; ALTER TABLE t MODIFY b text FIRST", insert(2)));
        let rows: Vec<_> = output.records().map(|record| record.columns()).collect();
        assert_eq!(
            rows,
            [1, 2].map(|id| json!({"id": id, "a": "aé", "b": "bé"})),
            "{alter}"
        );
    }
}

fn a_table_is_recognised_in_any_client_character_set(flavour: Flavour) {
    let db = recommended(flavour)
        .database_with("CREATE TABLE é (id int PRIMARY KEY, n decimal(9,2)); INSERT INTO é VALUES (1, 1.25)");
    let mut follower = db.follower(&["é"]);
    follower.sync();
    for statements in [
        [
            "ALTER TABLE é MODIFY n decimal(9,1)",
            "ALTER TABLE é MODIFY n decimal(9,2)",
        ],
        [
            "DROP TABLE é",
            "CREATE TABLE IF NOT EXISTS é (id int PRIMARY KEY, n decimal(9,2)) SELECT 1 id, 7 n",
        ],
    ] {
        for sql in statements {
            db.session().execute(&format!(
                "SET @sql = '{sql}'; SET NAMES latin1; PREPARE s FROM @sql; EXECUTE s"
            ));
        }
        follower.sync().assert_warning(&["snapshot"]);
        follower.assert_matches_table(&db.stream("é"));
    }
}

fn an_alter_that_was_not_logged_shifts_no_value(flavour: Flavour) {
    let mut t = Capture::new(recommended(flavour), TABLE);
    let unlogged = |alter| format!("SET sql_log_bin = 0; ALTER TABLE t {alter}; SET sql_log_bin = 1");
    let output = t.sync_after(&format!(
        "{}; {}; {}",
        insert(2),
        unlogged("ADD x text AFTER id"),
        insert(3)
    ));
    assert_eq!(output.changes(&t.stream, "a"), [r#"created "aé""#; 2]);
    t.db.execute(&format!("DELETE FROM t; {}", unlogged("MODIFY a text AFTER b")));
    t.follower
        .read()
        .assert_error("config_error", &["cannot be read"]);
}

fn a_start_position_before_an_alter_shifts_no_value(flavour: Flavour) {
    let mut t = Capture::unsynced(recommended(flavour), TABLE);
    let (file, offset) = t.db.binlog_end();
    t.set("snapshot", "never");
    t.set("start_position", format!("{file}:{offset}"));
    let output = t.sync_after(&format!(
        "{}; ALTER TABLE t ADD x text AFTER id; {}",
        insert(2),
        insert(3)
    ));
    assert_eq!(output.changes(&t.stream, "a"), [r#"created "aé""#; 2]);
}

#[test]
fn an_alter_that_mariadb_logs_in_two_phases_counts_once() {
    let server = alone(Flavour::MariaDb);
    let mut t = Capture::new(&server, TABLE);
    t.db.execute(&format!(
        "SET binlog_alter_two_phase = ON; ALTER TABLE t ADD x int FIRST; {}",
        insert(2)
    ));
    assert!(t.db.try_rows("ALTER TABLE t DROP a, MODIFY b int").is_err());
    t.assert_after(
        &format!("{}; ALTER TABLE t DROP x", insert(3)),
        &["created 2", "created 3"],
    );
}

on_both!(
    changes_between_any_number_of_alters_keep_their_columns,
    a_deletion_between_two_new_columns_arrives,
    a_deletion_between_two_online_migrations_arrives,
    a_deletion_is_a_loss_only_if_its_layout_cannot_be_worked_out,
    labels_that_are_swapped_and_restored_keep_their_text,
    a_label_that_the_catalog_shows_wrongly_is_looked_up,
    statements_are_read_as_their_session_wrote_them,
    a_table_is_recognised_in_any_client_character_set,
    an_alter_that_was_not_logged_shifts_no_value,
    a_start_position_before_an_alter_shifts_no_value,
);
