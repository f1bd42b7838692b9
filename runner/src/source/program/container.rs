//! A connector's container. Its files are copied in, not mounted, so none touches this host's disk.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use tidemark_protocol::{Error, Result};

use super::ENVIRONMENT;

const FOLDER: &str = "tidemark";

/// Removed when dropped, and by Docker itself when the connector exits.
pub(super) struct Container {
    pub(super) id: String,
}

impl Container {
    pub(super) fn create(
        image: &str,
        docker_args: &[String],
        command: &str,
        files: &[(&str, &[u8])],
        folder: &Path,
    ) -> Result<Self> {
        let mut create = Command::new("docker");
        // Without a log driver, Docker keeps no copy of the records.
        create.current_dir(folder).args([
            "create",
            "--rm",
            "--interactive",
            "--log-driver=none",
            "--label=tidemark",
        ]);
        create
            .args(ENVIRONMENT.map(|(name, value)| format!("--env={name}={value}")))
            .args(docker_args)
            .args(["--", image, command]);
        for (name, _) in files {
            create.arg(format!("--{name}")).arg(path_of(name));
        }
        let failed = |cause: io::Error| {
            Error::config(format!(
                "Cannot start image {image} ({cause}). Check that Docker runs, and `image` and `docker_args`."
            ))
            .with_cause(cause)
        };
        let container = Self {
            id: docker(create, &[]).map_err(failed)?,
        };
        if !files.is_empty() {
            let mut copy = Command::new("docker");
            copy.args(["cp", "-", &format!("{}:/", container.id)]);
            archive(files)
                .and_then(|archive| docker(copy, &archive))
                .map_err(failed)?;
        }
        Ok(container)
    }

    /// The command that starts the container, with its stdin, stdout and signals connected.
    pub(super) fn attach(&self) -> Command {
        let mut start = Command::new("docker");
        start.args(["start", "--attach", "--interactive", &self.id]);
        start
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = remove_command(&self.id).status();
    }
}

/// Where a connector finds one of its files inside the container.
pub(super) fn path_of(name: &str) -> String {
    format!("/{FOLDER}/{name}.json")
}

/// The command that kills and removes a container.
pub(super) fn remove_command(id: &str) -> Command {
    let mut remove = Command::new("docker");
    remove
        .args(["rm", "--force", id])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    remove
}

fn archive(files: &[(&str, &[u8])]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        // The image decides which user runs, and some connectors rewrite their config.
        header.set_mode(0o666);
        archive.append_data(&mut header, format!("{FOLDER}/{name}.json"), *content)?;
    }
    archive.into_inner()
}

/// Runs a Docker command with `input` on its stdin, and returns its stdout.
fn docker(mut command: Command, input: &[u8]) -> io::Result<String> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    // A failed write is reported last, since Docker's own message says more.
    let written = child.stdin.take().expect("stdin is piped").write_all(input);
    let output = child.wait_with_output()?;
    if !output.status.success() {
        return Err(io::Error::other(
            String::from_utf8_lossy(&output.stderr).trim().replace('\n', " "),
        ));
    }
    written?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
