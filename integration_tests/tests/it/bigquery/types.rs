//! Every type arrives exactly, with the same JSON from a read session and from a query.

use integration_tests::fakes::destination::assert_survives;
use integration_tests::servers::bigquery::{Dataset, require_bigquery};
use integration_tests::{Connector, Output};

use super::syncs::both_paths;

/// A type, a value of it, and the JSON text that it becomes.
type Case = (&'static str, &'static str, &'static str);

/// The emulator keeps 20 digits of a BIGNUMERIC before the point and 18 after it.
const SCALARS: &[Case] = &[
    ("BOOL", "true", "true"),
    ("INT64", "9223372036854775807", "9223372036854775807"),
    ("INT64", "-9223372036854775807 - 1", "-9223372036854775808"),
    ("FLOAT64", "0.1", "0.1"),
    ("FLOAT64", "CAST('-1.5e-7' AS FLOAT64)", "-1.5e-7"),
    (
        "NUMERIC",
        "NUMERIC '99999999999999999999999999999.999999999'",
        "99999999999999999999999999999.999999999",
    ),
    ("NUMERIC", "NUMERIC '-0.000000001'", "-0.000000001"),
    ("NUMERIC", "NUMERIC '100.00'", "100"),
    ("NUMERIC", "NUMERIC '0'", "0"),
    (
        "BIGNUMERIC",
        "BIGNUMERIC '-12345678901234567890.123456789012345678'",
        "-12345678901234567890.123456789012345678",
    ),
    ("STRING", r#"'é "\\\n🌊'"#, r#""é \"\\\n🌊""#),
    ("STRING", "''", r#""""#),
    ("BYTES", "FROM_HEX('00fffe')", r#""AP/+""#),
    ("DATE", "DATE '0001-01-01'", r#""0001-01-01""#),
    ("DATE", "DATE '9999-12-31'", r#""9999-12-31""#),
    ("TIME", "TIME '00:00:00'", r#""00:00:00.000000""#),
    ("TIME", "TIME '23:59:59.999999'", r#""23:59:59.999999""#),
    (
        "DATETIME",
        "DATETIME '2024-03-05 10:20:30'",
        r#""2024-03-05T10:20:30.000000""#,
    ),
    (
        "DATETIME",
        "DATETIME '9999-12-31 23:59:59.999999'",
        r#""9999-12-31T23:59:59.999999""#,
    ),
    (
        "TIMESTAMP",
        "TIMESTAMP '1400-01-01 00:00:00.000001'",
        r#""1400-01-01T00:00:00.000001Z""#,
    ),
    (
        "TIMESTAMP",
        "TIMESTAMP '2024-03-05 09:00:00.5+09'",
        r#""2024-03-05T00:00:00.500000Z""#,
    ),
    ("JSON", r#"JSON '{"a": [1, null, "x"]}'"#, r#"{"a":[1,null,"x"]}"#),
    ("JSON", r#"JSON '"text"'"#, r#""text""#),
    ("GEOGRAPHY", "ST_GEOGFROMTEXT('POINT(1 2)')", r#""POINT(1 2)""#),
];

const NESTED: &[Case] = &[
    ("ARRAY<INT64>", "[]", "[]"),
    ("ARRAY<STRING>", "['one']", r#"["one"]"#),
    (
        "ARRAY<TIMESTAMP>",
        "[TIMESTAMP '1969-12-31 23:59:59.999999']",
        r#"["1969-12-31T23:59:59.999999Z"]"#,
    ),
    (
        "STRUCT<a ARRAY<STRUCT<b INT64>>>",
        "STRUCT([STRUCT(1 AS b), STRUCT(NULL AS b)] AS a)",
        r#"{"a":[{"b":1},{"b":null}]}"#,
    ),
    (
        "STRUCT<c ARRAY<STRUCT<d INT64>>>",
        "STRUCT(ARRAY<STRUCT<d INT64>>[] AS c)",
        r#"{"c":[]}"#,
    ),
    (
        "ARRAY<STRUCT<n NUMERIC, d DATE, y BYTES>>",
        "[STRUCT(NUMERIC '1.50' AS n, DATE '2024-03-05' AS d, b'a' AS y)]",
        r#"[{"n":1.5,"d":"2024-03-05","y":"YQ=="}]"#,
    ),
];

/// Requires each connector to read a row of these values, and a row of NULLs.
fn assert_read(cases: &[Case], connectors: impl Fn(&Dataset) -> Vec<Connector>) {
    let columns: String = cases
        .iter()
        .enumerate()
        .map(|(n, case)| format!(", c{n} {}", case.0))
        .collect();
    let values: String = cases.iter().map(|case| format!(", {}", case.1)).collect();
    let dataset = Dataset::new(&format!(
        "CREATE TABLE t (id INT64{columns}); INSERT INTO t VALUES (1{values}); INSERT INTO t (id) VALUES (2)"
    ));
    for connector in connectors(&dataset) {
        let output = connector.read_all(&dataset.stream("t"));
        assert_eq!(output.integers("id"), [1, 2]);
        assert_survives(
            &connector.discover().full_refresh(&dataset.stream("t")),
            output.records(),
        );
        for (n, (kind, value, expected)) in cases.iter().enumerate() {
            let null = if kind.starts_with("ARRAY") { "[]" } else { "null" };
            let found = ["1", "2"].map(|id| cell(&output, id, &format!("c{n}")));
            assert_eq!(
                found,
                [*expected, null],
                "{value} with {}\n{output}",
                connector.config()
            );
        }
    }
}

fn cell<'a>(output: &'a Output, id: &str, field: &str) -> &'a str {
    output
        .records()
        .find(|record| record.raw("id") == id)
        .unwrap()
        .raw(field)
}

#[test]
fn scalars_keep_every_digit() {
    require_bigquery!();
    assert_read(SCALARS, |dataset| both_paths(dataset).into());
}

#[test]
fn structs_and_arrays_are_objects_and_arrays() {
    require_bigquery!();
    assert_read(NESTED, |dataset| both_paths(dataset).into());
}

#[test]
fn an_interval_is_canonical_text() {
    require_bigquery!();
    let case = ("INTERVAL", "MAKE_INTERVAL(1, 2, 3, 4, 5, 6)", r#""1-2 3 4:5:6""#);
    assert_read(&[case], |dataset| both_paths(dataset).into());
}

/// The emulator's Storage Read API lacks RANGE, and these types inside another.
#[test]
fn ranges_and_nested_text_types_are_encoded_like_columns() {
    require_bigquery!();
    let cases = [
        (
            "RANGE<DATE>",
            "RANGE(DATE '2020-01-01', NULL)",
            r#""[2020-01-01, UNBOUNDED)""#,
        ),
        (
            "RANGE<TIMESTAMP>",
            "RANGE(TIMESTAMP '2020-01-01', TIMESTAMP '2021-01-01')",
            r#""[2020-01-01T00:00:00.000000Z, 2021-01-01T00:00:00.000000Z)""#,
        ),
        (
            "ARRAY<DATETIME>",
            "[DATETIME '2024-03-05 10:20:30']",
            r#"["2024-03-05T10:20:30.000000"]"#,
        ),
        ("STRUCT<j JSON>", "STRUCT(JSON '[1]' AS j)", r#"{"j":[1]}"#),
    ];
    assert_read(&cases, |dataset| {
        vec![dataset.connector().with("use_storage_read_api", false)]
    });
}

#[test]
fn floats_that_json_lacks_are_nulled_and_reported() {
    require_bigquery!();
    let dataset = Dataset::new(
        "CREATE TABLE t AS SELECT CAST(text AS FLOAT64) f FROM UNNEST(['NaN', 'inf', '-inf']) text",
    );
    for connector in both_paths(&dataset) {
        let output = connector.read_all(&dataset.stream("t"));
        let found: Vec<_> = output
            .records()
            .map(|record| (record.raw("f"), record.nulled()))
            .collect();
        assert_eq!(found, vec![("null", vec!["f"]); 3]);
        let mut texts: Vec<_> = output
            .records()
            .filter_map(|record| record.kept_text("f"))
            .collect();
        texts.sort_unstable();
        assert_eq!(texts, ["-Infinity", "Infinity", "NaN"]);
    }
}
