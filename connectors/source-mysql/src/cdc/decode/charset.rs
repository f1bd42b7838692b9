//! Converts stored text to UTF-8. Character sets other than Unicode use tables fetched from the server, so
//! the result is the same as a query's.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) enum Charset {
    Utf8,
    Utf16 {
        is_little: bool,
    },
    /// Big-endian code points of this many bytes each.
    Fixed(usize),
    Mapped(Arc<Mapping>),
}

pub(crate) struct Mapping {
    characters: HashMap<Vec<u8>, String>,
    /// The most bytes that one character takes.
    longest: usize,
    /// Whether every ASCII byte stands for itself.
    keeps_ascii: bool,
}

impl Charset {
    pub(crate) fn unicode(name: &str) -> Option<Self> {
        Some(match name {
            "utf8" | "utf8mb3" | "utf8mb4" => Self::Utf8,
            "utf16" | "utf16le" => Self::Utf16 {
                is_little: name == "utf16le",
            },
            "ucs2" => Self::Fixed(2),
            "utf32" => Self::Fixed(4),
            _ => return None,
        })
    }

    pub(crate) fn mapped(characters: HashMap<Vec<u8>, String>) -> Self {
        let keeps_ascii = (0..0x80).all(|byte| {
            characters
                .get([byte].as_slice())
                .is_some_and(|text| text.as_bytes() == [byte])
        });
        let longest = characters.keys().map(Vec::len).max().unwrap_or_default();
        Self::Mapped(Arc::new(Mapping {
            characters,
            longest,
            keeps_ascii,
        }))
    }

    /// Returns the bytes that a query would return for a stored text. They may be invalid UTF-8, because the
    /// server lets some columns hold surrogates.
    #[inline]
    pub(crate) fn decode<'a>(&self, raw: &'a [u8]) -> Cow<'a, [u8]> {
        let mut text = Vec::new();
        match self {
            Self::Utf8 => return raw.into(),
            Self::Mapped(mapping) if mapping.keeps_ascii && raw.is_ascii() => return raw.into(),
            Self::Mapped(mapping) => {
                for (_, character) in mapping.characters(raw) {
                    text.extend(character.bytes());
                }
            }
            Self::Utf16 { is_little } => {
                let unit = if *is_little {
                    u16::from_le_bytes
                } else {
                    u16::from_be_bytes
                };
                for character in char::decode_utf16(raw.as_chunks().0.iter().copied().map(unit)) {
                    push_code(character.unwrap_or('?').into(), &mut text);
                }
            }
            Self::Fixed(width) => {
                for bytes in raw.chunks(*width) {
                    push_code(
                        bytes.iter().fold(0, |code, byte| code << 8 | u32::from(*byte)),
                        &mut text,
                    );
                }
            }
        }
        text.into()
    }

    /// Converts a statement. A non-ASCII character never becomes an ASCII one, which the lexer could take for
    /// a quote or a backslash.
    pub(crate) fn statement(&self, raw: &[u8]) -> Vec<u8> {
        let Self::Mapped(mapping) = self else {
            return raw.to_vec();
        };
        let mut text = Vec::new();
        for (bytes, character) in mapping.characters(raw) {
            match bytes {
                [ascii @ ..0x80] => text.push(*ascii),
                _ if character.is_ascii() => push_code(char::REPLACEMENT_CHARACTER.into(), &mut text),
                _ => text.extend(character.bytes()),
            }
        }
        text
    }
}

impl Mapping {
    /// Each character's bytes and text. An invalid byte becomes a question mark, as it does in the server.
    fn characters<'a>(&'a self, mut raw: &'a [u8]) -> impl Iterator<Item = (&'a [u8], &'a str)> {
        std::iter::from_fn(move || {
            let find = |length: usize| Some((length, self.characters.get(raw.get(..length)?)?.as_str()));
            let (length, character) = (1..=self.longest).rev().find_map(find).unwrap_or((1, "?"));
            Some((raw.split_off(..length)?, character))
        })
    }
}

/// Appends a code point as UTF-8. Like the server, it encodes a surrogate as if it were a three-byte
/// character.
fn push_code(code: u32, text: &mut Vec<u8>) {
    match char::from_u32(code) {
        Some(character) => text.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        None if code <= 0xffff => {
            text.extend([0xed, 0x80 | (code >> 6 & 0x3f) as u8, 0x80 | (code & 0x3f) as u8])
        }
        None => text.push(b'?'),
    }
}
