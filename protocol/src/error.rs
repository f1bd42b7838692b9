//! Errors, classed by the reaction that they call for.

use std::error::Error as StdError;
use std::fmt::{self, Write};
use std::sync::Arc;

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
///
/// It may also keep the error that caused it. Code that reacts to one kind of error asks
/// [`find_cause`](Self::find_cause), and never reads the message.
// Boxed, so that a `Result<()>` in a row loop fits a register.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    failure: Failure,
    message: String,
    cause: Option<Arc<dyn StdError + Send + Sync>>,
}

impl Error {
    /// An error of the given class.
    pub fn new(failure: Failure, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            failure,
            message: message.into(),
            cause: None,
        }))
    }

    /// An error that the user must fix.
    pub fn config(message: impl Into<String>) -> Self {
        Self::new(Failure::Config, message)
    }

    /// An error that a retry may clear.
    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(Failure::Transient, message)
    }

    /// An error that no setting explains. The remedy is always a bug report, so it is added here.
    pub fn system(problem: impl fmt::Display) -> Self {
        Self::new(
            Failure::System,
            format!("{problem}. If this happens again, report it as a bug."),
        )
    }

    /// Several problems for the user to fix, as one error. It keeps the first cause among them.
    pub fn all(errors: Vec<Self>) -> Self {
        let messages: Vec<_> = errors.iter().map(Self::to_string).collect();
        let mut all = Self::config(messages.join("\n"));
        all.0.cause = errors.into_iter().find_map(|error| error.0.cause);
        all
    }

    /// Fails with [`Error::all`] unless `errors` is empty.
    pub fn require_none(errors: Vec<Self>) -> Result<()> {
        if errors.is_empty() {
            Ok(())
        } else {
            Err(Self::all(errors))
        }
    }

    /// A system error that has nothing to add to its cause.
    pub fn unexpected(cause: impl StdError + Send + Sync + 'static) -> Self {
        Self::system(&cause).with_cause(cause)
    }

    /// Keeps the error that led to this one. Its text, and that of its own causes, reaches Airbyte as
    /// `internal_message`, so none of them may hold a secret.
    #[must_use]
    pub fn with_cause(mut self, cause: impl StdError + Send + Sync + 'static) -> Self {
        self.0.cause = Some(Arc::new(cause));
        self
    }

    /// Puts the file, stream or step that failed before the message.
    #[must_use]
    pub fn context(mut self, subject: impl fmt::Display) -> Self {
        self.0.message = format!("{subject}: {}", self.0.message);
        self
    }

    /// Who must act on the error.
    pub fn failure(&self) -> Failure {
        self.0.failure
    }

    /// The nearest cause of type `T`.
    pub fn find_cause<T: StdError + 'static>(&self) -> Option<&T> {
        self.causes().find_map(|cause| cause.downcast_ref())
    }

    /// The message followed by each of its causes, for a bug report.
    pub fn internal_message(&self) -> String {
        let mut text = self.0.message.clone();
        for cause in self.causes() {
            let _ = write!(text, "\nCaused by: {cause}");
        }
        text
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        std::iter::successors(self.source(), |cause| (*cause).source())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.0.cause.as_deref()?)
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn a_cause_is_found_through_context_and_other_errors() {
        let inner = Error::transient("No reply.").with_cause(io::Error::from(io::ErrorKind::TimedOut));
        let outer = Error::config("Check the host.")
            .with_cause(inner)
            .context("Stream orders");
        assert_eq!(
            outer.find_cause::<io::Error>().unwrap().kind(),
            io::ErrorKind::TimedOut
        );
        assert!(outer.find_cause::<fmt::Error>().is_none());
        assert_eq!(outer.to_string(), "Stream orders: Check the host.");
        assert_eq!(
            outer.internal_message(),
            "Stream orders: Check the host.\nCaused by: No reply.\nCaused by: timed out"
        );
    }
}
