//! The `postgres` sink takes the source's ways of connecting, and `init` writes them.

use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::servers::postgres::{Database, PASSWORD};
use serde_json::{Value, json};

use super::{THREE_ORDERS, lines};
use crate::postgres::certificates::{tls_server, trusting};
use crate::postgres::{pgbouncer, tunnel};

fn project_into(source: &Database, config: &Value) -> Project {
    let project = Project::new(json!({"name": "postgres", "config": source.config()}));
    project.set("sinks", json!([{"name": "postgres", "config": config}]));
    project
}

#[track_caller]
fn assert_loads(warehouse: &Database, config: &Value) {
    let source = Database::new(THREE_ORDERS);
    let project = project_into(&source, config);
    project.run(&[]).success();
    source.execute("DELETE FROM t WHERE id = 1; UPDATE t SET note = 'new'");
    project.run(&[]).success();
    assert_eq!(
        warehouse.rows("TABLE t ORDER BY id"),
        source.rows("TABLE t ORDER BY id")
    );
    project.tidemark(&["verify", RECIPE]).success();
}

#[test]
fn tls_is_verified_as_the_mode_asks() {
    let server = tls_server("server")
        .hba("hostssl all all all scram-sha-256")
        .start();
    for ssl_mode in [trusting("verify-full"), json!({"mode": "allow"})] {
        let warehouse = server.database();
        let mut config = warehouse.loader_config();
        config["host"] = "localhost".into();
        config["ssl_mode"] = ssl_mode;
        assert_loads(&warehouse, &config);
        config["ssl_mode"] = json!({"mode": "verify-full"});
        project_into(&Database::new(THREE_ORDERS), &config)
            .run(&[])
            .exits(2, "not signed by a trusted authority");
    }
}

#[test]
fn a_pooler_in_transaction_mode_works() {
    let (warehouse, connector) = pgbouncer::pooled("GRANT CREATE ON SCHEMA public TO reader");
    assert_loads(&warehouse, connector.config());
}

#[test]
fn an_ssh_tunnel_works() {
    if tunnel::lacks_docker() {
        return;
    }
    let warehouse = tunnel::database("");
    let mut config = warehouse.loader_config();
    config["port"] = warehouse.server().port().inside.into();
    config["tunnel_method"] = tunnel::by_key("id_ed25519");
    assert_loads(&warehouse, &config);
}

#[test]
fn init_tests_the_sink_and_writes_no_secret() {
    let (source, warehouse, project) = (Database::new(THREE_ORDERS), Database::new(""), Project::default());
    let project = project
        .with_env("SOURCE_PASSWORD", PASSWORD)
        .with_env("SINK_PASSWORD", PASSWORD);
    project.write("source.json", &source.config().to_string());
    let init = |file: &str, sink: &str, settings: &[String]| {
        let mut arguments = vec![
            "init",
            file,
            "--source",
            "postgres",
            "--config",
            "source.json",
            "--sink",
            sink,
        ];
        arguments.extend(settings.iter().flat_map(|setting| ["--sink-set", setting]));
        project.tidemark(&arguments)
    };
    let loader = warehouse.loader_config();
    let mut settings: Vec<_> = loader
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| format!("{key}={}", value.to_string().trim_matches('"')))
        .collect();
    init(RECIPE, "postgres", &settings).exits(0, "SINK_PASSWORD");
    assert!(!project.read(RECIPE).contains(PASSWORD));
    project.run(&[]).success();
    assert_eq!(warehouse.value::<i64>("SELECT count(*) FROM t"), 3);
    settings.push("jdbc_url_params=sslpassword=hidden".to_owned());
    init("keyed.yaml", "postgres", &settings).exits(0, "SINK_JDBC_URL_PARAMS");
    assert!(!project.read("keyed.yaml").contains("hidden"));
    settings.push("password=mistaken".to_owned());
    init("other.yaml", "postgres", &settings).exits(2, "Check username and password");

    init("lake.yaml", "parquet", &[]).success();
    project.tidemark(&["run", "lake.yaml"]).success();
    assert_eq!(
        lines(project.duckdb("SELECT sum(amount) FROM 'lake/public.t/*.parquet'")),
        ["3.30"]
    );
}
