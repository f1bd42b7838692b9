//! A value has the same JSON from a snapshot, from the log and from a lookup.

use integration_tests::Record;
use integration_tests::servers::postgres::{Database, Server};

use super::{Capture, T};
use crate::postgres::type_cases::{
    ARRAYS, GEOMETRY, NUMBERS, ODD_SETTINGS, SERVER_TEXT, STRINGS, TIMES, USER_DEFINED, USER_TYPES,
};

/// The values whose text and binary forms are most likely to be encoded differently.
#[rustfmt::skip]
const EDGES: &[(&str, &[&str])] = &[
    ("float4", &["NaN", "-Infinity", "-0", "3.4028235e38", "1e-45", "16777216"]),
    ("float8", &["Infinity", "-0", "1e308", "5e-324", "1e15", "1e21"]),
    ("numeric", &["NaN", "1e1000", "-1e-1000", "1e20000", "0.000"]),
    ("date", &["infinity", "-infinity", "4713-01-01 BC", "0005-02-29 BC"]),
    ("timestamp", &["infinity", "-infinity"]),
    ("timestamptz", &["-infinity", "1800-01-01 00:00 Europe/Paris", "294276-12-31 23:59:59+00"]),
    ("timetz", &["24:00+00", "01:02:03.5-15:59:59", "01:02+00:00:01"]),
    ("\"char\"", &["", "\\"]),
    ("float8[]", &["{NaN,1,NULL}"]),
    ("numeric[]", &["{NaN,1.50}"]),
    ("date[]", &["{infinity,2024-01-01}"]),
    ("money[]", &["{-1234567.5,NULL}"]),
    ("bytea[]", &[r#"{"",NULL}"#]),
    ("json[]", &[r#"{"{\"a\": \"\\\\\"}"}"#]),
    ("name[]", &["{a,\"b c\"}"]),
    ("text[]", &["{\" \",\"\n\",null,\"null\",é}", "[2:2][3:4]={{a,b}}"]),
    ("int2vector", &["1 2"]),
    ("oidvector", &["1 2"]),
    ("numbers[]", &[r#"{"{1,2}",NULL}"#]),
    ("moment[]", &[r#"{"2024-03-05 10:00+02"}"#]),
    ("regclass", &["mine.things", "t"]),
    ("regtype", &["mood"]),
];

/// Each value's JSON, and its text if it was nulled.
fn encoded_values(record: &Record, columns: usize) -> Vec<(&str, Option<&str>)> {
    let of = |column: String| (record.raw(&column), record.kept_text(&column));
    (0..columns).map(|n| of(format!("c{n}"))).collect()
}

/// Compares a snapshot's row with an insert, a deletion and a lookup of the same values.
#[track_caller]
fn assert_same(db: Database, cases: &[(&str, &str)], settings: &[&str]) {
    let columns: String = cases
        .iter()
        .enumerate()
        .map(|(n, case)| format!(", c{n} {}", case.0))
        .collect();
    let literals: String = cases.iter().map(|case| format!(", $v${}$v$", case.1)).collect();
    // With a deferrable key, a deleted key is looked up with all its columns.
    db.execute(&format!(
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE {columns}); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t VALUES (1 {literals})"
    ));
    for setting in settings {
        db.execute(&format!("ALTER DATABASE {} SET {setting}", db.name()));
    }
    let mut capture = Capture::unsynced(db, "FOR TABLE t", &[T]);
    let snapshot = capture.sync();
    let log = capture.after(&format!("DELETE FROM t; INSERT INTO t VALUES (1 {literals})"));
    assert_eq!(log.changes(T, "id"), ["deleted 1", "updated 1", "created 1"]);

    let expected = encoded_values(snapshot.records().next().unwrap(), cases.len());
    let mut wrong = Vec::new();
    for record in log.records() {
        for ((found, expected), case) in encoded_values(record, cases.len())
            .iter()
            .zip(&expected)
            .zip(cases)
        {
            if found != expected {
                wrong.push(format!(
                    "{} {case:?}: {found:?}, not {expected:?}",
                    record.raw("_change_type")
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_type_is_encoded_the_same_whatever_the_display_settings() {
    let listed = [
        NUMBERS,
        STRINGS,
        TIMES,
        GEOMETRY,
        SERVER_TEXT,
        USER_DEFINED,
        ARRAYS,
    ]
    .concat();
    let edges = EDGES
        .iter()
        .flat_map(|(kind, literals)| literals.iter().map(|literal| (*kind, *literal)));
    let cases: Vec<_> = listed.iter().map(|case| (case.0, case.1)).chain(edges).collect();
    for settings in [&[][..], ODD_SETTINGS] {
        assert_same(
            Database::new(&format!("{USER_TYPES} CREATE TABLE mine.things ()")),
            &cases,
            settings,
        );
    }
}

#[test]
fn money_is_encoded_the_same_in_each_currency() {
    let cases = [
        ("money", "0"),
        ("money", "-5"),
        ("money", "1234567"),
        ("money[]", "{-1234567,NULL,1}"),
    ];
    for locale in ["en_US", "de_DE", "ja_JP", "ar_KW"] {
        let setting = format!("lc_monetary = '{locale}.utf8'");
        assert_same(Database::new(&format!("SET {setting}")), &cases, &[&setting]);
    }
}

#[test]
fn a_latin1_database_is_read_as_utf8() {
    let db = Server::shared().database_with("ENCODING 'LATIN1'");
    assert_same(db, &[("text", "é"), ("text[]", "{ü}"), ("jsonb", "\"ñ\"")], &[]);
}
