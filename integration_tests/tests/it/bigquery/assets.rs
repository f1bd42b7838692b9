//! Datasets, tables and views in the `_assets` stream.

use integration_tests::fakes::bigquery::Fake;
use integration_tests::servers::bigquery::{Dataset, PROJECT, require_bigquery};
use integration_tests::{Connector, Output, Stream};
use serde_json::{Value, json};

/// A series of incremental runs.
struct Watch {
    stream: [Stream; 1],
    state: Option<Value>,
}

impl Watch {
    fn new(connector: &Connector) -> Self {
        Self {
            stream: [connector.discover().by_own_cursor("_assets")],
            state: None,
        }
    }

    /// Keeps the state of a first run.
    fn after_first_run(connector: &Connector) -> Self {
        let mut watch = Self::new(connector);
        watch.run(connector);
        watch
    }

    fn run(&mut self, connector: &Connector) -> Output {
        let output = connector.read(&self.stream, self.state.as_ref()).success();
        self.state = Some(output.state());
        output
    }

    /// Requires exactly these changes, each as `name change`, in alphabetical order.
    #[track_caller]
    fn expect(&mut self, connector: &Connector, expected: &[&str]) -> Output {
        let output = self.run(connector);
        let encoded = output
            .records()
            .map(|asset| format!("{} {}", asset.raw("name"), asset.raw("_change_type")));
        let mut changes: Vec<_> = encoded.map(|change| change.replace('"', "")).collect();
        changes.sort();
        assert_eq!(changes, expected, "{output}");
        output
    }
}

fn named(output: &Output, name: &str) -> Value {
    output
        .rows("_assets")
        .into_iter()
        .find(|asset| asset["name"] == name)
        .expect("an asset of that name")
}

fn plain() -> Value {
    json!({"schema": {"fields": [{"name": "id", "type": "INTEGER"}]}})
}

fn fake_with(tables: &[&str]) -> Fake {
    let fake = Fake::start();
    tables.iter().for_each(|name| fake.table(name, plain(), []));
    fake
}

fn deny(fake: &Fake, containing: &str, methods: &[&str]) {
    for method in methods {
        fake.trigger(
            json!({"method": method, "containing": containing, "times": 1000, "reason": "accessDenied"}),
        );
    }
}

#[test]
fn tables_and_views_come_and_go_on_the_emulator() {
    require_bigquery!();
    let dataset = Dataset::new("CREATE TABLE orders (id INT64 NOT NULL, lines ARRAY<STRUCT<sku STRING>>)");
    let (name, connector) = (dataset.name(), dataset.connector());
    dataset.execute(&format!(
        "CREATE VIEW skus AS SELECT l.sku FROM {name}.orders o, UNNEST(o.lines) l"
    ));
    let mut watch = Watch::new(&connector);
    let output = watch.expect(
        &connector,
        &[&format!("{name} created"), "orders created", "skus created"],
    );
    let (orders, urn) = (
        named(&output, "orders"),
        format!("urn:bigquery:{PROJECT}:table:{PROJECT}:{name}.orders"),
    );
    assert_eq!(orders["urn"], urn);
    assert_eq!(orders["properties"]["columns"][1]["columns"][0]["name"], "sku");
    assert_eq!(
        named(&output, "skus")["edges"][1],
        json!({"type": "derived_from", "target_urn": urn})
    );

    dataset.execute("INSERT INTO orders (id) VALUES (1)");
    watch.expect(&connector, &[]);
    dataset.execute("DROP VIEW skus; CREATE TABLE returns (id INT64)");
    watch.expect(&connector, &["returns created", "skus deleted"]);
}

