//! Streams keyed by `key_id`, whose copy must hold the latest value of each key.

use integration_tests::servers::kafka::{Event, Topic, require_kafka};
use integration_tests::wait_until;
use serde_json::json;

use super::fixtures::Syncs;

const COMPACT: (&str, &str) = ("cleanup.policy", "compact");

fn keyed(n: i64, key: &str) -> Event {
    Event::json(&json!({"n": n})).key(key)
}

#[test]
fn added_partitions_fail_a_keyed_stream_until_it_is_keyed_by_offset() {
    require_kafka!();
    let topic = Topic::with_settings(1, &[COMPACT]);
    topic.produce([keyed(0, "b"), keyed(1, "a")]);
    let mut syncs = Syncs::new(&topic);
    syncs.expect([0, 1]);
    topic.grow_to(2);
    // The newer value gets the lower offset.
    topic.produce([keyed(2, "a").partition(1)]);
    syncs
        .run()
        .assert_error("config_error", &["from 1 to 2 partitions", "`record_key`"]);

    // A first read finds the key twice, and its state does not hide that from a retry.
    let mut fresh = Syncs::new(&topic);
    for _ in 0..2 {
        fresh
            .run()
            .assert_error("config_error", &["partition", "`record_key`"]);
    }

    let by_offset = topic.connector().with("record_key", "offset");
    let output = by_offset
        .read(&[by_offset.discover().by_own_cursor(topic.name())], None)
        .success();
    assert_eq!(output.records().count(), 3);
}

#[test]
fn partitions_that_are_added_before_any_message_are_harmless() {
    require_kafka!();
    let topic = Topic::with_settings(1, &[COMPACT]);
    let mut syncs = Syncs::new(&topic);
    syncs.expect([]);
    topic.grow_to(2);
    topic.produce([
        keyed(0, "a").partition(0),
        keyed(1, "b").partition(1),
        keyed(2, "b").partition(1),
    ]);
    syncs.expect(0..3);
}

#[test]
fn a_tombstone_that_compaction_removed_unread_fails_the_sync() {
    require_kafka!();
    let topic = Topic::with_settings(1, &[Topic::COMPACTED, &[("delete.retention.ms", "0")]].concat());
    topic.produce([keyed(0, "a")]);
    let mut syncs = Syncs::new(&topic);
    syncs.expect([0]);
    // A late sync is harmless while no offset is empty.
    topic.produce([keyed(1, "b")]);
    syncs.expect([1]);

    let tombstone = topic.produce([Event::null().key("a")])[0];
    wait_until("the tombstone is removed", || {
        topic.produce([keyed(2, "c")]);
        !topic.retained().contains(&tombstone)
    });
    for _ in 0..2 {
        syncs
            .run()
            .assert_error("config_error", &["offsets 2 to", "`delete.retention.ms`"]);
    }
    let keys = |syncs: &mut Syncs| super::fixtures::column(&syncs.run().success(), "key_id");
    assert_eq!(keys(&mut Syncs::new(&topic))[0], "b");
    assert_eq!(keys(syncs.set("on_expired_messages", "continue"))[0], "c");
}

#[test]
fn messages_without_a_key_are_not_merged_into_one_row() {
    require_kafka!();
    // A compacted topic refuses such messages, but keeps those from before it was compacted.
    let topic = Topic::new(1);
    topic.produce([keyed(0, "a"), Event::json(&json!({"n": 1})), keyed(2, "b")]);
    topic.configure(&[COMPACT]);
    wait_until("the topic is compacted", || {
        topic.incremental().0["stream"]["source_defined_primary_key"] == json!([["key_id"]])
    });
    let mut syncs = Syncs::new(&topic);
    for policy in ["fail", "keep"] {
        let failed = syncs.set("on_bad_message", policy).run();
        failed.assert_error("config_error", &["offset 1 has no key", "`record_key`"]);
    }
    syncs
        .set("on_bad_message", "skip")
        .expect([2])
        .assert_warning(&["1 bad message was", "no key"]);
}
