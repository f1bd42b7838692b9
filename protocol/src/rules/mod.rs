//! The rules that decide what is sent, and when to checkpoint or retry. They do no I/O of their own.

pub mod assets;
pub(crate) mod backoff;
pub(crate) mod checkpoint_timer;
pub mod cursor;
pub mod feed;
pub(crate) mod locked_streams;

/// The first `count` seeds, which keeps `make unit` quick. After a change to the rules, run more of them:
/// `SIMULATION_FACTOR=15 make unit` multiplies every count.
#[cfg(test)]
fn simulation_seeds(count: u64) -> std::ops::Range<u64> {
    let factor = match std::env::var("SIMULATION_FACTOR") {
        Ok(factor) => factor.parse().expect("SIMULATION_FACTOR is a whole number"),
        Err(_) => 1,
    };
    0..count * factor
}
