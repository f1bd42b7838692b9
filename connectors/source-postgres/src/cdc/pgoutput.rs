//! Decodes the messages of the replication stream, which carry version 1 of the `pgoutput` protocol.

use tidemark_protocol::{ByteReader, Malformed};

use crate::encode::{EPOCH_DAYS, MICROS_PER_DAY};
use crate::types::Oid;

pub(super) enum Message<'a> {
    /// Every commit before this position has been sent.
    Progress(u64),
    Begin {
        /// The LSN at which the transaction's commit record starts.
        commit: u64,
        /// The commit time, in microseconds since 1970.
        micros: i64,
    },
    /// The LSN at which the commit record ends.
    Commit(u64),
    Relation(Relation<'a, [u8]>),
    Row(Row<'a>),
    Truncate(Vec<Oid>),
    /// An origin, a type or a user's message.
    Other,
}

/// A table's layout, for the rows that follow. Names arrive as bytes in the database's encoding.
pub(super) struct Relation<'a, Name: ?Sized = str> {
    pub(super) oid: Oid,
    pub(super) schema: &'a Name,
    pub(super) name: &'a Name,
    pub(super) columns: Vec<Column<'a, Name>>,
}

pub(super) struct Column<'a, Name: ?Sized = str> {
    pub(super) name: &'a Name,
    pub(super) type_oid: Oid,
    pub(super) modifier: i32,
    /// Whether the column is part of the replica identity.
    pub(super) is_identity: bool,
}

/// A changed row. An insert has only `new`, and a delete only `old`. An update has `old` too if it changed
/// the replica identity's columns, or the identity is FULL.
pub(super) struct Row<'a> {
    pub(super) lsn: u64,
    pub(super) relation: Oid,
    pub(super) is_insert: bool,
    pub(super) old: Option<Vec<Cell<'a>>>,
    pub(super) new: Option<Vec<Cell<'a>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cell<'a> {
    Null,
    /// A TOAST value that the update did not change, and so did not log.
    Unchanged,
    /// Text that cannot be converted to UTF-8.
    Unreadable,
    Text(&'a [u8]),
}

impl<'a> Cell<'a> {
    pub(super) fn text(&self) -> Option<&'a [u8]> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }
}

impl<'a> Relation<'a, [u8]> {
    /// The names of the schema, the table and its columns.
    pub(super) fn names(&self) -> impl Iterator<Item = &'a [u8]> {
        [self.schema, self.name]
            .into_iter()
            .chain(self.columns.iter().map(|column| column.name))
    }

    /// Replaces the [`names`](Self::names) with their UTF-8 text, given in the same order.
    pub(super) fn with_names<'b>(&self, names: &'b [String]) -> Relation<'b> {
        let column = |(column, name): (&Column<'_, [u8]>, &'b String)| Column {
            name: name.as_str(),
            type_oid: column.type_oid,
            modifier: column.modifier,
            is_identity: column.is_identity,
        };
        let columns = self.columns.iter().zip(&names[2..]).map(column).collect();
        Relation {
            oid: self.oid,
            schema: &names[0],
            name: &names[1],
            columns,
        }
    }
}

impl<'a> Row<'a> {
    /// The row's text values, the old ones first.
    pub(super) fn texts(&self) -> impl Iterator<Item = &'a [u8]> {
        self.old.iter().chain(&self.new).flatten().filter_map(Cell::text)
    }

    /// Replaces the [`texts`](Self::texts) with their UTF-8 text. `None` marks a value as unreadable.
    pub(super) fn with_texts(mut self, texts: &'a [Option<String>]) -> Self {
        let cells = self.old.iter_mut().chain(&mut self.new).flatten();
        for (cell, text) in cells.filter(|cell| matches!(cell, Cell::Text(_))).zip(texts) {
            *cell = match text {
                Some(text) => Cell::Text(text.as_bytes()),
                None => Cell::Unreadable,
            };
        }
        self
    }
}

