//! Replies that hold less than BigQuery's own count says.

use super::*;

#[test]
fn a_short_list_of_tables_is_requested_again_and_then_fails() {
    let fake = shop(json!({}), 0);
    fake.table("shop.other", described(json!({})), []);
    fake.configure(json!({"withheld": ["tables"]}));
    let connector = fake.connector();
    connector
        .run_with_config(&["discover"])
        .assert_error("transient_error", &["1 of the 2 tables", "shop"]);
    fake.trigger(json!({"method": "tables.list", "skip": 1, "run": ["configure", {"withheld": []}]}));
    assert_eq!(connector.discover().tables(), [EVENTS, "shop.other"]);
}

#[test]
fn a_table_that_is_created_between_two_pages_fails_nothing() {
    let fake = shop(json!({}), 0);
    fake.table("shop.other", described(json!({})), []);
    fake.configure(json!({"page_size": 1}));
    let table = json!({"name": "shop.third", "metadata": described(json!({})), "rows": []});
    fake.trigger(json!({"method": "tables.list", "skip": 1, "run": ["put_table", table]}));
    assert_eq!(
        fake.connector().discover().tables(),
        [EVENTS, "shop.other", "shop.third"]
    );
}

#[test]
fn a_querys_result_must_arrive_whole_by_either_path() {
    let fake = shop(json!({"type": "VIEW"}), 5);
    fake.configure(json!({"withheld": ["rows", "session rows"]}));
    for connector in both_paths(&fake) {
        for streams in [in_full(&connector), by_time(&connector)] {
            connector
                .read(&streams, None)
                .assert_error("transient_error", &["4 of the 5 rows"]);
        }
    }
}

#[test]
fn a_short_query_of_metadata_fails_the_listing_of_assets() {
    let fake = shop(json!({}), 0);
    fake.configure(json!({"withheld": ["rows"]}));
    let connector = fake.connector();
    let output = connector.read(&[connector.discover().by_own_cursor("_assets")], None);
    output.assert_error("transient_error", &["0 of the 1 row in"]);
}

#[test]
fn a_block_must_hold_as_many_rows_as_its_count() {
    let fake = shop(json!({}), 5);
    let connector = fake.connector();
    for error in [-1, 1] {
        fake.configure(json!({"row_count_error": error}));
        let output = connector.read(&in_full(&connector), None);
        output.assert_error("system_error", &[]);
        assert_eq!(output.records().count(), 0);
    }
}
