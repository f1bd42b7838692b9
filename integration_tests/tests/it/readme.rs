//! Runs the commands in the README, against a test server.

use integration_tests::binary;
use integration_tests::harness::runner::Project;
use integration_tests::servers::postgres::Database;
use serde_json::Value;

use crate::image::{self, Shop, stdout_of};

const README: &str = include_str!("../../../README.md");

/// The real Makefile, on the binaries under test, which are already built.
const MAKE: &str = r#"make() { command make -C "$CHECKOUT" --old-file=build BIN="$BIN" "$@"; }"#;

/// The README's code block that contains `words`, without the fences.
fn block(words: &str) -> &'static str {
    let block = README
        .split("```")
        .skip(1)
        .step_by(2)
        .find(|block| block.contains(words))
        .expect(words);
    block.split_once('\n').unwrap().1
}

fn filled_in(commands: &str, config: &Value) -> String {
    let text = |key: &str| config[key].as_str().unwrap();
    commands
        .replace("5432", &config["port"].to_string())
        .replace("db.example.com", text("host"))
        .replace("=shop", &format!("={}", text("database")))
        .replace(r#""shop""#, &config["database"].to_string())
        .replace("reader", text("username"))
        .replace('…', text("password"))
}

fn in_a_shell(home: &Project, commands: &str) -> String {
    let script = format!("{MAKE}\nPATH=~/.cargo/bin:$PATH\n{commands}");
    let mut shell = home.command("bash");
    shell.env("CHECKOUT", concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    stdout_of(
        shell
            .env("BIN", binary("tidemark").parent().unwrap())
            .args(["-e", "-c", &script]),
    )
}

#[test]
fn the_quick_start_leads_to_a_scheduled_sync() {
    let home = Project::default();
    let database = Database::new(
        "CREATE TABLE orders (id integer PRIMARY KEY, updated_at timestamptz);
         INSERT INTO orders VALUES (1, '2024-01-01'), (2, '2024-01-02')",
    );
    let synced = || {
        let rows = home.duckdb("SELECT id FROM 'shop/lake/public.orders/*.parquet' ORDER BY id");
        rows.into_iter().flatten().flatten().collect::<Vec<_>>()
    };
    let role = database.role();
    let password = r#"a$b "c" `d` \e"#;
    database.execute(&format!(
        "ALTER ROLE {role} PASSWORD '{password}'; GRANT SELECT ON orders TO {role}"
    ));
    let mut config = database.config();
    config["username"] = role.into();
    config["password"] = password.into();
    in_a_shell(&home, &filled_in(block("make install"), &config));
    assert_eq!(synced(), ["1", "2"]);

    database.execute("UPDATE orders SET updated_at = NULL WHERE id = 1; DELETE FROM orders WHERE id = 2");
    let verified = in_a_shell(
        &home,
        &format!("cd ~/shop; . ./secrets.sh\n{}", block("tidemark verify")),
    );
    assert!(verified.contains("Every copy equals the source."), "{verified}");
    assert_eq!(synced(), ["1"]);

    database.execute("INSERT INTO orders VALUES (3, '2024-01-03')");
    // Cron gives a job this shell and this PATH, and no variable of the user's.
    let (_schedule, job) = block("*/15").split_once("  ").unwrap();
    stdout_of(
        home.command("/bin/sh")
            .env("PATH", "/usr/bin:/bin")
            .args(["-c", job]),
    );
    assert_eq!(synced(), ["1", "3"]);

    let listing = README
        .split('`')
        .find(|words| words.starts_with("tidemark status"))
        .unwrap();
    let listed = in_a_shell(&home, &format!("cd ~/shop && {listing}"));
    assert!(listed.contains("shop: ok"), "{listed}");
}

#[test]
fn the_image_runs_by_itself() {
    if image::build("source-postgres").is_none() {
        return;
    }
    let home = Project::default();
    let shop = Shop::start();
    let commands = filled_in(block("docker run"), &shop.config);
    in_a_shell(
        &home,
        &commands.replace("docker run", &format!("docker run --network {}", shop.network)),
    );
    let orders = |file: &str| {
        home.read(file)
            .matches(r#"{"type":"RECORD","record":{"stream":"orders""#)
            .count()
    };
    assert_eq!([orders("shop/first.jsonl"), orders("shop/changes.jsonl")], [3, 0]);
}
