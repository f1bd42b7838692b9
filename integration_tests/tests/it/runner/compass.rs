//! The Compass sink, and what the Compass store does beyond the suite of all stores. Compass is a fake.

use std::time::{Duration, Instant};

use integration_tests::fakes::compass::{Compass, Fault};
use integration_tests::fakes::source::{FakeSource, Script};
use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::postgres::Database;
use integration_tests::wait_until;
use serde_json::{Value, json};

const SHOP: &str = "
    CREATE TABLE customers (id int PRIMARY KEY);
    CREATE TABLE orders (id int PRIMARY KEY, customer int CONSTRAINT buyer REFERENCES customers,
                         parent int REFERENCES orders);
    CREATE VIEW report AS SELECT id FROM orders;
    INSERT INTO customers VALUES (1)";
const TABLES: [&str; 3] = ["customers", "orders", "report"];
const LINKS: [&str; 3] = [
    "orders references customers",
    "orders references orders",
    "report derived_from orders",
];
const TOKEN: &str = "s3cr3t+t0ken";

fn shop() -> (Database, Project, Compass) {
    let (database, compass) = (Database::new(SHOP), Compass::start());
    let project = Project::new(json!({"name": "postgres", "config": database.config()}));
    project.set("sinks", json!([compass.sink()]));
    (database, project, compass)
}

/// For records that Postgres does not yield.
fn scripted(records: impl IntoIterator<Item = Value>) -> (FakeSource, Project, Compass) {
    let ((project, source), compass) = (Project::fake(&["_assets"]), Compass::start());
    project.set("sinks", json!([compass.sink()]));
    source.on_read(script(records));
    (source, project, compass)
}

fn script(records: impl IntoIterator<Item = Value>) -> Script {
    let script = records.into_iter().fold(Script::default(), |script, record| {
        script.record("_assets", record)
    });
    script.state("_assets", json!({"id": 1}))
}

fn asset(name: &str, edges: Value) -> Value {
    json!({"urn": name, "type": "team", "name": name, "source": "fake", "edges": edges, "_change_type": "updated"})
}

fn deletion(name: &str) -> Value {
    json!({"urn": name, "type": "team", "name": name, "source": "fake", "_change_type": "deleted"})
}

fn names(compass: &Compass) -> Vec<Value> {
    compass
        .entities()
        .iter()
        .map(|entity| entity["name"].clone())
        .collect()
}

fn links(compass: &Compass) -> Vec<String> {
    let short = |text: &Value| text.as_str().unwrap().rsplit('.').next().unwrap().to_owned();
    let describe = |edge: &Value| {
        ["sourceUrn", "type", "targetUrn"]
            .map(|field| short(&edge[field]))
            .join(" ")
    };
    let mut links: Vec<_> = compass.edges().iter().map(describe).collect();
    links.sort();
    links
}

#[track_caller]
fn assert_holds_shop(compass: &Compass) {
    assert_eq!(names(compass), TABLES);
    assert_eq!(links(compass), LINKS);
}

#[test]
fn follows_creations_updates_and_deletions() {
    let (database, project, compass) = shop();
    project.run(&[]).success();
    assert_holds_shop(&compass);
    assert_eq!(project.checkpoint()["records"], 3, "only `_assets` is read");

    let requests = compass.requests("").len();
    project.run(&[]).success();
    assert_eq!(compass.requests("").len(), requests + 1, "one read tests the API");

    database
        .execute("COMMENT ON TABLE orders IS 'Sales'; ALTER TABLE orders ADD total int; DROP VIEW report");
    project.run(&[]).success();
    assert_eq!(names(&compass), TABLES[..2]);
    assert_eq!(links(&compass), LINKS[..2]);
    let orders = &compass.entities()[1];
    assert_eq!(
        [&orders["description"], &orders["source"], &orders["type"]],
        ["Sales", "postgres", "table"]
    );
    assert_eq!(orders["properties"]["columns"][3]["name"], "total");
    assert_eq!(
        compass.requests("UpsertEdge").len(),
        3,
        "unchanged edges are left alone"
    );
}

