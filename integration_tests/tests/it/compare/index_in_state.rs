//! The row index in the state, where all streams share 4 MiB.

use integration_tests::Follower;

use super::{Db, TOO_MANY_ROWS, on_all};

on_all!(keys_that_do_not_fit_fail_their_stream_early_and_the_others_go_on);

fn keys_that_do_not_fit_fail_their_stream_early_and_the_others_go_on(db: Db) {
    db.create_t_with_random_keys(TOO_MANY_ROWS);
    db.execute("CREATE TABLE small (id int PRIMARY KEY); INSERT INTO small VALUES (1)");
    let output = Follower::new(db.connector(), &[&db.stream("t"), &db.stream("small")]).read();
    output.assert_error("config_error", &[&db.stream("t"), "`row_index_url`"]);
    assert_eq!(output.integers("id"), [1]);
}

#[test]
fn rows_share_sums_where_their_hashes_do_not_fit() {
    let db = Db::postgres();
    db.execute(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 420000), 0",
    );
    let connector = db.connector().with_env("WORKER_JOB_ATTEMPT", "0");
    let streams = [connector.discover().by_own_cursor("public.t")];
    let first = connector.read(&streams, None).success().state();
    assert!(first.to_string().len() < 4 << 20 && first.to_string().contains("one sum for several rows"));

    db.execute("UPDATE t SET n = 1 WHERE id = 1000; DELETE FROM t WHERE id = 300000");
    let second = connector.read(&streams, Some(&first)).success();
    let mut changes = second.changes("public.t", "id");
    assert!(
        changes.len() <= 8 && changes.contains(&"updated 1000".to_owned()),
        "{changes:?}"
    );
    changes.retain(|change| !change.starts_with("updated"));
    assert_eq!(changes, ["deleted 300000"]);
    assert_eq!(
        connector
            .read(&streams, Some(&second.state()))
            .success()
            .records()
            .count(),
        0
    );
}
