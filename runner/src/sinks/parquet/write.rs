//! Turns rows into the bytes of one file, with one row group.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::writer::{ColumnWriter, get_column_writer};
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};

use super::footer::Footer;
use super::schema::{FileColumn, message_type, stored_integer};
use crate::table::{DataType, Entries, Value, Values};

/// How many rows are handed to a column's writer at once.
const SLICE_ROWS: usize = 1024;

/// A column with more distinct values than this holds is stored without a dictionary.
const DICTIONARY_BYTES: usize = 32 << 10;

/// A page of this size is compressed while it is still in the processor's cache.
const PAGE_BYTES: usize = 128 << 10;

/// Each row follows one byte, as in the changes that [`Parts::merge`](super::parts::Parts::merge) takes.
pub(super) fn encode(footer: &Footer, rows: &Entries) -> Result<Vec<u8>> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_key_value_metadata(Some(vec![footer.to_metadata()]))
        .build();
    let properties = Arc::new(properties);
    let schema = Arc::new(message_type(&footer.columns)?);
    let buffer = Vec::with_capacity(rows.size() / 2);
    let mut file = SerializedFileWriter::new(buffer, schema, Arc::clone(&properties))?;
    if !rows.is_empty() {
        let descriptions = file.schema_descr().columns().to_vec();
        let mut chunks: Vec<_> = descriptions
            .iter()
            .map(|_| TrackedWrite::new(Vec::new()))
            .collect();
        let mut writers = Vec::new();
        for (description, chunk) in descriptions.into_iter().zip(&mut chunks) {
            let pages = Box::new(SerializedPageWriter::new(chunk));
            writers.push(get_column_writer(description, Arc::clone(&properties), pages));
        }
        write_rows(rows, &footer.columns, &mut writers)?;
        let summaries: Vec<_> = writers
            .into_iter()
            .map(ColumnWriter::close)
            .collect::<Result<_>>()?;
        let mut group = file.next_row_group()?;
        for (chunk, summary) in chunks.into_iter().zip(summaries) {
            group.append_column(&Bytes::from(chunk.into_inner()?), summary)?;
        }
        group.close()?;
    }
    file.into_inner()
}

/// Writes every column of a few rows before it turns to the next rows, so that they stay in the processor's cache.
fn write_rows(rows: &Entries, columns: &[FileColumn], writers: &mut [ColumnWriter<'_>]) -> Result<()> {
    let mut rows = rows.iter().map(|(_, row)| Values(&row[1..])).peekable();
    let mut slice = Slice::default();
    while rows.peek().is_some() {
        // What is left of each row, once the columns so far are written.
        let mut remaining: Vec<_> = rows.by_ref().take(SLICE_ROWS).collect();
        for (column, writer) in columns.iter().zip(&mut *writers) {
            slice.take_from(&mut remaining, matches!(column.data_type, DataType::List(_)));
            slice.write(writer, column.data_type.item())?;
        }
    }
    Ok(())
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
