//! Validates the connectors with Airbyte's own Python packages, through the scripts in `python/validators`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use integration_tests::servers::postgres::Database;
use integration_tests::{Connector, Stream, binary};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::image::{self, Shop, stdout_of};

/// A working folder for the validators' input files, and for what they keep between runs.
pub(crate) struct Validators(TempDir);

impl Validators {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Validates the output of all four commands, and of a second read from the first one's state.
    /// Returns the number of messages of each type.
    pub(crate) fn validate_commands(&self, connector: &Connector, streams: &[Stream]) -> Value {
        let first = connector.read(streams, None);
        let second = connector.read(streams, Some(&first.state()));
        let [check, discover] = ["check", "discover"].map(|command| connector.run_with_config(&[command]));
        let outputs = [connector.run(&["spec"], &[]), check, discover, first, second];
        json_output(&mut self.validator(&outputs.map(|output| output.stdout).concat()))
    }

    /// Syncs one stream with PyAirbyte, from the state of the previous call. Returns the number of
    /// records `received`, and the `rows` that the destination then holds.
    pub(crate) fn pyairbyte(
        &self,
        connector: &str,
        config: &Value,
        stream: &str,
        cursor: Option<&str>,
    ) -> Value {
        self.write("config.json", &config.to_string());
        let cursor = cursor.map(|field| format!("--cursor={field}"));
        json_output(
            self.script("pyairbyte_sync.py")
                .arg(binary(connector))
                .arg(stream)
                .args(cursor),
        )
    }

    /// Requires an image to pass the CDK's tests on a Docker network, with a config that works there
    /// and one that `check` refuses.
    pub(crate) fn cdk_image_tests(&self, image: &str, network: &str, config: &Value, invalid: &Value) {
        self.write("config.json", &config.to_string());
        self.write("invalid_config.json", &invalid.to_string());
        let passed = json_output(self.script("cdk_image_tests.py").args([image, network]));
        let expected = [
            ("spec", 1),
            ("check", 2),
            ("config_matches_spec", 1),
            ("discover", 1),
            ("read", 1),
        ];
        for (test, times) in expected {
            let test = format!("test_docker_image_build_and_{test}");
            let names = passed
                .as_array()
                .unwrap()
                .iter()
                .map(|name| name.as_str().unwrap());
            assert_eq!(
                names.filter(|name| name.starts_with(&test)).count(),
                times,
                "{test} in {passed}"
            );
        }
    }

    /// A command that checks a manifest against Kubernetes' schema, and prints the objects as a JSON list.
    pub(crate) fn manifest_validator(&self, manifest: &str) -> Command {
        self.write("manifest.yaml", manifest);
        let mut command = self.script("validate_manifests.py");
        command.arg("manifest.yaml");
        command
    }

    fn validator(&self, output: &str) -> Command {
        self.write("output.jsonl", output);
        let mut command = self.script("validate_messages.py");
        command.stdin(File::open(self.0.path().join("output.jsonl")).unwrap());
        command
    }

    fn write(&self, name: &str, content: &str) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    fn script(&self, name: &str) -> Command {
        let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
        let python = tests.join("../target/python/bin/python");
        assert!(
            python.exists(),
            "the validators are not installed: run `make setup`"
        );
        let mut command = Command::new(python);
        command
            .arg(tests.join("python/validators").join(name))
            .current_dir(&self.0);
        command
    }
}

/// Runs a validator, which must succeed, and parses what it prints.
#[track_caller]
fn json_output(validator: &mut Command) -> Value {
    let printed = stdout_of(validator);
    serde_json::from_str(&printed).expect(&printed)
}

const ORDERS: &str = "
    CREATE TABLE orders (id integer PRIMARY KEY, status text, updated_at timestamptz NOT NULL);
    INSERT INTO orders
    SELECT n, 'new', timestamptz '2024-01-01' + n * interval '1 hour' FROM generate_series(1, 100) n;";

#[test]
fn the_validator_refuses_faulty_messages() {
    let schema = json!({"properties": {"id": {"type": "integer"}}});
    let stream = json!({"name": "t", "json_schema": schema, "supported_sync_modes": ["full_refresh"]});
    let catalog = json!({"type": "CATALOG", "catalog": {"streams": [stream]}});
    let record = |record| json!({"type": "RECORD", "record": record});
    for (message, complaint) in [
        (json!({"type": "STATE"}), "without its payload"),
        (record(json!({"stream": "t", "data": {"id": 1}})), "emitted_at"),
        (
            record(json!({"stream": "t", "data": {"id": 1}, "emitted_at": 1, "mtea": {}})),
            "no field",
        ),
        (
            record(json!({"stream": "t", "data": {"id": "1"}, "emitted_at": 1})),
            "not of type 'integer'",
        ),
    ] {
        let output = Validators::new()
            .validator(&format!("{catalog}\n{message}\n"))
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && stderr.contains(complaint),
            "{message}: {stderr}"
        );
    }
}

