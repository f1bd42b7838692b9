//! The packets of MySQL's protocol. The connector speaks it itself, since sqlx can neither request the binlog nor
//! send several queries in one round trip.

use bytes::{Buf, Bytes, BytesMut};
use mysql_common::constants::Command;
use mysql_common::proto::MySerialize;
use mysql_common::proto::codec::packet_to_chunks;
use tidemark_net::socket::{self, Socket};
use tidemark_protocol::{ByteReader, Error, Malformed, Result};

use crate::failure;

/// A chunk's length and its sequence number.
const HEADER_BYTES: usize = 4;

/// A chunk of this length is continued by the next chunk.
const LONGEST_CHUNK: usize = 0xff_ffff;

/// After a larger packet, the buffer that held it is freed.
const LARGE_PACKET_BYTES: usize = 1 << 20;

pub(crate) struct Connection {
    pub(super) socket: Socket,
    /// The connection's id in the server's process list.
    pub(super) id: u64,
    buffer: BytesMut,
    /// The length of the current packet, which is still at the front of the buffer, with its header.
    packet_bytes: usize,
    sequence: u8,
}

/// An error that the server reported.
#[derive(Clone, Debug)]
pub(crate) struct ServerError {
    pub(crate) number: u16,
    pub(crate) message: String,
    state: String,
}

impl ServerError {
    /// `None` for any other packet.
    #[inline]
    pub(super) fn in_packet(packet: &[u8]) -> Result<Option<Self>, Malformed> {
        let Some(mut error) = packet.strip_prefix(&[0xff]).map(ByteReader) else {
            return Ok(None);
        };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let number = error.little_endian(2)? as u16;
        let state = if error.0.starts_with(b"#") {
            text(&error.take(6)?[1..])
        } else {
            String::new()
        };
        Ok(Some(Self {
            number,
            message: text(error.0),
            state,
        }))
    }

    /// Whether the server closes the connection after this error.
    pub(crate) fn ends_session(&self) -> bool {
        const KILLED_OR_IDLE: [u16; 2] = [1927, 4031];
        self.state.starts_with("08") || KILLED_OR_IDLE.contains(&self.number)
    }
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

impl Connection {
    pub(super) fn new(socket: Socket) -> Self {
        Self {
            socket,
            id: 0,
            buffer: BytesMut::new(),
            packet_bytes: 0,
            sequence: 0,
        }
    }

    /// Moves on to the next packet, and says whether all of it has arrived.
    #[inline]
    pub(super) fn has_next_packet(&mut self) -> bool {
        self.discard_packet();
        let mut end = 0;
        let mut chunks = 0;
        loop {
            let Some(&[low, middle, high, sequence]) = self.buffer[end..].first_chunk() else {
                return false;
            };
            let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
            end += HEADER_BYTES + length;
            chunks += 1;
            if self.buffer.len() < end {
                return false;
            }
            if length < LONGEST_CHUNK {
                self.sequence = sequence.wrapping_add(1);
                self.packet_bytes = end;
                if chunks > 1 {
                    self.join_chunks(chunks);
                }
                return true;
            }
        }
    }

    /// Removes the headers inside a packet, by moving the earlier chunks over them.
    #[cold]
    fn join_chunks(&mut self, chunks: usize) {
        for chunk in (0..chunks - 1).rev() {
            let start = HEADER_BYTES + chunk * (HEADER_BYTES + LONGEST_CHUNK);
            let shift = (chunks - 1 - chunk) * HEADER_BYTES;
            self.buffer
                .copy_within(start..start + LONGEST_CHUNK, start + shift);
        }
        let removed = (chunks - 1) * HEADER_BYTES;
        self.buffer.advance(removed);
        self.packet_bytes -= removed;
    }

    /// The packet that [`has_next_packet`](Self::has_next_packet) found.
    #[inline]
    pub(super) fn packet(&self) -> &[u8] {
        &self.buffer[HEADER_BYTES..self.packet_bytes]
    }

    /// Takes the current packet out of the buffer. The inner error is the server's.
    #[inline]
    pub(super) fn take_packet(&mut self) -> Result<Result<Bytes, ServerError>> {
        let mut packet = self.buffer.split_to(std::mem::take(&mut self.packet_bytes));
        packet.advance(HEADER_BYTES);
        Ok(match ServerError::in_packet(&packet)? {
            Some(error) => Err(error),
            None => Ok(packet.freeze()),
        })
    }

    #[inline]
    pub(crate) fn discard_packet(&mut self) {
        self.buffer.advance(self.packet_bytes);
        if std::mem::take(&mut self.packet_bytes) >= LARGE_PACKET_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
    }

    pub(crate) async fn read_more(&mut self) -> Result<()> {
        socket::read_more(&mut self.socket, &mut self.buffer).await
    }

    /// The next packet. The inner error is the server's.
    pub(super) async fn next(&mut self) -> Result<Result<Bytes, ServerError>> {
        while !self.has_next_packet() {
            self.read_more().await?;
        }
        self.take_packet()
    }

    /// Sends a command with its argument.
    pub(super) async fn request(&mut self, command: Command, argument: &[u8]) -> Result<()> {
        self.send_first(&[&[command as u8], argument].concat()).await
    }

    /// Sends the packet that begins an exchange.
    pub(super) async fn send_first(&mut self, packet: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.send(packet).await
    }

    pub(super) async fn send(&mut self, mut packet: &[u8]) -> Result<()> {
        let mut chunks = BytesMut::new();
        self.sequence = packet_to_chunks(self.sequence, &mut packet, &mut chunks);
        socket::send(&mut self.socket, &chunks).await
    }

    /// Logs out, so that the server counts no aborted connection.
    pub(crate) async fn close(mut self) {
        let _ = self.request(Command::COM_QUIT, &[]).await;
    }
}

pub(crate) fn serialized(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}
