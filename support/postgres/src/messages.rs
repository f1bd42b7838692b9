//! Frames and parses the messages of the server's protocol.

use std::fmt;

use bytes::{Buf, Bytes, BytesMut};
use tidemark_protocol::{ByteReader, Malformed};

/// A message begins with its tag and its length.
pub const HEADER_BYTES: usize = 5;

/// The tag and the body's length of the message at the front of a buffer, if the whole message has arrived.
#[inline]
pub fn first_message(buffer: &[u8]) -> Result<Option<(u8, usize)>, Malformed> {
    let Some(&[tag, ref length @ ..]) = buffer.first_chunk::<HEADER_BYTES>() else {
        return Ok(None);
    };
    let body_bytes = u32::from_be_bytes(*length).checked_sub(4).ok_or(Malformed)? as usize;
    let has_arrived = buffer.len() >= HEADER_BYTES + body_bytes;
    Ok(has_arrived.then_some((tag, body_bytes)))
}

/// Takes a message's tag and body off the front of a buffer, if the whole message has arrived.
#[inline]
pub fn take_message(buffer: &mut BytesMut) -> Result<Option<(u8, Bytes)>, Malformed> {
    let Some((tag, body_bytes)) = first_message(buffer)? else {
        return Ok(None);
    };
    buffer.advance(HEADER_BYTES);
    Ok(Some((tag, buffer.split_to(body_bytes).freeze())))
}

/// Frames a body with its tag and length.
pub fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag], &(body.len() as u32 + 4).to_be_bytes()[..], body].concat()
}

/// A message that runs statements.
pub fn query(sql: &[u8]) -> Vec<u8> {
    message(b'Q', &[sql, &[0]].concat())
}

/// The values of a DataRow, as the server prints them.
pub fn text_row(mut body: ByteReader<'_>) -> Result<Vec<Option<String>>, Malformed> {
    let mut row = Vec::new();
    for _ in 0..body.big_endian(2)? {
        row.push(match body.big_endian(4)? {
            // A length of -1 is NULL.
            0xffff_ffff => None,
            length => Some(String::from_utf8_lossy(body.take(length as usize)?).into_owned()),
        });
    }
    Ok(row)
}

/// The fields of an ErrorResponse or a NoticeResponse.
#[derive(Clone, Debug)]
pub struct ServerMessage {
    /// The SQLSTATE.
    pub code: String,
    /// The cause, in one line.
    pub message: String,
    /// More about the cause. It may quote a row.
    pub detail: String,
    /// The server function that raised the message. Unlike the text, this name is never translated.
    pub routine: String,
}

impl ServerMessage {
    /// Takes the message's body.
    pub fn parse(body: &[u8]) -> Self {
        let field = |kind: u8| {
            let text = body
                .split(|byte| *byte == 0)
                .find_map(|field| field.strip_prefix(&[kind]));
            String::from_utf8_lossy(text.unwrap_or_default()).into_owned()
        };
        Self {
            code: field(b'C'),
            message: field(b'M'),
            detail: field(b'D'),
            routine: field(b'R'),
        }
    }
}

impl fmt::Display for ServerMessage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message.trim_end_matches('.'))
    }
}

impl std::error::Error for ServerMessage {}
