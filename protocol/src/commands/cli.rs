//! The command line: Airbyte's four commands and a Singer tap's flags. Also handles signals and the exit
//! code.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::discover;
use super::read::{Read, without_panic};
use crate::message::{ConnectionStatus, Message};
use crate::output::{self, Mode, Output};
use crate::{Error, Result, Settings, Source, StreamId, config, singer};

/// How long an ending run waits for the source to close. It waits a quarter of this for stdout.
const GRACE: Duration = Duration::from_secs(2);

/// An Airbyte source and a Singer tap. It prints messages on stdout, one per line.
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    tap: Option<singer::Flags>,
}

#[derive(Subcommand)]
enum Command {
    /// Print the config's keys as a JSON Schema
    Spec,
    /// Test the config, and list every unmet prerequisite
    Check {
        /// The config, as JSON
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// List the streams
    Discover {
        /// The config, as JSON
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// Print a catalog that `read` takes as it is
        #[arg(long)]
        configured: bool,
    },
    /// Print the records that the state does not cover
    Read {
        /// The config, as JSON
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// The streams to read, as `discover --configured` prints them
        #[arg(long, value_name = "FILE")]
        catalog: PathBuf,
        /// A list of states, or the output of an earlier run
        #[arg(long, value_name = "FILE")]
        state: Option<PathBuf>,
    },
    /// Print a shell's completion script
    Completions { shell: Shell },
    #[command(skip)]
    Tap(singer::Flags),
}

/// Runs the command in the process's arguments. It is the whole of a connector's `main`.
pub fn run<S: Source>() -> ExitCode {
    crate::use_built_in_lookups();
    let arguments =
        Arguments::from_arg_matches(&usage::<S>().get_matches()).unwrap_or_else(|error| error.exit());
    let command = arguments
        .command
        .or(arguments.tap.map(Command::Tap))
        .expect("clap requires one of the two");
    let mode = match command {
        Command::Discover { configured: true, .. } | Command::Completions { .. } => Mode::Document,
        Command::Tap(_) => Mode::Singer,
        _ => Mode::Messages,
    };
    let started = Output::start(mode).and_then(|output| Ok((output, tokio::runtime::Runtime::new()?)));
    match started {
        Ok((output, runtime)) => {
            let run = Run::<S> {
                output,
                source: OnceLock::new(),
            };
            let code = runtime.block_on(run.supervise(command));
            // A name lookup that hangs must not keep the process alive.
            runtime.shutdown_background();
            code
        }
        Err(error) => {
            eprintln!("Cannot start ({error}). Check that stdout is open and that threads may be created.");
            ExitCode::FAILURE
        }
    }
}

fn usage<S: Source>() -> clap::Command {
    let name = format!("source-{}", S::NAME);
    Arguments::command().name(&name).bin_name(&name)
}

fn completions<S: Source>(shell: Shell) -> Vec<u8> {
    let name = usage::<S>().get_name().to_owned();
    // clap_complete's script for bash loses the subcommands of a program that has a hyphen in its name.
    let stand_in = if shell == Shell::Bash {
        name.replace('-', "_")
    } else {
        name.clone()
    };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut usage::<S>(), &stand_in, &mut script);
    String::from_utf8_lossy(&script)
        .replace(&format!(" {stand_in}\n"), &format!(" {name}\n"))
        .into_bytes()
}

struct Run<S> {
    output: Output,
    /// Kept outside the command's future, so that it can still be closed after an interruption drops that
    /// future.
    source: OnceLock<S>,
}

impl<S: Source> Run<S> {
    async fn supervise(self, command: Command) -> ExitCode {
        let work = async {
            let succeeded = without_panic(self.execute(command))
                .await
                .unwrap_or_else(|error| {
                    self.output.send(Message::error(&error, None));
                    false
                });
            self.output.finish().await.is_ok() && succeeded
        };
        let code = tokio::select! {
            biased;
            succeeded = work => u8::from(!succeeded),
            code = interruption() => {
                let error = Error::transient("The run was interrupted. Run it again with its last state.");
                self.output.send(Message::error(&error, None));
                code
            }
        };
        let close = async {
            if let Some(source) = self.source.get() {
                source.close().await;
            }
        };
        let _ = tokio::join!(timeout(GRACE, close), timeout(GRACE / 4, self.output.finish()));
        ExitCode::from(code)
    }

