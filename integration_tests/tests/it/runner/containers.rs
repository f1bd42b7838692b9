//! The runner's image, and the Kubernetes manifests' own commands run as containers.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::LazyLock;

use integration_tests::harness::runner::{Ended, Project, RECIPE, Spawned};
use integration_tests::servers::postgres::{Database, PASSWORD, SUPERUSER};
use serde_json::{Value, json};

use crate::image::{self, Shop, stdout_of};
use crate::validators::Validators;

const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/kubernetes");

/// The objects of every manifest, once Kubernetes' schema has accepted them.
static OBJECTS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let files = fs::read_dir(MANIFESTS)
        .unwrap()
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let all = files.collect::<Vec<_>>().join("---\n");
    serde_json::from_str(&stdout_of(&mut Validators::new().manifest_validator(&all))).unwrap()
});

#[track_caller]
fn object(kind: &str, name: &str) -> &'static Value {
    OBJECTS
        .iter()
        .find(|found| found["kind"] == kind && found["metadata"]["name"] == name)
        .expect(name)
}

/// The specs of the scheduled Job, the backfill and its last step.
fn jobs() -> [&'static Value; 3] {
    [
        &object("CronJob", "tidemark")["spec"]["jobTemplate"]["spec"],
        &object("Job", "tidemark-backfill")["spec"],
        &object("Job", "tidemark-backfill-finish")["spec"],
    ]
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Plays the part of a cluster: a network with a Postgres, the Secret, and a folder for each volume.
struct Cluster {
    image: String,
    secret: Value,
    volumes: Project,
    _store: Database,
    shop: Shop,
}

impl Cluster {
    fn start() -> Option<Self> {
        let (image, shop, volumes) = (image::build("tidemark")?, Shop::start(), Project::default());
        let (config, store) = (&shop.config, shop.database.server().database());
        let secret = json!({
            "PGHOST": config["host"], "PGDATABASE": config["database"],
            "PGUSER": config["username"], "PGPASSWORD": config["password"],
            "STATE_URL": format!("postgres://{SUPERUSER}:{PASSWORD}@{}/{}", text(&config["host"]), store.name()),
        });
        fs::create_dir(volumes.path("out")).unwrap();
        fs::set_permissions(volumes.path("out"), Permissions::from_mode(0o777)).unwrap();
        Some(Self {
            image,
            secret,
            volumes,
            _store: store,
            shop,
        })
    }

    fn docker_run(&self) -> Command {
        let mut command = Command::new("docker");
        command.args(["run", "--rm", "--network", &self.shop.network]);
        command
    }

    /// The folder that stands for a pod's volume.
    fn mount(&self, volume: &Value) -> String {
        let folder = if let Some(name) = volume["configMap"]["name"].as_str() {
            let folder = integration_tests::unique_name(name);
            for (file, content) in object("ConfigMap", name)["data"].as_object().unwrap() {
                self.volumes.write(&format!("{folder}/{file}"), text(content));
            }
            folder
        } else {
            object(
                "PersistentVolumeClaim",
                text(&volume["persistentVolumeClaim"]["claimName"]),
            );
            "out".to_owned()
        };
        self.volumes.path(&folder).display().to_string()
    }

    /// Starts one pod of a Job.
    fn spawn(&self, job: &Value, index: u64) -> Spawned {
        let pod = &job["template"]["spec"];
        let (container, user) = (&pod["containers"][0], &pod["securityContext"]);
        let mut command = self.docker_run();
        command.args([
            "--read-only",
            "--cap-drop=ALL",
            "--security-opt=no-new-privileges",
        ]);
        command.arg(format!("--user={}:{}", user["runAsUser"], user["runAsGroup"]));
        for (name, value) in self.secret.as_object().unwrap() {
            command.args(["--env", name]).env(name, text(value));
        }
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&pod["volumes"])
                .find(|volume| volume["name"] == mount["name"])
                .unwrap();
            let mode = if mount["readOnly"] == true { "ro" } else { "rw" };
            command.arg(format!(
                "--volume={}:{}:{mode}",
                self.mount(volume),
                text(&mount["mountPath"])
            ));
        }
        let expand = |word| text(word).replace("$(JOB_COMPLETION_INDEX)", &index.to_string());
        Spawned::start(
            command
                .arg(text(&container["image"]))
                .args(items(&container["args"]).map(expand)),
        )
    }

    fn run(&self, job: &Value) -> Ended {
        self.spawn(job, 0).wait()
    }

    fn ids(&self) -> Vec<i64> {
        self.volumes.ids("public.orders")
    }
}

