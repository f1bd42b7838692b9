//! Has the server send its binlog, event by event, and tracks each event's file and offset.

use std::io::{BufReader, Read};

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use mysql_common::packets::{BinlogDumpFlags, ComBinlogDump, ComBinlogDumpGtid};
use tidemark_protocol::{ByteReader, Error, Malformed};
use tidemark_sql::cdc::LogError;

use super::decode::event::{self, Event, HEADER};
use super::position::{FilePosition, GtidSet};
use super::server;
use crate::connect::{Replication, ServerError, serialized};
use crate::database::Database;
use crate::failure::NEEDS_GLOBAL_PRIVILEGE;
use crate::quote;

/// The server cannot send its binlog from the position.
const BAD_POSITION: u16 = 1236;
const ACCESS_DENIED: u16 = 1045;

/// With this id the server ends the dump at the binlog's end, and disconnects no replica that has the same
/// id.
const SERVER_ID: u32 = 0;

/// The header flag of an event that the server made up for the dump, and that is in no file.
const ARTIFICIAL: u16 = 0x20;

#[derive(Clone, Copy)]
pub(super) enum DumpStart<'a> {
    At(&'a FilePosition),
    After(&'a GtidSet),
}

pub(super) struct Dump {
    connection: Replication,
    /// The end of the last event.
    pub(super) position: FilePosition,
    /// When the current file was created. It is `None` between a rotation and the new file's first event.
    pub(super) created: Option<u32>,
    /// Whether the server began the current file when it started. Known only if the dump has the whole file.
    pub(super) follows_restart: bool,
    has_checksums: bool,
    /// The unread events of a compressed transaction, and the offset at which that transaction starts.
    payload: Option<(Inflated, u64)>,
    retention_remedy: String,
}

type Inflated = BufReader<zstd::Decoder<'static, Reader<Bytes>>>;

impl Dump {
    pub(super) async fn open(database: &Database, start: DumpStart<'_>) -> Result<Self, LogError> {
        let mut connection = database.pool.server.replicate().await?;
        let mut settings = "SET net_write_timeout = 86400, @master_binlog_checksum = 'NONE', \
            @source_binlog_checksum = 'NONE', @mariadb_slave_capability = 4"
            .to_owned();
        let by_offset = ComBinlogDump::new(SERVER_ID).with_flags(BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK);
        let command =
            match start {
                DumpStart::At(FilePosition { file, offset }) => {
                    let offset = u32::try_from(*offset)
                        .map_err(|_| LogError::Lost("it lies over 4 GB into its file".to_owned()))?;
                    serialized(&by_offset.with_filename(file.as_bytes()).with_pos(offset))
                }
                DumpStart::After(gtids) if database.is_mariadb => {
                    settings += &format!(", @slave_connect_state = {}", quote::text(&gtids.to_string()));
                    serialized(&by_offset.with_pos(4))
                }
                DumpStart::After(gtids) => {
                    let command =
                        ComBinlogDumpGtid::new(SERVER_ID).with_flags(BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK);
                    serialized(&command.with_pos(4).with_sids(gtids.sids().map_err(|error| {
                        Error::system("The saved GTID set is not valid").with_cause(error)
                    })?))
                }
            };
        connection.execute(&settings).await?;
        connection.request(&command).await?;
        let mut dump = Self {
            connection,
            position: FilePosition::default(),
            created: None,
            follows_restart: false,
            has_checksums: false,
            payload: None,
            retention_remedy: server::retention::remedy(database),
        };
        while dump.created.is_none() {
            match dump.connection.next().await? {
                Ok(packet) => {
                    dump.parse_packet(packet)?.ok_or_else(ended_early)?;
                }
                Err(ServerError {
                    number: NEEDS_GLOBAL_PRIVILEGE | ACCESS_DENIED,
                    ..
                }) => {
                    return Err(
                        Error::config(server::grant_remedy(database, "REPLICATION SLAVE").await?).into(),
                    );
                }
                Err(reported) => return Err(dump.explain(reported)),
            }
        }
        Ok(dump)
    }

    /// The next event, or `None` at the binlog's end.
    #[inline]
    pub(super) async fn next(&mut self) -> Result<Option<Event>, LogError> {
        loop {
            if let Some((inflated, at)) = &mut self.payload {
                match inflate(inflated, *at)? {
                    None => self.payload = None,
                    event => return Ok(event),
                }
            }
            let packet = self
                .connection
                .next()
                .await?
                .map_err(|reported| self.explain(reported))?;
            let event = self.parse_packet(packet)?;
            if self.payload.is_none() {
                return Ok(event);
            }
        }
    }

    fn explain(&self, reported: ServerError) -> LogError {
        if reported.number != BAD_POSITION {
            return LogError::Failed(reported.into());
        }
        LogError::Lost(format!(
            "the server cannot send them ({}). Its binlog may have been purged. {}",
            reported.message.trim_end_matches('.'),
            self.retention_remedy
        ))
    }

    /// Parses a packet and advances the position past its event. Returns `None` for the packet that ends the
    /// dump.
    #[inline]
    fn parse_packet(&mut self, mut packet: Bytes) -> Result<Option<Event>, LogError> {
        if packet.try_get_u8() != Ok(0) {
            return Ok(None);
        }
        let mut event = Event::parse(packet.clone())?;
        if event.kind == event::FORMAT {
            // The event ends with the checksum algorithm and four bytes for a checksum.
            self.has_checksums = event.body.iter().rev().nth(4) == Some(&1);
            self.created = Some(event.seconds);
            // After two version fields comes a time, which is zero in a file that a rotation began.
            self.follows_restart = event.body.get(52..56).is_some_and(|time| time != [0; 4]);
        } else if self.has_checksums {
            event
                .body
                .truncate(event.body.len().checked_sub(4).ok_or(Malformed)?);
            verify_checksum(&packet, &self.position)?;
        }
        let length = packet.len() as u64;
        match event.kind {
            event::ROTATE => {
                let mut body = ByteReader(&event.body);
                self.position = FilePosition {
                    offset: body.little_endian(8)?,
                    file: String::from_utf8_lossy(body.0).into_owned(),
                };
                self.created = None;
            }
            event::HEARTBEAT | event::HEARTBEAT_2 => {}
            // Offsets have 32 bits, and a file grows past that to hold a large transaction.
            _ if event.end != 0 => {
                self.position.offset += u64::from(event.end.wrapping_sub(self.position.offset as u32))
            }
            event::FORMAT | event::START_ENCRYPTION => {}
            // MariaDB 11.4 gives no offsets inside a transaction.
            _ if event.flags & ARTIFICIAL == 0 => self.position.offset += length,
            _ => {}
        }
        event.at = self.position.offset.saturating_sub(length);
        if event.kind == event::PAYLOAD {
            let compressed = event.body.slice_ref(event::payload(&event.body)?);
            let decoder = zstd::Decoder::with_buffer(compressed.reader()).map_err(|_| Malformed)?;
            self.payload = Some((BufReader::new(decoder), event.at));
        }
        Ok(Some(event))
    }
}

/// Reads the next event of a compressed transaction that starts at the offset `at`.
fn inflate(inflated: &mut impl Read, at: u64) -> Result<Option<Event>, Malformed> {
    let mut bytes = Vec::new();
    inflated
        .take(HEADER as u64)
        .read_to_end(&mut bytes)
        .map_err(|_| Malformed)?;
    if bytes.is_empty() {
        return Ok(None);
    }
    let length = ByteReader(bytes.get(9..).ok_or(Malformed)?).little_endian(4)?;
    inflated
        .take(length.saturating_sub(HEADER as u64))
        .read_to_end(&mut bytes)
        .map_err(|_| Malformed)?;
    Ok(Some(Event {
        at,
        ..Event::parse(bytes.into())?
    }))
}

fn verify_checksum(event: &[u8], position: &FilePosition) -> Result<(), LogError> {
    let (content, checksum) = event.split_last_chunk().ok_or(Malformed)?;
    let mut crc = flate2::Crc::new();
    crc.update(content);
    if crc.sum() == u32::from_le_bytes(*checksum) {
        return Ok(());
    }
    Err(LogError::Lost(format!(
        "the event at {}:{} is damaged",
        position.file, position.offset
    )))
}

pub(super) fn ended_early() -> Error {
    Error::transient("The server ended its binlog early, as when it shuts down. Run the sync again.")
}