#[test]
fn an_asset_has_its_columns_partitioning_labels_and_edges() {
    let fake = Fake::start();
    fake.dataset(
        "shop",
        json!({"description": "Sales", "labels": {"team": "retail"}, "location": "EU"}),
    );
    let tag = "projects/acme/locations/eu/taxonomies/1/policyTags/2";
    let email =
        json!({"name": "email", "type": "STRING", "description": "Private", "policyTags": {"names": [tag]}});
    let orders = json!({
        "description": "What was sold", "labels": {"tier": "gold"}, "creationTime": "1000", "lastModifiedTime": "2500",
        "schema": {"fields": [
            {"name": "at", "type": "TIMESTAMP", "mode": "REQUIRED"},
            {"name": "buyers", "type": "RECORD", "mode": "REPEATED", "fields": [email]},
        ]},
        "timePartitioning": {"type": "DAY", "field": "at", "expirationMs": "60000"}, "requirePartitionFilter": true,
        "clustering": {"fields": ["at"]},
    });
    fake.table("shop.orders", orders, []);
    let sql = "WITH recent AS (SELECT * FROM shop.orders) -- FROM shop.old\n\
               SELECT 1 FROM recent r, r.buyers JOIN `other-project.crm.people` USING (email)";
    fake.table(
        "shop.report",
        json!({"type": "VIEW", "view": {"query": sql, "useLegacySql": false}}),
        [],
    );

    let connector = fake.connector().with("scope", "prod");
    let output =
        Watch::new(&connector).expect(&connector, &["orders created", "report created", "shop created"]);
    let [shop, orders, report] = ["shop", "orders", "report"].map(|name| named(&output, name));
    assert_eq!(
        json!([
            shop["urn"],
            shop["description"],
            shop["properties"]["labels"],
            orders["description"]
        ]),
        json!(["urn:bigquery:prod:dataset:acme:shop", "Sales", {"team": "retail"}, "What was sold"])
    );
    let expected = json!({
        "project": "acme", "dataset": "shop", "full_qualified_name": "acme:shop.orders", "type": "TABLE",
        "location": "EU", "labels": {"tier": "gold"}, "clustering_fields": ["at"],
        "partition_data": {"partition_field": "at", "require_partition_filter": true,
            "time_partition": {"partition_by": "DAY", "partition_expire_seconds": 60}},
        "columns": [
            {"name": "at", "data_type": "TIMESTAMP", "mode": "REQUIRED", "is_nullable": false},
            {"name": "buyers", "data_type": "RECORD", "mode": "REPEATED", "is_nullable": false, "columns": [
                {"name": "email", "data_type": "STRING", "mode": "NULLABLE", "is_nullable": true,
                    "description": "Private", "policy_tags": [tag]},
            ]},
        ],
        "create_time": "1970-01-01T00:00:01.000000Z", "update_time": "1970-01-01T00:00:02.500000Z",
        "profile": {"total_rows": 0}, "size_bytes": 0,
    });
    assert_eq!(orders["properties"], expected);
    let edges = json!([
        {"type": "belongs_to", "target_urn": shop["urn"]},
        {"type": "derived_from", "target_urn": "urn:bigquery:prod:table:acme:shop.orders"},
        {"type": "derived_from", "target_urn": "urn:bigquery:prod:table:other-project:crm.people"},
    ]);
    assert_eq!(
        (&report["edges"], &report["properties"]["sql"]),
        (&edges, &json!(sql))
    );
}

#[test]
fn a_definition_is_a_change_and_rows_are_not() {
    for deny_jobs in [false, true] {
        let fake = fake_with(&["shop.customers", "shop.orders", "tax.rates"]);
        fake.configure(json!({"deny_jobs": deny_jobs, "page_size": 1}));
        let mut watch = Watch::after_first_run(&fake.connector());
        fake.insert("shop.orders", json!({}), [json!({"id": 1})]);
        fake.insert("shop.customers", json!({"labels": {"tier": "gold"}}), []);
        fake.dataset("tax", json!({"description": "By country"}));
        fake.forget_requests();
        let output = watch.expect(&fake.connector(), &["customers updated", "tax updated"]);
        assert_eq!(fake.requests("jobs.query").len(), 1);
        assert_eq!(fake.requests("tables.get").len(), if deny_jobs { 3 } else { 2 });
        match deny_jobs {
            true => output.assert_warning(&["fetched on every run", "Job User"]),
            false => assert_eq!(output.logs("WARN"), [""; 0]),
        }
    }
}

