//! Writes messages as records, and applies `on_bad_message` to those that cannot be decoded.

use std::ops::Range;

use chrono::Utc;
use tidemark_protocol::{Batch, ConfiguredStream, Error, Nulled, Record, Result, json};

use super::{Decoders, FIELDS, Field};
use crate::config::OnBadMessage;
use crate::native::MessageWithHeaders;
use crate::payload::{self, MessagePart, PayloadError};

/// The years 1 to 9999, which destinations can store. A producer that sends microseconds lands far outside.
const VALID_TIMESTAMPS: Range<i64> = -62_135_596_800_000..253_402_300_800_000;

/// Writes the records of one topic.
pub(crate) struct Encoder {
    /// The selected fields, each with the separator and name that come before its value.
    fields: Vec<(Vec<u8>, Field)>,
    topic: String,
    decoders: Decoders,
    policy: OnBadMessage,
    /// Whether records replace each other by `key_id`, so that all without a key would become one row.
    is_keyed: bool,
    bad_messages: u64,
    /// Why the first bad message was bad.
    first_fault: Option<String>,
}

impl Encoder {
    pub(crate) fn new(
        configured: &ConfiguredStream,
        decoders: Decoders,
        policy: OnBadMessage,
        is_keyed: bool,
    ) -> Result<Self> {
        if policy == OnBadMessage::Keep && configured.selects("value") && !configured.selects("raw_value") {
            return Err(Error::config(
                "`on_bad_message` is keep, but the catalog lacks `raw_value`, which would hold the bytes. \
                 Refresh the schema, and select that field.",
            ));
        }
        let mut fields = Vec::new();
        for (name, field) in FIELDS {
            if configured.selects(name) {
                let separator = if fields.is_empty() { "" } else { "," };
                fields.push((format!("{separator}\"{name}\":").into_bytes(), field));
            }
        }
        Ok(Self {
            fields,
            topic: configured.stream.name.clone(),
            decoders,
            policy,
            is_keyed,
            bad_messages: 0,
            first_fault: None,
        })
    }

    /// Adds a message's record to a batch, unless the message is bad and the policy is to skip it.
    #[inline]
    pub(crate) fn push(&mut self, message: &impl MessageWithHeaders, batch: &mut Batch) -> Result<()> {
        // Set only if the message itself is at fault. No other error may be skipped.
        let mut fault = None;
        let pushed = batch.push(|record| self.write_record(message, record, &mut fault));
        if let Err(error) = pushed {
            let is_skipped = fault.is_some() && self.policy == OnBadMessage::Skip;
            if !is_skipped {
                return Err(error);
            }
        }
        if let Some(fault) = fault {
            self.bad_messages += 1;
            self.first_fault.get_or_insert(fault);
        }
        Ok(())
    }

    #[inline]
    fn write_record(
        &self,
        message: &impl MessageWithHeaders,
        record: &mut Record<'_>,
        fault: &mut Option<String>,
    ) -> Result<()> {
        if self.is_keyed && message.key().is_none() {
            let fault = fault.insert(format!("the message at {} has no key", location(message)));
            return Err(Error::config(format!(
                "{fault}, but the stream is keyed by `key_id`, so a destination would merge all such \
                 messages into one row. To keep them, set `record_key` to offset for this topic, refresh the \
                 catalog and read the stream from its start. To drop them, set `on_bad_message` to skip."
            )));
        }
        record.data.push(b'{');
        for (prefix, field) in &self.fields {
            record.data.extend_from_slice(prefix);
            self.write_field(*field, message, record, fault)?;
        }
        record.data.push(b'}');
        Ok(())
    }

