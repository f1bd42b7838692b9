//! The command line of a connector: `spec`, `check`, `discover` and `read`.

pub(crate) mod cli;
mod discover;
pub(crate) mod lookups;
pub(crate) mod read;
#[cfg(test)]
mod tests;
