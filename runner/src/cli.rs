//! The command line.

use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser};
use tidemark_protocol::{Failure, Result};

use crate::commands::{backfill, check, init, run, state, verify};
use crate::common::{console, errors, interrupt};
use crate::recipe::Recipe;

/// Runs Airbyte sources without Airbyte, and keeps their state.
///
/// Exit codes: 0 success, 2 a mistake in the command or the config, 3 a copy that differs from its source,
/// 75 a failure that a retry may clear, 1 any other failure.
#[derive(Parser)]
#[command(name = "tidemark", version)]
pub(crate) enum Command {
    /// Send what changed since the last run, and save the new state
    Run {
        #[command(flatten)]
        recipes: Recipes,
        #[command(flatten)]
        options: run::Options,
    },
    /// Compare the sinks' copies with the source, by key and value
    Verify(verify::Options),
    /// Restate a period as adjacent windows, in parallel
    Backfill(backfill::Options),
    /// Look at saved state, delete it or import it
    #[command(subcommand)]
    State(state::Command),
    /// Write a recipe from a live source
    Init(init::Options),
    /// Test recipes' sources, sinks and state stores
    Check(Recipes),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct Recipes {
    /// YAML files that each name a source, its streams, sinks and a state store
    #[arg(required = true, value_name = "RECIPE")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    store: StoreFlag,
}

#[derive(Args)]
pub(crate) struct StoreFlag {
    /// Where state is kept, in place of the recipe's `state`: a folder or a URL
    #[arg(
        long = "state",
        env = "TIDEMARK_STATE",
        hide_env_values = true,
        value_name = "STORE"
    )]
    pub(crate) location: Option<String>,
}

/// What decides the exit code.
#[derive(Default)]
pub(crate) struct Ending {
    /// The class of each failure. The failures have been reported.
    pub(crate) failures: Vec<Failure>,
    pub(crate) found_differences: bool,
}

impl Command {
    pub(crate) fn execute(self) -> Ending {
        let mut found_differences = false;
        let outcome = match self {
            Self::Run { recipes, options } => {
                return recipes.for_each(|recipe| run::execute(recipe, &options));
            }
            Self::Check(recipes) => return recipes.for_each(check::execute),
            Self::Verify(options) => verify::execute(&options).map(|differs| found_differences = differs),
            Self::Backfill(options) => backfill::execute(&options),
            Self::State(command) => command.execute(),
            Self::Init(options) => init::execute(options),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "tidemark", &mut script);
                console::print(&String::from_utf8_lossy(&script))
            }
        };
        Ending {
            failures: report(outcome).into_iter().collect(),
            found_differences,
        }
    }
}

impl Recipes {
    /// Runs `action` on each recipe. One failing recipe does not stop the others.
    fn for_each(&self, action: impl Fn(&Recipe) -> Result<()>) -> Ending {
        let attempt = |path: &PathBuf| {
            interrupt::check()?;
            action(&Recipe::load(path, &self.store)?)
        };
        Ending {
            failures: self
                .paths
                .iter()
                .filter_map(|path| report(attempt(path)))
                .collect(),
            ..Ending::default()
        }
    }
}

fn report(outcome: Result<()>) -> Option<Failure> {
    let error = outcome.err()?;
    for line in errors::describe(&error).lines() {
        log::error!("{line}");
    }
    Some(error.failure())
}
