//! Reading through a schema registry: evolution, references, keys, credentials and faults.

use apache_avro::Schema;
use apache_avro::types::Value as Datum;
use apache_avro::writer::datum::GenericDatumWriter;
use integration_tests::fakes::schema_registry::{Registered, Registry};
use integration_tests::servers::kafka::{Event, Topic, require_kafka};
use integration_tests::{Connector, Output};
use serde_json::{Value, json};

/// A topic, and a registry of its own.
pub(super) struct Fixture {
    pub(super) topic: Topic,
    pub(super) registry: Registry,
}

impl Fixture {
    pub(super) fn new() -> Self {
        Self {
            topic: Topic::new(1),
            registry: Registry::start(),
        }
    }

    /// Registers a new version of the schema of the topic's values.
    pub(super) fn register(
        &self,
        format: &str,
        schema: impl ToString,
        references: &[(&str, &Registered)],
    ) -> Registered {
        self.registry.register(
            &format!("{}-value", self.topic.name()),
            format,
            schema,
            references,
        )
    }

    pub(super) fn produce(&self, values: impl IntoIterator<Item = Vec<u8>>) {
        self.topic.produce(values.into_iter().map(Event::new));
    }

    /// A connector for the topic and the registry, with these further keys in `MessageFormat`.
    fn connector(&self, settings: &[(&str, &str)]) -> Connector {
        let mut format = self.registry.message_format();
        for (key, value) in settings {
            format[*key] = json!(value);
        }
        self.topic.connector().with("MessageFormat", format)
    }

    pub(super) fn read(&self) -> Output {
        self.connector(&[]).read_all(self.topic.name())
    }

    pub(super) fn schema(&self, field: &str) -> Value {
        self.connector(&[]).discover().properties(self.topic.name())[field].clone()
    }
}

pub(super) fn record(name: &str, fields: Value) -> Value {
    let fields = fields
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, kind)| json!({"name": name, "type": kind}));
    json!({"type": "record", "name": name, "fields": fields.collect::<Value>()})
}

/// Encodes with Apache's library. Logical types are given as their underlying values.
pub(super) fn avro(schema: &Value, value: Value) -> Vec<u8> {
    let schema = Schema::parse_str(&schema.to_string().replace("logicalType", "note")).unwrap();
    let datum = Datum::try_from(value).unwrap().resolve(&schema).unwrap();
    GenericDatumWriter::builder(&schema)
        .build()
        .unwrap()
        .write_value_to_vec(datum)
        .unwrap()
}

pub(super) fn values(output: &Output) -> Value {
    output.records().map(|record| record.get("value")).collect()
}

pub(super) fn field_names(schema: &Value) -> Vec<&str> {
    schema["properties"]
        .as_object()
        .expect("properties")
        .keys()
        .map(String::as_str)
        .collect()
}

#[test]
fn each_message_has_its_writers_schema_and_discover_covers_them_all() {
    require_kafka!();
    let fixture = Fixture::new();
    let old = record("Order", json!({"id": "int", "dropped": "string", "size": "int"}));
    let new = record(
        "Order",
        json!({"added": "boolean", "id": "long", "size": "double"}),
    );
    let first = fixture.register("AVRO", &old, &[]);
    let second = fixture.register("AVRO", &new, &[]);
    fixture.registry.delete_softly(&first);
    let one = json!({"id": 1, "dropped": "x", "size": 2});
    let two = json!({"added": true, "id": 2, "size": 0.5});
    let payloads = [
        first.frame(&avro(&old, one.clone())),
        second.frame(&avro(&new, two.clone())),
    ];
    fixture.produce([payloads.clone(), payloads].concat());

    assert_eq!(values(&fixture.read()), json!([one, two, one, two]));
    assert_eq!(fixture.registry.requests("/schemas/ids/"), 2);
    let schema = fixture.schema("value");
    assert_eq!(field_names(&schema), ["id", "dropped", "size", "added"]);
    assert_eq!(schema["properties"]["id"]["airbyte_type"], "integer");
    assert_eq!(schema["properties"]["size"], json!({"type": ["number", "null"]}));
}

