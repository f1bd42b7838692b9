//! Tables and catalogs of MySQL whose cost could grow faster than their size.

use integration_tests::servers::mysql::{Server, series};
use serde_json::json;

use super::{Source, flavour, start};
use crate::Settings;
use crate::growth::{check_first_read, full_refresh, measure};
use crate::job::Job;
use crate::report::Row;
use crate::sql_source::SqlSource;

pub(crate) fn run(settings: &Settings) -> Vec<Row> {
    vec![
        measure(settings, "MySQL CDC, snapshots of {} tables", 1_000, snapshots),
        measure(
            settings,
            "MySQL, {} rows under the key `(a, b DESC)`",
            400_000,
            descending_key,
        ),
        measure(
            settings,
            "MySQL cursors, a new row in each of {} tables",
            1_000,
            new_rows,
        ),
    ]
}

/// Starts another server, because the shared one has no binlog.
fn snapshots(tables: u64) -> (Source, Job) {
    let source = Source::on(&start(Server::binlog_builder(flavour())));
    let names = source.create_small_tables(tables);
    let connector = source
        .plain_connector()
        .with("replication_method", json!({"method": "CDC"}));
    let catalog = connector.discover();
    let streams: Vec<_> = names.iter().map(|name| catalog.by_own_cursor(name)).collect();
    let job = source.read_with(&connector, &streams);
    check_first_read::<Source>(&job, tables);
    (source, job)
}

fn descending_key(rows: u64) -> (Source, Job) {
    let setup = format!(
        "CREATE TABLE t (a int, b int, note char(32), PRIMARY KEY (a, b DESC));
         INSERT INTO t SELECT n DIV 10, n % 10, md5(n) FROM {};
         ANALYZE TABLE t",
        series(rows)
    );
    full_refresh(rows, &setup)
}

fn new_rows(tables: u64) -> (Source, Job) {
    let source = Source::empty();
    let names = source.create_small_tables(tables);
    let connector = source.plain_connector();
    let catalog = connector.discover();
    let streams: Vec<_> = names
        .iter()
        .map(|name| catalog.incremental(name, "updated_at"))
        .collect();
    let first = source.read_with(&connector, &streams);
    let next = source.continued(&first, &first.sent());
    for name in &names {
        source.execute(&format!("INSERT INTO {name} VALUES (0, 'new', 0, now())"));
    }
    assert_eq!(next.sent().records, tables);
    (source, next)
}
