//! Values that records spell otherwise than the server does. Each function takes either spelling, and gives one
//! that the server reads.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tidemark_protocol::json;

use crate::table::write_decimal;

/// Sources send nothing deeper, and the stack has room for this.
const MAX_JSON_DEPTH: usize = 1000;

/// Records hold an `hstore` as a JSON object.
pub(super) fn hstore(text: &str) -> Option<String> {
    if !text.starts_with('{') {
        return Some(text.to_owned());
    }
    let pairs: Map<String, Value> = serde_json::from_str(text).ok()?;
    let pairs = pairs.iter().map(|(key, value)| {
        let value = value.as_str().map_or("NULL".to_owned(), double_quoted);
        format!("{}=>{value}", double_quoted(key))
    });
    Some(pairs.collect::<Vec<_>>().join(", "))
}

/// A word as an array or an `hstore` holds it.
pub(super) fn double_quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\""))
}

/// Records print the numbers of a geometric value as Java does.
pub(super) fn geometry(text: &str) -> Option<String> {
    let is_punctuation = |character: char| "()[]{}<>,".contains(character);
    let mut respelled = String::new();
    for piece in text.split_inclusive(is_punctuation) {
        let number = piece.trim_end_matches(is_punctuation);
        if !number.is_empty() {
            respelled.push_str(&format!("{:e}", number.parse::<f64>().ok()?));
        }
        respelled.push_str(&piece[number.len()..]);
    }
    Some(respelled)
}

/// `jsonb` keeps neither the order of keys, nor spaces, escapes or exponents.
pub(super) fn jsonb(text: &str) -> Option<String> {
    let mut out = Vec::new();
    write_json(text.trim(), 0, &mut out)?;
    String::from_utf8(out).ok()
}

fn write_json(json: &str, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    match json.as_bytes().first().filter(|_| depth <= MAX_JSON_DEPTH)? {
        b'{' => {
            out.push(b'{');
            for (key, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok()? {
                out.extend(json::label(&key));
                write_json(value.get(), depth + 1, out)?;
                out.push(b',');
            }
            json::close(out, b'}');
        }
        b'[' => {
            out.push(b'[');
            for item in serde_json::from_str::<Vec<&RawValue>>(json).ok()? {
                write_json(item.get(), depth + 1, out)?;
                out.push(b',');
            }
            json::close(out, b']');
        }
        b'"' => json::string(out, &serde_json::from_str::<String>(json).ok()?),
        b't' | b'f' | b'n' => out.extend_from_slice(json.as_bytes()),
        _ => write_decimal(json, None, out)?,
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_and_the_server_get_one_spelling() {
        assert_eq!(
            hstore(r#"{"a":"x\"y","b":null}"#),
            hstore(r#""a"=>"x\"y", "b"=>NULL"#)
        );
        assert_eq!(geometry("[(3.0,1.0E24)]"), geometry("[(3,1e+24)]"));
        assert_eq!(
            jsonb(r#"{"b":[1e2,"\u00e9"],"a":1.10}"#),
            jsonb(r#"{"a": 1.10, "b": [100, "é"]}"#)
        );
        assert_ne!(jsonb("[1, 2]"), jsonb("[2, 1]"));
    }
}
