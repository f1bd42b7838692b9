//! Turns one row into one record. What depends only on the columns is prepared once.

use std::sync::atomic::{AtomicBool, Ordering};

use tidemark_protocol::{Error, Record, Result, json};

use super::{Codec, Fields, Nulled, array};
use crate::table::Column;

pub(crate) struct RowEncoder(Vec<Field>);

struct Field {
    name: String,
    /// The brace or comma, and the quoted name, that come before the value.
    prefix: Vec<u8>,
    codec: Codec,
    /// Whether it is part of the key, and no value of it has been reported as nulled yet.
    is_sound_key: AtomicBool,
}

impl Field {
    #[cold]
    fn note_nulled(&self, reason: Nulled, record: &mut Record<'_>) {
        match reason {
            Nulled::Unrepresentable => record.note_unrepresentable(&self.name),
            Nulled::TooLong => record.note_too_long(&self.name),
        }
        if self.is_sound_key.swap(false, Ordering::Relaxed) {
            log::warn!(
                "Key column `{}` holds a value that is sent as null, such as infinity, so a destination that \
                 deduplicates may merge different rows. Append instead, or read a view that casts it to text.",
                self.name
            );
        }
    }
}

impl RowEncoder {
    pub(crate) fn new(columns: &[Column], key: &[&Column]) -> Self {
        let field = |(index, column): (usize, &Column)| {
            let mut prefix = vec![if index == 0 { b'{' } else { b',' }];
            json::string(&mut prefix, &column.name);
            prefix.push(b':');
            let is_sound_key = key.iter().any(|part| part.name == column.name).into();
            Field { name: column.name.clone(), prefix, codec: column.kind.codec.clone(), is_sound_key }
        };
        Self(columns.iter().enumerate().map(field).collect())
    }

    /// Encodes the row's leading fields, one for each column.
    #[inline]
    pub(crate) fn encode(&self, mut row: Fields<'_>, record: &mut Record<'_>) -> Result<()> {
        for field in &self.0 {
            record.data.extend_from_slice(&field.prefix);
            match row.next().and_then(|raw| array::optional(&field.codec, raw, record.data)) {
                Ok(None) => {}
                Ok(Some(reason)) => field.note_nulled(reason, record),
                Err(_) => {
                    return Err(Error::config(format!(
                        "column `{}` holds a value that is not valid for its type, such as text that is not \
                         UTF-8. Mend the value, or leave the column out of the catalog.",
                        field.name
                    )));
                }
            }
        }
        record.data.push(b'}');
        Ok(())
    }
}
