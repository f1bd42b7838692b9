//! The values of Avro, Protobuf and JSON Schema, as records and in `discover`.

use integration_tests::servers::kafka::require_kafka;
use prost_reflect::prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde_json::{Value, json};

use super::registry::{Fixture, avro, field_names, record, values};

#[test]
fn avro_values_are_plain_and_exact() {
    require_kafka!();
    let logical = |kind: &str, name: &str| json!({"type": kind, "logicalType": name, "scale": 4});
    let fixed =
        |name: &str, size: u8| json!({"type": "fixed", "name": name, "size": size, "logicalType": name});
    let millis = 1_709_634_030_123_i64;
    let cases = [
        (json!(["null", "long"]), json!(i64::MAX), "9223372036854775807"),
        (json!(["null", "long"]), json!(null), "null"),
        (json!("float"), json!(0.1), "0.1"),
        (json!("double"), json!("NaN"), "null"),
        (json!("string"), json!("a\n東"), r#""a\n東""#),
        (json!("bytes"), json!([0, 255]), r#""AP8=""#),
        (
            json!({"type": "enum", "name": "E", "symbols": ["A", "B"]}),
            json!("B"),
            r#""B""#,
        ),
        (
            json!({"type": "array", "items": ["null", "boolean"]}),
            json!([true, null]),
            "[true,null]",
        ),
        (
            json!({"type": "map", "values": "int"}),
            json!({"k": -1}),
            r#"{"k":-1}"#,
        ),
        (logical("bytes", "decimal"), json!([255]), "-0.0001"),
        (
            logical("bytes", "decimal"),
            json!([1, 0, 0, 0, 0, 0, 0, 0, 0, 1]),
            "472236648286964521.3697",
        ),
        (logical("bytes", "big-decimal"), json!([2, 120, 4]), "1.20"),
        (logical("int", "date"), json!(19_787), r#""2024-03-05""#),
        (logical("int", "time-millis"), json!(1001), r#""00:00:01.001000""#),
        (logical("long", "time-micros"), json!(1), r#""00:00:00.000001""#),
        (
            logical("long", "timestamp-millis"),
            json!(millis),
            r#""2024-03-05T10:20:30.123000Z""#,
        ),
        (
            logical("long", "timestamp-micros"),
            json!(-1),
            r#""1969-12-31T23:59:59.999999Z""#,
        ),
        (
            logical("long", "timestamp-nanos"),
            json!(1),
            r#""1970-01-01T00:00:00.000000001Z""#,
        ),
        (
            logical("long", "local-timestamp-millis"),
            json!(millis),
            r#""2024-03-05T10:20:30.123000""#,
        ),
        (
            logical("long", "local-timestamp-micros"),
            json!(1),
            r#""1970-01-01T00:00:00.000001""#,
        ),
        (
            logical("long", "local-timestamp-nanos"),
            json!(1000),
            r#""1970-01-01T00:00:00.000001""#,
        ),
        (logical("long", "unheard-of"), json!(5), "5"),
        (
            fixed("uuid", 16),
            json!("0123456789abcdef"),
            r#""30313233-3435-3637-3839-616263646566""#,
        ),
        (
            fixed("duration", 12),
            json!("\x01\0\0\0\x02\0\0\0\x03\0\0\0"),
            r#""P1M2DT0.003S""#,
        ),
    ];
    let fixture = Fixture::new();
    fixture.produce(cases.iter().map(|(kind, value, _)| {
        let schema = record("Case", json!({"v": kind}));
        fixture
            .register("AVRO", &schema, &[])
            .frame(&avro(&schema, json!({"v": value})))
    }));

    let output = fixture.read();
    assert_eq!(output.records().count(), cases.len());
    for (found, (kind, value, expected)) in output.records().zip(&cases) {
        assert_eq!(found.raw("value"), format!(r#"{{"v":{expected}}}"#), "{kind}");
        assert_eq!(found.nulled() == ["value"], value == "NaN", "{kind}");
        assert_eq!(
            found.kept_text("value"),
            (value == "NaN").then_some(r#"{"v":"NaN"}"#),
            "{kind}"
        );
    }
}

#[test]
fn a_recursive_avro_schema_is_read_whole_and_described_once() {
    require_kafka!();
    let fixture = Fixture::new();
    let schema = record("Node", json!({"n": "int", "next": ["null", "Node"]}));
    let list = json!({"n": 1, "next": {"n": 2, "next": {"n": 3, "next": null}}});
    fixture.produce([fixture
        .register("AVRO", &schema, &[])
        .frame(&avro(&schema, list.clone()))]);

    assert_eq!(values(&fixture.read()), json!([list]));
    assert_eq!(field_names(&fixture.schema("value")), ["n", "next"]);
}

const CUSTOMER: &str = r#"syntax = "proto3"; package crm; message Customer { string full_name = 1; }"#;
const ORDER: &str = r#"syntax = "proto3"; package shop;
    import "crm/customer.proto";
    import "google/protobuf/duration.proto"; import "google/protobuf/struct.proto";
    import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
    message Order {
      enum Status { NEW = 0; PAID = 1; }
      message Line { sint32 quantity = 1; }
      int64 order_id = 1; uint64 big = 2; Status status = 3; optional string remark = 4; double ratio = 5;
      repeated Line lines = 6; repeated sfixed32 codes = 7; map<int32, string> labels = 8; bytes blob = 9;
      crm.Customer customer = 10; google.protobuf.Timestamp placed_at = 11; google.protobuf.Duration took = 12;
      google.protobuf.Int32Value rank = 13; google.protobuf.Struct extra = 14;
    }
    message Refund { Order order = 1; }"#;

fn shop() -> DescriptorPool {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("crm")).unwrap();
    std::fs::write(folder.path().join("crm/customer.proto"), CUSTOMER).unwrap();
    std::fs::write(folder.path().join("order.proto"), ORDER).unwrap();
    protox::Compiler::new([folder.path()])
        .unwrap()
        .open_file("order.proto")
        .unwrap()
        .descriptor_pool()
}

#[test]
fn protobuf_values_are_plain_and_indexes_choose_the_message() {
    require_kafka!();
    let fixture = Fixture::new();
    let pool = shop();
    let customer = fixture
        .registry
        .register("crm/customer.proto", "PROTOBUF", CUSTOMER, &[]);
    let schema = fixture.register("PROTOBUF", ORDER, &[("crm/customer.proto", &customer)]);
    let payload = |indexes: &[u8], name: &str, value: Value| {
        let message = DynamicMessage::deserialize(pool.get_message_by_name(name).unwrap(), value).unwrap();
        schema.frame(&[indexes, &message.encode_to_vec()].concat())
    };
    let mut order = json!({
        "order_id": i64::MIN, "big": u64::MAX, "status": "PAID", "remark": "", "ratio": "Infinity",
        "lines": [{"quantity": -2}], "codes": [-1, 2], "labels": {"-7": "x"}, "blob": "AP8=",
        "customer": {"full_name": "A"}, "placed_at": "2024-03-05T10:20:30.123456789Z", "took": "-1.5s",
        "rank": 0, "extra": {"a": [1.5, null, "b", {"c": true}]},
    });
    fixture.produce([
        payload(&[0], "shop.Order", order.clone()),
        payload(&[2, 2], "shop.Refund", json!({"order": {}})),
        payload(&[4, 0, 0], "shop.Order.Line", json!({"quantity": 3})),
    ]);

    order["ratio"] = Value::Null;
    order["took"] = json!(-1.5);
    let defaults = json!({
        "order_id": 0, "big": 0, "status": "NEW", "remark": null, "ratio": 0.0, "lines": [], "codes": [],
        "labels": {}, "blob": "", "customer": null, "placed_at": null, "took": null, "rank": null, "extra": null,
    });
    let output = fixture.read();
    assert_eq!(
        values(&output),
        json!([order, {"order": defaults}, {"quantity": 3}])
    );
    assert_eq!(output.records().next().unwrap().nulled(), ["value"]);
    let schema = fixture.schema("value");
    assert!(
        field_names(&schema).ends_with(&["extra", "quantity", "order"]),
        "{schema}"
    );
    assert_eq!(
        schema["properties"]["placed_at"]["airbyte_type"],
        "timestamp_with_timezone"
    );
    assert_eq!(field_names(&schema["properties"]["lines"]["items"]), ["quantity"]);
}

#[test]
fn protobuf_from_kafka_connect_needs_no_references() {
    require_kafka!();
    let fixture = Fixture::new();
    let text = r#"syntax = "proto3";
        import "confluent/meta.proto"; import "confluent/type/decimal.proto"; import "google/type/date.proto";
        message Row {
          option (confluent.message_meta) = { doc: "A row" };
          confluent.type.Decimal price = 1 [(confluent.field_meta) = { params: [{ key: "scale", value: "2" }] }];
          google.type.Date day = 2;
        }"#;
    let body = [0, 0x0a, 7, 0x0a, 1, 120, 0x10, 5, 0x18, 2, 0x12, 2, 0x10, 3];
    fixture.produce([fixture.register("PROTOBUF", text, &[]).frame(&body)]);

    let expected = r#"{"price":1.20,"day":{"year":0,"month":3,"day":0}}"#;
    assert_eq!(fixture.read().records().next().unwrap().raw("value"), expected);
}

#[test]
fn json_keeps_its_digits_and_its_schemas_references_are_inlined() {
    require_kafka!();
    let fixture = Fixture::new();
    let money = json!({"$defs": {"amount": {"type": "number"}}, "properties": {"amount": {"$ref": "#/$defs/amount"}}});
    let money = fixture.registry.register("money", "JSON", money, &[]);
    let schema = json!({"type": "object", "properties": {
        "total": {"$ref": "money.json"},
        "count": {"oneOf": [{"type": "null"}, {"type": "integer"}]},
        "parent": {"$ref": "#"},
    }});
    let schema = fixture.register("JSON", schema, &[("money.json", &money)]);
    fixture.produce([schema.frame(b"{\"total\":\n{\"amount\":0.10000000000000000001}}")]);

    assert_eq!(
        fixture.read().records().next().unwrap().raw("value"),
        r#"{"total":{"amount":0.10000000000000000001}}"#
    );
    let schema = fixture.schema("value");
    assert_eq!(
        schema["properties"]["total"]["properties"]["amount"]["type"],
        json!(["number", "null"])
    );
    assert_eq!(schema["properties"]["count"]["airbyte_type"], "integer");
    assert!(!schema.to_string().contains("$ref"), "{schema}");
}
