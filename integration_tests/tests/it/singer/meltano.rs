//! Real Meltano runs the project in `deploy/meltano` into real target-jsonl.

use std::fs;
use std::path::Path;
use std::process::Command;

use integration_tests::binary;
use integration_tests::servers::postgres::Database;

use super::ORDERS;
use crate::image::{select, stdout_of};

#[test]
fn a_second_run_brings_only_the_changes() {
    let (db, project) = (
        Database::new(&format!(
            "{ORDERS}; ALTER TABLE orders ADD grid integer[] DEFAULT '{{{{1}},{{2}}}}'; CREATE TABLE sizes AS SELECT 7 AS id"
        )),
        tempfile::tempdir().unwrap(),
    );
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    // The target is the pinned one on PATH.
    let definition = fs::read_to_string(root.join("deploy/meltano/meltano.yml")).unwrap();
    let definition = definition.replace("      pip_url: target-jsonl\n", "").replace(
        "      metadata:\n",
        "        - public-sizes.*\n      metadata:\n        public-sizes: {stream-name: all_sizes}\n",
    );
    fs::write(project.path().join("meltano.yml"), definition).unwrap();
    let folders = [
        binary("source-postgres").parent().unwrap().into(),
        root.join("target/python-target-jsonl/bin"),
        "/usr/bin".into(),
    ];

    let run = |end_date: &str| {
        let mut meltano = Command::new(root.join("target/python-meltano/bin/meltano"));
        meltano
            .args(["run", "tidemark-postgres", "target-jsonl"])
            .current_dir(&project)
            .env_clear();
        meltano
            .env("PATH", std::env::join_paths(&folders).unwrap())
            .env("HOME", project.path());
        meltano.envs([
            ("MELTANO_SEND_ANONYMOUS_USAGE_STATS", "false"),
            ("MELTANO_CLI_DISABLE_VERSION_CHECK", "true"),
            ("TIDEMARK_POSTGRES_END_DATE", end_date),
            (
                "TIDEMARK_POSTGRES_STREAMS",
                r#"[{"name": "sizes", "ignore_dates": true}]"#,
            ),
        ]);
        for (key, value) in db.config().as_object().unwrap() {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            meltano.env(format!("TIDEMARK_POSTGRES_{}", key.to_uppercase()), text);
        }
        stdout_of(&mut meltano);
        select(
            &fs::read_to_string(project.path().join("output/public-orders.jsonl")).unwrap(),
            "/id",
        )
    };
    assert_eq!(run("2024-01-04"), [1, 2, 3]);
    db.execute("UPDATE orders SET note = 'paid', updated_at = '2024-06-01' WHERE id = 1");
    let mut appended = run("today").split_off(3);
    appended.sort_by_key(|id| id.as_i64());
    assert_eq!(appended, [1, 4, 5]);
    // target-jsonl does not know ACTIVATE_VERSION, so it appends each read of a full table.
    assert_eq!(
        select(
            &fs::read_to_string(project.path().join("output/all_sizes.jsonl")).unwrap(),
            "/id"
        ),
        [7, 7]
    );
}
