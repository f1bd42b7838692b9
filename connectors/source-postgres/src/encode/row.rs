//! Turns one row into one record. What depends only on the columns is prepared once.

use tidemark_protocol::{Error, Record, Result, json};

use super::{Codec, Fields, Nulled, array};
use crate::table::Column;

pub(crate) struct RowEncoder(Vec<Field>);

struct Field {
    name: String,
    /// The brace or comma, and the quoted name, that come before the value.
    prefix: Vec<u8>,
    codec: Codec,
}

impl RowEncoder {
    pub(crate) fn new(columns: &[Column]) -> Self {
        let field = |(index, column): (usize, &Column)| {
            let mut prefix = vec![if index == 0 { b'{' } else { b',' }];
            json::string(&mut prefix, &column.name);
            prefix.push(b':');
            Field { name: column.name.clone(), prefix, codec: column.kind.codec.clone() }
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
                Ok(Some(Nulled::Unrepresentable)) => record.note_unrepresentable(&field.name),
                Ok(Some(Nulled::TooLong)) => record.note_too_long(&field.name),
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
