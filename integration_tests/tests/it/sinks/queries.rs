//! A `query` as a stream.

use integration_tests::servers::mysql::{self, Flavour, on_both};
use serde_json::json;

use super::{Copies, columns_of, copies_by, lines};

on_both!(
    a_mysql_query_is_typed_and_compared,
    a_mysql_query_must_be_one_select
);

const SHOP: &str = "
    CREATE TABLE customers (id int PRIMARY KEY, name varchar(20));
    CREATE TABLE orders (id int PRIMARY KEY, customer int, amount decimal(8,2), day date);
    INSERT INTO customers VALUES (1, 'a'), (2, 'b');
    INSERT INTO orders VALUES (1, 1, 1.10, '2024-01-01'), (2, 2, 2.20, '2024-01-02'), (3, 2, 3.30, NULL)";

const JOIN: &str = "SELECT o.id, c.name, o.amount, o.amount * 2 AS twice, o.day
    FROM orders o JOIN customers c ON c.id = o.customer";

const CHANGES: &str = "UPDATE customers SET name = 'c' WHERE id = 2; DELETE FROM customers WHERE id = 1";

const NOT_ONE_SELECT: [&str; 5] = [
    "DELETE FROM orders",
    "SELECT 1 AS n; DELETE FROM orders",
    "SELECT 1 AS n) AS a, (SELECT 2 AS m",
    "SELECT 1 AS n) AS a; DELETE FROM orders; SELECT * FROM (SELECT 1",
    "SELECT * FROM orders JOIN customers ON true",
];

#[test]
fn a_postgres_query_is_typed_and_compared() {
    let (source, copies) = copies_by("Compare", SHOP);
    let query = format!("-- The orders.\n{JOIN} -- with names\n;\n");
    copies.project.set(
        "streams",
        json!([{"name": "t", "query": query, "primary_key": "id"}]),
    );
    copies.run(&[]).success();
    assert_eq!(
        columns_of(&copies.warehouse, "t"),
        [
            "id integer",
            "name character varying(20)",
            "amount numeric(8,2)",
            "twice numeric",
            "day date"
        ]
    );
    assert!(copies.run(&[]).success().stderr.contains("no change"));

    source.execute(CHANGES);
    let ended = copies.run(&[]).success();
    assert!(
        ended.stderr.contains("(2 updated, 1 deleted)"),
        "{}",
        ended.stderr
    );
    assert_eq!(
        lines(copies.rows("SELECT id, name, amount, twice::numeric(8, 2), day FROM t ORDER BY 1")),
        lines(source.rows(&format!("{JOIN} ORDER BY 1")))
    );
    copies.assert_verified();

    // Rows that a policy hides are not deleted.
    source.execute("ALTER TABLE customers ENABLE ROW LEVEL SECURITY");
    copies.run(&[]).exits(2, "row-level security");
}

#[test]
fn a_query_with_a_cursor_is_read_again_when_its_text_changes() {
    let (_source, copies) = copies_by("Compare", SHOP);
    for factor in [1, 2] {
        let query = format!("SELECT id, id * {factor} AS n FROM orders");
        copies.project.set(
            "streams",
            json!([{"name": "t", "query": query, "primary_key": "id", "cursor": "id"}]),
        );
        copies.run(&[]).success();
        assert_eq!(
            lines(copies.rows("SELECT sum(n) FROM t")),
            [(6 * factor).to_string()]
        );
    }
}

#[test]
fn a_postgres_query_must_be_one_select_and_fails_alone() {
    let (source, copies) = copies_by("Compare", SHOP);
    source.execute("GRANT ALL ON orders TO PUBLIC; CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM orders RETURNING 1'");
    for query in NOT_ONE_SELECT.into_iter().chain([
        "SELECT wipe()",
        "WITH gone AS (DELETE FROM orders RETURNING id) TABLE gone",
    ]) {
        copies
            .project
            .set("streams", json!([{"name": "t", "query": query}, "orders"]));
        copies.run(&[]).exits(2, "Stream public.t");
        assert_eq!(source.value::<i32>("SELECT count(*) FROM orders"), 3);
        assert_eq!(copies.warehouse.value::<i32>("SELECT count(*) FROM orders"), 3);
    }
}

fn a_mysql_query_is_typed_and_compared(flavour: Flavour) {
    let source = mysql::Database::new(flavour, SHOP);
    let entry = json!([{"name": "t", "query": format!("{JOIN};"), "primary_key": ["id"]}]);
    let copies = Copies::of(
        "mysql",
        source
            .connector()
            .with("streams", entry)
            .with("max_db_connections", 1)
            .config(),
    );
    let stream = source.stream("t");
    copies.run(&[]).success();
    assert_eq!(
        columns_of(&copies.warehouse, &stream),
        [
            "id integer",
            "name text",
            "amount numeric(8,2)",
            "twice numeric(9,2)",
            "day date"
        ]
    );

    source.execute(CHANGES);
    copies.run(&[]).success();
    assert_eq!(
        copies.rows_of(&stream, &stream, "SELECT * FROM t ORDER BY 1"),
        source.rows(&format!("{JOIN} ORDER BY 1"))
    );
}

fn a_mysql_query_must_be_one_select(flavour: Flavour) {
    let source = mysql::Database::new(flavour, SHOP);
    for query in NOT_ONE_SELECT.into_iter().chain(["SELECT ? AS n"]) {
        let connector = source
            .connector()
            .with("streams", json!([{"name": "t", "query": query}]));
        assert!(
            connector.check().unwrap_err().contains("must be one SELECT"),
            "{query}"
        );
    }
    assert_eq!(source.value::<i32>("SELECT count(*) FROM orders"), 3);
}

#[test]
fn a_function_that_writes_in_a_read_only_transaction_leaves_nothing() {
    let (source, copies) = copies_by("Compare", SHOP);
    copies.project.set(
        "streams",
        json!([{"name": "t", "query": "SELECT lo_create(0)::text AS n"}]),
    );
    // From version 16 on, Postgres itself refuses the function.
    copies.run(&[]);

    assert_eq!(
        lines(source.rows("SELECT count(*) FROM pg_largeobject_metadata")),
        ["0"]
    );
}
