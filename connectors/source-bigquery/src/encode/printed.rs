//! Values as the REST API prints them: text, in lists of `{"v": …}`.

use bigdecimal::BigDecimal;
use chrono::NaiveDate;
use serde_json::Value;
use tidemark_protocol::{Malformed, Nulled, json, parse_text};

use super::Encoded;
use crate::field::{Field, Kind};

pub(crate) fn cell(field: &Field, cell: &Value, out: &mut Vec<u8>) -> Encoded {
    if !field.is_repeated() {
        return element(field, &cell["v"], out);
    }
    let mut nulled = None;
    out.push(b'[');
    for item in json::items(&cell["v"]) {
        Nulled::collect(&mut nulled, element(field, &item["v"], out)?);
        out.push(b',');
    }
    json::close(out, b']');
    Ok(nulled)
}

/// The cells of a row or a struct. Any number of them other than `count` is an error.
pub(crate) fn cells(row: &Value, count: usize) -> Result<&[Value], Malformed> {
    row["f"]
        .as_array()
        .map(Vec::as_slice)
        .filter(|cells| cells.len() == count)
        .ok_or(Malformed)
}

fn element(field: &Field, value: &Value, out: &mut Vec<u8>) -> Encoded {
    match (field.kind, value) {
        (_, Value::Null) => scalar(field.kind, None, out),
        (Kind::Record, _) => {
            let mut nulled = None;
            out.push(b'{');
            for (member, value) in field.fields.iter().zip(cells(value, field.fields.len())?) {
                out.extend(json::label(&member.name));
                Nulled::collect(&mut nulled, cell(member, value, out)?);
                out.push(b',');
            }
            json::close(out, b'}');
            Ok(nulled)
        }
        (Kind::Range, Value::String(text)) => {
            let (start, end) = text.trim_matches(['[', ')']).split_once(',').ok_or(Malformed)?;
            let bounds = [start, end]
                .map(|bound| Some(bound.trim()).filter(|bound| !matches!(*bound, "UNBOUNDED" | "NULL")));
            super::range(out, |index, out| {
                scalar(field.range_element(), bounds[index], out)
            })
        }
        (kind, Value::String(text)) => scalar(kind, Some(text), out),
        _ => Err(Malformed),
    }
}

fn scalar(kind: Kind, text: Option<&str>, out: &mut Vec<u8>) -> Encoded {
    let Some(text) = text else {
        out.extend_from_slice(b"null");
        return Ok(None);
    };
    match kind {
        Kind::Boolean => json::boolean(out, parse_text(text)?),
        Kind::Integer => json::integer(out, parse_text(text)?),
        Kind::Float => return Ok(json::float(out, parse_text::<f64>(text)?)),
        Kind::Numeric | Kind::BigNumeric => {
            let number: BigDecimal = parse_text(text)?;
            // No BigQuery number has such an exponent, and writing it out could exhaust memory.
            if number.fractional_digit_count().abs() >= 100 {
                return Err(Malformed);
            }
            out.extend_from_slice(number.normalized().to_plain_string().as_bytes());
        }
        Kind::Date => json::date(out, parse_text::<NaiveDate>(text)?.to_epoch_days().into()),
        Kind::Time => json::time(out, super::micros_of_day(parse_text(text)?), None),
        Kind::DateTime => super::datetime(text, out)?,
        Kind::Timestamp => json::epoch_micros(out, parse_text(text)?, true),
        Kind::Json => return super::document(text, out),
        Kind::String | Kind::Bytes | Kind::Geography | Kind::Printed => json::string(out, text),
        Kind::Record | Kind::Range => return Err(Malformed),
    }
    Ok(None)
}
