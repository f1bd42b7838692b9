//! Makes one outcome of several failures.

use tidemark_protocol::{Error, Failure, Result};

/// The class that most needs a person: what must be mended outranks what a retry may clear.
pub(crate) fn gravest(failures: &[Failure]) -> Option<Failure> {
    [Failure::Config, Failure::System, Failure::Transient]
        .into_iter()
        .find(|class| failures.contains(class))
}

/// One error for several, a line each, of the gravest class among them.
pub(crate) fn combine(errors: Vec<Error>) -> Result<()> {
    let failures: Vec<_> = errors.iter().map(Error::failure).collect();
    let Some(failure) = gravest(&failures) else {
        return Ok(());
    };
    let mut lines: Vec<_> = errors.iter().map(Error::to_string).collect();
    lines.dedup();
    Err(Error::new(failure, lines.join("\n")))
}
