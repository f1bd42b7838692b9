//! `columns`, `exclude_columns` and `hash_columns`, in every mode.

use std::process::Command;

use integration_tests::servers::mysql::{self, Flavour, on_both};
use integration_tests::servers::postgres::Database;
use ring::hmac;
use serde_json::{Value, json};

use super::{Copies, HASH_KEY, copies_by, lines};

on_both!(mysql_keeps_private_values_out_in_every_mode);

/// Every private value has this in it.
const MARK: &str = "s3cr3t";

const PEOPLE: &str = "
    CREATE TABLE t (email text PRIMARY KEY, ssn text, age int, updated_at timestamptz DEFAULT clock_timestamp());
    INSERT INTO t (email, ssn, age) SELECT 's3cr3t' || n || '@example.com', 's3cr3t-' || n, n FROM generate_series(1, 6000) n";

fn hash(text: &str) -> String {
    hex::encode(hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, HASH_KEY.as_bytes()),
        text.as_bytes(),
    ))
}

fn private_entry(more: Value) -> Value {
    let mut entry = json!({"name": "t", "hash_columns": ["email"], "exclude_columns": ["ssn"]});
    entry
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    json!([entry])
}

/// Runs, and requires that neither the log, the state nor the row index shows a private value.
#[track_caller]
fn run_privately(copies: &Copies) {
    let ended = copies.run(&[]).success();
    assert!(!ended.stderr.contains(MARK), "{}", ended.stderr);
    let found = Command::new("grep")
        .args(["-rl", MARK])
        .arg(copies.project.path("state"))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout), "");
}

/// The rows of `SELECT email, age`, as a right copy has them.
fn hashed(rows: Vec<Vec<Option<String>>>) -> Vec<String> {
    let line = |row: &Vec<Option<String>>| {
        format!("{}|{}", hash(row[0].as_ref().unwrap()), row[1].as_ref().unwrap())
    };
    rows.iter().map(line).collect()
}

const BY_AGE: &str = "SELECT email, age FROM t ORDER BY age";

#[test]
fn postgres_keeps_private_values_out_in_every_mode() {
    for (method, keys, sees_deletes) in [
        ("Compare", json!({}), true),
        ("Compare", json!({"mode": "full_refresh"}), true),
        ("Standard", json!({"cursor": "updated_at"}), false),
        ("Xmin", json!({}), false),
        ("CDC", json!({}), true),
    ] {
        let (source, copies) = copies_by(method, PEOPLE);
        copies.project.set("streams", private_entry(keys));
        run_privately(&copies);
        source.execute("UPDATE t SET age = -age, updated_at = now() WHERE age = 7; INSERT INTO t VALUES ('s3cr3t\"é', 's3cr3t', 0)");
        if sees_deletes {
            source.execute(
                "DELETE FROM t WHERE age IN (1, 4000); UPDATE t SET email = 's3cr3t-new' WHERE age = 9",
            );
        }
        run_privately(&copies);

        assert_eq!(
            lines(copies.rows(BY_AGE)),
            hashed(source.rows(BY_AGE)),
            "{method}"
        );
        assert!(copies.warehouse.try_rows("SELECT ssn FROM t").is_err());
        copies.assert_verified();
    }
}

fn mysql_keeps_private_values_out_in_every_mode(flavour: Flavour) {
    for mode in ["compare", "cursor", "cdc"] {
        let source = mysql::Database::with_binlog(
            flavour,
            &format!(
                "CREATE TABLE t (email varchar(40) PRIMARY KEY, ssn text, age int);
                 INSERT INTO t SELECT concat('s3cr3t', n), 's3cr3t', n FROM {}",
                mysql::series(5000)
            ),
        );
        let connector = if mode == "cdc" {
            source.cdc_connector()
        } else {
            source.connector()
        };
        let copies = Copies::of("mysql", connector.with("hash_key", HASH_KEY).config());
        let keys = if mode == "cursor" {
            json!({"cursor": "age"})
        } else {
            json!({})
        };
        copies.project.set("streams", private_entry(keys));
        run_privately(&copies);
        source.execute("UPDATE t SET age = 9000 WHERE age = 7");
        if mode != "cursor" {
            source.execute("DELETE FROM t WHERE age IN (1, 4000)");
        }
        run_privately(&copies);

        let stream = source.stream("t");
        assert_eq!(
            lines(copies.rows_of(&stream, &stream, BY_AGE)),
            hashed(source.rows(BY_AGE)),
            "{mode}"
        );
    }
}

