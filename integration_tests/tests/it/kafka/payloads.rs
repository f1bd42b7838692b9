//! JSON, text and byte payloads, and messages that cannot be decoded.

use integration_tests::servers::kafka::{Event, Topic, require_kafka};
use serde_json::json;

use super::fixtures::{Syncs, column};

fn with_a_bad_message() -> Topic {
    let topic = Topic::new(2);
    topic.produce([r#"{"n": 0}"#, "not json", r#"{"n": 2}"#].map(|text| Event::new(text).partition(1)));
    topic
}

#[test]
fn json_keeps_every_digit_and_comes_on_one_line() {
    require_kafka!();
    let unchanged = [
        r#"{"id":1234567890123456789012345678901234567890,"price":0.1000000000000000000000000000000000000010}"#,
        "[-0.0,1E400,1.10]",
        r#""a\nb \u00e9 é 😀""#,
        "true",
        "42",
    ];
    let topic = Topic::new(1);
    topic.produce(unchanged.into_iter().chain(["{\r\n\"a\":\n[1,\r2]}\n"]));
    let output = topic.connector().read_all(topic.name());
    let values: Vec<_> = output.records().map(|record| record.raw("value")).collect();
    assert_eq!(values, [&unchanged[..], &[r#"{"a":[1,2]}"#]].concat());
}

#[test]
fn a_number_that_airbyte_cannot_print_in_full_is_null_and_keeps_its_text() {
    require_kafka!();
    let topic = Topic::new(1);
    topic.produce([r#"{"huge":1e10000,"text":"1e10000","fine":1e99}"#, "-1E-10000"]);
    let output = topic.connector().read_all(topic.name());
    let sent: Vec<_> = output
        .records()
        .map(|record| (record.raw("value"), record.kept_text("value")))
        .collect();
    let kept = r#"{"huge":"1e10000","text":"1e10000","fine":1e99}"#;
    assert_eq!(
        sent,
        [
            (r#"{"huge":null,"text":"1e10000","fine":1e99}"#, Some(kept)),
            ("null", Some("-1E-10000"))
        ]
    );
}

#[test]
fn text_and_bytes_arrive_whole_and_a_stream_can_have_its_own_formats() {
    require_kafka!();
    let topic = Topic::new(1);
    topic.produce([Event::new("é\n\"\0").key("[1]"), Event::new("").key("2")]);
    let (text, base64) = (json!(["é\n\"\0", ""]), json!(["w6kKIgA=", ""]));
    let format = |name| {
        topic
            .connector()
            .with("MessageFormat", json!({"deserialization_type": name}))
    };
    let own = json!([{"name": topic.name(), "value_format": "bytes", "key_format": "json"}]);
    for (connector, keys, values) in [
        (format("TEXT"), json!(["[1]", "2"]), &text),
        (
            format("BYTES").with("key_format", "bytes"),
            json!(["WzFd", "Mg=="]),
            &base64,
        ),
        (
            format("TEXT").with("key_format", "bytes").with("streams", own),
            json!([[1], 2]),
            &base64,
        ),
    ] {
        let output = connector.read_all(topic.name());
        assert_eq!(
            (column(&output, "key"), &column(&output, "value")),
            (keys, values)
        );
        assert_eq!(column(&output, "key_id"), json!(["[1]", "2"]));
    }
}

#[test]
fn a_message_larger_than_a_fetch_arrives() {
    require_kafka!();
    let topic = Topic::with_settings(1, &[("max.message.bytes", "20000000")]);
    let large = "x".repeat(12_000_000);
    topic.produce(["1".to_owned(), format!("\"{large}\""), "2".to_owned()]);
    let output = topic.connector().read_all(topic.name());
    assert_eq!(
        Vec::from_iter(output.records().map(|record| record.raw("value").len())),
        [1, large.len() + 2, 1]
    );
}

#[test]
fn a_bad_message_fails_the_sync_at_its_offset_and_keeps_what_came_before() {
    require_kafka!();
    let mut syncs = Syncs::new(&with_a_bad_message());
    for expected in [&[0][..], &[]] {
        let failed = syncs.run();
        failed.assert_error("config_error", &["partition 1", "offset 1", "on_bad_message"]);
        assert_eq!(failed.integers("offset"), expected);
    }
    syncs
        .set("on_bad_message", "skip")
        .expect([2])
        .assert_warning(&["1 bad message was skipped"]);
    assert_eq!(syncs.expect([]).logs("WARN"), [""; 0]);
}

#[test]
fn a_bad_message_can_be_kept_as_bytes() {
    require_kafka!();
    let output = Syncs::new(&with_a_bad_message())
        .set("on_bad_message", "keep")
        .run()
        .success();
    assert_eq!(column(&output, "value"), json!([{"n": 0}, null, {"n": 2}]));
    let kept = output.records().nth(1).unwrap();
    assert_eq!(
        (kept.get("raw_value"), kept.nulled()),
        (json!("bm90IGpzb24="), vec!["value"])
    );
    assert_eq!(
        output
            .records()
            .filter(|record| record.data.contains_key("raw_value"))
            .count(),
        1
    );
}
