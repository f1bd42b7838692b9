//! A read-only transaction on a connection of its own, for rows that are too many to keep in memory.

use tidemark_postgres::messages::ServerMessage;
use tidemark_protocol::Result;
use tidemark_sql::pool::Lease;

use super::{END, Row, copy_statement};
use crate::connect::{Connection, Server};
use crate::failure::classify;

/// Dropping it closes its connection.
pub(crate) struct Transaction {
    connection: Connection,
    lease: Lease<Server>,
}

impl Transaction {
    pub(super) fn new(connection: Connection, lease: Lease<Server>) -> Self {
        Self { connection, lease }
    }

    /// Queues statements to be sent with the next query, which saves a round trip. That query returns their rows.
    pub(crate) fn queue(&mut self, sql: &str) {
        self.connection.queue(&self.lease.marker, sql);
    }

    pub(crate) async fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.queue(sql);
        self.rows().await
    }

    async fn rows(&mut self) -> Result<Vec<Row>> {
        self.lease.wait(self.connection.reply()).await??.into_rows()
    }

    /// Runs exactly one statement, and only once the transaction is known to be read-only.
    pub(crate) async fn execute_one(&mut self, statement: &str) -> Result<()> {
        self.rows().await?;
        self.connection.queue_one_statement(&self.lease.marker, statement);
        self.rows().await.map(drop)
    }

    /// Starts to copy out a query's rows, in binary. Also returns the rows of the statements that were queued.
    pub(crate) async fn copy(&mut self, select: &str) -> Result<(Vec<Row>, Copy<'_>)> {
        let request = self.connection.queue(&self.lease.marker, &copy_statement(select));
        let earlier = self.connection.reply_through(request - 1, usize::MAX);
        let rows = self.lease.wait(earlier).await??.into_rows()?;
        let copy = Copy {
            transaction: self,
            request,
        };
        Ok((rows, copy))
    }

    /// Ends the transaction, without waiting for the server. An error is ignored, because the rows that were read
    /// are valid either way.
    pub(crate) async fn finish(mut self) {
        self.queue(END);
        if let Ok(Ok(())) = self.lease.wait(self.connection.flush()).await {
            self.lease.give_back(self.connection);
        }
    }
}

/// The messages of a COPY. The server sends one per row.
pub(crate) struct Copy<'a> {
    transaction: &'a mut Transaction,
    request: u64,
}

impl Copy<'_> {
    #[inline]
    pub(crate) async fn next(&mut self) -> Result<Option<&[u8]>> {
        let Transaction { connection, lease } = &mut *self.transaction;
        while !connection.is_answered(self.request) {
            // CopyData and ErrorResponse.
            match connection.next_message()? {
                Some(b'd') => return Ok(Some(connection.body())),
                Some(b'E') => return Err(classify(ServerMessage::parse(connection.body()))),
                Some(_) => {}
                None => lease.wait(connection.read_more()).await??,
            }
        }
        Ok(None)
    }

    /// Frees the latest row, before a long wait.
    pub(crate) fn discard_row(&mut self) {
        self.transaction.connection.discard_message();
    }
}
