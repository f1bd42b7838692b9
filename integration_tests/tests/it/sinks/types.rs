//! Postgres's types and values, in the warehouse and in Parquet.

use integration_tests::servers::postgres::Database;
use serde_json::json;

use super::{Copies, columns_of, lines, postgres_copies};
use crate::postgres::type_cases::{self, Case, ODD_SETTINGS, USER_TYPES};

/// Values that JSON cannot hold. The first few have no place in Parquet either.
const SPECIAL: &[(&str, &str)] = &[
    ("numeric", "NaN"),
    ("numeric", "1e2000"),
    ("numeric(4,1)[]", "{NaN,1.5}"),
    ("float8", "NaN"),
    ("float4", "-Infinity"),
    ("float8", "-0"),
    ("float8[]", "{Infinity,1e300,NULL}"),
    ("date", "-infinity"),
    ("timestamptz", "infinity"),
    ("timestamp[]", "{-infinity,12000-01-01}"),
    ("timetz", "24:00+02"),
];

fn built_in_cases() -> Vec<(&'static str, &'static str)> {
    use type_cases::{ARRAYS, GEOMETRY, NUMBERS, SERVER_TEXT, STRINGS, TIMES};
    let cases = [NUMBERS, STRINGS, TIMES, GEOMETRY, SERVER_TEXT, ARRAYS].concat();
    // Sources drop an array's lower bound.
    let cases = cases.into_iter().filter(|case| !case.1.starts_with("[-1:0]"));
    cases
        .map(|case| (case.0, case.1))
        .chain(SPECIAL.iter().copied())
        .collect()
}

/// A table with a row of the values and a row of NULLs.
fn table_of(cases: &[(&str, &str)]) -> String {
    let columns: String = cases
        .iter()
        .enumerate()
        .map(|(n, case)| format!(", c{n} {}", case.0))
        .collect();
    let literals: String = cases.iter().map(|case| format!(", $v${}$v$", case.1)).collect();
    format!(
        "CREATE TABLE t (id int PRIMARY KEY {columns}); INSERT INTO t VALUES (1 {literals}); INSERT INTO t VALUES (2);"
    )
}

fn user_defined_cases() -> Vec<(&'static str, &'static str)> {
    type_cases::USER_DEFINED
        .iter()
        .map(|case: &Case| (case.0, case.1))
        .collect()
}

/// Syncs twice, since a first sync and a merge take different ways into the table.
#[track_caller]
fn assert_arrive_as_they_are(source: &Database, copies: &Copies) {
    copies.only_postgres(json!({}));
    for change in ["", "UPDATE t SET id = id + 10"] {
        source.execute(change);
        copies.run(&[]).success();
        assert_eq!(
            copies.warehouse.rows("TABLE t ORDER BY id"),
            source.rows("TABLE t ORDER BY id")
        );
        copies.assert_verified();
    }
}

#[test]
fn built_in_types_and_their_values_arrive_as_they_are() {
    let (source, copies) = postgres_copies(&table_of(&built_in_cases()));
    for setting in ODD_SETTINGS
        .iter()
        .filter(|setting| !setting.starts_with("lc_monetary"))
    {
        copies.warehouse.execute(&format!(
            "ALTER DATABASE {} SET {setting}",
            copies.warehouse.name()
        ));
    }
    assert_arrive_as_they_are(&source, &copies);
    // These name objects of the source's database.
    let as_text = |column: String| {
        ["regclass", "regtype", "aclitem"]
            .iter()
            .fold(column, |column, kind| column.replace(kind, "text"))
    };
    let expected: Vec<_> = columns_of(&source, "t").into_iter().map(as_text).collect();
    assert_eq!(columns_of(&copies.warehouse, "t"), expected);
}

#[test]
fn types_that_need_no_cast_are_copied_straight_into_the_table() {
    let is_plain = |kind: &str| {
        let plain = [
            "bool", "int2", "int4", "int8", "numeric", "float", "text", "varchar", "char(", "bytea", "json",
            "uuid", "date", "time",
        ];
        plain.iter().any(|start| kind.starts_with(start))
            && !["[]", "range", "path", "timetz"]
                .iter()
                .any(|end| kind.ends_with(end))
    };
    let mut cases = built_in_cases();
    cases.retain(|case| is_plain(case.0));
    let (source, copies) = postgres_copies(&table_of(&cases));
    assert_arrive_as_they_are(&source, &copies);
}

#[test]
fn a_type_that_the_warehouse_also_has_is_kept() {
    let (source, copies) = postgres_copies(&format!("{USER_TYPES} {}", table_of(&user_defined_cases())));
    copies
        .warehouse
        .execute(&format!("{USER_TYPES} GRANT USAGE ON SCHEMA mine TO PUBLIC"));
    assert_arrive_as_they_are(&source, &copies);
    assert_eq!(columns_of(&copies.warehouse, "t"), columns_of(&source, "t"));
}

