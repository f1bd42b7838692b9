//! Every type reaches target-postgres with its value, by every method, through inserts, updates and deletes.

use integration_tests::Connector;
use integration_tests::servers::mysql::{self, Flavour};
use integration_tests::servers::postgres::Database;
use serde_json::json;

use super::Tap;
use super::target::{live, load, try_load};
use crate::mysql::types as mysql_cases;
use crate::postgres::type_cases as postgres_cases;

/// Each table is synced by the method of its name.
const TABLES: [&str; 3] = ["full_table", "incremental", "log_based"];

/// A column's type, and a value of it in SQL.
type Column = (&'static str, String);

/// Row 1 and row 3 have every value, and row 2 has none.
fn create_tables(columns: &[Column]) -> String {
    let declared: String = columns
        .iter()
        .enumerate()
        .map(|(n, (kind, _))| format!(", c{n} {kind} NULL"))
        .collect();
    let values: String = columns.iter().map(|(_, value)| format!(", {value}")).collect();
    let create = |table| {
        format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, updated_at date {declared});
             INSERT INTO {table} VALUES (1, '2024-01-01' {values}), (3, '2024-01-01' {values});
             INSERT INTO {table} (id, updated_at) VALUES (2, '2024-01-01');"
        )
    };
    TABLES.map(create).concat()
}

/// Afterwards, the rows with even ids have every value, and row 1 has none.
fn change_tables(columns: &[Column]) -> String {
    let values: String = columns.iter().map(|(_, value)| format!(", {value}")).collect();
    let filled: String = columns
        .iter()
        .enumerate()
        .map(|(n, (_, value))| format!(", c{n} = {value}"))
        .collect();
    let emptied: String = (0..columns.len()).map(|n| format!(", c{n} = NULL")).collect();
    let change = |table| {
        format!(
            "INSERT INTO {table} VALUES (4, '2024-02-01' {values});
             UPDATE {table} SET updated_at = '2024-02-01' {emptied} WHERE id = 1;
             UPDATE {table} SET updated_at = '2024-02-01' {filled} WHERE id = 2;"
        )
    };
    TABLES.map(change).concat() + "DELETE FROM full_table WHERE id = 3; DELETE FROM log_based WHERE id = 3"
}

/// Syncs the tables, changes them, and syncs them again.
fn sync_twice(target: &Database, namespace: &str, plain: Connector, cdc: Connector, change: impl FnOnce()) {
    let [full, incremental, log_based] = TABLES.map(|table| format!("{namespace}-{table}"));
    let mut plain = Tap::new(plain.with("lookback", "0s"), &[&full, &incremental]);
    plain.set(&full, "replication-method", "FULL_TABLE");
    let cdc = Tap::new(cdc, &[&log_based]);

    let first = [plain.first_sync(), cdc.first_sync()];
    load(target, &[&first[0], &first[1]]);
    change();
    load(
        target,
        &[
            &plain.sync(&first[0].state()).success(),
            &cdc.sync(&first[1].state()).success(),
        ],
    );
}

fn column_type(db: &Database, place: usize) -> String {
    db.value(&format!("SELECT pg_typeof(c{place}) FROM melty.full_table"))
}

/// The text of a value that was sent as null.
fn kept_text(column: &str) -> String {
    format!(
        "(jsonb_path_query_first(copy._tidemark_meta::jsonb, '$.changes[*] ? (@.field == \"{column}\").value') #>> '{{}}')"
    )
}

