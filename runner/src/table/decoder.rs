//! Turns a record's JSON into a row of typed values.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::Utc;
use serde::Deserialize;
use serde_json::value::RawValue;
use tidemark_protocol::change_fields::{CHANGE_TYPE, DELETED_AT};
use tidemark_protocol::{ColumnSize, Error, Result, utf8};

use super::fields::{Fields, unescape};
use super::value::write_bytes;
use super::{Column, DataType, EPOCH_MICROS, Layout, Mode, Value, time, write_decimal, write_list};

/// Postgres allows arrays of six dimensions.
const MAX_LIST_DEPTH: usize = 6;

pub(crate) struct Decoder {
    pub(crate) layout: Layout,
    fields: Fields,
    /// The field of each column. The column for other fields has none.
    column_fields: Vec<Option<usize>>,
    /// The fields `_change_type` and `_ab_cdc_deleted_at`, if they can mark a deletion.
    markers: Option<(usize, usize)>,
}

impl Decoder {
    pub(crate) fn new(layout: Layout) -> Self {
        let mut names = layout.fields.clone();
        for marker in [CHANGE_TYPE, DELETED_AT] {
            if layout.takes_deletions && !names.iter().any(|name| name == marker) {
                names.push(marker.to_owned());
            }
        }
        let fields = Fields::new(&names);
        let markers = fields.index_of(CHANGE_TYPE).zip(fields.index_of(DELETED_AT));
        Self {
            column_fields: layout
                .columns
                .iter()
                .map(|column| fields.index_of(&column.name))
                .collect(),
            markers: markers.filter(|_| layout.takes_deletions),
            fields,
            layout,
        }
    }

    /// Appends a record's row, and returns whether the record is a deletion. `altered` is its `meta.changes`.
    /// After an error, `out` may end with a part of the row.
    #[inline]
    pub(crate) fn decode(&mut self, data: &str, altered: Option<&str>, out: &mut Vec<u8>) -> Result<bool> {
        if self.fields.find_in(data).is_none() {
            return Err(Error::config(
                "a record's data is no JSON object. Report this to the source's authors.",
            ));
        }
        let is_deletion = self.markers.is_some_and(|(change_type, deleted_at)| {
            self.fields.get(deleted_at, data) != "null" || self.fields.get(change_type, data) == "\"deleted\""
        });
        let originals = altered.map(|changes| self.originals(changes));
        let other_fields = self.layout.other_fields.map(|_| self.fields.others(data));
        let json_of = |index: usize| match (
            originals.as_ref().and_then(|all| all.get(&index)),
            self.column_fields[index],
        ) {
            (Some(original), _) => original.as_str(),
            (None, Some(field)) => self.fields.get(field, data),
            (None, None) => other_fields.as_deref().unwrap_or("null"),
        };
        let layout = &self.layout;
        let merges = layout.mode.merges_by_key();
        let unfit = |index: usize, cause: &str| {
            layout.unfit(
                &layout.describe_by(|index| json_of(index).to_owned()),
                index,
                cause,
            )
        };
        for (index, column) in layout.columns.iter().enumerate() {
            let json = json_of(index);
            if is_deletion && merges && !layout.key.contains(&index) && layout.deleted_at != Some(index) {
                // A deletion's other values are not kept, so they need not fit.
                Value::Null.write(out);
            } else if json != "null" {
                if decode_json(json, column, out).is_none() {
                    return Err(unfit(
                        index,
                        &format!("it is not exactly of type {}", column.data_type),
                    ));
                }
            } else if merges && !layout.allows_null_keys && layout.key.contains(&index) {
                return Err(unfit(index, "a key cannot be null"));
            } else if is_deletion && layout.mode == Mode::CurrentWithDeleted {
                Value::Integer(Utc::now().timestamp_micros() - EPOCH_MICROS).write(out);
            } else {
                Value::Null.write(out);
            }
        }
        Ok(is_deletion)
    }

    /// By column, the JSON of each value that the source had to replace, such as NaN.
    #[cold]
    fn originals(&self, changes: &str) -> HashMap<usize, String> {
        #[derive(Deserialize)]
        struct Change {
            field: String,
            value: Option<String>,
        }
        let mut originals = HashMap::new();
        for change in serde_json::from_str::<Vec<Change>>(changes).unwrap_or_default() {
            let columns = &self.layout.columns;
            let (Some(index), Some(text)) = (
                columns.iter().position(|column| column.name == change.field),
                change.value,
            ) else {
                continue;
            };
            let data_type = &columns[index].data_type;
            // MySQL's zero date means that there is no date.
            if text.starts_with("0000-00-00") && *data_type != DataType::Text {
                continue;
            }
            let is_nested = matches!(data_type, DataType::Json | DataType::List(_));
            if is_nested && serde_json::from_str::<&RawValue>(&text).is_ok() {
                originals.insert(index, text);
            } else {
                originals.insert(index, serde_json::Value::String(text).to_string());
            }
        }
        originals
    }
}