impl<'a> Message<'a> {
    #[inline]
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut input = ByteReader(bytes);
        // `k` is a keepalive, and `w` is WAL data with a pgoutput message inside.
        let kind = input.byte()?;
        let lsn = input.big_endian(8)?;
        if kind == b'k' {
            return Ok(Self::Progress(lsn));
        }
        let _end_and_clock = input.take(16)?;
        Ok(match (kind, input.byte()?) {
            (b'w', b'B') => Self::Begin {
                commit: input.big_endian(8)?,
                micros: input
                    .big_endian(8)?
                    .cast_signed()
                    .saturating_add(EPOCH_DAYS * MICROS_PER_DAY),
            },
            (b'w', b'C') => {
                let _flags_and_start = input.take(9)?;
                Self::Commit(input.big_endian(8)?)
            }
            (b'w', b'R') => Self::Relation(relation(input)?),
            (b'w', action @ (b'I' | b'U' | b'D')) => Self::Row(row(action, lsn, input)?),
            (b'w', b'T') => {
                let count = input.big_endian(4)?;
                let _options = input.byte()?;
                Self::Truncate((0..count).map(|_| oid(&mut input)).collect::<Result<_, _>>()?)
            }
            (b'w', b'O' | b'Y' | b'M') => Self::Other,
            _ => return Err(Malformed),
        })
    }
}

fn oid(input: &mut ByteReader<'_>) -> Result<Oid, Malformed> {
    Ok(input.big_endian(4)? as Oid)
}

fn relation(mut input: ByteReader<'_>) -> Result<Relation<'_, [u8]>, Malformed> {
    let relation = oid(&mut input)?;
    let schema = input.until_nul()?;
    let name = input.until_nul()?;
    let _replica_identity = input.byte()?;
    let mut columns = Vec::new();
    for _ in 0..input.big_endian(2)? {
        columns.push(Column {
            is_identity: input.byte()? & 1 == 1,
            name: input.until_nul()?,
            type_oid: oid(&mut input)?,
            modifier: input.big_endian(4)? as i32,
        });
    }
    Ok(Relation {
        oid: relation,
        schema,
        name,
        columns,
    })
}

#[inline]
fn row(action: u8, lsn: u64, mut input: ByteReader<'_>) -> Result<Row<'_>, Malformed> {
    let mut row = Row {
        lsn,
        relation: oid(&mut input)?,
        is_insert: action == b'I',
        old: None,
        new: None,
    };
    while !input.0.is_empty() {
        let tuple = if input.byte()? == b'N' {
            &mut row.new
        } else {
            &mut row.old
        };
        let count = input.big_endian(2)? as usize;
        let cells = tuple.insert(Vec::with_capacity(count.min(input.0.len())));
        for _ in 0..count {
            cells.push(match input.byte()? {
                b'n' => Cell::Null,
                b'u' => Cell::Unchanged,
                b't' => {
                    let length = input.big_endian(4)? as usize;
                    Cell::Text(input.take(length)?)
                }
                _ => return Err(Malformed),
            });
        }
    }
    let is_complete = if action == b'D' {
        row.old.is_some() && row.new.is_none()
    } else {
        row.new.is_some()
    };
    if is_complete { Ok(row) } else { Err(Malformed) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_messages_are_refused() {
        let tuple = b"\0\x03nut\0\0\0\x02ab";
        let messages: [&[&[u8]]; 7] = [
            &[b"B", &[1; 20]],
            &[b"C", &[1; 25]],
            &[b"R\0\0\0\x07public\0t\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff"],
            &[b"I\0\0\0\x07N", tuple],
            &[b"U\0\0\0\x07K", tuple, b"N", tuple],
            &[b"D\0\0\0\x07O", tuple],
            &[b"T\0\0\0\x01\0\0\0\0\x07"],
        ];
        let samples = messages.map(|parts| [b"w", &[0; 24][..], &parts.concat()].concat());
        assert!(samples.iter().all(|sample| Message::parse(sample).is_ok()));
        tidemark_fuzz::run(&samples, |bytes, _| Message::parse(bytes).is_ok());
    }
}
