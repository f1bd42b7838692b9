//! No global setting changes what is read, or cuts a read short.

use std::time::Duration;

use integration_tests::servers::mysql::{Database, Flavour, on_both, series};
use serde_json::json;

use super::syncs::{STAMPED, Syncs, alone, stream_t};
use crate::postgres::fixtures::assert_each_once;

/// Global settings, which go back to their defaults when this is dropped.
struct Globals<'a>(&'a Database, &'a [(&'a str, &'a str)]);

impl<'a> Globals<'a> {
    fn set(db: &'a Database, settings: &'a [(&'a str, &'a str)]) -> Self {
        for (name, value) in settings {
            db.execute(&format!(
                "SET @old_{name} = @@global.{name}; SET GLOBAL {name} = {value}"
            ));
        }
        Self(db, settings)
    }
}

impl Drop for Globals<'_> {
    fn drop(&mut self) {
        for (name, _) in self.1 {
            self.0.execute(&format!("SET GLOBAL {name} = @old_{name}"));
        }
    }
}

fn modes_zones_and_limits_change_nothing(flavour: Flavour) {
    let setup = r"SET time_zone = '+00:00';
        CREATE TABLE t (id int, code char(5) DEFAULT 'a\\', at timestamp NULL DEFAULT '2024-03-05 10:00:00',
          wall datetime(6) DEFAULT '2024-03-05 10:00:00.5', PRIMARY KEY (code, id));
        INSERT INTO t (id) VALUES (1), (2), (3)";
    let (_server, db) = alone(flavour, setup);
    let settings = [
        (
            "sql_mode",
            "'ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH'",
        ),
        ("time_zone", "'+09:00'"),
        ("sql_select_limit", "2"),
        ("max_join_size", "1"),
        ("autocommit", "0"),
    ];
    let _globals = Globals::set(&db, &settings);
    let row = |id| json!({"id": id, "code": "a\\", "at": "2024-03-05T10:00:00.000000Z", "wall": "2024-03-05T10:00:00.500000"});
    for cursor in ["at", "wall", "code"] {
        assert_eq!(
            Syncs::by(&db, cursor).sends_once(1..=3).rows(&stream_t(&db)),
            [1, 2, 3].map(row)
        );
    }
}

fn a_first_column_of_over_16_megabytes_does_not_end_the_read(flavour: Flavour) {
    const LENGTH: usize = 17 << 20;
    let (_server, db) = alone(flavour, "CREATE TABLE t (body longtext, id int PRIMARY KEY)");
    let _globals = Globals::set(&db, &[("max_allowed_packet", "67108864")]);
    db.session().execute(&format!(
        "INSERT INTO t VALUES ('a', 1), (REPEAT('x', {LENGTH}), 2), ('c', 3)"
    ));
    let output = db.connector().read_all(&stream_t(&db));
    let lengths: Vec<_> = output
        .records()
        .map(|record| record.raw("body").len() - 2)
        .collect();
    assert_eq!(lengths, [1, LENGTH, 1]);
}

fn a_slow_reader_outlasts_the_write_timeout(flavour: Flavour) {
    // A view is one query, and this one is larger than all the buffers on its way.
    let setup = format!(
        "CREATE TABLE base AS SELECT n AS id FROM {}; CREATE VIEW t AS SELECT id, REPEAT('x', 20000) AS body FROM base",
        series(3_000)
    );
    let (_server, db) = alone(flavour, &setup);
    let _globals = Globals::set(&db, &[("net_write_timeout", "1")]);
    let mut running = db
        .connector()
        .spawn_read(&[db.connector().discover().full_refresh(&stream_t(&db))], None);
    running.read_records(1);
    std::thread::sleep(Duration::from_secs(3));
    let is_held_up = "SELECT count(*) = 1 FROM information_schema.PROCESSLIST WHERE INFO LIKE '%`body`%' AND ID <> CONNECTION_ID()";
    assert!(db.holds(is_held_up));
    assert_each_once(running.finish().success().integers("id"), 3_000);
}

fn only_a_read_only_server_is_taken_for_a_replica(flavour: Flavour) {
    let (_server, db) = alone(flavour, &format!("{STAMPED} INSERT INTO t (id) VALUES (1)"));
    let is_replica = || {
        Syncs::by(&db, "id")
            .sends([1])
            .logs("INFO")
            .iter()
            .any(|log| log.contains("on a replica"))
    };
    assert!(!is_replica());
    let _globals = Globals::set(&db, &[("read_only", "1")]);
    assert!(is_replica());
}

on_both!(
    only_a_read_only_server_is_taken_for_a_replica,
    modes_zones_and_limits_change_nothing,
    a_first_column_of_over_16_megabytes_does_not_end_the_read,
    a_slow_reader_outlasts_the_write_timeout,
);