#[test]
fn replaces_a_changed_edge_and_removes_a_dropped_one() {
    let (database, project, compass) = shop();
    project.run(&[]).success();
    database.execute("ALTER TABLE orders RENAME CONSTRAINT buyer TO payer");
    project.run(&[]).success();
    assert_holds_shop(&compass);
    assert_eq!(
        compass.edges()[2]["properties"]["foreign_keys"][0]["name"],
        "payer"
    );

    database.execute("ALTER TABLE orders DROP CONSTRAINT payer");
    project.run(&[]).success();
    assert_eq!(links(&compass), LINKS[1..]);
}

#[test]
fn an_asset_removes_only_the_edges_that_it_declared() {
    let member = json!([{"type": "in", "source_urn": "ann", "target_urn": "team"}]);
    let (source, project, compass) = scripted([asset("team", member), asset("ann", json!([]))]);
    compass.call(
        "UpsertEdge",
        json!({"source_urn": "team", "type": "owns", "target_urn": "x", "source": "dbt"}),
    );
    project.run(&[]).success();
    source.on_read(script([asset("ann", json!([]))]));
    project.run(&[]).success();
    assert_eq!(links(&compass), ["ann in team", "team owns x"]);

    source.on_read(script([asset("team", json!([]))]));
    project.run(&[]).success();
    assert_eq!(links(&compass), ["team owns x"]);
}

#[test]
fn keeps_an_edge_whose_removal_would_take_another_writers_along() {
    let (source, project, compass) = scripted([asset("a", json!([{"type": "uses", "target_urn": "b"}]))]);
    project.run(&[]).success();
    compass.call(
        "UpsertEdge",
        json!({"source_urn": "a", "type": "uses", "target_urn": "b", "source": "dbt"}),
    );
    source.on_read(script([asset("a", json!([]))]));
    project.run(&[]).exits(0, "edge from a to b is out of date");
    assert_eq!(compass.edges()[1]["source"], "dbt");
}

#[test]
fn values_that_compass_would_alter_or_refuse_arrive_and_are_no_change() {
    let properties = json!({"big": 9_007_199_254_740_993_u64, "whole": 2.0, "part": 0.1, "text": "a\0b"});
    let edge = json!({"type": "uses", "target_urn": "b", "properties": properties});
    let mut record = asset("a", json!([edge, edge]));
    (record["name"], record["properties"]) = (json!(""), properties);
    record["update_time"] = json!("2026-01-05T10:00:00Z");
    let (_source, project, compass) = scripted([record]);
    project.run(&[]).success();
    project.run(&[]).success();
    assert_eq!(names(&compass), ["a"]);
    assert_eq!(
        compass.entities()[0]["properties"],
        json!({"big": "9007199254740993", "whole": 2, "part": 0.1, "text": "a\u{fffd}b", "update_time": "2026-01-05T10:00:00Z"})
    );
    assert_eq!(compass.requests("UpsertEdge").len(), 1);
}

#[test]
fn a_replay_after_a_kill_or_with_full_adds_nothing() {
    let (database, project, compass) = shop();
    compass.inject("UpsertEdge", 1..2, Fault::Hang);
    let run = project.spawn(&["run", RECIPE]);
    wait_until("an edge is unanswered", || compass.edges().len() >= 2);
    run.kill();
    project.run(&[]).success();
    assert_holds_shop(&compass);
    assert_eq!(project.checkpoint()["records"], 3);

    database.execute("DROP VIEW report");
    project.run(&["--full"]).success();
    assert_eq!(names(&compass), TABLES[..2]);
    assert_eq!(links(&compass), LINKS[..2]);
    assert_eq!(compass.requests("UpsertEdge").len(), 3);
}

