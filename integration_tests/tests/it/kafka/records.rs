//! What a record holds besides its value, and what identifies it.

use integration_tests::Connector;
use integration_tests::servers::kafka::{Event, Topic, require_kafka};
use serde_json::{Value, json};

use super::fixtures::{column, filled};

const TIME: &str = "2024-03-05T10:20:30.123000Z";

fn primary_key(connector: &Connector, topic: &Topic) -> Value {
    connector.discover().stream(topic.name())["source_defined_primary_key"].clone()
}

#[test]
fn a_tombstone_is_a_record_with_its_key_and_a_deletion_mark() {
    require_kafka!();
    let topic = Topic::with_settings(1, &[("cleanup.policy", "compact")]);
    let events = [Event::new("1"), Event::null(), Event::new("null")];
    topic.produce(events.map(|event| event.key("k").at(TIME)));
    let output = topic.connector().read_all(topic.name());
    assert_eq!(column(&output, "key_id"), json!(["k", "k", "k"]));
    assert_eq!(column(&output, "value"), json!([1, null, null]));
    assert_eq!(column(&output, "_ab_cdc_deleted_at"), json!([null, TIME, null]));
}

#[test]
fn a_null_value_without_a_key_deletes_nothing() {
    require_kafka!();
    let topic = Topic::new(1);
    topic.produce([Event::null().at(TIME)]);
    let expected = json!({"topic": topic.name(), "partition": 0, "offset": 0, "timestamp": TIME, "key": null,
        "key_id": null, "headers": [], "value": null, "_ab_cdc_deleted_at": null});
    assert_eq!(
        topic.connector().read_all(topic.name()).rows(topic.name()),
        [expected]
    );
}

#[test]
fn the_key_headers_and_position_come_with_the_value() {
    require_kafka!();
    let topic = Topic::new(2);
    let event = Event::new(r#"{"a":1}"#).partition(1).key([0, 255, 1]).at(TIME);
    topic.produce([event
        .header("trace", "é\"")
        .header("trace", [255])
        .header("", "")
        .null_header("none")]);
    let headers = json!([{"key": "trace", "value": "é\""}, {"key": "trace", "value": "base64:/w=="},
        {"key": "", "value": ""}, {"key": "none", "value": null}]);
    let expected = json!({"topic": topic.name(), "partition": 1, "offset": 0, "timestamp": TIME,
        "key": "base64:AP8B", "key_id": "base64:AP8B", "headers": headers, "value": {"a": 1}, "_ab_cdc_deleted_at": null});
    assert_eq!(
        topic.connector().read_all(topic.name()).rows(topic.name()),
        [expected]
    );
}

#[test]
fn different_keys_never_share_a_key_id() {
    require_kafka!();
    let topic = Topic::new(1);
    let keys: [&[u8]; 5] = [b"", "ключ".as_bytes(), b"\xff", b"base64:/w==", b"a\0"];
    topic.produce(keys.map(|key| Event::new("1").key(key)));
    let expected = json!([
        "",
        "ключ",
        "base64:/w==",
        "base64:YmFzZTY0Oi93PT0=",
        "base64:YQA="
    ]);
    assert_eq!(
        column(&topic.connector().read_all(topic.name()), "key_id"),
        expected
    );
}

#[test]
fn every_field_sent_is_discovered_and_deselected_ones_are_left_out() {
    require_kafka!();
    let topic = Topic::new(1);
    topic.produce([Event::new("not json").key("k").header("h", "v")]);
    let connector = topic.connector().with("on_bad_message", "keep");
    let (catalog, output) = (connector.discover(), connector.read_all(topic.name()));
    let mut discovered: Vec<_> = catalog.properties(topic.name()).keys().collect();
    discovered.sort();
    assert_eq!(
        Vec::from_iter(output.records().next().unwrap().data.keys()),
        discovered
    );

    // A value that is not selected is not decoded either.
    let narrow = topic.incremental().select(&["offset", "key"]);
    let output = topic.connector().read(&[narrow], None).success();
    assert_eq!(output.rows(topic.name()), [json!({"offset": 0, "key": "k"})]);
}

#[test]
fn a_topic_is_a_stream_whose_cursor_is_the_offset() {
    require_kafka!();
    let topic = filled(1, 0);
    let stream = &topic.incremental().0["stream"];
    let facts = [
        "namespace",
        "supported_sync_modes",
        "source_defined_cursor",
        "default_cursor_field",
    ];
    assert_eq!(
        json!(facts.map(|key| &stream[key])),
        json!([null, ["full_refresh", "incremental"], true, ["offset"]])
    );
}

#[test]
fn compacted_topics_are_keyed_by_key_id_unless_the_config_says_otherwise() {
    require_kafka!();
    let (by_offset, by_key) = (json!([["partition"], ["offset"]]), json!([["key_id"]]));
    for (policy, default) in [
        ("delete", &by_offset),
        ("compact", &by_key),
        ("compact,delete", &by_key),
    ] {
        let topic = Topic::with_settings(1, &[("cleanup.policy", policy)]);
        assert_eq!(&primary_key(&topic.connector(), &topic), default, "{policy}");
        let forced = topic.connector().with("record_key", "key_id");
        assert_eq!(primary_key(&forced, &topic), by_key);
        let overridden = forced.with("streams", json!([{"name": topic.name(), "record_key": "offset"}]));
        assert_eq!(primary_key(&overridden, &topic), by_offset);
    }
}
