//! source-mysql against the `mysql` client, with TLS off on both sides.

pub(crate) mod cdc;
pub(crate) mod compare;
pub(crate) mod growth;

use std::env;
use std::sync::LazyLock;

use integration_tests::servers::mysql::{Database, Flavour, PASSWORD, READER, Server, ServerBuilder, series};
use integration_tests::{Connector, Stream, binary};
use serde_json::json;
use tempfile::TempDir;

use crate::Settings;
use crate::job::{Job, file_argument};
use crate::network;
use crate::report::{Baseline, Row, Target, count};
use crate::sql_source::SqlSource;

const ORDERS_SQL: &str = include_str!("../../../data/orders-mysql.sql");

/// Fetches the same facts as `discover`.
const CATALOG_QUERY: &str = "
    SELECT TABLE_NAME, COLUMN_NAME, COLUMN_TYPE, IS_NULLABLE, COLUMN_KEY FROM information_schema.COLUMNS
    WHERE TABLE_SCHEMA = database() ORDER BY TABLE_NAME, ORDINAL_POSITION";

static SERVER: LazyLock<Server> = LazyLock::new(|| start(Server::builder(flavour())));

fn flavour() -> Flavour {
    if env::var("SERVER").is_ok_and(|name| name == "mariadb") {
        Flavour::MariaDb
    } else {
        Flavour::preferred()
    }
}

fn start(server: ServerBuilder) -> Server {
    // Docker's port proxy would distort the ratios.
    let server = server.setting("innodb_buffer_pool_size", "1G").local().start();
    eprintln!(
        "{:?} {}",
        server.flavour(),
        server.session("mysql").value::<String>("SELECT version()")
    );
    server
}

pub(crate) fn read(settings: &Settings, rows: u64) -> Vec<Row> {
    let rows = settings.scaled(rows);
    let source = Source::on(&SERVER);
    source.load_orders(rows);
    source.settle("orders");
    let catalog = source.database.connector().discover();
    let orders = source.database.stream("orders");
    let baseline = source.select_orders();
    let measure = |(mode, stream)| {
        let ours = source.connector("read").args([file_argument(
            &source.files,
            "catalog",
            &Stream::catalog(&[stream]),
        )]);
        assert_eq!(ours.sent().records, rows);
        let work = format!("MySQL, {} rows, {mode}", count(rows));
        Row::measure(
            work,
            &ours,
            &baseline,
            Target {
                ratio: 0.7,
                mebibytes: Some(48.0),
            },
            settings.rounds,
        )
    };
    let full = ("full refresh", catalog.full_refresh(&orders));
    [
        full,
        ("first cursor read", catalog.incremental(&orders, "updated_at")),
    ]
    .map(measure)
    .into()
}

pub(crate) fn constrained(settings: &Settings) -> Vec<Row> {
    let rows = settings.scaled(1_000_000);
    let source = Source::empty();
    source.load_orders(rows);
    source.settle("orders");
    network::constrained(&source, rows, &source.select_orders(), settings)
}

pub(crate) fn discover(settings: &Settings) -> Vec<Row> {
    let tables = settings.scaled(10_000);
    let source = Source::on(&SERVER);
    for n in 1..=tables {
        source.database.execute(&format!(
            "CREATE TABLE t{n} (id bigint PRIMARY KEY, parent int, name text NOT NULL, amount decimal(12,2),
                                active boolean, day date, updated_at timestamp NULL, attrs json)"
        ));
    }
    assert_eq!(
        source.database.connector().discover().tables().len() as u64,
        tables
    );

    let baseline = Baseline {
        name: "mysql catalog query",
        job: source.query(CATALOG_QUERY),
    };
    let work = format!("MySQL, discover {} tables", count(tables));
    let target = Target {
        ratio: 3.0,
        mebibytes: None,
    };
    vec![Row::measure(
        work,
        &source.connector("discover"),
        &baseline,
        target,
        settings.rounds,
    )]
}

/// A database, and the commands that read it.
pub(crate) struct Source {
    database: Database,
    files: TempDir,
}

impl SqlSource for Source {
    const NAME: &str = "MySQL";

    fn empty() -> Self {
        Self::on(&SERVER)
    }

    fn execute(&self, sql: &str) {
        self.database.execute(sql);
    }

    fn series(count: u64) -> String {
        series(count)
    }

    fn stream(&self, table: &str) -> String {
        self.database.stream(table)
    }

    fn port(&self) -> u16 {
        self.database.server().port().host
    }

    fn plain_connector(&self) -> Connector {
        self.database
            .connector()
            .with("ssl_mode", json!({"mode": "disabled"}))
    }

    fn files(&self) -> &TempDir {
        &self.files
    }
}

impl Source {
    fn on(server: &Server) -> Self {
        Self {
            database: server.database(),
            files: tempfile::tempdir().expect("create a folder"),
        }
    }

    fn load_orders(&self, rows: u64) {
        self.database
            .execute(&format!("SET @rows = {rows};\n{ORDERS_SQL}"));
    }

    /// Leaves the server no pages to write during the timed runs.
    fn settle(&self, table: &str) {
        self.database
            .execute(&format!("FLUSH TABLES {table} FOR EXPORT; UNLOCK TABLES"));
    }

    fn connector(&self, command: &str) -> Job {
        let config = file_argument(&self.files, "config", self.plain_connector().config());
        Job::new(binary("source-mysql")).args([command, &config])
    }

    fn select_orders(&self) -> Baseline {
        Baseline {
            name: "mysql --quick --batch",
            job: self.query("SELECT * FROM orders"),
        }
    }

    fn query(&self, sql: &str) -> Job {
        self.client("mysql", READER)
            .args(["--quick", "--batch", "--default-character-set=utf8mb4"])
            .args(["--execute", sql, self.database.name()])
    }

    /// One of the server's own programs.
    fn client(&self, program: &str, user: &str) -> Job {
        let server = self.database.server();
        let root = &server.flavour().image().root;
        let no_tls: &[_] = match server.flavour() {
            Flavour::MySql => &["--ssl-mode=DISABLED", "--get-server-public-key"],
            Flavour::MariaDb => &["--skip-ssl"],
        };
        Job::new(root.join("opt/server/bin").join(program))
            .env("LD_LIBRARY_PATH", root.join("opt/local-lib"))
            .env("MYSQL_PWD", PASSWORD)
            .args(["--no-defaults"])
            .args(no_tls)
            .args([
                "--host=127.0.0.1",
                &format!("--port={}", server.port().host),
                "--user",
                user,
            ])
    }
}
