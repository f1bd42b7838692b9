//! Only what commits is sent, when it commits.

use integration_tests::servers::mysql::{Flavour, on_both, series};
use integration_tests::{unique_name, wait_until};

use super::fixtures::{Capture, TWO_ROWS, alone, both, recommended, unusual};

fn a_transaction_that_wrote_early_and_committed_late_is_sent_last(flavour: Flavour) {
    let mut t = Capture::new(recommended(flavour), TWO_ROWS);
    let slow = t.db.session();
    slow.execute("BEGIN; INSERT INTO t VALUES (3, 'a'); UPDATE t SET note = 'b' WHERE id = 3");
    t.assert_after("INSERT INTO t VALUES (4, 'd')", &["created 4"]);
    slow.execute("DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (3, 'c'); COMMIT");
    t.assert_sends(&["created 3", "updated 3", "deleted 3", "created 3"]);
}

/// A write that cannot be rolled back makes the server log the rolled-back rows too, followed by `ROLLBACK
/// TO`.
fn rows_undone_by_a_savepoint_are_not_sent(flavour: Flavour) {
    for (server, irreversible) in [
        (recommended(flavour), "DO 0"),
        (recommended(flavour), "CREATE TEMPORARY TABLE scratch (id int)"),
        (unusual(flavour), "INSERT INTO plain VALUES (1)"),
    ] {
        let mut t = Capture::new(
            server,
            &format!("{TWO_ROWS}; CREATE TABLE plain (id int) ENGINE MyISAM"),
        );
        let sql = format!(
            "BEGIN; INSERT INTO t VALUES (3, 'c'); SAVEPOINT `o``Uter`; INSERT INTO t VALUES (4, 'undone');
             SAVEPOINT s; DELETE FROM t; {irreversible}; ROLLBACK TO s; ROLLBACK TO SAVEPOINT `O``uter`;
             INSERT INTO t VALUES (5, 'e'); SAVEPOINT s; UPDATE t SET note = 'undone'; ROLLBACK TO s; COMMIT"
        );
        t.assert_after(&sql, &["created 3", "created 5"]);
        t.db.reconnect();
        t.assert_after(&format!("BEGIN; DELETE FROM t; {irreversible}; ROLLBACK"), &[]);
    }
}

fn xa_is_sent_when_it_commits(flavour: Flavour) {
    for server in both(flavour) {
        let mut t = Capture::new(server, TWO_ROWS);
        let (writer, xid) = (t.db.session(), format!("'{}', X'00ff', 7", unique_name("x")));
        let start = |id| format!("XA START {xid}; INSERT INTO t VALUES ({id}, 'x'); XA END {xid}");
        writer.execute(&format!("{}; XA COMMIT {xid} ONE PHASE", start(3)));
        writer.execute(&format!("{}; XA PREPARE {xid}; XA ROLLBACK {xid}", start(4)));
        writer.execute(&format!("{}; XA PREPARE {xid}; XA COMMIT {xid}", start(5)));
        writer.execute(&format!(
            "XA START {xid}; SELECT * FROM t; XA END {xid}; XA PREPARE {xid}"
        ));
        // MariaDB has already rolled it back, as it wrote nothing.
        let _ = writer.try_rows(&format!("XA COMMIT {xid}"));
        writer.execute(&format!("{}; XA PREPARE {xid}", start(6)));
        t.assert_after(
            "INSERT INTO t VALUES (7, 'g')",
            &["created 3", "created 5", "created 7"],
        );
        t.assert_sends(&[]);
        writer.execute(&format!("XA COMMIT {xid}; {}; XA PREPARE {xid}", start(8)));
        t.assert_after(
            "UPDATE t SET note = 'later' WHERE id = 6",
            &["created 6", "updated 6"],
        );
        writer.execute(&format!("XA ROLLBACK {xid}"));
        t.assert_sends(&[]);
    }
}

fn xa_prepared_before_the_snapshot_is_found_in_an_older_file(flavour: Flavour) {
    let server = alone(flavour);
    let mut t = Capture::unsynced(&server, TWO_ROWS);
    let writer = t.db.session();
    let prepare = |id| format!("XA START 'x'; INSERT INTO t VALUES ({id}, 'x'); XA END 'x'; XA PREPARE 'x'");
    writer.execute(&format!("{}; XA COMMIT 'x'; {}", prepare(3), prepare(4)));
    t.assert_after(
        "FLUSH BINARY LOGS; FLUSH BINARY LOGS",
        &["created 1", "created 2", "created 3"],
    );
    writer.execute("XA COMMIT 'x'");
    t.assert_sends(&["created 4"]);

    writer.execute(&prepare(5));
    t.assert_after("FLUSH BINARY LOGS", &[]);
    super::positions::purge(&t.db);
    writer.execute("XA COMMIT 'x'");
    t.assert_lost(&["XA"]);
}

