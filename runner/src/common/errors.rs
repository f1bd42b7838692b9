//! Combines several errors into one, and words them for the log.

use tidemark_protocol::{Error, Failure, Result};

/// The exit code for a failure that a retry may clear.
pub(crate) const TRY_AGAIN: u8 = 75;

/// The class that decides the exit code: a failure that the user must fix outranks one that a retry may
/// clear.
pub(crate) fn most_severe(failures: &[Failure]) -> Option<Failure> {
    [Failure::Config, Failure::System, Failure::Transient]
        .into_iter()
        .find(|class| failures.contains(class))
}

/// One error with a line for each of `errors`, and the most severe of their classes.
pub(crate) fn combine(errors: Vec<Error>) -> Result<()> {
    let failures: Vec<_> = errors.iter().map(Error::failure).collect();
    let Some(failure) = most_severe(&failures) else {
        return Ok(());
    };
    let mut lines: Vec<_> = errors.iter().map(describe).collect();
    lines.dedup();
    Err(Error::new(failure, lines.join("\n")))
}

/// The text to log. A system error also shows its causes, for a bug report. Other messages name their own
/// remedy.
pub(crate) fn describe(error: &Error) -> String {
    if error.failure() == Failure::System {
        error.internal_message()
    } else {
        error.to_string()
    }
}

/// Logs a failure, and returns its class.
pub(crate) fn report(outcome: Result<()>) -> Option<Failure> {
    let error = outcome.err()?;
    for line in describe(&error).lines() {
        log::error!("{line}");
    }
    Some(error.failure())
}
