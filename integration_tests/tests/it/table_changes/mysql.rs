//! MySQL and MariaDB tables that are altered, swapped or reloaded between syncs or during one.

use integration_tests::servers::mysql::{Database, Flavour, READER, Server, on_both, series};

use super::{Destination, Mode, ROWS, Sends};

on_both!(
    harmless_changes_send_nothing,
    values_that_change_with_no_write_arrive,
    a_reloaded_or_swapped_table_is_read_again,
    an_exchanged_partition_is_read,
    a_view_with_a_new_query_is_read_again,
    a_column_that_may_no_longer_be_read_fails_the_stream,
    a_key_that_is_no_longer_unique_fails_the_stream,
    a_collation_that_changes_during_a_read_loses_no_row,
    an_overwrite_of_a_table_that_is_reloaded_during_the_read_fails,
);

const MODES: [Mode; 3] = [Mode::Cursor("at"), Mode::Cursor("id"), Mode::Cdc];
const COLUMNS: &str =
    "id int PRIMARY KEY, at datetime, v int, s varchar(20), n decimal(8,2), mood enum('a', 'b')";

/// Rows with ids from `first` on, and with `v` to tell one load from another.
fn fill(table: &str, first: i64, count: usize, v: i32) -> String {
    format!(
        "INSERT INTO {table} (id, at, v, s, n, mood)
         SELECT n + {first} - 1, TIMESTAMP'2020-01-01 00:00:00' + INTERVAL n HOUR, n + {v}, CONCAT('s', n), n, 'a' FROM {};",
        series(count as u64)
    )
}

fn plain_table() -> String {
    format!("CREATE TABLE t ({COLUMNS}); {}", fill("t", 1, ROWS, 0))
}

fn destination(db: &Database, mode: Mode) -> Destination {
    let connector = if mode == Mode::Cdc {
        db.cdc_connector()
    } else {
        db.connector()
    };
    Destination::synced(connector, &format!("{}.t", db.name()), mode)
}

/// Makes each change in turn, with syncs between them.
fn assert_follows(flavour: Flavour, setup: &str, modes: &[Mode], changes: &[(&str, Sends)]) {
    // A bookmark waits for the transactions of the whole server, so no other test may share it.
    let server = Server::binlog_builder(flavour).start();
    for mode in modes {
        let db = server.database_with(setup);
        let mut destination = destination(&db, *mode);
        for (change, sends) in changes {
            db.execute(change);
            destination.assert_follows(change, *sends);
        }
    }
}

fn harmless_changes_send_nothing(flavour: Flavour) {
    let changes = [
        "ALTER TABLE t ADD blank int FIRST",
        "ALTER TABLE t MODIFY s text, MODIFY n decimal(12,2), MODIFY v bigint",
        "ALTER TABLE t MODIFY id bigint, MODIFY at datetime(6)",
        "ALTER TABLE t ADD INDEX (v), MODIFY mood enum('a', 'b', 'c')",
        "DO SLEEP(1); OPTIMIZE TABLE t",
    ];
    assert_follows(
        flavour,
        &plain_table(),
        &MODES,
        &changes.map(|change| (change, Sends::Nothing)),
    );
}

fn values_that_change_with_no_write_arrive(flavour: Flavour) {
    let changes = [
        ("ALTER TABLE t ADD c int NOT NULL DEFAULT 7", Sends::AtMost(ROWS)),
        (
            "ALTER TABLE t ADD few int; UPDATE t SET few = 1 WHERE id BETWEEN 501 AND 505",
            Sends::AtMost(10),
        ),
        (
            "ALTER TABLE t MODIFY few int NOT NULL AUTO_INCREMENT, ADD INDEX (few)",
            Sends::Any,
        ),
        ("ALTER TABLE t MODIFY n decimal(8,0)", Sends::Any),
        ("ALTER TABLE t ADD g int AS (v + 1)", Sends::Any),
        ("ALTER TABLE t MODIFY g int AS (v + 2)", Sends::Any),
        ("ALTER TABLE t DROP c; ALTER TABLE t ADD c int", Sends::Any),
    ];
    assert_follows(flavour, &plain_table(), &MODES, &changes);
}

fn a_reloaded_or_swapped_table_is_read_again(flavour: Flavour) {
    let changes = [
        format!("TRUNCATE t; {}", fill("t", 1, 1200, 1)),
        format!("DELETE FROM t; {}", fill("t", -2000, 1200, 2)),
        format!("CREATE TABLE u LIKE t; {} RENAME TABLE t TO gone, u TO t", fill("u", 1, 900, 3)),
// The rows with the lowest and highest keys stay the same, so only a sample of the others shows the swap.
        "DO SLEEP(1); CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t; UPDATE u SET v = 0 WHERE id BETWEEN 20 AND 880;
         DROP TABLE t; RENAME TABLE u TO t".to_owned(),
        format!("DROP TABLE t; {}", plain_table()),
        format!("TRUNCATE t; {}", fill("t", 1, 50, 4)),
    ];
    let changes: Vec<_> = changes
        .iter()
        .map(|change| (change.as_str(), Sends::Any))
        .collect();
    assert_follows(flavour, &plain_table(), &MODES, &changes);
}

