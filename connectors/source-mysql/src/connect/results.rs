//! Sends statements, and reads their results.
//!
//! A result counts as complete only once the packet that ends it has arrived. A lost connection is an error.

use std::borrow::Cow;

use mysql_common::constants::{Command, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{Column, StmtPacket};
use tidemark_protocol::{ByteReader, Error, Malformed, Result};
use tidemark_sql::batcher::MAX_SKIPPED_BYTES;

use super::{Connection, ServerError};

const OK: u8 = 0;
const END: u8 = 0xfe;
const NULL: u8 = 0xfb;

/// A row of values as the server prints them.
#[derive(Clone)]
pub(crate) struct Row(Box<[u8]>);

/// What the server sent for some statements.
#[derive(Clone, Default)]
pub(crate) struct Reply {
    /// Empty if [`is_too_large`](Self::is_too_large).
    pub(crate) rows: Vec<Row>,
    pub(crate) is_too_large: bool,
    /// The server runs no statement after one that it has refused.
    pub(crate) refusal: Option<ServerError>,
}

impl Reply {
    pub(crate) fn into_rows(self) -> Result<Vec<Row>, ServerError> {
        match self.refusal {
            Some(refusal) => Err(refusal),
            None => Ok(self.rows),
        }
    }
}

/// Where the reading of a reply has stopped.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stop {
    /// The connection is ready for another request.
    AtEnd,
    /// The results of further statements follow.
    AtSeparator,
    /// The reply is far too large, and the connection must be closed.
    InResult,
}

/// How the result of one statement ended.
enum ResultEnd {
    Last,
    MoreFollow,
    Refused(ServerError),
    /// Its remaining rows were not read.
    Abandoned,
}

impl ResultEnd {
    fn of_status(status: u64) -> Self {
        if status as u16 & StatusFlags::SERVER_MORE_RESULTS_EXISTS.bits() == 0 {
            Self::Last
        } else {
            Self::MoreFollow
        }
    }
}

/// A statement that the server has parsed.
pub(crate) struct Prepared {
    id: u32,
    pub(crate) columns: Vec<Column>,
}

impl Connection {
    /// Runs statements, and returns all their rows. The inner error is the server's.
    pub(crate) async fn query(&mut self, sql: &str) -> Result<Result<Vec<Row>, ServerError>> {
        self.send_query(sql).await?;
        let (reply, _) = self.reply(None, usize::MAX).await?;
        Ok(reply.into_rows())
    }

    pub(crate) async fn send_query(&mut self, sql: &str) -> Result<()> {
        self.request(Command::COM_QUERY, sql.as_bytes()).await
    }

    /// Reads results up to one whose only value is `separator`, and keeps at most `max_bytes` of their rows.
    pub(crate) async fn reply(&mut self, separator: Option<&str>, max_bytes: usize) -> Result<(Reply, Stop)> {
        let mut reply = Reply::default();
        let mut bytes = 0_usize;
        let mut has_separator = false;
        let stop = loop {
            let add_row = |packet: &[u8]| {
                if separator.is_some_and(|separator| packet.get(1..) == Some(separator.as_bytes())) {
                    has_separator = true;
                    return true;
                }
                bytes += packet.len();
                reply.is_too_large = bytes > max_bytes;
                if reply.is_too_large {
                    reply.rows = Vec::new();
                } else {
                    reply.rows.push(Row(packet.into()));
                }
                bytes <= max_bytes.saturating_add(MAX_SKIPPED_BYTES)
            };
            match self.read_result(add_row).await? {
                ResultEnd::Refused(refusal) => {
                    reply.refusal = Some(refusal);
                    break Stop::AtEnd;
                }
                ResultEnd::Abandoned => break Stop::InResult,
                ResultEnd::Last => break Stop::AtEnd,
                ResultEnd::MoreFollow if has_separator => break Stop::AtSeparator,
                ResultEnd::MoreFollow => {}
            }
        };
        Ok((reply, stop))
    }

    /// Reads the result of one statement, for as long as `add_row` returns true.
    async fn read_result(&mut self, mut add_row: impl FnMut(&[u8]) -> bool) -> Result<ResultEnd> {
        let columns = match self.next().await? {
            Ok(packet) if packet.first() == Some(&OK) => {
                return Ok(ResultEnd::of_status(status_of_ok(&packet)?));
            }
            Ok(_column_count) => self.column_packets().await?,
            Err(refusal) => Err(refusal),
        };
        if let Err(refusal) = columns {
            return Ok(ResultEnd::Refused(refusal));
        }
        loop {
            let packet = match self.next().await? {
                Ok(packet) => packet,
                Err(refusal) => return Ok(ResultEnd::Refused(refusal)),
            };
            if is_end(&packet) {
                let status = ByteReader(packet.get(3..).ok_or(Malformed)?).little_endian(2)?;
                return Ok(ResultEnd::of_status(status));
            }
            if !add_row(&packet) {
                return Ok(ResultEnd::Abandoned);
            }
        }
    }

