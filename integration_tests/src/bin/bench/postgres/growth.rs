//! Tables and catalogs of Postgres whose cost could grow faster than their size.

use std::fs;

use integration_tests::{Stream, binary};
use serde_json::json;

use super::Source;
use crate::Settings;
use crate::growth::{check_first_read, full_refresh, measure};
use crate::job::Job;
use crate::report::Row;
use crate::sql_source::SqlSource;

/// An Airbyte destination that confirms only the last state, once its input has ended.
const LATE_DESTINATION: &str = r#"/bin/grep '"type":"STATE"' | /usr/bin/tail -n 1"#;

pub(crate) fn run(settings: &Settings) -> Vec<Row> {
    vec![
        measure(
            settings,
            "CDC beside {} full refresh streams",
            2_000,
            beside_the_log,
        ),
        measure(
            settings,
            "The same {} in the runner, confirmed at the end",
            2_000,
            confirmed_late,
        ),
        measure(
            settings,
            "{} rows with no key in uneven partitions",
            2_000_000,
            uneven_partitions,
        ),
        measure(
            settings,
            "{} rows under a `text_pattern_ops` key",
            400_000,
            pattern_key,
        ),
    ]
}

/// Change data capture follows `t1`, and the other tables are read in full.
fn published_tables(tables: u64) -> (Source, Vec<String>) {
    let source = Source::empty();
    let names = source.create_small_tables(tables);
    source.database.publish("FOR TABLE t1");
    (source, names)
}

fn beside_the_log(tables: u64) -> (Source, Job) {
    let (source, names) = published_tables(tables);
    let connector = source.database.cdc_connector();
    let catalog = connector.discover();
    let mut streams: Vec<Stream> = names.iter().map(|name| catalog.full_refresh(name)).collect();
    streams[0] = catalog.by_own_cursor(&names[0]);
    let job = source.read_with(&connector, &streams);
    check_first_read::<Source>(&job, tables);
    (source, job)
}

fn confirmed_late(tables: u64) -> (Source, Job) {
    let (source, _) = published_tables(tables);
    let path = source.files.path().join("late.yaml");
    let recipe = json!({
        "source": {"name": "postgres", "config": source.database.cdc_connector().config()},
        "streams": [{"name": "public.t1"}, {"name": "public.*", "mode": "full_refresh"}],
        "state": source.files.path().join("state"),
        "sinks": [{"name": "airbyte", "config": {"command": ["/bin/sh", "-c", LATE_DESTINATION]}}],
    });
    fs::write(&path, recipe.to_string()).expect("write the recipe");
    (source, Job::new(binary("tidemark")).args(["run"]).args([path]))
}

/// Half of the rows are in the first of 100 partitions.
fn uneven_partitions(rows: u64) -> (Source, Job) {
    let setup = format!(
        "CREATE TABLE t (part int, n int, note text) PARTITION BY LIST (part);
         DO $$ BEGIN FOR part IN 0..99 LOOP
           EXECUTE format('CREATE TABLE t_%s PARTITION OF t FOR VALUES IN (%s)', part, part);
         END LOOP; END $$;
         INSERT INTO t SELECT (n % 2) * (n / 2 % 100), n, md5(n::text) FROM generate_series(1, {rows}) n;
         ANALYZE t"
    );
    full_refresh(rows, &setup)
}

fn pattern_key(rows: u64) -> (Source, Job) {
    let setup = format!(
        "CREATE TABLE t (code text NOT NULL, n int);
         CREATE UNIQUE INDEX ON t (code text_pattern_ops);
         INSERT INTO t SELECT md5(n::text), n FROM generate_series(1, {rows}) n;
         ANALYZE t"
    );
    full_refresh(rows, &setup)
}
