//! Airbyte's config, subscriptions and `check`.

use integration_tests::servers::kafka::{Broker, Listener, require_kafka};
use integration_tests::{Connector, unique_name};
use serde_json::{Value, json};

use super::fixtures::{Syncs, filled, numbered, numbers};

fn pattern(pattern: &str) -> Value {
    json!({"subscription_type": "subscribe", "topic_pattern": pattern})
}

fn assign(partitions: &str) -> Value {
    json!({"subscription_type": "assign", "topic_partitions": partitions})
}

fn topics(connector: &Connector) -> Vec<String> {
    let mut names = connector.discover().names();
    names.retain(|name| name != "_assets");
    names.sort();
    names
}

#[test]
fn airbytes_config_is_accepted_and_its_record_limits_are_ignored() {
    require_kafka!();
    let topic = filled(2, 50);
    let config = json!({
        "bootstrap_servers": topic.broker().address(Listener::Plaintext),
        "subscription": pattern(topic.name()),
        "protocol": {"security_protocol": "PLAINTEXT"},
        "MessageFormat": {"deserialization_type": "JSON"},
        "test_topic": topic.name(), "group_id": unique_name("group"), "client_id": "airbyte-consumer",
        "auto_offset_reset": "latest", "enable_auto_commit": true, "auto_commit_interval_ms": 5000,
        "max_records_process": 10, "repeated_calls": 3, "polling_time": 100, "max_poll_records": 5,
        "client_dns_lookup": "use_all_dns_ips", "receive_buffer_bytes": 32768, "request_timeout_ms": 30000,
        "retry_backoff_ms": 100,
    });
    let form = &topic.connector().spec()["connectionSpecification"]["properties"];
    assert!(
        config
            .as_object()
            .unwrap()
            .keys()
            .all(|key| form[key].is_object()),
        "{form}"
    );

    let connector = Connector::new("source-kafka", config);
    assert_eq!(connector.check(), Ok(()));
    let output = connector.read_all(topic.name());
    assert_eq!(
        (numbers(&output), output.logs("WARN")),
        (Vec::from_iter(0..50), vec![])
    );
    assert!(
        output
            .logs("INFO")
            .iter()
            .any(|log| log.contains("max_records_process")),
        "{output}"
    );
}

#[test]
fn a_pattern_matches_whole_names_and_filters_narrow_it() {
    require_kafka!();
    let broker = Broker::shared();
    let stem = unique_name("shop");
    let names = ["orders", "orders.dlq", "users"].map(|end| format!("{stem}-{end}"));
    for name in &names {
        broker.topic_named(name, 1, &[]);
    }
    let matching = |text: String| broker.connector().with("subscription", pattern(&text));
    assert_eq!(topics(&matching(format!("{stem}-.*"))), names);
    assert_eq!(topics(&matching(format!("{stem}-orders|users"))), names[..1]);
    assert_eq!(topics(&matching(stem.clone())), [""; 0]);
    assert_eq!(
        topics(&matching(format!("{stem}.*")).with("exclude", json!(["*.dlq", "*users"]))),
        names[..1]
    );
}

#[test]
fn kafkas_own_topics_are_not_offered() {
    require_kafka!();
    let topic = filled(1, 1);
    topic.broker().group().commit(&topic, &[(0, 1)]);
    let everything = topic.broker().connector();
    for connector in [everything.clone().with("subscription", pattern(".*")), everything] {
        let names = topics(&connector);
        assert!(names.iter().any(|name| name == topic.name()), "{names:?}");
        assert!(!names.iter().any(|name| name.starts_with("__")), "{names:?}");
    }
}

#[test]
fn assigned_partitions_alone_are_read_and_keep_their_offsets_while_left_out() {
    require_kafka!();
    let topic = filled(3, 6);
    let name = topic.name();
    let mut syncs = Syncs::new(&topic);
    syncs
        .set("subscription", assign(&format!("{name}:0, {name}:2")))
        .expect([0, 2, 3, 5]);
    assert_eq!(topics(&syncs.connector), [name]);
    topic.produce(numbered(6..9, 3));
    syncs
        .set("subscription", assign(&format!("{name}:1")))
        .expect([1, 4, 7]);
    syncs.set("subscription", pattern(name)).expect([6, 8]);
}

#[test]
fn check_names_what_is_wrong_with_a_config() {
    require_kafka!();
    let topic = filled(2, 0);
    let name = topic.name();
    for (key, value, word) in [
        ("test_topic", json!("no_such_topic"), "no_such_topic"),
        ("subscription", assign("no_such_topic:0"), "no_such_topic"),
        ("subscription", assign(&format!("{name}:2")), &format!("{name}:2")),
        ("subscription", assign(name), "topic_partitions"),
        ("subscription", pattern("orders("), "topic_pattern"),
        ("start_from", json!("consumer_group"), "group_id"),
        ("key_format", json!("registry"), "registry"),
        (
            "streams",
            json!([{"name": name, "value_format": "registry"}]),
            "registry",
        ),
        (
            "streams",
            json!([{"name": name, "value_format": "yaml"}]),
            "value_format",
        ),
        ("on_bad_message", json!("ignore"), "on_bad_message"),
        ("bootstrap_servers", json!(" , "), "bootstrap_servers"),
    ] {
        let outcome = topic.connector().with(key, value.clone()).check();
        assert!(
            outcome.as_ref().is_err_and(|message| message.contains(word)),
            "{key} {value}: {outcome:?}"
        );
    }
}
