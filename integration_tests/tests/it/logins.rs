//! IAM logins to RDS and MSK, and OAUTHBEARER, against stand-ins that check each token.

use std::sync::LazyLock;
use std::thread::sleep;
use std::time::Duration;

use integration_tests::Connector;
use integration_tests::fakes::aws::{self, KEY_ID, REGION, ROLE, Rds, Sts};
use integration_tests::fakes::identity_provider::{CLIENT_ID, CLIENT_SECRET, IdentityProvider};
use integration_tests::fakes::kafka_relay::Quirk;
use integration_tests::harness::certificates::pem;
use integration_tests::harness::runner::Project;
use integration_tests::servers::kafka::{Broker, Event, Listener, Topic, require_kafka};
use integration_tests::servers::mysql::{self, Flavour, on_both};
use integration_tests::servers::postgres::{self, Database};
use serde_json::{Value, json};

on_both!(mysql_and_its_binlog_log_in_with_iam);

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)";

static TRUSTING: LazyLock<postgres::Server> =
    LazyLock::new(|| postgres::Server::builder().hba("host all all all trust").start());

static TAKES_TOKENS: LazyLock<Broker> = LazyLock::new(|| {
    let module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule";
    let jaas = format!("{module} required unsecuredLoginStringClaim_sub=\"broker\";");
    Broker::builder()
        .setting(
            "listener.name.sasl_plaintext.sasl.enabled.mechanisms",
            "OAUTHBEARER",
        )
        .setting("listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config", &jaas)
        .setting("connections.max.reauth.ms", "60000")
        .start()
});

/// The config, for a login through `rds` with these keys.
fn through(rds: &Rds, config: &Value, mut iam: Value) -> Value {
    iam["method"] = "aws_iam".into();
    let mut config = config.clone();
    config["host"] = "localhost".into();
    config["port"] = rds.port.into();
    config["password"] = Value::Null;
    config["authentication"] = iam;
    config
}

fn with(mut keys: Value, name: &str, value: impl Into<Value>) -> Value {
    keys[name] = value.into();
    keys
}

fn postgres_behind_rds(setup: &str) -> (Database, Rds) {
    let database = TRUSTING.database();
    database.execute(setup);
    (database, Rds::before_postgres(TRUSTING.port().host))
}

#[test]
fn postgres_its_log_and_the_sink_log_in_with_iam() {
    let (source, rds) = postgres_behind_rds(TABLE);
    source.publish("FOR ALL TABLES");
    let mut config = through(&rds, source.cdc_connector().config(), aws::key());
    config["ssl_mode"] = json!({"mode": "verify-full", "ca_certificate": pem("ca.crt")});
    let warehouse = TRUSTING.database();
    let project = Project::new(json!({"name": "postgres", "config": config}));
    project.set(
        "sinks",
        json!([{"name": "postgres", "config": through(&rds, &warehouse.loader_config(), aws::key())}]),
    );

    project.run(&[]).success();
    source.execute("DELETE FROM t WHERE id = 1");
    project.run(&[]).success();
    assert_eq!(warehouse.column::<i32>("TABLE t"), [2]);
}

fn mysql_and_its_binlog_log_in_with_iam(flavour: Flavour) {
    let source = mysql::Database::with_binlog(flavour, TABLE);
    let user = integration_tests::unique_name("iam");
    source.execute(&format!(
        "CREATE USER {user}; GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
    ));
    let rds = Rds::before_mysql(source.server().port().host);
    let connector = source.cdc_connector().with("username", user);
    let project =
        Project::new(json!({"name": "mysql", "config": through(&rds, connector.config(), aws::key())}));

    project.run(&[]).success();
    source.execute("INSERT INTO t VALUES (3)");
    project.run(&[]).success();
    assert_eq!(project.ids(&source.stream("t")), [1, 2, 3]);

    let wrong = through(&rds, connector.config(), with(aws::key(), "region", "us-east-1"));
    assert!(
        Connector::new("source-mysql", wrong)
            .check()
            .unwrap_err()
            .contains("rds-db:connect")
    );
}

#[test]
fn a_refused_or_unsafe_iam_login_names_its_cause_and_no_secret() {
    let (source, rds) = postgres_behind_rds(TABLE);
    let sts = Sts::start();
    let login = |iam| through(&rds, &source.config(), iam);
    for (config, words) in [
        (
            login(with(aws::key(), "secret_access_key", "mistaken-secret")),
            "rds_iam",
        ),
        (login(with(aws::key(), "region", Value::Null)), "Set `region`"),
        (
            with(login(aws::key()), "ssl_mode", json!({"mode": "disable"})),
            "needs TLS",
        ),
        (
            login(with(
                with(aws::key(), "role_arn", "another"),
                "sts_endpoint",
                sts.url(),
            )),
            "AccessDenied",
        ),
        // The environment has a right key, which the config does not ask for.
        (login(json!({"region": REGION})), "use_ambient_credentials"),
    ] {
        let connector = Connector::new("source-postgres", config)
            .with_env("AWS_ACCESS_KEY_ID", KEY_ID)
            .with_env("AWS_SECRET_ACCESS_KEY", &aws::secret_of(KEY_ID));
        let output = connector.run_with_config(&["discover"]);
        output.assert_error("config_error", &[words]);
        assert!(
            ["mistaken-secret", "secret/of", "X-Amz"]
                .iter()
                .all(|secret| !output.stdout.contains(secret))
        );
    }
}

