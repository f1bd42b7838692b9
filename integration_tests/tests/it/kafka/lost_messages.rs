//! State that points at messages which the topic no longer holds.

use integration_tests::servers::kafka::{Topic, require_kafka};

use super::fixtures::{BULK, Syncs, filled, numbered, start_long_read};

/// A topic of one partition whose `count` messages were all read.
fn synced(count: i64) -> (Topic, Syncs) {
    let topic = filled(1, count);
    let mut syncs = Syncs::new(&topic);
    syncs.expect(0..count);
    (topic, syncs)
}

#[test]
fn messages_that_expired_unread_fail_the_sync_unless_it_may_continue() {
    require_kafka!();
    let (topic, mut syncs) = synced(10);
    topic.produce(numbered(10..50, 1));
    topic.delete_before(0, 40);
    // The failure leaves no state that would hide the loss from a retry.
    for _ in 0..2 {
        let failed = syncs.run();
        failed.assert_error("config_error", &[topic.name(), "10", "39", "on_expired_messages"]);
        assert_eq!(failed.records().count(), 0);
    }
    syncs
        .set("on_expired_messages", "continue")
        .expect(40..50)
        .assert_warning(&["10", "39"]);
    syncs.set("on_expired_messages", "fail").expect([]);
}

#[test]
fn messages_that_expired_after_they_were_read_are_no_loss() {
    require_kafka!();
    let (topic, mut syncs) = synced(10);
    topic.delete_before(0, 10);
    syncs.expect([]);
    topic.produce(numbered(10..12, 1));
    assert_eq!(syncs.expect(10..12).logs("WARN"), [""; 0]);
}

#[test]
fn a_loss_is_noticed_in_a_partition_that_was_empty_and_is_empty_again() {
    require_kafka!();
    let (topic, mut syncs) = synced(0);
    topic.produce(numbered(0..5, 1));
    topic.delete_before(0, 5);
    syncs.run().assert_error("config_error", &["on_expired_messages"]);
}

#[test]
fn a_loss_is_noticed_when_retention_overtakes_a_running_read() {
    require_kafka!();
    let topic = Topic::new(1);
    let running = start_long_read(&topic, &topic.connector());
    topic.delete_before(0, BULK as i64 - 5);
    let overtaken = running.finish();
    assert!(!overtaken.status.success(), "{overtaken}");

    let mut syncs = Syncs::new(&topic);
    syncs.state = Some(overtaken.state());
    syncs.run().assert_error("config_error", &["on_expired_messages"]);
}

#[test]
fn a_recreated_topic_is_noticed_whatever_its_length() {
    require_kafka!();
    for count in [0, 20, 500, 600] {
        let (topic, mut syncs) = synced(500);
        topic.recreate(1);
        topic.produce(numbered(1000..1000 + count, 1));
        for _ in 0..2 {
            let failed = syncs.run();
            failed.assert_error("config_error", &[topic.name(), "on_recreated_topic"]);
            assert_eq!(failed.records().count(), 0, "with {count} messages");
        }
        syncs
            .set("on_recreated_topic", "restart")
            .expect(1000..1000 + count)
            .assert_warning(&[topic.name()]);
        syncs.set("on_recreated_topic", "fail").expect([]);
    }
}

#[test]
fn a_topic_recreated_with_fewer_partitions_is_read_from_its_start() {
    require_kafka!();
    let topic = Topic::new(2);
    topic.produce(numbered(1..2, 2));
    let mut syncs = Syncs::new(&topic);
    syncs.expect([1]);
    topic.recreate(1);
    topic.produce(numbered(10..13, 1));
    syncs.run().assert_error("config_error", &["on_recreated_topic"]);
    syncs.set("on_recreated_topic", "restart").expect(10..13);
}

#[test]
fn an_idle_sync_does_not_forget_which_topic_it_read() {
    require_kafka!();
    let (topic, mut syncs) = synced(5);
    syncs.expect([]);
    topic.recreate(1);
    topic.produce(numbered(10..20, 1));
    syncs.run().assert_error("config_error", &["on_recreated_topic"]);
}

#[test]
fn a_deleted_topic_fails_its_own_stream_only() {
    require_kafka!();
    let gone = filled(1, 3);
    let kept = filled(1, 3);
    let streams = [gone.incremental(), kept.incremental()];
    gone.delete();
    let output = kept.broker().connector().read(&streams, None);
    output.assert_error("config_error", &[gone.name()]);
    assert_eq!(
        (output.records().count(), output.statuses(kept.name()).pop()),
        (3, Some("COMPLETE"))
    );
}
