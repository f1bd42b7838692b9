//! Every kind of relation, and awkward names.

use integration_tests::servers::postgres::{Database, PASSWORD, READER};
use serde_json::json;

use super::fixtures::{MANY, THREE_ROWS, assert_each_once, killed_at_checkpoint, many_rows};

/// Requires that a stream holds `ids` in both modes, and that after `insert` a sync sends only id 100.
#[track_caller]
fn assert_syncs(db: &Database, name: &str, ids: &[i64], insert: &str) {
    let connector = db.connector();
    assert_eq!(
        connector.read_all(name).integers("id"),
        ids,
        "full refresh of {name}"
    );
    let streams = [connector.discover().incremental(name, "id")];
    let first = connector.read(&streams, None).success();
    assert_eq!(first.integers("id"), ids, "first cursor read of {name}");
    db.execute(insert);
    assert_eq!(
        connector
            .read(&streams, Some(&first.state()))
            .success()
            .integers("id"),
        [100],
        "{name}"
    );
}

#[test]
fn a_view_is_read() {
    let db = Database::new(&format!(
        "{THREE_ROWS} CREATE VIEW v AS SELECT * FROM t WHERE id > 1"
    ));
    assert_syncs(&db, "public.v", &[2, 3], "INSERT INTO t VALUES (100)");
}

#[test]
fn a_materialized_view_is_read() {
    let db = Database::new(&format!("{THREE_ROWS} CREATE MATERIALIZED VIEW m AS TABLE t"));
    assert_syncs(
        &db,
        "public.m",
        &[1, 2, 3],
        "INSERT INTO t VALUES (100); REFRESH MATERIALIZED VIEW m",
    );
}

#[test]
fn a_materialized_view_with_no_data_fails_with_the_remedy() {
    let db = Database::new("CREATE MATERIALIZED VIEW m AS SELECT 1 AS id WITH NO DATA");
    let connector = db.connector();
    let output = connector.read(&[connector.discover().full_refresh("public.m")], None);
    output.assert_error("config_error", &["public.m", "REFRESH"]);
}

#[test]
fn a_large_view_has_no_ctid_and_is_read_whole() {
    let db = Database::new(&format!(
        "{} CREATE VIEW v AS SELECT DISTINCT id FROM t",
        many_rows("")
    ));
    assert_each_once(db.connector().read_all("public.v").integers("id"), MANY);
}

#[test]
fn a_partitioned_table_with_or_without_a_key_is_read() {
    for key in ["PRIMARY KEY", ""] {
        let db = Database::new(&format!(
            "CREATE TABLE t (id int {key}) PARTITION BY RANGE (id);
             CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (3);
             CREATE TABLE rest PARTITION OF t DEFAULT PARTITION BY HASH (id);
             CREATE TABLE rest0 PARTITION OF rest FOR VALUES WITH (MODULUS 2, REMAINDER 0);
             CREATE TABLE rest1 PARTITION OF rest FOR VALUES WITH (MODULUS 2, REMAINDER 1);
             REVOKE SELECT ON low, rest, rest0, rest1 FROM {READER};
             INSERT INTO t SELECT generate_series(1, 6)"
        ));
        assert_syncs(&db, "public.t", &[1, 2, 3, 4, 5, 6], "INSERT INTO t VALUES (100)");
    }
}

#[test]
fn a_parent_includes_its_childrens_rows_though_they_repeat_its_keys_and_outgrow_it() {
    for key in ["PRIMARY KEY", ""] {
        let db = Database::new(&format!(
            "CREATE TABLE parent (k int {key}, id int); CREATE TABLE child (extra text) INHERITS (parent);
             INSERT INTO parent VALUES (1, 1), (2, 2);
             INSERT INTO child SELECT n % 3, n FROM generate_series(3, {MANY}) n"
        ));
        assert_each_once(db.connector().read_all("public.parent").integers("id"), MANY);
    }
}

#[test]
fn a_foreign_table_is_read() {
    let db = Database::new(THREE_ROWS);
    let (port, name) = (db.server().port().inside, db.name());
    db.execute(&format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw
             OPTIONS (host '127.0.0.1', port '{port}', dbname '{name}');
         CREATE USER MAPPING FOR {READER} SERVER here OPTIONS (user '{READER}', password '{PASSWORD}');
         CREATE FOREIGN TABLE f (id int, note text) SERVER here OPTIONS (table_name 't')"
    ));
    assert_syncs(&db, "public.f", &[1, 2, 3], "INSERT INTO t VALUES (100)");
}

#[test]
fn an_unlogged_table_with_identity_and_generated_columns_is_read() {
    let db = Database::new(
        "CREATE UNLOGGED TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
                                  twice int GENERATED ALWAYS AS (id * 2) STORED);
         INSERT INTO t DEFAULT VALUES",
    );
    assert_eq!(
        db.connector().read_all("public.t").rows("public.t"),
        [json!({"id": 1, "twice": 2})]
    );
}

