//! Types and names that the emulator cannot send as Google does.

use super::*;

const HIGHEST: &str = "578960446186580977117854925043439539266.34992332820282019728792003956564819967";
const LOWEST: &str = "-578960446186580977117854925043439539266.34992332820282019728792003956564819968";
const SMALLEST: &str = "0.00000000000000000000000000000000000001";

/// Requires each value of a column to come out as this JSON text, on both paths.
#[track_caller]
fn assert_encoded(mut field: Value, cases: &[(Value, &str)]) -> Fake {
    let fake = shop(json!({}), 0);
    field["name"] = json!("value");
    let rows = cases.iter().map(|(value, _)| json!({"value": value}));
    fake.table(EVENTS, json!({"schema": {"fields": [field]}}), rows);
    for connector in both_paths(&fake) {
        let output = connector.read_all(EVENTS);
        let encoded: Vec<_> = output.records().map(|record| record.raw("value")).collect();
        assert_eq!(encoded, cases.iter().map(|(_, text)| *text).collect::<Vec<_>>());
        assert!(output.logs("WARN").is_empty(), "{output}");
    }
    fake
}

fn range_of(element: &str) -> Value {
    json!({"type": "RANGE", "rangeElementType": {"type": element}})
}

#[test]
fn bignumeric_keeps_its_full_width() {
    let cases = [HIGHEST, LOWEST, SMALLEST, "0", "-1.5", "1000"].map(|text| (json!(text), text));
    assert_encoded(json!({"type": "BIGNUMERIC"}), &cases);
}

#[test]
fn a_range_is_text_with_its_bounds_encoded_as_other_values() {
    let dates = [
        (json!(["2020-01-01", null]), r#""[2020-01-01, UNBOUNDED)""#),
        (json!([null, null]), r#""[UNBOUNDED, UNBOUNDED)""#),
        (Value::Null, "null"),
    ];
    assert_encoded(range_of("DATE"), &dates);
    let times = json!(["1400-01-01 00:00:00.000001", "2020-01-01 12:00:00"]);
    let local = r#""[1400-01-01T00:00:00.000001, 2020-01-01T12:00:00.000000)""#;
    assert_encoded(range_of("DATETIME"), &[(times.clone(), local)]);
    let instants = r#""[1400-01-01T00:00:00.000001Z, 2020-01-01T12:00:00.000000Z)""#;
    assert_encoded(range_of("TIMESTAMP"), &[(times, instants)]);
}

/// Avro defines the record of a range once, and names it the second time.
#[test]
fn two_ranges_of_one_type_need_no_query() {
    let fields =
        ["a", "b"].map(|name| json!({"name": name, "type": "RANGE", "rangeElementType": {"type": "DATE"}}));
    let pair = json!({"a": ["2020-01-01", null], "b": [null, "2021-01-01"]});
    let encoded = r#"{"a":"[2020-01-01, UNBOUNDED)","b":"[UNBOUNDED, 2021-01-01)"}"#;
    assert_encoded(json!({"type": "RECORD", "fields": fields}), &[(pair, encoded)]);
}

#[test]
fn an_interval_comes_from_a_query_as_canonical_text() {
    let cases = [
        (json!("-1-2 3 -4:5:6.789"), r#""-1-2 3 -4:5:6.789""#),
        (Value::Null, "null"),
    ];
    let fake = assert_encoded(json!({"type": "INTERVAL"}), &cases);
    assert!(fake.requests("CreateReadSession").is_empty());
}

#[test]
fn a_cursor_may_have_a_space_in_its_name_and_a_fraction() {
    const CURSOR: &str = "Event Timestamp";
    let fields = json!([{"name": CURSOR, "type": "DATETIME"}, {"name": "id", "type": "INTEGER"}]);
    let row = |id: i64| json!({CURSOR: format!("2024-01-01T00:00:00.12345{id}"), "id": id});
    for path in 0..2 {
        let fake = shop(json!({}), 0);
        fake.table(EVENTS, json!({"schema": {"fields": fields}}), [row(1)]);
        let connector = &both_paths(&fake)[path];
        let streams = [connector.discover().incremental(EVENTS, CURSOR)];
        let first = connector.read(&streams, None).success();
        assert_eq!(first.rows(EVENTS), [row(1)]);
        fake.insert(EVENTS, json!({}), [row(2)]);
        assert_eq!(
            connector
                .read(&streams, Some(&first.state()))
                .success()
                .rows(EVENTS),
            [row(2)]
        );
        assert_eq!(queries(&fake).is_empty(), path == 0);
    }
}
