//! The sinks that hold tables, `run --overwrite` and `verify`.

mod changes;
mod columns;
mod connections;
mod faults;
mod files;
mod other_sources;
mod overwrites;
mod ownership;
mod periods;
mod private_columns;
mod queries;
mod types;
mod verify;

use integration_tests::harness::runner::{Ended, Project, RECIPE};
use integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

const THREE_ORDERS: &str = "
    CREATE TABLE t (id int PRIMARY KEY, note text, amount numeric(8,2), at timestamptz);
    INSERT INTO t VALUES (1, 'one', 1.10, '2024-01-01'), (2, 'two', 2.20, '2024-02-01'), (3, NULL, NULL, '2024-03-01');";

const HASH_KEY: &str = "a long random text";

type Rows = Vec<Vec<Option<String>>>;

/// A recipe with a `postgres` sink and a `parquet` sink in `lake`.
struct Copies {
    project: Project,
    warehouse: Database,
    loader: Value,
}

impl Copies {
    fn of(source_name: &str, config: &Value) -> Self {
        let warehouse = Database::new("");
        let copies = Self {
            project: Project::new(json!({"name": source_name, "config": config})),
            loader: warehouse.loader_config(),
            warehouse,
        };
        copies.set_options(json!({}));
        copies
    }

    /// Gives both sinks these further keys.
    fn set_options(&self, options: Value) {
        let with_options = |mut config: Value| {
            config
                .as_object_mut()
                .unwrap()
                .extend(options.as_object().unwrap().clone());
            config
        };
        self.project.set(
            "sinks",
            json!([
                {"name": "postgres", "config": with_options(self.loader.clone())},
                {"name": "parquet", "config": with_options(json!({"path": "lake"}))},
            ]),
        );
    }

    /// Leaves only the `postgres` sink, with these further keys.
    fn only_postgres(&self, options: Value) {
        let mut config = self.loader.clone();
        config
            .as_object_mut()
            .unwrap()
            .extend(options.as_object().unwrap().clone());
        self.project
            .set("sinks", json!([{"name": "postgres", "config": config}]));
    }

    #[track_caller]
    fn run(&self, flags: &[&str]) -> Ended {
        self.project.run(flags)
    }

    #[track_caller]
    fn verify(&self, flags: &[&str]) -> Ended {
        self.project.tidemark(&[&["verify", RECIPE], flags].concat())
    }

    /// Requires that `verify` finds every row equal at once, with no sync.
    #[track_caller]
    fn assert_verified(&self) {
        let report = self.verify(&["--json"]).success().json();
        let is_clean = |entry: &Value| entry["synced"] == 0 && entry["changing"] == 0;
        assert!(
            report["streams"].as_array().unwrap().iter().all(is_clean),
            "{report:#}"
        );
    }

    /// The result of a query of `t`, which must be the same in both sinks.
    #[track_caller]
    fn rows(&self, sql: &str) -> Rows {
        self.rows_of("public.t", "t", sql)
    }

    /// `sql` reads `FROM t`, which stands for a stream's folder and for its table.
    #[track_caller]
    fn rows_of(&self, stream: &str, table: &str, sql: &str) -> Rows {
        let in_warehouse = self
            .warehouse
            .rows(&sql.replace("FROM t", &format!("FROM {table}")));
        let in_lake = self
            .project
            .duckdb(&sql.replace("FROM t", &format!("FROM 'lake/{stream}/*.parquet'")));
        assert_eq!(in_warehouse, in_lake);
        in_lake
    }

    #[track_caller]
    fn assert_equal(&self, source: &Database) {
        let sql = "SELECT * FROM t ORDER BY 1, 2";
        assert_eq!(self.rows(sql), source.rows(sql));
    }
}

/// A Postgres database with `setup`, and its copies before the first run.
fn postgres_copies(setup: &str) -> (Database, Copies) {
    let source = Database::new(setup);
    let copies = Copies::of("postgres", &source.config());
    (source, copies)
}

/// The same, with [`THREE_ORDERS`] and after one run.
fn synced() -> (Database, Copies) {
    let (source, copies) = postgres_copies(THREE_ORDERS);
    copies.run(&[]).success();
    (source, copies)
}

/// A Postgres database with `setup`, and its copies by a replication method, such as `CDC`.
fn copies_by(method: &str, setup: &str) -> (Database, Copies) {
    let source = Database::new(setup);
    let mut config = source.config();
    config["replication_method"] = json!({"method": method});
    if method == "CDC" {
        source.publish("FOR ALL TABLES");
        config = source.cdc_connector().config().clone();
    }
    config["hash_key"] = HASH_KEY.into();
    let copies = Copies::of("postgres", &config);
    (source, copies)
}

/// Each row as its values, joined by `|`.
fn lines(rows: Rows) -> Vec<String> {
    let line = |row: Vec<Option<String>>| {
        row.into_iter()
            .map(Option::unwrap_or_default)
            .collect::<Vec<_>>()
            .join("|")
    };
    rows.into_iter().map(line).collect()
}

/// A table's columns with their types.
fn columns_of(database: &Database, table: &str) -> Vec<String> {
    database.column(&format!(
        "SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute
         WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    ))
}
