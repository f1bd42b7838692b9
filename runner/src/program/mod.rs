//! Starts a connector, as a command or from an image, and hands it its files.
//!
//! A config holds secrets, so it is never an argument and never a file that could outlive the run.

mod container;
mod lines;
mod messages;
mod process;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use container::Container;
pub(crate) use lines::{Lines, Next};
pub(crate) use messages::{Line, Opening, RecordLine};
pub(crate) use process::{Process, signal_all};
use tidemark_protocol::message::{ConnectionStatus, Message};
use tidemark_protocol::{Error, Result};

use crate::interrupt;
use crate::recipe::Launch;

/// Tells a source that a finished full refresh in its state is this job's, and need not be read again.
/// As Airbyte does, the runner itself clears that state once the refresh is delivered.
const JOB: (&str, &str) = ("WORKER_JOB_ID", "0");

#[derive(Clone)]
pub(crate) struct Program {
    /// What messages call it.
    pub(crate) label: String,
    kind: Kind,
    folder: PathBuf,
}

#[derive(Clone)]
enum Kind {
    Command { path: PathBuf, arguments: Vec<String> },
    Image { name: String, docker_args: Vec<String> },
}

impl Program {
    /// `role` is `source` or `destination`. A `name` beside a command or an image is only a label.
    pub(crate) fn find(role: &str, launch: &Launch, folder: &Path) -> Result<Self, String> {
        let (label, kind) = match (&launch.name, launch.command.as_deref(), &launch.image) {
            (_, None, Some(image)) => (
                image.clone(),
                Kind::Image {
                    name: image.clone(),
                    docker_args: launch.docker_args.clone(),
                },
            ),
            (_, Some([program, arguments @ ..]), None) => {
                let path = if program.contains('/') {
                    folder.join(program)
                } else {
                    program.into()
                };
                (
                    program.clone(),
                    Kind::Command {
                        path,
                        arguments: arguments.to_vec(),
                    },
                )
            }
            (Some(name), None, None) => {
                let name = name.trim().to_lowercase();
                let label = format!(
                    "{role}-{}",
                    name.strip_prefix(&format!("{role}-")).unwrap_or(&name)
                );
                let path = installed(&label).ok_or_else(|| {
                    format!("{label} is neither beside tidemark nor on PATH. Mend `name`, install it, or give a `command` or an `image`.")
                })?;
                (
                    label,
                    Kind::Command {
                        path,
                        arguments: Vec::new(),
                    },
                )
            }
            _ => {
                return Err(format!(
                    "the {role} needs exactly one of `name`, `command` (a list of words) and `image`."
                ));
            }
        };
        Ok(Self {
            label,
            kind,
            folder: folder.to_owned(),
        })
    }

    /// Runs a command that answers with one message, and gives what `pick` finds in it.
    pub(crate) fn ask<T>(
        &self,
        command: &str,
        files: &[(&str, &[u8])],
        pick: impl Fn(Message) -> Option<T>,
    ) -> Result<T> {
        let mut process = self.start(command, files)?;
        let (_, mut lines) = process.pipes()?;
        let (mut answer, mut reported) = (None, None);
        loop {
            interrupt::check()?;
            match lines.next().map_err(Error::system)? {
                Next::Line(line) => match Line::parse(line, &self.label)? {
                    Line::Other(message) => answer = answer.or_else(|| pick(*message)),
                    Line::Failed(error, _) => reported = reported.or(Some(self.without_path(&error))),
                    _ => {}
                },
                Next::Quiet => {}
                Next::End => break,
            }
        }
        match (process.wait(), answer, reported) {
            (Ok(()), Some(answer), _) => Ok(answer),
            (_, _, Some(error)) | (Err(error), ..) => Err(error),
            _ => Err(Error::config(format!(
                "{} gave no answer to `{command}`. Check that it is an Airbyte connector.",
                self.label
            ))),
        }
    }

    /// Has the connector test its config.
    pub(crate) fn check(&self, config: &[u8]) -> Result<()> {
        self.ask("check", &[("config", config)], |message| match message {
            Message::ConnectionStatus {
                connection_status: ConnectionStatus::Failed { message },
            } => {
                let message = message.unwrap_or_else(|| "The check failed. Go over the config.".to_owned());
                Some(Err(self.without_path(&Error::config(message))))
            }
            Message::ConnectionStatus { .. } => Some(Ok(())),
            _ => None,
        })?
    }

    /// A connector names the file that it was handed, which the user has never seen.
    fn without_path(&self, error: &Error) -> Error {
        let message = error.to_string();
        match message
            .strip_prefix("Config file ")
            .and_then(|rest| rest.split_once(": "))
        {
            Some((_, fault)) => Error::new(error.failure(), format!("The config of {}: {fault}", self.label)),
            None => error.clone(),
        }
    }

    /// Runs a protocol command, with a `--NAME PATH` argument for each of the files.
    pub(crate) fn start(&self, command: &str, files: &[(&str, &[u8])]) -> Result<Process> {
        let started = match &self.kind {
            Kind::Command { path, arguments } => {
                let mut process = Command::new(path);
                process
                    .args(arguments)
                    .arg(command)
                    .current_dir(&self.folder)
                    .env(JOB.0, JOB.1);
                let held = files.iter().map(|(name, content)| {
                    let (path, file) = private_file(content)?;
                    process.arg(format!("--{name}")).arg(path);
                    Ok(file)
                });
                let held = held.collect::<io::Result<Vec<_>>>().map_err(|error| {
                    Error::transient(format!(
                        "Cannot write a temporary file ({error}). Free some space, or set TMPDIR."
                    ))
                })?;
                Process::start(process, &self.label, None, Box::new(held))
            }
            Kind::Image { name, docker_args } => {
                let container = Container::create(name, docker_args, command, files, &self.folder)?;
                Process::start(
                    container.attach(),
                    &self.label,
                    Some(container.id.clone()),
                    Box::new(container),
                )
            }
        };
        started.map_err(|error| {
            Error::config(format!(
                "Cannot start {} ({error}). Check that it is installed and executable.",
                self.label
            ))
        })
    }
}

fn installed(name: &str) -> Option<PathBuf> {
    let beside = std::env::current_exe()
        .ok()
        .and_then(|own| own.parent().map(Path::to_owned));
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = beside
        .into_iter()
        .chain(std::env::split_paths(&search_path))
        .map(|folder| folder.join(name));
    candidates
        .find(|path| path.is_file() && !name.contains('/'))
        .and_then(|path| std::path::absolute(path).ok())
}

/// A file in memory that has no name, and so is gone with this process however it ends.
#[cfg(target_os = "linux")]
fn private_file(content: &[u8]) -> io::Result<(PathBuf, std::fs::File)> {
    use std::os::fd::AsRawFd;
    let mut file = std::fs::File::from(rustix::fs::memfd_create(
        "tidemark",
        rustix::fs::MemfdFlags::CLOEXEC,
    )?);
    file.write_all(content)?;
    Ok((
        format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into(),
        file,
    ))
}

#[cfg(not(target_os = "linux"))]
fn private_file(content: &[u8]) -> io::Result<(PathBuf, tempfile::NamedTempFile)> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(content)?;
    Ok((file.path().to_owned(), file))
}
