//! Each type's schema and JSON, in a full refresh and in a cursor read.

use integration_tests::fakes::destination::assert_survives;
use integration_tests::servers::postgres::Database;
use serde_json::Value;

use super::type_cases::{self, Case, USER_TYPES, schema};

/// Strings may be escaped in any way. Everything else must match to the digit.
fn same_json(found: &str, expected: &str) -> bool {
    let parse = |text| serde_json::from_str::<Value>(text).expect(text);
    found == expected || (expected.contains('"') && parse(found) == parse(expected))
}

/// Stores a row of all the cases and a row of NULLs, under the database's `settings`.
#[track_caller]
fn assert_cases(cases: &[Case], settings: &[&str]) {
    let columns = cases
        .iter()
        .enumerate()
        .map(|(n, case)| format!(", c{n} {}", case.0));
    let literals = cases.iter().map(|case| format!(", $v${}$v$", case.1));
    let db = Database::new(&format!(
        "{USER_TYPES} CREATE TABLE t (id int PRIMARY KEY {});
         INSERT INTO t VALUES (1 {}); INSERT INTO t VALUES (2)",
        columns.collect::<String>(),
        literals.collect::<String>()
    ));
    for setting in settings {
        db.execute(&format!("ALTER DATABASE {} SET {setting}", db.name()));
    }
    let connector = db.connector().with_env("TZ", "America/Denver");
    let catalog = connector.discover();
    let mut wrong = Vec::new();
    for stream in [
        catalog.full_refresh("public.t"),
        catalog.incremental("public.t", "id"),
    ] {
        let output = connector.read(std::slice::from_ref(&stream), None).success();
        assert_survives(&stream, output.records());
        assert_eq!(output.integers("id"), [1, 2]);
        assert!(output.records().all(|record| record.nulled().is_empty()));
        let row = |id| output.records().find(|record| record.raw("id") == id).unwrap();
        for (n, (kind, literal, schema_name, json)) in cases.iter().enumerate() {
            let column = format!("c{n}");
            let (value, null) = (row("1").raw(&column), row("2").raw(&column));
            let found = &catalog.properties("public.t")[&column];
            if !same_json(value, json) || null != "null" || *found != schema(schema_name) {
                wrong.push(format!(
                    "{kind} {literal:?} is not {schema_name} {json}: {found} {value}, {null}"
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn numbers_have_the_expected_schema_and_json() {
    assert_cases(type_cases::NUMBERS, &[]);
}

#[test]
fn strings_bytes_and_bits_have_the_expected_schema_and_json() {
    assert_cases(type_cases::STRINGS, &[]);
}

#[test]
fn dates_and_times_have_the_expected_schema_and_json() {
    assert_cases(type_cases::TIMES, &[]);
}

#[test]
fn geometric_types_have_the_expected_schema_and_json() {
    assert_cases(type_cases::GEOMETRY, &[]);
}

#[test]
fn other_built_in_types_have_the_expected_schema_and_json() {
    assert_cases(type_cases::SERVER_TEXT, &[]);
}

#[test]
fn user_defined_types_have_the_expected_schema_and_json() {
    assert_cases(type_cases::USER_DEFINED, &[]);
}

#[test]
fn arrays_have_the_expected_schema_and_json() {
    assert_cases(type_cases::ARRAYS, &[]);
}

#[test]
fn display_settings_change_nothing() {
    use type_cases::*;
    assert_cases(
        &[
            NUMBERS,
            STRINGS,
            TIMES,
            GEOMETRY,
            SERVER_TEXT,
            USER_DEFINED,
            ARRAYS,
        ]
        .concat(),
        ODD_SETTINGS,
    );
}

/// Finds the types by asking the server, so those of a newer version are covered too.
#[test]
fn a_column_of_every_type_that_the_server_has_is_readable() {
    let db = Database::new("CREATE TABLE t (id int); INSERT INTO t VALUES (1)");
    let types: Vec<String> = db.column(
        "SELECT t.oid::regtype FROM pg_type t LEFT JOIN pg_type item ON item.oid = t.typelem
         WHERE t.typnamespace = 'pg_catalog'::regnamespace AND t.typtype NOT IN ('p', 'c')
           AND coalesce(item.typtype, 'b') NOT IN ('p', 'c')",
    );
    assert!(types.len() > 100);
    let columns = types
        .iter()
        .enumerate()
        .map(|(n, kind)| format!("ADD c{n} {kind}"));
    db.execute(&format!(
        "ALTER TABLE t {}",
        columns.collect::<Vec<_>>().join(", ")
    ));

    let output = db.connector().read_all("public.t");
    let nulls = output
        .records()
        .flat_map(|record| record.data.values())
        .filter(|v| v.get() == "null");
    assert_eq!(nulls.count(), types.len());
}
