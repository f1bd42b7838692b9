//! `make torture`: syncs under writes, kills and server faults. docs/internals/testing.md has the method.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use integration_tests::servers::mysql::{self, Flavour};
use integration_tests::{number_from_env, servers::kafka, servers::postgres, suites::torture};

struct Round {
    kills: usize,
    seed: u64,
    /// Whether the runner loads its sinks, in place of a connector by itself.
    has_sinks: bool,
}

impl Round {
    fn run(&self, target: &impl torture::Target) -> torture::Report {
        if self.has_sinks {
            torture::run_sinks(target, self.kills, self.seed)
        } else {
            torture::run(target, self.kills, self.seed)
        }
    }
}

fn main() -> Result<()> {
    let kills = number_from_env("KILLS", 1_000)?;
    let seed = number_from_env("SEED", fastrand::u64(..1 << 32))?;
    ensure!(kills > 0, "KILLS must be above zero");
    let server = std::env::var("SERVER").unwrap_or_else(|_| "postgres".into());
    let sinks = number_from_env("SINKS", 0)?;
    let has_deletions = server.ends_with("-compare") || server.ends_with("-cdc");
    ensure!(
        sinks == 0 || has_deletions,
        "SINKS=1 needs a SERVER that ends in -compare or -cdc"
    );
    let settings = format!("SERVER={server} SINKS={sinks} KILLS={kills} SEED={seed}");
    eprintln!("Torturing with {settings}");
    let round = Round {
        kills,
        seed,
        has_sinks: sinks > 0,
    };
    let start = Instant::now();
    let report = match server.as_str() {
        "postgres" => round.run(&postgres::Torture::start()),
        "mysql" => round.run(&mysql::Torture::start(Flavour::MySql)),
        "mariadb" => round.run(&mysql::Torture::start(Flavour::MariaDb)),
        "postgres-compare" => round.run(&postgres::Torture::start_compare()),
        "mysql-compare" => round.run(&mysql::Torture::start_compare(Flavour::MySql)),
        "mariadb-compare" => round.run(&mysql::Torture::start_compare(Flavour::MariaDb)),
        "postgres-cdc" => round.run(&postgres::Torture::start_cdc()),
        "mysql-cdc" => round.run(&mysql::Torture::start_cdc(Flavour::MySql)),
        "mariadb-cdc" => round.run(&mysql::Torture::start_cdc(Flavour::MariaDb)),
        "kafka" => round.run(&kafka::Torture::start()),
        _ => bail!(
            "there is no SERVER={server}; choose kafka, or postgres, mysql or mariadb with or without -compare or -cdc"
        ),
    };
    println!("{report}{:>9} seconds", start.elapsed().as_secs());
    ensure!(report.passed(), "the round with {settings} failed");
    Ok(())
}