#[test]
fn a_table_with_no_columns_does_not_spoil_discovery() {
    let db = Database::new(&format!(
        "{THREE_ROWS} CREATE TABLE bare (); INSERT INTO bare DEFAULT VALUES"
    ));
    assert_eq!(db.connector().discover().tables(), ["public.t"]);
}

#[test]
fn a_table_with_the_most_columns_allowed_is_read() {
    let columns: Vec<_> = (1..1600).map(|n| format!("c{n} int2 DEFAULT {n}")).collect();
    let columns = columns.join(", ");
    let db = Database::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, {columns}); INSERT INTO t (id) VALUES (1)"
    ));
    assert_syncs(&db, "public.t", &[1], "INSERT INTO t (id) VALUES (100)");
}

#[test]
fn names_that_need_quoting_are_read() {
    let db = Database::new(r#"CREATE SCHEMA "a-b""#);
    let connector = db.connector().with("schemas", json!(["a-b"]));
    for (table, key) in [
        ("Order", r#", PRIMARY KEY ("x""y", "select")"#),
        (r#"it's.a "\ $1 表"#, ""),
    ] {
        let quoted = format!(r#""a-b"."{}""#, table.replace('"', "\"\""));
        db.execute(&format!(
            r#"CREATE TABLE {quoted} ("userId" int, "x""y" int, "select" text, "é \ '?" int {key});
               INSERT INTO {quoted} VALUES (1, 2, 'it''s \', 4)"#
        ));
        let (name, catalog) = (format!("a-b.{table}"), connector.discover());
        let row = [json!({"userId": 1, "x\"y": 2, "select": "it's \\", "é \\ '?": 4})];
        assert_eq!(connector.read_all(&name).rows(&name), row);
        for cursor in ["userId", "x\"y", "select"] {
            let streams = [catalog.incremental(&name, cursor)];
            let first = connector.read(&streams, None).success();
            assert_eq!(first.rows(&name), row);
            assert_eq!(
                connector
                    .read(&streams, Some(&first.state()))
                    .success()
                    .records()
                    .count(),
                0
            );
        }
    }
}

#[test]
fn one_name_in_two_schemas_is_two_streams_with_their_own_state() {
    let db = Database::new(
        "CREATE SCHEMA a; CREATE TABLE a.t (x int); INSERT INTO a.t VALUES (50);
         CREATE SCHEMA b; CREATE TABLE b.t (x text); INSERT INTO b.t VALUES ('1')",
    );
    let connector = db.connector().with("schemas", json!(["a", "b"]));
    let catalog = connector.discover();
    let streams = [catalog.incremental("a.t", "x"), catalog.incremental("b.t", "x")];
    let first = connector.read(&streams, None).success();
    assert_eq!(
        [first.rows("a.t"), first.rows("b.t")],
        [[json!({"x": 50})], [json!({"x": "1"})]]
    );

    db.execute("INSERT INTO b.t VALUES ('2')");
    let second = connector.read(&streams, Some(&first.state())).success();
    assert_eq!(
        [second.rows("a.t"), second.rows("b.t")],
        [vec![], vec![json!({"x": "2"})]]
    );
}

#[test]
fn a_key_whose_operators_are_off_the_search_path_loses_no_row() {
    let db = Database::new(
        "CREATE SCHEMA extensions; CREATE EXTENSION citext SCHEMA extensions;
         CREATE TABLE t (id int, email extensions.citext PRIMARY KEY);
         INSERT INTO t VALUES (1, 'alice'), (2, 'bob'), (3, 'Zoe')",
    );
    assert_syncs(&db, "public.t", &[1, 2, 3], "INSERT INTO t VALUES (100, 'Bea')");
}

#[test]
fn wide_rows_get_a_checkpoint_within_the_first_megabytes() {
    let db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
         INSERT INTO t SELECT n, repeat('x', 20000) FROM generate_series(1, 1000) n",
    );
    let connector = db.connector();
    let killed = killed_at_checkpoint(&connector, &[connector.discover().full_refresh("public.t")]);
    assert!(killed.records().count() <= 100, "{killed}");
}

#[test]
fn keys_that_would_merge_as_null_fail_a_stream_that_deduplicates_by_them() {
    let db = Database::new(
        "CREATE TABLE t (id int, until date, PRIMARY KEY (id, until)); INSERT INTO t VALUES (1, 'infinity')",
    );
    let connector = db.connector();
    let streams = [connector.discover().incremental("public.t", "id")];
    assert_eq!(
        connector.read(&streams, None).success().rows("public.t"),
        [json!({"id": 1, "until": null})]
    );
    db.execute("INSERT INTO t VALUES (1, '-infinity')");
    connector
        .read(&streams, None)
        .assert_error("config_error", &["`until`", "-infinity", "merge"]);
}
