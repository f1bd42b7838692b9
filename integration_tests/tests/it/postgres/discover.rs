//! Which streams `discover` offers, and how it describes them.

use integration_tests::servers::postgres::{Database, Server};
use serde_json::{Value, json};

use super::fixtures::THREE_ROWS;

#[test]
fn a_stream_has_its_columns_in_order_and_its_key_in_key_order() {
    let db = Database::new(
        "CREATE TABLE t (z int, gone int, a date, name text NOT NULL, ratio float8 NOT NULL, note text,
                         PRIMARY KEY (a, z) INCLUDE (name));
         ALTER TABLE t DROP gone",
    );
    let catalog = db.standard_connector().discover();
    let stream = catalog.stream("public.t");
    assert_eq!(stream["source_defined_primary_key"], json!([["a"], ["z"]]));
    assert_eq!(
        stream["supported_sync_modes"],
        json!(["full_refresh", "incremental"])
    );
    assert_eq!(stream["is_resumable"], true);
    assert_eq!(stream["json_schema"]["type"], "object");

    let types = catalog
        .properties("public.t")
        .iter()
        .map(|(name, schema)| json!([name, schema["type"]]));
    let expected = json!([
        ["z", "number"],
        ["a", "string"],
        ["name", "string"],
        ["ratio", ["number", "null"]], // NaN is sent as null.
        ["note", ["string", "null"]],
    ]);
    assert_eq!(types.collect::<Value>(), expected);
}

#[test]
fn schemas_default_to_public_and_never_include_the_systems() {
    let db = Database::new(&format!(
        r#"{THREE_ROWS} CREATE SCHEMA "Sales"; CREATE SCHEMA sales;
           CREATE TABLE "Sales".a (id int); CREATE TABLE sales.b (id int);
           CREATE SEQUENCE counter; CREATE TYPE pair AS (a int, b int); CREATE TEMP TABLE scratch (id int)"#
    ));
    let tables = |schemas| db.connector().with("schemas", schemas).discover().tables();
    assert_eq!(db.connector().discover().tables(), ["public.t"]);
    assert_eq!(tables(json!(["Sales"])), ["Sales.a"]);
    assert_eq!(tables(json!([])), ["Sales.a", "public.t", "sales.b"]);
}

#[test]
fn thousands_of_tables_take_no_more_queries_than_one_and_can_be_filtered() {
    let db = Server::builder()
        .setting("log_statement", "all")
        .start()
        .database();
    db.execute(THREE_ROWS);
    let statements = || db.server().log().matches("LOG:  ").count();
    let cost = || {
        let before = statements();
        db.connector().read_all("public.t");
        statements() - before
    };
    let with_one = cost();
    db.execute(
        "DO $$ BEGIN FOR n IN 1..2000 LOOP EXECUTE format('CREATE TABLE t%s (id int, at date)', n); END LOOP;
         END $$",
    );
    let with_thousands = cost();
    assert!(
        with_thousands < with_one + 20,
        "{with_one} statements grew to {with_thousands}"
    );
    assert_eq!(db.connector().discover().tables().len(), 2001);

    let filtered = db.connector().with("include", json!(["public.t199?"]));
    let filtered = filtered.with("exclude", json!(["*[2-9]"]));
    assert_eq!(filtered.discover().tables(), ["public.t1990", "public.t1991"]);
}

#[test]
fn a_locked_table_holds_up_neither_discovery_nor_a_read_of_another() {
    let db = Database::new(&format!("{THREE_ROWS} CREATE TABLE busy (id int PRIMARY KEY)"));
    let connector = db
        .connector()
        .with("jdbc_url_params", "options=-c lock_timeout=1s");
    db.execute("BEGIN; LOCK busy");
    assert_eq!(connector.discover().tables(), ["public.busy", "public.t"]);
    assert_eq!(connector.read_all("public.t").integers("id"), [1, 2, 3]);
}