#[test]
fn ten_changes_among_ten_thousand_tables_take_under_a_hundred_requests() {
    let fake = Fake::start();
    let mut watch = Watch::new(&fake.connector());
    let name = |n: usize| format!("d{}.t{n}", n % 125);
    (0..10_000).for_each(|n| fake.table(&name(n), plain(), []));
    assert_eq!(watch.run(&fake.connector()).records().count(), 10_125);

    (0..10).for_each(|n| fake.insert(&name(n), json!({"description": "New"}), []));
    fake.forget_requests();
    let expected: Vec<_> = (0..10).map(|n| format!("t{n} updated")).collect();
    watch.expect(
        &fake.connector(),
        &expected.iter().map(String::as_str).collect::<Vec<_>>(),
    );
    // One listing of datasets, one query of their times, two of the tables' times, and ten tables.
    assert_eq!(fake.requests("").len(), 14);
}

#[test]
fn each_location_has_its_own_query() {
    let fake = fake_with(&["a.one", "c.three"]);
    fake.dataset("b", json!({"location": "europe-west4"}));
    fake.table("b.two", plain(), []);
    let mut watch = Watch::after_first_run(&fake.connector());
    fake.forget_requests();
    watch.expect(&fake.connector(), &[]);
    assert_eq!(
        (fake.requests("jobs.query").len(), fake.requests("tables").len()),
        (2, 0)
    );
}

#[test]
fn a_listing_that_fails_deletes_nothing() {
    let mut watch = Watch::after_first_run(&fake_with(&["shop.a", "shop.b", "shop.dropped"]).connector());
    for (method, deny_jobs) in [("jobs.getQueryResults", false), ("tables.list", true)] {
        let fake = fake_with(&["shop.a", "shop.b"]);
        fake.configure(json!({"deny_jobs": deny_jobs, "page_size": 1}));
        fake.trigger(json!({"method": method, "containing": "pageToken", "reason": "quotaExceeded"}));
        let output = fake.connector().read(&watch.stream, watch.state.as_ref());
        output.assert_error("transient_error", &["quota"]);
        assert_eq!(output.records().count(), 0);
        assert_eq!(
            output.only("state")["stream"],
            watch.state.as_ref().unwrap()[0]["stream"]
        );
    }
    watch.expect(
        &fake_with(&["shop.a", "shop.b"]).connector(),
        &["dropped deleted"],
    );
}

#[test]
fn what_is_dropped_is_deleted_once_no_filter_hides_it() {
    let before = fake_with(&[
        "shop.kept",
        "shop.dropped",
        "staging.one",
        "staging.two",
        "tax.rates",
    ]);
    let mut watch = Watch::after_first_run(&before.connector());
    let after = fake_with(&["shop.kept", "tax.rates"]);
    watch.expect(&after.connector().with("dataset_id", "tax"), &[]);
    watch.expect(
        &after.connector().with("exclude", json!(["staging", "staging.*"])),
        &["dropped deleted"],
    );
    watch.expect(
        &after.connector(),
        &["one deleted", "staging deleted", "two deleted"],
    );
    watch.expect(&after.connector(), &[]);
}

#[test]
fn what_is_denied_fails_the_stream_and_is_not_deleted() {
    let before = fake_with(&["shop.orders", "shop.salaries", "hidden.one", "locked.two"]);
    let mut watch = Watch::after_first_run(&before.connector());
    // Listings lack `hidden` and `salaries`. They show `locked`, which cannot be opened.
    let after = fake_with(&["shop.orders", "shop.new", "locked.two"]);
    for name in ["hidden", "salaries", "locked"] {
        deny(
            &after,
            name,
            &["jobs.query", "datasets.get", "tables.list", "tables.get"],
        );
    }
    let mut excluded = Vec::new();
    for names in [
        &["locked", "locked.*"][..],
        &["hidden", "hidden.*"],
        &["shop.salaries"],
    ] {
        let connector = after.connector().with("exclude", excluded.clone());
        let output = connector.read(&watch.stream, watch.state.as_ref());
        output.assert_error("config_error", &[names[0], "denied", "`exclude`"]);
        assert!(output.records().all(|record| !record.is_deletion()), "{output}");
        excluded.extend_from_slice(names);
    }
    watch.expect(&after.connector().with("exclude", excluded), &["new created"]);
    watch.expect(&before.connector(), &["new deleted"]);
}
