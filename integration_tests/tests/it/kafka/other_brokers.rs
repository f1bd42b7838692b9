//! The behaviour of other brokers, simulated by a relay that edits the test broker's replies.

use std::time::Duration;

use integration_tests::fakes::kafka_relay::Quirk;
use integration_tests::servers::kafka::{Topic, require_kafka};
use serde_json::json;

use super::fixtures::{Syncs, filled, numbered};

fn syncs_through(quirk: Quirk, topic: &Topic) -> Syncs {
    let mut syncs = Syncs::new(topic);
    syncs
        .set("bootstrap_servers", quirk.relay(topic.broker()))
        .set("request_timeout_ms", 15_000);
    syncs
}

#[test]
fn messages_in_tiered_storage_arrive() {
    require_kafka!();
    // 2500 ms is more than the first long fetch wait, so the connector must raise the wait twice.
    for millis in [300, 2500] {
        let topic = filled(2, 10);
        let mut syncs = syncs_through(Quirk::TieredStorage(Duration::from_millis(millis)), &topic);
        syncs.expect(0..10);
        // A run with nothing new fetches the last message again, also from tiered storage.
        if millis == 300 {
            syncs.expect([]);
        }
    }
}

#[test]
fn a_broker_without_describe_configs_is_discovered_and_read() {
    require_kafka!();
    let topic = filled(1, 3);
    let connector = syncs_through(Quirk::NoDescribeConfigs, &topic).connector;
    connector
        .run_with_config(&["discover"])
        .success()
        .assert_warning(&["DescribeConfigs", "`record_key`"]);
    let key = connector.discover().stream(topic.name())["source_defined_primary_key"].clone();
    assert_eq!(key, json!([["partition"], ["offset"]]));
    assert_eq!(connector.read_all(topic.name()).integers("offset"), [0, 1, 2]);
}

#[test]
fn an_end_offset_that_is_too_low_fails_the_sync() {
    require_kafka!();
    let topic = filled(2, 20);
    // With 0 the partition looks empty, and would never be fetched.
    for offset in [0, 2] {
        let failed = syncs_through(Quirk::LowEnd { partition: 1, offset }, &topic).run();
        failed.assert_error("transient_error", &["partition 1", "ListOffsets"]);
    }

    // An end at the saved offset must not pass for nothing new, nor a lower one for a recreated topic.
    let mut syncs = Syncs::new(&topic);
    syncs.expect(0..20);
    topic.produce(numbered(20..24, 2));
    for offset in [10, 3] {
        syncs.set(
            "bootstrap_servers",
            Quirk::LowEnd { partition: 0, offset }.relay(topic.broker()),
        );
        syncs
            .run()
            .assert_error("transient_error", &["partition 0", "ListOffsets"]);
    }
    syncs.connector = topic.connector();
    syncs.expect(20..24);
}

#[test]
fn an_end_offset_that_hides_the_only_new_message_fails_the_sync() {
    require_kafka!();
    // A run that seems to have nothing new fetches one partition's last message and the other's end.
    for partition in [0, 1] {
        let topic = filled(2, 20);
        let mut syncs = Syncs::new(&topic);
        syncs.expect(0..20);
        let number = 20 + i64::from(partition);
        topic.produce(numbered(number..number + 1, 2));
        let relay = Quirk::LowEnd {
            partition,
            offset: 10,
        }
        .relay(topic.broker());
        let failed = syncs.set("bootstrap_servers", relay).run();
        failed.assert_error(
            "transient_error",
            &[&format!("partition {partition}"), "ListOffsets"],
        );
    }
}

#[test]
fn a_list_of_partitions_with_a_gap_fails_the_sync() {
    require_kafka!();
    let mut syncs = syncs_through(Quirk::MissingPartition, &filled(3, 6));
    let failed = syncs.set("request_timeout_ms", 2000).run();
    failed.assert_error("transient_error", &["only some of the topic's partitions"]);
}
