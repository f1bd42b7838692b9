//! Gives the warehouse's errors their class and their remedy.

use tidemark_postgres::messages::ServerMessage;
use tidemark_postgres::remedies;
use tidemark_protocol::Error;
use tidemark_protocol::Failure::{self, Config, Transient};

const DEPENDENT_OBJECTS: &str = "Drop what depends on the table's column, run again, and create it again.";

pub(super) fn explain(refusal: ServerMessage) -> Error {
    let remedy = remedy(&refusal.code, &refusal.message);
    let cause = match remedy {
        // Here the detail names the view, and quotes no row.
        Some((_, DEPENDENT_OBJECTS)) if !refusal.detail.is_empty() => {
            format!("{refusal}: {}", refusal.detail)
        }
        _ => refusal.to_string(),
    };
    remedies::explain(&refusal.code, &cause, remedy).with_cause(refusal)
}

pub(super) fn explain_login(refusal: ServerMessage) -> Error {
    let remedy = remedies::common(&refusal.code, &refusal.message)
        .unwrap_or((Config, "Check database, and that this role may connect to it."));
    remedies::explain(&refusal.code, &refusal.message, Some(remedy)).with_cause(refusal)
}

/// The server's message, if it refused a value or a row.
pub(super) fn refused_data(error: &Error) -> Option<&ServerMessage> {
    let refusal = error.find_cause::<ServerMessage>()?;
    ["22", "23", "54"]
        .iter()
        .any(|class| refusal.code.starts_with(class))
        .then_some(refusal)
}

pub(super) fn is_duplicate_key(error: &Error) -> bool {
    refused_data(error).is_some_and(|refusal| refusal.code == "23505")
}

fn remedy(code: &str, message: &str) -> Option<(Failure, &'static str)> {
    Some(match (code.get(..2)?, code) {
        (_, "42501") if message.contains("row-level security") => (
            Config,
            "Run ALTER TABLE … NO FORCE ROW LEVEL SECURITY, or give the sink's role BYPASSRLS.",
        ),
        (_, "42501") => (
            Config,
            "The role needs TEMPORARY on the database, and USAGE and CREATE on the schema. To change a column's \
             type, it must own the table and the views on that column.",
        ),
        (_, "25006") => (Config, "Point the sink at a primary, with a role that may write."),
        (_, "2BP01" | "0A000") => (Config, DEPENDENT_OBJECTS),
        (_, "57014") => (
            Transient,
            "If statement_timeout cancelled it, add `options=-c statement_timeout=0` to the sink's jdbc_url_params. \
             Otherwise run the sync again.",
        ),
        (_, "55P03") | ("40", _) => (
            Transient,
            "Another transaction holds a lock on the table. Run the sync again when it has ended.",
        ),
        ("22" | "23" | "27" | "2F" | "38" | "39" | "3F" | "42" | "54" | "P0", _) | (_, "55000" | "55P02") => {
            (
                Config,
                "Check what was added to the table or depends on it, such as a constraint, a trigger or a view, and the \
             sink's `schema` and jdbc_url_params. A key column whose type has no order needs `text_columns`.",
            )
        }
        _ => return remedies::common(code, message),
    })
}
