//! Takes binary messages apart. Every length is checked against the bytes at hand.

use crate::Malformed;

/// The bytes that are left of a message.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    /// So many bytes.
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(Malformed)
    }

    /// One byte.
    #[inline]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(Malformed)
    }

    /// A number of up to eight bytes, the highest first.
    #[inline]
    pub fn big(&mut self, length: usize) -> Result<u64, Malformed> {
        Ok(self
            .take(length)?
            .iter()
            .fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// A number of up to eight bytes, the lowest first.
    #[inline]
    pub fn little(&mut self, length: usize) -> Result<u64, Malformed> {
        Ok(self
            .take(length)?
            .iter()
            .rev()
            .fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// The bytes up to a NUL, which is dropped.
    pub fn terminated(&mut self) -> Result<&'a [u8], Malformed> {
        let text = self.take(self.0.iter().position(|byte| *byte == 0).ok_or(Malformed)?)?;
        self.byte()?;
        Ok(text)
    }
}
