//! Parses a binlog event's header, and the body of each type of event.

use std::borrow::Cow;

use bytes::Bytes;
use mysql_common::uuid::Uuid;
use tidemark_protocol::{ByteReader, Malformed};

use super::session::Session;
use super::{inflate, length_prefixed, packed};
use crate::cdc::position::Gtid;

pub(crate) const HEADER: usize = 19;

const QUERY: u8 = 2;
pub(crate) const ROTATE: u8 = 4;
pub(crate) const FORMAT: u8 = 15;
const XID: u8 = 16;
const LOAD_QUERY: u8 = 18;
const TABLE_MAP: u8 = 19;
const INCIDENT: u8 = 26;
pub(crate) const HEARTBEAT: u8 = 27;
const GTID: u8 = 33;
const ANONYMOUS_GTID: u8 = 34;
const XA_PREPARE: u8 = 38;
const PARTIAL_UPDATE: u8 = 39;
pub(crate) const PAYLOAD: u8 = 40;
pub(crate) const HEARTBEAT_2: u8 = 41;
const TAGGED_GTID: u8 = 42;
const MARIADB_GTID: u8 = 162;
pub(crate) const START_ENCRYPTION: u8 = 164;
const COMPRESSED_QUERY: u8 = 165;

/// The header flag of an event that a reader may skip if it does not know the type.
const IGNORABLE: u16 = 0x80;

pub(crate) struct Event {
    pub(crate) kind: u8,
    pub(crate) seconds: u32,
    pub(crate) server: u32,
    /// The low 32 bits of the offset at which the event ends, or zero if the server gives none.
    pub(crate) end: u32,
    pub(crate) flags: u16,
    /// The offset at which the event starts, or that of the compressed transaction that holds it.
    pub(crate) at: u64,
    pub(crate) body: Bytes,
}

pub(crate) enum Content<'a> {
    /// A group of events begins.
    Begin {
        gtid: Option<Gtid>,
        micros: Option<i64>,
        is_transaction: bool,
    },
    Statement {
        schema: &'a [u8],
        text: Cow<'a, [u8]>,
        session: Session<'a>,
    },
    TableMap {
        id: u64,
        schema: &'a [u8],
        table: &'a [u8],
        layout: &'a [u8],
    },
    Rows {
        id: u64,
        rows: Rows,
    },
    Commit,
    Prepare {
        is_commit: bool,
    },
    /// The server knows that its binlog lacks something.
    Incident,
    /// An event that holds no change.
    Nothing,
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    Insert,
    Update,
    Delete,
    /// JSON values may be given as differences.
    PartialUpdate,
}

#[derive(Clone)]
pub(crate) struct Rows {
    pub(crate) action: Action,
    /// Bitmaps of the columns that are in each row's first and second image.
    pub(crate) present: [Bytes; 2],
    pub(crate) images: Bytes,
}

impl Event {
    #[inline]
    pub(crate) fn parse(bytes: Bytes) -> Result<Self, Malformed> {
        let mut header = ByteReader(&bytes);
        let seconds = header.little_endian(4)? as u32;
        let kind = header.byte()?;
        let server = header.little_endian(4)? as u32;
        let length = header.little_endian(4)?;
        let end = header.little_endian(4)? as u32;
        let flags = header.little_endian(2)? as u16;
        if length != bytes.len() as u64 {
            return Err(Malformed);
        }
        Ok(Self {
            kind,
            seconds,
            server,
            end,
            flags,
            at: 0,
            body: bytes.slice(HEADER..),
        })
    }

