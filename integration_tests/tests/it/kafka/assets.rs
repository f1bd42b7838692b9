//! Topics and consumer groups in the `_assets` stream.

use integration_tests::servers::kafka::{Broker, Group, Listener, PASSWORD, READER, Topic, require_kafka};
use integration_tests::{Connector, Record, unique_name, wait_until};
use serde_json::{Value, json};

use super::fixtures::{filled, numbered};
use super::security::{login, through};

/// A connector that sees only these topics and groups of the shared broker.
fn watching(names: &[&str]) -> Connector {
    Broker::shared()
        .connector()
        .with("include", names)
        .with("scope", "prod")
}

/// Requires that a run reports exactly these changes, each a name and a type, and keeps its state.
/// Returns the assets in the same order.
#[track_caller]
fn assert_changes(connector: &Connector, state: &mut Option<Value>, expected: &[(&str, &str)]) -> Vec<Value> {
    let output = connector
        .read(&[connector.discover().by_own_cursor("_assets")], state.as_ref())
        .success();
    let mut assets: Vec<_> = output.records().map(Record::json).collect();
    assets.sort_by_key(|asset| expected.iter().position(|(name, _)| asset["name"] == *name));
    let changes: Value = assets
        .iter()
        .map(|asset| json!([asset["name"], asset["_change_type"]]))
        .collect();
    assert_eq!(changes, json!(expected), "{output}");
    *state = Some(output.state());
    assets
}

fn edges_to(topics: &[&Topic]) -> Value {
    let mut urns: Vec<_> = topics
        .iter()
        .map(|topic| format!("urn:kafka:prod:topic:{}", topic.name()))
        .collect();
    urns.sort();
    urns.iter()
        .map(|urn| json!({"type": "consumed_by", "target_urn": urn}))
        .collect()
}

fn group_at_start_of(topic: &Topic) -> Group {
    let group = topic.broker().group();
    group.commit(topic, &[(0, 0)]);
    group
}

#[test]
fn a_topic_has_its_partitions_replication_and_settings() {
    require_kafka!();
    let topic = Topic::with_settings(3, &[("retention.ms", "86400000"), ("cleanup.policy", "compact")]);
    let name = topic.name();
    let asset = &assert_changes(&watching(&[name]), &mut None, &[(name, "created")])[0];
    let identity = json!([asset["urn"], asset["type"], asset["source"]]);
    assert_eq!(
        identity,
        json!([format!("urn:kafka:prod:topic:{name}"), "topic", "kafka"])
    );
    let properties = &asset["properties"];
    let keys = [
        "number_of_partitions",
        "replication_factor",
        "retention_ms",
        "cleanup_policy",
        "min_insync_replicas",
    ];
    assert_eq!(
        json!(keys.map(|key| &properties[key])),
        json!([3, 1, "86400000", "compact", "1"])
    );
    assert_eq!(properties["config"]["retention.ms"], "86400000");
    assert_eq!(properties["config"].get("max.message.bytes"), None, "a default");
}

#[test]
fn settings_and_partitions_are_changes_and_messages_are_not() {
    require_kafka!();
    let topic = filled(1, 3);
    let name = topic.name();
    let connector = watching(&[name]);
    let mut state = None;
    assert_changes(&connector, &mut state, &[(name, "created")]);
    topic.produce(numbered(3..6, 1));
    topic.delete_before(0, 2);
    assert_changes(&connector, &mut state, &[]);

    for setting in [
        ("retention.ms", "3600000"),
        ("retention.ms", "7200000"),
        ("max.message.bytes", "2000"),
    ] {
        topic.configure(&[setting]);
        let assets = assert_changes(&connector, &mut state, &[(name, "updated")]);
        assert_eq!(assets[0]["properties"]["config"][setting.0], setting.1);
    }
    topic.grow_to(2);
    let assets = assert_changes(&connector, &mut state, &[(name, "updated")]);
    assert_eq!(assets[0]["properties"]["number_of_partitions"], 2);
    topic.delete();
    assert!(
        assert_changes(&connector, &mut state, &[(name, "deleted")])[0]["_ab_cdc_deleted_at"].is_string()
    );
    assert_changes(&connector, &mut state, &[]);
}