    /// Reads the descriptions of a result's columns, up to the packet that ends them.
    async fn column_packets(&mut self) -> Result<Result<Vec<Vec<u8>>, ServerError>> {
        let mut packets = Vec::new();
        loop {
            match self.next().await? {
                Ok(packet) if is_end(&packet) => return Ok(Ok(packets)),
                Ok(packet) => packets.push(packet.to_vec()),
                Err(refusal) => return Ok(Err(refusal)),
            }
        }
    }

    async fn columns(&mut self) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for packet in self.column_packets().await?? {
            columns.push(ParseBuf(&packet).parse(()).map_err(|_| Malformed)?);
        }
        Ok(columns)
    }

    /// Starts one SELECT, whose rows come as text.
    pub(crate) async fn select(&mut self, sql: &str) -> Result<()> {
        self.send_query(sql).await?;
        self.next().await??;
        self.column_packets().await??;
        Ok(())
    }

    /// Has the server parse text that must be exactly one statement. The inner error is the server's.
    pub(crate) async fn prepare(&mut self, statement: &str) -> Result<Result<Prepared, ServerError>> {
        self.request(Command::COM_STMT_PREPARE, statement.as_bytes())
            .await?;
        let packet = match self.next().await? {
            Ok(packet) => packet,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let prepared: StmtPacket = ParseBuf(&packet).parse(()).map_err(|_| Malformed)?;
        if prepared.num_params() > 0 {
            return Err(Error::config(
                "it has a parameter. Write a value in place of each `?`.",
            ));
        }
        let mut columns = Vec::new();
        if prepared.num_columns() > 0 {
            columns = self.columns().await?;
        }
        Ok(Ok(Prepared {
            id: prepared.statement_id(),
            columns,
        }))
    }

    /// Starts a prepared SELECT, whose rows come in binary. Returns its columns as they are now.
    pub(crate) async fn execute(&mut self, prepared: &Prepared) -> Result<Vec<Column>> {
        // No cursor, and one execution.
        let argument = [&prepared.id.to_le_bytes()[..], &[0, 1, 0, 0, 0]].concat();
        self.request(Command::COM_STMT_EXECUTE, &argument).await?;
        self.next().await??;
        self.columns().await
    }

    /// The server does not reply to this.
    pub(crate) async fn deallocate(&mut self, prepared: Prepared) -> Result<()> {
        self.request(Command::COM_STMT_CLOSE, &prepared.id.to_le_bytes())
            .await
    }

    /// Moves on to the next row of a SELECT.
    #[inline]
    pub(crate) fn next_row(&mut self) -> Result<NextRow<'_>> {
        if !self.has_next_packet() {
            return Ok(NextRow::NotArrived);
        }
        let packet = self.packet();
        match ServerError::in_packet(packet)? {
            Some(refusal) => Err(refusal.into()),
            None if is_end(packet) => Ok(NextRow::End),
            None => Ok(NextRow::Row(packet)),
        }
    }
}

pub(crate) enum NextRow<'a> {
    Row(&'a [u8]),
    /// [`Connection::read_more`] must be awaited.
    NotArrived,
    End,
}

/// A row can begin with the same byte, but only if its first value has 16 MB or more.
#[inline]
fn is_end(packet: &[u8]) -> bool {
    packet.first() == Some(&END) && packet.len() < 9
}

fn status_of_ok(packet: &[u8]) -> Result<u64, Malformed> {
    let mut packet = ByteReader(&packet[1..]);
    let _affected_rows = length(&mut packet)?;
    let _last_insert_id = length(&mut packet)?;
    packet.little_endian(2)
}

/// An integer of variable width. `None` stands for a NULL value.
#[inline]
fn length(packet: &mut ByteReader<'_>) -> Result<Option<u64>, Malformed> {
    Ok(Some(match packet.byte()? {
        NULL => return Ok(None),
        0xfc => packet.little_endian(2)?,
        0xfd => packet.little_endian(3)?,
        0xfe => packet.little_endian(8)?,
        short => short.into(),
    }))
}

/// Takes a value that follows its length off the front of a row. `None` for NULL.
#[inline]
pub(crate) fn next_value<'a>(row: &mut ByteReader<'a>) -> Result<Option<&'a [u8]>, Malformed> {
    match length(row)? {
        Some(length) => row.take(length as usize).map(Some),
        None => Ok(None),
    }
}

impl Row {
    pub(crate) fn packet(&self) -> &[u8] {
        &self.0
    }

    fn values(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut row = ByteReader(&self.0);
        std::iter::from_fn(move || next_value(&mut row).ok())
    }

    pub(crate) fn len(&self) -> usize {
        self.values().count()
    }

    pub(crate) fn bytes(&self, index: usize) -> Option<&[u8]> {
        self.values().nth(index)?
    }

    pub(crate) fn get(&self, index: usize) -> Option<Cow<'_, str>> {
        self.bytes(index).map(String::from_utf8_lossy)
    }

    /// A field as text, with NULL as the empty string.
    pub(crate) fn text(&self, index: usize) -> Cow<'_, str> {
        self.get(index).unwrap_or_default()
    }

    pub(crate) fn number(&self, index: usize) -> Option<u64> {
        self.get(index)?.parse().ok()
    }

    pub(crate) fn flag(&self, index: usize) -> bool {
        self.bytes(index) == Some(b"1")
    }
}
