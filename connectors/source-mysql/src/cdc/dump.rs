//! Has the server send its binlog, event by event, and keeps track of where each one lies.

use std::io::{BufReader, Read};

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use mysql_common::packets::{BinlogDumpFlags, ComBinlogDump, ComBinlogDumpGtid};
use tidemark_protocol::{ByteReader, Error, Malformed};
use tidemark_sql::cdc::LogError;

use super::decode::event::{self, Event, HEADER};
use super::position::{Gtids, Place};
use super::server;
use crate::connect::{Refusal, Replication, serialized};
use crate::database::Database;
use crate::failure::NEEDS_GLOBAL_PRIVILEGE;
use crate::quote;

/// The server cannot send its binlog from the position.
const BAD_POSITION: u16 = 1236;
const ACCESS_DENIED: u16 = 1045;

/// With this id the server ends the dump at the binlog's end, and takes no replica's place.
const SERVER_ID: u32 = 0;

/// No event that was made up for the dump has a place in a file.
const ARTIFICIAL: u16 = 0x20;

#[derive(Clone, Copy)]
pub(super) enum Start<'a> {
    At(&'a Place),
    After(&'a Gtids),
}

pub(super) struct Dump {
    connection: Replication,
    /// The end of the last event.
    pub(super) place: Place,
    /// When its file was created. It is unknown for a moment after a rotation.
    pub(super) created: Option<u32>,
    has_checksums: bool,
    /// The rest of a compressed transaction, and where that starts.
    payload: Option<(Inflated, u64)>,
    retention_remedy: String,
}

type Inflated = BufReader<zstd::Decoder<'static, Reader<Bytes>>>;

impl Dump {
    pub(super) async fn open(database: &Database, start: Start<'_>) -> Result<Self, LogError> {
        let mut connection = database.pool.server.replicate().await?;
        let mut settings = "SET net_write_timeout = 86400, @master_binlog_checksum = 'NONE', \
                            @source_binlog_checksum = 'NONE', @mariadb_slave_capability = 4"
            .to_owned();
        let by_offset = ComBinlogDump::new(SERVER_ID).with_flags(BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK);
        let command = match start {
            Start::At(Place { file, offset }) => {
                let offset = u32::try_from(*offset)
                    .map_err(|_| LogError::Lost("it lies over 4 GB into its file".to_owned()))?;
                serialized(&by_offset.with_filename(file.as_bytes()).with_pos(offset))
            }
            Start::After(gtids) if database.is_mariadb => {
                settings += &format!(", @slave_connect_state = {}", quote::text(&gtids.to_string()));
                serialized(&by_offset.with_pos(4))
            }
            Start::After(gtids) => {
                let command =
                    ComBinlogDumpGtid::new(SERVER_ID).with_flags(BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK);
                serialized(
                    &command
                        .with_pos(4)
                        .with_sids(gtids.sids().map_err(Error::system)?),
                )
            }
        };
        connection.execute(&settings).await?;
        connection.request(&command).await?;
        let mut dump = Self {
            connection,
            place: Place::default(),
            created: None,
            has_checksums: false,
            payload: None,
            retention_remedy: server::retention::remedy(database),
        };
        while dump.created.is_none() {
            match dump.connection.next().await? {
                Ok(packet) => drop(dump.take(packet)?.ok_or_else(ended_early)?),
                Err(Refusal {
                    number: NEEDS_GLOBAL_PRIVILEGE | ACCESS_DENIED,
                    ..
                }) => {
                    return Err(
                        Error::config(server::grant_remedy(database, "REPLICATION SLAVE").await?).into(),
                    );
                }
                Err(refusal) => return Err(dump.fault(refusal)),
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
                .map_err(|refusal| self.fault(refusal))?;
            let event = self.take(packet)?;
            if self.payload.is_none() {
                return Ok(event);
            }
        }
    }

    fn fault(&self, refusal: Refusal) -> LogError {
        if refusal.number != BAD_POSITION {
            return LogError::Failed(refusal.into());
        }
        LogError::Lost(format!(
            "the server cannot send them ({}). Its binlog may have been purged. {}",
            refusal.message.trim_end_matches('.'),
            self.retention_remedy
        ))
    }

    #[inline]
    fn take(&mut self, mut packet: Bytes) -> Result<Option<Event>, LogError> {
        if packet.try_get_u8() != Ok(0) {
            return Ok(None);
        }
        let mut event = Event::parse(packet.clone())?;
        if event.kind == event::FORMAT {
            self.has_checksums = event.body.iter().rev().nth(4) == Some(&1);
            self.created = Some(event.seconds);
        } else if self.has_checksums {
            event
                .body
                .truncate(event.body.len().checked_sub(4).ok_or(Malformed)?);
            verify(&packet, &self.place)?;
        }
        let length = packet.len() as u64;
        match event.kind {
            event::ROTATE => {
                let mut body = ByteReader(&event.body);
                self.place = Place {
                    offset: body.little_endian(8)?,
                    file: String::from_utf8_lossy(body.0).into_owned(),
                };
                self.created = None;
            }
            event::HEARTBEAT | event::HEARTBEAT_2 => {}
            // Offsets have 32 bits, and a file grows past that to hold a large transaction.
            _ if event.end != 0 => {
                self.place.offset += u64::from(event.end.wrapping_sub(self.place.offset as u32))
            }
            event::FORMAT | event::START_ENCRYPTION => {}
            // MariaDB 11.4 gives no offsets inside a transaction.
            _ if event.flags & ARTIFICIAL == 0 => self.place.offset += length,
            _ => {}
        }
        event.at = self.place.offset.saturating_sub(length);
        if event.kind == event::PAYLOAD {
            let compressed = event.body.slice_ref(event::payload(&event.body)?);
            let decoder = zstd::Decoder::with_buffer(compressed.reader()).map_err(|_| Malformed)?;
            self.payload = Some((BufReader::new(decoder), event.at));
        }
        Ok(Some(event))
    }
}

fn inflate(inflated: &mut impl Read, at: u64) -> Result<Option<Event>, Malformed> {
    let mut bytes = Vec::new();
    if inflated
        .take(HEADER as u64)
        .read_to_end(&mut bytes)
        .map_err(|_| Malformed)?
        == 0
    {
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

fn verify(event: &[u8], place: &Place) -> Result<(), LogError> {
    let (content, checksum) = event.split_last_chunk().ok_or(Malformed)?;
    let mut crc = flate2::Crc::new();
    crc.update(content);
    if crc.sum() == u32::from_le_bytes(*checksum) {
        return Ok(());
    }
    Err(LogError::Lost(format!(
        "the event at {}:{} is damaged",
        place.file, place.offset
    )))
}

pub(super) fn ended_early() -> Error {
    Error::transient("The server ended its binlog early, as when it shuts down. Run the sync again.")
}
