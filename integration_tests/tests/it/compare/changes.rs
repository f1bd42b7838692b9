//! Each change arrives once and with the right label, for any key and however the table was changed.

use integration_tests::Follower;
use serde_json::json;

use super::{Db, on_all};

on_all!(
    inserts_updates_and_deletes_arrive_once,
    a_deletion_has_its_key_and_the_change_fields,
    any_key_finds_its_changes,
    a_truncate_a_swap_and_a_cascade_send_only_the_differences,
    values_that_ddl_changed_are_sent_and_an_empty_column_is_not,
    a_view_is_compared_by_the_key_in_its_config,
    a_row_that_leaves_the_filter_is_deleted,
    a_row_outside_the_dates_is_held_back_and_never_deleted,
    a_dropped_partition_sends_its_deletions,
    a_key_in_a_new_spelling_is_deleted_before_its_row_arrives,
);

fn inserts_updates_and_deletes_arrive_once(db: Db) {
    db.create_t(9_000);
    let mut followers = db.synced_both_ways();
    db.execute(
        "INSERT INTO t VALUES (0, 'low'), (20000, 'high'); UPDATE t SET note = 'new' WHERE id IN (1, 4500);
         UPDATE t SET note = note WHERE id < 100; UPDATE t SET id = -5 WHERE id = 5;
         DELETE FROM t WHERE id IN (2000, 9000)",
    );
    for follower in &mut followers {
        let changes = [
            "created 0",
            "created 20000",
            "created -5",
            "updated 1",
            "updated 4500",
            "deleted 5",
            "deleted 2000",
            "deleted 9000",
        ];
        db.assert_sends(follower, &changes);
        db.assert_sends(follower, &[]);
    }
}

fn a_deletion_has_its_key_and_the_change_fields(db: Db) {
    db.create_t(1);
    let mut follower = Follower::new(db.connector(), &[&db.stream("t")]);
    let first = follower.sync();
    db.execute("DELETE FROM t");
    let second = follower.sync();
    let [created, deleted] = [&first, &second].map(|output| output.records().next().unwrap());
    assert!(deleted.cursor() > created.cursor() && !created.is_deletion());
    let deleted = deleted.json();
    assert!(deleted["_ab_cdc_deleted_at"].is_string());
    let expected = json!({
        "id": 1, "note": null, "_change_type": "deleted", "_ab_cdc_cursor": deleted["_ab_cdc_cursor"],
        "_ab_cdc_updated_at": deleted["_ab_cdc_deleted_at"], "_ab_cdc_deleted_at": deleted["_ab_cdc_deleted_at"],
    });
    assert_eq!(deleted, expected);
}

fn any_key_finds_its_changes(db: Db) {
    let mixed_case = "concat(CASE n % 3 WHEN 0 THEN 'a' WHEN 1 THEN 'B ''x' ELSE 'é\"' END, n)";
    db.execute(db.pick(
        "CREATE COLLATION english (locale = 'en_US.utf8'); CREATE TYPE size AS ENUM ('s', 'm', 'l')",
        "DO 0",
    ));
    let uuid = db.pick("md5(n::text)::uuid", "unhex(md5(n))");
    let size = db.pick(
        "(ARRAY['l', 's', 'm'])[1 + n % 3]::size",
        "elt(1 + n % 3, 'l', 's', 'm')",
    );
    let keys = [
        (db.pick("uuid", "binary(16)"), uuid, "k"),
        (
            db.pick("text COLLATE english", "varchar(20) CHARACTER SET utf8mb4"),
            mixed_case,
            "k",
        ),
        (
            db.pick("text COLLATE \"C\"", "varchar(20) CHARACTER SET latin1"),
            mixed_case,
            "k, id",
        ),
        (
            db.pick("numeric(30, 2)", "decimal(30, 2)"),
            "n * 1000000000000000000000.25",
            "k",
        ),
        (
            db.pick("bigint", "bigint unsigned"),
            db.pick("-9223372036854775807 + n", "18446744073709551615 - n"),
            "k",
        ),
        (db.pick("float8", "double"), "n / 7e0", "k"),
        (db.pick("size", "enum('s', 'm', 'l')"), size, "k, id"),
        ("int", "n % 7", "id, k"),
    ];
    for (key_type, value, key) in keys {
        println!("{key_type}, by {key}");
        db.execute(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id int NOT NULL, k {key_type} NOT NULL, note int, PRIMARY KEY ({key}));
             INSERT INTO t SELECT n, {value}, 0 FROM {}",
            db.series(2_500)
        ));
        let mut follower = db.synced(db.with_files(db.connector()).with("row_index_name", key_type));
        db.execute(&format!(
            "UPDATE t SET note = 1 WHERE id = 7; DELETE FROM t WHERE id IN (8, 2500);
             INSERT INTO t SELECT n, {value}, 0 FROM (SELECT 2501 AS n) one"
        ));
        let output = follower.sync();
        let mut sent = output.changes(&db.stream("t"), "note");
        sent.sort();
        assert_eq!(
            sent,
            ["created 0", "deleted null", "deleted null", "updated 1"],
            "{output}"
        );
        follower.assert_matches_table(&db.stream("t"));
    }
}

