//! Keys whose index has another order than the usual one.

use serde_json::json;

use super::{Db, on_all};

on_all!(a_key_in_two_directions_is_read_whole_and_compared);

const ROWS: u64 = 30_000;

/// Reads `t`, whose `note` numbers its rows, in full and by Compare.
fn assert_read_and_compared(db: &Db, key: &[&str]) {
    let stream = db.stream("t");
    let output = db.connector().read_all(&stream);
    assert_eq!(output.integers("note"), Vec::from_iter(1..=ROWS as i64));

    let connector = db
        .connector()
        .with("streams", json!([{"name": stream, "primary_key": key}]));
    let mut followers = [db.with_files(connector.clone()), connector].map(|connector| db.synced(connector));
    db.execute("DELETE FROM t WHERE note % 7000 = 0; UPDATE t SET note = -note WHERE note % 9001 = 0");
    for follower in &mut followers {
        assert_eq!(follower.sync().records().count(), 7);
        follower.assert_matches_table(&stream);
    }
}

fn a_key_in_two_directions_is_read_whole_and_compared(db: Db) {
    db.execute(&format!(
        "CREATE TABLE t (a int NOT NULL, b int NOT NULL, note int);
         CREATE UNIQUE INDEX pair ON t (a, b DESC);
         INSERT INTO t SELECT n % 7, n, n FROM {};
         {} t",
        db.series(ROWS),
        db.pick("ANALYZE", "ANALYZE TABLE")
    ));
    assert_read_and_compared(&db, &["a", "b"]);
}

#[test]
fn a_key_with_another_operator_class_is_read_whole_and_compared() {
    let db = Db::postgres();
    db.execute(&format!(
        "CREATE TABLE t (code text NOT NULL, note int);
         CREATE UNIQUE INDEX ON t (code text_pattern_ops);
         INSERT INTO t SELECT md5(n::text), n FROM {};
         ANALYZE t",
        db.series(ROWS)
    ));
    assert_read_and_compared(&db, &["code"]);
}
