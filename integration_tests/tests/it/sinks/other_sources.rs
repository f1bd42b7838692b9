//! Copies of MySQL tables and of Kafka topics.

use integration_tests::servers::kafka::{Event, Topic, require_kafka};
use integration_tests::servers::mysql::{Database, Flavour, on_both};
use serde_json::json;

use super::{Copies, columns_of, lines};
use crate::mysql::types::{NUMBERS, TEXTS, TIMES};

on_both!(
    mysql_gets_the_nearest_types_and_its_changes,
    every_mysql_value_is_kept
);

fn mysql_gets_the_nearest_types_and_its_changes(flavour: Flavour) {
    let long = "x".repeat(63);
    let source = Database::with_binlog(
        flavour,
        &format!(
            "SET sql_mode = '';
             CREATE TABLE t (id bigint unsigned PRIMARY KEY, name varchar(9), price decimal(6,2), day date, took time,
                             xmin tinyint, {long}a int unsigned, {long}b float);
             INSERT INTO t VALUES (18446744073709551615, 'é', 1.5, '0000-00-00', '-838:59:59', 1, 2, 3), (2, 'b', 2, '2024-01-02', NULL, 4, 5, 6)"
        ),
    );
    let stream = source.stream("t");
    for connector in [source.connector(), source.cdc_connector()] {
        let copies = Copies::of("mysql", connector.config());
        copies.run(&[]).success();
        source.execute("INSERT INTO t (id) VALUES (3); UPDATE t SET price = price + 1");
        copies.run(&[]).success();
        source.execute("DELETE FROM t WHERE id = 3");
        copies.run(&[]).success();
        let sql = "SELECT id, name, price, day FROM t ORDER BY id";
        let expected =
            source.rows("SELECT id, name, price, IF(day = 0, NULL, concat(day)) FROM t ORDER BY id");
        assert_eq!(copies.rows_of(&stream, &stream, sql), expected);
        let columns = columns_of(&copies.warehouse, &stream);
        let types: Vec<_> = columns
            .iter()
            .map(|column| column.split_once(' ').unwrap().1)
            .collect();
        assert_eq!(
            types,
            [
                "numeric(20,0)",
                "character varying(9)",
                "numeric(6,2)",
                "date",
                "interval",
                "smallint",
                "bigint",
                "real"
            ]
        );
        copies.assert_verified();
    }
}

fn every_mysql_value_is_kept(flavour: Flavour) {
    // The sinks refuse a NUL in text, and a date that is no day of the calendar.
    let mut cases = [NUMBERS, TIMES, TEXTS].concat();
    cases.retain(|case| case.3 != "null" && !case.3.contains(r"\u0000"));
    cases.push(("json", "string", r#"'{"b": [1.10, "é"], "aa": null}'"#, ""));
    let columns: String = cases
        .iter()
        .enumerate()
        .map(|(n, case)| format!(", c{n} {} NULL", case.0))
        .collect();
    let values: String = cases.iter().map(|case| format!(", {}", case.2)).collect();
    let source = Database::new(
        flavour,
        &format!(
            "SET NAMES utf8mb4, sql_mode = ''; CREATE TABLE t (id int PRIMARY KEY {columns}); INSERT INTO t VALUES (1 {values})"
        ),
    );
    let copies = Copies::of("mysql", &source.config());
    copies.run(&[]).success();
    source.execute("INSERT INTO t (id) VALUES (2)");
    copies.run(&[]).success();
    copies.assert_verified();
}

#[test]
fn a_compacted_topic_is_a_table_of_the_latest_value_of_each_key() {
    require_kafka!();
    let topic = Topic::with_settings(1, &[("cleanup.policy", "compact")]);
    let copies = Copies::of("kafka", &topic.config());
    copies.project.set("streams", json!([{"name": topic.name()}]));
    let message = |key: &str, n: i64| {
        Event::new(format!(r#"{{"n": {n}, "a":[1e2]}}"#))
            .key(key)
            .header("trace", "x")
    };
    topic.produce([message("a", 1), message("b", 2), message("a", 3)]);
    copies.run(&[]).success();
    topic.produce([Event::null().key("b"), message("c", 4)]);
    copies.run(&[]).success();
    let rows = copies.rows_of(
        topic.name(),
        topic.name(),
        "SELECT key_id, value ->> 'n' FROM t ORDER BY 1",
    );
    assert_eq!(lines(rows), ["a|3", "c|4"]);
    copies.assert_verified();
}

#[test]
fn messages_that_have_expired_are_not_extra() {
    require_kafka!();
    let topic = Topic::new(2);
    let copies = Copies::of("kafka", &topic.config());
    copies.project.set("streams", json!([{"name": topic.name()}]));
    topic.produce((0..24).map(|n| Event::json(&json!(n)).partition(n % 2)));
    copies.run(&[]).success();
    topic.delete_before(1, 10);
    copies.assert_verified();
    copies.warehouse.execute(&format!(
        r#"UPDATE {} SET "offset" = 99 WHERE partition = 0 AND "offset" = 5"#,
        topic.name()
    ));
    let report = copies.verify(&["--json", "--repair"]).success().json();
    assert_eq!(
        [
            &report["streams"][0]["repaired"],
            &report["streams"][0]["out_of_range"]
        ],
        [2, 10]
    );
    assert_eq!(
        lines(copies.rows_of(topic.name(), topic.name(), "SELECT count(*) FROM t")),
        ["24"]
    );
}
