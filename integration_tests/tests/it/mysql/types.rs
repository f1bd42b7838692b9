//! Every type's schema and values.

use integration_tests::fakes::destination::assert_survives;
use integration_tests::servers::mysql::{Database, Flavour, on_both};
use serde_json::{Value, json};

use super::syncs::stream_t;

/// A column's declaration, its kind of schema, a value in SQL, and that value's exact JSON.
pub(crate) type Case = (&'static str, &'static str, &'static str, &'static str);

fn schema(kind: &str) -> Value {
    let text = ["string", "null"];
    let temporal = |format: &str| json!({"type": text, "format": format, "airbyte_type": kind});
    match kind {
        "integer" => json!({"type": ["number", "null"], "airbyte_type": "integer"}),
        "binary" => json!({"type": text, "contentEncoding": "base64"}),
        "date" => json!({"type": text, "format": "date"}),
        LOCAL | INSTANT => temporal("date-time"),
        _ => json!({"type": [kind, "null"]}),
    }
}

const LOCAL: &str = "timestamp_without_timezone";
const INSTANT: &str = "timestamp_with_timezone";

/// Tests the cases in both of the server's protocols. A table with a floating-point column is read in the binary one.
#[track_caller]
fn assert_cases(flavour: Flavour, cases: &[Case]) {
    let is_floating = |case: &Case| case.0.starts_with("float") || case.0.starts_with("double");
    let without_floats: Vec<_> = cases.iter().copied().filter(|case| !is_floating(case)).collect();
    assert_table(flavour, &without_floats);
    assert_table(flavour, &[cases, &[("double", "number", "0.5", "0.5")]].concat());
}

