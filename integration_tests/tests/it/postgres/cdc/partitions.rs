//! Partitions and inheritance.

use integration_tests::servers::postgres::Database;

use super::{Capture, T, THREE_ROWS, assert_not_captured};

/// `high` has its columns in another order, and is a partition of a partition of `t`.
const PARTITIONED: &str = "
    CREATE TABLE t (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE upper PARTITION OF t FOR VALUES FROM (10) TO (20) PARTITION BY RANGE (id);
    CREATE TABLE high (note text, id int NOT NULL);
    ALTER TABLE upper ATTACH PARTITION high DEFAULT;
    INSERT INTO t VALUES (1, 'a'), (11, 'b');";

const BY_LEAF: &str = "FOR TABLE t";
const BY_ROOT: &str = "FOR TABLE t WITH (publish_via_partition_root)";

fn each_way() -> impl Iterator<Item = Capture> {
    [BY_LEAF, BY_ROOT]
        .into_iter()
        .map(|publication| Capture::of(Database::new(PARTITIONED), publication, &[T]))
}

#[test]
fn changes_reach_the_parents_stream() {
    for mut capture in each_way() {
        capture.assert_changes(
            "INSERT INTO t VALUES (2, 'c'); INSERT INTO high VALUES ('d', 12); UPDATE t SET note = 'e' WHERE id = 11;
             UPDATE t SET id = 13 WHERE id = 1; DELETE FROM t WHERE id = 12",
            &["created 2", "created 12", "updated 11", "deleted 1", "created 13", "deleted 12"],
        );
        capture.db.execute("CREATE TABLE fresh PARTITION OF t DEFAULT");
        capture.assert_changes("INSERT INTO t VALUES (20)", &["created 20"]);
    }
}

#[test]
fn a_partition_can_be_followed_beside_its_parent_unless_it_is_published_as_that() {
    let streams = [T, "public.low"];
    let mut capture = Capture::of(Database::new(PARTITIONED), BY_LEAF, &streams);
    let output = capture.assert_changes("INSERT INTO t VALUES (2), (12)", &["created 2", "created 12"]);
    assert_eq!(output.changes("public.low", "id"), ["created 2"]);

    let capture = Capture::unsynced(Database::new(PARTITIONED), BY_ROOT, &streams[1..]);
    capture.assert_refused(&["public.low", "a table above it"]);
}

#[test]
fn every_part_must_be_published_and_have_an_identity() {
    assert_not_captured(PARTITIONED, "FOR TABLE low", &["ADD TABLE public.high"]);
    let setup = format!("{PARTITIONED} ALTER TABLE high REPLICA IDENTITY NOTHING");
    assert_not_captured(
        &setup,
        BY_ROOT,
        &["ALTER TABLE public.high REPLICA IDENTITY FULL"],
    );
}

#[test]
fn a_partitioned_table_with_no_partition_yet_must_be_published_too() {
    let empty = "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id)";
    let mut capture = Capture::of(Database::new(empty), BY_LEAF, &[T]);
    let first_partition = "CREATE TABLE only_one PARTITION OF t DEFAULT; INSERT INTO t VALUES (1)";
    capture.assert_changes(first_partition, &["created 1"]);

    let capture = Capture::of(Database::new(empty), "", &[T]);
    capture.db.execute(first_partition);
    capture.assert_refused(&["not in the publication"]);
}

#[test]
fn the_rows_of_a_child_table_reach_the_parents_stream() {
    let setup = format!("{THREE_ROWS} CREATE TABLE child (extra int, PRIMARY KEY (id)) INHERITS (t)");
    let mut capture = Capture::of(Database::new(&setup), "FOR TABLE t", &[T]);
    capture.assert_changes("INSERT INTO child VALUES (4, 'd', 0)", &["created 4"]);
    capture.assert_changes("DELETE FROM t WHERE id = 4", &["deleted 4"]);
    assert_not_captured(&setup, "FOR TABLE ONLY t", &["ADD TABLE public.child"]);
}

#[test]
fn a_partition_that_is_attached_with_rows_causes_a_snapshot() {
    for mut capture in each_way() {
        capture
            .db
            .execute("CREATE TABLE filled (LIKE t INCLUDING ALL); INSERT INTO filled VALUES (20, 'z')");
        capture.assert_new_snapshot("ALTER TABLE t ATTACH PARTITION filled DEFAULT", "attached");
    }
}

#[test]
fn a_removed_partition_sends_its_last_changes_and_then_its_deletions() {
    for removal in ["ALTER TABLE t DETACH PARTITION low", "DROP TABLE low"] {
        for mut capture in each_way() {
            capture.db.execute("INSERT INTO t VALUES (2)");
            let output = capture.after(removal);
            assert_eq!(output.changes(T, "id"), ["created 2", "deleted 1", "deleted 2"]);
            capture.assert_idle();
        }
    }
}

#[test]
fn truncating_a_partition_sends_its_deletions() {
    for mut capture in each_way() {
        capture.assert_changes("TRUNCATE low", &["deleted 1"]);
    }
}

#[test]
fn partitions_can_have_keys_that_their_parent_lacks() {
    let setup = "CREATE TABLE t (id int, note text) PARTITION BY RANGE (id);
                 CREATE TABLE low PARTITION OF t (PRIMARY KEY (id)) DEFAULT; INSERT INTO t VALUES (1), (2)";
    for publication in [BY_LEAF, BY_ROOT] {
        Capture::of(Database::new(setup), publication, &[T]).assert_changes(
            "UPDATE t SET id = 3 WHERE id = 1; DELETE FROM t WHERE id = 2",
            &["deleted 1", "created 3", "deleted 2"],
        );
    }
}

#[test]
fn a_part_that_was_reattached_or_published_late_causes_a_snapshot() {
    for mut capture in each_way() {
        capture.assert_new_snapshot(
            "ALTER TABLE t DETACH PARTITION low; UPDATE low SET note = 'away';
             ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10)",
            "detached for a time",
        );
    }
    let mut capture = Capture::of(Database::new(THREE_ROWS), "FOR TABLE t", &[T]);
    capture
        .db
        .execute("CREATE TABLE child (PRIMARY KEY (id)) INHERITS (t); INSERT INTO child VALUES (4)");
    let publication = capture.connector.config()["replication_method"]["publication"].clone();
    let publish = format!("ALTER PUBLICATION {publication} ADD TABLE child");
    capture.assert_new_snapshot(&publish, "with rows");
}
