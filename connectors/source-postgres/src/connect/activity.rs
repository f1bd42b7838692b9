//! Asks the server whether a silent session is still working, to tell a slow query from a dead connection.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, Row};
use tidemark_net::watchdog::{Activity, Monitor};
use tidemark_postgres::activity::{self, POOLER_WAIT};
use tidemark_protocol::Failure;
use tidemark_sql::pool::MARKER;

use super::Server;

impl Monitor for Server {
    fn socket_timeout(&self) -> Option<Duration> {
        self.login.socket_timeout
    }

    async fn activity(&self, session: &str) -> Activity {
        let mut connection = match self.attempt(self.working_options()).await {
            Ok(Ok(connection)) => connection,
            Ok(Err(sqlx::Error::Database(_))) => return Activity::Unknown,
            Err(error) if error.failure() == Failure::Config => return Activity::Unknown,
            _ => return Activity::Stalled,
        };
        let sql = format!("{MARKER}activity */ {}", activity::question(session));
        let answer = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection);
        let rows = match tokio::time::timeout(POOLER_WAIT, answer).await {
            Ok(Ok(rows)) => rows,
            Ok(Err(sqlx::Error::Database(_))) | Err(_) => return Activity::Unknown,
            Ok(Err(_)) => return Activity::Stalled,
        };
        let _ = connection.close().await;
        activity::of_answer(rows.first().and_then(|row| row.try_get(0).ok()))
    }
}
