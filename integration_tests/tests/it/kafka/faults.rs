//! Brokers that are slow, silent or down, and state from another cluster.

use std::net::TcpListener;
use std::thread::sleep;
use std::time::Duration;

use integration_tests::Connector;
use integration_tests::servers::kafka::{Broker, Listener, require_kafka};
use serde_json::json;

use super::fixtures::{BULK, Syncs, filled, numbered, positions, start_long_read};

#[test]
fn a_slow_broker_is_waited_for_and_a_silent_one_fails_the_sync() {
    require_kafka!();
    let broker = Broker::builder().start();
    let slow = broker.topic(1, &[]);
    let silent = broker.topic(1, &[]);
    let everything = Vec::from_iter(0..BULK as i64);

    let running = start_long_read(&slow, &slow.connector());
    broker.pause();
    let finishing = std::thread::spawn(|| running.finish());
    sleep(Duration::from_secs(2));
    broker.resume();
    assert_eq!(finishing.join().unwrap().success().integers("offset"), everything);

    let impatient = silent.connector().with("request_timeout_ms", 2000);
    let streams = [silent.incremental()];
    let running = start_long_read(&silent, &impatient);
    broker.pause();
    let cut_short = running.finish();
    cut_short.assert_error("transient_error", &[]);
    impatient
        .read(&streams, None)
        .assert_error("transient_error", &[]);
    broker.resume();

    let rest = silent
        .connector()
        .read(&streams, Some(&cut_short.state()))
        .success();
    let mut offsets = [cut_short.integers("offset"), rest.integers("offset")].concat();
    offsets.sort_unstable();
    offsets.dedup();
    assert_eq!(offsets, everything);
}

#[test]
fn a_broker_that_goes_silent_or_away_is_waited_for_once_and_not_for_each_topic() {
    require_kafka!();
    let broker = Broker::builder().start();
    let topics: Vec<_> = (0..4).map(|_| broker.topic(1, &[])).collect();
    let connector = broker.connector().with("request_timeout_ms", 2000);
    let catalog = connector.discover();
    let streams: Vec<_> = topics
        .iter()
        .map(|topic| catalog.by_own_cursor(topic.name()))
        .collect();
    start_long_read(&topics[0], &connector).kill();

    for is_silent in [true, false] {
        let mut running = connector.spawn_read(&streams, None);
        running.read_records(1);
        if is_silent {
            broker.pause();
        } else {
            broker.crash();
        }
        let output = running.finish();
        if is_silent {
            broker.resume();
        }
        let errors = output.errors();
        assert!(
            errors
                .iter()
                .all(|error| error["failure_type"] == "transient_error"),
            "{errors:?}"
        );
        let skipped = errors
            .iter()
            .map(|error| error["message"].to_string().contains("earlier in this run"));
        assert_eq!(Vec::from_iter(skipped), [false, true, true, true], "{errors:?}");
    }
}

#[test]
fn check_fails_when_no_broker_listens() {
    // The port is closed, yet no other test can take it: one end of a connection holds it.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let holder = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let address = holder.local_addr().unwrap().to_string();
    let connector = Connector::new(
        "source-kafka",
        json!({"bootstrap_servers": address, "request_timeout_ms": 1000}),
    );
    let message = connector.check().unwrap_err();
    assert!(
        message.contains(&address) && message.contains("bootstrap_servers"),
        "{message}"
    );
    connector
        .run_with_config(&["discover"])
        .assert_error("transient_error", &[&address]);

    require_kafka!();
    let servers = format!("{address}, {}", Broker::shared().address(Listener::Plaintext));
    assert_eq!(
        filled(1, 0)
            .connector()
            .with("bootstrap_servers", servers)
            .check(),
        Ok(())
    );
}

#[test]
fn state_belongs_to_a_cluster_and_not_to_an_address() {
    require_kafka!();
    let topic = filled(1, 3);
    let mut syncs = Syncs::new(&topic);
    syncs.expect(0..3);
    let alias = topic
        .broker()
        .address(Listener::Plaintext)
        .replace("127.0.0.1", "localhost");
    syncs.set("bootstrap_servers", alias).expect([]);

    // A mirror holds the same messages at the same offsets.
    let sent = topic.connector().read_all(topic.name());
    let times = sent.records().map(|record| record.get("timestamp"));
    let mirror = Broker::builder().start().topic_named(topic.name(), 1, &[]);
    mirror.produce(
        numbered(0..3, 1)
            .zip(times)
            .map(|(event, time)| event.at(time.as_str().unwrap())),
    );
    mirror.produce(numbered(3..4, 1));

    let refused = syncs
        .set("bootstrap_servers", mirror.broker().address(Listener::Plaintext))
        .run();
    refused.assert_error("config_error", &["another source", "allow_source_change"]);
    assert_eq!(positions(&refused), []);
    syncs.set("allow_source_change", true).expect([3]);
}
