//! Where a read starts and ends.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use integration_tests::servers::kafka::{Broker, Event, Topic, require_kafka};
use serde_json::json;

use super::fixtures::{BULK, Syncs, filled, numbered, numbers, positions, start_long_read};

#[test]
fn a_sync_whose_output_was_lost_is_repeated_from_the_old_state() {
    require_kafka!();
    let topic = filled(2, 10);
    let mut syncs = Syncs::new(&topic);
    syncs
        .set("group_id", topic.broker().group().id())
        .set("enable_auto_commit", true)
        .expect(0..10);
    let old = syncs.state.clone();

    topic.produce(numbered(10..110, 2));
    syncs.expect(10..110);
    syncs.state = old;
    syncs.expect(10..110);
    syncs.expect([]);
}

#[test]
fn a_reset_reads_everything_again_under_the_same_group_id() {
    require_kafka!();
    let topic = filled(2, 20);
    let group = Broker::shared().group();
    group.commit(&topic, &[(0, 10), (1, 10)]);
    let mut syncs = Syncs::new(&topic);
    syncs.set("group_id", group.id()).expect(0..20);
    syncs.state = None;
    syncs.expect(0..20);
}

#[test]
fn a_read_stops_at_the_end_offsets_of_its_start() {
    require_kafka!();
    let topic = Topic::new(2);
    let running = start_long_read(&topic, &topic.connector());
    topic.produce(numbered(-10..0, 1));
    topic.produce([Event::json(&json!({"n": -11})).partition(1)]);
    let first = running.finish().success();
    assert_eq!(first.integers("offset"), Vec::from_iter(0..BULK as i64));

    let mut syncs = Syncs::new(&topic);
    syncs.state = Some(first.state());
    syncs.expect(-11..0);
}

#[test]
fn a_producer_that_never_stops_neither_holds_up_a_read_nor_fails_it() {
    require_kafka!();
    let topic = filled(2, 2);
    let is_done = AtomicBool::new(false);
    let mut syncs = Syncs::new(&topic);
    let mut sent = Vec::new();
    let (outputs, produced) = std::thread::scope(|scope| {
        let endless = numbered(2..i64::MAX, 2).take_while(|_| !is_done.load(Ordering::SeqCst));
        let paced = endless.inspect(|_| std::thread::sleep(Duration::from_micros(300)));
        let producer = scope.spawn(|| topic.produce_with(&[("linger.ms", "0")], paced).len());
        let outputs = Vec::from_iter((0..10).map(|_| syncs.run()));
        is_done.store(true, Ordering::SeqCst);
        (outputs, producer.join().unwrap())
    });
    for output in outputs.into_iter().chain([syncs.run()]) {
        sent.extend(numbers(&output.success()));
    }
    sent.sort_unstable();
    assert!(
        sent == Vec::from_iter(0..2 + produced as i64),
        "{} of {produced}",
        sent.len()
    );
}

#[test]
fn a_first_sync_starts_at_the_oldest_offset() {
    require_kafka!();
    let topic = filled(1, 50_010);
    topic.delete_before(0, 50_000);
    let output = Syncs::new(&topic).expect(50_000..50_010);
    assert_eq!(output.logs("WARN"), [""; 0]);
}

#[test]
fn an_empty_or_emptied_topic_gives_no_records_and_later_messages_arrive() {
    require_kafka!();
    for count in [0, 10] {
        let topic = filled(2, count);
        topic.delete_before(0, count / 2);
        topic.delete_before(1, count / 2);
        let mut syncs = Syncs::new(&topic);
        syncs.expect([]);
        syncs.expect([]);
        topic.produce(numbered(10..13, 2));
        syncs.expect(10..13);
    }
}

