//! Going on from a saved position: in new files, after purges and resets, and on another server.

use integration_tests::servers::mysql::{Database, Flavour, PASSWORD, SUPERUSER, Server, on_both, series};
use integration_tests::{report_not_run, wait_until};

use super::fixtures::{Capture, TWO_ROWS, alone};

/// Removes every file but the newest. A server keeps a file while it is read or needed for recovery.
pub(super) fn purge(db: &Database) {
    wait_until("the old binlogs are gone", || {
        db.execute(&format!("PURGE BINARY LOGS TO '{}'", db.binlog_end().0));
        db.rows("SHOW BINARY LOGS").len() == 1
    });
}

/// The GTIDs that a server has logged.
pub(super) fn gtids(db: &Database) -> String {
    db.value(match db.server().flavour() {
        Flavour::MySql => "SELECT @@gtid_executed",
        Flavour::MariaDb => "SELECT @@gtid_binlog_pos",
    })
}

fn changes_are_followed_across_files_checksums_and_a_crash(flavour: Flavour) {
    let server = alone(flavour);
    let mut t = Capture::new(&server, TWO_ROWS);
    let update = |note| format!("UPDATE t SET note = '{note}' WHERE id = 1");
    let sql = format!(
        "{}; FLUSH BINARY LOGS; FLUSH BINARY LOGS; {}",
        update("x"),
        update("y")
    );
    let output = t.assert_after(&sql, &["updated 1"; 2]);
    assert_eq!(
        output.records().last().unwrap().get("_ab_cdc_log_file"),
        t.db.binlog_end().0
    );
    t.assert_after("FLUSH BINARY LOGS", &[]);
    for checksum in ["NONE", "CRC32"] {
        let sql = format!(
            "{}; SET GLOBAL binlog_checksum = {checksum}; {}",
            update("z"),
            update(checksum)
        );
        t.assert_after(&sql, &["updated 1"; 2]);
    }
    t.db.execute(&update("before"));
    server.crash();
    server.start();
    t.db.reconnect();
    t.assert_after(&update("after"), &["updated 1"; 2]);
}

fn purged_changes_count_as_lost(flavour: Flavour) {
    let server = alone(flavour);
    let mut t = Capture::new(&server, TWO_ROWS);
    t.db.execute("UPDATE t SET note = 'z'; FLUSH BINARY LOGS");
    purge(&t.db);
    t.assert_lost(&["purged", "binlog_expire_logs_seconds"]);
}

fn a_purged_file_that_was_read_to_its_end_is_no_loss(flavour: Flavour) {
    let server = alone(flavour);
    let mut t = Capture::new(&server, TWO_ROWS);
    t.db.execute("FLUSH BINARY LOGS; DELETE FROM t WHERE id = 1");
    purge(&t.db);
    t.assert_sends(&["deleted 1"]);
    t.db.execute("FLUSH BINARY LOGS");
    purge(&t.db);
    t.assert_sends(&[]);
    t.assert_after("DELETE FROM t", &["deleted 2"]);
}

pub(super) fn reset(db: &Database) {
    db.execute(match db.server().flavour() {
        Flavour::MySql if db.server().version() >= (8, 2) => "RESET BINARY LOGS AND GTIDS",
        _ => "RESET MASTER",
    });
}

fn a_reset_counts_as_lost_even_once_the_log_has_grown_back(flavour: Flavour) {
    let server = alone(flavour);
    for writes in [1, 40] {
        let mut t = Capture::unsynced(&server, TWO_ROWS);
        // Transactions of equal size put the saved offset on a transaction boundary in the new log too.
        let write = |db: &Database, count| {
            reset(db);
            for n in 0..count {
                db.execute(&format!("UPDATE t SET note = '{count:02}{n:02}'"));
            }
        };
        write(&t.db, 5);
        t.follower.sync();
        t.db.execute("SET @first = now()");
        wait_until("the next second has come", || t.db.holds("SELECT now() > @first"));
        write(&t.db, writes);
        t.assert_lost(&["reset"]);
    }
}

