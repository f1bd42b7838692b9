//! source-postgres passes the suite that all connectors share.

use integration_tests::servers::postgres::Database;
use serde_json::json;

use crate::protocol::conformance::{Fixture, source_suite, spec_suite};

/// Enough for several chunks.
const ROWS: usize = 7_000;

spec_suite!("source-postgres");
source_suite!(compare_in_state, fixture("Compare", true));
source_suite!(compare_in_files, fixture("Compare", true).with_index_files());
source_suite!(standard_keyed, fixture("Standard", true));
source_suite!(standard_keyless, fixture("Standard", false));
source_suite!(xmin_keyed, fixture("Xmin", true));
source_suite!(xmin_keyless, fixture("Xmin", false));

/// The cursor falls as the key rises, and has ties and NULLs.
fn fixture(method: &str, is_keyed: bool) -> Fixture {
    let key = if is_keyed { "PRIMARY KEY" } else { "" };
    let db = Database::new(&format!(
        "CREATE TABLE t (id int {key}, note text, tags text[], updated_at timestamptz);
         INSERT INTO t SELECT n, 'row ' || n, ARRAY['a', NULL],
                              timestamptz '2024-01-01' - nullif(n / 10, 50) * interval '1 minute'
         FROM generate_series(1, {ROWS}) n;
         CREATE INDEX ON t (updated_at);
         ANALYZE t"
    ));
    let connector = db
        .connector()
        .with("replication_method", json!({"method": method}));
    Fixture {
        refused: connector.clone().with("password", "mistaken"),
        connector,
        stream: "public.t",
        cursor: (method == "Standard").then_some("updated_at"),
        records: ROWS,
        // Before Postgres 14 a table without a key is read in one query.
        has_inner_checkpoint: is_keyed || db.server().major_version() >= 14,
        add_record: Box::new(move || db.execute("INSERT INTO t (id, updated_at) VALUES (0, now())")),
    }
}
