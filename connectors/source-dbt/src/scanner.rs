//! Reads a large JSON document one object member at a time, so that only the parts that are kept take memory.
//!
//! A serde visitor over `serde_json::from_reader` could do the same, but it handles each byte separately and
//! takes twice as long on a 200 MB manifest. Parsing is most of a run that finds few changes. So this module
//! steps over the outer objects itself, and gives serde_json each member as a slice.

use std::io::{self, Read};
use std::ops::ControlFlow;

use serde::de::{DeserializeOwned, IgnoredAny};

const READ_BYTES: usize = 1 << 20;

/// Bounds the buffer if a value never ends. Real nodes are far smaller.
const MAX_VALUE_BYTES: usize = 256 << 20;

#[derive(Debug)]
pub(crate) enum ScanError {
    Unreadable(io::Error),
    /// The text is not the expected JSON, for this reason.
    Invalid(String),
    /// An error that dbt met while writing the file, and recorded in it.
    Incomplete(String),
}

pub(crate) struct Scanner<R> {
    reader: R,
    buffer: Vec<u8>,
    /// The index of the first byte in `buffer` that is not yet consumed.
    offset: usize,
}

impl<R: Read> Scanner<R> {
    pub(crate) fn new(reader: R) -> Self {
        Self {
            reader,
            buffer: Vec::new(),
            offset: 0,
        }
    }

    /// Calls `visit` with each key of an object. `visit` must consume the key's value, and may stop the scan.
    pub(crate) fn members(
        &mut self,
        mut visit: impl FnMut(&mut Self, &str) -> Result<ControlFlow<()>, ScanError>,
    ) -> Result<(), ScanError> {
        self.expect(b"{")?;
        if self.peek()? == b'}' {
            self.offset += 1;
            return Ok(());
        }
        loop {
            let key: String = self.value()?;
            self.expect(b":")?;
            let flow = visit(self, &key).map_err(|error| match error {
                ScanError::Invalid(cause) => ScanError::Invalid(format!("`{key}`: {cause}")),
                other => other,
            })?;
            if flow.is_break() || self.expect(b",}")? == b'}' {
                return Ok(());
            }
        }
    }

    /// Calls `visit` with each key of an object and its parsed value.
    pub(crate) fn entries<T: DeserializeOwned>(
        &mut self,
        mut visit: impl FnMut(&str, T),
    ) -> Result<(), ScanError> {
        self.members(|scanner, key| {
            visit(key, scanner.value()?);
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Skips a value. An object is skipped member by member, so it is never buffered whole.
    pub(crate) fn skip(&mut self) -> Result<(), ScanError> {
        if self.peek()? == b'{' {
            return self.entries(|_, IgnoredAny| {});
        }
        self.value::<IgnoredAny>()?;
        Ok(())
    }

    pub(crate) fn value<T: DeserializeOwned>(&mut self) -> Result<T, ScanError> {
        loop {
            let rest = &self.buffer[self.offset..];
            let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
            match values.next() {
                // A value that ends with the buffer may be a number with more digits to come.
                Some(Ok(value)) if values.byte_offset() < rest.len() => {
                    self.offset += values.byte_offset();
                    return Ok(value);
                }
                // If a skipped number is cut off after one of these bytes, serde_json reports bad syntax, not
                // EOF.
                Some(Err(error))
                    if !error.is_eof() && !matches!(rest.last(), Some(b'-' | b'+' | b'.' | b'e' | b'E')) =>
                {
                    return Err(ScanError::Invalid(without_position(&error)));
                }
                _ => self.refill()?,
            }
        }
    }

    /// Fails unless only whitespace remains.
    pub(crate) fn end(&mut self) -> Result<(), ScanError> {
        match self.peek() {
            Ok(_) => Err(ScanError::Invalid("more text follows its end".to_owned())),
            Err(ScanError::Invalid(_)) => Ok(()),
            Err(unreadable) => Err(unreadable),
        }
    }

    /// Consumes the next byte, which must be one of `allowed`.
    fn expect(&mut self, allowed: &[u8]) -> Result<u8, ScanError> {
        let byte = self.peek()?;
        self.offset += 1;
        if allowed.contains(&byte) {
            Ok(byte)
        } else {
            Err(ScanError::Invalid(format!(
                "expected `{}`",
                char::from(allowed[0])
            )))
        }
    }

    /// Skips whitespace, and returns the next byte without consuming it.
    fn peek(&mut self) -> Result<u8, ScanError> {
        loop {
            match self.buffer.get(self.offset) {
                Some(byte) if byte.is_ascii_whitespace() => self.offset += 1,
                Some(byte) => return Ok(*byte),
                None => self.refill()?,
            }
        }
    }

    /// Discards the consumed bytes and reads more. The rest at least doubles, so a large value is parsed only
    /// a few times.
    fn refill(&mut self) -> Result<(), ScanError> {
        self.buffer.drain(..self.offset);
        self.offset = 0;
        if self.buffer.len() > MAX_VALUE_BYTES {
            return Err(ScanError::Invalid(format!(
                "a value is over {} MiB",
                MAX_VALUE_BYTES >> 20
            )));
        }
        let wanted = READ_BYTES.max(self.buffer.len()) as u64;
        let read = (&mut self.reader).take(wanted).read_to_end(&mut self.buffer);
        match read.map_err(ScanError::Unreadable)? {
            0 => Err(ScanError::Invalid(
                "it is empty or ends too soon, as while dbt is still writing it".to_owned(),
            )),
            _ => Ok(()),
        }
    }
}

/// serde_json counts lines and columns from the start of the member, which would mislead. It offers no way to
/// get the message without them.
fn without_position(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.rsplit_once(" at line ") {
        Some((cause, _)) => cause.to_owned(),
        None => message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_may_lie_across_two_reads() {
        const NUMBER: &str = "-1.5e+3";
        for split in 0..=NUMBER.len() {
            let (start, end) = NUMBER.split_at(split);
            let scanner = || Scanner {
                reader: io::Cursor::new(format!("{end}}}")),
                buffer: start.into(),
                offset: 0,
            };
            assert_eq!(scanner().value::<f64>().unwrap(), -1500.0);
            let mut skipping = scanner();
            skipping.skip().unwrap();
            assert_eq!(skipping.peek().unwrap(), b'}');
        }
    }
}