#[test]
fn without_gtids_a_purge_or_another_server_counts_as_lost() {
    if Flavour::MySql.is_available() {
        let server = Server::binlog_builder(Flavour::MySql)
            .setting("gtid_mode", "OFF")
            .start();
        let mut t = Capture::new(&server, TWO_ROWS);
        t.assert_after("FLUSH BINARY LOGS; DELETE FROM t WHERE id = 1", &["deleted 1"]);
        t.db.execute("UPDATE t SET note = 'z'; FLUSH BINARY LOGS");
        purge(&t.db);
        t.assert_lost(&["purged"]);

        // Once GTIDs are on, the server sends no transaction that has none.
        let permit = "SET GLOBAL gtid_mode = OFF_PERMISSIVE; SET GLOBAL gtid_mode = ON_PERMISSIVE";
        t.assert_after(
            &format!("UPDATE t SET note = 'y' WHERE id = 2; {permit}"),
            &["updated 2"],
        );
        t.assert_after(
            "SET GLOBAL gtid_mode = ON; DELETE FROM t WHERE id = 99",
            &["deleted 99"],
        );
        t.db.execute("FLUSH BINARY LOGS; UPDATE t SET note = 'by GTID'");
        purge(&t.db);
        t.assert_sends(&["updated 2"]);

        server.stop();
        server.sandbox().sh("rm data/auto.cnf");
        server.start();
        t.assert_lost(&["GTID"]);
    }
}

fn a_failover_goes_on_by_gtid_with_rising_cursors(flavour: Flavour) {
    let [primary, replica] = [(); 2].map(|()| Server::binlog_builder(flavour).local().start());
    let mut t = Capture::new(
        &primary,
        &format!("{}{TWO_ROWS}", "FLUSH BINARY LOGS; ".repeat(5)),
    );
    let (port, standby) = (primary.port().host, replica.session("mysql"));
    standby.execute(&match flavour {
        Flavour::MySql => format!(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = '{SUPERUSER}',
               SOURCE_PASSWORD = '{PASSWORD}', SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1"
        ),
        Flavour::MariaDb => format!(
            "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = '{SUPERUSER}',
               MASTER_PASSWORD = '{PASSWORD}', MASTER_USE_GTID = slave_pos"
        ),
    });
    let replicate = |db: &Database| {
        let wait = if flavour == Flavour::MySql {
            "WAIT_FOR_EXECUTED_GTID_SET"
        } else {
            "MASTER_GTID_WAIT"
        };
        assert!(standby.holds(&format!("START REPLICA; SELECT {wait}('{}', 80) = 0", gtids(db))));
        standby.execute("STOP REPLICA");
    };
    replicate(&t.db);
    t.assert_after("UPDATE t SET note = 'sent' WHERE id = 1", &["updated 1"]);
    t.configure("port", replica.port().host);
    t.follower.read().assert_error("config_error", &["lacks"]);

    t.db.execute("UPDATE t SET note = 'pending' WHERE id = 2");
    replicate(&t.db);
    primary.crash();
    standby.execute(&format!("USE {}; UPDATE t SET note = 'promoted'", t.db.name()));
    let output = t.assert_sends(&["updated 2", "updated 1", "updated 2"]);
    assert_eq!(
        output.records().next().unwrap().get("_ab_cdc_log_file"),
        "binlog.000001"
    );
    standby.execute("DELETE FROM t WHERE id = 1");
    t.assert_sends(&["deleted 1"]);

    t.follower.state = None;
    standby.execute("UPDATE t SET note = 'after the state was lost'");
    t.assert_sends(&["created 2"]);
}

