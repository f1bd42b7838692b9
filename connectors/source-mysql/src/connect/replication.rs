//! A connection for the binlog.

use std::sync::Arc;

use bytes::Bytes;
use mysql_common::constants::CapabilityFlags;
use tidemark_net::watchdog::Watchdog;
use tidemark_protocol::Result;

use super::{Connection, Server, ServerError};

pub(crate) struct Replication {
    connection: Connection,
    watchdog: Watchdog<Server>,
}

impl Server {
    pub(crate) async fn replicate(self: &Arc<Self>) -> Result<Replication> {
        let connection = self
            .within_connect_timeout(self.log_in(CapabilityFlags::empty()))
            .await?;
        Ok(Replication {
            watchdog: Watchdog::new(self, format!("ID = {}", connection.id)),
            connection,
        })
    }
}

impl Replication {
    /// The next packet. The inner error is the server's.
    #[inline]
    pub(crate) async fn next(&mut self) -> Result<Result<Bytes, ServerError>> {
        while !self.connection.has_next_packet() {
            self.watchdog.wait(self.connection.read_more()).await??;
        }
        self.connection.take_packet()
    }

    /// Sends a command.
    pub(crate) async fn request(&mut self, command: &[u8]) -> Result<()> {
        self.connection.send_first(command).await
    }

    /// Runs one statement that returns no rows.
    pub(crate) async fn execute(&mut self, statement: &str) -> Result<()> {
        self.watchdog.wait(self.connection.query(statement)).await???;
        Ok(())
    }
}
