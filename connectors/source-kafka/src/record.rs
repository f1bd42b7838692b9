//! A message as a record: its fields, their schemas, and what becomes of one that cannot be decoded.

use std::ops::Range;

use chrono::Utc;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde_json::{Value, json};
use tidemark_protocol::{
    Batch, ConfiguredStream, Error, FieldType, Nulled, Record, Result, Stream, StreamId, SyncMode, json,
};

use crate::config::OnBadMessage;
use crate::native;
use crate::payload::{self, Decoder, Undecodable};

const MILLIS_PER_DAY: i64 = 86_400_000;
/// The years 1 to 9999. A producer that sends microseconds lands far outside, where no destination has dates.
const DATES: Range<i64> = -62_135_596_800_000..253_402_300_800_000;

#[derive(Clone, Copy)]
enum Field {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    KeyId,
    Headers,
    Value,
    DeletedAt,
}

const FIELDS: [(&str, Field); 9] = [
    ("topic", Field::Topic),
    ("partition", Field::Partition),
    ("offset", Field::Offset),
    ("timestamp", Field::Timestamp),
    ("key", Field::Key),
    ("key_id", Field::KeyId),
    ("headers", Field::Headers),
    ("value", Field::Value),
    ("_ab_cdc_deleted_at", Field::DeletedAt),
];

/// How one topic's keys and values are encoded.
pub(crate) struct Decoders {
    pub(crate) key: Decoder,
    pub(crate) value: Decoder,
}

pub(crate) fn stream(topic: &str, decoders: &Decoders, is_keyed_by_key: bool) -> Result<Stream> {
    let text = |nullable| FieldType::String.schema(nullable);
    let schema = |field: Field| -> Result<Value> {
        Ok(match field {
            Field::Topic => text(false),
            Field::Partition | Field::Offset => FieldType::Integer.schema(false),
            Field::Timestamp | Field::DeletedAt => FieldType::TimestampWithZone.schema(true),
            Field::Key => decoders.key.schema()?,
            Field::KeyId => text(true),
            Field::Headers => {
                json!({"type": "array", "items": {"type": "object", "properties": {"key": text(false), "value": text(true)}}})
            }
            Field::Value => decoders.value.schema()?,
        })
    };
    let mut fields = FIELDS
        .iter()
        .map(|(name, field)| Ok(((*name).to_owned(), schema(*field)?)))
        .collect::<Result<Vec<_>>>()?;
    fields.push(("raw_value".to_owned(), FieldType::Binary.schema(true)));
    let mut stream = Stream::new(
        StreamId {
            name: topic.to_owned(),
            namespace: None,
        },
        fields,
    );
    stream.supported_sync_modes.push(SyncMode::Incremental);
    stream.is_resumable = true;
    stream.source_defined_cursor = true;
    stream.default_cursor_field = vec!["offset".to_owned()];
    let key: &[&str] = if is_keyed_by_key {
        &["key_id"]
    } else {
        &["partition", "offset"]
    };
    stream.source_defined_primary_key = key.iter().map(|name| vec![(*name).to_owned()]).collect();
    Ok(stream)
}

/// Writes the records of one topic.
pub(crate) struct Encoder {
    /// The selected fields, each with the separator and name that come before its value.
    fields: Vec<(Vec<u8>, Field)>,
    topic: String,
    decoders: Decoders,
    policy: OnBadMessage,
    /// Whether records replace each other by `key_id`, so that all without a key would become one.
    needs_keys: bool,
    bad_messages: u64,
    first_fault: Option<String>,
}

impl Encoder {
    pub(crate) fn new(
        configured: &ConfiguredStream,
        decoders: Decoders,
        policy: OnBadMessage,
        needs_keys: bool,
    ) -> Result<Self> {
        let is_selected = |name: &str| {
            configured
                .selection()
                .is_none_or(|selection| selection.contains_key(name))
        };
        if policy == OnBadMessage::Keep && is_selected("value") && !is_selected("raw_value") {
            return Err(Error::config(
                "`on_bad_message` is keep, but the catalog lacks `raw_value`, which would hold the bytes. Refresh the \
                 schema, and select that field.",
            ));
        }
        let selected = FIELDS.iter().filter(|(name, _)| is_selected(name)).enumerate();
        let fields = selected.map(|(index, (name, field))| {
            (
                format!("{}\"{name}\":", if index == 0 { "" } else { "," }).into_bytes(),
                *field,
            )
        });
        let topic = configured.stream.name.clone();
        Ok(Self {
            fields: fields.collect(),
            topic,
            decoders,
            policy,
            needs_keys,
            bad_messages: 0,
            first_fault: None,
        })
    }

    /// Adds a message's record to a batch, unless it is bad and the policy is to skip it.
    #[inline]
    pub(crate) fn push(&mut self, message: &BorrowedMessage<'_>, batch: &mut Batch) -> Result<()> {
        let mut fault = None;
        let outcome = batch.push(|record| {
            if self.needs_keys && message.key().is_none() {
                return Err(missing_key(message, &mut fault));
            }
            record.data.push(b'{');
            for (prefix, field) in &self.fields {
                record.data.extend_from_slice(prefix);
                self.write(*field, message, record, &mut fault)?;
            }
            record.data.push(b'}');
            Ok(())
        });
        match fault {
            Some(fault) if self.policy == OnBadMessage::Skip || outcome.is_ok() => {
                self.bad_messages += 1;
                self.first_fault.get_or_insert(fault);
                Ok(())
            }
            _ => outcome.map(drop),
        }
    }

