//! Date windows over timestamps that are out of order.

use integration_tests::servers::kafka::{Event, Topic, require_kafka};
use serde_json::{Value, json};

use super::fixtures::{Syncs, numbers};

/// A message whose `n` is the day of January 2024 that it is stamped with.
fn on_day(day: i64) -> Event {
    Event::json(&json!({"n": day})).at(&format!("{}T12:00:00Z", date(day)))
}

fn date(day: i64) -> String {
    format!("2024-01-{day:02}")
}

/// Days 1 to 9, shuffled over two partitions.
fn shuffled() -> Topic {
    let topic = Topic::new(2);
    topic.produce(
        [9, 1, 5, 3, 7]
            .map(on_day)
            .into_iter()
            .chain([4, 8, 2, 6].map(|day| on_day(day).partition(1))),
    );
    topic
}

#[test]
fn a_window_includes_its_start_and_excludes_its_end() {
    require_kafka!();
    let topic = Topic::new(1);
    let times = [
        "03T00:00:00",
        "02T23:59:59.999",
        "01T23:59:59.999",
        "02T00:00:00",
        "02T00:00:00.001",
    ];
    topic.produce(times.map(|time| Event::new("1").at(&format!("2024-01-{time}Z"))));
    for (start, end, offsets) in [
        ("2024-01-02", "2024-01-03", &[1, 3, 4][..]),
        (
            "2024-01-02T00:00:00.0005Z",
            "2024-01-03T00:00:00.0005Z",
            &[0, 1, 4],
        ),
        ("2024-01-02T02:00:00+02:00", "", &[0, 1, 3, 4]),
        ("1960-01-01", "2024-01-02", &[2]),
        ("2024-02-01", "", &[]),
    ] {
        let connector = topic.connector().with("start_date", start).with("end_date", end);
        assert_eq!(
            connector.read_all(topic.name()).integers("offset"),
            offsets,
            "{start} to {end}"
        );
        let incremental = connector.read(&[topic.incremental()], None).success();
        assert_eq!(incremental.integers("offset"), offsets, "{start} to {end}");
    }
}

#[test]
fn messages_that_end_date_held_back_arrive_once_when_it_moves() {
    require_kafka!();
    let topic = shuffled();
    let mut syncs = Syncs::new(&topic);
    syncs.set("end_date", date(4)).expect(1..4);
    syncs.expect([]);
    // Day 2 arrives late for the window that was read. Day 20 is after every `end_date` below.
    topic.produce([2, 20].map(on_day));
    syncs.set("end_date", date(7)).expect([2, 4, 5, 6]);
    syncs.set("end_date", date(5)).expect([]);
    syncs.set("end_date", Value::Null).expect([7, 8, 9, 20]);
    syncs.expect([]);
}

#[test]
fn moving_start_date_back_sends_only_what_was_left_out() {
    require_kafka!();
    let topic = shuffled();
    let mut syncs = Syncs::new(&topic);
    syncs.set("start_date", date(7)).expect(7..10);
    topic.produce([1, 10].map(on_day));
    syncs.expect([10]);
    syncs.set("start_date", date(4)).expect(4..7);
    syncs.set("start_date", Value::Null).expect([1, 1, 2, 3]);
    syncs.expect([]);
}

#[test]
fn a_streams_own_window_overrides_the_sources() {
    require_kafka!();
    let topic = shuffled();
    let connector = topic.connector().with("start_date", date(8));
    for (own, days) in [
        (
            json!({"name": topic.name(), "start_date": date(2), "end_date": date(4)}),
            2..4,
        ),
        (json!({"name": topic.name(), "ignore_dates": true}), 1..10),
    ] {
        let output = connector
            .clone()
            .with("streams", json!([own]))
            .read_all(topic.name());
        assert_eq!(numbers(&output), Vec::from_iter(days));
    }
}

#[test]
fn a_bad_message_outside_the_window_is_not_decoded() {
    require_kafka!();
    let topic = Topic::new(1);
    topic.produce([
        on_day(1),
        Event::new("not json").at("2024-01-20T00:00:00Z"),
        on_day(2),
    ]);
    Syncs::new(&topic).set("end_date", date(10)).expect([1, 2]);
}

#[test]
fn messages_that_end_date_held_back_and_that_then_expired_fail_the_sync() {
    require_kafka!();
    let topic = Topic::new(1);
    topic.produce([9, 1, 8].map(on_day));
    let mut syncs = Syncs::new(&topic);
    syncs.set("end_date", date(5)).expect([1]);
    topic.delete_before(0, 2);
    syncs
        .set("end_date", Value::Null)
        .run()
        .assert_error("config_error", &["on_expired_messages"]);
    syncs.set("on_expired_messages", "continue").expect([8]);
}

#[test]
fn any_series_of_windows_sends_each_message_once_when_a_window_first_holds_it() {
    require_kafka!();
    let topic = Topic::new(3);
    let mut random = fastrand::Rng::with_seed(6);
    let mut syncs = Syncs::new(&topic);
    let mut unsent = Vec::new();
    for round in (0..12).rev() {
        let days: Vec<_> = (0..8).map(|_| random.i64(1..28)).collect();
        topic.produce(days.iter().map(|&day| on_day(day).partition(random.i32(0..3))));
        unsent.extend(days);
        unsent.sort_unstable();
        let start = random.i64(1..22);
        let window = if round == 0 {
            1..28
        } else {
            start..start + random.i64(1..9)
        };
        syncs
            .set("start_date", date(window.start))
            .set("end_date", date(window.end));
        syncs.expect(unsent.extract_if(.., |day| window.contains(day)));
    }
    syncs.expect([]);
}
