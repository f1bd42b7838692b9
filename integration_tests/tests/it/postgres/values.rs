//! Values that JSON, a cursor or an encoding makes awkward.

use integration_tests::servers::postgres::{Database, Server};
use serde_json::{Value, json};

use super::fixtures::ENGLISH;

#[test]
fn what_json_cannot_hold_is_null_and_noted() {
    let db = Database::new(
        "CREATE TABLE t AS SELECT 'NaN'::numeric AS a, 'NaN'::float4 AS b, '-Infinity'::float8 AS c,
             'infinity'::date AS d, '-infinity'::timestamp AS e, 'infinity'::timestamptz AS f,
             1e1001::numeric AS g, NULL::float8 AS absent, 1 AS id;
         INSERT INTO t (id) VALUES (2)",
    );
    let output = db.connector().read_all("public.t");
    let records: Vec<_> = output.records().collect();
    assert_eq!(records[0].nulled(), ["a", "b", "c", "d", "e", "f", "g"]);
    assert!(
        records[0]
            .nulled()
            .iter()
            .all(|field| records[0].raw(field) == "null")
    );
    let reasons = records[0].meta["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|change| &change["reason"]);
    assert!(
        reasons
            .into_iter()
            .all(|reason| reason.as_str().unwrap().starts_with("SOURCE_"))
    );
    assert_eq!(records[1].nulled(), [""; 0]);
    let long = format!("1{}", "0".repeat(1001));
    assert_eq!(
        ["a", "b", "c", "d", "e", "f", "g"].map(|field| records[0].kept_text(field).unwrap()),
        [
            "NaN",
            "NaN",
            "-Infinity",
            "infinity",
            "-infinity",
            "infinity",
            &long
        ]
    );
}

#[test]
fn an_array_with_items_that_json_cannot_hold_is_noted_once() {
    let db = Database::new("CREATE TABLE t AS SELECT '{1.5,NaN,Infinity}'::float8[] AS a, 1 AS id");
    let output = db.connector().read_all("public.t");
    let record = output.records().next().unwrap();
    assert_eq!(record.nulled(), ["a"]);
    assert!(
        [Value::Null, json!([1.5, null, null])].contains(&record.get("a")),
        "{record:?}"
    );
    assert_eq!(record.kept_text("a"), Some(r#"[1.5,"NaN","Infinity"]"#));
}

#[test]
fn keys_that_would_both_be_null_fail_a_stream_that_deduplicates_by_them() {
    let db = Database::new(
        "CREATE TABLE t (day date PRIMARY KEY, n int); INSERT INTO t VALUES ('2024-03-05', 1), ('infinity', 2)",
    );
    let connector = db.connector();
    let streams = [connector.discover().incremental("public.t", "n")];
    assert_eq!(connector.read(&streams, None).success().records().count(), 2);

    db.execute("INSERT INTO t VALUES ('-infinity', 3)");
    connector
        .read(&streams, None)
        .assert_error("config_error", &["public.t", "`day`", "-infinity"]);
    assert_eq!(connector.read_all("public.t").records().count(), 3);
}

#[test]
fn the_end_of_the_day_is_sent_as_the_last_microsecond_and_noted() {
    let db = Database::new(
        "CREATE TABLE t AS
         SELECT 1 AS id, '24:00'::time AS a, '24:00+02'::timetz AS b, '{12:00,24:00}'::time[] AS c",
    );
    let connector = db.connector();
    let output = connector.read_all("public.t");
    let record = output.records().next().unwrap();
    let items = ["12:00:00.000000", "23:59:59.999999"];
    assert_eq!(
        record.json(),
        json!({"id": 1, "a": items[1], "b": "23:59:59.999999+02:00", "c": items})
    );
    let note = |field: &str, value: &str| json!({"field": field, "change": "TRUNCATED", "reason": "SOURCE_SERIALIZATION_ERROR", "value": value});
    let array = r#"["12:00:00.000000","24:00:00.000000"]"#;
    let notes = [
        note("a", "24:00:00.000000"),
        note("b", "24:00:00.000000+02:00"),
        note("c", array),
    ];
    assert_eq!(record.meta["changes"], json!(notes));

    let keyed = connector
        .discover()
        .incremental("public.t", "id")
        .with("primary_key", json!([["a"]]));
    connector
        .read(&[keyed], None)
        .assert_error("config_error", &["`a`", "24:00:00"]);
}

#[test]
fn random_numbers_keep_the_servers_digits() {
    let db = Database::new(
        "SELECT setseed(0.5);
         CREATE TABLE t AS
         SELECT round((random() - 0.5)::numeric * 10::numeric ^ (n % 80 - 30), n % 45) AS exact,
                (random() - 0.5) * 10 ^ (n % 600 - 300) AS double,
                ((random() - 0.5) * 10 ^ (n % 60 - 30))::float4 AS single
         FROM generate_series(1, 3000) n;
         ALTER TABLE t ADD exact_text text, ADD double_text text, ADD single_text text;
         UPDATE t SET exact_text = exact, double_text = double, single_text = single",
    );
    let output = db.connector().read_all("public.t");
    assert_eq!(output.records().count(), 3000);
    for record in output.records() {
        let text = |column| record.raw(column).trim_matches('"');
        assert_eq!(record.raw("exact"), text("exact_text"));
        assert_eq!(
            record.raw("double").parse::<f64>().unwrap(),
            text("double_text").parse::<f64>().unwrap()
        );
        assert_eq!(
            record.raw("single").parse::<f32>().unwrap(),
            text("single_text").parse::<f32>().unwrap()
        );
    }
}

#[test]
fn dates_across_the_calendar_match_the_servers() {
    let db = Database::new(
        r#"CREATE TABLE t AS
           SELECT at, to_char(at, 'YYYY-MM-DD"T"HH24:MI:SS.US')
                      || replace(to_char(at, ' BC'), ' AD', '') AS text
           FROM generate_series(timestamp '4700-01-01 BC', '9999-01-01', '997 days 01:02:03.456789') at"#,
    );
    let output = db.connector().read_all("public.t");
    assert!(output.records().count() > 5000);
    for record in output.records() {
        assert_eq!(record.raw("at"), record.raw("text"));
    }
}

#[test]
fn a_value_beyond_every_other_is_sent_but_never_becomes_the_bookmark() {
    let times = "('infinity'), ('12000-01-01'), ('-infinity'), ('0044-03-15 BC')";
    let cases = [
        ("date", times, "2020-01-01", "2021-01-01"),
        ("timestamp", times, "2020-01-01", "2021-01-01"),
        ("numeric", "('NaN'), ('NaN'), (1e1001), (-1e1001)", "1", "2"),
    ];
    for (kind, extremes, old, new) in cases {
        let db = Database::new(&format!(
            "CREATE TABLE t (id serial PRIMARY KEY, at {kind});
             INSERT INTO t (at) VALUES {extremes}, ('{old}')"
        ));
        let connector = db.connector();
        let streams = [connector.discover().incremental("public.t", "at")];
        let first = connector.read(&streams, None).success();
        assert_eq!(first.integers("id"), [1, 2, 3, 4, 5], "{kind}");
        db.execute(&format!("INSERT INTO t (at) VALUES ('{new}')"));
        assert_eq!(
            connector
                .read(&streams, Some(&first.state()))
                .success()
                .integers("id"),
            [6],
            "{kind}"
        );
    }
}

#[test]
fn each_type_of_cursor_tells_apart_its_closest_values() {
    let cases = [
        ("int2", "-2", "-1"),
        ("int8", "9007199254740992", "9007199254740993"),
        ("numeric", "1.00000000000000000001", "1.00000000000000000002"),
        ("date", "2020-02-28", "2020-02-29"),
        (
            "timestamp",
            "2020-01-01 10:00:00.600001",
            "2020-01-01 10:00:00.600002",
        ),
        (
            "timestamptz",
            "2020-01-01 10:00:00.600001+09",
            "2020-01-01 01:00:00.600002+00",
        ),
        ("varchar(9)", r"o''\a", r"o''\b"),
        ("text COLLATE english", "B", "a"),
    ];
    let db = Database::new(ENGLISH);
    let connector = db.connector();
    for (kind, old, new) in cases {
        db.execute(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id int, at {kind}); INSERT INTO t VALUES (1, '{old}')"
        ));
        let streams = [connector.discover().incremental("public.t", "at")];
        let first = connector.read(&streams, None).success();
        db.execute(&format!("INSERT INTO t VALUES (2, '{new}')"));
        let second = connector.read(&streams, Some(&first.state())).success();
        assert_eq!(
            [first.integers("id"), second.integers("id")],
            [[1], [2]],
            "{kind}"
        );
    }
}

/// The server stores money as a count of the locale's smallest unit.
#[test]
fn money_has_the_decimals_of_the_databases_currency() {
    for (locale, expected) in [("en_US", "1234.00"), ("ja_JP", "1234"), ("ar_KW", "1234.000")] {
        let db = Database::new("");
        db.execute(&format!(
            "ALTER DATABASE {} SET lc_monetary = '{locale}.utf8'; SET lc_monetary = '{locale}.utf8';
             CREATE TABLE t AS SELECT 1234::money AS price",
            db.name()
        ));
        let output = db.connector().read_all("public.t");
        assert_eq!(
            output.records().next().unwrap().raw("price"),
            expected,
            "{locale}"
        );
    }
}

#[test]
fn a_latin1_database_is_read_as_utf8() {
    let db = Server::shared().database_with("ENCODING 'LATIN1'");
    db.execute(r#"CREATE TABLE "café" AS SELECT 'é' AS "clé", ARRAY['ü'] AS list, '"ñ"'::jsonb AS doc"#);
    let rows = db.connector().read_all("public.café").rows("public.café");
    assert_eq!(rows, [json!({"clé": "é", "list": ["ü"], "doc": "\"ñ\""})]);
}

#[test]
fn bad_bytes_in_a_sql_ascii_database_fail_only_their_table() {
    let db = Server::shared().database_with("ENCODING 'SQL_ASCII'");
    db.execute(r"CREATE TABLE bad AS SELECT E'caf\xe9' AS word; CREATE TABLE good AS SELECT 'café' AS word");
    let connector = db.connector();
    let catalog = connector.discover();
    let output = connector.read(
        &["public.bad", "public.good"].map(|name| catalog.full_refresh(name)),
        None,
    );
    output.assert_error("config_error", &["public.bad", "UTF-8"]);
    assert_eq!(output.rows("public.good"), [json!({"word": "café"})]);
}