#[test]
fn a_groups_topics_are_changes_and_its_members_and_progress_are_not() {
    require_kafka!();
    let first = filled(1, 3);
    let second = filled(1, 3);
    let mut state = None;
    let group = group_at_start_of(&first);
    let id = group.id();
    let connector = watching(&[group.id()]);
    let asset = &assert_changes(&connector, &mut state, &[(id, "created")])[0];
    assert_eq!(asset["urn"], format!("urn:kafka:prod:consumer_group:{id}"));
    assert_eq!(
        (&asset["edges"], &asset["properties"]["num_members"]),
        (&edges_to(&[&first]), &json!(0))
    );

    let member = group.join(&first);
    assert_changes(&connector, &mut state, &[]);
    let live = &assert_changes(&connector, &mut None, &[(id, "created")])[0]["properties"];
    assert_eq!(
        json!([live["state"], live["num_members"], live["protocol_type"]]),
        json!(["Stable", 1, "consumer"])
    );
    drop(member);
    group.commit(&first, &[(0, 2)]);
    assert_changes(&connector, &mut state, &[]);

    group.commit(&second, &[(0, 1)]);
    assert_eq!(
        assert_changes(&connector, &mut state, &[(id, "updated")])[0]["edges"],
        edges_to(&[&first, &second])
    );
    group.delete();
    assert_changes(&connector, &mut state, &[(id, "deleted")]);
}

#[test]
fn a_group_that_commits_nothing_has_the_edges_of_its_members() {
    require_kafka!();
    let topic = Topic::new(1);
    let group = Broker::shared().group();
    let _member = group.join(&topic);
    let assets = assert_changes(&watching(&[group.id()]), &mut None, &[(group.id(), "created")]);
    assert_eq!(assets[0]["edges"], edges_to(&[&topic]));
}

#[test]
fn a_narrower_filter_or_subscription_is_no_deletion() {
    require_kafka!();
    let kept = Topic::new(1);
    let other = Topic::new(1);
    let mut state = None;
    let both = watching(&[kept.name(), other.name()]);
    assert_changes(
        &both,
        &mut state,
        &[(kept.name(), "created"), (other.name(), "created")],
    );
    let subscribed = both
        .clone()
        .with("subscription", kept.config()["subscription"].clone());
    let narrower = [
        watching(&[kept.name()]),
        both.clone().with("exclude", [other.name()].as_slice()),
        subscribed,
    ];
    for connector in &narrower {
        assert_changes(connector, &mut state, &[]);
    }
    assert_changes(&both, &mut state, &[]);
    other.delete();
    for connector in &narrower {
        assert_changes(connector, &mut state, &[]);
    }
    assert_changes(&both, &mut state, &[(other.name(), "deleted")]);
}

#[test]
fn a_lost_privilege_fails_without_a_deletion_and_reading_needs_no_group() {
    require_kafka!();
    let broker = Broker::builder().authorizer().start();
    let topic = broker.topic_named(&unique_name("orders"), 1, &[]);
    topic.produce(numbered(0..3, 1));
    let name = topic.name();
    let group = group_at_start_of(&topic);
    let mut state = None;
    let reader = through(&topic, Listener::SaslSsl, login("PLAIN", PASSWORD));
    let acls =
        |change: &str, rule: &str| broker.acls(&format!("--{change} --allow-principal User:{READER} {rule}"));
    let sees_topic = || reader.discover().names().iter().any(|stream| stream == name);
    let reading = format!("--operation Read --topic {name}");
    let settings = format!("--operation DescribeConfigs --topic {name}");
    let describing = format!("--operation Describe --group {} --cluster", group.id());

    acls("add", &reading);
    wait_until("the topic is allowed", sees_topic);
    assert_eq!(reader.check(), Ok(()));
    assert_eq!(reader.read_all(name).integers("offset"), [0, 1, 2]);

    // The topic is listed without the settings that may not be read, and a warning says so.
    let limited = reader.read_all("_assets");
    limited.assert_warning(&[name, "DescribeConfigs"]);
    assert_eq!(
        limited.rows("_assets")[0]["properties"]["number_of_partitions"],
        1
    );
    assert_eq!(
        limited.rows("_assets")[0]["properties"]["settings_withheld"],
        true
    );

    acls("add", &settings);
    acls("add", &describing);
    wait_until("the group is allowed", || {
        reader.read_all("_assets").records().count() == 2
    });
    assert_changes(&reader, &mut state, &[(name, "created"), (group.id(), "created")]);

    acls("remove", &describing);
    wait_until("the group is denied", || {
        reader
            .read_all("_assets")
            .rows("_assets")
            .iter()
            .all(|a| a["type"] == "topic")
    });
    let assets = [reader.discover().by_own_cursor("_assets")];
    let assert_fails = |reader: &Connector, hidden: &str| {
        let output = reader.read(&assets, state.as_ref());
        output.assert_error("config_error", &[hidden, "Allow", "`exclude`"]);
        assert_eq!(output.records().count(), 0);
    };
    assert_fails(&reader, group.id());
    acls("remove", &reading);
    wait_until("the topic is denied", || !sees_topic());
    assert_fails(&reader.clone().with("exclude", [group.id()].as_slice()), name);
    assert_changes(
        &reader.clone().with("exclude", [group.id(), name].as_slice()),
        &mut state,
        &[],
    );
    reader
        .read(&[topic.incremental()], None)
        .assert_error("config_error", &[name, "Allow"]);

    assert_changes(&topic.connector(), &mut state, &[]);
}
