//! The fields of a topic's records, and the stream that `discover` offers for it.

mod encoder;
#[cfg(test)]
mod tests;

pub(crate) use encoder::Encoder;
use serde_json::{Value, json};
use tidemark_protocol::{
    ColumnSize, ColumnType, FieldType, Result, Stream, StreamId, SyncMode, change_fields,
};

use crate::payload::Decoder;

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

/// The fields of every record. One whose value cannot be decoded may also have `raw_value`.
const FIELDS: [(&str, Field); 9] = [
    ("topic", Field::Topic),
    ("partition", Field::Partition),
    ("offset", Field::Offset),
    ("timestamp", Field::Timestamp),
    ("key", Field::Key),
    ("key_id", Field::KeyId),
    ("headers", Field::Headers),
    ("value", Field::Value),
    (change_fields::DELETED_AT, Field::DeletedAt),
];

/// The fields whose size Kafka's protocol fixes.
const SIZED_FIELDS: [(&str, FieldType, ColumnSize); 3] = [
    (
        "partition",
        FieldType::Integer,
        ColumnSize::Integer {
            bits: 32,
            is_unsigned: false,
        },
    ),
    (
        "offset",
        FieldType::Integer,
        ColumnSize::Integer {
            bits: 64,
            is_unsigned: false,
        },
    ),
    (
        "timestamp",
        FieldType::TimestampWithZone,
        ColumnSize::SecondDigits(3),
    ),
];

/// The decoders of one topic's keys and values.
pub(crate) struct Decoders {
    pub(crate) key: Decoder,
    pub(crate) value: Decoder,
}

/// The primary key is `key_id` if `is_keyed`, and otherwise the partition and the offset.
pub(crate) fn stream(topic: &str, decoders: &Decoders, is_keyed: bool) -> Result<Stream> {
    let mut fields = Vec::new();
    for (name, field) in FIELDS {
        fields.push((name.to_owned(), field_schema(field, decoders)?));
    }
    fields.push(("raw_value".to_owned(), FieldType::Binary.schema(true)));

    let mut stream = Stream::new(StreamId::bare(topic), fields);
    stream.supported_sync_modes.push(SyncMode::Incremental);
    stream.is_resumable = true;
    stream.source_defined_cursor = true;
    stream.default_cursor_field = vec!["offset".to_owned()];
    stream.source_defined_primary_key = if is_keyed {
        vec![vec!["key_id".to_owned()]]
    } else {
        vec![vec!["partition".to_owned()], vec!["offset".to_owned()]]
    };
    for (name, field_type, size) in SIZED_FIELDS {
        let column = ColumnType {
            size: Some(size),
            ..field_type.into()
        };
        stream.column_types.insert(name.to_owned(), column);
    }
    Ok(stream)
}

fn field_schema(field: Field, decoders: &Decoders) -> Result<Value> {
    Ok(match field {
        Field::Topic => FieldType::String.schema(false),
        Field::Partition | Field::Offset => FieldType::Integer.schema(false),
        Field::Timestamp | Field::DeletedAt => FieldType::TimestampWithZone.schema(true),
        Field::Key => decoders.key.schema()?,
        Field::KeyId => FieldType::String.schema(true),
        Field::Headers => {
            let header = json!({
                "key": FieldType::String.schema(false),
                "value": FieldType::String.schema(true),
            });
            json!({"type": "array", "items": {"type": "object", "properties": header}})
        }
        Field::Value => decoders.value.schema()?,
    })
}
