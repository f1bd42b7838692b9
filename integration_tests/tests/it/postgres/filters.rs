//! A stream's `filter`: a SQL condition that runs read-only.

use integration_tests::servers::postgres::SUPERUSER;

use super::syncs::{Syncs, three_days};

#[test]
fn a_filter_applies_to_every_run_and_changing_it_starts_again() {
    let db = three_days();
    let mut syncs = Syncs::by(&db, "at").with_option("filter", "id = 1 OR id > 2 -- not the second");
    syncs.expect(&[1, 3]);
    db.execute("UPDATE t SET at = now() WHERE id > 1");
    syncs.expect_once(&[3]);
    let mut changed = syncs.with_option("filter", "id < 3");
    changed
        .expect_once(&[1, 2])
        .assert_warning(&["starts again", "`filter`"]);
}

#[test]
fn a_filter_applies_to_a_full_refresh() {
    let db = three_days();
    let syncs = Syncs::by(&db, "at").with_option("filter", "id <> 2 AND note IS DISTINCT FROM ';)'");
    assert_eq!(syncs.connector.read_all("public.t").integers("id"), [1, 3]);
}

#[test]
fn a_filter_that_is_more_than_a_condition_is_refused_and_changes_nothing() {
    let db = three_days();
    db.execute("CREATE FUNCTION wipe() RETURNS bool LANGUAGE sql AS 'DELETE FROM t; SELECT true'");
    // Unlike the usual role, this one has the right to write.
    let syncs = Syncs::by(&db, "at").with("username", SUPERUSER);
    for filter in [
        "true; DELETE FROM t",
        "true); COMMIT; DELETE FROM t; SELECT (true",
        "true THEN true END; COMMIT; DELETE FROM t; SELECT CASE WHEN true",
        "false) OR (true",
        "(id = 1",
        "id = 1 /* unfinished",
        "no_such_column = 1",
        "wipe()",
        "nextval('t_id_seq') > 0",
    ] {
        let output = syncs.clone().with_option("filter", filter).attempt();
        output.assert_error("config_error", &["filter"]);
        assert_eq!(output.records().count(), 0, "{filter}");
        assert!(
            db.holds("SELECT count(*) = 3 AND max(last_value) = 3 FROM t, t_id_seq"),
            "{filter}"
        );
    }
}
