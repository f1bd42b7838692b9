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
pub(crate) use messages::{Line, RecordLine, RecordPrefix};
pub(crate) use process::{Process, signal_all};
use tidemark_protocol::message::{ConnectionStatus, Message};
use tidemark_protocol::{Catalog, Error, Result};

use crate::common::interrupt;
use crate::recipe::ConnectorEntry;

/// The variables that every connector gets.
const ENVIRONMENT: [(&str, &str); 2] = [
    // Tells a source that a finished full refresh in its state belongs to this job, and need not be read
    // again. Like Airbyte, the runner clears that state once the refresh is delivered.
    ("WORKER_JOB_ID", "0"),
    (Catalog::COLUMN_TYPES_VARIABLE, "1"),
];

#[derive(Clone)]
pub(crate) struct Program {
    /// The name of the connector in messages.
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
    pub(crate) fn find(role: &str, entry: &ConnectorEntry, folder: &Path) -> Result<Self, String> {
        let (label, kind) = match (&entry.name, entry.command.as_deref(), &entry.image) {
            (_, None, Some(image)) => (
                image.clone(),
                Kind::Image {
                    name: image.clone(),
                    docker_args: entry.docker_args.clone(),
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
                let path = find_installed(&label).ok_or_else(|| {
                    format!("{label} is neither beside tidemark nor on PATH. Fix `name`, install it, or give a `command` or an `image`.")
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

    pub(crate) fn is_image(&self) -> bool {
        matches!(self.kind, Kind::Image { .. })
    }

    /// Runs a command that answers with one message, and returns what `pick` finds in that message.
    pub(crate) fn ask<T>(
        &self,
        command: &str,
        files: &[(&str, &[u8])],
        pick: impl Fn(Message) -> Option<T>,
    ) -> Result<T> {
        self.answer_of(self.start(command, files)?, command, pick)
    }

    fn answer_of<T>(
        &self,
        mut process: Process,
        command: &str,
        pick: impl Fn(Message) -> Option<T>,
    ) -> Result<T> {
        let (_, mut lines) = process.pipes()?;
        let mut answer = None;
        let mut reported = None;
        loop {
            interrupt::check()?;
            let line = match lines.next().map_err(Error::system)? {
                Next::Line(line) | Next::Unterminated(line) => line,
                Next::Quiet => continue,
                Next::End => break,
            };
            match Line::parse(line, &self.label)? {
                Line::Other(message) if answer.is_none() => answer = pick(*message),
                Line::Failed(error, _) if reported.is_none() => reported = Some(error),
                _ => {}
            }
        }
        match (process.wait(), answer, reported) {
            (Ok(()), Some(answer), _) => Ok(answer),
            (_, _, Some(error)) => Err(self.without_path(error, process.config_path.as_deref())),
            (Err(error), ..) => Err(error),
            _ => Err(Error::config(format!(
                "{} gave no answer to `{command}`. Check that it is an Airbyte connector.",
                self.label
            ))),
        }
    }

    /// Has the connector test its config.
    pub(crate) fn check(&self, config: &[u8]) -> Result<()> {
        let process = self.start("check", &[("config", config)])?;
        let config_path = process.config_path.clone();
        let status = self.answer_of(process, "check", |message| match message {
            Message::ConnectionStatus { connection_status } => Some(connection_status),
            _ => None,
        })?;
        let ConnectionStatus::Failed { message } = status else {
            return Ok(());
        };
        let message = message.unwrap_or_else(|| "The check failed. Review the config.".to_owned());
        Err(self.without_path(Error::config(message), config_path.as_deref()))
    }

    /// A connector's error may start with the path of the config that it was handed, which the user has never
    /// seen.
    fn without_path(&self, error: Error, config_path: Option<&str>) -> Error {
        let message = error.to_string();
        match config_path.and_then(|path| message.split_once(&format!("{path}: "))) {
            Some((_, problem)) => Error::new(
                error.failure(),
                format!("The config of {}: {problem}", self.label),
            ),
            None => error,
        }
    }

    /// Runs a protocol command, with a `--NAME PATH` argument for each of the files.
    pub(crate) fn start(&self, command: &str, files: &[(&str, &[u8])]) -> Result<Process> {
        let mut config_path = None;
        let started = match &self.kind {
            Kind::Command { path, arguments } => {
                let mut process = Command::new(path);
                process
                    .args(arguments)
                    .arg(command)
                    .current_dir(&self.folder)
                    .envs(ENVIRONMENT);
                let mut open_files = Vec::new();
                for (name, content) in files {
                    let (path, file) = private_file(content).map_err(|cause| {
                        Error::transient(format!(
                            "Cannot write a temporary file ({cause}). Free some space, or set TMPDIR."
                        ))
                        .with_cause(cause)
                    })?;
                    process.arg(format!("--{name}")).arg(&path);
                    open_files.push(file);
                    if *name == "config" {
                        config_path = Some(path.display().to_string());
                    }
                }
                Process::start(process, &self.label, None, Box::new(open_files))
            }
            Kind::Image { name, docker_args } => {
                let container = Container::create(name, docker_args, command, files, &self.folder)?;
                config_path = Some(container::path_of("config"));
                Process::start(
                    container.attach(),
                    &self.label,
                    Some(container.id.clone()),
                    Box::new(container),
                )
            }
        };
        let mut process = started.map_err(|cause| {
            Error::config(format!(
                "Cannot start {} ({cause}). Check that it is installed and executable.",
                self.label
            ))
            .with_cause(cause)
        })?;
        process.config_path = config_path;
        Ok(process)
    }
}

/// Looks for a program beside this one, and then on `PATH`.
fn find_installed(name: &str) -> Option<PathBuf> {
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
