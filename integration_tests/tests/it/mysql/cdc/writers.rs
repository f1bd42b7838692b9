//! Writers whose own settings keep rows out of the binlog.

use integration_tests::servers::mysql::{Flavour, READER, on_both};

use super::fixtures::{Capture, TWO_ROWS, alone, both, recommended};

fn a_partial_row_counts_as_lost(flavour: Flavour) {
    for (server, image) in both(flavour).into_iter().zip(["MINIMAL", "NOBLOB"]) {
        let mut t = Capture::new(server, "CREATE TABLE t (id int PRIMARY KEY, n int, note text)");
        t.assert_after("INSERT INTO t VALUES (1, 1, 'a')", &["created 1"]);
        t.db.execute(&format!("SET binlog_row_image = {image}; UPDATE t SET n = 2"));
        t.assert_lost(&["binlog_row_image"]);
    }
}

#[test]
fn partial_json_counts_as_lost() {
    if Flavour::MySql.is_available() {
        let setup = "CREATE TABLE t (id int PRIMARY KEY, doc json);
                     INSERT INTO t VALUES (1, JSON_OBJECT('a', 1, 'b', repeat('x', 200)))";
        let mut t = Capture::new(recommended(Flavour::MySql), setup);
        t.db.execute(
            "SET binlog_row_value_options = PARTIAL_JSON; UPDATE t SET doc = JSON_SET(doc, '$.a', 2)",
        );
        t.assert_lost(&["binlog_row_value_options"]);
    }
}

fn a_logged_statement_counts_as_lost(flavour: Flavour) {
    let server = alone(flavour);
    let file = format!("{}/rows.txt", server.sandbox().dir());
    server.sandbox().write(&file, "3\tc\n");
    for statement in [
        "UPDATE t SET note = 'z'",
        "/* why */ insert into `t` values (3, 'c')",
        "REPLACE t VALUES (1, 'z')",
        &format!("LOAD DATA INFILE '{file}' INTO TABLE t"),
    ] {
        let mut t = Capture::new(&server, TWO_ROWS);
        t.db.execute(&format!("SET binlog_format = STATEMENT; {statement}"));
        t.assert_lost(&["binlog_format"]);
    }
}

fn a_logged_statement_on_another_table_without_triggers_is_no_loss(flavour: Flavour) {
    let server = alone(flavour);
    let mut t = Capture::new(
        &server,
        &format!("{TWO_ROWS}; CREATE TABLE other (id int PRIMARY KEY, note text)"),
    );
    t.db.session().execute(
        "SET binlog_format = STATEMENT; INSERT INTO other (id, note) VALUES (1, 't');
         REPLACE INTO other SELECT 1, COALESCE(LOWER(CONV(BIT_XOR(CAST(CRC32(note) AS UNSIGNED)), 10, 16)), pi())
           FROM t FORCE INDEX (`PRIMARY`) WHERE (id > 0) AND (id IN (1, 2));
         UPDATE other SET note = now() WHERE id = 1;
         SET binlog_format = ROW, binlog_row_image = MINIMAL; UPDATE other SET id = 2",
    );
    t.follower
        .read()
        .assert_error("config_error", &["GRANT TRIGGER", "other"]);
    t.assert_after(
        &format!("GRANT TRIGGER ON other TO {READER}; DELETE FROM t WHERE id = 1"),
        &["deleted 1"],
    );
}

fn a_logged_statement_that_may_reach_the_table_counts_as_lost(flavour: Flavour) {
    let server = alone(flavour);
    let setup = format!(
        "{TWO_ROWS}; CREATE TABLE other (id int); CREATE TABLE plain (id int); CREATE VIEW v AS SELECT * FROM t;
         CREATE TRIGGER spread AFTER INSERT ON other FOR EACH ROW UPDATE t SET note = 'z';
         CREATE FUNCTION f() RETURNS int DETERMINISTIC BEGIN UPDATE t SET note = 'z'; RETURN 1; END;
         GRANT TRIGGER ON * TO {READER}"
    );
    for (statement, cause) in [
        ("INSERT INTO other VALUES (1)", "has a trigger"),
        (
            "INSERT INTO other VALUES (1); DROP TRIGGER spread",
            "dropped since",
        ),
        ("UPDATE v SET note = 'z'", "is a view"),
        ("INSERT INTO plain VALUES (f())", "calls f"),
        ("DO f()", "calls"),
    ] {
        let mut t = Capture::new(&server, &setup);
        t.db.execute(&format!("SET binlog_format = STATEMENT; {statement}"));
        t.assert_lost(&["binlog_format", cause]);
    }
}

#[test]
fn mysql_shows_that_a_logged_statement_stayed_in_another_database() {
    if Flavour::MySql.is_available() {
        let server = alone(Flavour::MySql);
        let mut t = Capture::new(&server, TWO_ROWS);
        let other = server.database_with("CREATE TABLE beat (id int); SET binlog_format = STATEMENT");
        other.execute("INSERT INTO beat VALUES (1)");
        t.assert_sends(&[]);
        let spread = format!("UPDATE {} SET note = 'z'", t.stream);
        other.execute(&format!(
            "CREATE TRIGGER spread AFTER INSERT ON beat FOR EACH ROW {spread}"
        ));
        other.execute("INSERT INTO beat VALUES (2)");
        t.assert_lost(&["binlog_format", "beat"]);
    }
}

fn statements_logged_beside_rows_are_ignored(flavour: Flavour) {
    let mut t = Capture::new(recommended(flavour), TWO_ROWS);
    t.db.execute(match flavour {
        Flavour::MySql => "SET binlog_rows_query_log_events = ON",
        Flavour::MariaDb => "SET binlog_annotate_row_events = ON",
    });
    let output = t.assert_after(
        "CREATE TABLE copy AS SELECT * FROM t; CREATE TABLE twin LIKE t; CREATE VIEW v AS SELECT * FROM t;
         CREATE PROCEDURE p() DELETE FROM t WHERE id = 1; ANALYZE TABLE t; OPTIMIZE TABLE t; FLUSH TABLES t;
         CREATE INDEX i ON t (note(3)); DROP INDEX i ON t; ALTER TABLE t COMMENT 'drop table t'; CALL p()",
        &["deleted 1"],
    );
    assert_eq!(output.logs("WARN"), [""; 0]);
}

on_both!(
    a_partial_row_counts_as_lost,
    a_logged_statement_counts_as_lost,
    a_logged_statement_on_another_table_without_triggers_is_no_loss,
    a_logged_statement_that_may_reach_the_table_counts_as_lost,
    statements_logged_beside_rows_are_ignored,
);
