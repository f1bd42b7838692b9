//! The remedies for server errors that mean the same to a reader and to a writer.

use tidemark_protocol::Error;
use tidemark_protocol::Failure::{self, Config, Transient};

const LOGIN: &str = "Check username and password.";
const PAM: &str = "Check username and password. With IAM, check the region, that host is the server's own name, \
                   that the role was granted rds_iam, and that a policy allows rds-db:connect for it.";
const ACCESS: &str =
    "Check username, ssl_mode and any client certificate, and that pg_hba.conf admits this client.";
const DATABASE: &str = "Check database, whose case matters, and that this role may connect to it.";
const RETRY: &str = "Run the sync again once the server is available.";

/// The error for a server's message. Without a remedy, it counts as a bug.
pub fn explain(code: &str, message: &str, remedy: Option<(Failure, &str)>) -> Error {
    let cause = format!("{} (SQLSTATE {code})", message.trim_end_matches('.'));
    match remedy {
        Some((failure, remedy)) => Error::new(failure, format!("{cause}. {remedy}")),
        None => Error::system(cause),
    }
}

/// Who must act on a SQLSTATE code, and what to do.
pub fn common(code: &str, message: &str) -> Option<(Failure, &'static str)> {
    Some(match (code.get(..2)?, code) {
        _ if lacks_connections(code, message) => {
            (Transient, "Run the sync again when the server is less busy.")
        }
        (_, "08P01") => return pooler_remedy(message),
        // RDS checks a token through PAM.
        ("28", _) if message.starts_with("PAM") => (Config, PAM),
        (_, "28P01") => (Config, LOGIN),
        ("28", _) => (Config, ACCESS),
        ("3D", _) | (_, "57P04") => (Config, DATABASE),
        (_, "25P03" | "25P04" | "57P05") => (
            Transient,
            "Run the sync again. If the destination is slow, raise the timeout that the message names for \
             this role.",
        ),
        ("53", _) => (
            Transient,
            "Free memory or disk space on the server, and run the sync again.",
        ),
        ("08" | "57" | "58", _) | (_, "55006") => (Transient, RETRY),
        (_, "XX001" | "XX002") => (
            Config,
            "The server's data is damaged. Rebuild the index or restore the table.",
        ),
        _ => return None,
    })
}

/// Whether the server or a pooler has no connection to spare.
pub fn lacks_connections(code: &str, message: &str) -> bool {
    let phrases = ["no more connections", "too many", "query_wait_timeout"];
    code == "53300" || (code == "08P01" && phrases.iter().any(|phrase| message.contains(phrase)))
}

/// Whether a login that was refused this way could succeed with TLS turned on or off.
pub(crate) fn may_depend_on_tls(code: &str, message: &str) -> bool {
    // PgBouncer has no specific code for a refusal of plain text.
    code == "28000" || message == "SSL required"
}

/// PgBouncer gives nearly every error the code of a protocol violation, so only its text tells them apart.
fn pooler_remedy(message: &str) -> Option<(Failure, &'static str)> {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if says(&["authentication failed", "no such user", "wrong password type"]) {
        Some((Config, LOGIN))
    } else if says(&["SSL required", "login rejected", "not allowed"]) {
        Some((Config, ACCESS))
    } else if says(&["database"]) && says(&["no such", "does not exist", "permission denied"]) {
        Some((Config, DATABASE))
    } else if says(&["statement pooling"]) {
        Some((Config, "Set PgBouncer's pool_mode to transaction or session."))
    } else if says(&["timeout", "server", "shutting down", "pooler", "database"]) {
        Some((Transient, RETRY))
    } else {
        None
    }
}
