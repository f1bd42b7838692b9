//! Every run ends, whatever the network does, and none ends only because it is slow.

use std::thread;
use std::time::Duration;

use integration_tests::Connector;
use integration_tests::harness::relay::Outage::{self, AllSilent, Closed, ExistingSilent};
use integration_tests::servers::postgres::Database;

use super::fixtures::{Gate, THREE_ROWS};
use super::{pgbouncer, tunnel};
use crate::outages::{SLOW_SECONDS, assert_gives_up, case, relayed, side_by_side};

const TABLES: &str = "CREATE TABLE t (id int PRIMARY KEY, note text); CREATE TABLE u (id int PRIMARY KEY);";

/// More data than the socket buffers between the server and the test can hold.
const ROWS: &str = "INSERT INTO t SELECT n, repeat('x', 10000) FROM generate_series(1, 2000) n;";

fn assert_read_gives_up(connector: &Connector, outage: Outage) {
    let catalog = connector.discover();
    assert_gives_up(
        connector,
        &["public.t", "public.u"].map(|name| catalog.full_refresh(name)),
        None,
        outage,
    );
}

fn assert_log_gives_up(outage: Outage) {
    let db = Database::new(TABLES);
    db.publish("FOR TABLE t");
    let mut follower = db.follower(&["public.t"]);
    follower.sync();
    db.execute(ROWS);
    assert_gives_up(
        &follower.connector,
        &follower.streams,
        follower.state.as_ref(),
        outage,
    );
}

fn slow_view() -> String {
    format!("CREATE VIEW slow AS SELECT 1 AS id FROM pg_sleep({SLOW_SECONDS})")
}

#[track_caller]
fn assert_read_at_once(connector: &Connector, stream: &str, rows: usize) {
    let output = connector.read_all(stream);
    assert_eq!(output.records().count(), rows);
    assert!(
        output
            .logs("WARN")
            .iter()
            .all(|warning| !warning.contains("after a failure")),
        "{output}"
    );
}

#[test]
fn a_silent_network_ends_a_run_and_a_slow_query_does_not() {
    let filled = &format!("{TABLES} {ROWS}");
    let mut cases = Vec::new();
    for outage in [AllSilent, ExistingSilent] {
        cases.push(case(format!("read, {outage:?}"), move || {
            assert_read_gives_up(&Database::new(filled).connector(), outage);
        }));
        cases.push(case(format!("log, {outage:?}"), move || {
            assert_log_gives_up(outage)
        }));
        cases.push(case(format!("pooler, {outage:?}"), move || {
            assert_read_gives_up(&pgbouncer::pooled(filled).1, outage);
        }));
        if !tunnel::lacks_docker() {
            cases.push(case(format!("tunnel, {outage:?}"), move || {
                let db = tunnel::database(filled);
                let connector = db.connector().with("port", db.server().port().inside);
                assert_read_gives_up(
                    &connector.with("tunnel_method", tunnel::by_key("id_ed25519")),
                    outage,
                );
            }));
        }
    }
    cases.extend([
        case("sleep", || {
            assert_read_at_once(&Database::new(&slow_view()).connector(), "public.slow", 1)
        }),
        case("sleep, pooler", || {
            assert_read_at_once(&pgbouncer::pooled(&slow_view()).1, "public.slow", 1)
        }),
        case("sleep, one connection", || {
            let db = Database::new(&slow_view());
            let role = db.role();
            db.execute(&format!(
                "GRANT SELECT ON slow TO {role}; ALTER ROLE {role} CONNECTION LIMIT 1"
            ));
            let stream = db.connector().discover().full_refresh("public.slow");
            let output = db
                .connector()
                .with("username", role)
                .read(&[stream], None)
                .success();
            assert_eq!(output.integers("id"), [1]);
        }),
        case("lock", || {
            let db = Database::new(&format!("{THREE_ROWS} {}", Gate::at(2)));
            let (gate, connector) = (Gate::close(db.session()), db.connector());
            let reader = thread::spawn(move || assert_read_at_once(&connector, "public.t", 3));
            gate.await_query();
            thread::sleep(Duration::from_secs(SLOW_SECONDS));
            drop(gate);
            reader.join().unwrap();
        }),
        case("slow reader", || {
            let db = Database::new(&format!("{filled} CREATE VIEW v AS TABLE t"));
            let mut running = db
                .connector()
                .spawn_read(&[db.connector().discover().full_refresh("public.v")], None);
            running.read_records(1);
            thread::sleep(Duration::from_secs(SLOW_SECONDS));
            assert_eq!(running.finish().success().records().count(), 2000);
        }),
    ]);
    side_by_side(cases);
}

#[test]
fn a_closed_port_is_waited_for_once_in_a_run() {
    let others: String = (0..20)
        .map(|n| format!("CREATE TABLE u{n} (id int PRIMARY KEY);"))
        .collect();
    let db = Database::new(&format!("{TABLES} {ROWS} {others}"));
    db.publish("FOR ALL TABLES");
    let names: Vec<_> = ["public.t".to_owned()]
        .into_iter()
        .chain((0..20).map(|n| format!("public.u{n}")))
        .collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let catalog = db.connector().discover();
    let full_refreshes = names.iter().map(|name| catalog.full_refresh(name)).collect();
    for (connector, streams) in [
        (db.connector(), full_refreshes),
        (db.cdc_connector(), db.follower(&names).streams),
    ] {
        let (_relay, connector) = relayed(&connector, Closed);
        let output = connector.read(&streams, None);
        assert!(
            output
                .errors()
                .iter()
                .all(|error| error["failure_type"] == "transient_error"),
            "{output}"
        );
        // A small table may have been read whole before the port closed.
        let is_complete = |name: &&&str| output.statuses(name).contains(&"COMPLETE");
        let complete = names[1..].iter().filter(is_complete).count();
        assert_eq!(output.errors().len() + complete, names.len(), "{output}");
        let pauses = output
            .logs("WARN")
            .into_iter()
            .filter(|warning| warning.contains("after a failure"))
            .count();
        assert!((1..=8).contains(&pauses), "{output}");
    }
}
