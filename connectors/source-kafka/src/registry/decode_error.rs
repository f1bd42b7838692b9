//! The ways in which an Avro or Protobuf payload can fail to fit its schema.

use std::fmt;

use tidemark_protocol::Malformed;

/// Protects our stack, and that of whatever parses the record.
const MAX_DEPTH: usize = 100;

#[derive(Debug, PartialEq)]
pub(super) enum DecodeError {
    Malformed,
    TrailingBytes,
    TooDeep,
    TooLarge,
    NotUtf8,
    InvalidBoolean,
    InvalidDate,
    UnknownBranch,
    UnknownMessageType,
    InvalidFieldNumber,
    InvalidWireType,
    WrongFieldType,
}

impl From<Malformed> for DecodeError {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Malformed => "it ends too soon, or holds an impossible length or number",
            Self::TrailingBytes => "it has bytes left over",
            Self::TooDeep => "it is nested more than 100 levels deep",
            Self::TooLarge => "it expands beyond any plausible size",
            Self::NotUtf8 => "it holds a string that is not UTF-8",
            Self::InvalidBoolean => "it holds a boolean that is neither 0 nor 1",
            Self::InvalidDate => "it holds an impossible date",
            Self::UnknownBranch => "it names a branch or a symbol that does not exist",
            Self::UnknownMessageType => "it names a message type that does not exist",
            Self::InvalidFieldNumber => "it holds an impossible field number",
            Self::InvalidWireType => "it holds an impossible wire type",
            Self::WrongFieldType => "it holds a field of the wrong type",
        })
    }
}

/// The depth of a value that is nested in one at `depth`.
pub(super) fn deeper(depth: usize) -> Result<usize, DecodeError> {
    if depth < MAX_DEPTH {
        Ok(depth + 1)
    } else {
        Err(DecodeError::TooDeep)
    }
}
