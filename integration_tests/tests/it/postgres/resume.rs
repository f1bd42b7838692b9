//! A read that is killed goes on from its last checkpoint.

use integration_tests::servers::postgres::{Database, Server};
use integration_tests::{Catalog, Output, Stream, report_not_run};

use super::fixtures::{ENGLISH, MANY, assert_each_once, killed_at_checkpoint, many_rows};

fn full_refresh(catalog: &Catalog) -> Stream {
    catalog.full_refresh("public.t")
}

/// An overwrite cannot start again, and reads a table without a key in one query.
fn appended(catalog: &Catalog) -> Stream {
    full_refresh(catalog).with("destination_sync_mode", "append")
}

/// Kills a read at its first checkpoint, runs `between`, and resumes. Returns both outputs.
fn kill_and_resume(db: &Database, configure: fn(&Catalog) -> Stream, between: &[&str]) -> [Output; 2] {
    let connector = db.connector();
    let streams = [configure(&connector.discover())];
    let killed = killed_at_checkpoint(&connector, &streams);
    for sql in between {
        db.execute(sql);
    }
    let resumed = connector.read(&streams, Some(&killed.state())).success();
    [killed, resumed]
}

fn ids(outputs: &[Output]) -> Vec<i64> {
    outputs.iter().flat_map(|output| output.integers("id")).collect()
}

/// Stores the rows in the opposite order, in a new file.
const REWRITE: [&str; 2] = [
    "CREATE INDEX backwards ON t (id DESC)",
    "CLUSTER t USING backwards",
];

#[test]
fn a_keyed_table_resumes_by_key_after_a_rewrite() {
    let db = Database::new(&many_rows("PRIMARY KEY"));
    assert_each_once(ids(&kill_and_resume(&db, full_refresh, &REWRITE)), MANY);
}

/// A table without a key, on a server where no other test has a transaction open.
///
/// Before Postgres 14 a range of `ctid` costs a whole scan, so the table is read in one query with no
/// checkpoint inside. On such a server, this checks that read, reports the test as not run, and returns
/// `None`.
fn keyless(before_loading: impl FnOnce(&Database)) -> Option<Database> {
    let db = Server::builder().start().database();
    before_loading(&db);
    db.execute(&many_rows(""));
    if db.server().major_version() >= 14 {
        return Some(db);
    }
    assert_each_once(db.connector().read_all("public.t").integers("id"), MANY);
    report_not_run("PostgreSQL 14 or later");
    None
}

#[test]
fn a_keyless_table_starts_again_after_a_rewrite() {
    let Some(db) = keyless(|_| {}) else { return };
    let [_, resumed] = kill_and_resume(&db, appended, &REWRITE);
    assert_each_once(resumed.integers("id"), MANY);
}

/// Version 0.1.0 read an overwrite by pages too, so such a state can still be given.
#[test]
fn an_overwrite_fails_where_its_read_by_pages_would_start_again() {
    let Some(db) = keyless(|_| {}) else { return };
    let (connector, catalog) = (db.connector(), db.connector().discover());
    let killed = killed_at_checkpoint(&connector, &[appended(&catalog)]);
    db.execute("VACUUM FULL t");
    let resumed = connector.read(&[full_refresh(&catalog)], Some(&killed.state()));
    resumed.assert_error("config_error", &["overwrite cannot be finished", "saved page"]);
}

#[test]
fn a_keyless_table_resumes() {
    let Some(db) = keyless(|_| {}) else { return };
    assert_each_once(ids(&kill_and_resume(&db, appended, &[])), MANY);
}

#[test]
fn a_keyless_table_resumes_while_a_transaction_older_than_its_rows_is_open() {
    let leave_open = |db: &Database| db.execute("BEGIN; SELECT txid_current(); PREPARE TRANSACTION 'old'");
    let Some(db) = keyless(leave_open) else { return };
    assert_each_once(ids(&kill_and_resume(&db, appended, &[])), MANY);
}

