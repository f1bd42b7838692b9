//! The query that tells a slow statement from a dead connection.

use std::time::Duration;

use tidemark_net::watchdog::Activity;

use crate::quote;

/// A pooler lets a client log in, and then keeps its query waiting while all server connections are busy.
pub const POOLER_WAIT: Duration = Duration::from_secs(10);

/// The `pg_stat_activity` condition for a session. It matches the marker in the query text, because behind a
/// pooler each transaction may run in a different server process.
pub fn running(marker: &str) -> String {
    format!(
        "backend_type = 'client backend' AND starts_with(query, {})",
        quote::text(marker)
    )
}

/// Asks whether the session that meets a condition on `pg_stat_activity` is at work.
pub fn question(session: &str) -> String {
    // With `track_activities` off no query text is shown, so any busy session of the role may be ours.
    format!(
        "SELECT bool_or(state = 'active') FROM pg_stat_activity
         WHERE (state = 'active' AND {session} OR state = 'disabled' AND usename = session_user)
           AND pid <> pg_backend_pid() AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')"
    )
}

/// What the answer to [`question`] means.
pub fn of_answer(answer: Option<bool>) -> Activity {
    match answer {
        Some(true) => Activity::Working,
        Some(false) => Activity::Unknown,
        None => Activity::Stalled,
    }
}