#[test]
fn an_avro_key_is_decoded_and_a_tombstone_marks_its_deletion() {
    require_kafka!();
    let fixture = Fixture::new();
    let schema = record("Key", json!({"id": "long"}));
    let key = fixture
        .registry
        .register(&format!("{}-key", fixture.topic.name()), "AVRO", &schema, &[]);
    let key = key.frame(&avro(&schema, json!({"id": 7})));
    let value = fixture.register("AVRO", json!("int"), &[]).frame(&[2]);
    fixture
        .topic
        .produce([Event::new(value).key(&key), Event::null().key(&key)]);

    let rows = fixture.read().rows(fixture.topic.name());
    let seen = rows
        .iter()
        .map(|row| json!([row["key"], row["value"], row["_ab_cdc_deleted_at"].is_string()]));
    assert_eq!(
        seen.collect::<Value>(),
        json!([[{"id": 7}, 1, false], [{"id": 7}, null, true]])
    );
    assert!(rows[0]["key_id"].is_string() && rows[0]["key_id"] == rows[1]["key_id"]);
    assert_eq!(field_names(&fixture.schema("key")), ["id"]);
}

#[test]
fn avro_references_are_followed_to_any_depth() {
    require_kafka!();
    let fixture = Fixture::new();
    let city = fixture.registry.register(
        "geo/city",
        "AVRO",
        record("geo.City", json!({"name": "string"})),
        &[],
    );
    let address = record("geo.Address", json!({"city": "City"}));
    let address = fixture
        .registry
        .register("address", "AVRO", address, &[("geo.City", &city)]);
    let user = record("shop.User", json!({"home": "geo.Address", "born": "geo.City"}));
    let user = fixture.register("AVRO", user, &[("geo.Address", &address), ("geo.City", &city)]);
    fixture.produce([user.frame(b"\x02A\x02B")]);

    assert_eq!(
        values(&fixture.read()),
        json!([{"home": {"city": {"name": "A"}}, "born": {"name": "B"}}])
    );
    assert_eq!(
        field_names(&fixture.schema("value")["properties"]["home"]["properties"]["city"]),
        ["name"]
    );
}

#[test]
fn an_id_means_the_schema_of_its_topics_context_and_so_do_its_references() {
    require_kafka!();
    let registry = Registry::start();
    let topics = [Topic::new(1), Topic::new(1)];
    // Both contexts have the same ids, and each schema can decode the other's bytes.
    for (topic, (context, field)) in topics.iter().zip([("", "net"), (":.eu:", "gross")]) {
        let register = |subject: &str, schema: Value, references: &[(&str, &Registered)]| {
            registry.register(&format!("{context}{subject}"), "AVRO", schema, references)
        };
        let price = register("price", record("Price", json!({field: "int"})), &[]);
        let order = record("Order", json!({field: "Price"}));
        let value = register(&format!("{}-value", topic.name()), order, &[("Price", &price)]);
        let key = register(
            &format!("{}-key", topic.name()),
            record("Key", json!({field: "int"})),
            &[],
        );
        topic.produce([Event::new(value.frame(&[2])).key(key.frame(&[4]))]);
    }
    let pattern = format!("{}|{}", topics[0].name(), topics[1].name());
    let connector = (topics[0]
        .connector()
        .with("MessageFormat", registry.message_format()))
    .with(
        "subscription",
        json!({"subscription_type": "subscribe", "topic_pattern": pattern}),
    );
    let catalog = connector.discover();
    let streams = topics.each_ref().map(|topic| catalog.by_own_cursor(topic.name()));
    let output = connector.read(&streams, None).success();
    for (topic, field) in topics.iter().zip(["net", "gross"]) {
        let row = &output.rows(topic.name())[0];
        assert_eq!(
            (&row["value"], &row["key"]),
            (&json!({field: {field: 1}}), &json!({field: 2}))
        );
        assert_eq!(field_names(&catalog.properties(topic.name())["value"]), [field]);
    }
}

#[test]
fn a_message_of_another_subject_is_decoded_in_its_topics_context() {
    require_kafka!();
    let fixture = Fixture::new();
    let register = |subject: &str, field: &str| {
        fixture
            .registry
            .register(subject, "AVRO", record("R", json!({field: "int"})), &[])
    };
    register("original-value", "wrong");
    let original = register(":.eu:original-value", "right");
    register(&format!(":.eu:{}-value", fixture.topic.name()), "unused");
    fixture.produce([original.frame(&[2])]);
    assert_eq!(values(&fixture.read()), json!([{"right": 1}]));
}

