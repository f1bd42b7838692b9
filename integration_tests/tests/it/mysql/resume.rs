//! A read that is killed goes on from its last checkpoint, whatever the key.

use integration_tests::Stream;
use integration_tests::servers::mysql::{Database, Flavour, on_both, series};

use super::syncs::stream_t;
use crate::postgres::fixtures::{assert_each_once, killed_at_checkpoint};

/// More than a first chunk holds.
const ROWS: i64 = 20_000;

/// A table with these columns and key, whose `values` are computed from the id `n`.
fn keyed(flavour: Flavour, columns: &str, values: &str) -> Database {
    let insert = format!("INSERT INTO t SELECT n, {values} FROM {}", series(ROWS as u64));
    Database::new(flavour, &format!("CREATE TABLE t (id int, {columns}); {insert}"))
}

#[track_caller]
fn assert_stream_resumes(db: &Database, stream: Stream) {
    let streams = [stream.select(&["id"])];
    let killed = killed_at_checkpoint(&db.connector(), &streams);
    let resumed = db.connector().read(&streams, Some(&killed.state())).success();
    assert!(
        resumed.records().next().is_some(),
        "no checkpoint came before the end"
    );
    assert_each_once([killed.integers("id"), resumed.integers("id")].concat(), ROWS);
}

#[track_caller]
fn assert_resumes(flavour: Flavour, columns: &str, values: &str) {
    let db = keyed(flavour, columns, values);
    assert_stream_resumes(&db, db.connector().discover().full_refresh(&stream_t(&db)));
}

fn a_read_resumes_by_an_integer(flavour: Flavour) {
    assert_resumes(flavour, "k int PRIMARY KEY", "CAST(n AS SIGNED) - 15000");
}

fn a_read_resumes_by_integers_that_a_float_cannot_tell_apart(flavour: Flavour) {
    assert_resumes(
        flavour,
        "k bigint unsigned PRIMARY KEY",
        "18446744073709551615 - n + 1",
    );
}

fn a_read_resumes_by_text_in_the_order_of_its_collation(flavour: Flavour) {
    let text = r"CONCAT(ELT(n % 5 + 1, 'a', 'B', 'Å', 'ü', 'z'), '''\\€', n)";
    for collation in ["latin1_swedish_ci", "latin1_german2_ci", "utf16_unicode_ci"] {
        assert_resumes(
            flavour,
            &format!("k varchar(20) COLLATE {collation} PRIMARY KEY"),
            text,
        );
    }
}

fn a_read_resumes_by_bytes(flavour: Flavour) {
    assert_resumes(
        flavour,
        "k binary(16) PRIMARY KEY",
        "UNHEX(LEFT(SHA2(n, 256), 32))",
    );
}

fn a_read_resumes_by_a_composite_key_whose_first_columns_tie(flavour: Flavour) {
    let columns = "a int, b datetime(6), c decimal(30,20), PRIMARY KEY (a, b, c DESC)";
    let values =
        "1, TIMESTAMP'2024-03-05 00:00:00' + INTERVAL n DIV 700 MICROSECOND, 1 + n * 0.00000000000000000001";
    assert_resumes(flavour, columns, values);
}

fn a_read_resumes_by_a_key_with_an_enum_whose_labels_are_out_of_order(flavour: Flavour) {
    let columns = "a int, b enum('z','a','m'), c int, PRIMARY KEY (a, b, c)";
    assert_resumes(flavour, columns, "n DIV 70, ELT(n % 3 + 1, 'z', 'a', 'm'), n");
}

fn a_read_resumes_by_a_key_with_zero_dates(flavour: Flavour) {
    let db = keyed(flavour, "a date, b int, PRIMARY KEY (a, b)", "'2024-03-05', n");
    db.execute("SET sql_mode = ''; UPDATE t SET a = '0000-00-00' WHERE id <= 15000");
    assert_stream_resumes(&db, db.connector().discover().full_refresh(&stream_t(&db)));
}

#[test]
fn a_read_resumes_by_a_uuid_of_mariadb() {
    assert_resumes(
        Flavour::MariaDb,
        "k uuid PRIMARY KEY",
        "INSERT(INSERT(MD5(n), 13, 1, '1'), 17, 1, '8')",
    );
}

fn a_read_resumes_inside_a_tie_of_the_cursor(flavour: Flavour) {
    let db = keyed(
        flavour,
        "at timestamp NULL, PRIMARY KEY (id), KEY (at)",
        "'2024-03-05'",
    );
    assert_stream_resumes(&db, db.connector().discover().incremental(&stream_t(&db), "at"));
}

on_both!(
    a_read_resumes_by_an_integer,
    a_read_resumes_by_integers_that_a_float_cannot_tell_apart,
    a_read_resumes_by_text_in_the_order_of_its_collation,
    a_read_resumes_by_bytes,
    a_read_resumes_by_a_composite_key_whose_first_columns_tie,
    a_read_resumes_by_a_key_with_an_enum_whose_labels_are_out_of_order,
    a_read_resumes_by_a_key_with_zero_dates,
    a_read_resumes_inside_a_tie_of_the_cursor,
);
