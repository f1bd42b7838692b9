//! A value has the same JSON from a snapshot and from the binlog.

use integration_tests::Record;
use integration_tests::servers::mysql::{Database, Flavour, Server, on_both, series};
use serde_json::json;

use super::fixtures::{Capture, both, recommended};
use crate::mysql::types::{JSON, MARIADB_ONLY, NUMBERS, TEXTS, TIMES};

/// A column's declaration, and a value in SQL.
type Case = (String, String);

const LENIENT: &str = "SET NAMES utf8mb4, sql_mode = 'ALLOW_INVALID_DATES', group_concat_max_len = 9000000";

fn product(declarations: &[&str], values: &[&str]) -> Vec<Case> {
    let cases = |declared: &&str| {
        values
            .iter()
            .map(|value| (declared.to_string(), value.to_string()))
            .collect()
    };
    declarations.iter().flat_map::<Vec<_>, _>(cases).collect()
}

/// The text around the first difference between a field's two encodings, if they differ.
fn difference(snapshot: &Record, logged: &Record, field: &str) -> Option<String> {
    let encoded = |record: &Record| format!("{} {:?}", record.raw(field), record.kept_text(field));
    let (left, right) = (encoded(snapshot), encoded(logged));
    let same = left
        .chars()
        .zip(right.chars())
        .take_while(|(left, right)| left == right)
        .count();
    let near = |text: &str| {
        text.chars()
            .skip(same.saturating_sub(30))
            .take(70)
            .collect::<String>()
    };
    (left != right).then(|| format!("snapshot {:?}, binlog {:?}", near(&left), near(&right)))
}