/// Appends a column's value from its JSON. Returns `None` if the column's type cannot hold exactly that value.
#[inline]
pub(crate) fn decode_json(json: &str, column: &Column, out: &mut Vec<u8>) -> Option<()> {
    match &column.data_type {
        DataType::List(_) => decode_list(json, column, 1, out),
        _ => decode_item(json, column, out),
    }
}

fn decode_list(json: &str, column: &Column, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    let items: Vec<&RawValue> = serde_json::from_str(json)
        .ok()
        .filter(|_| depth <= MAX_LIST_DEPTH)?;
    write_list(out, |out| {
        for item in items {
            match item.get() {
                "null" => Value::Null.write(out),
                list if list.starts_with('[') => decode_list(list, column, depth + 1, out)?,
                item => decode_item(item, column, out)?,
            }
        }
        Some(())
    })
}

#[inline]
fn decode_item(json: &str, column: &Column, out: &mut Vec<u8>) -> Option<()> {
    let data_type = column.data_type.item();
    let is_string = json.starts_with('"') && *data_type != DataType::Json;
    let is_text = matches!(data_type, DataType::Text | DataType::JsonText);
    if is_string && is_text && column.respell.is_none() {
        return write_bytes(out, |out| unescape(json, out));
    }
    let mut unescaped = Vec::new();
    let mut text = json;
    if is_string {
        text = json.get(1..json.len() - 1)?;
        if text.as_bytes().contains(&b'\\') {
            unescape(json, &mut unescaped)?;
            text = utf8(&unescaped).ok()?;
        }
    }
    let is_declared_float = matches!(column.declared.size, Some(ColumnSize::Float { .. }));
    if matches!(data_type, DataType::Float { .. }) && !is_declared_float && !survives_as_float(text) {
        return None;
    }
    match column.respell {
        Some(respell) => decode_text(&respell(text)?, data_type, out),
        None => decode_text(text, data_type, out),
    }
}

/// Appends a value that is no list, from its text. Returns `None` if the type cannot hold exactly that value.
#[inline]
pub(crate) fn decode_text(text: &str, data_type: &DataType, out: &mut Vec<u8>) -> Option<()> {
    match data_type {
        DataType::Boolean => match text {
            "true" | "t" | "1" => Value::Integer(1).write(out),
            "false" | "f" | "0" => Value::Integer(0).write(out),
            _ => return None,
        },
        DataType::Integer { bits } => {
            let number: i64 = text.strip_suffix(".0").unwrap_or(text).parse().ok()?;
            if !matches!(number >> (bits - 1), 0 | -1) {
                return None;
            }
            Value::Integer(number).write(out);
        }
        DataType::Float { bits: 32 } => Value::Float(text.parse::<f32>().ok()?.into()).write(out),
        DataType::Float { .. } => Value::Float(text.parse().ok()?).write(out),
        DataType::Decimal(limit) => write_bytes(out, |out| write_decimal(text, *limit, out))?,
        DataType::Text | DataType::Json | DataType::JsonText => Value::Bytes(text.as_bytes()).write(out),
        DataType::Uuid => Value::Bytes(uuid::Uuid::try_parse(text).ok()?.as_bytes()).write(out),
        DataType::Binary => match text.strip_prefix(r"\x") {
            Some(digits) => Value::Bytes(&hex::decode(digits).ok()?).write(out),
            None => write_bytes(out, |out| STANDARD.decode_vec(text, out).ok())?,
        },
        DataType::Date | DataType::Time | DataType::Timestamp | DataType::TimestampWithZone => {
            Value::Integer(time::parse(text, data_type)?).write(out);
        }
        DataType::List(_) => return None,
    }
    Some(())
}

/// Whether a number is what some program could have printed for a float. Any other would be rounded.
fn survives_as_float(text: &str) -> bool {
    let Ok(number) = text.parse::<f64>() else {
        return false;
    };
    if !number.is_finite() {
        return number.is_nan() || text.ends_with("Infinity");
    }
    if let Ok(whole) = text.parse::<i128>() {
        return whole == number as i128;
    }
    let digits = significant_digits(text);
    digits == significant_digits(&format!("{number:e}"))
        || digits == significant_digits(&format!("{number:.*e}", digits.len().saturating_sub(1)))
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.trim_matches(['-', '0', '.']).replace('.', "")
}
