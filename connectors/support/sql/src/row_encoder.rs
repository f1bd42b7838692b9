//! Turns one row into one record. What depends only on the columns is prepared once.

use std::sync::atomic::{AtomicBool, Ordering};

use tidemark_protocol::{Error, Record, Result, json};

use crate::Table;

/// Bytes that are not what their type promises.
#[derive(Debug, PartialEq)]
pub struct Malformed;

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Self::system("The server sent a row that cannot be decoded")
    }
}

/// Why a value, or an item in it, was written as null.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nulled {
    /// It has no JSON spelling.
    Unrepresentable,
    /// Airbyte could not parse it.
    TooLong,
}

impl Nulled {
    /// Writes the null.
    pub fn write(self, out: &mut Vec<u8>) -> Result<Option<Self>, Malformed> {
        out.extend_from_slice(b"null");
        Ok(Some(self))
    }
}

/// How one type's values are spelled.
pub trait Encode {
    /// Appends the JSON for a value as the server sent it, and says if any of it became null.
    fn encode(&self, raw: &[u8], out: &mut Vec<u8>) -> Result<Option<Nulled>, Malformed>;

    /// The same for a value that may be NULL.
    #[inline]
    fn encode_optional(&self, raw: Option<&[u8]>, out: &mut Vec<u8>) -> Result<Option<Nulled>, Malformed> {
        match raw {
            Some(raw) => self.encode(raw, out),
            None => {
                out.extend_from_slice(b"null");
                Ok(None)
            }
        }
    }
}

/// Encodes the selected columns of a table.
pub struct RowEncoder<C>(Vec<Field<C>>);

struct Field<C> {
    name: String,
    /// The brace or comma, and the quoted name, that come before the value.
    prefix: Vec<u8>,
    codec: C,
    /// Whether it is part of the key, and no value of it has been reported as nulled yet.
    is_sound_key: AtomicBool,
}

impl<C: Encode> RowEncoder<C> {
    /// `codec` gives the codec for a place in the table's columns.
    pub fn new(table: &Table, selected: &[usize], codec: impl Fn(usize) -> C) -> Self {
        let field = |(index, place): (usize, &usize)| {
            let name = table.columns[*place].name.clone();
            let mut prefix = vec![if index == 0 { b'{' } else { b',' }];
            json::string(&mut prefix, &name);
            prefix.push(b':');
            Field {
                name,
                prefix,
                codec: codec(*place),
                is_sound_key: table.primary_key.contains(place).into(),
            }
        };
        Self(selected.iter().enumerate().map(field).collect())
    }

    /// Encodes one value from `next` for each column.
    #[inline]
    pub fn encode<'a>(
        &self,
        mut next: impl FnMut() -> Result<Option<&'a [u8]>, Malformed>,
        record: &mut Record<'_>,
    ) -> Result<()> {
        for field in &self.0 {
            record.data.extend_from_slice(&field.prefix);
            match next().and_then(|raw| field.codec.encode_optional(raw, record.data)) {
                Ok(None) => {}
                Ok(Some(reason)) => field.note_nulled(reason, record),
                Err(Malformed) => {
                    return Err(Error::config(format!(
                        "column `{}` holds a value that is not valid for its type, such as text that is not UTF-8. If its \
                         type was just changed, run the sync again. Otherwise mend the value, or leave the column out of the catalog.",
                        field.name
                    )));
                }
            }
        }
        record.data.push(b'}');
        Ok(())
    }
}

impl<C> Field<C> {
    #[cold]
    fn note_nulled(&self, reason: Nulled, record: &mut Record<'_>) {
        match reason {
            Nulled::Unrepresentable => record.note_unrepresentable(&self.name),
            Nulled::TooLong => record.note_too_long(&self.name),
        }
        if self.is_sound_key.swap(false, Ordering::Relaxed) {
            log::warn!(
                "Key column `{}` holds a value that is sent as null, such as infinity or a zero date, so a destination \
                 that deduplicates may merge different rows. Append instead, or read a view that casts it to text.",
                self.name
            );
        }
    }
}
