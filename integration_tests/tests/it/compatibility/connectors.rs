//! The cases of each connector and mode. The fixtures describe this data, so it must never change.

use integration_tests::fakes::bigquery::Fake;
use integration_tests::fakes::confluence::Confluence;
use integration_tests::fakes::github::{GitHub, Kind, day};
use integration_tests::fakes::notion::Notion;
use integration_tests::servers::dbt::Target;
use integration_tests::servers::kafka::{self, Broker, Event};
use integration_tests::servers::mysql::{self, Flavour, series};
use integration_tests::servers::postgres;
use integration_tests::{Catalog, Stream};
use serde_json::{Value, json};

use super::resume::{Case, Then};

const ADD_ROW: &str = "INSERT INTO t VALUES (7001, '2024-06-01 00:00:00')";

fn postgres_table() -> postgres::Database {
    postgres::Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, updated_at timestamptz NOT NULL);
         INSERT INTO t SELECT n, timestamptz '2024-01-01Z' + n * interval '1 minute' FROM generate_series(1, 7000) n;
         CREATE INDEX ON t (updated_at);
         ANALYZE t",
    )
}

#[test]
fn postgres_cursor() {
    let db = postgres_table();
    let stream = db.connector().discover().incremental("public.t", "updated_at");
    Case::new(db.connector(), stream, "id").test("postgres-cursor", || db.execute(ADD_ROW));
}

/// Its state holds a mark that waits for a transaction, and more rows than are remembered one by one.
#[test]
fn postgres_cursor_behind_an_open_transaction() {
    let db = postgres_table();
    let (stream, writer) = (
        db.connector().discover().incremental("public.t", "id"),
        db.session(),
    );
    writer.execute(&format!("BEGIN; {ADD_ROW}"));
    let case = Case::new(db.connector(), stream, "id").at_checkpoint(None);
    case.test("postgres-cursor-held", || writer.execute("COMMIT"));
}

/// The database's name, which is new in each test, is part of every URN.
#[test]
fn postgres_assets() {
    let db = postgres_table();
    let case = Case::of_assets(db.connector()).when_finished(Then::MayRepeat);
    case.test("postgres-assets", || db.execute("CREATE TABLE u (id int)"));
}

#[test]
fn postgres_full_refresh() {
    let db = postgres_table();
    let stream = db.connector().discover().full_refresh("public.t");
    // To the connector, the rebuilt table was reloaded during the read.
    let case = Case::new(db.connector(), stream, "id").at_checkpoint(Some(Then::MayRepeat));
    case.test("postgres-full-refresh", || db.execute(ADD_ROW));
}

#[test]
fn postgres_compare() {
    let db = postgres_table();
    let case = Case::by_own_cursor(db.connector(), "public.t", "id");
    case.test("postgres-compare", || db.execute(ADD_ROW));
}

#[test]
fn postgres_cursor_in_a_date_window() {
    let db = postgres_table();
    let connector = db
        .connector()
        .with("start_date", "2024-01-01T01:00:00Z")
        .with("end_date", "2025-01-01");
    let stream = connector.discover().incremental("public.t", "updated_at");
    Case::new(connector, stream, "id").test("postgres-window", || db.execute(ADD_ROW));
}

#[test]
fn postgres_cursor_without_a_key() {
    let db = postgres_table();
    db.execute("ALTER TABLE t DROP CONSTRAINT t_pkey");
    let stream = db.connector().discover().incremental("public.t", "updated_at");
    let case = Case::new(db.connector(), stream, "id").at_checkpoint(Some(Then::MayRepeat));
    case.test("postgres-keyless", || db.execute(ADD_ROW));
}

#[test]
fn postgres_xmin() {
    let db = postgres_table();
    let connector = db
        .connector()
        .with("replication_method", json!({"method": "Xmin"}));
    let case = Case::by_own_cursor(connector, "public.t", "id");
    case.bound_to_its_server()
        .test("postgres-xmin", || db.execute(ADD_ROW));
}