fn a_truncate_a_swap_and_a_cascade_send_only_the_differences(db: Db) {
    db.execute(
        "CREATE TABLE parents (id int PRIMARY KEY); INSERT INTO parents VALUES (1), (2);
         CREATE TABLE t (id int PRIMARY KEY, parent int, FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE);
         INSERT INTO t VALUES (1, 1), (2, 2), (3, 2), (4, 2)",
    );
    let mut followers = db.synced_both_ways();
    let swap = "CREATE TABLE u (id int PRIMARY KEY, parent int); INSERT INTO u VALUES (2, 2), (3, 9), (5, 2);
                DROP TABLE t; ALTER TABLE u RENAME TO t";
    let steps: [(&str, &[&str]); 4] = [
        ("DELETE FROM parents WHERE id = 1", &["deleted 1"]),
        (swap, &["updated 3", "deleted 4", "created 5"]),
        ("TRUNCATE t; INSERT INTO t VALUES (2, 2), (3, 9)", &["deleted 5"]),
        ("TRUNCATE t", &["deleted 2", "deleted 3"]),
    ];
    for (sql, changes) in steps {
        db.execute(sql);
        for follower in &mut followers {
            db.assert_sends(follower, changes);
        }
    }
}

fn values_that_ddl_changed_are_sent_and_an_empty_column_is_not(db: Db) {
    db.create_t(2);
    let mut followers = db.synced_both_ways();
    let to_text = db.pick("ALTER TABLE t ALTER n TYPE text", "ALTER TABLE t MODIFY n text");
    let wider_key = db.pick(
        "ALTER TABLE t ALTER id TYPE bigint",
        "ALTER TABLE t MODIFY id bigint",
    );
    let steps = [
        ("ALTER TABLE t ADD empty_column int", 0),
        ("ALTER TABLE t ADD n int DEFAULT 5", 2),
        (to_text, 2),
        (wider_key, 0),
        (db.pick("VACUUM FULL t", "OPTIMIZE TABLE t"), 0),
    ];
    for (sql, records) in steps {
        db.execute(sql);
        for follower in &mut followers {
            follower.select(&[&db.stream("t")]);
            assert_eq!(
                follower.sync().changes(&db.stream("t"), "id"),
                ["updated 1", "updated 2"][..records],
                "{sql}"
            );
        }
    }
    followers[0].assert_matches_table(&db.stream("t"));
}

fn a_view_is_compared_by_the_key_in_its_config(db: Db) {
    db.execute(
        "CREATE TABLE people (id int, name varchar(10), city int); CREATE TABLE cities (id int, name varchar(10));
         INSERT INTO people VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', 2); INSERT INTO cities VALUES (1, 'x'), (2, 'y');
         CREATE VIEW t AS SELECT p.id, p.name, c.name AS city FROM people p JOIN cities c ON c.id = p.city",
    );
    let keyed_by = |key: &str| {
        db.connector()
            .with("streams", json!([{"name": "t", "primary_key": [key]}]))
    };
    let mut followers = ["id", "name"].map(|key| db.synced(keyed_by(key)));
    db.execute("UPDATE cities SET name = 'z' WHERE id = 2; DELETE FROM cities WHERE id = 1");
    db.assert_sends(&mut followers[0], &["deleted 1", "updated 2", "updated 3"]);
    db.assert_sends(&mut followers[1], &["deleted null", "updated 2", "updated 3"]);

    let repeated = Follower::new(keyed_by("city"), &[&db.stream("t")]).read();
    repeated.assert_error("config_error", &["two rows have the same key (city)"]);
    assert!(
        keyed_by("nmae")
            .check()
            .unwrap_err()
            .contains("Did you mean `name`?")
    );
}

