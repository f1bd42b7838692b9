//! Tests the decoders with unusual and corrupt payloads.

use serde_json::{Value, json};

use super::avro::Avro;
use super::decode_error::DecodeError;
use super::protobuf::Protobuf;
use super::value_writer::ValueWriter;

const TREE: &str = r#"syntax = "proto2";
    import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto";
    import "confluent/type/decimal.proto";
    message Tree {
      optional Tree child = 1;
      repeated sint32 numbers = 2;
      oneof choice { string text = 3; bool flag = 4; }
      optional group Part = 5 { optional int32 size = 1 [default = 7]; }
      map<int32, double> scores = 6;
      optional google.protobuf.Value any = 7;
      optional google.protobuf.Timestamp at = 8;
      optional confluent.type.Decimal price = 9;
    }"#;

fn decoded(
    decode: impl FnOnce(&mut ValueWriter<'_>) -> Result<(), DecodeError>,
) -> Result<String, DecodeError> {
    let mut data = Vec::new();
    decode(&mut ValueWriter::new(&mut data, &[]))?;
    serde_json::from_slice::<serde::de::IgnoredAny>(&data).expect("JSON");
    Ok(String::from_utf8(data).unwrap())
}

fn avro(schema: Value, body: &[u8]) -> Result<String, DecodeError> {
    decoded(|out| Avro::parse(&schema.to_string(), &[]).unwrap().decode(body, out))
}

fn protobuf(schema: &str, body: &[u8]) -> Result<Value, DecodeError> {
    decoded(|out| Protobuf::parse(schema, &[]).unwrap().decode(body, out)).map(|text| text.parse().unwrap())
}

#[test]
fn avro_that_never_ends_is_refused() {
    let endless = json!({"type": "record", "name": "R", "fields": [{"name": "next", "type": "R"}]});
    assert_eq!(avro(endless, &[]), Err(DecodeError::TooDeep));
    let huge = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    assert_eq!(
        avro(json!({"type": "array", "items": "null"}), &huge),
        Err(DecodeError::TooLarge)
    );
    assert_eq!(avro(json!("string"), &huge), Err(DecodeError::Malformed));
}

#[test]
fn avro_blocks_may_carry_their_size_and_bare_bytes_have_no_length() {
    assert_eq!(
        avro(json!({"type": "array", "items": "int"}), &[3, 4, 2, 4, 2, 6, 0]).unwrap(),
        "[1,2,3]"
    );
    assert_eq!(avro(json!("bytes"), b"abc").unwrap(), r#""YWJj""#);
}

#[test]
fn protobuf_fields_may_come_in_any_order_and_more_than_once() {
    let fields: [&[u8]; 9] = [
        &[0],                // The first message type.
        &[0x20, 1],          // flag
        &[0x12, 2, 2, 4],    // numbers, packed
        &[0x0a, 2, 0x10, 1], // child.numbers
        &[0x1a, 1, b'x'],    // text, which clears flag
        &[0x10, 6],          // numbers, not packed
        &[0x78, 1],          // An unknown field.
        &[0x2b, 0x2c],       // An empty group.
        &[0x0a, 2, 0x20, 0], // child.flag
    ];
    let tree = protobuf(TREE, &fields.concat()).unwrap();
    let found = [
        "/numbers",
        "/text",
        "/flag",
        "/child/numbers",
        "/child/flag",
        "/part/size",
    ];
    assert_eq!(
        json!(found.map(|path| tree.pointer(path))),
        json!([[1, 2, 3], "x", null, [-1], false, 7])
    );
    let nested_groups = [&[0][..], &[0x2b; 100_000]].concat();
    assert_eq!(protobuf(TREE, &nested_groups), Err(DecodeError::TooDeep));
}

#[test]
fn protobuf_indexes_count_a_map_entry_only_if_the_schema_declares_it() {
    let inner = "message Inner { int32 n = 1; }";
    let short = format!(r#"syntax = "proto3"; message M {{ map<string, int32> a = 1; {inner} }}"#);
    assert_eq!(protobuf(&short, &[4, 0, 0]), Ok(json!({"n": 0})));
    let entry = "message AEntry { option map_entry = true; string key = 1; int32 value = 2; }";
    let long = format!(r#"syntax = "proto3"; message M {{ repeated AEntry a = 1; {entry} {inner} }}"#);
    assert_eq!(protobuf(&long, &[4, 0, 2]), Ok(json!({"n": 0})));
    assert_eq!(
        protobuf(&long, &[0, 0x0a, 3, 0x0a, 1, b'k']),
        Ok(json!({"a": {"k": 0}}))
    );
}

#[test]
fn every_built_in_import_compiles() {
    let names = include_str!("protobuf/built_in.txt")
        .lines()
        .filter_map(|line| line.strip_prefix("# "));
    let imports: String = names.map(|name| format!("import {name:?};")).collect();
    assert_eq!(
        protobuf(&format!("{imports} message Empty {{}}"), &[0]),
        Ok(json!({}))
    );
}

#[test]
fn any_bytes_give_valid_json_or_an_error() {
    let logical = |kind: &str, name: &str| json!({"type": kind, "logicalType": name, "scale": 3});
    let schema = json!({"type": "record", "name": "R", "fields": [{"name": "a", "type": [
        "null", "R", "string", "float", "boolean", {"type": "array", "items": "R"}, {"type": "map", "values": "R"},
        logical("bytes", "decimal"), logical("bytes", "big-decimal"), logical("int", "date"),
        logical("long", "timestamp-millis"), logical("long", "time-micros"),
    ]}]});
    let avro = Avro::parse(&schema.to_string(), &[]).unwrap();
    let protobuf = Protobuf::parse(TREE, &[]).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = [0, 0];
    for _ in 0..300_000 {
        let length = random.usize(..14);
        let byte = |_| random.u8(..) >> random.u8(..8);
        let body: Vec<u8> = [0].into_iter().chain((0..length).map(byte)).collect();
        accepted[0] += usize::from(decoded(|out| avro.decode(&body[1..], out)).is_ok());
        accepted[1] += usize::from(decoded(|out| protobuf.decode(&body, out)).is_ok());
    }
    assert!(accepted.iter().all(|count| *count > 1000), "{accepted:?}");
}
