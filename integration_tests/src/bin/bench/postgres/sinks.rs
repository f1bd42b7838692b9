//! The `postgres` and `parquet` sinks, and `tidemark verify`.

use std::fs;
use std::path::PathBuf;

use integration_tests::binary;
use integration_tests::servers::postgres::{READER, SUPERUSER};
use serde_json::{Value, json};

use super::{ORDERS, Orders, Source};
use crate::Settings;
use crate::job::Job;
use crate::report::{Baseline, Row, Target, count};
use crate::sql_source::SqlSource;

const fn target(ratio: f64) -> Target {
    Target {
        ratio,
        mebibytes: Some(160.0),
    }
}

/// A recipe that copies `orders`, and the database that it may copy into.
pub(super) struct Recipe {
    pub(super) warehouse: Source,
    path: PathBuf,
    /// Holds the state, and any Parquet files.
    pub(super) folder: PathBuf,
}

impl Recipe {
    pub(super) fn for_postgres(source: &Source, stream: &Value) -> Self {
        let warehouse = Source::empty();
        let sink = json!({"name": "postgres", "config": warehouse.database.loader_config()});
        Self::new(source, stream, &sink, warehouse)
    }

    pub(super) fn for_parquet(source: &Source, stream: &Value) -> Self {
        let sink = json!({"name": "parquet", "config": {"path": "run/lake"}});
        Self::new(source, stream, &sink, Source::empty())
    }

    fn new(source: &Source, stream: &Value, sink: &Value, warehouse: Source) -> Self {
        let path = warehouse.files.path().join("orders.yaml");
        let folder = warehouse.files.path().join("run");
        let recipe = json!({
            "source": {"name": "postgres", "config": source.database.config()},
            "streams": [stream],
            "state": folder.join("state"),
            "sinks": [sink],
        });
        fs::write(&path, recipe.to_string()).expect("write the recipe");
        Self {
            warehouse,
            path,
            folder,
        }
    }

    pub(super) fn command(&self, name: &str) -> Job {
        Job::new(binary("tidemark")).args([name]).args([&self.path])
    }
}

impl Source {
    /// Runs each statement in a transaction of its own.
    fn statements(&self, statements: &[&str]) -> Job {
        let commands = statements.iter().flat_map(|sql| ["--command", sql]);
        self.psql(SUPERUSER)
            .args(["--set=ON_ERROR_STOP=1"])
            .args(commands)
    }
}

pub(crate) fn first_syncs(orders: &mut Orders, rows: u64, rounds: usize) -> Vec<Row> {
    let source = orders.of(rows);
    let stream = json!({"name": ORDERS});
    let measure = |work: &str, ours: &Job, baseline: &Baseline, ratio| {
        Row::measure(
            format!("{} rows, {work}", count(rows)),
            ours,
            baseline,
            target(ratio),
            rounds,
        )
    };

    let lake = Recipe::for_parquet(source, &stream);
    let into_parquet = lake.command("run").writing_in(&lake.folder);
    let parquet = measure("first sync into Parquet", &into_parquet, &source.copy(), 1.0);
    // Exit code 0 proves the copy.
    lake.command("run").time();
    lake.command("verify").time();
    drop(lake);

    let recipe = Recipe::for_postgres(source, &stream);
    let warehouse = &recipe.warehouse;
    recipe.command("run").time();
    warehouse.statements(&["CREATE TABLE piped (LIKE orders)"]).time();
    warehouse.settle();
    let verify = measure(
        "verify against Postgres",
        &recipe.command("verify"),
        &source.copy(),
        2.0,
    );
    fs::remove_dir_all(&recipe.folder).expect("remove the state");

    let clear = warehouse.statements(&[
        "DROP TABLE IF EXISTS orders",
        "TRUNCATE piped",
        "ALTER TABLE piped DROP CONSTRAINT IF EXISTS piped_pkey",
        "CHECKPOINT",
    ]);
    let read = source.psql(READER).args(["--command", "COPY orders TO STDOUT"]);
    let load = warehouse.statements(&["COPY piped FROM STDIN", "ALTER TABLE piped ADD PRIMARY KEY (id)"]);
    let pipe = Baseline {
        name: "psql COPY piped into psql, and the key",
        job: read.piped_into(load).after(&clear),
    };
    let into_postgres = recipe.command("run").writing_in(&recipe.folder).after(&clear);
    let postgres = measure("first sync into Postgres", &into_postgres, &pipe, 1.0);
    clear.time();
    vec![postgres, parquet, verify]
}

/// The stream follows an indexed cursor, so that only the sink's part could grow with the table.
pub(crate) fn changes(settings: &Settings, orders: &mut Orders) -> Vec<Row> {
    let sizes = [10_000_000, 1_000_000].map(|size| settings.scaled(size));
    let changed = sizes[1].min(1_000);
    let [(large, ours), (small, job)] = sizes.map(|rows| {
        let source = orders.of(rows);
        let recipe = Recipe::for_postgres(source, &json!({"name": ORDERS, "cursor": "updated_at"}));
        recipe.command("run").time();
        recipe.warehouse.settle();
        let update = source.statements(&[&format!(
            "UPDATE orders SET status = 'synced', updated_at = clock_timestamp()
             WHERE id IN (SELECT n * {} FROM generate_series(1, {changed}) n)",
            rows / changed
        )]);
        let sync = recipe.command("run").after(&update);
        (recipe, sync)
    });
    let baseline = Baseline {
        name: "the same in a tenth of the rows",
        job,
    };
    let work = format!("{changed} changes into {} rows of Postgres", count(sizes[0]));
    let row = Row::measure(work, &ours, &baseline, target(1.2), settings.rounds * 5);
    for recipe in [large, small] {
        let synced: u64 = recipe
            .warehouse
            .database
            .value("SELECT count(*) FROM orders WHERE status = 'synced'");
        assert_eq!(synced, changed);
    }
    vec![row]
}
