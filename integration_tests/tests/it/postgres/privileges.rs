//! Roles that are locked down.

use integration_tests::servers::postgres::Database;
use serde_json::json;

use super::fixtures::{MANY, THREE_ROWS, assert_each_once, many_rows};

#[test]
fn an_unreadable_table_is_not_discovered_and_fails_if_already_selected() {
    for revoke in ["SELECT ON s.secret", "USAGE ON SCHEMA s"] {
        let db = Database::new(&format!(
            "{THREE_ROWS} CREATE SCHEMA s; CREATE TABLE s.secret AS TABLE t"
        ));
        let connector = db.connector().with("schemas", json!(["public", "s"]));
        let catalog = connector.discover();
        db.execute(&format!("REVOKE {revoke} FROM reader"));

        assert_eq!(connector.discover().tables(), ["public.t"]);
        let output = connector.read(
            &["s.secret", "public.t"].map(|name| catalog.full_refresh(name)),
            None,
        );
        output.assert_error("config_error", &["s.secret", "SELECT"]);
        assert_eq!(output.rows("public.t").len(), 3);
    }
}

#[test]
fn without_check_privileges_unreadable_tables_are_discovered() {
    let db = Database::new(&format!("{THREE_ROWS} REVOKE SELECT ON t FROM reader"));
    assert_eq!(
        db.connector().with("check_privileges", false).discover().tables(),
        ["public.t"]
    );
}

/// A column grant covers neither `ctid` nor, here, the key.
#[test]
fn only_granted_columns_are_offered_and_read() {
    for key in ["", ", ADD PRIMARY KEY (id)", ", ADD PRIMARY KEY (note)"] {
        let db = Database::new(&format!(
            "{} ALTER TABLE t ADD salary int {key};
             REVOKE SELECT ON t FROM reader; GRANT SELECT (id) ON t TO reader",
            many_rows("")
        ));
        let connector = db.standard_connector();
        let catalog = connector.discover();
        assert_eq!(catalog.properties("public.t").keys().collect::<Vec<_>>(), ["id"]);
        assert_ne!(
            catalog.stream("public.t")["source_defined_primary_key"],
            json!([["note"]])
        );
        assert_each_once(connector.read_all("public.t").integers("id"), MANY);
    }
}

#[test]
fn a_cursor_read_needs_only_the_granted_columns() {
    let db = Database::new(&format!(
        "{THREE_ROWS} REVOKE SELECT ON t FROM reader; GRANT SELECT (note) ON t TO reader"
    ));
    let connector = db.connector();
    let streams = [connector.discover().incremental("public.t", "note")];
    let first = connector.read(&streams, None).success();
    assert_eq!(first.records().count(), 3);
    db.execute("INSERT INTO t VALUES (4, 'd')");
    let second = connector.read(&streams, Some(&first.state())).success();
    assert_eq!(second.rows("public.t"), [json!({"note": "d"})]);
}

#[test]
fn a_selected_column_that_is_no_longer_granted_is_not_left_out_silently() {
    let db = Database::new(THREE_ROWS);
    let connector = db.connector();
    let streams = [connector.discover().full_refresh("public.t")];
    db.execute("REVOKE SELECT ON t FROM reader; GRANT SELECT (id) ON t TO reader");
    let output = connector.read(&streams, None);
    if output.status.success() {
        output.assert_warning(&["public.t", "note"]);
    } else {
        output.assert_error("config_error", &["public.t", "SELECT"]);
    }
}

#[test]
fn row_security_limits_the_rows_and_gives_a_warning() {
    let db = Database::new(&format!(
        "{THREE_ROWS} ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY odd ON t USING (id % 2 = 1)"
    ));
    let output = db.connector().read_all("public.t");
    assert_eq!(output.integers("id"), [1, 3]);
    output.assert_warning(&["public.t", "security"]);
}

#[test]
fn a_role_with_inherited_grants_no_temporary_tables_and_no_search_path_can_sync() {
    let db = Database::new(THREE_ROWS);
    let (role, name) = (db.role(), db.name());
    db.execute(&format!(
        "GRANT reader TO {role}; REVOKE TEMPORARY ON DATABASE {name} FROM PUBLIC;
         ALTER ROLE {role} SET search_path = ''; ALTER ROLE {role} SET default_transaction_read_only = on;
         ALTER ROLE {role} SET default_transaction_isolation = serializable"
    ));
    let connector = db.connector().with("username", role);
    let output = connector
        .read(&[connector.discover().incremental("public.t", "id")], None)
        .success();
    assert_eq!(output.integers("id"), [1, 2, 3]);
}

#[test]
fn a_view_that_writes_is_refused_even_to_a_role_that_may_write() {
    let db = Database::new(&format!(
        "{THREE_ROWS} GRANT DELETE ON t TO reader;
         CREATE FUNCTION purge() RETURNS int LANGUAGE sql AS 'DELETE FROM public.t RETURNING id';
         CREATE VIEW v AS SELECT purge() AS id"
    ));
    let connector = db.connector();
    let output = connector.read(&[connector.discover().full_refresh("public.v")], None);
    output.assert_error("config_error", &["public.v", "read-only"]);
    assert_eq!(db.value::<i64>("SELECT count(*) FROM t"), 3);
}