    #[inline]
    pub(crate) fn content(&self) -> Result<Content<'_>, Malformed> {
        let mut body = ByteReader(&self.body);
        Ok(match self.kind {
            QUERY | LOAD_QUERY | COMPRESSED_QUERY => self.statement()?,
            XID => Content::Commit,
            TABLE_MAP => {
                let id = body.little_endian(6)?;
                let _flags = body.take(2)?;
                let schema = length_prefixed(&mut body)?;
                let _nul = body.byte()?;
                let table = length_prefixed(&mut body)?;
                let _nul = body.byte()?;
                Content::TableMap {
                    id,
                    schema,
                    table,
                    layout: body.0,
                }
            }
            // Each line has versions 1 and 2 of the event, and then MariaDB's compressed forms of both.
            23 | 30 | 166 | 169 => self.rows(Action::Insert)?,
            24 | 31 | 167 | 170 => self.rows(Action::Update)?,
            25 | 32 | 168 | 171 => self.rows(Action::Delete)?,
            PARTIAL_UPDATE => self.rows(Action::PartialUpdate)?,
            INCIDENT => Content::Incident,
            GTID | ANONYMOUS_GTID => {
                let _flags = body.byte()?;
                let source = Uuid::from_slice(body.take(16)?).map_err(|_| Malformed)?;
                let gtid = (self.kind == GTID).then_some(Gtid::MySql {
                    source,
                    number: body.little_endian(8)?,
                });
                Content::Begin {
                    gtid,
                    micros: commit_time(body),
                    is_transaction: false,
                }
            }
            // A tagged GTID is not parsed. The run copies it from the server's own GTID set when it ends.
            TAGGED_GTID => Content::Begin {
                gtid: None,
                micros: None,
                is_transaction: false,
            },
            MARIADB_GTID => {
                let number = body.little_endian(8)?;
                let domain = body.little_endian(4)? as u32;
                let flags = body.byte()?;
                let gtid = Some(Gtid::MariaDb {
                    domain,
                    server: self.server,
                    number,
                });
                Content::Begin {
                    gtid,
                    micros: None,
                    is_transaction: flags & 1 == 0,
                }
            }
            XA_PREPARE => Content::Prepare {
                is_commit: body.byte()? != 0,
            },
            // File headers and rotations, the context of logged statements, annotations, and the events of
            // group replication.
            3..=5 | 9 | 11 | 13..=15 | 17 | 27..=29 | 35..=37 | 41 | 160 | 161 | 163 | 164 => {
                Content::Nothing
            }
            _ if self.flags & IGNORABLE != 0 => Content::Nothing,
            _ => Content::Unknown,
        })
    }

    fn statement(&self) -> Result<Content<'_>, Malformed> {
        let mut body = ByteReader(&self.body);
        let _thread_and_time = body.take(8)?;
        let schema_length = body.byte()?;
        let _error_code = body.take(2)?;
        let settings_length = body.little_endian(2)? as usize;
        if self.kind == LOAD_QUERY {
            // Where in the statement the file's name is.
            body.take(13)?;
        }
        let settings = body.take(settings_length)?;
        let schema = body.take(schema_length.into())?;
        let _nul = body.byte()?;
        Ok(Content::Statement {
            session: Session::parse(settings)?,
            schema,
            text: if self.kind == COMPRESSED_QUERY {
                inflate(body.0)?.into()
            } else {
                body.0.into()
            },
        })
    }

    #[inline]
    fn rows(&self, action: Action) -> Result<Content<'_>, Malformed> {
        let mut body = ByteReader(&self.body);
        let id = body.little_endian(6)?;
        let _flags = body.take(2)?;
        // Version 2 adds a field whose length counts its own two bytes.
        if matches!(self.kind, 30..=39 | 169..) {
            let extra = body.little_endian(2)?.checked_sub(2).ok_or(Malformed)?;
            body.take(extra as usize)?;
        }
        let bitmap = packed(&mut body)?.div_ceil(8) as usize;
        let first = body.take(bitmap)?;
        let second = if matches!(action, Action::Insert | Action::Delete) {
            first
        } else {
            body.take(bitmap)?
        };
        let images = if self.kind >= 166 {
            inflate(body.0)?.into()
        } else {
            self.body.slice_ref(body.0)
        };
        Ok(Content::Rows {
            id,
            rows: Rows {
                action,
                present: [first, second].map(|bits| self.body.slice_ref(bits)),
                images,
            },
        })
    }
}

impl Rows {
    /// A copy that does not keep the connection's buffer alive.
    pub(crate) fn detached(&self) -> Self {
        let copy = |bytes: &Bytes| Bytes::copy_from_slice(bytes);
        Self {
            action: self.action,
            present: self.present.each_ref().map(copy),
            images: copy(&self.images),
        }
    }
}

/// When the transaction was committed on the server where it originated, in microseconds since 1970.
fn commit_time(mut body: ByteReader<'_>) -> Option<i64> {
    const HAS_ORIGINAL: u64 = 1 << 55;
    let _logical_clock = body.take(17).ok()?;
    let local = body.little_endian(7).ok()?;
    if local & HAS_ORIGINAL != 0
        && let Ok(original @ 1..) = body.little_endian(7)
    {
        return Some(original.cast_signed());
    }
    Some((local & !HAS_ORIGINAL).cast_signed())
}

/// The zstd frames of a compressed transaction, which follow a list of header fields.
pub(crate) fn payload(body: &[u8]) -> Result<&[u8], Malformed> {
    const END_OF_FIELDS: u64 = 0;
    const COMPRESSION_TYPE: u64 = 2;
    const ZSTD: [u8; 1] = [0];
    let mut body = ByteReader(body);
    loop {
        let field = packed(&mut body)?;
        if field == END_OF_FIELDS {
            return Ok(body.0);
        }
        let value = length_prefixed(&mut body)?;
        if field == COMPRESSION_TYPE && value != ZSTD {
            return Err(Malformed);
        }
    }
}