    /// Returns whether the command succeeded. With `Ok(false)` the errors are already reported; an `Err` is
    /// not.
    async fn execute(&self, command: Command) -> Result<bool> {
        match command {
            Command::Spec => self.output.send(Message::Spec {
                spec: config::spec::<S>(),
            }),
            Command::Check { config } => {
                let connection_status = self.check(&config).await;
                log::logger().flush();
                self.output.send(Message::ConnectionStatus { connection_status });
            }
            Command::Discover { config, configured } => {
                let (config, settings, questions) = config::load_with_questions::<S>(&config)?;
                let source = self.connect(config, &settings).await?;
                if configured {
                    self.print(&discover::default_catalog(source, &settings).await?)
                        .await?;
                } else {
                    let mut catalog = discover::catalog(source, &settings).await?;
                    discover::answer_runner(source, &settings, questions, &mut catalog).await?;
                    log::logger().flush();
                    self.output.send(Message::Catalog { catalog });
                }
            }
            Command::Completions { shell } => {
                self.output.write(completions::<S>(shell), 0).await?;
            }
            Command::Tap(flags) => return self.tap(flags).await,
            Command::Read {
                config,
                catalog,
                state,
            } => {
                let (config, settings) = config::load::<S>(&config)?;
                let read = Read::load(&catalog, state.as_deref())?;
                return read
                    .run(self.connect(config, &settings).await?, &settings, &self.output)
                    .await;
            }
        }
        Ok(true)
    }

    async fn tap(&self, flags: singer::Flags) -> Result<bool> {
        let (config, settings) = config::load::<S>(&flags.config)?;
        let source = self.connect(config, &settings).await?;
        let has_log = source.change_log().is_some();
        let offer = async || {
            Ok::<_, Error>(singer::Catalog::offer(
                discover::streams_with_defaults(source, &settings).await?,
                has_log,
            ))
        };
        if flags.discover {
            self.print(&offer().await?).await?;
            return Ok(true);
        }
        let has_window =
            |stream: &StreamId| !S::ignores_window(stream) && !settings.stream(stream).window.is_unbounded();
        let mut selection = match &flags.catalog {
            Some(path) => singer::Selection::load(path, has_log, &has_window)?,
            None => singer::Selection::of(offer().await?, has_log, &has_window)?,
        };
        let (bookmarks, states) = singer::Bookmarks::load(flags.state.as_deref(), &mut selection)?;
        let formats = selection.record_formats(&bookmarks);
        let activations = selection.activations(&bookmarks);
        let output = self.output.for_singer(formats, bookmarks, activations);
        output.write(selection.schemas(), 0).await?;
        let read = Read {
            catalog: selection.into_catalog(),
            states,
            state_path: flags.state.unwrap_or_default(),
        };
        read.run(source, &settings, &output).await
    }

    async fn connect(&self, config: S::Config, settings: &Settings) -> Result<&S> {
        let source = S::connect(config, settings).await?;
        Ok(self.source.get_or_init(|| source))
    }

    async fn check(&self, config: &Path) -> ConnectionStatus {
        let check = async {
            let (config, settings) = config::load::<S>(config)?;
            Ok(self.connect(config, &settings).await?.check().await)
        };
        let problems: Vec<Error> = check.await.unwrap_or_else(|error| vec![error]);
        if problems.is_empty() {
            return ConnectionStatus::Succeeded;
        }
        ConnectionStatus::Failed {
            message: Some(Error::all(problems).to_string()),
        }
    }

    async fn print(&self, document: &impl Serialize) -> Result<()> {
        let mut text = serde_json::to_vec_pretty(document).map_err(Error::system)?;
        text.push(b'\n');
        self.output.write(text, 0).await.map(drop)
    }
}

/// Waits for a reason to stop early, and gives the exit code that a shell would report for it.
async fn interruption() -> u8 {
    let arrival = async |kind: SignalKind| match signal(kind) {
        Ok(mut signals) => {
            signals.recv().await;
        }
        Err(_) => std::future::pending().await,
    };
    tokio::select! {
        () = arrival(SignalKind::interrupt()) => 130,
        () = output::closed() => 141,
        () = arrival(SignalKind::terminate()) => 143,
    }
}
