//! A script is made from its seed before anything runs, so a seed always gives the same one.

mod columns;
mod generator;
mod model;
mod tables;
mod writes;

use std::fmt;

use super::{Mode, Product};

#[derive(Clone)]
pub(super) struct Script {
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
    /// Removes rows that no log names, so change data capture may keep them.
    UnloggedRemoval,
}

#[derive(Clone, Copy)]
pub(super) struct Kill {
    /// How many records come before the kill.
    pub(super) records: usize,
    /// Whether the kill waits for the STATE after those records.
    pub(super) at_checkpoint: bool,
    /// Whether the reader dies too: it keeps the records that no STATE followed, or is the runner
    /// and gets SIGKILL.
    pub(super) is_abrupt: bool,
}

impl Script {
    pub(super) fn generate(product: Product, mode: Mode, seed: u64) -> Self {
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
                    let place = if *at_checkpoint {
                        "at the STATE after"
                    } else {
                        "after"
                    };
                    let reader = if *is_abrupt { ", and its reader" } else { "" };
                    writeln!(f, "  -- kill a sync {place} {records} records{reader}")?;
                }
                Step::RefreshCatalog => writeln!(f, "  -- refresh the catalog")?,
                Step::Clear => writeln!(f, "  -- clear the state and the copy")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_always_gives_the_same_script() {
        for product in Product::ALL {
            for mode in Mode::all(product) {
                let text = |seed| Script::generate(product, mode, seed).to_string();
                assert_eq!(text(7), text(7));
                assert_ne!(text(7), text(8));
            }
        }
    }
}
