//! A connector with a destination and a store for its state.

mod direct;
mod runner;

use super::copy::Row;
use super::database::Database;
use super::mode::Mode;
use super::script::Kill;

/// How a sync ended that was not killed.
pub(super) enum Outcome {
    Succeeded { records: usize },
    Failed { class: ErrorClass, message: String },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ErrorClass {
    Config,
    Transient,
    System,
}

/// The key and the columns of a saved catalog.
pub(super) struct Selection {
    pub(super) key: Vec<String>,
    pub(super) columns: Vec<String>,
}

pub(super) trait Pipeline {
    /// Runs a sync to its end. `is_full` asks for `run --full`.
    fn sync(&mut self, is_full: bool) -> Outcome;

    /// Runs a sync, and returns whether it was killed before it ended.
    fn kill(&mut self, kill: Kill) -> bool;

    /// Discovers again, and returns whether the catalog changed.
    fn refresh_catalog(&mut self) -> bool;

    /// Clears the stream's state and its copy.
    fn clear(&mut self);

    /// The data of the records that make up the copy, in the order delivered.
    fn records(&mut self) -> &[Row];

    /// `None` if every sync discovers again.
    fn selection(&self) -> Option<Selection>;
}

pub(super) fn new(database: &Database, mode: Mode) -> Box<dyn Pipeline> {
    if mode.uses_runner {
        Box::new(runner::Runner::new(database, mode.method))
    } else {
        Box::new(direct::Direct::new(database, mode))
    }
}
