//! How snapshots join the log.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use integration_tests::servers::mysql::{Flavour, READER, Server, on_both, series};
use integration_tests::{Output, wait_until};

use super::fixtures::{Capture, TWO_ROWS, alone, recommended};
use super::positions::purge;

const ROWS: u64 = 20_000;

fn many_rows() -> String {
    format!(
        "CREATE TABLE t (id varchar(20) COLLATE latin1_swedish_ci PRIMARY KEY, n int, version int, INDEX (n));
         INSERT INTO t SELECT concat(elt(n % 4 + 1, 'a', 'B', 'Å', 'ü'), n), n, 0 FROM {}",
        series(ROWS)
    )
}

/// Kills a run at the first checkpoint inside the snapshot.
fn interrupt(t: &mut Capture) {
    let mut running = t.follower.spawn();
    running.read_to_checkpoint(1_000);
    let killed = running.kill();
    assert!(
        (killed.records().count() as u64) < ROWS,
        "no checkpoint came before the end"
    );
    t.follower.keep(&killed);
}

fn a_snapshot_is_killed_and_resumed_while_writers_run(flavour: Flavour) {
    let server = recommended(flavour);
    let mut t = Capture::unsynced(server, &many_rows());
    let (name, is_done) = (t.db.name().to_owned(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let session = server.session(&name);
            let mut random = fastrand::Rng::with_seed(1);
            // The limit on rounds ends the writer if the test fails.
            for round in (0..5_000).take_while(|_| !is_done.load(Relaxed)) {
                let [changed, moved, gone] = [(); 3].map(|()| random.u64(1..=ROWS));
                session.execute(&format!(
                    "UPDATE t SET version = version + 1 WHERE n = {changed};
                     UPDATE t SET id = concat(elt({round} % 2 + 1, 'A', 'ü'), '-{round}') WHERE n = {moved};
                     DELETE FROM t WHERE n = {gone}; INSERT INTO t VALUES ('b+{round}', 0, 0)"
                ));
            }
        });
        interrupt(&mut t);
        t.follower.sync();
        is_done.store(true, Relaxed);
    });
    t.follower.sync();
    t.assert_matches();
}

fn an_unfinished_snapshot_needs_the_log_only_from_run_to_run(flavour: Flavour) {
    let server = alone(flavour);
    let mut t = Capture::unsynced(&server, &many_rows());
    interrupt(&mut t);
    t.db.execute("FLUSH BINARY LOGS; DELETE FROM t WHERE n <= 100");
    interrupt(&mut t);
    purge(&t.db);
    let output = t.sync_after("UPDATE t SET version = 1 WHERE n <= 200");
    assert!((output.records().count() as u64) < ROWS - 2_000, "{output}");
    t.assert_matches();
}

fn a_stream_added_later_or_left_out_gets_a_snapshot_alone(flavour: Flavour) {
    let setup = format!("{TWO_ROWS}; CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (7)");
    let mut t = Capture::new(recommended(flavour), &setup);
    let other = t.db.stream("other");
    t.follower.select(&[&t.stream, &other]);
    let output = t.assert_after("DELETE FROM t WHERE id = 1", &["deleted 1"]);
    assert_eq!(output.changes(&other, "id"), ["created 7"]);
    t.refresh();
    t.assert_after("INSERT INTO other VALUES (8)", &[]);
    t.follower.select(&[&t.stream, &other]);
    assert_eq!(
        t.assert_sends(&[]).changes(&other, "id"),
        ["created 7", "created 8"]
    );
}

