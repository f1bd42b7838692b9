//! What the Postgres and MySQL servers' builders share.

use crate::SandboxOptions;

/// The options of a SQL server that has not started. `T` holds those that only one kind of server has.
#[must_use]
pub struct Builder<T> {
    pub(crate) own: T,
    pub(crate) sandbox: SandboxOptions,
    pub(crate) settings: String,
    pub(crate) files: Vec<(String, Vec<u8>)>,
}

impl<T> Builder<T> {
    pub(crate) fn new(own: T) -> Self {
        Self {
            own,
            sandbox: SandboxOptions::default(),
            settings: String::new(),
            files: Vec::new(),
        }
    }

    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings += &format!("{name} = '{value}'\n");
        self
    }

    /// Puts a file in the data directory, where the TLS settings look for it.
    pub fn file(mut self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.files.push((name.into(), content.as_ref().into()));
        self
    }

    /// Declares a port for another program in the sandbox, such as PgBouncer or sshd.
    pub fn port(mut self, port: u16) -> Self {
        self.sandbox.ports.push(port);
        self
    }

    /// Joins a Docker network. There the server's host is `sandbox().container_name()`, with the usual port.
    pub fn network(mut self, name: &str) -> Self {
        self.sandbox.network = Some(name.into());
        self
    }

    /// Runs as a local process, so that no Docker proxy sits in front of the port.
    pub fn local(mut self) -> Self {
        self.sandbox.local = true;
        self
    }
}
