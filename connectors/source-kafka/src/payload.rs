//! Turns the bytes of a key or a value into JSON.

use serde_json::Value;
use tidemark_protocol::{Error, FieldType, Record, Result, json, utf8};

use crate::exponents;
use crate::registry::RegistryDecoder;

const BASE64_PREFIX: &str = "base64:";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MessagePart {
    Key,
    Value,
}

impl MessagePart {
    /// The name of the record's field, which is also the suffix of the registry's subject.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }
}

pub(crate) enum PayloadError {
    /// This one message is at fault, for the given reason. `on_bad_message` applies.
    BadMessage(String),
    /// The registry failed. The message may be sound, so it must never be skipped.
    Registry(Error),
}

pub(crate) enum Decoder {
    Json,
    Text,
    /// See [`text_or_base64`]. It accepts any bytes, so that by default no key makes a bad message.
    TextOrBase64,
    Bytes,
    Registry(RegistryDecoder),
}

impl Decoder {
    /// Appends one JSON value to the record. After an error, the caller must remove what was appended.
    #[inline]
    pub(crate) fn decode(
        &self,
        payload: &[u8],
        field: &str,
        record: &mut Record<'_>,
    ) -> Result<(), PayloadError> {
        match self {
            Self::Json => copy_json(payload, field, record)?,
            Self::Text => json::string(record.data, text(payload)?),
            Self::TextOrBase64 => text_or_base64(record.data, payload),
            Self::Bytes => json::base64(record.data, payload),
            Self::Registry(registry) => registry.decode(payload, field, record)?,
        }
        Ok(())
    }

    /// The JSON Schema of the decoded values.
    pub(crate) fn schema(&self) -> Result<Value> {
        Ok(match self {
            Self::Json => any_schema(),
            Self::Text | Self::TextOrBase64 => FieldType::String.schema(true),
            Self::Bytes => FieldType::Binary.schema(true),
            Self::Registry(registry) => registry.json_schema()?.unwrap_or_else(any_schema),
        })
    }
}

pub(crate) fn any_schema() -> Value {
    FieldType::Json.schema(true)
}

/// Checks that a payload is JSON, and appends it with its digits unchanged.
pub(crate) fn copy_json(payload: &[u8], field: &str, record: &mut Record<'_>) -> Result<(), PayloadError> {
    let text = text(payload)?;
    let start = record.data.len();
    if let Err(rejection) = json::verbatim(record.data, text) {
        let mut reason = rejection.to_string();
        if text.starts_with('\0') {
            reason += "; it starts like a schema registry's header";
        }
        return Err(PayloadError::BadMessage(reason));
    }
    if let Some(nulled) = exponents::null_oversized(record.data, start) {
        record.note_nulled(field, start, &nulled);
    }
    Ok(())
}

/// Appends bytes as their text, or else as `base64:` and their base64. Different bytes never give the same
/// string, and no string holds a control character, so every destination can store it.
#[inline]
pub(crate) fn text_or_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    match utf8(bytes) {
        Ok(text) if !text.starts_with(BASE64_PREFIX) && !text.contains(char::is_control) => {
            json::string(out, text);
        }
        _ => {
            let after_quote = out.len() + 1;
            json::base64(out, bytes);
            out.splice(after_quote..after_quote, BASE64_PREFIX.bytes());
        }
    }
}

fn text(payload: &[u8]) -> Result<&str, PayloadError> {
    utf8(payload).map_err(|_| PayloadError::BadMessage("it is not UTF-8 text".to_owned()))
}
