//! `make differential`: random scripts of DML, DDL, syncs and kills. docs/internals/testing.md has the method.

use std::env;
use std::time::Instant;

use anyhow::{Result, ensure};
use integration_tests::number_from_env;
use integration_tests::suites::differential::{self, Mode, Product, Server};

fn main() -> Result<()> {
    let rounds = number_from_env("ROUNDS", 20)?;
    let seed = number_from_env("SEED", fastrand::u64(..1 << 32))?;
    ensure!(rounds > 0, "ROUNDS must be above zero");
    let shrinks = number_from_env("SHRINK", 1)? != 0;
    let mut has_passed = true;
    for product in choose("SERVER", Product::ALL.into(), |product| product.name())? {
        let modes = choose("MODE", Mode::all(product), |mode| mode.name)?;
        let settings = format!("SERVER={} SEED={seed} ROUNDS={rounds}", product.name());
        eprintln!("Playing {settings}");
        let start = Instant::now();
        let report = differential::run(
            &Server::start(product),
            &modes,
            seed..seed.saturating_add(rounds),
            shrinks,
        );
        println!("{settings} took {} seconds\n{report}", start.elapsed().as_secs());
        if report.cleared_too_often() {
            println!("More than one sync in five needed its stream cleared.\n");
        }
        has_passed &= !report.found_faults() && !report.cleared_too_often();
    }
    ensure!(has_passed, "the differential test failed");
    Ok(())
}

/// The choices in a variable's comma-separated list, or all choices if the variable is not set.
fn choose<T>(variable: &str, mut choices: Vec<T>, name_of: fn(&T) -> &'static str) -> Result<Vec<T>> {
    let Ok(list) = env::var(variable) else {
        return Ok(choices);
    };
    let names: Vec<_> = choices.iter().map(name_of).collect();
    for name in list.split(',') {
        ensure!(
            names.contains(&name),
            "there is no {variable}={name}; choose from: {}",
            names.join(" ")
        );
    }
    choices.retain(|choice| list.split(',').any(|name| name == name_of(choice)));
    Ok(choices)
}