#[test]
fn an_interrupted_read_resumes_by_a_hashed_key_that_no_checkpoint_shows() {
    let source = Database::new(&PEOPLE.replace("6000", "60000"));
    let connector = source
        .standard_connector()
        .with("hash_key", HASH_KEY)
        .with("streams", private_entry(json!({})));
    let streams = [connector.discover().incremental("public.t", "updated_at")];
    let mut running = connector.spawn_read(&streams, None);
    running.read_to_checkpoint(1000);
    let first = running.kill();
    let second = connector.read(&streams, Some(&first.state())).success();

    assert!(!first.stdout.contains(MARK) && !second.stdout.contains(MARK));
    let mut ages = [first.integers("age"), second.integers("age")].concat();
    assert!(second.records().count() < 60_000);
    ages.sort_unstable();
    ages.dedup();
    assert_eq!(ages.len(), 60_000);
}

#[test]
fn a_column_that_is_left_out_is_not_fetched() {
    let source = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, ssn text, age int); INSERT INTO t VALUES (1, 'x', 2)",
    );
    let role = source.role();
    source.execute(&format!("GRANT SELECT (id, age) ON t TO {role}"));
    let connector = source
        .connector()
        .with("username", role)
        .with("check_privileges", false);
    let connector = connector.with("streams", json!([{"name": "t", "columns": ["id", "a*"]}]));

    assert_eq!(
        connector.read_all("public.t").rows("public.t"),
        [json!({"id": 1, "age": 2})]
    );
}

#[test]
fn a_setting_that_would_have_no_effect_sends_nothing() {
    let (source, copies) = copies_by(
        "Compare",
        &format!("{PEOPLE}; CREATE TABLE other (id int PRIMARY KEY); CREATE TABLE child () INHERITS (t)"),
    );
    for (entry, words) in [
        (
            json!({"name": "t", "exclude_columns": ["snn"]}),
            "no such column. Did you mean `ssn`?",
        ),
        (
            json!({"name": "t", "excluded_columns": ["ssn"]}),
            "Did you mean `exclude_columns`?",
        ),
        (
            json!({"name": "tt", "exclude_columns": ["ssn"]}),
            "matches no table",
        ),
        (
            json!({"name": "child", "exclude_columns": ["ssn"]}),
            "the same rows",
        ),
        (json!({"name": "t*", "hash_columns": ["phone"]}), "no such column"),
        (
            json!({"name": "t", "hash_columns": ["updated_at"], "cursor": "updated_at"}),
            "could not stay private",
        ),
    ] {
        copies.project.set("streams", json!(["*", entry]));
        copies.run(&[]).exits(2, words);
        let rows = copies.warehouse.try_rows("SELECT FROM t");
        assert!(rows.is_err() || rows.unwrap().is_empty());
    }

    let streams = [source.connector().discover().full_refresh("public.t")];
    for (key, value) in [
        ("streams", json!([{"name": "t", "exclude_columns": ["snn"]}])),
        ("streams", json!([{"name": "T", "exclude_columns": ["ssn"]}])),
        ("streams", json!([{"name": "t", "exclude_column": ["ssn"]}])),
        ("streams", json!([{"name": "t", "hash_columns": ["ssn"]}])),
        ("exclude_columns", json!(["ssn"])),
        ("tables", json!([{"name": "t", "exclude_columns": ["ssn"]}])),
        ("streams", json!([{"name": "child", "exclude_columns": ["ssn"]}])),
    ] {
        let output = source.connector().with(key, value).read(&streams, None);
        output.assert_error("config_error", &[]);
        assert_eq!(output.records().count(), 0);
    }
}