#[test]
fn retries_what_is_transient_without_duplicates() {
    let (database, project, compass) = shop();
    compass.inject("UpsertEntity", 0..2, Fault::Status(503));
    compass.inject("GetEdges", 1..2, Fault::Status(500));
    compass.inject("UpsertEdge", .., Fault::LostReply);
    project.run(&[]).exits(0, "Trying again");
    assert_holds_shop(&compass);

    database.execute("DROP VIEW report");
    compass.inject("DeleteEntity", 0..1, Fault::LostReply);
    project.run(&[]).success();
    assert_eq!(names(&compass), TABLES[..2]);
}

#[test]
fn waits_as_long_as_it_is_asked_to_within_reason() {
    let (_source, project, compass) = scripted([asset("a", json!([]))]);
    compass.inject("UpsertEntity", 0..1, Fault::Throttle(2));
    let start = Instant::now();
    project.run(&[]).success();
    assert!(start.elapsed() >= Duration::from_secs(2));

    compass.inject("UpsertEntity", .., Fault::Throttle(3600));
    project.run(&[]).exits(75, "429");
    assert_eq!(compass.requests("UpsertEntity").len(), 3);
}

#[test]
fn a_failure_saves_no_state_and_loses_nothing() {
    let (_database, project, compass) = shop();
    for (action, fault, code, words) in [
        ("UpsertEntity", Fault::Status(401), 2, "Check the credentials"),
        ("UpsertEntity", Fault::LoginPage, 2, "not Compass's"),
        ("GetEdges", Fault::Status(503), 75, "503"),
        ("UpsertEdge", Fault::Status(400), 1, "urn:postgres:"),
        ("UpsertEdge", Fault::Status(500), 75, "Run again later"),
    ] {
        compass.inject(action, .., fault);
        project.run(&[]).exits(code, words);
        assert_eq!(project.checkpoint()["state"], json!([]));
        compass.heal();
    }
    project.run(&[]).success();
    assert_holds_shop(&compass);
    assert!(project.checkpoint()["state"].to_string().contains("_assets"));
}

#[test]
fn a_deletion_that_fails_is_not_taken_for_one_that_was_done() {
    let (database, project, compass) = shop();
    project.run(&[]).success();
    database.execute("DROP VIEW report");
    for failing in ["DeleteEntity", "GetAllEntities"] {
        compass.inject(failing, .., Fault::Status(500));
        project.run(&[]).exits(75, failing);
        assert_holds_shop(&compass);
    }
    compass.heal();
    project.run(&[]).success();
    assert_eq!(names(&compass), TABLES[..2]);
}

#[test]
fn a_deletion_is_confirmed_among_many_similar_urns() {
    let (source, project, compass) = scripted([deletion(r"t\_")]);
    for suffix in [String::new()]
        .into_iter()
        .chain((0..150).map(|number| number.to_string()))
    {
        compass.call(
            "UpsertEntity",
            json!({"urn": format!(r"t\_{suffix}"), "type": "team", "name": "t"}),
        );
    }
    compass.inject("DeleteEntity", .., Fault::Status(500));
    project.run(&[]).exits(75, "DeleteEntity");
    compass.heal();
    source.on_read(script([
        deletion(r"t\_"),
        deletion(r"t\_"),
        deletion("never sent"),
    ]));
    project.run(&[]).success();
    assert_eq!(compass.entities().len(), 150);
}

#[test]
fn a_search_that_is_short_or_too_large_does_not_pass_for_a_deletion() {
    let limits: [fn(&Compass); 2] = [
        |compass| compass.limit_searches(2),
        |compass| compass.limit_replies(200),
    ];
    for limit in limits {
        let (_source, project, compass) = scripted([deletion("t")]);
        for urn in ["t", "t1", "t2", "t3", "t4", "t5"] {
            compass.call("UpsertEntity", json!({"urn": urn, "type": "team", "name": urn}));
        }
        limit(&compass);
        compass.inject("DeleteEntity", 0..1, Fault::Status(500));
        project.run(&[]).success();
        assert_eq!(names(&compass), ["t1", "t2", "t3", "t4", "t5"]);
    }
}