fn full_refresh_and_assets_are_saved_in_the_global_state(flavour: Flavour) {
    let mut t = Capture::unsynced(
        recommended(flavour),
        &format!("{TWO_ROWS}; CREATE VIEW v AS SELECT id FROM t"),
    );
    let (catalog, view) = (t.follower.connector.discover(), t.db.stream("v"));
    t.follower
        .streams
        .extend([catalog.full_refresh(&view), catalog.by_own_cursor("_assets")]);
    let first = t.follower.read().success();
    assert!(
        first
            .payloads("state")
            .iter()
            .all(|state| state["type"] == "GLOBAL")
    );
    t.follower.state = Some(first.state());
    t.db.execute("DELETE FROM t WHERE id = 1");
    let counts =
        |output: &Output| [&*t.stream, &view, "_assets"].map(|stream| output.records_of(stream).count());
    assert!(matches!(counts(&first), [2, 2, assets] if assets >= 2));
    assert_eq!(counts(&t.follower.read().success()), [1, 1, 0]);
}

fn a_snapshot_ignores_end_date_with_a_warning(flavour: Flavour) {
    let mut t = Capture::unsynced(recommended(flavour), TWO_ROWS);
    t.configure("end_date", "2020-01-01");
    t.follower.sync().assert_warning(&["as it is now"]);
    assert_eq!(t.follower.rows(&t.stream).len(), 2);
}

fn an_open_transaction_does_not_hold_up_a_snapshot(flavour: Flavour) {
    let mut t = Capture::unsynced(recommended(flavour), TWO_ROWS);
    let writer = t.db.session();
    writer.execute("BEGIN; DELETE FROM t WHERE id = 1");
    t.assert_sends(&["created 1", "created 2"]);
    writer.execute("COMMIT");
    t.assert_sends(&["deleted 1"]);
}

fn a_snapshot_waits_for_a_commit_that_is_logged_and_not_yet_visible(flavour: Flavour) {
    let server = Server::binlog_builder(flavour).start();
    if flavour == Flavour::MySql {
        server
            .session("mysql")
            .execute("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'");
    }
    assert_waits_for_a_commit(&server);
    server
        .session("mysql")
        .execute(&format!("REVOKE PROCESS ON *.* FROM {READER}"));
    assert_waits_for_a_commit(&server);
    if flavour == Flavour::MySql {
        for mode in ["ON_PERMISSIVE", "OFF_PERMISSIVE", "OFF"] {
            server
                .session("mysql")
                .execute(&format!("SET GLOBAL gtid_mode = {mode}"));
        }
        assert_waits_for_a_commit(&server);
    }
}

fn assert_waits_for_a_commit(server: &Server) {
    let (mut t, flavour) = (Capture::unsynced(server, TWO_ROWS), server.flavour());
    let role = if flavour == Flavour::MySql {
        "source"
    } else {
        "master"
    };
    let set = |setting: &str| {
        t.db.execute(&format!("SET GLOBAL rpl_semi_sync_{role}_{setting}"))
    };
    for setting in ["timeout = 100000", "wait_point = AFTER_SYNC", "enabled = ON"] {
        set(setting);
    }
    let selects = || {
        t.db.rows("SHOW GLOBAL STATUS LIKE 'Com_select'")[0][1]
            .as_ref()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let (name, before) = (t.db.name(), t.db.binlog_end());
    let output = std::thread::scope(|scope| {
        scope.spawn(|| server.session(name).execute("INSERT INTO t VALUES (3, 'c')"));
        wait_until("the commit is logged", || t.db.binlog_end() != before);
        let mut running = t.follower.spawn();
        running.read_until(|message| message.payload("state").is_some());
        let first = selects();
        wait_until("the connector polls", || selects() > first + 20);
        set("enabled = OFF");
        running.finish().success()
    });
    assert_eq!(output.integers("id"), [1, 2, 3]);
    t.follower.keep(&output);
    t.assert_sends(&[]);
}

on_both!(
    a_snapshot_is_killed_and_resumed_while_writers_run,
    an_unfinished_snapshot_needs_the_log_only_from_run_to_run,
    a_stream_added_later_or_left_out_gets_a_snapshot_alone,
    full_refresh_and_assets_are_saved_in_the_global_state,
    a_snapshot_ignores_end_date_with_a_warning,
    an_open_transaction_does_not_hold_up_a_snapshot,
    a_snapshot_waits_for_a_commit_that_is_logged_and_not_yet_visible,
);
