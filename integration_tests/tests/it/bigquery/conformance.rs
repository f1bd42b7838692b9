//! source-bigquery passes the suite that all connectors share.

use integration_tests::servers::bigquery::{Dataset, is_available};

use crate::protocol::conformance::{Fixture, source_suite, spec_suite};

const ROWS: usize = 600;

spec_suite!("source-bigquery");
source_suite!(storage_read, fixture(true), if is_available());
source_suite!(rest, fixture(false), if is_available());

/// The cursor runs against the key, and has ties and NULLs.
fn fixture(use_storage_read_api: bool) -> Fixture {
    let dataset = Dataset::new(&format!(
        "CREATE TABLE t (id INT64, tags ARRAY<STRING>, updated_at TIMESTAMP, PRIMARY KEY (id) NOT ENFORCED);
         INSERT INTO t SELECT n, ['a'], TIMESTAMP_SECONDS(1700000000 - 60 * NULLIF(DIV(n, 10), 50))
         FROM UNNEST(GENERATE_ARRAY(1, {ROWS})) n"
    ));
    let connector = dataset
        .connector()
        .with("use_storage_read_api", use_storage_read_api);
    Fixture {
        refused: connector.clone().with("dataset_id", "no_such_dataset"),
        connector,
        stream: dataset.stream("t").leak(),
        cursor: Some("updated_at"),
        records: ROWS,
        // The emulator sends the table as one batch.
        has_inner_checkpoint: false,
        add_record: Box::new(move || dataset.execute("INSERT INTO t VALUES (0, [], TIMESTAMP '2024-01-01')")),
    }
}
