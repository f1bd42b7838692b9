//! What each of the runner's stores holds, copied out of one store and into an empty one without the runner.

use std::process::Command;

use integration_tests::fakes::compass::Compass;
use integration_tests::fakes::source::Script;
use integration_tests::harness::runner::{Project, RECIPE};
use integration_tests::{servers::postgres, servers::redis, servers::s3, unique_name};
use serde_json::{Value, json};

use super::fixtures;
use crate::image::stdout_of;

/// An empty store.
struct Store {
    location: String,
    dump: Box<dyn Fn() -> Value>,
    load: Box<dyn Fn(&Value)>,
}

/// A fixture is of a run that sent the ids 1 to 3, and then ended or failed.
fn test(name: &str, new_store: impl Fn() -> Store) {
    let project_with = |store: &Store, script: Script| {
        let (project, source) = Project::fake(&["orders"]);
        project.set("state", store.location.as_str());
        source.on_read(script);
        (project, source)
    };
    let batch = Script::default().batch("orders", 1..=3);
    let failure = batch.clone().fail("transient_error", "The source went away.");
    for (moment, script, code) in [("finished", batch, 0), ("checkpoint", failure, 75)] {
        let save = || {
            let store = new_store();
            let (project, _source) = project_with(&store, script);
            project.run(&[]).exits(code, "");
            (store.dump)()
        };
        for fixture in fixtures(&format!("store-{name}.{moment}"), save) {
            let store = new_store();
            (store.load)(&fixture);
            let (project, source) = project_with(&store, Script::default().batch("orders", 4..=5));
            let shown = project.checkpoint();
            assert!(
                shown["records"] == 3 && shown["last_success"].is_string() == (code == 0),
                "{shown}"
            );
            project.run(&[]).success();
            assert_eq!(source.last_read().position("orders"), json!({"id": 3}));
            assert_eq!(
                project.checkpoint()["state"][0]["stream"]["stream_state"],
                json!({"id": 5})
            );
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn in_files() {
    test("files", || {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("recipe.shop.json");
        Store {
            location: folder.path().display().to_string(),
            dump: Box::new(move || std::fs::read_to_string(&path).unwrap().into()),
            load: Box::new(move |file| {
                std::fs::write(folder.path().join("recipe.shop.json"), text(file)).unwrap()
            }),
        }
    });
}

#[test]
fn in_postgres() {
    test("postgres", postgres_store);
}

/// A killed run leaves its lock behind. The lock is older than ten minutes, so a run that can read it does not wait.
#[test]
fn the_lock_of_a_killed_run_is_taken_over() {
    let killed = || {
        let (store, (project, source)) = (postgres_store(), Project::fake(&["orders"]));
        project.set("state", store.location.as_str());
        source.on_read(Script::default().pause("locked"));
        let run = project.spawn(&["run", RECIPE]);
        source.await_pause("locked");
        run.kill();
        let year = chrono::Utc::now().format("%Y-").to_string();
        serde_json::from_str(&(store.dump)().to_string().replace(&year, "2020-")).unwrap()
    };
    for fixture in fixtures("store-postgres.locked", killed) {
        let (store, (project, source)) = (postgres_store(), Project::fake(&["orders"]));
        (store.load)(&fixture);
        project.set("state", store.location.as_str());
        source.on_read(Script::default().batch("orders", 1..=3));
        let ended = project.run(&[]).exits(0, "takes it over");
        assert!(!ended.stderr.contains("Waiting"), "{ended}");
    }
}

fn postgres_store() -> Store {
    let db = postgres::Server::shared().database();
    let (session, port) = (db.session(), db.server().port().host);
    let account = format!("{}:{}", postgres::SUPERUSER, postgres::PASSWORD);
    Store {
        location: format!("postgres://{account}@127.0.0.1:{port}/{}", db.name()),
        dump: Box::new(move || session.value("SELECT json_agg(s)::text FROM tidemark_state s")),
        load: Box::new(move |rows| {
            db.execute(&format!(
                    "CREATE TABLE tidemark_state (key text PRIMARY KEY, value text NOT NULL, version text NOT NULL);
                     INSERT INTO tidemark_state SELECT * FROM json_populate_recordset(NULL::tidemark_state, $${rows}$$)"
                ));
        }),
    }
}

#[test]
fn in_redis() {
    test("redis", || {
        let (server, prefix) = (redis::Server::shared(), unique_name("compatibility"));
        let (key, password) = (
            format!("{prefix}:recipe.shop"),
            redis::PASSWORD.replace('/', "%2F"),
        );
        let get = format!("--json HGETALL {key}");
        Store {
            location: format!("redis://:{password}@127.0.0.1:{}?prefix={prefix}", server.port()),
            dump: Box::new(move || server.cli(&get).parse().unwrap()),
            load: Box::new(move |hash| {
                for (field, value) in hash.as_object().unwrap() {
                    server.cli(&format!("HSET {key} {field} '{}'", text(value)));
                }
            }),
        }
    });
}

#[test]
fn in_s3() {
    let Some(server) = s3::Server::shared() else {
        return;
    };
    test("s3", || {
        let (prefix, endpoint) = (
            unique_name("compatibility"),
            format!("http://127.0.0.1:{}", server.port()),
        );
        let (bucket, user, secret) = (s3::BUCKET, s3::ACCESS_KEY, s3::SECRET_KEY);
        let object = format!("{prefix}/recipe.shop.jsonl");
        let get = format!(
            "-sf --noproxy * --aws-sigv4 aws:amz:us-east-1:s3 -u {user}:{secret} \
             -H x-amz-content-sha256:UNSIGNED-PAYLOAD {endpoint}/{bucket}/{object}"
        );
        Store {
            location: format!(
                "s3://{bucket}/{prefix}?endpoint={endpoint}&access_key_id={user}&secret_access_key={secret}"
            ),
            dump: Box::new(move || stdout_of(Command::new("curl").args(get.split(' '))).into()),
            load: Box::new(move |content| server.put(&object, text(content))),
        }
    });
}

#[test]
fn in_compass() {
    test("compass", || {
        let compass = std::rc::Rc::new(Compass::start());
        let same = compass.clone();
        Store {
            location: compass.store(),
            dump: Box::new(move || same.documents(|all| json!(all))),
            load: Box::new(move |saved| compass.documents(|all| all.clone_from(saved.as_array().unwrap()))),
        }
    });
}
