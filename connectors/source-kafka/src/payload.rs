//! Turns the bytes of a key or a value into JSON.

use serde_json::Value;
use tidemark_protocol::{Error, FieldType, Record, Result, json};

use crate::exponents;
use crate::registry::RegistryDecoder;

const BASE64: &str = "base64:";

pub(crate) enum Undecodable {
    /// What is wrong with this one message.
    Message(String),
    /// The registry failed, which says nothing of the message.
    Registry(Error),
}

pub(crate) enum Decoder {
    Json,
    Text,
    /// Text if it can be, so that no key is ever a bad message.
    Readable,
    Bytes,
    Registry(RegistryDecoder),
}

impl Decoder {
    #[inline]
    pub(crate) fn decode(
        &self,
        payload: &[u8],
        field: &str,
        record: &mut Record<'_>,
    ) -> Result<(), Undecodable> {
        match self {
            Self::Json => return json(payload, field, record),
            Self::Text => json::string(record.data, text(payload)?),
            Self::Readable => readable(payload, record.data),
            Self::Bytes => json::base64(record.data, payload),
            Self::Registry(registry) => return registry.decode(payload, field, record),
        }
        Ok(())
    }

    /// The JSON Schema of what is decoded.
    pub(crate) fn schema(&self) -> Result<Value> {
        Ok(match self {
            Self::Json => any_schema(),
            Self::Text | Self::Readable => FieldType::String.schema(true),
            Self::Bytes => FieldType::Binary.schema(true),
            Self::Registry(registry) => registry.json_schema()?.unwrap_or_else(any_schema),
        })
    }
}

pub(crate) fn any_schema() -> Value {
    FieldType::Json.schema(true)
}

pub(crate) fn json(payload: &[u8], field: &str, record: &mut Record<'_>) -> Result<(), Undecodable> {
    let (text, start) = (text(payload)?, record.data.len());
    json::verbatim(record.data, text).map_err(|unfit| {
        let hint = if text.starts_with('\0') {
            "; it starts like a schema registry's header"
        } else {
            ""
        };
        Undecodable::Message(format!("{unfit}{hint}"))
    })?;
    if let Some(nulled) = exponents::null_oversized(record.data, start) {
        record.note_nulled(field, start, &nulled);
    }
    Ok(())
}

/// Appends any bytes as a string that no other bytes share, and that every destination can store.
#[inline]
pub(crate) fn readable(bytes: &[u8], out: &mut Vec<u8>) {
    match str::from_utf8(bytes) {
        Ok(text) if !text.starts_with(BASE64) && !text.contains(char::is_control) => json::string(out, text),
        _ => {
            let opening_quote = out.len();
            json::base64(out, bytes);
            out.splice(opening_quote + 1..opening_quote + 1, BASE64.bytes());
        }
    }
}

fn text(payload: &[u8]) -> Result<&str, Undecodable> {
    simdutf8::basic::from_utf8(payload).map_err(|_| Undecodable::Message("it is not UTF-8 text".to_owned()))
}
