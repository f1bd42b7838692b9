//! What a record holds besides its value, and what identifies it.

use integration_tests::Connector;
use integration_tests::servers::kafka::{Event, Topic, require_kafka};
use serde_json::{Value, json};

use super::fixtures::column;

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
        "key": "base64:AP8B", "key_id": "base64:AP8B", "headers": headers, "value": {"a": 1},
        "_ab_cdc_deleted_at": null});
    assert_eq!(
        topic.connector().read_all(topic.name()).rows(topic.name()),
        [expected]
    );
}

#[test]
fn compacted_topics_are_keyed_by_key_id_unless_the_config_says_otherwise() {
    require_kafka!();
    let by_offset = json!([["partition"], ["offset"]]);
    let by_key = json!([["key_id"]]);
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
