//! Asks the server whether a silent session is still at work.

use std::time::Duration;

use tidemark_net::watchdog::{Activity, Monitor};
use tidemark_protocol::Failure;
use tidemark_sql::pool::MARKER;

use super::Server;
use crate::failure;

impl Monitor for Server {
    fn socket_timeout(&self) -> Option<Duration> {
        self.socket_timeout
    }

    async fn activity(&self, session: &str) -> Activity {
        let mut connection = match self.open_session().await {
            Ok(connection) => connection,
            Err(error) if error.failure() == Failure::Config || failure::number(&error).is_some() => {
                return Activity::Unknown;
            }
            Err(_) => return Activity::Stalled,
        };
        // A user needs no privilege to see its own sessions. The states that are left out are MySQL's and
        // MariaDB's names for waiting on the network.
        let sql = format!(
            "{MARKER}activity */ SELECT 1 FROM information_schema.PROCESSLIST WHERE ({session}) \
             AND COMMAND <> 'Sleep'
             AND COALESCE(STATE, '') NOT IN ('Sending to client', 'Receiving from client', \
               'Writing to net', 'Reading from net')"
        );
        let activity = match connection.query(&sql).await {
            Ok(Ok(rows)) if !rows.is_empty() => Activity::Working,
            Ok(Err(_)) => Activity::Unknown,
            _ => Activity::Stalled,
        };
        connection.close().await;
        activity
    }
}
