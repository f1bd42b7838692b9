//! The connector's own client for MySQL's protocol, since sqlx cannot request the binlog.

use bytes::{Buf, Bytes, BytesMut};
use mysql_common::proto::MySerialize;
use mysql_common::proto::codec::packet_to_chunks;
use tidemark_net::socket::{self, Socket};
use tidemark_net::watchdog::Watchdog;
use tidemark_protocol::{ByteReader, Error, Result};

use super::Server;
use crate::failure;

/// A chunk of this length is continued by the next chunk.
const LONGEST_CHUNK: usize = 0xff_ffff;

pub(crate) struct Replication {
    pub(super) socket: Socket,
    pub(super) buffer: BytesMut,
    pub(super) sequence: u8,
    /// Absent during the login, which has a time limit of its own.
    pub(super) watchdog: Option<Watchdog<Server>>,
}

/// An error that the server reported.
#[derive(Debug)]
pub(crate) struct ServerError {
    pub(crate) number: u16,
    pub(crate) message: String,
    pub(super) state: String,
}

impl std::fmt::Display for ServerError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} ({}): {}", self.number, self.state, self.message)
    }
}

impl std::error::Error for ServerError {}

impl From<ServerError> for Error {
    fn from(reported: ServerError) -> Self {
        failure::from_server(reported.number, &reported.state, &reported.message)
    }
}

impl Replication {
    /// The next packet. The inner error is the server's.
    #[inline]
    pub(crate) async fn next(&mut self) -> Result<Result<Bytes, ServerError>> {
        let mut packet = self.chunk().await?;
        let mut last = packet.len();
        while last == LONGEST_CHUNK {
            let chunk = self.chunk().await?;
            last = chunk.len();
            packet.extend_from_slice(&chunk);
        }
        let Some(mut error) = packet.strip_prefix(&[0xff]).map(ByteReader) else {
            return Ok(Ok(packet.freeze()));
        };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let number = error.little_endian(2)? as u16;
        let state = if error.0.starts_with(b"#") {
            text(&error.take(6)?[1..])
        } else {
            String::new()
        };
        Ok(Err(ServerError {
            number,
            message: text(error.0),
            state,
        }))
    }

    /// Sends a command.
    pub(crate) async fn request(&mut self, command: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.send(command).await
    }

    /// Runs one statement that returns no rows.
    pub(crate) async fn execute(&mut self, statement: &str) -> Result<()> {
        const COM_QUERY: u8 = 3;
        self.request(&[&[COM_QUERY], statement.as_bytes()].concat())
            .await?;
        self.next().await??;
        Ok(())
    }

    #[inline]
    async fn chunk(&mut self) -> Result<BytesMut> {
        self.fill(4).await?;
        let mut header = ByteReader(&self.buffer);
        let length = header.little_endian(3)? as usize;
        self.sequence = header.byte()?.wrapping_add(1);
        self.fill(4 + length).await?;
        self.buffer.advance(4);
        Ok(self.buffer.split_to(length))
    }

    /// Reads until the buffer holds `length` bytes.
    #[inline]
    async fn fill(&mut self, length: usize) -> Result<()> {
        while self.buffer.len() < length {
            let read = socket::read_more(&mut self.socket, &mut self.buffer);
            match &mut self.watchdog {
                Some(watchdog) => watchdog.wait(read).await??,
                None => read.await?,
            }
        }
        Ok(())
    }

    pub(super) async fn send(&mut self, mut packet: &[u8]) -> Result<()> {
        let mut chunks = BytesMut::new();
        self.sequence = packet_to_chunks(self.sequence, &mut packet, &mut chunks);
        socket::send(&mut self.socket, &chunks).await
    }
}

pub(crate) fn serialized(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}
