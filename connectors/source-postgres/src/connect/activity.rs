//! Asks the server whether a silent session is still working, to tell a slow query from a dead connection.

use std::time::Duration;

use tidemark_net::watchdog::{Activity, Monitor};
use tidemark_postgres::activity::{self, POOLER_WAIT};
use tidemark_protocol::Failure;
use tidemark_sql::pool::MARKER;

use super::Server;
use crate::failure;

impl Monitor for Server {
    fn socket_timeout(&self) -> Option<Duration> {
        self.login.socket_timeout
    }

    async fn activity(&self, session: &str) -> Activity {
        let mut connection = match self.log_in().await {
            Ok(connection) => connection,
            Err(error) if error.failure() == Failure::Config || failure::code(&error).is_some() => {
                return Activity::Unknown;
            }
            Err(_) => return Activity::Stalled,
        };
        connection.queue(&format!("{MARKER}activity */"), &activity::question(session));
        let rows = match tokio::time::timeout(POOLER_WAIT, connection.reply()).await {
            Ok(Ok(reply)) if reply.refusal.is_none() => reply.rows,
            Ok(Err(error)) if failure::code(&error).is_none() => return Activity::Stalled,
            _ => return Activity::Unknown,
        };
        connection.close().await;
        activity::of_answer(rows.first().and_then(|row| row.get(0)).map(|text| text == "t"))
    }
}
