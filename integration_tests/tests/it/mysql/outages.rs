//! Every run ends, whatever the network does, and none ends only because it is slow.

use integration_tests::harness::relay::Outage::{AllSilent, ExistingSilent};
use integration_tests::servers::mysql::{Database, Flavour, READER, on_both, series};
use integration_tests::wait_until;

use crate::outages::{SLOW_SECONDS, assert_gives_up, case, side_by_side};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, note text)";

/// More bytes than the socket buffers between the server and the test can hold.
fn rows() -> String {
    format!("INSERT INTO t SELECT n, REPEAT('x', 10000) FROM {}", series(2000))
}

fn assert_slow_view_is_read(flavour: Flavour, most_connections: u32) {
    let db = Database::new(
        flavour,
        &format!("CREATE VIEW slow AS SELECT SLEEP({SLOW_SECONDS}) AS id"),
    );
    let user = db.user();
    db.execute(&format!(
        "GRANT SELECT ON slow TO {user}; ALTER USER {user} WITH MAX_USER_CONNECTIONS {most_connections}"
    ));
    let stream = db.connector().discover().full_refresh(&db.stream("slow"));
    assert_eq!(
        db.connector()
            .with("username", user)
            .read(&[stream], None)
            .success()
            .integers("id"),
        [0]
    );
}

#[test]
fn a_silent_network_ends_a_run_and_a_slow_query_does_not() {
    let mut cases = Vec::new();
    for flavour in [Flavour::MySql, Flavour::MariaDb]
        .into_iter()
        .filter(|flavour| flavour.is_available())
    {
        for outage in [AllSilent, ExistingSilent] {
            cases.push(case(format!("{flavour:?} read, {outage:?}"), move || {
                // A view is read in one query, which the server is still sending when the relay stops.
                let db = Database::new(
                    flavour,
                    &format!("{TABLE}; {}; CREATE VIEW v AS SELECT * FROM t", rows()),
                );
                let streams = [db.connector().discover().full_refresh(&db.stream("v"))];
                assert_gives_up(&db.connector(), &streams, None, outage);
            }));
        }
        cases.push(case(format!("{flavour:?} binlog"), move || {
            let db = Database::with_binlog(flavour, TABLE);
            let mut follower = db.follower(&["t"]);
            follower.sync();
            db.execute(&rows());
            assert_gives_up(
                &follower.connector,
                &follower.streams,
                follower.state.as_ref(),
                ExistingSilent,
            );
        }));
        for limit in [1, 10] {
            cases.push(case(
                format!("{flavour:?} sleep, {limit} connections"),
                move || {
                    assert_slow_view_is_read(flavour, limit);
                },
            ));
        }
    }
    side_by_side(cases);
}

fn a_connection_that_was_closed_while_idle_is_replaced(flavour: Flavour) {
    let db = Database::new(flavour, &format!("{TABLE}; {}; CREATE TABLE u (id int)", rows()));
    let connector = db
        .connector()
        .with("jdbc_url_params", "sessionVariables=wait_timeout=1");
    let catalog = db.connector().discover();
    let streams = ["t", "u"].map(|name| catalog.full_refresh(&db.stream(name)));
    let mut running = connector.spawn_read(&streams, None);
    running.read_records(1);
    // The test has stopped reading, so the connector is blocked and its spare connections time out.
    let has_idle = format!(
        "SELECT count(*) > 0 FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND USER = '{READER}' AND COMMAND = 'Sleep'"
    );
    wait_until("the server has closed the idle connections", || {
        !db.holds(&has_idle)
    });
    let output = running.finish().success();
    assert_eq!((output.records().count(), output.logs("WARN")), (2000, vec![]));
}

on_both!(a_connection_that_was_closed_while_idle_is_replaced);
