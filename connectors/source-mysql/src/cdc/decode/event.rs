//! The kinds of event, and what each one says.

use std::borrow::Cow;

use bytes::Bytes;
use mysql_common::uuid::Uuid;
use tidemark_protocol::{ByteReader, Malformed};

use super::session::Session;
use super::{counted, inflate, packed};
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

/// The server's mark on an event that a reader need not know.
const IGNORABLE: u16 = 0x80;

pub(crate) struct Event {
    pub(crate) kind: u8,
    pub(crate) seconds: u32,
    pub(crate) server: u32,
    /// The low bits of the offset after it, or zero.
    pub(crate) end: u32,
    pub(crate) flags: u16,
    /// Its offset, or that of the compressed transaction that holds it.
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
    /// It holds no change.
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
    /// Which columns each row's first and second images have.
    pub(crate) present: [Bytes; 2],
    pub(crate) images: Bytes,
}

impl Event {
    #[inline]
    pub(crate) fn parse(bytes: Bytes) -> Result<Self, Malformed> {
        let mut header = ByteReader(&bytes);
        let (seconds, kind, server) = (
            header.little_endian(4)? as u32,
            header.byte()?,
            header.little_endian(4)? as u32,
        );
        let (length, end, flags) = (
            header.little_endian(4)?,
            header.little_endian(4)? as u32,
            header.little_endian(2)? as u16,
        );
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
                let (id, _flags) = (body.little_endian(6)?, body.take(2)?);
                let (schema, _, table, _) = (
                    counted(&mut body)?,
                    body.byte()?,
                    counted(&mut body)?,
                    body.byte()?,
                );
                Content::TableMap {
                    id,
                    schema,
                    table,
                    layout: body.0,
                }
            }
            // Versions 1 and 2 of each, and then MariaDB's compressed forms of those.
            23 | 30 | 166 | 169 => self.rows(Action::Insert)?,
            24 | 31 | 167 | 170 => self.rows(Action::Update)?,
            25 | 32 | 168 | 171 => self.rows(Action::Delete)?,
            PARTIAL_UPDATE => self.rows(Action::PartialUpdate)?,
            INCIDENT => Content::Incident,
            GTID | ANONYMOUS_GTID => {
                let (_flags, source) = (
                    body.byte()?,
                    Uuid::from_slice(body.take(16)?).map_err(|_| Malformed)?,
                );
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
            // A tagged GTID is taken from the server's own set, at the end of the run.
            TAGGED_GTID => Content::Begin {
                gtid: None,
                micros: None,
                is_transaction: false,
            },
            MARIADB_GTID => {
                let (number, domain, flags) = (
                    body.little_endian(8)?,
                    body.little_endian(4)? as u32,
                    body.byte()?,
                );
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
            // The files' own events, what goes with a logged statement, annotations, and group replication's.
            3..=5 | 9 | 11 | 13..=15 | 17 | 27..=29 | 35..=37 | 41 | 160 | 161 | 163 | 164 => {
                Content::Nothing
            }
            _ if self.flags & IGNORABLE != 0 => Content::Nothing,
            _ => Content::Unknown,
        })
    }

    fn statement(&self) -> Result<Content<'_>, Malformed> {
        let mut body = ByteReader(&self.body);
        let (_thread_and_time, schema_length, _error) = (body.take(8)?, body.byte()?, body.take(2)?);
        let length = body.little_endian(2)? as usize;
        // LOAD DATA also says where its file's name is, before the settings.
        let skipped = length + if self.kind == LOAD_QUERY { 13 } else { 0 };
        let (settings, schema, _) = (
            body.take(skipped)?,
            body.take(schema_length.into())?,
            body.byte()?,
        );
        Ok(Content::Statement {
            session: Session::parse(&settings[skipped - length..])?,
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
        let (id, _flags) = (body.little_endian(6)?, body.take(2)?);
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

/// When the transaction was first committed, on whichever server.
fn commit_time(mut body: ByteReader<'_>) -> Option<i64> {
    const HAS_ORIGINAL: u64 = 1 << 55;
    let (_order, here) = (body.take(17).ok()?, body.little_endian(7).ok()?);
    let original = body
        .little_endian(7)
        .ok()
        .filter(|original| here & HAS_ORIGINAL != 0 && *original != 0);
    Some(original.unwrap_or(here & !HAS_ORIGINAL).cast_signed())
}

/// The zstd frames of a compressed transaction.
pub(crate) fn payload(body: &[u8]) -> Result<&[u8], Malformed> {
    let mut body = ByteReader(body);
    loop {
        match packed(&mut body)? {
            0 => return Ok(body.0),
            2 if counted(&mut body.clone())? != [0] => return Err(Malformed),
            _ => drop(counted(&mut body)?),
        }
    }
}