#[test]
fn a_reply_over_the_size_limit_is_not_taken_for_a_rate_limit() {
    let edges = (0..20).map(|number| json!({"type": "uses", "target_urn": format!("b{number}")}));
    let (_source, project, compass) = scripted([asset("a", edges.collect())]);
    project.run(&[]).success();
    compass.limit_replies(1000);
    let ended = project.run(&[]).exits(2, "`service.max_send_msg_size`");
    assert!(!ended.to_string().contains("Trying again"), "{ended}");
}

#[test]
fn a_compass_without_the_api_is_refused_before_anything_is_sent() {
    let (_source, project, compass) = scripted([asset("a", json!([]))]);
    compass.downgrade();
    let assert_refused = || {
        for command in ["check", "run"] {
            project.tidemark(&[command, RECIPE]).exits(2, "too old: v0.7.1");
        }
    };
    assert_refused();
    assert!(compass.requests("Upsert").is_empty());
    project.set("sinks", json!([{"name": "jsonl", "config": {"path": "out"}}]));
    project.set("state", compass.store());
    assert_refused();
}

#[test]
fn works_in_parallel_but_keeps_the_order_that_matters() {
    let uses_b = || json!([{"type": "uses", "target_urn": "b"}]);
    let others = (0..20).map(|number| asset(&format!("other{number}"), json!([])));
    let ordered = [
        asset("b", json!([])),
        deletion("b"),
        asset("a", uses_b()),
        asset("c", uses_b()),
        asset("c", json!([])),
    ];
    let (_source, project, compass) = scripted(others.chain(ordered));
    project.set(
        "sinks",
        json!([{"name": "compass", "config": {"host": compass.url(), "max_concurrency": 3}}]),
    );
    compass.set_latency(Duration::from_millis(200));
    // The pauses let later records overtake these, if they can.
    compass.inject("DeleteEntity", 0..1, Fault::Throttle(1));
    compass.inject("UpsertEdge", 0..2, Fault::Throttle(1));
    project.run(&[]).success();
    assert_eq!(compass.most_in_flight(), 3);
    assert_eq!(names(&compass)[..3], ["a", "c", "other0"]);
    assert_eq!(links(&compass), ["a uses b"]);
}

#[test]
fn beside_another_sink_it_takes_only_assets_and_holds_back_the_state() {
    let (_database, project, compass) = shop();
    project.set(
        "sinks",
        json!([{"name": "jsonl", "config": {"path": "out"}}, compass.sink()]),
    );
    compass.inject("UpsertEdge", .., Fault::Status(403));
    project.run(&[]).exits(2, "403");
    compass.heal();
    project.run(&[]).success();
    assert_holds_shop(&compass);
    assert_eq!(project.ids("public.customers").last(), Some(&1));
    assert!(project.rows("_assets").iter().any(|row| row["name"] == "report"));
}

#[test]
fn headers_reach_compass_and_nothing_else() {
    let (_source, project, compass) = scripted([asset("a", json!([]))]);
    let (project, elsewhere) = (
        project.with_env("TOKEN", TOKEN).with_env("HOST", &compass.url()),
        Compass::start(),
    );
    let headers = json!({"Authorization": "Bearer ${TOKEN}"});
    project.set(
        "sinks",
        json!([{"name": "compass", "config": {"host": "${HOST}/", "headers": headers}}]),
    );
    project.set(
        "state",
        format!("{}?Authorization=Bearer%20{TOKEN}", compass.store()),
    );
    project.tidemark(&["check", RECIPE]).success();
    project.run(&[]).success();
    let bearer = format!("Bearer {TOKEN}");
    assert!(
        compass
            .requests("")
            .iter()
            .all(|request| request.header("authorization") == Some(&bearer))
    );

    for action in ["GET /v1", "UpsertEntity"] {
        for (fault, words) in [
            (Fault::Status(403), "not now"),
            (Fault::Redirect(elsewhere.url()), "Redirects"),
        ] {
            compass.inject(action, .., fault);
            let ended = project.run(&[]).exits(2, words);
            assert!(!ended.to_string().contains(TOKEN), "{ended}");
            compass.heal();
        }
    }
    assert!(elsewhere.requests("").is_empty());
}