#[test]
fn a_servers_error_quotes_no_private_value() {
    let (_source, copies) = copies_by("Compare", PEOPLE);
    for streams in [
        private_entry(json!({"filter": "ssn::int > 0"})),
        private_entry(json!({"filter": "ssn::regrole IS NULL"})),
        json!([private_entry(json!({}))[0], {"name": "q", "query": "SELECT ssn::int AS n FROM t"}]),
    ] {
        copies.project.set("streams", streams);
        let ended = copies.run(&[]).exits(2, "(SQLSTATE ");
        assert!(!ended.stderr.contains(MARK), "{}", ended.stderr);
    }
}

#[test]
fn new_settings_send_every_row_again() {
    let source = Database::new(&format!("{PEOPLE}; DELETE FROM t WHERE age > 3"));
    let plain = source.standard_connector().with("hash_key", HASH_KEY);
    let streams = [plain.discover().incremental("public.t", "updated_at")];
    let state = plain.read(&streams, None).success().state();

    let hashing = plain.with("streams", json!([{"name": "t", "hash_columns": ["ssn"]}]));
    let output = hashing.read(&streams, Some(&state)).success();
    assert_eq!(output.records().count(), 3);
    assert!(output.stdout.contains(&hash("s3cr3t-1")));

    let hashing_key = hashing.with("streams", private_entry(json!({})));
    hashing_key
        .read(&streams, Some(&state))
        .assert_error("config_error", &["key (email)"]);
}

#[test]
fn a_table_with_the_earlier_values_must_be_rebuilt() {
    for (method, keys) in [
        ("Compare", json!({})),
        (
            "Compare",
            json!({"mode": "full_refresh", "write": "append_dedup"}),
        ),
        ("Standard", json!({"cursor": "updated_at"})),
        ("CDC", json!({})),
    ] {
        let (source, copies) = copies_by(method, &format!("{PEOPLE}; DELETE FROM t WHERE age > 3"));
        let set = |hashed: &[&str], excluded: &[&str]| {
            let mut entry = private_entry(keys.clone());
            entry[0]["hash_columns"] = json!(hashed);
            entry[0]["exclude_columns"] = json!(excluded);
            copies.project.set("streams", entry);
        };
        set(&[], &[]);
        copies.run(&[]).success();

        for hashed in [&[][..], &["email"]] {
            set(hashed, &["ssn"]);
            copies.run(&[]).exits(2, "the privacy of column");
            copies.run(&["--full"]).exits(2, "the privacy of column");
            copies.run(&["--overwrite"]).success();
        }
        assert_eq!(
            lines(copies.rows(BY_AGE)),
            hashed(source.rows(BY_AGE)),
            "{method}"
        );
        assert!(copies.warehouse.try_rows("SELECT ssn FROM t").is_err());
    }
}

#[test]
fn a_private_column_that_is_renamed_under_a_glob_is_not_written() {
    let (source, copies) = copies_by(
        "Compare",
        &format!("{PEOPLE}; CREATE TABLE other (id int PRIMARY KEY, ssn text)"),
    );
    copies
        .project
        .set("streams", json!([{"name": "*", "exclude_columns": ["ssn"]}]));
    copies.run(&[]).success();

    source.execute("ALTER TABLE t RENAME ssn TO tax_id");
    copies.run(&[]).exits(2, "may have been renamed");
    assert!(copies.warehouse.try_rows("SELECT tax_id FROM t").is_err());
    copies.project.set(
        "streams",
        json!([{"name": "*", "exclude_columns": ["ssn", "tax_id"]}]),
    );
    copies.run(&[]).success();
}
