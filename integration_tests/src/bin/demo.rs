//! `make demo`: syncs a throwaway Postgres with the runner, changes rows and a table, and syncs again.

use std::collections::BTreeSet;
use std::io::{IsTerminal, stdout};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use integration_tests::binary;
use integration_tests::servers::postgres::{Database, PASSWORD, READER};
use serde_json::Value;

const SHOP: &str = "\
CREATE TABLE orders (id integer PRIMARY KEY, item text, status text);
INSERT INTO orders VALUES
  (1, 'anchor', 'paid'), (2, 'buoy', 'paid'), (3, 'compass', 'new'), (4, 'dinghy', 'new');";

const CHANGES: &str = "\
UPDATE orders SET status = 'shipped' WHERE id = 2;
DELETE FROM orders WHERE id = 3;
INSERT INTO orders VALUES (5, 'ensign', 'new');";

const NEW_COLUMN: &str = "ALTER TABLE orders ADD COLUMN carrier text;";

fn main() {
    heading("1. Start a throwaway Postgres with four orders, and a user who may only SELECT");
    let database = Database::new(SHOP);
    show(SHOP);

    heading("2. Write a recipe, shop.yaml");
    let port = database.server().port().host;
    let name = database.name();
    let recipe = format!(
        r#"source:
  name: postgres
  scope: demo
  config: {{host: 127.0.0.1, port: {port}, database: {name}, username: {READER}, password: "${{PGPASSWORD}}"}}
streams:
  - {{name: public.orders}}
  - {{name: _assets}}
state: ./state
sinks:
  - {{name: jsonl, config: {{path: ./out}}}}
"#
    );
    show(&recipe);
    let folder = tempfile::tempdir().expect("create a folder");
    fs::write(folder.path().join("shop.yaml"), recipe).expect("write the recipe");
    let mut shop = Shop {
        folder: folder.path(),
        seen: BTreeSet::new(),
    };
    let change = |sql| {
        show(sql);
        database.execute(sql);
    };

    heading("3. The first run sends every row, and the table itself as an asset");
    shop.sync(&["created"; 4], &["created"]);

    heading("4. Ship one order, delete one and add one: the next run sends only those three");
    change(CHANGES);
    shop.sync(&["deleted", "updated", "created"], &[]);

    heading("5. Add an empty column: the table arrives as an updated asset, and no row is sent again");
    change(NEW_COLUMN);
    shop.sync(&[], &["updated"]);

    heading("6. With nothing changed, nothing is sent");
    shop.sync(&[], &[]);

    heading("7. The runner has kept the state");
    shop.run("state show shop.yaml");
}

/// The recipe's folder, and the output files that were already shown.
struct Shop<'a> {
    folder: &'a Path,
    seen: BTreeSet<PathBuf>,
}

impl Shop<'_> {
    /// Runs the recipe, prints what the run wrote, and checks the changes of orders and of assets.
    fn sync(&mut self, expected_orders: &[&str], expected_assets: &[&str]) {
        self.run("run shop.yaml");
        let orders = self.new_records("public.orders");
        let assets = self.new_records("_assets");
        for order in &orders {
            let [change, id, item, status] =
                ["_change_type", "id", "item", "status"].map(|key| text(&order[key]));
            println!(
                "   {}",
                styled("32", &format!("{change}  {id}  {item:<8} {status}"))
            );
        }
        for asset in &assets {
            let columns = asset["properties"]["columns"].as_array().expect("columns");
            let columns: Vec<_> = columns.iter().map(|column| text(&column["name"])).collect();
            let line = format!(
                "{} {} ({})",
                text(&asset["_change_type"]),
                text(&asset["urn"]),
                columns.join(", ")
            );
            println!("   {}", styled("32", &line));
        }
        assert_eq!(changes(&orders), expected_orders, "the run sent the wrong rows");
        assert_eq!(changes(&assets), expected_assets, "the run sent the wrong assets");
    }

    fn new_records(&mut self, stream: &str) -> Vec<Value> {
        let entries = fs::read_dir(self.folder.join("out").join(stream)).expect("list the output");
        let files: BTreeSet<_> = entries.map(|entry| entry.expect("a file").path()).collect();
        let new = files.into_iter().filter(|file| self.seen.insert(file.clone()));
        let lines: String = new
            .map(|file| fs::read_to_string(file).expect("read the output"))
            .collect();
        lines
            .lines()
            .map(|line| serde_json::from_str(line).expect(line))
            .collect()
    }

    fn run(&self, arguments: &str) {
        show(&format!("$ tidemark {arguments}"));
        let mut command = Command::new(binary("tidemark"));
        command.args(arguments.split(' ')).current_dir(self.folder);
        // A store of the user's own must not receive the demo's state.
        let status = command
            .env("PGPASSWORD", PASSWORD)
            .env_remove("TIDEMARK_STATE")
            .status();
        assert!(status.expect("start tidemark").success(), "tidemark failed");
    }
}

fn changes(records: &[Value]) -> Vec<String> {
    records
        .iter()
        .map(|record| text(&record["_change_type"]))
        .collect()
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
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
    if colour {
        format!("\x1b[{ansi_code}m{text}\x1b[0m")
    } else {
        text.into()
    }
}