#[test]
fn gaps_that_compaction_leaves_cause_no_error_or_warning() {
    require_kafka!();
    let topic = Topic::with_settings(1, Topic::COMPACTED);
    let keyed = |n: i64, key: &str| Event::json(&json!({"n": n})).key(key);
    topic.produce([keyed(0, "a"), keyed(1, "b"), keyed(2, "b")]);
    let mut behind = Syncs::new(&topic);
    behind.run().success();
    topic.produce((3..8).map(|n| keyed(n, "b")));
    // The marker of this transaction takes offset 9.
    let mut transaction = topic.begin();
    transaction.produce([keyed(8, "c")]);
    transaction.commit();
    topic.produce([keyed(10, "d")]);
    topic.wait_for_compaction(4);

    assert_eq!(
        Syncs::new(&topic).expect([0, 7, 8, 10]).integers("offset"),
        [0, 7, 8, 10]
    );
    // Compaction removed both the last message that this state saw and the next one to read.
    assert_eq!(behind.expect([7, 8, 10]).logs("WARN"), [""; 0]);
    behind.expect([]);
}

#[test]
fn added_partitions_are_read_from_their_start() {
    require_kafka!();
    let topic = filled(1, 5);
    let mut syncs = Syncs::new(&topic);
    syncs.expect(0..5);
    topic.grow_to(3);
    topic.produce(numbered(5..14, 3));
    syncs.expect(5..14);
    syncs.expect([]);
}

#[test]
fn aborted_messages_are_never_sent_and_markers_do_not_hold_up_the_end() {
    require_kafka!();
    let topic = Topic::new(2);
    let mut syncs = Syncs::new(&topic);
    for (batch, commits) in [
        (0..4, false),
        (4..8, true),
        (8..12, false),
        (12..16, false),
        (16..20, true),
    ] {
        let mut transaction = topic.begin();
        transaction.produce(numbered(batch.clone(), 2));
        if commits {
            transaction.commit();
        } else {
            transaction.abort();
        }
        syncs.expect(batch.filter(|_| commits));
    }
    syncs.expect([]);
    Syncs::new(&topic).expect((4..8).chain(16..20));
}

#[test]
fn an_open_transaction_holds_back_its_partition_until_it_ends() {
    require_kafka!();
    let topic = filled(2, 2);
    let mut transaction = topic.begin();
    transaction.produce(numbered(2..4, 1));
    topic.produce(numbered(4..6, 2));
    let mut syncs = Syncs::new(&topic);
    syncs.expect([0, 1, 5]);
    syncs.expect([]);
    transaction.commit();
    syncs.expect([2, 3, 4]);
}

#[test]
fn every_compression_codec_is_read_also_from_the_middle_of_a_batch() {
    require_kafka!();
    // The broker unpacks native codecs into its folder, and a container may not execute files from there.
    let broker = Broker::builder().local().start();
    let topic = broker.topic(5, &[]);
    let group = broker.group();
    for (partition, codec) in (0..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        // A batch that compression would not shrink is sent as it is.
        let events =
            (0..20).map(|n| Event::json(&json!({"n": n, "text": codec.repeat(99)})).partition(partition));
        topic.produce_with(&[("compression.type", codec), ("linger.ms", "50")], events);
        group.commit(&topic, &[(partition, 7)]);
    }
    Syncs::new(&topic).expect((0..20).flat_map(|n| [n; 5]));
    let mut halfway = Syncs::new(&topic);
    halfway
        .set("start_from", "consumer_group")
        .set("group_id", group.id());
    halfway.expect((7..20).flat_map(|n| [n; 5]));
}

#[test]
fn several_topics_keep_their_own_offsets_in_one_read() {
    require_kafka!();
    let topics = [filled(3, 9), filled(1, 0), filled(2, 4)];
    let streams = topics.each_ref().map(Topic::incremental);
    let connector = Broker::shared().connector();
    let first = connector.read(&streams, None).success();
    assert_eq!(
        topics
            .each_ref()
            .map(|topic| first.records_of(topic.name()).count()),
        [9, 0, 4]
    );
    assert!(
        first
            .records()
            .all(|record| record.get("topic") == record.stream())
    );

    topics[1].produce(numbered(20..21, 1));
    topics[2].produce(numbered(21..22, 2));
    let second = connector.read(&streams, Some(&first.state())).success();
    assert_eq!(
        (numbers(&second), positions(&second)),
        (vec![20, 21], vec![(0, 0), (1, 2)])
    );
}
