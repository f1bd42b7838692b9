//! Rewrites the few text values that Airbyte's connector does not pass on unchanged.

use serde_json::{Map, Value};

use super::Malformed;

/// Prints a geometric value's numbers as Java does: `(3,1e+24)` becomes `(3.0,1.0E24)`.
pub(super) fn geometry(printed: &str) -> String {
    let is_punctuation = |character: char| "()[]{}<>,".contains(character);
    let reformat = |piece: &str| {
        let (number, punctuation) = piece.split_at(piece.find(is_punctuation).unwrap_or(piece.len()));
        match number.parse::<f64>() {
            Ok(value) if value.is_finite() => java_float(value) + punctuation,
            _ => piece.to_owned(),
        }
    };
    printed.split_inclusive(is_punctuation).map(reformat).collect()
}

fn java_float(value: f64) -> String {
    if value == 0.0 || (1e-3..1e7).contains(&value.abs()) {
        return format!("{value:?}");
    }
    let scientific = format!("{value:E}");
    if scientific.contains('.') {
        scientific
    } else {
        scientific.replace('E', ".0E")
    }
}

/// Turns `"a"=>"1", "b"=>NULL` into the text of a JSON object.
pub(super) fn hstore(mut rest: &[u8]) -> Result<String, Malformed> {
    let text = |rest: &mut &[u8]| String::from_utf8(unquote(rest)?).map_err(|_| Malformed);
    let mut map = Map::new();
    while !rest.is_empty() {
        let key = text(&mut rest)?;
        rest = rest.strip_prefix(b"=>").ok_or(Malformed)?;
        let value = match rest.strip_prefix(b"NULL") {
            Some(after) => {
                rest = after;
                Value::Null
            }
            None => text(&mut rest)?.into(),
        };
        map.insert(key, value);
        rest = rest.strip_prefix(b", ").unwrap_or(rest);
    }
    Ok(Value::Object(map).to_string())
}

/// Takes a double-quoted word, with backslash escapes, off the front of `rest`.
pub(super) fn unquote(rest: &mut &[u8]) -> Result<Vec<u8>, Malformed> {
    *rest = rest.strip_prefix(b"\"").ok_or(Malformed)?;
    let mut word = Vec::new();
    loop {
        match *rest.split_off_first().ok_or(Malformed)? {
            b'"' => return Ok(word),
            b'\\' => word.push(*rest.split_off_first().ok_or(Malformed)?),
            byte => word.push(byte),
        }
    }
}
