//! A connection that sends statements without waiting for the replies to earlier ones.
//!
//! The server ends its reply to each request with ReadyForQuery. Both are counted, so no reply is taken for
//! another request's, and a result counts as complete only once its end has arrived.

use std::sync::Arc;

use bytes::{Buf, BytesMut};
use tidemark_net::socket::Pipeline;
use tidemark_postgres::Session;
use tidemark_postgres::messages::{HEADER_BYTES, ServerMessage, first_message, message, query};
use tidemark_protocol::{ByteReader, Malformed, Result};
use tidemark_sql::batcher::MAX_SKIPPED_BYTES;

use super::row::{ResultColumn, Row};
use crate::failure::classify;

/// After a larger message, the buffer that held it is freed.
const LARGE_MESSAGE_BYTES: usize = 1 << 20;

pub(crate) struct Connection {
    pipeline: Pipeline,
    /// The length of the latest message, which is still at the front of the buffer.
    message_bytes: usize,
    requests: u64,
    replies: u64,
}

/// What the server sent for some requests.
#[derive(Clone, Default)]
pub(crate) struct Reply {
    pub(crate) rows: Vec<Row>,
    /// The messages of a COPY. Empty if [`is_too_large`](Self::is_too_large).
    pub(crate) copied: Vec<Vec<u8>>,
    pub(crate) is_too_large: bool,
    /// The first error.
    pub(crate) refusal: Option<ServerMessage>,
}

impl Reply {
    pub(crate) fn into_rows(self) -> Result<Vec<Row>> {
        match self.refusal {
            Some(refusal) => Err(classify(refusal)),
            None => Ok(self.rows),
        }
    }
}

impl Connection {
    pub(super) fn new(session: Session) -> Self {
        Self {
            pipeline: Pipeline::new(session.socket, session.buffer),
            message_bytes: 0,
            requests: 0,
            replies: 0,
        }
    }

    /// Queues statements, after the comment `marker`. Returns the number of the request.
    pub(crate) fn queue(&mut self, marker: &str, sql: &str) -> u64 {
        self.queue_request(&query(format!("{marker} {sql}").as_bytes()))
    }

    /// Queues exactly one statement. This uses the extended protocol, in which the server refuses more than one.
    pub(crate) fn queue_one_statement(&mut self, marker: &str, sql: &str) {
        // Parse, Bind, Execute and Sync, with no names, no parameters and no limit on the rows.
        let messages = [
            message(b'P', format!("\0{marker} {sql}\0\0\0").as_bytes()),
            message(b'B', &[0; 8]),
            message(b'E', &[0; 5]),
            message(b'S', &[]),
        ];
        self.queue_request(&messages.concat());
    }

    fn queue_request(&mut self, messages: &[u8]) -> u64 {
        self.pipeline.outgoing().extend_from_slice(messages);
        self.requests += 1;
        self.requests
    }

    pub(crate) fn is_answered(&self, request: u64) -> bool {
        self.replies >= request
    }

    /// Sends what is queued. Its replies are read together with the next request's.
    pub(crate) async fn flush(&mut self) -> Result<()> {
        self.pipeline.flush().await
    }

    /// Reads the replies to all that was queued.
    pub(crate) async fn reply(&mut self) -> Result<Reply> {
        self.reply_through(self.requests, usize::MAX).await
    }

    /// Reads the replies up to that of one request, and keeps at most `max_bytes` of a COPY. After a far larger
    /// one, the request is left unanswered.
    pub(crate) async fn reply_through(&mut self, request: u64, max_bytes: usize) -> Result<Reply> {
        let mut reply = Reply::default();
        let mut columns = Arc::default();
        let mut copied_bytes = 0_usize;
        while !self.is_answered(request) && copied_bytes <= max_bytes.saturating_add(MAX_SKIPPED_BYTES) {
            let Some(tag) = self.next_message()? else {
                if let Err(lost) = self.read_more().await {
                    // A server that ends a session says why.
                    return Err(reply.refusal.map_or(lost, classify));
                }
                continue;
            };
            // RowDescription, DataRow, CopyData and ErrorResponse.
            match tag {
                b'T' => columns = ResultColumn::list(ByteReader(self.body()))?,
                b'D' => reply.rows.push(Row::new(self.body(), &columns)?),
                b'd' => {
                    copied_bytes += self.body().len();
                    reply.is_too_large = copied_bytes > max_bytes;
                    if reply.is_too_large {
                        reply.copied = Vec::new();
                    } else {
                        reply.copied.push(self.body().to_vec());
                    }
                }
                b'E' if reply.refusal.is_none() => reply.refusal = Some(ServerMessage::parse(self.body())),
                _ => {}
            }
        }
        Ok(reply)
    }

    /// Moves on to the next message and returns its tag, if all of it has arrived.
    #[inline]
    pub(crate) fn next_message(&mut self) -> Result<Option<u8>, Malformed> {
        self.discard_message();
        let Some((tag, body_bytes)) = first_message(&self.pipeline.incoming)? else {
            return Ok(None);
        };
        self.message_bytes = HEADER_BYTES + body_bytes;
        self.replies += u64::from(tag == b'Z');
        Ok(Some(tag))
    }

    /// The body of the message that [`next_message`](Self::next_message) found.
    #[inline]
    pub(crate) fn body(&self) -> &[u8] {
        &self.pipeline.incoming[HEADER_BYTES..self.message_bytes]
    }

    #[inline]
    pub(crate) fn discard_message(&mut self) {
        let incoming = &mut self.pipeline.incoming;
        incoming.advance(self.message_bytes);
        if std::mem::take(&mut self.message_bytes) >= LARGE_MESSAGE_BYTES {
            *incoming = BytesMut::from(&incoming[..]);
        }
    }

    pub(crate) async fn read_more(&mut self) -> Result<()> {
        self.pipeline.read_more().await
    }

    /// Logs out, so that the server logs no lost connection.
    pub(crate) async fn close(mut self) {
        // Closing a socket with unread replies would reset the connection.
        if self.reply().await.is_ok() {
            self.queue_request(&message(b'X', &[]));
            let _ = self.flush().await;
        }
    }
}
