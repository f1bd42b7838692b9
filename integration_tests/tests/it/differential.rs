//! Short rounds of `make differential`, and tests of the suite's own comparison and scripts.

use integration_tests::servers::mysql::Flavour;
use integration_tests::suites::differential::{
    self, FoldedCopy, Leftovers, Mode, Product, Row, Script, Server, Table,
};
use serde_json::{Value, json};

fn play_short_round(product: Product) {
    let report = differential::run(&Server::start(product), &Mode::all(product), 1..3, false);
    println!("{report}");
    assert!(!report.found_faults() && !report.cleared_too_often(), "{report}");
    assert!(report.had_kills_and_quiet_syncs(), "the round was idle\n{report}");
}

#[test]
fn random_scripts_leave_a_right_copy_of_postgres() {
    play_short_round(Product::Postgres);
}

#[test]
fn random_scripts_leave_a_right_copy_of_mysql() {
    if Flavour::MySql.is_available() {
        play_short_round(Product::MySql);
    }
}

#[test]
fn random_scripts_leave_a_right_copy_of_mariadb() {
    play_short_round(Product::MariaDb);
}

fn differences(records: Value, table: Value, leftovers: Leftovers) -> Vec<String> {
    let rows = |rows| serde_json::from_value::<Vec<Row>>(rows).unwrap();
    let table = Table {
        key: vec!["id".into()],
        rows: rows(table),
    };
    FoldedCopy::fold(&rows(records), &table.key, None).differences(&table, leftovers)
}

#[test]
fn missing_stale_and_extra_rows_are_found() {
    let records = json!([{"id": 1, "v": 0}, {"id": 1, "v": 5}, {"id": 2, "v": 5}, {"id": 4}]);
    let table = json!([{"id": 1, "v": 5.0}, {"id": 2, "v": "5"}, {"id": 3}]);
    let expected = [
        r#"id=2 has v = "5" in the table and 5 in the copy"#,
        "id=3 is not in the copy",
        "id=4 is in the copy and not in the table",
    ];
    assert_eq!(
        differences(records.clone(), table.clone(), Leftovers::Forbidden),
        expected
    );
    assert_eq!(differences(records, table, Leftovers::Allowed), expected[..2]);
}

#[test]
fn a_deletion_counts_only_if_its_cursor_rises() {
    let after_deletion_at = |lsn: i64| {
        let deletion = json!({"id": 1, "_ab_cdc_lsn": lsn, "_ab_cdc_deleted_at": "2024-01-01"});
        differences(
            json!([{"id": 1, "_ab_cdc_lsn": 7}, deletion]),
            json!([]),
            Leftovers::Forbidden,
        )
    };
    assert_eq!(after_deletion_at(7).len(), 1);
    assert_eq!(after_deletion_at(8).len(), 0);
}

#[test]
fn a_seed_always_gives_the_same_script() {
    for product in Product::ALL {
        for mode in Mode::all(product) {
            let text = |seed| Script::generate(product, mode, seed).to_string();
            assert_eq!(text(7), text(7));
            assert_ne!(text(7), text(8));
        }
    }
}
