//! source-postgres against psql.

pub(crate) mod cdc;
pub(crate) mod compare;
pub(crate) mod every;
pub(crate) mod growth;
pub(crate) mod peers;
pub(crate) mod sinks;

use std::collections::HashMap;
use std::fs;
use std::sync::LazyLock;
use std::time::Instant;

use integration_tests::servers::postgres::{Database, PASSWORD, READER, SUPERUSER, Server};
use integration_tests::{Connector, ServerImage, Stream, binary};
use serde_json::json;
use tempfile::TempDir;

use crate::Settings;
use crate::job::{Job, file_argument};
use crate::network;
use crate::report::{Baseline, Row, Target, count};
use crate::sql_source::SqlSource;

const ORDERS_SQL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/data/orders.sql");
const ORDERS: &str = "public.orders";
const DEBIAN_WRAPPER: &str = "/usr/bin/psql";
const AS_FAST_AS_COPY: Target = Target {
    ratio: 1.0,
    mebibytes: Some(48.0),
};
const CATALOG_TARGET: Target = Target {
    ratio: 3.0,
    mebibytes: None,
};

/// Fetches the same facts as `discover`.
const CATALOG_QUERY: &str = "
    SELECT n.nspname, c.relname, a.attname, format_type(a.atttypid, a.atttypmod), a.attnotnull,
           a.attnum = ANY (i.indkey)
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisprimary
    WHERE n.nspname = 'public' AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND has_table_privilege(c.oid, 'SELECT')
    ORDER BY n.nspname, c.relname, a.attnum";

static PROGRAMS: LazyLock<ServerImage> = LazyLock::new(|| ServerImage::build("postgres"));

static SERVER: LazyLock<Server> = LazyLock::new(|| {
    // Autovacuum could start in the middle of a timed run.
    let server = Server::builder()
        .setting("shared_buffers", "1GB")
        .setting("autovacuum", "off");
    // Docker's port proxy would distort the ratios.
    let server = server.local().start();
    eprintln!(
        "Postgres {}",
        server.session("postgres").value::<String>("SHOW server_version")
    );
    server
});

pub(crate) fn read(settings: &Settings, orders: &mut Orders) -> Vec<Row> {
    first_reads(orders, settings.scaled(1_000_000), settings.rounds)
}

pub(crate) fn read_large(settings: &Settings, orders: &mut Orders) -> Vec<Row> {
    first_reads(orders, settings.scaled(10_000_000), settings.rounds)
}

fn first_reads(orders: &mut Orders, rows: u64, rounds: usize) -> Vec<Row> {
    let source = orders.of(rows);
    let catalog = source.database.connector().discover();
    let measure = |(mode, stream)| {
        let ours = source.read(stream);
        assert_eq!(ours.sent().records, rows);
        Row::measure(
            format!("{} rows, {mode}", count(rows)),
            &ours,
            &source.copy(),
            AS_FAST_AS_COPY,
            rounds,
        )
    };
    let full = ("full refresh", catalog.full_refresh(ORDERS));
    [
        full,
        ("first cursor read", catalog.incremental(ORDERS, "updated_at")),
    ]
    .map(measure)
    .into()
}

pub(crate) fn constrained(settings: &Settings, orders: &mut Orders) -> Vec<Row> {
    let rows = settings.scaled(1_000_000);
    let source = orders.of(rows);
    network::constrained(source, rows, &source.copy(), settings)
}

pub(crate) fn slow_reader(settings: &Settings, orders: &mut Orders) -> Vec<Row> {
    const PACE: u32 = 200_000;
    let rows = settings.scaled(1_000_000);
    let source = orders.of(rows);
    let ours = source
        .read(source.database.connector().discover().full_refresh(ORDERS))
        .read_slowly(PACE);
    assert_eq!(ours.sent().records, rows);
    let copy = Baseline {
        name: "psql COPY, same reader",
        job: source.copy().job.read_slowly(PACE),
    };
    let work = format!("{} rows, slow reader", count(rows));
    vec![Row::measure(work, &ours, &copy, AS_FAST_AS_COPY, settings.rounds)]
}

