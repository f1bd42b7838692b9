//! What Airbyte's warehouse destinations make of our types and their edge values, by [a model](Destination) of them.
//!
//! The conformance suite and each database's tests of types apply the same model to all their records.

use integration_tests::fakes::destination::Stored::{Exact, Misread, OutOfRange, Rounded};
use integration_tests::fakes::destination::{
    ColumnType, Destination, Stored, assert_survives, fields_hidden_from_schema_diff,
};
use integration_tests::servers::postgres::Database;
use serde_json::json;

const KEPT: [Stored; 3] = [Exact; 3];
const NOT_IN_BIGQUERY: [Stored; 3] = [OutOfRange, Exact, Exact];

/// A Postgres type, a value, the column that it gets, and its fate in BigQuery, Postgres and Snowflake.
const CASES: &[(&str, &str, ColumnType, [Stored; 3])] = &[
    ("boolean", "true", ColumnType::Boolean, KEPT),
    ("bigint", "-9223372036854775808", ColumnType::Integer, KEPT),
    (
        "numeric(20,0)",
        "9223372036854775808",
        ColumnType::Integer,
        [OutOfRange, OutOfRange, Exact],
    ),
    ("numeric(40,0)", "1e38", ColumnType::Integer, [OutOfRange; 3]),
    ("numeric", "12.50", ColumnType::Number, KEPT),
    (
        "numeric",
        "0.0000000001",
        ColumnType::Number,
        [Rounded, Exact, Exact],
    ),
    (
        "numeric",
        "12345678901234567890.5",
        ColumnType::Number,
        [Exact, Exact, Rounded],
    ),
    ("numeric", "1e29", ColumnType::Number, NOT_IN_BIGQUERY),
    (
        "numeric",
        "1e400",
        ColumnType::Number,
        [OutOfRange, Exact, OutOfRange],
    ),
    (
        "float8",
        "1.7976931348623157e308",
        ColumnType::Number,
        NOT_IN_BIGQUERY,
    ),
    ("text", "é", ColumnType::Text, KEPT),
    ("jsonb", r#"{"a": 1}"#, ColumnType::Text, KEPT),
    ("bytea", r"\x00ff", ColumnType::Text, KEPT),
    ("interval", "900 hours", ColumnType::Text, KEPT),
    ("date", "0001-01-01", ColumnType::Date, KEPT),
    ("date", "0001-02-29 BC", ColumnType::Date, NOT_IN_BIGQUERY),
    ("date", "10000-01-01", ColumnType::Date, NOT_IN_BIGQUERY),
    (
        "timestamp",
        "9999-12-31 23:59:59.999999",
        ColumnType::Timestamp,
        KEPT,
    ),
    ("timestamp", "10000-01-01", ColumnType::Timestamp, NOT_IN_BIGQUERY),
    (
        "timestamptz",
        "2024-03-05 10:20:30.1+02",
        ColumnType::Timestamp,
        KEPT,
    ),
    (
        "timestamptz",
        "0044-03-15 12:00+00 BC",
        ColumnType::Timestamp,
        NOT_IN_BIGQUERY,
    ),
    ("time", "24:00", ColumnType::Time, KEPT),
    ("timetz", "24:00+02", ColumnType::Time, KEPT),
    ("timetz", "01:02:03-15:59:59", ColumnType::Time, KEPT),
    ("int[]", "{{1,2},{3,NULL}}", ColumnType::Array, KEPT),
];

#[test]
fn each_type_gets_its_column_and_only_the_range_of_that_column_limits_its_values() {
    let columns = CASES
        .iter()
        .enumerate()
        .map(|(n, case)| format!("$v${}$v$::{} AS c{n}", case.1, case.0));
    let db = Database::new(&format!(
        "CREATE TABLE t AS SELECT {}",
        columns.collect::<Vec<_>>().join(", ")
    ));
    let (catalog, output) = (db.connector().discover(), db.connector().read_all("public.t"));
    let record = output.records().next().unwrap();
    for (n, (kind, literal, column_type, fates)) in CASES.iter().enumerate() {
        let name = format!("c{n}");
        let (schema, json) = (&catalog.properties("public.t")[&name], record.raw(&name));
        assert_ne!(json, "null");
        assert_eq!(
            Destination::ALL.map(|to| to.column_type(schema)),
            [*column_type; 3],
            "{kind}"
        );
        assert_eq!(
            Destination::ALL.map(|to| to.store(schema, json)),
            *fates,
            "{kind} {literal} as {json}"
        );
    }
}

#[test]
fn a_key_that_is_null_is_still_in_its_record() {
    let db = Database::new("CREATE TABLE t (code text, n int); INSERT INTO t VALUES (NULL, 1)");
    let stream = db.connector().discover().incremental("public.t", "n");
    let stream = stream
        .with("destination_sync_mode", "append_dedup")
        .with("primary_key", json!([["code"]]));
    let output = db.connector().read(std::slice::from_ref(&stream), None).success();
    assert_eq!(output.rows("public.t"), [json!({"code": null, "n": 1})]);
    assert_survives(&stream, output.records());
}

#[test]
fn the_model_knows_the_schemas_and_encodings_to_avoid() {
    let listed = json!({"type": ["object", "array", "string", "null"]});
    assert_eq!(
        Destination::ALL.map(|to| to.store(&listed, r#"{"a":1}"#)),
        [Misread, Exact, Exact]
    );

    for (format, text) in [
        ("time", "23:59:59.999999999"),
        ("time", "24:00:00.000000"),
        ("time", "838:59:59.000000"),
        ("time", "-00:00:00.500000"),
        ("date", "0000-01-01"),
        ("date", "2024-02-30"),
        ("date-time", "2024-03-05"),
        ("date-time", "2024-03-05T10:20:30.12Z"),
        ("date-time", "2024-03-05T10:20:30.123456789Z"),
    ] {
        let schema = json!({"type": "string", "format": format});
        assert_eq!(
            Destination::Postgres.store(&schema, &json!(text).to_string()),
            Misread,
            "{text}"
        );
    }

    let bare_union = json!({"properties": {"key": {"oneOf": []}, "key_id": {"type": "string"}}});
    assert_eq!(fields_hidden_from_schema_diff(&bare_union), ["key_id"]);
}
