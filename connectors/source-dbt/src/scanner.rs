//! Walks a large JSON document one member at a time, so that only what is kept takes memory.

use std::io::{self, Read};

use serde::de::{DeserializeOwned, IgnoredAny};

const READ_BYTES: usize = 1 << 20;

/// No node comes near it.
const LARGEST_MEMBER: usize = 256 << 20;

pub(crate) enum Fault {
    Unreadable(io::Error),
    /// What is wrong with the text.
    Invalid(String),
    /// An error that dbt met while writing the file, and recorded in it.
    Incomplete(String),
}

/// serde_json is several times quicker on a slice than on a reader.
pub(crate) struct Scanner<R> {
    reader: R,
    buffer: Vec<u8>,
    at: usize,
}

impl<R: Read> Scanner<R> {
    pub(crate) fn new(reader: R) -> Self {
        Self {
            reader,
            buffer: Vec::new(),
            at: 0,
        }
    }

    /// Calls `member` with each key of an object, to take its value. It stops early if that says so.
    pub(crate) fn members(
        &mut self,
        mut member: impl FnMut(&mut Self, String) -> Result<bool, Fault>,
    ) -> Result<(), Fault> {
        self.expect(b"{")?;
        if self.peek()? == b'}' {
            return self.expect(b"}").map(drop);
        }
        loop {
            let key: String = self.value()?;
            self.expect(b":")?;
            let in_member = |fault| match fault {
                Fault::Invalid(cause) => Fault::Invalid(format!("`{key}`: {cause}")),
                other => other,
            };
            if !member(self, key.clone()).map_err(in_member)? || self.expect(b",}")? == b'}' {
                return Ok(());
            }
        }
    }

    /// Takes each member of an object.
    pub(crate) fn each<T: DeserializeOwned>(&mut self, mut take: impl FnMut(String, T)) -> Result<(), Fault> {
        self.members(|scanner, key| scanner.value().map(|value| take(key, value)).map(|()| true))
    }

    pub(crate) fn skip(&mut self) -> Result<(), Fault> {
        if self.peek()? == b'{' {
            self.each(|_, IgnoredAny| {})
        } else {
            self.value::<IgnoredAny>().map(drop)
        }
    }

    pub(crate) fn value<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        loop {
            let rest = &self.buffer[self.at..];
            let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
            match values.next() {
                // A number at the end of the buffer may go on.
                Some(Ok(value)) if values.byte_offset() < rest.len() => {
                    self.at += values.byte_offset();
                    return Ok(value);
                }
                // serde_json calls a skipped number that is cut after one of these marks invalid.
                Some(Err(error))
                    if !error.is_eof() && !matches!(rest.last(), Some(b'-' | b'+' | b'.' | b'e' | b'E')) =>
                {
                    // Its line and column count from this value.
                    let cause = error.to_string();
                    return Err(Fault::Invalid(
                        cause
                            .rsplit_once(" at line ")
                            .map_or(&*cause, |(cause, _)| cause)
                            .to_owned(),
                    ));
                }
                _ => self.refill()?,
            }
        }
    }

    /// Requires that only white space is left.
    pub(crate) fn end(&mut self) -> Result<(), Fault> {
        match self.peek() {
            Ok(_) => Err(Fault::Invalid("more text follows its end".to_owned())),
            Err(Fault::Invalid(_)) => Ok(()),
            Err(unreadable) => Err(unreadable),
        }
    }

    fn expect(&mut self, marks: &[u8]) -> Result<u8, Fault> {
        let mark = self.peek()?;
        self.at += 1;
        if marks.contains(&mark) {
            Ok(mark)
        } else {
            Err(Fault::Invalid(format!("expected `{}`", char::from(marks[0]))))
        }
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<u8, Fault> {
        loop {
            match self.buffer.get(self.at) {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                Some(byte) => return Ok(*byte),
                None => self.refill()?,
            }
        }
    }

    /// At least doubles what is at hand, so that a large value is not parsed many times.
    fn refill(&mut self) -> Result<(), Fault> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        if self.buffer.len() > LARGEST_MEMBER {
            return Err(Fault::Invalid(format!(
                "a value is over {} MiB",
                LARGEST_MEMBER >> 20
            )));
        }
        let wanted = READ_BYTES.max(self.buffer.len()) as u64;
        match (&mut self.reader)
            .take(wanted)
            .read_to_end(&mut self.buffer)
            .map_err(Fault::Unreadable)?
        {
            0 => Err(Fault::Invalid(
                "it is empty or ends too soon, as while dbt is still writing it".to_owned(),
            )),
            _ => Ok(()),
        }
    }
}
