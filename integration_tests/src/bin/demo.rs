//! `make demo`: syncs a throwaway Postgres, changes some rows, and syncs again.

use std::io::{IsTerminal, stdout};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use integration_tests::postgres::Database;
use integration_tests::{Record, binary};
use serde::Deserialize;

const SHOP: &str = "\
CREATE TABLE orders (
  id integer PRIMARY KEY, item text, status text, updated_at timestamptz DEFAULT now());
INSERT INTO orders (id, item, status) VALUES
  (1, 'anchor', 'paid'), (2, 'buoy', 'paid'), (3, 'compass', 'new'), (4, 'dinghy', 'new');";

const CHANGES: &str = "\
UPDATE orders SET status = 'shipped', updated_at = now() WHERE id = 2;
INSERT INTO orders (id, item, status) VALUES (5, 'ensign', 'new');";

fn main() {
    heading("1. Start a throwaway Postgres with four orders");
    let database = Database::new(SHOP);
    show(SHOP);
    let folder = tempfile::tempdir().expect("create a folder");
    let folder = folder.path();
    fs::write(folder.join("config.json"), database.config().to_string()).expect("write the config");

    heading("2. Discover its tables. This one has updated_at, so it is read incrementally");
    run(folder, "source-postgres discover --config config.json --configured > catalog.json");

    heading("3. The first sync sends every row");
    sync(folder, "", "first.jsonl", 4);

    heading("4. Ship one order and add another");
    show(CHANGES);
    database.execute(CHANGES);

    heading("5. Given the first sync's output as state, the next sends only those two");
    sync(folder, " --state first.jsonl", "second.jsonl", 2);

    heading("6. With nothing changed, nothing is sent");
    sync(folder, " --state second.jsonl", "third.jsonl", 0);
}

/// Runs `read` and prints the orders that it sent.
fn sync(folder: &Path, state: &str, output: &str, expected: usize) {
    #[derive(Deserialize)]
    struct Message {
        record: Option<Record>,
    }

    run(
        folder,
        &format!("source-postgres read --config config.json --catalog catalog.json{state} > {output}"),
    );
    let output = fs::read_to_string(folder.join(output)).expect("read the output");
    let records = output.lines().filter_map(|line| serde_json::from_str::<Message>(line).expect(line).record);
    let orders: Vec<_> = records.filter(|record| record.stream() == "public.orders").collect();
    for order in &orders {
        let [id, item, status, updated_at] =
            ["id", "item", "status", "updated_at"].map(|field| order.raw(field).trim_matches('"'));
        println!("     {id}  {item:<8} {status:<8} {updated_at}");
    }
    println!("   {}", styled("32", &format!("{} records", orders.len())));
    assert_eq!(orders.len(), expected, "the sync sent the wrong rows");
}

/// Runs a command line exactly as it is shown.
fn run(folder: &Path, line: &str) {
    show(&format!("$ {line}"));
    let path = env::join_paths(binary("source-postgres").parent()).expect("a usable path");
    let mut shell = Command::new("/bin/sh");
    let output = shell.args(["-c", line]).current_dir(folder).env("PATH", path).output().expect("run sh");
    let file = folder.join(line.rsplit(' ').next().expect("an output file"));
    assert!(output.status.success(), "{output:?}\n{}", fs::read_to_string(file).unwrap_or_default());
}

fn heading(text: &str) {
    println!("\n{}", styled("1", text));
}

fn show(code: &str) {
    for line in code.lines() {
        println!("   {}", styled("36", line));
    }
}

fn styled(ansi_code: &str, text: &str) -> String {
    let colour = stdout().is_terminal() && env::var_os("NO_COLOR").is_none();
    if colour { format!("\x1b[{ansi_code}m{text}\x1b[0m") } else { text.into() }
}