fn an_exchanged_partition_is_read(flavour: Flavour) {
    let setup = format!(
        "CREATE TABLE t ({COLUMNS}) PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (301),
           PARTITION middle VALUES LESS THAN (601), PARTITION high VALUES LESS THAN (2000)); {}",
        fill("t", 1, ROWS, 0)
    );
    let exchange = format!(
        "CREATE TABLE u ({COLUMNS}); {} ALTER TABLE t EXCHANGE PARTITION middle WITH TABLE u",
        fill("u", 301, 300, 9)
    );
    let changes = [
        (
            "ALTER TABLE t ADD PARTITION (PARTITION later VALUES LESS THAN (3000))",
            Sends::Nothing,
        ),
        ("OPTIMIZE TABLE t", Sends::Nothing),
        (&exchange, Sends::AtMost(300)),
        ("ALTER TABLE t TRUNCATE PARTITION low", Sends::Nothing),
        (
            &format!(
                "TRUNCATE u; {} ALTER TABLE t ADD PARTITION (PARTITION loaded VALUES LESS THAN (4000));
                 ALTER TABLE t EXCHANGE PARTITION loaded WITH TABLE u",
                fill("u", 3001, 3, 0)
            ),
            Sends::AtMost(3),
        ),
        (
            &format!(
                "{} ALTER TABLE t EXCHANGE PARTITION later WITH TABLE u; OPTIMIZE TABLE t",
                fill("u", 2001, 3, 0)
            ),
            Sends::Any,
        ),
    ];
    assert_follows(flavour, &setup, &MODES[..1], &changes);
}

fn a_key_that_is_no_longer_unique_fails_the_stream(flavour: Flavour) {
    for mode in [Mode::Cursor("at"), Mode::Cdc] {
        let db = Database::with_binlog(flavour, &plain_table());
        let destination = destination(&db, mode);
        let old_catalog = destination.stream();
        db.execute(&format!(
            "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, v); {}",
            fill("t", 1, 2, 5)
        ));
        destination
            .read(old_catalog)
            .assert_error("config_error", &["key", "(id)"]);
    }
}

fn a_collation_that_changes_during_a_read_loses_no_row(flavour: Flavour) {
    let db = Database::new(
        flavour,
        &format!(
            "CREATE TABLE t (id varchar(10) COLLATE utf8mb4_bin PRIMARY KEY, at date);
             INSERT INTO t SELECT CONCAT(IF(n % 2, 'a', 'B'), n), DATE'2020-01-01' + INTERVAL n % 300 DAY FROM {}",
            series(200_000)
        ),
    );
    let mut destination = Destination::new(db.connector(), &format!("{}.t", db.name()), Mode::Cursor("at"));
    let mut running = destination.connector.spawn_read(&[destination.stream()], None);
    running.read_to_checkpoint(1);
    db.execute("ALTER TABLE t MODIFY id varchar(10) COLLATE utf8mb4_general_ci");
    destination.keep(&running.finish().success());
    assert_eq!(destination.rows.len(), 200_000);
}

fn an_overwrite_of_a_table_that_is_reloaded_during_the_read_fails(flavour: Flavour) {
    let db = Database::new(
        flavour,
        &format!(
            "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT n FROM {}",
            series(200_000)
        ),
    );
    let connector = db.connector();
    let mut running = connector.spawn_read(
        &[connector.discover().full_refresh(&format!("{}.t", db.name()))],
        None,
    );
    running.read_to_checkpoint(1);
    db.execute("TRUNCATE t; INSERT INTO t VALUES (1000000)");
    running
        .finish()
        .assert_error("transient_error", &["overwrite", "reloaded"]);
}

fn a_view_with_a_new_query_is_read_again(flavour: Flavour) {
    let db = Database::new(
        flavour,
        &format!(
            "{} RENAME TABLE t TO base; CREATE VIEW t AS SELECT id, at, v FROM base",
            plain_table()
        ),
    );
    let mut destination = destination(&db, Mode::Cursor("at"));
    db.execute("CREATE OR REPLACE VIEW t AS SELECT id, at, v + 1 AS v FROM base");
    destination.assert_follows("a new query that is hidden", Sends::Any);
    db.execute(&format!("GRANT SHOW VIEW ON t TO {READER}"));
    destination.sync();
    db.execute("CREATE OR REPLACE VIEW t AS SELECT id, at, IF(id = 500, 0, v + 1) AS v FROM base");
    destination.assert_follows("a new query that is shown", Sends::Any);
}

fn a_column_that_may_no_longer_be_read_fails_the_stream(flavour: Flavour) {
    let db = Database::new(flavour, &plain_table());
    let user = db.user();
    db.execute(&format!("GRANT SELECT (id, v) ON t TO {user}"));
    let connector = db.connector().with("username", user.as_str());
    let streams = [connector.discover().full_refresh(&format!("{}.t", db.name()))];
    db.execute(&format!("REVOKE SELECT (v) ON t FROM {user}"));
    connector
        .read(&streams, None)
        .assert_error("config_error", &["permission denied", "`v`"]);
}