    fn write(
        &self,
        field: Field,
        message: &BorrowedMessage<'_>,
        record: &mut Record<'_>,
        fault: &mut Option<String>,
    ) -> Result<()> {
        let out = &mut *record.data;
        match (field, message.key(), message.payload()) {
            (Field::Topic, ..) => json::string(out, &self.topic),
            (Field::Partition, ..) => json::integer(out, message.partition().into()),
            (Field::Offset, ..) => json::integer(out, message.offset()),
            (Field::Timestamp, ..) => match message.timestamp().to_millis() {
                Some(millis) if !DATES.contains(&millis) => {
                    let start = out.len();
                    let nulled = Nulled::unrepresentable(format!("{millis} ms"), out);
                    record.note_nulled("timestamp", start, &nulled);
                }
                millis => timestamp(millis, out),
            },
            (Field::Headers, ..) => headers(message, out),
            (Field::KeyId, Some(key), _) => payload::readable(key, out),
            (Field::Key, Some(key), _) => {
                self.decode("key", &self.decoders.key, key, message, record, fault)?;
            }
            (Field::Value, _, Some(value)) => {
                if !self.decode("value", &self.decoders.value, value, message, record, fault)? {
                    record.data.extend_from_slice(br#","raw_value":"#);
                    json::base64(record.data, value);
                }
            }
            (Field::DeletedAt, Some(_), None) => {
                let millis = message
                    .timestamp()
                    .to_millis()
                    .filter(|millis| DATES.contains(millis));
                timestamp(millis.or_else(|| Some(Utc::now().timestamp_millis())), out);
            }
            _ => out.extend_from_slice(b"null"),
        }
        Ok(())
    }

    /// Says whether the bytes were decoded. If not, and the policy is to keep the message, the field is null.
    fn decode(
        &self,
        field: &str,
        decoder: &Decoder,
        bytes: &[u8],
        message: &BorrowedMessage<'_>,
        record: &mut Record<'_>,
        fault: &mut Option<String>,
    ) -> Result<bool> {
        let start = record.data.len();
        let cause = match decoder.decode(bytes, field, record) {
            Ok(()) => return Ok(true),
            Err(Undecodable::Registry(error)) => return Err(error),
            Err(Undecodable::Message(cause)) => cause,
        };
        let (partition, offset) = (message.partition(), message.offset());
        let fault = fault.insert(format!(
            "the {field} at partition {partition}, offset {offset} cannot be decoded: {cause}"
        ));
        if self.policy != OnBadMessage::Keep {
            return Err(Error::config(format!(
                "{fault}. Check `MessageFormat` and `{field}_format`, or set `on_bad_message` to keep or skip."
            )));
        }
        record.data.truncate(start);
        record.data.extend_from_slice(b"null");
        record.note_unrepresentable(field);
        Ok(false)
    }

    pub(crate) fn warn_of_bad_messages(&self) {
        let Some(first) = &self.first_fault else { return };
        let fate = if self.policy == OnBadMessage::Skip {
            "skipped"
        } else {
            "kept as bytes"
        };
        log::warn!(
            "Topic {}: {} bad messages were {fate}. The first: {first}.",
            self.topic,
            self.bad_messages
        );
    }
}

fn missing_key(message: &BorrowedMessage<'_>, fault: &mut Option<String>) -> Error {
    let (partition, offset) = (message.partition(), message.offset());
    let fault = fault.insert(format!(
        "the message at partition {partition}, offset {offset} has no key"
    ));
    Error::config(format!(
        "{fault}, but the stream is keyed by `key_id`, so a destination would merge all such messages into one row. \
         To keep them, set `record_key` to offset for this topic, refresh the catalog and read the stream from its \
         start. To drop them, set `on_bad_message` to skip."
    ))
}

fn timestamp(millis: Option<i64>, out: &mut Vec<u8>) {
    let Some(millis) = millis else {
        return out.extend_from_slice(b"null");
    };
    json::timestamp(
        out,
        millis.div_euclid(MILLIS_PER_DAY),
        millis.rem_euclid(MILLIS_PER_DAY) as u64 * 1000,
        true,
    );
}

/// A list, because a name may occur twice.
fn headers(message: &BorrowedMessage<'_>, out: &mut Vec<u8>) {
    out.push(b'[');
    for (index, (name, value)) in native::headers(message).enumerate() {
        out.extend_from_slice(if index == 0 { br#"{"key":"# } else { br#",{"key":"# });
        payload::readable(name, out);
        out.extend_from_slice(br#","value":"#);
        match value {
            Some(value) => payload::readable(value, out),
            None => out.extend_from_slice(b"null"),
        }
        out.push(b'}');
    }
    out.push(b']');
}
