//! The command line.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand};
use tidemark_protocol::dates::Span;
use tidemark_protocol::{Failure, Result};

use crate::commands::{backfill, check, init, run, state, status, verify};
use crate::common::console;
use crate::common::errors::report;
use crate::common::logger::LogFormat;
use crate::recipe::Recipe;

/// Runs Airbyte sources without Airbyte, and keeps their state.
///
/// Exit codes: 0 success, 2 a mistake in the command or the config, 3 a copy that differs, is too old or is failing,
/// 75 a failure that a retry may clear, 1 any other failure.
#[derive(Parser)]
#[command(name = "tidemark", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// The form of the log on stderr
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true,
        display_order = 100
    )]
    pub(crate) log_format: LogFormat,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Send what changed since the last run, and save the new state
    Run {
        #[command(flatten)]
        recipes: Recipes,
        #[command(flatten)]
        options: run::Options,
    },
    /// Show each stream's last success, last error, counts and lag
    Status(status::Options),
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
    /// Whether `verify` or `status` has found a copy that needs attention.
    pub(crate) found_problem: bool,
}

impl Command {
    pub(crate) fn execute(self) -> Ending {
        let mut ending = Ending::default();
        let outcome = match self {
            Self::Run { recipes, options } => {
                run::execute(&recipes, &options).map(|failures| ending.failures = failures)
            }
            Self::Check(recipes) => {
                for (_, loaded) in recipes.load() {
                    ending
                        .failures
                        .extend(report(loaded.and_then(|recipe| check::execute(&recipe))));
                }
                Ok(())
            }
            Self::Status(options) => status::execute(&options).map(|found| ending.found_problem = found),
            Self::Verify(options) => verify::execute(&options).map(|found| ending.found_problem = found),
            Self::Backfill(options) => backfill::execute(&options),
            Self::State(command) => command.execute(),
            Self::Init(options) => init::execute(options),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tidemark", &mut script);
                console::print(&String::from_utf8_lossy(&script))
            }
        };
        ending.failures.extend(report(outcome));
        ending
    }
}

impl Recipes {
    pub(crate) fn load(&self) -> impl Iterator<Item = (&Path, Result<Recipe>)> {
        self.paths
            .iter()
            .map(|path| (path.as_path(), Recipe::load(path, &self.store)))
    }
}

/// Parses the value of a flag such as `--every`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let exact = text
        .parse::<Span>()?
        .exact()
        .ok_or("months differ in length. Write it in days")?;
    exact.to_std().map_err(|_| "it must not be negative".to_owned())
}
