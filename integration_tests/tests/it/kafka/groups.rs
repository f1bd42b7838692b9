//! Taking over from a consumer group.

use integration_tests::servers::kafka::{Broker, Group, Topic, require_kafka};

use super::fixtures::{Syncs, filled, numbered};

fn from_group(topic: &Topic, group: &Group) -> Syncs {
    let mut syncs = Syncs::new(topic);
    syncs
        .set("start_from", "consumer_group")
        .set("group_id", group.id());
    syncs
}

#[test]
fn a_first_sync_can_start_at_a_groups_offsets_and_never_moves_them() {
    require_kafka!();
    let topic = filled(3, 12);
    let group = Broker::shared().group();
    // Partition 1 is finished, and partition 2 was never read.
    group.commit(&topic, &[(0, 2), (1, 4)]);
    let mut syncs = from_group(&topic, &group);
    syncs.expect([2, 5, 6, 8, 9, 11]);
    assert_eq!(group.committed(&topic), [(0, 2), (1, 4)]);

    // From here on, the state decides where a read starts, whatever the group commits.
    topic.produce(numbered(12..15, 3));
    group.commit(&topic, &[(0, 5), (1, 0), (2, 5)]);
    syncs.expect(12..15);
    syncs.expect([]);
}

#[test]
fn a_full_refresh_reads_everything_wherever_the_group_is() {
    require_kafka!();
    let topic = filled(1, 5);
    let group = Broker::shared().group();
    group.commit(&topic, &[(0, 3)]);
    let connector = topic
        .connector()
        .with("start_from", "consumer_group")
        .with("group_id", group.id());
    assert_eq!(connector.read_all(topic.name()).records().count(), 5);
}

#[test]
fn a_groups_offsets_can_be_used_while_it_has_a_member() {
    require_kafka!();
    let topic = filled(2, 6);
    let group = Broker::shared().group();
    group.commit(&topic, &[(0, 1), (1, 1)]);
    let _member = group.join(&topic);
    from_group(&topic, &group).expect(2..6);
    assert_eq!(group.committed(&topic), [(0, 1), (1, 1)]);
}

#[test]
fn a_group_that_does_not_exist_is_not_created() {
    require_kafka!();
    let topic = filled(1, 3);
    let group = Broker::shared().group();
    from_group(&topic, &group)
        .set("enable_auto_commit", true)
        .expect(0..3);
    let assets = topic
        .connector()
        .with("include", [group.id(), topic.name()].as_slice())
        .read_all("_assets");
    assert_eq!(
        assets
            .records()
            .map(|record| record.get("name"))
            .collect::<Vec<_>>(),
        [topic.name()]
    );
}

#[test]
fn expired_messages_after_a_groups_offset_fail_the_sync() {
    require_kafka!();
    let topic = filled(1, 10);
    let group = Broker::shared().group();
    group.commit(&topic, &[(0, 2)]);
    topic.delete_before(0, 7);
    let mut syncs = from_group(&topic, &group);
    syncs.run().assert_error("config_error", &["on_expired_messages"]);
    syncs.set("on_expired_messages", "continue").expect(7..10);
}