#[test]
fn postgres_tables_equal_their_source() {
    use postgres_cases::*;
    let more: &[Case] = &[
        ("numeric[]", "{1,2.50,NULL}", "", ""),
        ("float8", "NaN", "", ""),
        ("numeric", "NaN", "", ""),
        ("float8[]", "{1.5,1e300}", "", ""),
        ("timestamptz", "infinity", "", ""),
        ("date", "-infinity", "", ""),
    ];
    let cases = [
        NUMBERS,
        STRINGS,
        TIMES,
        GEOMETRY,
        SERVER_TEXT,
        USER_DEFINED,
        ARRAYS,
        more,
    ]
    .concat();
    let columns: Vec<Column> = cases
        .iter()
        .map(|case| (case.0, format!("$v${}$v$", case.1)))
        .collect();
    let db = Database::new(&format!("{USER_TYPES} {}", create_tables(&columns)));
    db.execute(&format!(
        "ALTER DATABASE {} SET TimeZone = 'Asia/Tokyo'",
        db.name()
    ));
    db.publish("FOR TABLE log_based");
    sync_twice(&db, "public", db.connector(), db.cdc_connector(), || {
        db.execute(&change_tables(&columns))
    });

    let (mut wrong, mut nulled) = (Vec::new(), Vec::new());
    for (n, (kind, literal, _, json)) in cases.iter().enumerate() {
        let has_own_spelling =
            ["hstore", "hstore[]", "bytea[]", "bit(1)[]"].contains(kind) || literal.starts_with("[-1:");
        let (copied, original) = if has_own_spelling {
            (
                format!("to_jsonb(copy.c{n})"),
                format!("CASE WHEN source.c{n} IS NOT NULL THEN $v${json}$v$::jsonb END"),
            )
        } else if kind.ends_with("[]") {
            (format!("copy.c{n}::text[]::{kind}"), format!("source.c{n}"))
        } else {
            let kept = kept_text(&format!("c{n}"));
            (
                format!("coalesce(ltrim({kept}, '+'), copy.c{n}::text)::{kind}"),
                format!("source.c{n}"),
            )
        };
        for table in TABLES {
            let copy = db.rows(&format!(
                "SELECT id, ({copied})::text FROM {} copy ORDER BY id",
                live(table)
            ));
            let source = db.rows(&format!(
                "SELECT id, ({original})::text FROM {table} source ORDER BY id"
            ));
            if copy != source {
                wrong.push(format!("{table}, {kind}: {copy:?} is not {source:?}"));
            }
        }
        if db.holds(&format!("SELECT c{n} IS NULL FROM melty.log_based WHERE id = 4")) {
            nulled.push(*literal);
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    nulled.retain(|literal| !literal.ends_with(" BC") && !literal.ends_with("infinity") && *literal != "NaN");
    assert_eq!(
        nulled,
        ["12000-01-01", "5874897-12-31", "294276-12-31 23:59:59.999999"]
    );

    for (kind, expected) in [
        ("int8", "bigint"),
        ("numeric(38,0)", "numeric"),
        ("date", "date"),
        ("time", "time without time zone"),
        ("timetz", "text"),
        ("text[]", "text[]"),
        ("int[]", "bigint[]"),
        ("numeric[]", "numeric[]"),
    ] {
        assert_eq!(
            column_type(&db, cases.iter().position(|case| case.0 == kind).unwrap()),
            expected,
            "{kind}"
        );
    }
}

#[test]
fn mysql_tables_equal_their_source() {
    use mysql_cases::*;
    let mut cases = [NUMBERS, TIMES, TEXTS, JSON].concat();
    cases.retain(|case| !case.3.contains(r"\u0000"));
    let columns: Vec<Column> = cases.iter().map(|case| (case.0, case.2.to_owned())).collect();
    let settings = "SET NAMES utf8mb4, sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+02:00'";
    let db = mysql::Database::with_binlog(
        Flavour::preferred(),
        &format!("{settings}; {}", create_tables(&columns)),
    );
    let target = Database::new("");
    sync_twice(&target, db.name(), db.connector(), db.cdc_connector(), || {
        db.execute(&change_tables(&columns))
    });

    let mut wrong = Vec::new();
    for (n, (kind, _, literal, json)) in cases.iter().enumerate() {
        // MySQL prints values in its own way, so each case's JSON stands for the value that the source holds.
        let (copied, original): (_, String) = if *json == "null" {
            let date = if *literal == "0" {
                "0000-00-00"
            } else {
                &literal[1..11]
            };
            (
                format!("left({}, 10)", kept_text(&format!("c{n}"))),
                date.to_owned(),
            )
        } else {
            let cast = format!(
                "SELECT ($v${json}$v$::jsonb #>> '{{}}')::{}::text",
                column_type(&target, n)
            );
            (format!("c{n}::text"), target.value(&cast))
        };
        for table in TABLES {
            let copy = target.rows(&format!(
                "SELECT id, {copied} FROM {} copy ORDER BY id",
                live(table)
            ));
            let mut source = db.rows(&format!(
                "SELECT id, IF(c{n} <=> NULL, NULL, 'set') FROM {table} ORDER BY id"
            ));
            for row in source.iter_mut().filter(|row| row[1].is_some()) {
                row[1] = Some(original.clone());
            }
            if copy != source {
                wrong.push(format!("{table}, {kind}: {copy:?} is not {source:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    for (kind, expected) in [
        ("bigint", "bigint"),
        ("bigint unsigned", "numeric"),
        ("time", "text"),
    ] {
        assert_eq!(
            column_type(&target, cases.iter().position(|case| case.0 == kind).unwrap()),
            expected,
            "{kind}"
        );
    }
}

#[test]
fn text_with_a_nul_character_stops_the_target_unless_it_may_replace_it() {
    let db = mysql::Database::new(
        Flavour::preferred(),
        r"CREATE TABLE t (note text); INSERT INTO t VALUES ('a\0b')",
    );
    let printed = Tap::new(db.connector(), &[&format!("{}-t", db.name())]).first_sync();
    let target = Database::new("");
    try_load(&target, json!({}), &[&printed]).assert_error(&["cannot contain NUL"]);
    try_load(
        &target,
        json!({"sanitize_null_text_characters": true}),
        &[&printed],
    )
    .success();
    assert_eq!(
        target.column::<String>("SELECT note FROM melty.t"),
        ["a\u{fffd}b"]
    );
}
