//! Parses the binary COPY format.

use tidemark_protocol::{ByteReader, Malformed};

const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";

/// A sequence of length-prefixed values: the fields of a row, or the items of an array.
#[derive(Clone)]
pub(crate) struct Fields<'a>(pub(super) ByteReader<'a>);

impl<'a> Fields<'a> {
    /// The row in one COPY message. The first message starts with a header, and the last holds no row.
    #[inline]
    pub(crate) fn of_message(message: &'a [u8]) -> Result<Option<Self>, Malformed> {
        // No row starts like the signature: it would have 20,551 fields.
        let mut fields = Self(ByteReader(message));
        if let Some(header) = message.strip_prefix(SIGNATURE) {
            fields = Self(ByteReader(header));
            let _flags = fields.int32()?;
            let _extension = fields.next()?;
        }
        let is_end = fields.0.0.is_empty() || fields.0.array()? == [0xff, 0xff];
        Ok(if is_end { None } else { Some(fields) })
    }

    /// The next value, or `None` if it is NULL.
    #[inline]
    pub(crate) fn next(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        let Ok(length) = usize::try_from(self.int32()?) else {
            return Ok(None);
        };
        self.0.take(length).map(Some)
    }

    /// Skips `index` values, and returns the next.
    pub(crate) fn nth(mut self, index: usize) -> Result<Option<&'a [u8]>, Malformed> {
        for _ in 0..index {
            self.next()?;
        }
        self.next()
    }

    #[inline]
    pub(super) fn int32(&mut self) -> Result<i32, Malformed> {
        self.0.array().map(i32::from_be_bytes)
    }
}

#[inline]
pub(super) fn exactly<const N: usize>(raw: &[u8]) -> Result<[u8; N], Malformed> {
    raw.try_into().map_err(|_| Malformed)
}

#[inline]
pub(crate) fn integer(raw: &[u8]) -> Result<i64, Malformed> {
    Ok(match raw.len() {
        2 => i16::from_be_bytes(exactly(raw)?).into(),
        4 => i32::from_be_bytes(exactly(raw)?).into(),
        _ => i64::from_be_bytes(exactly(raw)?),
    })
}