/// Stores each case in a column of its own, above a row of NULLs.
#[track_caller]
fn assert_table(flavour: Flavour, cases: &[Case]) {
    let columns: Vec<_> = cases
        .iter()
        .enumerate()
        .map(|(n, case)| format!("c{n} {} NULL", case.0))
        .collect();
    let values: Vec<_> = cases.iter().map(|case| case.2).collect();
    let setup = format!(
        "SET NAMES utf8mb4, sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+02:00';
         CREATE TABLE t (id int PRIMARY KEY, {}); INSERT INTO t VALUES (1, {}); INSERT INTO t (id) VALUES (2)",
        columns.join(", "),
        values.join(", ")
    );
    let db = Database::new(flavour, &setup);
    let (catalog, output) = (db.connector().discover(), db.connector().read_all(&stream_t(&db)));
    assert_survives(&catalog.full_refresh(&stream_t(&db)), output.records());
    let records: Vec<_> = output.records().collect();
    let mut wrong = Vec::new();
    for (n, (declared, kind, _, expected)) in cases.iter().enumerate() {
        let name = format!("c{n}");
        let found = (
            &catalog.properties(&stream_t(&db))[&name],
            records[0].raw(&name),
            records[1].raw(&name),
        );
        let is_reported = records[0].nulled().contains(&name.as_str());
        if found != (&schema(kind), *expected, "null") || is_reported != (*expected == "null") {
            wrong.push(format!("{declared}: {found:?}, not {kind} {expected}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

const WIDEST: &str = "-12345678901234567890123456789012345.123456789012345678901234567890";

pub(crate) const NUMBERS: &[Case] = &[
    ("tinyint", "integer", "-128", "-128"),
    ("tinyint(1)", "integer", "5", "5"),
    ("boolean", "integer", "-3", "-3"),
    ("smallint unsigned", "integer", "65535", "65535"),
    ("mediumint unsigned", "integer", "16777215", "16777215"),
    ("int unsigned", "integer", "4294967295", "4294967295"),
    (
        "bigint",
        "integer",
        "-9223372036854775808",
        "-9223372036854775808",
    ),
    (
        "bigint unsigned",
        "integer",
        "18446744073709551615",
        "18446744073709551615",
    ),
    ("int(6) zerofill", "integer", "42", "42"),
    ("int(6) zerofill", "integer", "0", "0"),
    ("year", "integer", "2155", "2155"),
    ("year", "integer", "0", "0"),
    (
        "decimal(30,0)",
        "integer",
        "123456789012345678901234567890",
        "123456789012345678901234567890",
    ),
    ("decimal(65,30)", "number", WIDEST, WIDEST),
    ("decimal(8,2) zerofill", "number", "0.5", "0.50"),
    ("float", "number", "0.1", "0.1"),
    ("float", "number", "1.2345678", "1.2345678"),
    ("float", "number", "16777215", "16777215.0"),
    ("float(7,2)", "number", "12.34", "12.34"),
    ("float zerofill", "number", "1.5", "1.5"),
    ("double", "number", "0.30000000000000004", "0.30000000000000004"),
    (
        "double",
        "number",
        "-1.7976931348623157e308",
        "-1.7976931348623157e+308",
    ),
    ("double", "number", "1", "1.0"),
    ("double", "number", "1e20", "1e+20"),
    ("double zerofill", "number", "0.25", "0.25"),
    ("bit(1)", "boolean", "1", "true"),
    ("bit(1)", "boolean", "0", "false"),
];

fn numbers_keep_every_digit(flavour: Flavour) {
    assert_cases(flavour, NUMBERS);
}

pub(crate) const TIMES: &[Case] = &[
    ("date", "date", "'1000-01-01'", r#""1000-01-01""#),
    ("date", "date", "'0000-00-00'", "null"),
    ("date", "date", "'2024-00-15'", "null"),
    ("date", "date", "'2023-02-31'", "null"),
    (
        "datetime",
        LOCAL,
        "'2024-03-05 10:20:30'",
        r#""2024-03-05T10:20:30.000000""#,
    ),
    (
        "datetime(6)",
        LOCAL,
        "'9999-12-31 23:59:59.999999'",
        r#""9999-12-31T23:59:59.999999""#,
    ),
    ("datetime(3)", LOCAL, "'0000-00-00 00:00:00'", "null"),
    (
        "timestamp(2)",
        INSTANT,
        "'2024-03-05 01:20:30.05'",
        r#""2024-03-04T23:20:30.050000Z""#,
    ),
    (
        "timestamp",
        INSTANT,
        "'1970-01-01 02:00:01'",
        r#""1970-01-01T00:00:01.000000Z""#,
    ),
    ("timestamp", INSTANT, "0", "null"),
    ("time", "string", "'01:02:03'", r#""01:02:03.000000""#),
    ("time(1)", "string", "'-00:00:00.5'", r#""-00:00:00.500000""#),
    ("time", "string", "'838:59:59'", r#""838:59:59.000000""#),
];

fn times_keep_their_fractions_and_impossible_dates_are_null(flavour: Flavour) {
    assert_cases(flavour, TIMES);
}

pub(crate) const TEXTS: &[Case] = &[
    ("varchar(9) CHARSET latin1", "string", "'é€'", r#""é€""#),
    ("varchar(9) CHARSET utf16", "string", "'é😀'", r#""é😀""#),
    ("tinytext CHARSET sjis", "string", "'表'", r#""表""#),
    ("varchar(9) COLLATE utf8mb4_bin", "string", "'é'", r#""é""#),
    ("char(5)", "string", "'a'", r#""a""#),
    ("text", "string", r#"'"\\\n\0'"#, r#""\"\\\n\u0000""#),
    ("longtext", "string", "''", r#""""#),
    ("enum('a','b')", "string", "'b'", r#""b""#),
    ("enum('a','b')", "string", "'invalid'", r#""""#),
    ("set('x','y')", "string", "'y,x'", r#""x,y""#),
    ("binary(3)", "binary", "X'ff'", r#""/wAA""#),
    ("varbinary(3)", "binary", "''", r#""""#),
    ("blob", "binary", "X'00fffe'", r#""AP/+""#),
    ("bit(10)", "binary", "b'1000000001'", r#""AgE=""#),
    (
        "point",
        "binary",
        "POINT(1, 2)",
        r#""AAAAAAEBAAAAAAAAAAAA8D8AAAAAAAAAQA==""#,
    ),
    (
        "geometry",
        "binary",
        "POINT(1, 2)",
        r#""AAAAAAEBAAAAAAAAAAAA8D8AAAAAAAAAQA==""#,
    ),
];

fn text_is_decoded_and_bytes_are_base64(flavour: Flavour) {
    assert_cases(flavour, TEXTS);
}

pub(crate) const JSON: &[Case] = &[(
    "json",
    "string",
    "JSON_OBJECT('p', 1.50, 't', DATE'2024-03-05', 'u', 'é')",
    r#""{\"p\": 1.50, \"t\": \"2024-03-05\", \"u\": \"é\"}""#,
)];

fn json_is_its_text(flavour: Flavour) {
    assert_cases(flavour, JSON);
}

pub(crate) const MARIADB_ONLY: &[Case] = &[
    (
        "uuid",
        "string",
        "'123e4567-e89b-12d3-a456-426614174000'",
        r#""123e4567-e89b-12d3-a456-426614174000""#,
    ),
    ("inet6", "string", "'2001:db8::1'", r#""2001:db8::1""#),
    ("inet4", "string", "'192.0.2.1'", r#""192.0.2.1""#),
    ("text COMPRESSED", "string", "'packed'", r#""packed""#),
    ("blob COMPRESSED", "binary", "X'00fffe'", r#""AP/+""#),
];

#[test]
fn the_types_that_only_mariadb_has_are_read() {
    assert_cases(Flavour::MariaDb, MARIADB_ONLY);
}

fn the_schema_of_a_required_date_allows_null(flavour: Flavour) {
    let db = Database::new(flavour, "CREATE TABLE t (id int NOT NULL, day date NOT NULL)");
    let catalog = db.connector().discover();
    let fields = catalog.properties(&stream_t(&db));
    assert_eq!(
        (&fields["id"]["type"], &fields["day"]),
        (&json!("number"), &schema("date"))
    );
}

fn tinyint_1_is_a_boolean_on_request(flavour: Flavour) {
    let db = Database::new(
        flavour,
        "CREATE TABLE t (flag boolean); INSERT INTO t VALUES (0), (1), (5), (-3)",
    );
    let connector = db.connector().with("treat_tinyint1_as_integer", false);
    assert_eq!(
        connector.discover().properties(&stream_t(&db))["flag"],
        schema("boolean")
    );
    let rows = connector.read_all(&stream_t(&db)).rows(&stream_t(&db));
    assert_eq!(rows, [false, true, true, true].map(|flag| json!({"flag": flag})));
}

fn invisible_generated_and_oddly_named_columns_are_read(flavour: Flavour) {
    let setup = "CREATE TABLE t (`a``b c` int PRIMARY KEY, hidden int INVISIBLE DEFAULT 7, `select` int,
                   twice int AS (`select` * 2) VIRTUAL, thrice int AS (`select` * 3) STORED);
                 INSERT INTO t (`a``b c`, `select`) VALUES (1, 2)";
    let db = Database::new(flavour, setup);
    let rows = db.connector().read_all(&stream_t(&db)).rows(&stream_t(&db));
    assert_eq!(
        rows,
        [json!({"a`b c": 1, "hidden": 7, "select": 2, "twice": 4, "thrice": 6})]
    );
}

on_both!(
    numbers_keep_every_digit,
    times_keep_their_fractions_and_impossible_dates_are_null,
    text_is_decoded_and_bytes_are_base64,
    json_is_its_text,
    the_schema_of_a_required_date_allows_null,
    tinyint_1_is_a_boolean_on_request,
    invisible_generated_and_oddly_named_columns_are_read,
);

fn surrogates_are_joined_and_what_becomes_null_keeps_its_text(flavour: Flavour) {
    let db = Database::new(
        flavour,
        "SET sql_mode = 'ALLOW_INVALID_DATES';
         CREATE TABLE t (pair varchar(9) CHARSET ucs2, half varchar(9) CHARSET ucs2, day date, at datetime(3), odd datetime(3));
         INSERT INTO t VALUES (X'0061D83DDE00', X'0061D83D', '0000-00-00', '0000-00-00', '2024-02-30 10:20:30.5')",
    );
    let output = db.connector().read_all(&stream_t(&db));
    let record = output.records().next().unwrap();
    assert_eq!(record.get("pair"), "a😀");
    assert_eq!(
        ["half", "day", "at", "odd"].map(|field| record.kept_text(field).unwrap()),
        [
            r"a\uD83D",
            "0000-00-00",
            "0000-00-00 00:00:00",
            "2024-02-30 10:20:30.500000"
        ]
    );
}

on_both!(surrogates_are_joined_and_what_becomes_null_keeps_its_text);
