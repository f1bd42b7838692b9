//! A failure deletes nothing, and any state that comes back still works.

use integration_tests::Follower;

use super::{Db, Server, on_all};

on_all!(
    a_lost_grant_or_table_deletes_nothing,
    a_first_read_resumes_and_finds_what_was_deleted_meanwhile,
    a_run_whose_state_was_lost_is_settled_by_the_next,
    another_key_fails_the_stream,
);

fn a_lost_grant_or_table_deletes_nothing(db: Db) {
    db.create_t(3);
    let user = match &db.server {
        Server::Postgres(database) => database.role(),
        Server::MySql(database) => database.user(),
    };
    // A MySQL user with no privilege in a database cannot log in to it.
    let grant = format!("GRANT SELECT ON t TO {user}");
    db.execute(&format!(
        "CREATE TABLE other (id int); GRANT SELECT ON other TO {user}; {grant}"
    ));
    let mut follower = db.synced(db.connector().with("username", &*user));
    for (harm, repair) in [
        (&*format!("REVOKE SELECT ON t FROM {user}"), &*grant),
        ("ALTER TABLE t RENAME TO away", "ALTER TABLE away RENAME TO t"),
    ] {
        db.execute(harm);
        let failed = follower.read();
        failed.assert_error("config_error", &[]);
        assert_eq!(failed.records().count(), 0);
        follower.keep(&failed);
        db.execute(repair);
        db.assert_sends(&mut follower, &[]);
    }
}

fn a_first_read_resumes_and_finds_what_was_deleted_meanwhile(db: Db) {
    const ROWS: usize = 120_000;
    db.create_t(ROWS as u64);
    for (connector, id) in [(db.connector(), 1), (db.with_files(db.connector()), 2)] {
        let mut follower = Follower::new(connector, &[&db.stream("t")]);
        let mut running = follower.spawn();
        running.read_to_checkpoint(10_000);
        let killed = running.kill();
        let sent = killed.records().count();
        assert!(sent < ROWS - 2, "no checkpoint came before the end");
        follower.keep(&killed);

        db.execute(&format!("DELETE FROM t WHERE id = {id}"));
        let rest = follower.sync();
        assert_eq!(sent + rest.records().count(), ROWS + 2 - id, "{rest}");
        assert_eq!(follower.rows(&db.stream("t")).len(), ROWS - id);
    }
}

fn a_run_whose_state_was_lost_is_settled_by_the_next(db: Db) {
    db.create_t(3);
    let mut follower = db.synced(db.with_files(db.connector()));
    for handed_back in [follower.state.clone(), None] {
        db.execute("INSERT INTO t VALUES (4, 'brief'); UPDATE t SET note = 'brief' WHERE id = 2; DELETE FROM t WHERE id = 1");
        follower.sync();
        db.execute("DELETE FROM t WHERE id = 4; UPDATE t SET note = 'row 2' WHERE id = 2; INSERT INTO t VALUES (1, 'row 1')");
        follower.state = handed_back;
        follower.sync();
        follower.assert_matches_table(&db.stream("t"));
        db.assert_sends(&mut follower, &[]);
    }
}

fn another_key_fails_the_stream(db: Db) {
    db.create_t(3);
    let mut follower = db.synced(db.connector());
    db.execute(db.pick(
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (note)",
        "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (note)",
    ));
    follower.select(&[&db.stream("t")]);
    let failed = follower.read();
    failed.assert_error(
        "config_error",
        &["from (id) to (note)", "Clear the stream's state"],
    );
    assert_eq!(failed.records().count(), 0);
}
