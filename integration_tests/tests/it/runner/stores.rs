//! One suite that every state store passes, and then what is particular to each.

mod particular;
mod relay;
mod silence;
mod suite;

use integration_tests::fakes::compass::Compass;
use integration_tests::fakes::source::{FakeSource, Script};
use integration_tests::harness::runner::Project;
use integration_tests::servers::postgres::{self, Database};
use integration_tests::{servers::redis, servers::s3, unique_name};

/// An empty store of one test's own.
struct TestStore {
    /// A server's address in it is `127.0.0.1:PORT`.
    location: String,
    /// What a server checks, as `location` writes it.
    secret: &'static str,
    /// Replaces the stored text of the key `recipe.shop`, which exists.
    plant: Box<dyn Fn(&str)>,
}

impl TestStore {
    fn project(&self) -> (Project, FakeSource) {
        project_at(&self.location)
    }
}

/// Its source sends the ids 1 to 3.
fn project_at(location: &str) -> (Project, FakeSource) {
    let (project, source) = Project::fake(&["orders"]);
    project.set("state", location);
    source.on_read(Script::default().batch("orders", 1..=3));
    (project, source)
}

fn in_files() -> TestStore {
    let folder = tempfile::tempdir().unwrap();
    let location = folder.path().display().to_string();
    let plant = move |text: &str| std::fs::write(folder.path().join("recipe.shop.json"), text).unwrap();
    TestStore {
        location,
        secret: "",
        plant: Box::new(plant),
    }
}

fn postgres_url(user: &str, port: u16, db: &Database) -> String {
    format!(
        "postgres://{user}:{}@127.0.0.1:{port}/{}",
        postgres::PASSWORD,
        db.name()
    )
}

fn in_postgres() -> TestStore {
    let db = postgres::Server::shared().database();
    let location = postgres_url(postgres::SUPERUSER, db.server().port().host, &db);
    let plant = move |text: &str| db.execute(&format!("UPDATE tidemark_state SET value = '{text}'"));
    TestStore {
        location,
        secret: postgres::PASSWORD,
        plant: Box::new(plant),
    }
}

fn in_redis() -> TestStore {
    // Unless it is escaped, this prefix is a pattern that does not match itself.
    let (server, prefix, secret) = (redis::Server::shared(), unique_name("[test]"), "tide%2Fs3cret");
    let location = format!("redis://:{secret}@127.0.0.1:{}?prefix={prefix}", server.port());
    let plant = move |text: &str| drop(server.cli(&format!("HSET '{prefix}:recipe.shop' value '{text}'")));
    TestStore {
        location,
        secret,
        plant: Box::new(plant),
    }
}

/// With explicit credentials, so that the client never looks for an instance's.
fn s3_url(path: &str, port: u16) -> String {
    let account = format!(
        "access_key_id={}&secret_access_key={}",
        s3::ACCESS_KEY,
        s3::SECRET_KEY
    );
    format!("s3://{path}?endpoint=http://127.0.0.1:{port}&{account}")
}

fn in_s3() -> Option<TestStore> {
    let (server, prefix) = (s3::Server::shared()?, unique_name("tests/run"));
    let location = s3_url(&format!("{}/{prefix}", s3::BUCKET), server.port());
    let plant = move |text: &str| server.put(&format!("{prefix}/recipe.shop.jsonl"), text);
    Some(TestStore {
        location,
        secret: s3::SECRET_KEY,
        plant: Box::new(plant),
    })
}

fn in_compass() -> TestStore {
    let (compass, secret) = (Compass::start(), "tide+s3cret");
    compass.require_token(secret);
    let location = format!("{}?Authorization=Bearer%20{secret}", compass.store());
    let plant = move |text: &str| compass.documents(|all| all[0]["body"] = text.into());
    TestStore {
        location,
        secret,
        plant: Box::new(plant),
    }
}

/// A module of tests, each with a new [`TestStore`]. Only a server that has said NOT RUN gives none.
macro_rules! suite {
    (remote $store:ident: $place:expr $(, $extra:ident)*) => {
        suite!($store: $place,
            the_locks_of_a_killed_and_a_paused_run_expire_and_the_paused_one_overwrites_nothing,
            wrong_credentials_are_a_config_error_and_are_not_shown,
            a_server_that_does_not_answer_is_a_transient_error,
            a_write_whose_reply_is_lost_is_no_conflict
            $(, $extra)*
        );
    };
    ($store:ident: $place:expr, $($extra:ident),*) => {
        suite!(@tests $store: $place,
            a_run_resumes_where_the_last_one_ended,
            state_is_listed_shown_deleted_and_imported,
            odd_names_are_kept_apart,
            a_large_state_comes_back_whole,
            a_second_run_is_refused_while_the_first_lives,
            damaged_and_newer_checkpoints_are_refused
            $(, $extra)*
        );
    };
    (@tests $store:ident: $place:expr, $($test:ident),*) => {
        mod $store {
            use super::*;
            $(#[test]
            fn $test() {
                Option::<TestStore>::from($place).inspect(suite::$test);
            })*
        }
    };
}

suite!(on_files: in_files(),
    parallel_windows_are_all_recorded,
    a_paused_run_keeps_its_lock_and_a_killed_one_loses_it_at_once
);
suite!(remote on_postgres: in_postgres(), parallel_windows_are_all_recorded);
suite!(remote on_redis: in_redis(), parallel_windows_are_all_recorded);
suite!(remote on_s3: in_s3(), parallel_windows_are_all_recorded);
// With no compare-and-swap, Compass may forget one of two windows that end together.
suite!(remote on_compass: in_compass());
