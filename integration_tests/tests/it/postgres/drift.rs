//! The table has changed since the catalog was made.

use integration_tests::servers::postgres::Database;
use integration_tests::{Catalog, Output, Stream};
use serde_json::json;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, at date, amount int, flag bool);
                     INSERT INTO t VALUES (1, '2024-03-05', 7, true)";

fn read_after(change: &str, configure: impl Fn(&Catalog) -> Stream) -> Output {
    let db = Database::new(TABLE);
    let connector = db.connector();
    let stream = configure(&connector.discover());
    db.execute(change);
    connector.read(&[stream], None)
}

fn by_cursor(catalog: &Catalog) -> Stream {
    catalog.incremental("public.t", "at")
}

#[test]
fn a_dropped_column_gives_a_warning() {
    let output = read_after("ALTER TABLE t DROP amount", by_cursor).success();
    output.assert_warning(&["public.t", "amount"]);
    assert_eq!(
        output.rows("public.t"),
        [json!({"id": 1, "at": "2024-03-05", "flag": true})]
    );
}

#[test]
fn a_retyped_column_gives_a_warning_and_keeps_its_value() {
    let output = read_after("ALTER TABLE t ALTER amount TYPE text USING 'seven'", by_cursor).success();
    output.assert_warning(&["public.t", "amount"]);
    assert_eq!(output.rows("public.t")[0]["amount"], "seven");
}

#[test]
fn a_widened_or_added_column_changes_nothing() {
    let output = read_after("ALTER TABLE t ALTER amount TYPE bigint, ADD extra int", by_cursor).success();
    assert_eq!(
        output.rows("public.t"),
        [json!({"id": 1, "at": "2024-03-05", "amount": 7, "flag": true})]
    );
    assert!(
        output
            .logs("WARN")
            .iter()
            .all(|warning| !warning.contains("amount")),
        "{output}"
    );
}

#[test]
fn a_missing_cursor_fails_the_stream() {
    let output = read_after("ALTER TABLE t RENAME at TO day", by_cursor);
    output.assert_error("config_error", &["public.t", "cursor", "at"]);
}

#[test]
fn a_missing_key_fails_the_stream() {
    let deduplicated = |catalog: &Catalog| {
        by_cursor(catalog)
            .with("destination_sync_mode", "append_dedup")
            .with("primary_key", json!([["id"]]))
    };
    let output = read_after("ALTER TABLE t DROP id", deduplicated);
    output.assert_error("config_error", &["public.t", "key", "id"]);
}

#[test]
fn a_dropped_table_fails_the_stream() {
    read_after("DROP TABLE t", by_cursor).assert_error("config_error", &["public.t"]);
}

#[test]
fn a_table_with_none_of_the_selected_columns_fails_the_stream() {
    let output = read_after("ALTER TABLE t DROP flag", |c| {
        c.full_refresh("public.t").select(&["flag"])
    });
    output.assert_error("config_error", &["public.t"]);
}

#[test]
fn a_cursor_that_is_unset_or_cannot_be_ordered_is_refused() {
    let unset = read_after("", |catalog| {
        let mut stream = by_cursor(catalog).with("cursor_field", json!([]));
        stream.0["stream"]["source_defined_primary_key"] = json!([]);
        stream
    });
    unset.assert_error("config_error", &["public.t", "cursor"]);
    let boolean = read_after("", |catalog| catalog.incremental("public.t", "flag"));
    boolean.assert_error("config_error", &["public.t", "cursor", "flag"]);
}