#[test]
fn postgres_cdc() {
    let db = postgres_table();
    db.publish("FOR TABLE t");
    let case = Case::by_own_cursor(db.cdc_connector(), "public.t", "id");
    case.bound_to_its_server().test("postgres-cdc", || {
        db.execute(ADD_ROW);
        // Or the next first read would send the row twice: from the table and from the log.
        db.drop_slot();
        db.create_slot();
    });
}

fn mysql_table() -> mysql::Database {
    table_in(Flavour::MariaDb)
}

fn table_in(flavour: Flavour) -> mysql::Database {
    let setup = format!(
        "CREATE TABLE t (id int PRIMARY KEY, updated_at timestamp NULL, INDEX (updated_at));
         INSERT INTO t SELECT n, timestamp '2024-01-01 00:00:00' + INTERVAL n MINUTE FROM {};
         ANALYZE TABLE t",
        series(7000)
    );
    mysql::Database::with_binlog(flavour, &setup)
}

#[test]
fn mysql_cursor() {
    let db = mysql_table();
    let stream = db
        .connector()
        .discover()
        .incremental(&db.stream("t"), "updated_at");
    Case::new(db.connector(), stream, "id").test("mysql-cursor", || db.execute(ADD_ROW));
}

#[test]
fn mysql_full_refresh() {
    let db = mysql_table();
    let stream = db.connector().discover().full_refresh(&db.stream("t"));
    Case::new(db.connector(), stream, "id").test("mysql-full-refresh", || db.execute(ADD_ROW));
}

#[test]
fn mysql_assets() {
    let db = mysql_table();
    let case = Case::of_assets(db.connector()).when_finished(Then::MayRepeat);
    case.test("mysql-assets", || db.execute("CREATE TABLE u (id int)"));
}

#[test]
fn mysql_cdc() {
    let db = mysql_table();
    let case = Case::by_own_cursor(db.cdc_connector(), &db.stream("t"), "id");
    case.bound_to_its_server()
        .test("mysql-cdc", || db.execute(ADD_ROW));
}

/// MySQL's GTID sets have another form than MariaDB's.
#[test]
fn mysql_cdc_with_gtids() {
    if !Flavour::MySql.is_available() {
        return;
    }
    let db = table_in(Flavour::MySql);
    let case = Case::by_own_cursor(db.cdc_connector(), &db.stream("t"), "id");
    case.bound_to_its_server()
        .test("mysql-cdc-gtids", || db.execute(ADD_ROW));
}

#[test]
fn mysql_compare() {
    let db = mysql_table();
    let case = Case::by_own_cursor(db.connector(), &db.stream("t"), "id");
    case.test("mysql-compare", || db.execute(ADD_ROW));
}

#[test]
fn kafka_offsets() {
    if !kafka::is_available() {
        return;
    }
    let topic = Broker::shared().topic_named("compatibility", 1, &[("retention.ms", "-1")]);
    let event = |n: i64| Event::new(n.to_string()).timestamp(1_700_000_000_000 + n);
    topic.produce((0..53_000).map(event));
    let case = Case::new(
        topic.connector(),
        topic.incremental().select(&["offset"]),
        "offset",
    );
    case.test("kafka", || drop(topic.produce([event(53_000)])));
}

#[test]
fn kafka_assets() {
    if !kafka::is_available() {
        return;
    }
    let (broker, names) = (Broker::shared(), ["compatibility-a", "compatibility-b"]);
    let _first = broker.topic_named(names[0], 1, &[]);
    let mut second = None;
    let case = Case::of_assets(broker.connector().with("include", names).with("scope", "prod"));
    case.test("kafka-assets", || {
        second = Some(broker.topic_named(names[1], 1, &[]))
    });
}

#[test]
fn bigquery_assets() {
    let fake = Fake::start();
    let metadata = json!({"schema": {"fields": [{"name": "id", "type": "INTEGER"}]}});
    fake.table("shop.events", metadata.clone(), []);
    Case::of_assets(fake.connector()).test("bigquery-assets", || fake.table("shop.visits", metadata, []));
}