#[test]
fn the_manifests_match_the_schema_and_do_not_retry_a_config_error() {
    for job in jobs() {
        let fatal = json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [2]}});
        assert_eq!(job["podFailurePolicy"]["rules"][0], fatal);
        let pod = &job["template"]["spec"];
        // The API server demands this beside a failure policy, though the schema does not.
        assert_eq!(pod["restartPolicy"], "Never");
        assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
        assert_eq!(
            pod["containers"][0]["image"],
            concat!("tidemark:", env!("CARGO_PKG_VERSION"))
        );
        assert_eq!(
            pod["containers"][0]["envFrom"],
            json!([{"secretRef": {"name": "tidemark"}}])
        );
    }
    assert_eq!(jobs()[1]["completionMode"], "Indexed");
}

#[test]
fn the_schema_check_refuses_a_misspelt_field() {
    let manifest = fs::read_to_string(format!("{MANIFESTS}/backfill.yaml")).unwrap();
    let misspelt = manifest.replace("onExitCodes", "onExitCode");
    Spawned::start(&mut Validators::new().manifest_validator(&misspelt))
        .wait()
        .exits(1, "'onExitCode' was unexpected");
}

#[test]
fn the_image_holds_every_connector_and_keeps_state_only_outside_itself() {
    let Some(cluster) = Cluster::start() else { return };
    for connector in image::connectors() {
        let spec = stdout_of(
            cluster
                .docker_run()
                .args(["--entrypoint", &connector, &cluster.image, "spec"]),
        );
        assert!(spec.contains("connectionSpecification"), "{spec}");
    }
    let run = |state: Value| {
        let recipe = json!({
            "source": {"name": "postgres", "config": cluster.shop.config},
            "streams": [{"name": "public.orders", "cursor": "updated_at"}],
            "state": state,
        });
        cluster
            .volumes
            .write(&format!("out/{RECIPE}"), &recipe.to_string());
        let volume = format!("--volume={}:/work", cluster.volumes.path("out").display());
        Spawned::start(cluster.docker_run().args([
            &volume,
            &cluster.image,
            "run",
            &format!("/work/{RECIPE}"),
        ]))
        .wait()
    };
    for inside in [
        json!(null),
        json!("/tmp/state"),
        json!("~/state"),
        json!("../airbyte/state"),
    ] {
        assert_eq!(run(inside).exits(2, "would vanish").stdout, "");
    }
    assert_eq!(
        [(); 2].map(|()| run(json!(".")).success().stdout.lines().count()),
        [3, 0]
    );
}

#[test]
fn each_pod_of_the_cronjob_goes_on_from_the_one_before() {
    let Some(mut cluster) = Cluster::start() else {
        return;
    };
    let [scheduled, ..] = jobs();
    cluster.run(scheduled).success();
    cluster
        .shop
        .database
        .execute("INSERT INTO orders VALUES (4, '2024-01-04'); COMMENT ON TABLE orders IS 'Sold'");
    cluster.run(scheduled).success();
    assert_eq!(cluster.ids(), [1, 2, 3, 4]);
    let changes = cluster
        .volumes
        .rows("_assets")
        .into_iter()
        .map(|asset| asset["_change_type"].clone());
    assert_eq!(changes.collect::<Vec<_>>(), ["created", "updated"]);

    cluster.secret["PGPASSWORD"] = "mistaken".into();
    cluster.run(scheduled).exits(2, "password");
}

#[test]
fn the_pods_of_the_indexed_job_share_one_backfill() {
    let Some(cluster) = Cluster::start() else { return };
    let [_, windows, finish] = jobs();
    let orders = &cluster.shop.database;
    orders.execute(
        "INSERT INTO orders SELECT n, date '2024-01-01' + n FROM generate_series(4, 200) n;
         CREATE INDEX ON orders (updated_at)",
    );
    let last = windows["completions"].as_u64().unwrap() - 1;
    let pods: Vec<_> = (0..last).map(|index| cluster.spawn(windows, index)).collect();
    for pod in pods {
        pod.wait().success();
    }
    cluster.run(finish).exits(75, &format!("not done yet: {last}."));

    // One row was already sent, and the other leaves the window that is still to be read.
    orders.execute("UPDATE orders SET updated_at = now() WHERE id IN (1, 170)");
    cluster.spawn(windows, last).wait().success();
    // As when the Job is applied again.
    cluster.spawn(windows, 0).wait().success();
    cluster.run(finish).success();

    let mut ids = cluster.ids();
    let mut moved = ids.split_off(ids.len() - 2);
    ids.sort_unstable();
    moved.sort_unstable();
    // Row 182 is that of July 1, where the period ends.
    assert_eq!(ids, (1..182).filter(|id| *id != 170).collect::<Vec<_>>());
    assert_eq!(moved, [1, 170]);
}
