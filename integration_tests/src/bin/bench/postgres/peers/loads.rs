//! A first sync into Postgres and into Parquet, by the runner and by dlt.

use serde_json::json;

use super::tool::Tool;
use crate::job::{Cost, file_argument};
use crate::postgres::sinks::Recipe;
use crate::postgres::{ORDERS, Source};
use crate::report::{duration, markdown};

type Load = fn(Tool, &Source, u64) -> Cost;

const LOADERS: [Tool; 2] = [Tool::Tidemark, Tool::Dlt];

pub(super) fn table(orders: &Source, rows: u64, rounds: usize) -> String {
    let mut lines = vec![["First sync into", "Tidemark", "dlt"].map(String::from).to_vec()];
    for (destination, load) in [("Postgres", into_postgres as Load), ("Parquet", into_parquet)] {
        let mut costs = LOADERS.map(|_| Vec::new());
        for round in 1..=rounds {
            for (tool, costs) in LOADERS.into_iter().zip(&mut costs) {
                eprintln!("Round {round}: {} into {destination}", tool.name());
                costs.push(load(tool, orders, rows));
            }
        }
        let mut line = vec![destination.to_owned()];
        for Cost { seconds, mebibytes } in costs.map(|costs| Cost::median(&costs)) {
            line.push(format!("{}, {mebibytes:.0} MiB", duration(seconds)));
        }
        lines.push(line);
    }
    markdown(lines)
}

fn into_postgres(tool: Tool, orders: &Source, rows: u64) -> Cost {
    let recipe = Recipe::for_postgres(orders, &json!({"name": ORDERS}));
    let warehouse = &recipe.warehouse;
    let (job, table) = if tool == Tool::Dlt {
        let login = file_argument(&warehouse.files, "warehouse", &warehouse.database.loader_config());
        (
            tool.first_load(orders, &recipe.folder).args([login]),
            "shop.orders",
        )
    } else {
        (recipe.command("run"), "orders")
    };
    warehouse.settle();
    let cost = job.cost(&warehouse.files.path().join("stdout")).expect("a load");
    let count = format!("SELECT count(*) FROM {table}");
    assert_eq!(warehouse.database.value::<u64>(&count), rows, "{}", tool.name());
    warehouse.database.execute(&format!("DROP TABLE {table}"));
    cost
}

fn into_parquet(tool: Tool, orders: &Source, rows: u64) -> Cost {
    let recipe = Recipe::for_parquet(orders, &json!({"name": ORDERS}));
    let lake = recipe.folder.join("lake");
    let (job, table) = if tool == Tool::Dlt {
        (
            tool.first_load(orders, &recipe.folder)
                .args(["--format=parquet", "--output"])
                .args([&lake]),
            "shop/orders",
        )
    } else {
        (recipe.command("run"), ORDERS)
    };
    let stdout = recipe.warehouse.files.path().join("stdout");
    let cost = job.cost(&stdout).expect("a load");
    assert_eq!(
        super::tool::parquet_rows(&lake.join(table), &stdout),
        rows,
        "{}",
        tool.name()
    );
    cost
}
