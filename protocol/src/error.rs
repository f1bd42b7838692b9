//! Errors, classed by the reaction that they call for.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The result of anything that a connector does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Who must act on an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Failure {
    /// The user must change a setting, a privilege or an input file. Airbyte does not retry.
    #[serde(rename = "config_error")]
    Config,
    /// The same run may succeed later.
    #[serde(rename = "transient_error")]
    Transient,
    /// A fault in the connector or the server.
    #[serde(rename = "system_error")]
    System,
}

/// A failure with a message for users, which names the cause and the remedy.
#[derive(Clone, Debug)]
pub struct Error {
    failure: Failure,
    message: String,
}

impl Error {
    /// An error of the given class.
    pub fn new(failure: Failure, message: impl Into<String>) -> Self {
        Self {
            failure,
            message: message.into(),
        }
    }

    /// An error that the user must mend.
    pub fn config(message: impl Into<String>) -> Self {
        Self::new(Failure::Config, message)
    }

    /// An error that a retry may clear.
    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(Failure::Transient, message)
    }

    /// An error that no setting explains. The remedy is always a bug report, so it is added here.
    pub fn system(cause: impl fmt::Display) -> Self {
        Self::new(
            Failure::System,
            format!("{cause}. If this happens again, report it as a bug."),
        )
    }

    /// Several faults for the user to mend, as one error.
    pub fn all(errors: Vec<Self>) -> Self {
        Self::config(errors.iter().map(Self::to_string).collect::<Vec<_>>().join("\n"))
    }

    /// Puts the file, stream or step that failed before the message.
    #[must_use]
    pub fn context(self, subject: impl fmt::Display) -> Self {
        Self::new(self.failure, format!("{subject}: {}", self.message))
    }

    /// Who must act.
    pub fn failure(&self) -> Failure {
        self.failure
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
