//! `make torture`: syncs under writes, kills and server faults. docs/testing.md has the method.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use integration_tests::servers::mysql::{self, Flavour};
use integration_tests::{number_from_env, servers::kafka, servers::postgres, suites::torture};

fn main() -> Result<()> {
    let kills = number_from_env("KILLS", 1_000)?;
    let seed = number_from_env("SEED", fastrand::u64(..1 << 32))?;
    ensure!(kills > 0, "KILLS must be above zero");
    let server = std::env::var("SERVER").unwrap_or_else(|_| "postgres".into());
    eprintln!("Torturing with SERVER={server} KILLS={kills} SEED={seed}");
    let start = Instant::now();
    let report = match server.as_str() {
        "postgres" => torture::run(&postgres::Torture::start(), kills, seed),
        "mysql" => torture::run(&mysql::Torture::start(Flavour::MySql), kills, seed),
        "mariadb" => torture::run(&mysql::Torture::start(Flavour::MariaDb), kills, seed),
        "postgres-compare" => torture::run(&postgres::Torture::start_compare(), kills, seed),
        "mysql-compare" => torture::run(&mysql::Torture::start_compare(Flavour::MySql), kills, seed),
        "mariadb-compare" => torture::run(&mysql::Torture::start_compare(Flavour::MariaDb), kills, seed),
        "postgres-cdc" => torture::run(&postgres::Torture::start_cdc(), kills, seed),
        "mysql-cdc" => torture::run(&mysql::Torture::start_cdc(Flavour::MySql), kills, seed),
        "mariadb-cdc" => torture::run(&mysql::Torture::start_cdc(Flavour::MariaDb), kills, seed),
        "kafka" => torture::run(&kafka::Torture::start(), kills, seed),
        _ => bail!(
            "there is no SERVER={server}; choose kafka, or postgres, mysql or mariadb with or without -compare or -cdc"
        ),
    };
    println!("{report}{:>9} seconds", start.elapsed().as_secs());
    ensure!(
        report.passed(),
        "the round with SERVER={server} KILLS={kills} SEED={seed} failed"
    );
    Ok(())
}
