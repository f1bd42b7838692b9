//! Asks the server whether a silent session is still working, to tell a slow query from a dead connection.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, Row};
use tidemark_protocol::Failure;
use tidemark_sql::pool::MARKER;
use tidemark_sql::watchdog::{Activity, Monitor};

use super::Server;
use crate::quote;

/// A pooler lets a client log in, and then keeps its query waiting while all server connections are busy.
const POOLER_WAIT: Duration = Duration::from_secs(10);

/// The `pg_stat_activity` condition for a session. It matches the marker in the query text, because behind a
/// pooler each transaction may run in a different server process.
pub(super) fn running(marker: &str) -> String {
    format!(
        "backend_type = 'client backend' AND starts_with(query, {})",
        quote::text(marker)
    )
}

impl Monitor for Server {
    fn socket_timeout(&self) -> Option<Duration> {
        self.socket_timeout
    }

    async fn activity(&self, session: &str) -> Activity {
        let mut connection = match self.attempt(self.working_options()).await {
            Ok(Ok(connection)) => connection,
            Ok(Err(sqlx::Error::Database(_))) => return Activity::Unknown,
            Err(error) if error.failure() == Failure::Config => return Activity::Unknown,
            _ => return Activity::Stalled,
        };
        // With `track_activities` off no query text is shown, so any busy session of the role may be ours.
        let sql = format!(
            "{MARKER}activity */ SELECT bool_or(state = 'active') FROM pg_stat_activity
             WHERE (state = 'active' AND {session} OR state = 'disabled' AND usename = session_user)
               AND pid <> pg_backend_pid() AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')"
        );
        let answer = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection);
        let rows = match tokio::time::timeout(POOLER_WAIT, answer).await {
            Ok(Ok(rows)) => rows,
            Ok(Err(sqlx::Error::Database(_))) | Err(_) => return Activity::Unknown,
            Ok(Err(_)) => return Activity::Stalled,
        };
        let _ = connection.close().await;
        match rows.first().and_then(|row| row.try_get(0).ok()) {
            Some(true) => Activity::Working,
            Some(false) => Activity::Unknown,
            None => Activity::Stalled,
        }
    }
}