fn a_row_that_leaves_the_filter_is_deleted(db: Db) {
    db.create_t(3);
    db.execute("CREATE TABLE hidden (id int); INSERT INTO hidden VALUES (3)");
    let filter = "note <> 'draft' AND id NOT IN (SELECT id FROM hidden)";
    let connector = db
        .connector()
        .with("streams", json!([{"name": "t", "filter": filter}]));
    let mut follower = db.synced(db.with_files(connector));
    db.execute("UPDATE t SET note = 'draft' WHERE id = 1; UPDATE hidden SET id = 2");
    db.assert_sends(&mut follower, &["deleted 1", "deleted 2", "created 3"]);
}

fn a_row_outside_the_dates_is_held_back_and_never_deleted(db: Db) {
    db.execute(
        "CREATE TABLE t (id int PRIMARY KEY, day date);
         INSERT INTO t VALUES (1, '2024-01-01'), (2, '2024-01-02'), (3, '2024-01-03'), (4, '2024-02-01')",
    );
    let connector = db
        .connector()
        .with("streams", json!([{"name": "t", "window_column": "day"}]))
        .with("start_date", "2024-01-01")
        .with("end_date", "2024-02-01");
    let mut follower = Follower::new(connector, &[&db.stream("t")]);
    assert_eq!(follower.sync().integers("id"), [1, 2, 3]);

    db.execute("UPDATE t SET day = '2024-03-01' WHERE id = 2; DELETE FROM t WHERE id = 1");
    follower.connector = follower.connector.clone().with("start_date", "2024-01-10");
    assert_eq!(follower.sync().changes(&db.stream("t"), "id"), ["deleted 1"]);
    follower.connector = follower.connector.clone().with("end_date", "2025-01-01");
    db.assert_sends(&mut follower, &["updated 2", "created 4"]);
}

fn a_dropped_partition_sends_its_deletions(db: Db) {
    db.execute(db.pick(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (3); CREATE TABLE high PARTITION OF t DEFAULT",
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id)
         (PARTITION low VALUES LESS THAN (3), PARTITION high VALUES LESS THAN MAXVALUE)",
    ));
    db.execute("INSERT INTO t VALUES (1), (2), (3)");
    let [in_state, in_files] = db.synced_both_ways();
    let by_log = db.synced(db.cdc_connector());
    db.execute(db.pick("DROP TABLE low", "ALTER TABLE t DROP PARTITION low"));
    for mut follower in [in_state, in_files, by_log] {
        db.assert_sends(&mut follower, &["deleted 1", "deleted 2"]);
    }
}

fn a_key_in_a_new_spelling_is_deleted_before_its_row_arrives(db: Db) {
    let key_type = db.pick("numeric", "varchar(10) CHARACTER SET latin1");
    let [first, second, third, highest] =
        ["1.0 / bob", "1.00 / Bob", "1.000 / BOB", "1e9 / z"].map(|spellings| {
            let (number, text) = spellings.split_once(" / ").unwrap();
            format!("'{}'", db.pick(number, text))
        });
    db.execute(&format!(
        "CREATE TABLE t (id {key_type} PRIMARY KEY); INSERT INTO t VALUES ({first}), ({highest})"
    ));
    let mut by_log = db.synced(db.cdc_connector());
    let mut compared = db.synced(db.with_files(db.connector()));
    let kinds_of_change = |follower: &mut Follower| {
        let mut changes = follower.sync().changes(&db.stream("t"), "id");
        changes.retain(|change| change.contains(" 1.0") || change.to_lowercase().contains("bob"));
        changes
            .iter()
            .map(|change| change[..7].to_owned())
            .collect::<Vec<_>>()
    };

    // So many new rows split the key's range.
    let others = db.pick("n + 1", "concat('k', n)");
    db.execute(&format!(
        "TRUNCATE t; INSERT INTO t VALUES ({second}), ({highest}); INSERT INTO t SELECT {others} FROM {}",
        db.series(9_000)
    ));
    assert_eq!(kinds_of_change(&mut compared), ["deleted", "created"]);
    assert_eq!(kinds_of_change(&mut by_log), ["created", "deleted", "created"]);

    db.execute(&format!("UPDATE t SET id = {third} WHERE id = {second}"));
    compared.state = None;
    let changes = kinds_of_change(&mut compared);
    assert!(
        changes.len() >= 2 && changes.last().unwrap() == "created",
        "{changes:?}"
    );
    compared.assert_matches_table(&db.stream("t"));
}