/// `select` picks the stream's mode.
fn test_bigquery(name: &str, uses_read_sessions: bool, select: impl Fn(&Catalog) -> Stream) {
    let fake = Fake::start();
    // Ahead of a client's clock, it has no snapshot time to wait for.
    fake.command("advance", json!({"seconds": 60}));
    fake.configure(json!({"page_size": 10_000}));
    let fields = json!([{"name": "id", "type": "INTEGER", "mode": "REQUIRED"}]);
    // With another time, the rebuilt table would count as a new one.
    let metadata = json!({"schema": {"fields": fields}, "creationTime": "1700000000000"});
    fake.table(
        "shop.events",
        metadata.clone(),
        (0..52_000).map(|id| json!({"id": id})),
    );
    let connector = fake.connector().with("use_storage_read_api", uses_read_sessions);
    let stream = select(&connector.discover());
    // The checkpoint's query job or read session is unknown to a new fake.
    let case = Case::new(connector, stream, "id").at_checkpoint(Some(Then::StartsAgain));
    case.test(name, || {
        fake.insert("shop.events", metadata, [json!({"id": 52_000})])
    });
}

#[test]
fn bigquery_cursor() {
    test_bigquery("bigquery", false, |catalog| {
        catalog.incremental("shop.events", "id")
    });
}

#[test]
fn bigquery_full_refresh_in_a_read_session() {
    test_bigquery("bigquery-full-refresh", true, |catalog| {
        catalog
            .full_refresh("shop.events")
            .with("destination_sync_mode", "append")
    });
}

fn github_times() -> impl Iterator<Item = i64> {
    (0..1150).map(|number| day(1) + 600 * number)
}

#[test]
fn github_comments() {
    let github = GitHub::start();
    github.world().shop().add(Kind::Comment, github_times());
    let case = Case::by_own_cursor(github.connector(), "comments", "id");
    case.test("github-comments", || {
        github.world().shop().add(Kind::Comment, [day(100)])
    });
}

#[test]
fn github_commits() {
    let github = GitHub::start();
    github.world().shop().commit("main", github_times());
    let case = Case::by_own_cursor(github.connector(), "commits", "sha");
    case.test("github-commits", || {
        github.world().shop().commit("main", [day(100)])
    });
}

#[test]
fn github_assets() {
    let github = GitHub::start();
    Case::of_assets(github.connector()).test("github-assets", || _ = github.world().create("acme", "blog"));
}

#[test]
fn confluence_pages() {
    let confluence = Confluence::with_pages(1100);
    let case = Case::by_own_cursor(confluence.connector(), "pages", "id");
    case.test("confluence-pages", || confluence.site().add(1101, |_| ()));
}

#[test]
fn confluence_assets() {
    let confluence = Confluence::with_pages(5);
    let case = Case::of_assets(confluence.connector());
    case.test("confluence-assets", || confluence.site().add(6, |_| ()));
}

#[test]
fn notion_pages() {
    let notion = Notion::start();
    notion.workspace().add_pages(1050, 1);
    let case = Case::by_own_cursor(notion.connector(), "pages", "id");
    case.test("notion-pages", || _ = notion.workspace().add_page("New"));
}

#[test]
fn notion_assets() {
    let notion = Notion::start();
    notion.workspace().add_one_of_each();
    notion.workspace().pass_minutes(60);
    let case = Case::of_assets(notion.connector());
    case.test("notion-assets", || _ = notion.workspace().add_page("New"));
}

/// Made here, since what dbt writes changes with its version.
fn manifest(models: &[&str]) -> String {
    let node = |name: &&str| {
        let id = format!("model.shop.{name}");
        let node = json!({
            "unique_id": id, "resource_type": "model", "name": name, "package_name": "shop",
            "database": "shop", "schema": "main", "alias": name,
        });
        (id, node)
    };
    let metadata = json!({
        "dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json",
        "project_name": "shop",
        "adapter_type": "postgres",
        "generated_at": format!("2024-01-0{}T00:00:00Z", models.len()),
    });
    json!({"metadata": metadata, "nodes": Value::from_iter(models.iter().map(node)), "sources": {}, "exposures": {}})
        .to_string()
}

#[test]
fn dbt_assets() {
    let target = Target::new(manifest(&["customers", "orders"]));
    let case = Case::of_assets(target.connector());
    case.test("dbt-assets", || {
        drop(target.write("manifest", manifest(&["customers", "orders", "refunds"])))
    });
}