#[test]
fn a_type_that_the_warehouse_lacks_becomes_text_or_its_base() {
    let cases = [
        ("mood", "sad"),
        ("mine.int4", "one"),
        ("pair[]", r#"{"(1,a)"}"#),
        ("whole", "5"),
        ("citext", "MiXed"),
    ];
    let (source, copies) = postgres_copies(&format!("{USER_TYPES} {}", table_of(&cases)));
    assert_arrive_as_they_are(&source, &copies);
    assert_eq!(
        columns_of(&copies.warehouse, "t")[1..],
        ["c0 text", "c1 text", "c2 text[]", "c3 numeric(30,0)", "c4 text"]
    );
}

#[test]
fn duckdb_and_pyarrow_read_real_types() {
    let cases = [
        ("int2", "-5", "SMALLINT|-5", "int16"),
        ("bool", "true", "BOOLEAN|true", "bool"),
        (
            "numeric(12,2)",
            "-1234.5",
            "DECIMAL(12,2)|-1234.50",
            "decimal128(12, 2)",
        ),
        (
            "numeric(38,0)",
            "1e37",
            "DECIMAL(38,0)|10000000000000000000000000000000000000",
            "decimal128(38, 0)",
        ),
        (
            "numeric",
            "-0.5",
            "DECIMAL(38,9)|-0.500000000",
            "decimal128(38, 9)",
        ),
        ("numeric(40,1)", "1.5", "VARCHAR|1.5", "string"),
        ("float4", "0.1", "FLOAT|0.1", "float"),
        ("float8", "NaN", "DOUBLE|nan", "double"),
        ("date", "2024-02-29", "DATE|2024-02-29", "date32[day]"),
        ("time", "13:00:01.5", "TIME|13:00:01.5", "time64[us]"),
        (
            "timestamp",
            "1969-12-31 23:59:59.999999",
            "TIMESTAMP|1969-12-31 23:59:59.999999",
            "timestamp[us]",
        ),
        ("bytea", r"\x006b", r"BLOB|\x00k", "binary"),
        ("text", "é\n\"", "VARCHAR|é\n\"", "string"),
        ("int[]", "{1,NULL}", "INTEGER[]|[1, NULL]", "list<element: int32>"),
        ("date[]", "{}", "DATE[]|[]", "list<element: date32[day]>"),
        (
            "timestamptz",
            "2004-10-19 10:23-08",
            "TIMESTAMP WITH TIME ZONE|2004-10-19 18:23:00+00",
            "timestamp[us, tz=UTC]",
        ),
        (
            "uuid",
            "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
            "UUID|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
            "extension<arrow.uuid>",
        ),
        (
            "jsonb",
            r#"{"a": 1.10}"#,
            r#"JSON|{"a": 1.10}"#,
            "extension<arrow.json>",
        ),
    ];
    let (_source, copies) = postgres_copies(&table_of(&cases.map(|case| (case.0, case.1))));
    copies.run(&[]).success();
    let selected: Vec<_> = (0..cases.len())
        .map(|n| format!("typeof(c{n}) || '|' || c{n}::varchar AS c{n}"))
        .collect();
    let found = copies.project.duckdb(&format!(
        "SELECT {} FROM 'lake/public.t/*.parquet' ORDER BY id",
        selected.join(", ")
    ));
    assert_eq!(
        found,
        [cases.map(|case| Some(case.2.to_owned())), cases.map(|_| None)]
    );
    let columns = copies.project.pyarrow("lake/public.t");
    assert_eq!(
        Vec::from_iter(columns[1..].iter().map(|column| &column[1])),
        cases.map(|case| case.3)
    );
    assert_eq!(columns[3][2], "[Decimal('-1234.50'), None]");
}

#[test]
fn every_value_survives_a_rewrite_of_its_parquet_file() {
    let cases = built_in_cases();
    let needs_text = |(kind, literal): &(&str, &str)| {
        literal.starts_with("{{")
            || literal.starts_with("294276")
            || (kind.starts_with("numeric")
                && (literal.contains("NaN")
                    || literal.contains("e-20")
                    || literal.contains("e2000")
                    || literal.ends_with("00000000009")))
    };
    let listed: Vec<_> = (0..cases.len())
        .filter(|n| needs_text(&cases[*n]))
        .map(|n| format!("public.t.c{n}"))
        .collect();
    let (source, copies) = postgres_copies(&table_of(&cases));
    copies.set_options(json!({"text_columns": listed}));
    copies.run(&[]).success();
    source.execute("INSERT INTO t VALUES (3)");
    copies.run(&[]).success();
    copies.assert_verified();
    let name_of = |case| format!("c{}", cases.iter().position(|other| *other == case).unwrap());
    let names = [
        ("date", "0044-03-15 BC"),
        ("date", "-infinity"),
        ("timestamptz", "infinity"),
        ("numeric", "NaN"),
    ]
    .map(name_of);
    let found = copies.project.duckdb(&format!(
        "SELECT {} FROM 'lake/public.t/*.parquet' WHERE id = 1",
        names.join(", ")
    ));
    assert_eq!(lines(found), ["0044-03-15 (BC)|-infinity|infinity|NaN"]);
}
