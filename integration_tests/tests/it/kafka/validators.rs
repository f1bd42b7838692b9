//! Airbyte's own Python packages validate source-kafka's output, and its image reads from a broker.

use integration_tests::servers::kafka::{Broker, Event, Topic, require_kafka};
use integration_tests::{Stream, unique_name};
use serde_json::{Value, json};

use super::fixtures::{filled, numbered};
use crate::image::{self, Volume, select};
use crate::validators::Validators;

#[test]
fn messages_match_the_protocol_models_and_the_discovered_schemas() {
    require_kafka!();
    let topic = filled(2, 10);
    let group = Broker::shared().group();
    topic.produce(["[1]", "\"text\"", "1.5", "true", "null", "not json"]);
    topic.produce([Event::null().key([255]).header("h", [255]).null_header("n")]);
    group.commit(&topic, &[(0, 1)]);
    let connector = topic
        .connector()
        .with("on_bad_message", "keep")
        .with("include", json!([topic.name(), group.id()]));
    let catalog = connector.discover();
    // A stream whose topic is gone adds the messages of a failure.
    let mut gone = catalog.full_refresh(topic.name());
    gone.0["stream"]["name"] = "gone".into();
    let streams = [
        catalog.by_own_cursor(topic.name()),
        catalog.by_own_cursor("_assets"),
        gone,
    ];

    let counts = Validators::new().validate_commands(&connector, &streams);
    assert_eq!(counts["RECORD"], 17 + 2, "{counts}");
    for kind in ["SPEC", "CONNECTION_STATUS", "CATALOG", "STATE", "TRACE"] {
        assert!(counts.get(kind).is_some(), "no {kind} in {counts}");
    }
}

#[test]
fn pyairbyte_gets_only_the_new_messages_in_a_second_sync() {
    require_kafka!();
    let topic = filled(2, 100);
    let validators = Validators::new();
    let sync = || validators.pyairbyte("source-kafka", &topic.config(), topic.name(), None);
    assert_eq!(sync()["received"], 100);
    topic.produce(numbered(100..102, 2));
    let second = sync();
    assert_eq!(
        (
            second["received"].as_u64(),
            second["rows"].as_array().unwrap().len()
        ),
        (Some(2), 102)
    );
}

#[test]
fn pyairbyte_keeps_the_latest_message_of_each_key_of_a_compacted_topic() {
    require_kafka!();
    let topic = Topic::with_settings(1, &[("cleanup.policy", "compact")]);
    let validators = Validators::new();
    let sync = || validators.pyairbyte("source-kafka", &topic.config(), topic.name(), None);
    topic.produce(["a", "b"].map(|key| Event::new("{}").key(key)));
    assert_eq!(sync()["received"], 2);
    topic.produce([Event::new("{}").key("a")]);
    let second = sync();
    let mut offsets: Vec<_> = second["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["offset"].as_i64())
        .collect();
    offsets.sort();
    assert_eq!(offsets, [Some(1), Some(2)], "{second}");
}

#[test]
fn the_image_reads_resumes_and_passes_the_cdk_tests() {
    require_kafka!();
    let Some(image) = image::build("source-kafka") else {
        return;
    };
    let network = unique_name("tidemark-test");
    let topic = Broker::builder().network(&network).start().topic(1, &[]);
    let config = json!({"bootstrap_servers": topic.broker().network_address()});
    let volume = Volume::new(&config, &Stream::catalog(&[topic.incremental()]));
    let read = |state: Option<&Value>| volume.read(&image, &network, state);

    topic.produce(numbered(0..3, 1));
    let first = read(None);
    assert_eq!(select(&first, "/record/data/value/n"), [0, 1, 2]);
    topic.produce(numbered(3..4, 1));
    assert_eq!(
        select(&read(select(&first, "/state").last()), "/record/data/value/n"),
        [3]
    );

    let mut invalid = config.clone();
    invalid["test_topic"] = "no_such_topic".into();
    Validators::new().cdk_image_tests(&image, &network, &config, &invalid);
}
