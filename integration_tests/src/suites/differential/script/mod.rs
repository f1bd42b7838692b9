//! Random scripts. A script is generated before anything runs, so a seed always gives the same script.

mod columns;
mod generator;
mod model;
mod tables;
mod writes;

use std::fmt;

use super::{Mode, Product};

#[derive(Clone)]
pub struct Script {
    pub(super) actions: Vec<Action>,
}

/// Steps that make sense only together, such as emptying a table and filling it again.
#[derive(Clone)]
pub(super) struct Action {
    name: &'static str,
    pub(super) steps: Vec<Step>,
}

#[derive(Clone)]
pub(super) enum Step {
    Sql(Effect, Vec<String>),
    Sync {
        is_full: bool,
    },
    Kill(Kill),
    RefreshCatalog,
    /// The user clears the stream's state and its copy.
    Clear,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Write,
    /// DDL that changes no value, after which nothing may be sent again.
    Harmless,
    Ddl,
}

#[derive(Clone, Copy)]
pub(super) struct Kill {
    /// How many records come before the kill.
    pub(super) records: usize,
    /// Whether the kill waits for the STATE after those records.
    pub(super) at_checkpoint: bool,
    /// Whether the reader is killed too. The runner then gets SIGKILL, and a direct reader keeps the records
    /// that no STATE followed.
    pub(super) is_abrupt: bool,
}

impl Script {
    pub fn generate(product: Product, mode: Mode, seed: u64) -> Self {
        Self {
            actions: generator::Generator::new(product, mode, seed).generate(),
        }
    }

    /// The names of the actions after the table's creation.
    pub(super) fn outline(&self) -> String {
        self.actions[1..]
            .iter()
            .map(|action| action.name)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for step in self.actions.iter().flat_map(|action| &action.steps) {
            match step {
                Step::Sql(_, statements) => statements.iter().try_for_each(|sql| writeln!(f, "  {sql};"))?,
                Step::Sync { is_full: false } => writeln!(f, "  -- sync")?,
                Step::Sync { is_full: true } => writeln!(f, "  -- run --full")?,
                Step::Kill(Kill {
                    records,
                    at_checkpoint,
                    is_abrupt,
                }) => {
                    let moment = if *at_checkpoint {
                        "at the STATE after"
                    } else {
                        "after"
                    };
                    let reader = if *is_abrupt { ", and its reader" } else { "" };
                    writeln!(f, "  -- kill a sync {moment} {records} records{reader}")?;
                }
                Step::RefreshCatalog => writeln!(f, "  -- refresh the catalog")?,
                Step::Clear => writeln!(f, "  -- clear the state and the copy")?,
            }
        }
        Ok(())
    }
}
