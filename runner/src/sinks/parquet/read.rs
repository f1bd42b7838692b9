//! Reads the rows of one file, with the columns that the table has now.

use bytes::Bytes;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType as ParquetType;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use tidemark_protocol::{Error, Result};

use super::footer::Footer;
use super::schema::{FileColumn, write_integer};
use crate::table::{DataType, Value, Values, decode_text, write_list};

/// How many rows are taken from a column's reader at once.
const SLICE_ROWS: usize = 1024;

/// Visits each row. A column that the file lacks is NULL, and one of a narrower type is widened.
pub(super) fn for_each_row(
    file: Vec<u8>,
    wanted: &[FileColumn],
    mut visit: impl FnMut(Values<'_>) -> Result<()>,
) -> Result<()> {
    let reader = SerializedFileReader::new(Bytes::from(file)).map_err(damaged)?;
    let metadata = reader.metadata().file_metadata();
    let stored = Footer::of(metadata).map_or_else(|| wanted.to_vec(), |footer| footer.columns);
    let mut row = Vec::new();
    for index in 0..reader.num_row_groups() {
        let group = reader.get_row_group(index).map_err(damaged)?;
        let mut sources = Vec::new();
        for column in wanted {
            let leaves = metadata.schema_descr().columns();
            let leaf = leaves
                .iter()
                .position(|leaf| leaf.path().parts().first() == Some(&column.name));
            let mut source = None;
            if let (Some(leaf), Some(stored)) =
                (leaf, stored.iter().find(|stored| stored.name == column.name))
            {
                source = Some(ColumnSource {
                    reader: group.get_column_reader(leaf).map_err(damaged)?,
                    is_optional: leaves[leaf].max_def_level() > 0,
                    stored: &stored.data_type,
                    wanted: &column.data_type,
                });
            }
            sources.push(source);
        }
        let mut rows_left = group.metadata().num_rows() as usize;
        while rows_left > 0 {
            let count = rows_left.min(SLICE_ROWS);
            rows_left -= count;
            let slices = sources.iter_mut().map(|source| {
                source
                    .as_mut()
                    .map_or(Ok(Vec::new()), |source| source.read(count))
            });
            let slices = slices.collect::<Result<Vec<_>>>()?;
            let mut columns: Vec<_> = slices.iter().map(|slice| Values(slice)).collect();
            for _ in 0..count {
                row.clear();
                for column in &mut columns {
                    column.next().unwrap_or(Value::Null).write(&mut row);
                }
                visit(Values(&row))?;
            }
        }
    }
    Ok(())
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::config(format!(
        "a file is damaged, or another program has rewritten it ({cause}). Rebuild the copy with `tidemark run \
         --overwrite --stream NAME RECIPE`."
    ))
}

struct ColumnSource<'a> {
    reader: ColumnReader,
    is_optional: bool,
    stored: &'a DataType,
    wanted: &'a DataType,
}

/// The levels of some values, which [`write`](super::write) describes.
#[derive(Default)]
struct Levels {
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

impl Levels {
    /// Reads the levels of `count` rows, and returns the values that are not null.
    fn read<T: ParquetType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        count: usize,
        write: impl Fn(&T::T, &mut Vec<u8>),
    ) -> Result<Vec<u8>, ParquetError> {
        let mut values = Vec::new();
        let (rows, ..) = reader.read_records(
            count,
            Some(&mut self.definitions),
            Some(&mut self.repetitions),
            &mut values,
        )?;
        if rows < count {
            return Err(ParquetError::EOF("a column ends early".to_owned()));
        }
        let mut out = Vec::new();
        for value in &values {
            write(value, &mut out);
        }
        Ok(out)
    }
}

impl ColumnSource<'_> {
    /// The column's values in the next `count` rows.
    fn read(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut levels = Levels::default();
        let items = self.read_items(&mut levels, count).map_err(damaged)?;
        let items = self
            .widened(items)
            .ok_or_else(|| damaged("a value does not fit its column"))?;
        if !self.is_optional {
            return Ok(items);
        }
        let mut items = Values(&items);
        let mut write_item = |is_present: bool, out: &mut Vec<u8>| {
            let item = if is_present { items.next() } else { None };
            item.unwrap_or(Value::Null).write(out);
        };
        let mut out = Vec::new();
        if levels.repetitions.is_empty() {
            for definition in levels.definitions {
                write_item(definition > 0, &mut out);
            }
            return Ok(out);
        }
        let levels: Vec<_> = levels.definitions.into_iter().zip(levels.repetitions).collect();
        for row in levels.chunk_by(|_, (_, repetition)| *repetition > 0) {
            match row {
                [(0, _)] => Value::Null.write(&mut out),
                [(1, _)] => write_list(&mut out, |_| {}),
                _ => write_list(&mut out, |out| {
                    for (definition, _) in row {
                        write_item(*definition == 3, out);
                    }
                }),
            }
        }
        Ok(out)
    }

    fn read_items(&mut self, levels: &mut Levels, count: usize) -> Result<Vec<u8>, ParquetError> {
        let data_type = self.stored.item();
        let integer = |number: i128, out: &mut Vec<u8>| write_integer(number, data_type, out);
        let bytes = |bytes: &[u8], out: &mut Vec<u8>| match (data_type, bytes) {
            (DataType::Decimal(_), [first, rest @ ..]) => {
                integer(
                    rest.iter().fold(first.cast_signed().into(), |number, byte| {
                        number << 8 | i128::from(*byte)
                    }),
                    out,
                );
            }
            _ => Value::Bytes(bytes).write(out),
        };
        match &mut self.reader {
            ColumnReader::BoolColumnReader(reader) => {
                levels.read(reader, count, |value, out| integer((*value).into(), out))
            }
            ColumnReader::Int32ColumnReader(reader) => {
                levels.read(reader, count, |value, out| integer((*value).into(), out))
            }
            ColumnReader::Int64ColumnReader(reader) => {
                levels.read(reader, count, |value, out| integer((*value).into(), out))
            }
            ColumnReader::FloatColumnReader(reader) => levels.read(reader, count, |value, out| {
                Value::Float((*value).into()).write(out)
            }),
            ColumnReader::DoubleColumnReader(reader) => {
                levels.read(reader, count, |value, out| Value::Float(*value).write(out))
            }
            ColumnReader::ByteArrayColumnReader(reader) => {
                levels.read(reader, count, |value, out| bytes(value.data(), out))
            }
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                levels.read(reader, count, |value, out| bytes(value.data(), out))
            }
            ColumnReader::Int96ColumnReader(_) => Err(ParquetError::NYI("INT96".to_owned())),
        }
    }

    fn widened(&self, items: Vec<u8>) -> Option<Vec<u8>> {
        let (stored, wanted) = (self.stored.item(), self.wanted.item());
        if stored == wanted || matches!(stored, DataType::Float { .. }) {
            return Some(items);
        }
        let mut out = Vec::new();
        for item in Values(&items) {
            decode_text(&item.text(stored), wanted, &mut out)?;
        }
        Some(out)
    }
}