/// After a crash, MariaDB can find a transaction still prepared although its end is in the binlog. An unlogged
/// PREPARE stands in for the crash.
#[test]
fn xa_that_a_crash_has_left_prepared_is_sent_when_it_commits_again() {
    let server = alone(Flavour::MariaDb);
    let mut t = Capture::new(&server, TWO_ROWS);
    let prepare =
        |note| format!("XA START 'x'; UPDATE t SET note = '{note}' WHERE id = 1; XA END 'x'; XA PREPARE 'x'");
    let writer = t.db.session();
    // An earlier transaction with the same id is still open at the end of its file.
    writer.execute(&prepare("earlier"));
    t.db.execute("FLUSH BINARY LOGS");
    writer.execute(&format!("XA COMMIT 'x'; {}; XA ROLLBACK 'x'", prepare("latest")));
    writer.execute(&format!("SET sql_log_bin = 0; {}", prepare("latest")));
    server.restart();
    t.db.reconnect();
    let output = t.sync_after("XA COMMIT 'x'");
    let notes: Vec<_> = output.records().map(|record| record.raw("note")).collect();
    assert_eq!(notes, [r#""earlier""#, r#""latest""#]);

    // Without a restart, a second end belongs to a transaction whose rows are not in the binlog.
    t.assert_after(
        &format!("{}; XA COMMIT 'x'; FLUSH BINARY LOGS", prepare("logged")),
        &["updated 1"],
    );
    let writer = t.db.session();
    writer.execute(&format!("SET sql_log_bin = 0; {}", prepare("unlogged")));
    drop(writer);
    wait_until("the transaction can be committed", || {
        t.db.try_rows("XA COMMIT 'x'").is_ok()
    });
    t.assert_lost(&["without being logged"]);
}

fn a_transaction_past_8_mb_is_sent_once_without_its_undone_rows(flavour: Flavour) {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, note text); CREATE TABLE plain (id int) ENGINE MyISAM";
    let mut t = Capture::new(unusual(flavour), setup);
    let insert = |first| {
        format!(
            "INSERT INTO t SELECT {first} + n, repeat('x', 9000) FROM {} ORDER BY n",
            series(1_000)
        )
    };
    let xid = unique_name("x");
    let output = t.sync_after(&format!(
        "INSERT INTO t VALUES (0, 'before');
         BEGIN; {}; SAVEPOINT s; DELETE FROM t WHERE id < 9; INSERT INTO plain VALUES (1); ROLLBACK TO s;
         INSERT INTO t VALUES (1001, 'last'); COMMIT;
         XA START '{xid}'; {}; XA END '{xid}'; XA PREPARE '{xid}'; XA COMMIT '{xid}';
         INSERT INTO t VALUES (2002, 'after')",
        insert(0),
        insert(1_001)
    ));
    let expected: Vec<_> = (0..=2_002).map(|id| format!("created {id}")).collect();
    assert!(output.changes(&t.stream, "id") == expected, "{output}");
    assert!(
        output
            .records()
            .map(|record| record.cursor())
            .is_sorted_by(|earlier, later| earlier < later)
    );
    t.assert_sends(&[]);
}

fn a_large_transaction_takes_little_memory_and_starts_again_if_its_dump_is_killed(flavour: Flavour) {
    let server = alone(flavour);
    let mut t = Capture::new(&server, "CREATE TABLE t (id int PRIMARY KEY, note text)");
    t.db.execute(&format!(
        "INSERT INTO t SELECT n, repeat('x', 8000) FROM {}",
        series(10_000)
    ));
    let mut running = t.follower.spawn();
    running.read_records(9_000);
    assert!(
        running.peak_memory() < 64 << 20,
        "{} bytes",
        running.peak_memory()
    );
    assert_eq!(running.finish().success().records().count(), 10_000);

    let mut running = t.follower.spawn();
    running.read_records(1);
    for id in
        t.db.column::<u64>("SELECT ID FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'")
    {
        // A dump that has sent everything may have ended by now.
        let _ = t.db.try_rows(&format!("KILL {id}"));
    }
    let broken = running.finish();
    broken.assert_error("transient_error", &[]);
    t.follower.keep(&broken);
    assert_eq!(t.follower.sync().records().count(), 10_000);
}

fn compressed_events_are_read(flavour: Flavour) {
    let server = alone(flavour);
    let mut t = Capture::new(&server, TWO_ROWS);
    t.db.execute(match flavour {
        Flavour::MySql => "SET binlog_transaction_compression = ON",
        Flavour::MariaDb => "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10",
    });
    t.assert_after(
        "BEGIN; INSERT INTO t VALUES (3, repeat('x', 1000)); UPDATE t SET note = repeat('y', 1000) WHERE id > 1;
         COMMIT; XA START 'x'; DELETE FROM t WHERE id = 3; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'",
        &["created 3", "updated 2", "updated 3", "deleted 3"],
    );
    let output = t.sync_after(&format!(
        "INSERT INTO t SELECT n + 2, repeat('z', 9000) FROM {}",
        series(1_000)
    ));
    assert_eq!(output.integers("id"), (3..1_003).collect::<Vec<_>>());
    let events =
        t.db.rows(&format!("SHOW BINLOG EVENTS IN '{}'", t.db.binlog_end().0));
    let is_packed = |kind: &str| kind == "Transaction_payload" || kind.contains("compressed");
    assert!(
        events
            .iter()
            .any(|event| event[2].as_deref().is_some_and(is_packed))
    );
    t.sync_after("TRUNCATE TABLE t");
    assert_eq!(t.follower.rows(&t.stream).len(), 0);
}

on_both!(
    a_transaction_that_wrote_early_and_committed_late_is_sent_last,
    rows_undone_by_a_savepoint_are_not_sent,
    xa_is_sent_when_it_commits,
    xa_prepared_before_the_snapshot_is_found_in_an_older_file,
    a_transaction_past_8_mb_is_sent_once_without_its_undone_rows,
    a_large_transaction_takes_little_memory_and_starts_again_if_its_dump_is_killed,
    compressed_events_are_read,
);