#[test]
fn an_overwrite_of_a_keyless_table_sends_an_updated_row_once() {
    let db = Database::new(&format!(
        "{} INSERT INTO t SELECT id + {MANY} * n FROM t, generate_series(1, 3) n",
        many_rows("")
    ));
    let connector = db.connector();
    let mut running = connector.spawn_read(&[full_refresh(&connector.discover())], None);
    running.read_records(1);
    db.execute("UPDATE t SET note = 'changed' WHERE id = 1");
    assert_each_once(running.finish().success().integers("id"), MANY * 4);
}

#[test]
fn a_first_cursor_read_resumes_and_the_next_sends_only_what_is_new() {
    let db = Database::new(&many_rows("PRIMARY KEY"));
    let by_id = |catalog: &Catalog| catalog.incremental("public.t", "id");
    let outputs = kill_and_resume(&db, by_id, &[]);
    assert_each_once(ids(&outputs), MANY);

    db.execute(&format!("INSERT INTO t VALUES ({MANY} + 1)"));
    let next = db
        .connector()
        .read(&[by_id(&db.connector().discover())], Some(&outputs[1].state()));
    assert_eq!(next.success().integers("id"), [MANY + 1]);
}

#[test]
fn a_resume_after_the_key_has_changed_loses_nothing() {
    let db = Database::new(&many_rows("PRIMARY KEY"));
    let rekey = ["ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (note)"];
    let mut ids = ids(&kill_and_resume(&db, appended, &rekey));
    ids.sort_unstable();
    ids.dedup();
    assert_each_once(ids, MANY);
}

/// Resumes a table whose primary key is the given columns, computed from `id`.
#[track_caller]
fn assert_resumes_by_key(columns: &str, key: &str) {
    let db = Database::new(&format!(
        "{ENGLISH} CREATE TYPE size AS ENUM ('small', 'large');
         CREATE TABLE t AS SELECT id, {columns} FROM generate_series(1, {MANY}) id;
         ALTER TABLE t ADD PRIMARY KEY ({key}); ANALYZE t"
    ));
    assert_each_once(
        ids(&kill_and_resume(&db, |c| full_refresh(c).select(&["id"]), &[])),
        MANY,
    );
}

#[test]
fn a_read_resumes_by_a_composite_key_whose_first_columns_tie() {
    assert_resumes_by_key(
        "1 AS a, (enum_range(NULL::size))[id % 2 + 1] AS b, -id AS c",
        "a, b, c",
    );
}

#[test]
fn a_read_resumes_by_a_text_key_with_quotes_and_a_collation() {
    let text = r#"(chr(65 + id % 2 * 32 + id % 26) || '''\é"' || id) COLLATE english AS k"#;
    assert_resumes_by_key(text, "k");
}

#[test]
fn a_read_resumes_by_a_uuid_and_binary_key() {
    assert_resumes_by_key("md5((id / 7)::text)::uuid AS a, int4send(id) AS b", "a, b");
}

#[test]
fn a_read_resumes_by_a_key_that_differs_only_in_its_last_digit() {
    let columns = "timestamptz '2024-03-05' + id / 100 * interval '1 microsecond' AS a,
                   1 + id % 100 * 2.3e-16::float8 AS b";
    assert_resumes_by_key(columns, "a, b");
}

#[test]
fn a_read_resumes_by_an_integer_key_that_spans_its_whole_range() {
    let sparse = "CASE id WHEN 1 THEN -9223372036854775808 WHEN 2 THEN 9223372036854775807 ELSE id END AS k";
    assert_resumes_by_key(sparse, "k");
}

/// Dense keys are cut by counting, which must neither overflow nor crawl through a gap. The wide rows make
/// many ranges.
#[test]
fn a_read_resumes_by_dense_keys_at_both_ends_of_their_type_and_around_zero() {
    let db = Database::new(&format!(
        "CREATE TABLE t AS SELECT id, repeat('x', 1000) AS note,
             (ARRAY[-9223372036854775808, -{MANY} / 6, 9223372036854775808 - {MANY} / 3]::bigint[])[id % 3 + 1]
                 + id / 3 AS k
         FROM generate_series(1, {MANY}) id;
         ALTER TABLE t ADD PRIMARY KEY (k); ANALYZE t"
    ));
    assert_each_once(ids(&kill_and_resume(&db, full_refresh, &[])), MANY);
}
