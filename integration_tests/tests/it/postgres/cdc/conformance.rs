//! The suite that all connectors share, and Airbyte's own models.

use integration_tests::servers::postgres::Database;

use super::{Capture, SECOND_TABLE, T, THREE_ROWS, U};
use crate::protocol::conformance::{Fixture, source_suite};
use crate::validators::Validators;

/// Enough for several chunks.
const ROWS: usize = 7_000;

source_suite!(keyed, fixture());

fn fixture() -> Fixture {
    let db = Database::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, note text NOT NULL DEFAULT 'none');
         INSERT INTO t SELECT generate_series(1, {ROWS}); ANALYZE t"
    ));
    db.publish("FOR TABLE t");
    Fixture {
        connector: db.cdc_connector(),
        refused: db.cdc_connector().with("password", "mistaken"),
        stream: T,
        cursor: None,
        records: ROWS,
        has_inner_checkpoint: true,
        add_record: Box::new(move || db.execute("INSERT INTO t VALUES (0)")),
    }
}

#[test]
fn a_snapshot_and_each_kind_of_change_match_the_protocol_models() {
    let mut capture = Capture::unsynced(
        Database::new(&format!("{THREE_ROWS} {SECOND_TABLE}")),
        "FOR TABLE t",
        &[T],
    );
    capture.db.execute(
        "ALTER TABLE t ALTER note SET NOT NULL, ADD one int GENERATED ALWAYS AS (1) STORED;
         INSERT INTO t VALUES (4, 'd'); UPDATE t SET note = 'e' WHERE id = 4; DELETE FROM t WHERE id = 4",
    );
    let catalog = capture.connector.discover();
    let streams = [catalog.by_own_cursor(T), catalog.full_refresh(U)];
    for snapshot in ["never", "initial"] {
        capture.set("snapshot", snapshot);
        let counts = Validators::new().validate_commands(&capture.connector, &streams);
        assert_eq!(counts["RECORD"], 3 + 2 + 2, "{counts}");
    }
}
