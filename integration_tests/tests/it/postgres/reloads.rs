//! A table that is emptied and loaded again in the middle of a full refresh.

use integration_tests::postgres::Database;

use super::fixtures::{MANY, killed_at_checkpoint, many_rows};

#[test]
fn rows_loaded_during_a_full_refresh_are_read_wherever_their_keys_fall() {
    let load =
        |table: &str| format!("INSERT INTO {table} SELECT n FROM unnest('{{-1, 5, {}}}'::int[]) n", MANY * 2);
    let truncate = format!("TRUNCATE t; {}", load("t"));
    let swap = format!(
        "CREATE TABLE u (LIKE t INCLUDING ALL); {}; DROP TABLE t; ALTER TABLE u RENAME TO t",
        load("u")
    );
    for reload in [truncate, swap] {
        let db = Database::new(&many_rows("PRIMARY KEY"));
        let connector = db.connector();
        let streams = [connector.discover().full_refresh("public.t")];
        let killed = killed_at_checkpoint(&connector, &streams);
        db.execute(&reload);
        let resumed = connector.read(&streams, Some(&killed.state())).success();
        assert_eq!(resumed.integers("id"), [-1, 5, MANY * 2], "{reload}");
        resumed.assert_warning(&["reloaded"]);
    }
}