pub(crate) fn nothing_new(settings: &Settings, orders: &mut Orders) -> Vec<Row> {
    let source = orders.of(settings.scaled(1_000_000));
    let ours = source.next_sync();
    assert_eq!(ours.sent().records, 0);

    let newest: String = source.database.value("SELECT max(updated_at) FROM orders");
    let query = format!("SELECT * FROM orders WHERE updated_at > '{newest}'");
    let mut baselines = vec![Baseline {
        name: "psql query",
        job: source.query(&query),
    }];
    if fs::read(DEBIAN_WRAPPER).is_ok_and(|program| program.starts_with(b"#!")) {
        let job = source
            .log_in(Job::new(DEBIAN_WRAPPER), READER)
            .args(["--command", &query]);
        baselines.push(Baseline {
            name: "the same, Perl wrapper",
            job,
        });
    }
    let target = Target {
        ratio: 2.0,
        mebibytes: None,
    };
    let measure = |baseline| Row::measure("Nothing new".into(), &ours, baseline, target, settings.rounds * 5);
    baselines.iter().map(measure).collect()
}

pub(crate) fn changes(settings: &Settings, orders: &mut Orders) -> Vec<Row> {
    let large = settings.scaled(10_000_000);
    let small = settings.scaled(1_000_000);
    let changed = small.min(1_000);
    let [ours, job] = [large, small].map(|rows| {
        let source = orders.of(rows);
        let sync = source.next_sync();
        source.database.execute(&format!(
            "UPDATE orders SET status = 'changed', updated_at = clock_timestamp()
             WHERE id IN (SELECT n * {} FROM generate_series(1, {changed}) n)",
            rows / changed
        ));
        source.settle();
        assert_eq!(sync.sent().records, changed);
        sync
    });
    let baseline = Baseline {
        name: "the same in a tenth of the rows",
        job,
    };
    let work = format!("{changed} changes in {} rows", count(large));
    vec![Row::measure(
        work,
        &ours,
        &baseline,
        Target {
            ratio: 1.2,
            mebibytes: None,
        },
        settings.rounds * 5,
    )]
}

pub(crate) fn discover(settings: &Settings, _: &mut Orders) -> Vec<Row> {
    let tables = settings.scaled(10_000);
    let source = Source::with_tables(tables);
    assert_eq!(
        source.database.connector().discover().tables().len() as u64,
        tables
    );

    let work = format!("Discover {} tables", count(tables));
    vec![Row::measure(
        work,
        &source.connector("discover"),
        &source.catalog_query(),
        CATALOG_TARGET,
        settings.rounds,
    )]
}

pub(crate) fn assets(settings: &Settings, _: &mut Orders) -> Vec<Row> {
    let tables = settings.scaled(10_000);
    let source = Source::with_tables(tables);
    let first = source.read(source.database.connector().discover().by_own_cursor("_assets"));
    let start = Instant::now();
    let sent = first.sent();
    assert_eq!(sent.records, tables);
    let state = sent.state();
    eprintln!(
        "The first run took {:.1?}, and its state has {} bytes",
        start.elapsed(),
        state.to_string().len()
    );
    let ours = first.args([file_argument(&source.files, "state", &state)]);
    assert_eq!(ours.sent().records, 0);

    let work = format!("Assets of {} tables, nothing new", count(tables));
    vec![Row::measure(
        work,
        &ours,
        &source.catalog_query(),
        CATALOG_TARGET,
        settings.rounds,
    )]
}

pub(crate) fn runner(settings: &Settings, orders: &mut Orders) -> Vec<Row> {
    let measure = |size| {
        let rows = settings.scaled(size);
        let source = orders.of(rows);
        let path = source.files.path().join("orders.yaml");
        let folder = source.files.path().join("run");
        let recipe = json!({
            "source": {"name": "postgres", "config": source.database.config()},
            "streams": [{"name": ORDERS, "cursor": "updated_at"}],
            "state": folder.join("state"),
            "sinks": [{"name": "jsonl", "config": {"path": folder}}],
        });
        fs::write(&path, recipe.to_string()).expect("write the recipe");
        let ours = Job::new(binary("tidemark"))
            .args(["run"])
            .args([path])
            .writing_in(&folder);
        assert_eq!(ours.lines_written(ORDERS), rows);

        let alone = source.read(
            source
                .database
                .connector()
                .discover()
                .incremental(ORDERS, "updated_at"),
        );
        let baseline = Baseline {
            name: "the connector into a file",
            job: alone.writing_in(&folder),
        };
        let work = format!("{} rows, runner into jsonl", count(rows));
        Row::measure(
            work,
            &ours,
            &baseline,
            Target {
                ratio: 1.5,
                mebibytes: None,
            },
            settings.rounds,
        )
    };
    [1_000_000, 3_000_000].map(measure).into()
}