#[test]
fn each_of_mariadbs_domains_is_followed() {
    let server = alone(Flavour::MariaDb);
    let mut t = Capture::new(&server, TWO_ROWS);
    let insert = |id| format!("SET gtid_domain_id = {id}; INSERT INTO t VALUES ({id}, 'x');");
    t.assert_after(&[3, 4].map(insert).concat(), &["created 3", "created 4"]);
    t.db.execute(&format!(
        "FLUSH BINARY LOGS; {} SET gtid_domain_id = 3; DELETE FROM t WHERE id = 4",
        insert(5)
    ));
    purge(&t.db);
    t.assert_sends(&["created 5", "deleted 4"]);
}

fn a_run_killed_in_the_log_goes_on_from_its_checkpoint_and_ends_where_it_planned(flavour: Flavour) {
    let server = alone(flavour);
    let mut t = Capture::new(&server, "CREATE TABLE t (id int PRIMARY KEY, note text)");
    for batch in 0..20 {
        t.db.execute(&format!(
            "INSERT INTO t SELECT {batch} * 3000 + n, repeat('x', 99) FROM {}",
            series(3_000)
        ));
    }
    let mut running = t.follower.spawn();
    running.read_to_checkpoint(1);
    let killed = running.kill();
    t.follower.keep(&killed);
    let sent = killed.records().count();
    assert!(sent < 60_000 && sent.is_multiple_of(3_000), "{sent} records");

    let mut running = t.follower.spawn();
    running.read_records(1);
    t.db.execute("DELETE FROM t WHERE id = 1");
    let rest = running.finish().success();
    assert_eq!(sent + rest.records().count(), 60_000);
    t.follower.keep(&rest);
    t.assert_sends(&["deleted 1"]);
    let dumps = "SELECT count(*) FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'";
    wait_until("no dump is left running", || t.db.value::<u32>(dumps) == 0);
}

#[test]
fn tagged_gtids_are_followed() {
    if Flavour::MySql.is_available() {
        let server = alone(Flavour::MySql);
        if server.version() < (8, 3) {
            report_not_run("MySQL 8.3 or later");
            return;
        }
        let mut t = Capture::new(&server, TWO_ROWS);
        t.assert_after(
            "SET gtid_next = 'AUTOMATIC:nightly'; DELETE FROM t WHERE id = 1",
            &["deleted 1"],
        );
        t.db.execute("FLUSH BINARY LOGS; INSERT INTO t VALUES (3, 'c')");
        purge(&t.db);
        t.assert_sends(&["created 3"]);
        t.assert_sends(&[]);
    }
}

fn a_damaged_or_unknown_event_is_an_error(flavour: Flavour) {
    let server = alone(flavour);
    for (checksum, failure, word) in [
        ("CRC32", "config_error", "damaged"),
        ("NONE", "system_error", "unknown type"),
    ] {
        let t = Capture::new(
            &server,
            &format!("SET GLOBAL binlog_checksum = {checksum}; {TWO_ROWS}"),
        );
        let (file, start) = t.db.binlog_end();
        t.db.execute("DELETE FROM t; FLUSH BINARY LOGS");
        let events = t.db.rows(&format!("SHOW BINLOG EVENTS IN '{file}' FROM {start}"));
        let deletion = events
            .iter()
            .find(|event| event[2].as_ref().unwrap().starts_with("Delete_rows"))
            .unwrap();
        // An event's type follows the four bytes of its time.
        let at = deletion[1].as_ref().unwrap().parse::<u64>().unwrap() + 4;
        server.sandbox().sh(&format!(
            "printf d | dd of=data/{file} bs=1 seek={at} conv=notrunc"
        ));
        let output = t.follower.read();
        purge(&t.db);
        output.assert_error(failure, &[word]);
    }
}

on_both!(
    a_damaged_or_unknown_event_is_an_error,
    changes_are_followed_across_files_checksums_and_a_crash,
    purged_changes_count_as_lost,
    a_purged_file_that_was_read_to_its_end_is_no_loss,
    a_reset_counts_as_lost_even_once_the_log_has_grown_back,
    a_failover_goes_on_by_gtid_with_rising_cursors,
    a_run_killed_in_the_log_goes_on_from_its_checkpoint_and_ends_where_it_planned,
);
