//! Turns the server's errors into errors that say who must act, and how.

use tidemark_postgres::messages::ServerMessage;
use tidemark_postgres::remedies::{self, explain};
use tidemark_protocol::Error;
use tidemark_protocol::Failure::{self, Config, Transient};

const BUSY: &str = "Run the sync again when the server is less busy, or lower max_db_connections.";

pub(crate) const LOCK_TIMEOUT: &str = "55P03";

/// The SQLSTATE code of an error that the server reported.
pub(crate) fn code(error: &Error) -> Option<&str> {
    Some(&error.find_cause::<ServerMessage>()?.code)
}

/// Explains an error that the server reported. Its detail is left out, since that can quote rows and foreign
/// servers' options.
pub(crate) fn classify(refusal: ServerMessage) -> Error {
    let ServerMessage { code, message, .. } = &refusal;
    explain(code, message, remedy(code, message)).with_cause(refusal)
}

/// Whether the server could not convert some text between the database's encoding and UTF-8.
pub(crate) fn is_bad_character(error: &Error) -> bool {
    matches!(code(error), Some("22021" | "22P05"))
}

/// Explains an error that the server reported on a replication connection.
pub(crate) fn from_walsender(code: &str, message: &str) -> Error {
    let specific = match code {
        "08P01" | "42601" => Some((
            Config,
            "Change data capture needs a direct connection. Set host and port to the server's, not a \
             pooler's.",
        )),
        "55006" => Some((
            Transient,
            "Only one run can read a slot at a time. Wait for the other to end, or give each its own slot.",
        )),
        "55000" | "58P01" => Some((Config, "The slot may have lost its WAL. Run `check`.")),
        "42704" => Some((Config, "The slot is gone. Run `check`.")),
        _ => None,
    };
    explain(code, message, specific.or_else(|| remedy(code, message)))
}

/// Like [`from_walsender`], for a whole message.
pub(crate) fn from_refusal(refusal: &ServerMessage) -> Error {
    from_walsender(&refusal.code, &refusal.message)
}

/// Who must act on a SQLSTATE code, and what to do. `None` for a code that suggests a bug.
fn remedy(code: &str, message: &str) -> Option<(Failure, &'static str)> {
    Some(match (code.get(..2)?, code) {
        (_, "57014") => (
            Transient,
            "If statement_timeout cancelled it, add `options=-c statement_timeout=0` to jdbc_url_params. \
             Otherwise run the sync again.",
        ),
        (_, LOCK_TIMEOUT) => (
            Transient,
            "Another transaction holds a lock on the table. Run the sync again when it has ended, or add \
             `options=-c lock_timeout=0` to jdbc_url_params to wait for it.",
        ),
        ("40" | "72", _) => (
            Transient,
            "Run the sync again. On a standby, turn on hot_standby_feedback or raise \
             max_standby_streaming_delay.",
        ),
        _ if remedies::lacks_connections(code, message) => (Transient, BUSY),
        (_, "53400") => (
            Config,
            "Raise that limit for this role, or index the cursor so that no sort is needed.",
        ),
        (_, "08001" | "2F003") | ("HV", _) => (
            Config,
            "If this is a foreign table, check its server and this role's user mapping, or deselect it.",
        ),
        (_, "22021" | "22P05") => (
            Config,
            "A stored value cannot be converted from the database's encoding to UTF-8. Repair the value, \
             deselect its column, or leave its row out with a filter.",
        ),
        (_, "42501") => (
            Config,
            "Grant this role the privilege (CONNECT on the database, USAGE on the schema, SELECT on the \
             table), or deselect the stream.",
        ),
        (_, "42P01" | "42703") | ("3F", _) => (
            Config,
            "If it was dropped or renamed, refresh the source's schema. Otherwise check the stream's filter or query.",
        ),
        (_, "55000") => (
            Config,
            "Make the object readable (a materialized view needs REFRESH MATERIALIZED VIEW), or deselect it.",
        ),
        (_, "25006") => (
            Config,
            "Sources are only read. Remove what writes from the stream's filter, query or view.",
        ),
        ("0A" | "21" | "22" | "2F" | "38" | "39" | "42" | "54" | "P0", _) | (_, "55P02" | "25001") => (
            Config,
            "Check the stream's filter or query, the definition of the view or foreign table, and options in \
             jdbc_url_params.",
        ),
        _ => return remedies::common(code, message),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_classified_by_who_must_act() {
        let class = |code, message| remedy(code, message).map(|(failure, _)| failure);
        for code in [
            "57014", "55P03", "40001", "40P01", "25P03", "57P05", "53300", "57P01", "57P03", "08006",
        ] {
            assert_eq!(class(code, ""), Some(Transient), "{code}");
        }
        for code in [
            "28P01", "3D000", "42501", "42601", "22012", "22021", "25006", "0A000", "55000", "HV00N",
        ] {
            assert_eq!(class(code, ""), Some(Config), "{code}");
        }
        for code in ["XX000", "08P01", "", "é"] {
            assert_eq!(class(code, "invalid message format"), None, "{code}");
        }
        assert_eq!(class("08P01", "SASL authentication failed"), Some(Config));
        assert_eq!(class("08P01", "server conn crashed?"), Some(Transient));
    }
}
