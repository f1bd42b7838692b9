//! What the runner leaves behind: row index files, the tables of both sinks, and a backfill's record. The fixtures
//! describe this data, so it must never change.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use integration_tests::fakes::source::Script;
use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::postgres::Database;
use serde_json::{Value, json};

use super::fixtures;

/// Each kind of key has its own encoding in a row index.
const TABLES: &str = "
    CREATE TABLE numbered (id int PRIMARY KEY, note text, amount numeric(8,2), at timestamptz, tags text[]);
    INSERT INTO numbered SELECT n, 'row ' || n, n / 4.0, '2024-01-01Z', '{a,b}' FROM generate_series(1, 20) n;
    CREATE TABLE by_uuid (id uuid PRIMARY KEY, n int);
    INSERT INTO by_uuid SELECT md5(n::text)::uuid, n FROM generate_series(1, 20) n;
    CREATE TABLE by_pair (code text, n int, note text, PRIMARY KEY (code, n));
    INSERT INTO by_pair SELECT 'code ' || n % 3, n FROM generate_series(1, 20) n";
const TABLE_NAMES: [&str; 3] = ["numbered", "by_uuid", "by_pair"];
const CHANGES: &str = "
    UPDATE numbered SET note = 'changed' WHERE id = 2; DELETE FROM numbered WHERE id = 3;
    UPDATE by_uuid SET n = 0 WHERE n = 2; DELETE FROM by_uuid WHERE n = 3;
    INSERT INTO by_pair VALUES ('new', 0); DELETE FROM by_pair WHERE n = 3";

/// The statements that rebuild the tables of the schema `public`, with their constraints, comments and rows.
const DUMP: &str = "
    WITH tables AS (SELECT oid, oid::regclass AS name FROM pg_class
                    WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace)
    SELECT statement FROM (
        SELECT 1, format('CREATE TABLE %s (%s)', name, string_agg(
            format('%I %s%s', attname, format_type(atttypid, atttypmod), CASE WHEN attnotnull THEN ' NOT NULL' END),
            ', ' ORDER BY attnum))
        FROM tables JOIN pg_attribute ON attrelid = oid AND attnum > 0 AND NOT attisdropped GROUP BY name
        UNION ALL
        SELECT 2, format('ALTER TABLE %1$s ADD CONSTRAINT %2$I %3$s; COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L',
                         name, conname, pg_get_constraintdef(c.oid), obj_description(c.oid, 'pg_constraint'))
        FROM tables JOIN pg_constraint c ON conrelid = tables.oid AND contype <> 'n'
    ) steps (step, statement) ORDER BY step, statement";

fn pack(project: &Project, folders: &[&str]) -> Value {
    let paths = folders.iter().flat_map(|folder| project.files(folder));
    let entries = paths.map(|path| {
        let name = path.strip_prefix(project.path("")).unwrap().display().to_string();
        (name, BASE64_STANDARD.encode(fs::read(path).unwrap()))
    });
    entries.collect()
}

fn unpack(project: &Project, files: &Value) {
    for (name, content) in files.as_object().unwrap() {
        let path = project.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, BASE64_STANDARD.decode(content.as_str().unwrap()).unwrap()).unwrap();
    }
}

fn dump(warehouse: &Database) -> Vec<String> {
    let mut statements: Vec<String> = warehouse.column(DUMP);
    for table in TABLE_NAMES {
        let rows: String = warehouse.value(&format!("SELECT json_agg(t) FROM {table} t"));
        statements.push(format!(
            "INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, $${rows}$$)"
        ));
    }
    statements
}

/// A recipe that compares [`TABLES`] into both sinks.
struct Copies {
    source: Database,
    warehouse: Database,
    loader: String,
    project: Project,
}

impl Copies {
    fn new() -> Self {
        let (source, warehouse) = (Database::new(TABLES), Database::new(""));
        let connector = source.connector().with("allow_source_change", true);
        let mut sink = warehouse.loader_config();
        // A sink is known by its address as the recipe spells it, so the parts that differ in each test are variables.
        let project = Project::new(json!({"name": "postgres", "config": connector.config()}))
            .with_env("PORT", &sink["port"].to_string())
            .with_env("DATABASE", warehouse.name());
        sink["port"] = "${PORT}".into();
        sink["database"] = "${DATABASE}".into();
        project.set("streams", json!([{"name": "public.*"}]));
        project.set(
            "sinks",
            json!([{"name": "postgres", "config": sink}, {"name": "parquet", "config": {"path": "lake"}}]),
        );
        let loader = sink["username"].as_str().unwrap().to_owned();
        Self {
            source,
            warehouse,
            loader,
            project,
        }
    }
}

#[test]
fn compare_goes_on_from_its_index_files_into_the_tables_of_both_sinks() {
    let first_sync = || {
        let copies = Copies::new();
        copies.project.run(&[]).success();
        json!({"files": pack(&copies.project, &["state", "lake"]), "warehouse": dump(&copies.warehouse)})
    };
    for fixture in fixtures("copies.finished", first_sync) {
        let Copies {
            source,
            warehouse,
            loader,
            project,
        } = Copies::new();
        unpack(&project, &fixture["files"]);
        warehouse.execute(&format!("SET ROLE {loader}"));
        for statement in fixture["warehouse"].as_array().unwrap() {
            warehouse.execute(statement.as_str().unwrap());
        }
        source.execute(CHANGES);

        project.run(&[]).success();
        assert_eq!(project.checkpoint()["records"], 6);
        for table in TABLE_NAMES {
            let sql = format!("SELECT t::text FROM {table} t ORDER BY 1");
            assert_eq!(warehouse.rows(&sql), source.rows(&sql));
        }
        let report = project.tidemark(&["verify", RECIPE, "--json"]).success().json();
        let streams = report["streams"].as_array().unwrap();
        assert!(streams.iter().all(|stream| stream["synced"] == 0), "{report:#}");
    }
}

#[test]
fn a_backfill_reads_only_the_window_that_failed() {
    let backfill = [
        "backfill",
        RECIPE,
        "--from",
        "2024-01-01",
        "--to",
        "2024-04-01",
        "--step",
        "1mo",
    ];
    let failed_in_february = || {
        let (project, source) = Project::fake(&["a"]);
        source.on_read_number(2, Script::default().fail("transient_error", "Gone."));
        project.tidemark(&backfill).exits(75, "window 1");
        json!({"files": pack(&project, &["state"])})
    };
    for fixture in fixtures("backfill.checkpoint", failed_in_february) {
        let (project, source) = Project::fake(&["a"]);
        unpack(&project, &fixture["files"]);
        project.tidemark(&backfill).success();
        let reads = source.reads();
        let starts: Vec<_> = reads
            .iter()
            .filter_map(|read| read.config["start_date"].as_str())
            .filter(|start| start.starts_with("2024"))
            .collect();
        assert!(
            starts.len() == 1 && starts[0].starts_with("2024-02-01"),
            "{starts:?}"
        );
    }
}