#[test]
fn postgres_messages_match_the_protocol_models() {
    let database = Database::new(&format!(
        r#"{ORDERS}
        CREATE TABLE kinds (a bigint, b numeric, c float8, d boolean, e date, f time, g timestamp, h bytea,
                            i jsonb, j integer[], k uuid, l interval, m text[]);
        INSERT INTO kinds VALUES (1, 1.5, 'NaN', true, '2024-03-05', '10:20', '2024-03-05 10:20', '\x00ff',
                                  '{{"a": [1]}}', '{{1,NULL}}', gen_random_uuid(), '1 day', '{{x}}');
        INSERT INTO kinds DEFAULT VALUES;"#
    ));
    let connector = database.connector();
    let catalog = connector.discover();
    // A stream whose table is gone adds the messages of a failure.
    let mut gone = catalog.full_refresh("public.kinds");
    gone.0["stream"]["name"] = "gone".into();
    let streams = [
        catalog.incremental("public.orders", "updated_at"),
        catalog.full_refresh("public.kinds"),
        gone,
    ];

    let counts = Validators::new().validate_commands(&connector, &streams);
    assert_eq!(counts["RECORD"], 100 + 2 + 2, "{counts}");
    for kind in ["SPEC", "CONNECTION_STATUS", "CATALOG", "STATE", "TRACE"] {
        assert!(counts.get(kind).is_some(), "no {kind} in {counts}");
    }
}

#[test]
fn postgres_failures_match_the_protocol_models() {
    let database = Database::new(ORDERS);
    let refused = database.connector().with("password", "mistaken");
    let outputs = ["check", "discover"].map(|command| refused.run_with_config(&[command]).stdout);
    let counts = json_output(&mut Validators::new().validator(&outputs.concat()));
    assert!(
        counts["CONNECTION_STATUS"] == 1 && counts.get("TRACE").is_some(),
        "{counts}"
    );
}

#[test]
fn pyairbyte_gets_only_the_changes_from_postgres_in_a_second_sync() {
    let database = Database::new(ORDERS);
    let validators = Validators::new();
    let sync = || {
        validators.pyairbyte(
            "source-postgres",
            &database.config(),
            "orders",
            Some("updated_at"),
        )
    };
    assert_eq!(sync()["received"], 100);

    database.execute(
        "UPDATE orders SET status = 'paid', updated_at = '2024-06-01' WHERE id = 7;
         INSERT INTO orders VALUES (101, 'paid', '2024-06-02')",
    );
    let second = sync();
    assert_eq!(second["received"], 2);
    let rows = second["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 101);
    assert_eq!(rows.iter().filter(|row| row["status"] == "paid").count(), 2);
}

#[test]
fn pyairbyte_sees_a_deletion_with_no_cursor_named() {
    let database = Database::new(ORDERS);
    let validators = Validators::new();
    let sync = || validators.pyairbyte("source-postgres", &database.config(), "orders", None);
    assert_eq!(sync()["received"], 100);

    database.execute("DELETE FROM orders WHERE id = 7; UPDATE orders SET status = 'paid' WHERE id = 8");
    let second = sync();
    assert_eq!(second["received"], 2);
    let ids_where = |is_wanted: fn(&Value) -> bool| -> Vec<_> {
        let rows = second["rows"].as_array().unwrap().iter();
        rows.filter(|row| is_wanted(row))
            .map(|row| row["id"].clone())
            .collect()
    };
    assert_eq!(ids_where(|row| !row["_ab_cdc_deleted_at"].is_null()), [7]);
    assert_eq!(ids_where(|row| row["status"] == "paid"), [8]);
}

#[test]
fn the_postgres_image_passes_the_cdk_tests() {
    let Some(image) = image::build("source-postgres") else {
        return;
    };
    let shop = Shop::start();
    let mut invalid = shop.config.clone();
    invalid["password"] = "mistaken-secret".into();
    Validators::new().cdk_image_tests(&image, &shop.network, &shop.config, &invalid);
}