#[test]
fn a_login_in_the_host_is_sent_as_basic_authorization() {
    let (_source, project, compass) = scripted([]);
    let host = compass.url().replace("://", "://ann:p%40ss@");
    project.set("sinks", json!([{"name": "compass", "config": {"host": host}}]));
    project.run(&[]).success();
    assert_eq!(
        compass.requests("")[0].header("authorization"),
        Some("Basic YW5uOnBAc3M=")
    );
}

#[test]
fn check_finds_bad_settings_and_writes_nothing() {
    let (_source, project, compass) = scripted([]);
    project.tidemark(&["check", RECIPE]).success();
    assert_eq!(compass.requests("").len(), compass.requests("Get").len());
    for (config, words) in [
        (
            json!({"host": compass.url().replace("http", "ftp")}),
            "not a web address",
        ),
        (
            json!({"host": compass.url().replace("http", "https"), "headers": {"a b": "c"}}),
            "header",
        ),
        (json!({"host": format!("{}/wrong", compass.url())}), "404"),
        (
            json!({"host": compass.url(), "max_concurency": 2}),
            "Did you mean `max_concurrency`?",
        ),
    ] {
        project.set("sinks", json!([{"name": "compass", "config": config}]));
        project.tidemark(&["check", RECIPE]).exits(2, words);
    }
}

#[test]
fn the_store_survives_lost_replies_and_notices_a_failed_deletion() {
    let (source, project, compass) = scripted([]);
    project.set("state", compass.store());
    // The first claim, and the write that follows its repetition.
    compass.inject("POST /v1/documents", 0..1, Fault::LostReply);
    compass.inject("POST /v1/documents", 2..3, Fault::LostReply);
    project.run(&[]).success();
    compass.heal();
    project.run(&[]).success();
    assert_eq!(source.last_read().position("_assets"), json!({"id": 1}));
    assert_eq!(compass.documents(|all| all.len()), 1);

    compass.inject("DELETE", 0..1, Fault::Status(404));
    project.tidemark(&["state", "delete", RECIPE]).success();
    assert_eq!(compass.documents(|all| all.len()), 0);
}

#[test]
fn the_store_waits_out_the_claim_of_a_killed_writer() {
    let (_source, project, compass) = scripted([]);
    project.set("state", compass.store());
    compass.inject("POST /v1/documents", 0..1, Fault::Hang);
    let run = project.spawn(&["run", RECIPE]);
    wait_until("there is a claim", || compass.documents(|all| all.len()) == 1);
    run.kill();
    let start = Instant::now();
    project.run(&[]).success();
    assert!(start.elapsed() >= Duration::from_secs(15));
    assert_eq!(compass.documents(|all| all.len()), 1);
}

#[test]
fn the_store_lists_more_than_a_page_and_keeps_namespaces_apart() {
    let (source, project, compass) = scripted([]);
    project.set("state", compass.store());
    project.run(&[]).success();
    compass.documents(|all| {
        let original = all[0].to_string();
        all.extend((0..60).map(|copy| {
            original
                .replace("shop", &format!("shop{copy}"))
                .parse::<Value>()
                .unwrap()
        }));
    });
    assert_eq!(
        project
            .tidemark(&["state", "list", RECIPE, "--json"])
            .success()
            .json()
            .as_array()
            .unwrap()
            .len(),
        61
    );
    project.run(&[]).success();
    assert_eq!(source.last_read().position("_assets"), json!({"id": 1}));

    project.set("state", format!("{}?X-Namespace=staging", compass.store()));
    project.run(&[]).success();
    assert_eq!(source.last_read().position("_assets"), Value::Null);
}