    fn write_field(
        &self,
        field: Field,
        message: &impl MessageWithHeaders,
        record: &mut Record<'_>,
        fault: &mut Option<String>,
    ) -> Result<()> {
        match (field, message.key(), message.payload()) {
            (Field::Topic, ..) => json::string(record.data, &self.topic),
            (Field::Partition, ..) => json::integer(record.data, message.partition().into()),
            (Field::Offset, ..) => json::integer(record.data, message.offset()),
            (Field::Timestamp, ..) => match message.timestamp().to_millis() {
                Some(millis) if VALID_TIMESTAMPS.contains(&millis) => {
                    json::epoch_micros(record.data, millis * 1000, true)
                }
                Some(millis) => {
                    let start = record.data.len();
                    let nulled = Nulled::unrepresentable(format!("{millis} ms"), record.data);
                    record.note_nulled("timestamp", start, &nulled);
                }
                None => record.data.extend_from_slice(b"null"),
            },
            (Field::Headers, ..) => write_headers(record.data, message),
            (Field::KeyId, Some(key), _) => payload::text_or_base64(record.data, key),
            (Field::Key, Some(key), _) => {
                self.write_payload(MessagePart::Key, key, message, record, fault)?
            }
            (Field::Value, _, Some(value)) => {
                self.write_payload(MessagePart::Value, value, message, record, fault)?;
            }
            // A tombstone. Null would hide the deletion, so the present time stands in for a bad timestamp.
            (Field::DeletedAt, Some(_), None) => {
                let millis = match message.timestamp().to_millis() {
                    Some(millis) if VALID_TIMESTAMPS.contains(&millis) => millis,
                    _ => Utc::now().timestamp_millis(),
                };
                json::epoch_micros(record.data, millis * 1000, true);
            }
            _ => record.data.extend_from_slice(b"null"),
        }
        Ok(())
    }

    /// Writes a decoded key or value. If it cannot be decoded and the policy is to keep the message, the
    /// field is null and the bytes are in `key_id` or `raw_value`.
    fn write_payload(
        &self,
        part: MessagePart,
        bytes: &[u8],
        message: &impl MessageWithHeaders,
        record: &mut Record<'_>,
        fault: &mut Option<String>,
    ) -> Result<()> {
        let decoder = match part {
            MessagePart::Key => &self.decoders.key,
            MessagePart::Value => &self.decoders.value,
        };
        let field = part.name();
        let start = record.data.len();
        let reason = match decoder.decode(bytes, field, record) {
            Ok(()) => return Ok(()),
            Err(PayloadError::Registry(error)) => return Err(error),
            Err(PayloadError::BadMessage(reason)) => reason,
        };
        let fault = fault.insert(format!(
            "the {field} at {} cannot be decoded: {reason}",
            location(message)
        ));
        if self.policy != OnBadMessage::Keep {
            return Err(Error::config(format!(
                "{fault}. Check `MessageFormat` and `{field}_format`, or set `on_bad_message` to keep or \
                 skip."
            )));
        }
        record.data.truncate(start);
        record.data.extend_from_slice(b"null");
        record.note_unrepresentable(field);
        if part == MessagePart::Value {
            record.data.extend_from_slice(br#","raw_value":"#);
            json::base64(record.data, bytes);
        }
        Ok(())
    }

    pub(crate) fn warn_of_bad_messages(&self) {
        let Some(first) = &self.first_fault else { return };
        let action = if self.policy == OnBadMessage::Skip {
            "skipped"
        } else {
            "kept as bytes"
        };
        let topic = &self.topic;
        match self.bad_messages {
            1 => log::warn!("Topic {topic}: 1 bad message was {action}: {first}."),
            count => log::warn!("Topic {topic}: {count} bad messages were {action}. The first: {first}."),
        }
    }
}

fn location(message: &impl MessageWithHeaders) -> String {
    format!("partition {}, offset {}", message.partition(), message.offset())
}

/// Headers are an array and not an object, because a name may occur twice.
fn write_headers(out: &mut Vec<u8>, message: &impl MessageWithHeaders) {
    out.push(b'[');
    for (name, value) in message.raw_headers() {
        out.extend_from_slice(br#"{"key":"#);
        payload::text_or_base64(out, name);
        out.extend_from_slice(br#","value":"#);
        match value {
            Some(value) => payload::text_or_base64(out, value),
            None => out.extend_from_slice(b"null"),
        }
        out.extend_from_slice(b"},");
    }
    json::close(out, b']');
}