/// Requires that each case has the same JSON from a snapshot and from the binlog. The cases are spread over
/// tables so that different types are neighbours, which tests the bitmaps in the row metadata.
#[track_caller]
fn assert_same_json(server: &Server, cases: &[Case]) {
    let count = cases.len().div_ceil(25);
    let names: Vec<_> = (0..count).map(|table| format!("t{table}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let own = |table| cases.iter().enumerate().skip(table).step_by(count);
    let db = server.database_with(LENIENT);
    for (table, name) in names.iter().enumerate() {
        let columns: String = own(table)
            .map(|(n, case)| format!("c{n} {} NULL, ", case.0))
            .collect();
        db.execute(&format!(
            "CREATE TABLE {name} ({columns} id int PRIMARY KEY, version int)"
        ));
    }
    let mut follower = db.follower(&names);
    let fresh = follower.clone();
    follower.sync();
    for (table, name) in names.iter().enumerate() {
        let values: String = own(table).map(|(_, case)| format!("{}, ", case.1)).collect();
        db.execute(&format!(
            "INSERT INTO {name} VALUES ({values} 1, 0); INSERT INTO {name} (id) VALUES (2)"
        ));
    }
    let snapshot = fresh.read().success();
    for name in &names {
        db.execute(&format!("UPDATE {name} SET version = 1; DELETE FROM {name}"));
    }
    let (logged, mut wrong) = (follower.sync(), Vec::new());
    for (table, name) in names.iter().enumerate() {
        let stream = db.stream(name);
        let expected: Vec<_> = snapshot.records_of(&stream).collect();
        assert_eq!(
            (expected.len(), logged.records_of(&stream).count()),
            (2, 6),
            "{logged}"
        );
        for (n, (declared, value)) in own(table) {
            let field = format!("c{n}");
            let mut pairs = expected.iter().cycle().zip(logged.records_of(&stream));
            let found = pairs.find_map(|(snapshot, logged)| difference(snapshot, logged, &field));
            wrong.extend(found.map(|found| format!("{declared:.60} = {value:.60}: {found}")));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn numbers() -> Vec<Case> {
    let mut cases = Vec::new();
    for kind in ["tinyint", "smallint", "mediumint", "int", "bigint"] {
        cases.extend(product(
            &[kind, &format!("{kind} unsigned")],
            &["-1e30", "-1", "1e30"],
        ));
    }
    let digits = "12345678909876543210".repeat(4);
    for (whole, scale) in [
        (1, 0),
        (0, 1),
        (9, 0),
        (0, 9),
        (10, 10),
        (8, 2),
        (18, 18),
        (0, 30),
        (65, 0),
        (22, 7),
    ] {
        let full = format!("0{}.{}0", &digits[..whole], &digits[..scale]);
        let least = format!("-0.{:0>scale$}", 1);
        let declared = format!("decimal({},{scale})", whole + scale);
        cases.extend(product(
            &[&declared],
            &[&full, &format!("-{full}"), "0", &least, "1000000000"],
        ));
    }
    let reals = [
        "1",
        "0",
        "-0e0",
        "1e20",
        "1e15",
        "1e-7",
        "123456.789",
        "5e-324",
        "3.4e38",
    ];
    cases.extend(product(
        &["float", "double", "double(30,4)", "float(12,3) unsigned"],
        &reals,
    ));
    let rounded = [
        "1.14",
        "-1.14",
        "-0.001",
        "0.1",
        "2.675",
        "1234567.89",
        "-9999999.99",
    ];
    cases.extend(product(
        &[
            "double(9,2)",
            "float(9,2)",
            "double(12,0)",
            "double(40,20) zerofill",
        ],
        &rounded,
    ));
    for width in [1, 2, 7, 8, 9, 16, 17, 33, 63, 64] {
        cases.extend(product(
            &[&format!("bit({width})")],
            &["1", &format!("b'{}'", "1".repeat(width))],
        ));
    }
    cases.extend(product(&["year"], &["1901", "2000"]));
    cases
}

fn times() -> Vec<Case> {
    let mut cases = Vec::new();
    for digits in 0..=6 {
        let spans = [
            "'-00:00:00.000001'",
            "'-00:00:01.123456'",
            "'-838:59:58.9'",
            "'100:00:00.010203'",
            "'-01:00'",
        ];
        cases.extend(product(&[&format!("time({digits})")], &spans));
        let moments = [
            "'2024-10-27 02:30:00.123456'",
            "'2038-01-19 03:14:06.9'",
            "'0001-01-01'",
            "'2024-02-00'",
        ];
        cases.extend(product(
            &[&format!("datetime({digits})"), &format!("timestamp({digits})")],
            &moments,
        ));
    }
    cases.extend(product(
        &["date"],
        &["'9999-12-31'", "'0000-01-01'", "'2024-02-29'"],
    ));
    cases
}

fn strings() -> Vec<Case> {
    let labels = |count| {
        (1..=count)
            .map(|n| format!("'v{n}'"))
            .collect::<Vec<_>>()
            .join(",")
    };
    let odd = r"('it''s','a\\b','é€','(x)','\n','')";
    let shapes = [
        "LINESTRING(0 0, 1 1)",
        "POLYGON((0 0, 1 0, 1 1, 0 0))",
        "GEOMETRYCOLLECTION(POINT(1 1))",
    ];
    let shapes = shapes.map(|shape| format!("ST_GeomFromText('{shape}', 3857)"));
    let texts = [
        "char(255)",
        "char(63)",
        "char(64)",
        "varchar(63)",
        "varchar(64)",
        "tinytext",
        "mediumtext",
    ];
    let wide = [
        "char(9) CHARSET utf16",
        "char(9) CHARSET utf32",
        "char(9) CHARSET ucs2",
        "char(9) CHARSET latin1",
    ];
    let bytes = [
        "binary(1)",
        "binary(8)",
        "binary(255)",
        "varbinary(300)",
        "tinyblob",
        "mediumblob",
        "longblob",
    ];
    [
        product(
            &[&texts[..], &wide].concat(),
            &["''", "' é  '", "repeat('€', 255)"],
        ),
        product(&bytes, &["''", "X'002000'", "X'612020'", "repeat(X'fe', 255)"]),
        product(&["char(0)", "binary(0)"], &["''"]),
        product(&[&format!("enum({})", labels(300))], &["1", "256", "300"]),
        product(
            &[&format!("set({})", labels(64)), &format!("set({})", labels(17))],
            &["''", "'v1,v17,v64'"],
        ),
        product(
            &[&format!("enum{odd}"), &format!("enum{odd} CHARSET latin1")],
            &["1", "2", "3", "4", "5", "6"],
        ),
        product(
            &[&format!("set{odd}"), &format!("set{odd} CHARSET utf16")],
            &["31", "32", "33"],
        ),
        product(&["enum('a,b','c')", "enum('a','b') CHARSET binary"], &["1"]),
        product(
            &["varchar(9) CHARSET ucs2", "text CHARSET ucs2"],
            &["X'D83DDE00'", "X'0061D83D'", "X'DE000061'"],
        ),
        product(&["varchar(9) CHARSET ascii"], &["X'41E9'"]),
        product(&["enum('a',X'ff41') CHARSET binary"], &["2"]),
        product(&["geometry"], &shapes.each_ref().map(String::as_str)),
    ]
    .concat()
}

fn documents(flavour: Flavour) -> Vec<Case> {
    let large = format!(
        "(SELECT JSON_OBJECTAGG(concat('k', n), JSON_ARRAY(n * 9, 'x')) FROM {})",
        series(9_000)
    );
    let mut values = vec![
        "'null'",
        "'true'",
        "'\"text\"'",
        "'-1'",
        "'{}'",
        "'[[], {}, null, false, {\"\": [1, {\"bb\": 2, \"c\": 3}]}]'",
        "'[32767, -32768, 65535, 2147483647, -2147483649, 9223372036854775807, 18446744073709551615]'",
        "'[1.0, -0.0, 0.1, 1e14, 1e15, 1e16, 123456789012345678e0, 1.5e300, 1e-4, 1e-5, 1.25e-7, 1e-15, 1e-16, 5e-324]'",
        "'[1234567890123456.7, 0.00001234567890123456, 1.2345678901234567e-14, 123456789012345.6, 1.5e15]'",
        r#"JSON_OBJECT('q"\\', '\b\n\r\t\0\Z/é😀', 'long', repeat('x', 200), 'c', CONVERT(X'0c1f7f' USING utf8mb4))"#,
        "JSON_ARRAY(1.50, -0.001, 0.0, 12345678901234567890123.456, CAST(7 AS DECIMAL(9)))",
        "JSON_ARRAY(NOW(), NOW(6), DATE'2024-03-05', TIME'-100:02:03.5', TIME'01:02:03')",
        &large,
    ];
    if flavour == Flavour::MySql {
        values.extend([
            "JSON_ARRAY(X'00ff', b'101', CAST(repeat('x', 200) AS BINARY))",
            "CAST(1.50 AS JSON)",
        ]);
    }
    product(&["json"], &values)
}

fn only_mariadb() -> Vec<Case> {
    let uuids = [
        "'00000000-0000-0000-0000-000000000000'",
        "'123e4567-e89b-42d3-a456-426614174000'",
        "uuid()",
    ];
    let addresses = [
        "'::'",
        "'::1'",
        "'1::'",
        "'::ffff:1.2.3.4'",
        "'::1.2.3.4'",
        "'1:0:0:2:0:0:0:3'",
        "'1:0:2:3:4:5:6:7'",
    ];
    let packed = [
        "varchar(250) COMPRESSED",
        "varbinary(255) COMPRESSED",
        "mediumtext COMPRESSED CHARSET latin1",
    ];
    [
        product(&["uuid"], &uuids),
        product(
            &["text CHARSET utf8mb3", "json"],
            &["X'22EDA0BDEDB88022'", "X'22EDA0BD22'"],
        ),
        product(
            &["varchar(9) CHARSET utf32"],
            &["X'0000D83D0000DE00'", "X'0000D83D'"],
        ),
        product(
            &[
                "enum('😀','why?','😁 a')",
                "set('😀','why?','😁 a') CHARSET utf16",
            ],
            &["1", "2", "3"],
        ),
        product(&["inet6"], &addresses),
        product(&["inet4"], &["'0.0.0.0'", "'10.0.0.0'"]),
        product(&packed, &["''", "'é'", "repeat('é', 70000)"]),
    ]
    .concat()
}

fn every_type_has_the_same_json_as_in_a_snapshot(flavour: Flavour) {
    let mut known = [NUMBERS, TIMES, TEXTS, JSON].concat();
    let mut cases = [numbers(), times(), strings(), documents(flavour)].concat();
    if flavour == Flavour::MariaDb {
        known.extend(MARIADB_ONLY);
        cases.extend(only_mariadb());
    }
    cases.extend(known.iter().map(|case| (case.0.to_owned(), case.2.to_owned())));
    for server in both(flavour) {
        assert_same_json(server, &cases);
    }
}

fn every_character_of_every_character_set_has_the_same_json_as_in_a_snapshot(flavour: Flavour) {
    let sets = recommended(flavour).session("mysql").rows(
        "SELECT CHARACTER_SET_NAME, MAXLEN FROM information_schema.CHARACTER_SETS
         WHERE CHARACTER_SET_NAME NOT IN ('binary', 'gb18030')",
    );
    assert!(sets.len() > 35);
    let unicode: String = ('\0'..='\u{ffff}').chain(['😀']).collect();
    let unicode: String = unicode.bytes().map(|byte| format!("{byte:02x}")).collect();
    let mut cases = Vec::new();
    for set in sets {
        let [Some(name), Some(width)] = &set[..] else {
            panic!("{set:?}")
        };
        // Some byte sequences have no Unicode character that converts to them, so they are listed directly.
        // 8EA0 is left out: it is no character, and how MySQL prints it depends on the next byte.
        let codes = match &**width {
            "1" => {
                // MySQL 9 refuses to store bytes that are not ASCII in an `ascii` column.
                let is_strict = flavour == Flavour::MySql && recommended(flavour).version() >= (9, 0);
                let highest = if name == "ascii" && is_strict { 127 } else { 255 };
                format!(
                    "(SELECT group_concat(CONVERT(char(n) USING {name})) FROM {})",
                    series(highest)
                )
            }
            _ if name.starts_with("utf") || name == "ucs2" => format!("_utf8mb4 X'{unicode}'"),
            _ => format!(
                "concat((SELECT group_concat(CONVERT(char(n + 32768) USING {name})) FROM {} WHERE n + 32768 <> 0x8EA0), \
                 CONVERT(_utf8mb4 X'{unicode}' USING {name}))",
                series(32_767)
            ),
        };
        cases.push((format!("mediumtext CHARSET {name}"), codes));
    }
    for server in both(flavour) {
        assert_same_json(server, &cases);
    }
}

#[test]
fn text_in_gb18030_is_refused() {
    if Flavour::MySql.is_available() {
        let db = Database::with_binlog(
            Flavour::MySql,
            "CREATE TABLE t (id int PRIMARY KEY, c text CHARSET gb18030)",
        );
        db.follower(&["t"])
            .read()
            .assert_error("config_error", &["gb18030"]);
    }
}

fn tinyint_1_is_a_boolean_on_request(flavour: Flavour) {
    let mut t = Capture::unsynced(
        recommended(flavour),
        "CREATE TABLE t (id int PRIMARY KEY, flag boolean)",
    );
    t.configure("treat_tinyint1_as_integer", false);
    t.refresh();
    t.follower.sync();
    let output = t.sync_after("INSERT INTO t VALUES (1, 0), (2, 1), (3, 5), (4, -3)");
    assert_eq!(
        output
            .records()
            .map(|record| record.get("flag"))
            .collect::<Vec<_>>(),
        [false, true, true, true]
    );
}

fn generated_invisible_and_hidden_index_columns_shift_nothing(flavour: Flavour) {
    let indexes = match flavour {
        Flavour::MySql => {
            "INDEX ((n + 1)), INDEX ((CAST(tags AS UNSIGNED ARRAY))), INDEX ((CAST(tags AS CHAR(9) ARRAY))),
                           INDEX ((lower(left(note, 5))))"
        }
        Flavour::MariaDb => "UNIQUE (note)",
    };
    let setup = format!(
        "CREATE TABLE t (id int PRIMARY KEY, hidden int INVISIBLE DEFAULT 7, n int unsigned, twice int AS (n * 2) VIRTUAL,
           tags json, thrice int AS (n * 3) STORED, note text, loud text AS (upper(note)) VIRTUAL, {indexes})"
    );
    for server in both(flavour) {
        let mut t = Capture::new(server, &setup);
        t.assert_after(
            "INSERT INTO t (id, n, tags, note) VALUES (1, 2, '[]', 'a')",
            &["created 1"],
        );
        t.assert_after("UPDATE t SET n = 5", &["updated 1"]);
        t.db.execute("ALTER TABLE t ADD last varchar(9) CHARSET latin1");
        t.refresh();
        t.follower.sync();
        t.assert_after(
            "UPDATE t SET last = 'é'; DELETE FROM t",
            &["updated 1", "deleted 1"],
        );
    }
}

#[test]
fn a_generated_invisible_primary_key_is_the_key() {
    if Flavour::MySql.is_available() {
        for server in both(Flavour::MySql) {
            let mut t = Capture::new(
                server,
                "SET sql_generate_invisible_primary_key = ON; CREATE TABLE t (id int)",
            );
            t.assert_after(
                "INSERT INTO t VALUES (5); UPDATE t SET id = 6",
                &["created 5", "updated 6"],
            );
            assert_eq!(t.follower.rows(&t.stream), [json!({"my_row_id": 1, "id": 6})]);
        }
    }
}

fn a_value_larger_than_a_packet_arrives_whole(flavour: Flavour) {
    let mut t = Capture::new(
        recommended(flavour),
        "CREATE TABLE t (id int PRIMARY KEY, note longtext)",
    );
    let output = t.sync_after("INSERT INTO t VALUES (1, repeat('0123456789', 2000000)), (2, 'next')");
    let notes: Vec<_> = output.records().map(|record| record.get("note")).collect();
    assert!(notes == ["0123456789".repeat(2_000_000), "next".into()]);
}

on_both!(
    every_type_has_the_same_json_as_in_a_snapshot,
    every_character_of_every_character_set_has_the_same_json_as_in_a_snapshot,
    tinyint_1_is_a_boolean_on_request,
    generated_invisible_and_hidden_index_columns_shift_nothing,
    a_value_larger_than_a_packet_arrives_whole,
);
