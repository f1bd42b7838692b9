//! Turns one row into one record. What depends only on the columns is prepared once.

use tidemark_protocol::{Error, Malformed, Nulled, Record, Result, json};

use crate::{HashKey, Table};

/// The only values that may be sent as null in a key column. No type has two of them, so different keys stay
/// different.
const NULL_KEYS: [&str; 4] = ["infinity", "NaN", "0000-00-00", "0000-00-00 00:00:00"];

/// Turns the values of one type into JSON.
pub trait Encode {
    /// Appends the JSON for a value as the server sent it, and says if any of it became null.
    fn encode(&self, raw: &[u8], out: &mut Vec<u8>) -> Result<Option<Nulled>, Malformed>;

    /// Like [`encode`](Self::encode), for a value that may be NULL.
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
    hash_key: Option<HashKey>,
    /// Whether the destination tells rows apart by this column.
    is_key: bool,
    is_nullable: bool,
}

impl<C: Encode> RowEncoder<C> {
    /// `selected` and `key` are indexes into the table's columns, and `codec` gives the codec for such an
    /// index.
    pub fn new(table: &Table, selected: &[usize], key: &[usize], codec: impl Fn(usize) -> C) -> Self {
        let mut fields = Vec::new();
        for index in selected {
            let column = &table.columns[*index];
            let mut prefix = vec![if fields.is_empty() { b'{' } else { b',' }];
            prefix.extend(json::label(&column.name));
            fields.push(Field {
                name: column.name.clone(),
                prefix,
                codec: codec(*index),
                hash_key: column.hash_key().cloned(),
                is_key: key.contains(index),
                is_nullable: column.is_nullable,
            });
        }
        Self(fields)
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
            let start = record.data.len();
            match next().and_then(|raw| field.encode(raw, record.data)) {
                Ok(None) => {}
                Ok(Some(nulled)) => field.note_nulled(start, &nulled, record)?,
                Err(Malformed) => return Err(field.invalid_value()),
            }
        }
        record.data.push(b'}');
        Ok(())
    }

    /// Appends the JSON that a record has for the selected column with this index.
    #[inline]
    pub fn encode_value(&self, index: usize, raw: Option<&[u8]>, out: &mut Vec<u8>) -> Result<()> {
        let field = &self.0[index];
        match field.encode(raw, out) {
            Ok(_) => Ok(()),
            Err(Malformed) => Err(field.invalid_value()),
        }
    }
}

impl<C: Encode> Field<C> {
    #[inline]
    fn encode(&self, raw: Option<&[u8]>, out: &mut Vec<u8>) -> Result<Option<Nulled>, Malformed> {
        let start = out.len();
        let nulled = self.codec.encode_optional(raw, out)?;
        let Some(key) = &self.hash_key else {
            return Ok(nulled);
        };
        key.hash_json(out, start, nulled.as_ref());
        Ok(None)
    }

    #[cold]
    fn invalid_value(&self) -> Error {
        Error::config(format!(
            "column `{}` holds a value that is not valid for its type, such as text that is not UTF-8. If its \
             type was just changed, run the sync again. Otherwise fix the value, or leave the column out of the \
             catalog.",
            self.name
        ))
    }

    #[cold]
    fn note_nulled(&self, start: usize, nulled: &Nulled, record: &mut Record<'_>) -> Result<()> {
        if self.is_key {
            let text = nulled.text(record.data, start);
            if self.is_nullable || !NULL_KEYS.contains(&text.as_str()) {
                return Err(Error::config(format!(
                    "key column `{}` holds {text:.40}, which cannot be sent as it is. The value sent in its \
                     place could merge different rows. Pick another key, read a view that casts the column \
                     to text, or use a full refresh that does not merge rows by this key.",
                    self.name
                )));
            }
        }
        record.note_nulled(&self.name, start, nulled);
        Ok(())
    }
}