#[test]
fn a_run_that_outlasts_its_temporary_key_logs_in_again() {
    let (source, rds) = postgres_behind_rds(
        "CREATE TABLE t (id int PRIMARY KEY, pad text); INSERT INTO t SELECT n, repeat('x', 500) FROM generate_series(1, 150000) n",
    );
    for is_ambient in [false, true] {
        let sts = Sts::start();
        let iam = if is_ambient {
            json!({"region": REGION, "use_ambient_credentials": true})
        } else {
            with(with(aws::key(), "role_arn", ROLE), "sts_endpoint", sts.url())
        };
        let token_file = tempfile::NamedTempFile::new().unwrap();
        let connector = Connector::new("source-postgres", through(&rds, &source.config(), iam))
            .with_env(
                "AWS_CONTAINER_CREDENTIALS_FULL_URI",
                &format!("{}/container", sts.url()),
            )
            .with_env(
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
                token_file.path().to_str().unwrap(),
            )
            .with_env("AWS_METADATA_ENDPOINT", &sts.url());
        let mut running = connector.spawn_read(&[connector.discover().full_refresh("public.t")], None);
        running.read_records(1);
        sleep(Duration::from_secs(4));
        let issued = sts.issued_keys();
        source.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'tidemark%'");

        assert_eq!(running.finish().success().records().count(), 150_000);
        assert!(sts.issued_keys() > issued);
    }
}

fn kafka_connector(topic: &Topic, address: &str, mut protocol: Value) -> Connector {
    protocol["security_protocol"] = "SASL_PLAINTEXT".into();
    topic
        .connector()
        .with("bootstrap_servers", address)
        .with("protocol", protocol)
}

#[test]
fn oauthbearer_takes_airbytes_keys_and_renews_its_token() {
    require_kafka!();
    let topic = TAKES_TOKENS.topic(1, &[]);
    topic.produce((0..60_000).map(|n| Event::json(&json!({"n": n, "pad": "x".repeat(1000)}))));
    let provider = IdentityProvider::start();
    let connector = |secret: &str| {
        let jaas = format!(
            r#"org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required clientId="{CLIENT_ID}"
               clientSecret="{secret}" scope="kafka read" extension_logicalCluster="lkc-1";"#
        );
        let keys = json!({"sasl_mechanism": "OAUTHBEARER", "sasl_jaas_config": jaas, "oauthbearer_token_endpoint_url": provider.url()});
        kafka_connector(&topic, &TAKES_TOKENS.address(Listener::SaslPlaintext), keys)
    };
    let right = connector(CLIENT_SECRET);
    let mut running = right.spawn_read(&[right.discover().full_refresh(topic.name())], None);
    running.read_records(1);
    // The broker ends a session when its token expires.
    sleep(Duration::from_secs(7));
    let output = running.finish().success();
    assert_eq!(output.records().count(), 60_000);
    assert!(provider.issued_tokens() >= 4);

    let output = connector("mistaken-secret").run_with_config(&["discover"]);
    output.assert_error("config_error", &["invalid_client"]);
    assert!(!output.stdout.contains("mistaken-secret"));
}

#[test]
fn msk_iam_takes_airbytes_keys_or_a_key_of_its_own() {
    require_kafka!();
    let topic = TAKES_TOKENS.topic(1, &[]);
    topic.produce((0..3).map(|n| Event::json(&json!(n))));
    let (address, sts) = (Quirk::MskIam.relay(&TAKES_TOKENS), Sts::start());
    let connector = |keys| kafka_connector(&topic, &address, with(keys, "sasl_mechanism", "AWS_MSK_IAM"));
    let module = "software.amazon.msk.auth.iam.IAMLoginModule required";
    let place = json!({"region": REGION, "sts_endpoint": sts.url()});
    for keys in [
        json!({"aws_iam": aws::key()}),
        json!({"sasl_jaas_config": format!("{module};"), "aws_iam": place}),
        json!({"sasl_jaas_config": format!("{module} awsRoleArn=\"{ROLE}\";"), "aws_iam": place}),
    ] {
        let connector = connector(keys)
            .with_env("AWS_ACCESS_KEY_ID", KEY_ID)
            .with_env("AWS_SECRET_ACCESS_KEY", &aws::secret_of(KEY_ID));
        assert_eq!(connector.read_all(topic.name()).records().count(), 3);
    }
    assert!(sts.issued_keys() > 0);

    let wrong = connector(json!({"aws_iam": with(aws::key(), "secret_access_key", "mistaken-secret")}));
    let output = wrong.run_with_config(&["discover"]);
    output.assert_error("config_error", &[]);
    assert!(!output.stdout.contains("mistaken-secret"));
}
