//! Turns rows into the bytes of one file, with one row group.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use super::footer::Footer;
use super::schema::{message_type, stored_integer};
use crate::table::{DataType, Entries, Value, Values};

/// How many rows are handed to a column's writer at once.
const SLICE_ROWS: usize = 1024;

/// A column with more distinct values than this holds is stored without a dictionary.
const DICTIONARY_BYTES: usize = 32 << 10;

pub(super) fn encode(footer: &Footer, rows: &Entries) -> Result<Vec<u8>> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_key_value_metadata(Some(vec![footer.to_metadata()]))
        .build();
    let schema = Arc::new(message_type(&footer.columns)?);
    let mut file =
        SerializedFileWriter::new(Vec::with_capacity(rows.size() / 2), schema, Arc::new(properties))?;
    if !rows.is_empty() {
        // What is left of each row, once the columns so far are written.
        let mut remaining: Vec<_> = rows.iter().map(|(_, row)| Values(row)).collect();
        let mut group = file.next_row_group()?;
        for column in &footer.columns {
            let Some(mut writer) = group.next_column()? else {
                break;
            };
            let mut slice = Slice::default();
            for rows in remaining.chunks_mut(SLICE_ROWS) {
                slice.take_from(rows, matches!(column.data_type, DataType::List(_)));
                slice.write(writer.untyped(), column.data_type.item())?;
            }
            writer.close()?;
        }
        group.close()?;
    }
    file.into_inner()
}

/// Some values of one column, as Parquet takes them: the nulls and the bounds of lists are in the levels.
#[derive(Default)]
struct Slice<'a> {
    values: Vec<Value<'a>>,
    /// In a column of lists: 0 for NULL, 1 for an empty list, 2 for a null item, and 3 for any other item.
    definitions: Vec<i16>,
    /// 0 for the start of a row, and 1 for a further item. Only a column of lists has these.
    repetitions: Vec<i16>,
}

impl<'a> Slice<'a> {
    fn take_from(&mut self, rows: &mut [Values<'a>], is_list: bool) {
        self.values.clear();
        self.definitions.clear();
        self.repetitions.clear();
        for row in rows {
            let value = row.next().unwrap_or(Value::Null);
            match value {
                Value::List(items) if !items.0.is_empty() => {
                    for (index, item) in items.enumerate() {
                        self.repetitions.push(i16::from(index > 0));
                        self.push(item, 2);
                    }
                }
                _ if is_list => {
                    self.repetitions.push(0);
                    self.definitions.push(i16::from(value != Value::Null));
                }
                _ => self.push(value, 0),
            }
        }
    }

    #[inline]
    fn push(&mut self, value: Value<'a>, level_of_null: i16) {
        if matches!(value, Value::Null) {
            self.definitions.push(level_of_null);
        } else {
            self.definitions.push(level_of_null + 1);
            self.values.push(value);
        }
    }

    fn write(&self, writer: &mut ColumnWriter<'_>, data_type: &DataType) -> Result<usize> {
        let definitions = Some(&self.definitions[..]);
        let repetitions = Some(&self.repetitions[..]).filter(|levels| !levels.is_empty());
        let integer = |value| stored_integer(value, data_type);
        let float = |value| {
            if let Value::Float(number) = value {
                number
            } else {
                0.0
            }
        };
        match writer {
            ColumnWriter::BoolColumnWriter(writer) => {
                writer.write_batch(&self.map(|value| integer(value) != 0), definitions, repetitions)
            }
            ColumnWriter::Int32ColumnWriter(writer) => {
                writer.write_batch(&self.map(|value| integer(value) as i32), definitions, repetitions)
            }
            ColumnWriter::Int64ColumnWriter(writer) => {
                writer.write_batch(&self.map(|value| integer(value) as i64), definitions, repetitions)
            }
            ColumnWriter::FloatColumnWriter(writer) => {
                writer.write_batch(&self.map(|value| float(value) as f32), definitions, repetitions)
            }
            ColumnWriter::DoubleColumnWriter(writer) => {
                writer.write_batch(&self.map(float), definitions, repetitions)
            }
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                writer.write_batch(&self.byte_arrays(data_type), definitions, repetitions)
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
                let values: Vec<FixedLenByteArray> =
                    self.byte_arrays(data_type).into_iter().map(Into::into).collect();
                writer.write_batch(&values, definitions, repetitions)
            }
            ColumnWriter::Int96ColumnWriter(_) => unreachable!("no column has this type"),
        }
    }

    fn map<T>(&self, convert: impl Fn(Value<'a>) -> T) -> Vec<T> {
        self.values.iter().copied().map(convert).collect()
    }

    /// The values share one buffer, which saves an allocation for each.
    fn byte_arrays(&self, data_type: &DataType) -> Vec<ByteArray> {
        let mut buffer = Vec::new();
        let mut ranges = Vec::with_capacity(self.values.len());
        for value in &self.values {
            let start = buffer.len();
            match value {
                Value::Bytes(bytes) if !matches!(data_type, DataType::Decimal(_)) => {
                    buffer.extend_from_slice(bytes)
                }
                _ => buffer.extend_from_slice(&stored_integer(*value, data_type).to_be_bytes()),
            }
            ranges.push(start..buffer.len());
        }
        let buffer = Bytes::from(buffer);
        ranges
            .into_iter()
            .map(|range| buffer.slice(range).into())
            .collect()
    }
}
