//! Takes binary messages apart. Every length is checked against the bytes at hand, and nothing is allocated.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// Bytes that are not what their format or type promises.
#[derive(Debug, PartialEq)]
pub struct Malformed;

impl fmt::Display for Malformed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the bytes do not match their format")
    }
}

impl std::error::Error for Malformed {}

impl From<Malformed> for Error {
    fn from(cause: Malformed) -> Self {
        Self::system("The server sent a row that cannot be decoded").with_cause(cause)
    }
}

/// Checks that bytes are UTF-8, several times faster than `str::from_utf8` does.
#[inline]
pub fn utf8(bytes: &[u8]) -> Result<&str, Malformed> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| Malformed)
}

/// The unread bytes of a message. Each method takes a value off the front.
#[derive(Clone, Copy)]
pub struct ByteReader<'a>(pub &'a [u8]);

impl<'a> ByteReader<'a> {
    /// Takes `length` bytes.
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(Malformed)
    }

    /// Takes `N` bytes, as `from_be_bytes` and its like want them.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*bytes)
    }

    /// Takes one byte.
    #[inline]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(Malformed)
    }

    /// Takes a big-endian number of up to eight bytes.
    #[inline]
    pub fn big_endian(&mut self, length: usize) -> Result<u64, Malformed> {
        Ok(self
            .take(length)?
            .iter()
            .fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// Takes a little-endian number of up to eight bytes.
    #[inline]
    pub fn little_endian(&mut self, length: usize) -> Result<u64, Malformed> {
        Ok(self
            .take(length)?
            .iter()
            .rev()
            .fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// Takes the bytes up to a NUL, and drops the NUL.
    pub fn until_nul(&mut self) -> Result<&'a [u8], Malformed> {
        let length = memchr::memchr(0, self.0).ok_or(Malformed)?;
        let text = self.take(length)?;
        self.byte()?;
        Ok(text)
    }

    /// Takes an unsigned number of at most 64 bits, stored seven bits to a byte as in Protobuf.
    #[inline]
    pub fn varint(&mut self) -> Result<u64, Malformed> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            if shift == 63 && byte > 1 {
                break;
            }
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Malformed)
    }

    /// Takes a signed varint in zigzag encoding: Avro's `int` and `long`, and Protobuf's `sint64`.
    #[inline]
    pub fn zigzag(&mut self) -> Result<i64, Malformed> {
        let number = self.varint()?;
        Ok((number >> 1) as i64 ^ -((number & 1) as i64))
    }

    /// Takes Avro's `bytes` or `string`: a length, then that many bytes.
    #[inline]
    pub fn avro_bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = usize::try_from(self.zigzag()?).map_err(|_| Malformed)?;
        self.take(length)
    }

    /// Takes the header of the next block of an Avro array or map, and gives its number of items. `None` ends
    /// the list.
    ///
    /// An item may take no bytes, so the caller must put its own limit on the count.
    #[inline]
    pub fn avro_block(&mut self) -> Result<Option<u64>, Malformed> {
        let count = self.zigzag()?;
        if count == 0 {
            return Ok(None);
        }
        if count < 0 {
            let _size_in_bytes = self.zigzag()?;
        }
        Ok(Some(count.unsigned_abs()))
    }
}

/// Parses a value that a server sent as text.
#[inline]
pub fn parse_text<T: FromStr>(text: &str) -> Result<T, Malformed> {
    text.parse().map_err(|_| Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_varint_holds_exactly_64_bits() {
        let mut bytes = [0xff; 10];
        bytes[9] = 1;
        assert_eq!(ByteReader(&bytes).varint(), Ok(u64::MAX));
        assert_eq!(ByteReader(&bytes).zigzag(), Ok(i64::MIN));
        bytes[9] = 2;
        assert_eq!(ByteReader(&bytes).varint(), Err(Malformed));
        assert_eq!(ByteReader(&bytes[..9]).varint(), Err(Malformed));
    }

    #[test]
    fn an_avro_length_must_fit_the_bytes_at_hand() {
        assert_eq!(ByteReader(b"\x04abc").avro_bytes(), Ok(&b"ab"[..]));
        assert_eq!(ByteReader(b"\x08abc").avro_bytes(), Err(Malformed));
        assert_eq!(ByteReader(b"\x01abc").avro_bytes(), Err(Malformed));
    }

    #[test]
    fn an_avro_block_with_a_negative_count_also_has_a_size() {
        let mut reader = ByteReader(b"\x03\x10\x00");
        assert_eq!(reader.avro_block(), Ok(Some(2)));
        assert_eq!(reader.avro_block(), Ok(None));
    }
}
