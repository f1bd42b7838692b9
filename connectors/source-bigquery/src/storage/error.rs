//! Tells a read that BigQuery refuses, which may work by another route, from a read that has failed.

use std::fmt;

use tidemark_protocol::Error;

/// Why a read stopped, after any retries.
pub(crate) enum ReadError {
    /// A new session or a query may still work.
    Refused(Refusal),
    Failed(Error),
}

/// BigQuery will not serve a read: a permission is missing, a type or a filter is not supported, or the
/// session has expired.
pub(crate) struct Refusal {
    pub(super) reason: String,
    pub(crate) is_permission_denied: bool,
}

impl ReadError {
    pub(crate) fn refused(reason: impl Into<String>) -> Self {
        Self::Refused(Refusal {
            reason: reason.into(),
            is_permission_denied: false,
        })
    }
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.reason)
    }
}
