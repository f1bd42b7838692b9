//! Classifies the server's errors, and adds a remedy to each.

use std::fmt;

use tidemark_protocol::Error;
use tidemark_protocol::Failure::{self, Config, Transient};

pub(crate) const NO_SUCH_DATABASE: u16 = 1049;
pub(crate) const NO_SUCH_TABLE: u16 = 1146;
pub(crate) const NEEDS_GLOBAL_PRIVILEGE: u16 = 1227;

/// The server's number for an error that it reported.
pub(crate) fn number(error: &Error) -> Option<u16> {
    error.find_cause().map(|Reported(number, _)| *number)
}

pub(crate) const LOCK_WAIT_TIMEOUT: u16 = 1205;
const WRONG_VALUE: u16 = 1525;

/// The number and the SQLSTATE of an error that the server reported.
#[derive(Debug)]
struct Reported(u16, String);

impl fmt::Display for Reported {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "error {} (SQLSTATE {})", self.0, self.1)
    }
}

impl std::error::Error for Reported {}

/// The number of an error whose message may quote a stored value. MySQL files many of those under the general
/// class HY, so this goes by the errors that are known not to.
pub(crate) fn number_if_quoting_data(error: &Error) -> Option<u16> {
    let Reported(number, state) = error.find_cause()?;
    let is_about_data = ["21", "22", "23", "45"]
        .iter()
        .any(|class| state.starts_with(class));
    (is_about_data || failure_and_remedy(*number, state).is_none() || *number == WRONG_VALUE)
        .then_some(*number)
}

/// Explains an error that the server reported.
pub(crate) fn from_server(number: u16, state: &str, message: &str) -> Error {
    let cause = format!("{} (error {number})", message.trim_end_matches('.'));
    let explained = match failure_and_remedy(number, state) {
        Some((failure, remedy)) => Error::new(failure, format!("{cause}. {remedy}")),
        None => Error::system(cause),
    };
    explained.with_cause(Reported(number, state.to_owned()))
}

/// The kind of failure and the remedy for an error number, or else for the class of its SQLSTATE.
fn failure_and_remedy(number: u16, state: &str) -> Option<(Failure, &'static str)> {
    Some(match (number, state.get(..2).unwrap_or_default()) {
        (1045 | 1130 | 1698, _) => (
            Config,
            "Check username and password, that the user may log in from this host, \
             and any client certificate. With IAM, check the region and the policy's rds-db:connect.",
        ),
        (1820 | 1862 | 3118 | 4151, _) => (Config, "Unlock the user, or give it a new password."),
        (3159, _) => (Config, "Set ssl_mode to required."),
        (1044 | NO_SUCH_DATABASE, _) => (
            Config,
            "Check database, whose case may matter, and grant the user SELECT on it.",
        ),
        (1142 | 1143 | 1370 | NEEDS_GLOBAL_PRIVILEGE, _) => {
            (Config, "Grant the user that privilege, or deselect the stream.")
        }
        (1054 | NO_SUCH_TABLE, _) => (
            Config,
            "If it was dropped or renamed, refresh the catalog. Otherwise check the stream's filter or query.",
        ),
        (1356 | 1449, _) => (
            Config,
            "Fix the view's definition or its definer, or deselect it.",
        ),
        (1040 | 1203 | 1226, _) => (
            Transient,
            "Run the sync again when the server is less busy, or lower max_db_connections.",
        ),
        (1129, _) => (
            Transient,
            "Flush the server's host cache, and run the sync again.",
        ),
        (3024, _) => (
            Transient,
            "To lift the limit, add `sessionVariables=max_execution_time=0` to jdbc_url_params.",
        ),
        (1969, _) => (
            Transient,
            "To lift the limit, add `sessionVariables=max_statement_time=0` to jdbc_url_params.",
        ),
        (LOCK_WAIT_TIMEOUT | 1213 | 1412, _) => (
            Transient,
            "Run the sync again once the change or the lock on the table has ended.",
        ),
        (1021 | 1037 | 1038 | 1041 | 1114, _) => (
            Transient,
            "Free memory or disk space on the server, or index the cursor, and run the sync again.",
        ),
        (1028 | 1047 | 1053 | 1317 | 1927 | 4031, _) | (_, "08" | "70") => {
            (Transient, "Run the sync again once the server is available.")
        }
        (1193 | 1229 | 1231 | 1232 | 1238, _) => (Config, "Check sessionVariables in jdbc_url_params."),
        (1792, _) => (
            Config,
            "Sources are only read. Remove what writes from the stream's filter, query or view.",
        ),
        (1111 | 1267 | WRONG_VALUE, _) | (_, "21" | "22" | "42" | "45") => (
            Config,
            "Check the stream's filter or query, and the definition of the view if it is one.",
        ),
        _ => return None,
    })
}
