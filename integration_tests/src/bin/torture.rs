//! `make torture`: syncs under writes, kills and server faults. docs/testing.md has the method.

use std::time::Instant;

use anyhow::{Result, ensure};
use integration_tests::postgres::Torture;
use integration_tests::{number_from_env, torture};

fn main() -> Result<()> {
    let (kills, seed) =
        (number_from_env("KILLS", 1_000)?, number_from_env("SEED", fastrand::u64(..1 << 32))?);
    ensure!(kills > 0, "KILLS must be above zero");
    eprintln!("Torturing source-postgres with KILLS={kills} SEED={seed}");
    let start = Instant::now();
    let report = torture::run(&Torture::start(), kills, seed);
    println!("{report}{:>9} seconds", start.elapsed().as_secs());
    ensure!(report.passed(), "the round with KILLS={kills} SEED={seed} failed");
    Ok(())
}