#[test]
fn the_strategy_chooses_the_subjects_that_describe_a_topic() {
    require_kafka!();
    let fixture = Fixture::new();
    let topic = fixture.topic.name();
    for (suffix, field) in [
        ("shop.Paid", "amount"),
        ("shop.Sent", "carrier"),
        ("eu-shop.Paid", "foreign"),
    ] {
        let schema = record("R", json!({field: "int"}));
        fixture
            .registry
            .register(&format!("{topic}-{suffix}"), "AVRO", schema, &[]);
    }
    let schema = |strategy| {
        fixture
            .connector(&[("deserialization_strategy", strategy)])
            .discover()
            .properties(topic)["value"]
            .clone()
    };
    assert_eq!(
        field_names(&schema("TopicRecordNameStrategy")),
        ["amount", "carrier"]
    );
    assert_eq!(schema("RecordNameStrategy").get("properties"), None);
}

#[test]
fn basic_credentials_are_sent_and_wrong_ones_are_named() {
    require_kafka!();
    let fixture = Fixture::new();
    fixture.registry.require("Basic cmVhZGVyOnMzY3JldA==");
    fixture.produce([fixture.register("AVRO", json!("int"), &[]).frame(&[2])]);
    let login = |password| {
        fixture.connector(&[
            ("schema_registry_username", "reader"),
            ("schema_registry_password", password),
        ])
    };
    assert_eq!(login("s3cret").check(), Ok(()));
    assert_eq!(
        values(&login("s3cret").read_all(fixture.topic.name())),
        json!([1])
    );
    let refusal = login("mistyped").check().unwrap_err();
    assert!(
        refusal.contains("schema_registry_password") && !refusal.contains("mistyped"),
        "{refusal}"
    );
}

#[test]
fn corrupt_payloads_are_bad_messages() {
    require_kafka!();
    let fixture = Fixture::new();
    let text = fixture.register("AVRO", json!("string"), &[]);
    let unknown = vec![0, 0, 0, 0, 99, 0];
    let corrupt = [
        unknown.clone(),
        unknown,
        text.frame(b"\x04a"),
        text.frame(b"\x02ab"),
        b"plain".into(),
        vec![0],
    ];
    fixture.produce(corrupt.into_iter().chain([text.frame(b"\x02a")]));

    let skipped = fixture
        .connector(&[])
        .with("on_bad_message", "skip")
        .read_all(fixture.topic.name());
    assert_eq!(skipped.integers("offset"), [6]);
    assert_eq!(fixture.registry.requests("/schemas/ids/99?subject="), 1);
    let failed = fixture.connector(&[]).read(&[fixture.topic.incremental()], None);
    failed.assert_error("config_error", &["offset 0", "schema 99"]);
}

#[test]
fn a_failure_of_the_registry_is_never_skipped_as_a_bad_message() {
    require_kafka!();
    let fixture = Fixture::new();
    fixture.produce([fixture.register("AVRO", json!("int"), &[]).frame(&[2])]);
    let streams = [fixture.topic.incremental()];
    let read = |url: &str| {
        let connector = fixture.connector(&[("schema_registry_url", url)]);
        connector
            .with("on_bad_message", "skip")
            .with("key_format", "text")
            .read(&streams, None)
    };
    let url = fixture.registry.url();
    let empty = Registry::start();
    read(&format!("{url}/wrong")).assert_error("config_error", &["404", "schema_registry_url"]);
    read(&empty.url()).assert_error("config_error", &["nor any other", "schema_registry_url"]);
    for (status, class) in [
        (401, "config_error"),
        (403, "config_error"),
        (500, "transient_error"),
        (503, "transient_error"),
    ] {
        fixture.registry.fail_lookups(Some(status));
        read(&url).assert_error(class, &["schema registry", &status.to_string()]);
    }
    fixture.registry.fail_lookups(None);
    assert_eq!(values(&read(&url).success()), json!([1]));
}