/// The `orders` tables by size. Each is loaded once, for the first case that needs it.
#[derive(Default)]
pub(crate) struct Orders(HashMap<u64, Source>);

impl Orders {
    fn of(&mut self, rows: u64) -> &Source {
        self.0.entry(rows).or_insert_with(|| Source::with_orders(rows))
    }
}

/// A database, and the commands that read it.
pub(crate) struct Source {
    database: Database,
    files: TempDir,
}

impl SqlSource for Source {
    const NAME: &str = "Postgres";

    fn empty() -> Self {
        Self {
            database: SERVER.database(),
            files: tempfile::tempdir().expect("create a folder"),
        }
    }

    fn execute(&self, sql: &str) {
        self.database.execute(sql);
    }

    fn series(count: u64) -> String {
        format!("generate_series(1, {count}) n")
    }

    fn stream(&self, table: &str) -> String {
        format!("public.{table}")
    }

    fn port(&self) -> u16 {
        SERVER.port().host
    }

    fn plain_connector(&self) -> Connector {
        self.database.connector()
    }

    fn files(&self) -> &TempDir {
        &self.files
    }
}

impl Source {
    fn with_orders(rows: u64) -> Self {
        let source = Self::empty();
        source
            .psql(SUPERUSER)
            .args([&format!("--set=rows={rows}"), "--file", ORDERS_SQL])
            .time();
        source.settle();
        source
    }

    fn with_tables(tables: u64) -> Self {
        let source = Self::empty();
        // One transaction cannot hold the locks of so many tables.
        source.database.execute(&format!(
            "DO $$ BEGIN FOR n IN 1..{tables} LOOP
               EXECUTE format('CREATE TABLE t%s (id bigint PRIMARY KEY, parent integer, name text NOT NULL,
                 amount numeric(12,2), active boolean, day date, updated_at timestamptz, attrs jsonb)', n);
               COMMIT;
             END LOOP; END $$"
        ));
        source.settle();
        source
    }

    /// Leaves the server no background work to do during the timed runs.
    fn settle(&self) {
        self.database.execute("VACUUM ANALYZE");
        self.database.execute("CHECKPOINT");
    }

    fn connector(&self, command: &str) -> Job {
        Job::new(binary("source-postgres")).args([
            command,
            &file_argument(&self.files, "config", &self.database.config()),
        ])
    }

    fn read(&self, stream: Stream) -> Job {
        self.read_with(&self.plain_connector(), &[stream])
    }

    /// Syncs `orders` by its cursor, and returns the sync that continues from there.
    fn next_sync(&self) -> Job {
        let first = self.read(
            self.database
                .connector()
                .discover()
                .incremental(ORDERS, "updated_at"),
        );
        self.continued(&first, &first.sent())
    }

    fn copy(&self) -> Baseline {
        Baseline {
            name: "psql COPY",
            job: self.query("COPY orders TO STDOUT"),
        }
    }

    fn catalog_query(&self) -> Baseline {
        Baseline {
            name: "psql catalog query",
            job: self.query(CATALOG_QUERY),
        }
    }

    fn query(&self, sql: &str) -> Job {
        self.psql(READER).args(["--command", sql])
    }

    /// The server's own psql, without Debian's wrapper.
    fn psql(&self, user: &str) -> Job {
        self.log_in(program("psql"), user)
    }

    /// Aligned output would spend the baseline's time on measuring columns.
    fn log_in(&self, psql: Job, user: &str) -> Job {
        self.connect(psql, user).args(["--no-psqlrc", "--no-align"])
    }

    fn connect(&self, client: Job, user: &str) -> Job {
        client
            .env("PGPASSWORD", PASSWORD)
            .args(["--host=127.0.0.1", &format!("--port={}", self.port())])
            .args(["--username", user, "--dbname", self.database.name()])
    }
}

fn program(name: &str) -> Job {
    let root = &PROGRAMS.root;
    Job::new(root.join("opt/server/bin").join(name)).env("LD_LIBRARY_PATH", root.join("opt/local-lib"))
}
