//! A row's key, as its records spell it.

use tidemark_protocol::json;

use crate::HashKey;

/// Joins the values of a composite key. A record is one line, so no value holds this byte.
const SEPARATOR: u8 = b'\n';

/// The JSON of a row's key. Two keys are equal only if a destination gets the same text for them. Their order
/// is Tidemark's own, and need not be the server's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    /// One whole number.
    Integer(i64),
    /// One UUID in lower case.
    Uuid(Uuid),
    /// Any other value, or several.
    Json(Box<[u8]>),
}

/// A UUID as its high and its low half, which sort like its bytes and are compared as two integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(u64, u64);

impl Uuid {
    #[inline]
    pub(super) fn from_bytes(bytes: [u8; 16]) -> Self {
        let number = u128::from_be_bytes(bytes);
        Self((number >> 64) as u64, number as u64)
    }

    #[inline]
    pub(super) fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0) << 64 | u128::from(self.1)).to_be_bytes()
    }
}

impl Key {
    #[inline]
    fn from_json(text: &[u8]) -> Self {
        if let Some(number) = integer(text) {
            Self::Integer(number)
        } else if let Some(bytes) = uuid(text) {
            Self::Uuid(Uuid::from_bytes(bytes))
        } else {
            Self::Json(text.into())
        }
    }

    /// The JSON of each of the key's values.
    pub fn values(&self) -> Vec<Vec<u8>> {
        let mut text = Vec::new();
        match self {
            Self::Integer(number) => json::integer(&mut text, *number),
            Self::Uuid(uuid) => json::uuid(&mut text, uuid.to_bytes()),
            Self::Json(values) => text.extend_from_slice(values),
        }
        text.split(|byte| *byte == SEPARATOR)
            .map(<[u8]>::to_vec)
            .collect()
    }

    /// The same for two keys that a destination may take as one: they differ only in case, in spaces at the
    /// end, in zeros after a decimal point, or in being a number or its text.
    pub fn loosely(&self) -> Vec<String> {
        let loosely = |value: &Vec<u8>| {
            let text = String::from_utf8_lossy(value);
            let mut text = text.trim_matches('"').trim_end();
            if text.contains('.') {
                text = text.trim_end_matches('0').trim_end_matches('.');
            }
            text.to_lowercase()
        };
        self.values().iter().map(loosely).collect()
    }

    /// About how many bytes the key takes outside its own struct.
    pub(super) fn heap_bytes(&self) -> usize {
        match self {
            Self::Json(text) => text.len() + 16,
            _ => 0,
        }
    }
}

/// The number, if `text` is exactly how it would be written again.
#[inline]
fn integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        [b'0'] => return Some(0),
        [b'1'..=b'9', ..] => (1, text),
        [b'-', b'1'..=b'9', ..] => (-1, &text[1..]),
        _ => return None,
    };
    let mut number: i64 = 0;
    for digit in digits {
        let digit = char::from(*digit).to_digit(10)?;
        number = number.checked_mul(10)?.checked_add(sign * i64::from(digit))?;
    }
    Some(number)
}

const NOT_HEX: u8 = 0xff;

/// The value of each byte as a hexadecimal digit in lower case.
const HEX_VALUES: [u8; 256] = {
    let mut values = [NOT_HEX; 256];
    let mut value = 0;
    while value < 16 {
        values[b"0123456789abcdef"[value] as usize] = value as u8;
        value += 1;
    }
    values
};

/// The UUID, if `text` is exactly how it would be written again.
#[inline]
fn uuid(text: &[u8]) -> Option<[u8; 16]> {
    let text: &[u8; 36] = text.strip_prefix(b"\"")?.strip_suffix(b"\"")?.try_into().ok()?;
    if [text[8], text[13], text[18], text[23]] != [b'-'; 4] {
        return None;
    }
    // A branch for each digit would be mispredicted so often that it took most of the time.
    let mut all_digits = 0;
    let bytes = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34].map(|start: usize| {
        let [high, low] = [text[start], text[start + 1]].map(|digit| HEX_VALUES[usize::from(digit)]);
        all_digits |= high | low;
        high << 4 | low
    });
    (all_digits != NOT_HEX).then_some(bytes)
}

/// The columns of a key. They are sorted by name, so that reordering them changes no [`Key`].
#[derive(Clone)]
pub struct KeyColumns {
    names: Vec<String>,
    /// `"name":` for each column.
    labels: Vec<Vec<u8>>,
    /// Which of the columns are hashed, and with which key. An index of other hashes is of no use.
    pub(super) hashing: Vec<String>,
}

impl KeyColumns {
    /// Takes the names in any order.
    pub fn new(mut names: Vec<String>) -> Self {
        names.sort();
        names.dedup();
        let labels = names.iter().map(|name| json::label(name)).collect();
        Self {
            names,
            labels,
            hashing: Vec::new(),
        }
    }

    pub(crate) fn note_hashing(&mut self, column: &str, key: &HashKey) {
        self.hashing.push(format!("{column} {}", key.fingerprint()));
    }

    /// The names, in the order of [`Key::values`].
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Makes a key. `write` appends the JSON of the column with a given index in [`names`](Self::names).
    #[inline]
    pub fn key<E>(
        &self,
        buffer: &mut Vec<u8>,
        mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<(), E>,
    ) -> Result<Key, E> {
        buffer.clear();
        for index in 0..self.names.len() {
            if index > 0 {
                buffer.push(SEPARATOR);
            }
            write(index, buffer)?;
        }
        Ok(Key::from_json(buffer))
    }

    /// The key of a record that a connector wrote. `None` if the record lacks one of the columns.
    #[inline]
    pub fn of_record(&self, record: &[u8]) -> Option<Key> {
        if let [label] = self.labels.as_slice() {
            return field(record, label).map(Key::from_json);
        }
        let write = |index: usize, out: &mut Vec<u8>| {
            out.extend_from_slice(field(record, &self.labels[index]).ok_or(())?);
            Ok::<(), ()>(())
        };
        self.key(&mut Vec::new(), write).ok()
    }
}

/// The value after `label` among the outermost fields of an object. Keys are mostly a table's first columns,
/// so this rarely looks at more than a few bytes, where a parser would read the whole record.
#[inline]
fn field<'a>(record: &'a [u8], label: &[u8]) -> Option<&'a [u8]> {
    let mut rest = record;
    // Each field follows the opening brace or a comma.
    while let Some((b'{' | b',', fields)) = rest.split_first() {
        let (field, after) = fields.split_at(field_length(fields));
        if let Some(value) = field.strip_prefix(label) {
            return Some(value);
        }
        rest = after;
    }
    None
}

/// The length of the name and value at the start of `fields`.
#[inline]
fn field_length(fields: &[u8]) -> usize {
    let mut depth = 0;
    let mut is_in_string = false;
    let mut is_escaped = false;
    for (index, byte) in fields.iter().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b',' | b'}' if depth == 0 => return index,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    fields.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_written_again_exactly_as_it_came() {
        for text in [
            "0",
            "-0",
            "007",
            "1.0",
            "-9223372036854775808",
            "9223372036854775808",
            r#""1""#,
            "null",
            r#""0a1b2c3d-0000-4000-8000-00000000ffff""#,
            r#""0A1B2C3D-0000-4000-8000-00000000FFFF""#,
            r#""0a1b2c3d00000-4000-8000-00000000ffff""#,
        ] {
            assert_eq!(Key::from_json(text.as_bytes()).values(), [text.as_bytes()]);
        }
    }

    #[test]
    fn only_the_outermost_fields_hold_the_key() {
        let record = br#"{"a":{"id":1,"b":[2,{"id":3}]},"t":"\\\",\"id\":4}","id":5,"b":"x,y"}"#;
        let key = |names: &[&str]| {
            KeyColumns::new(names.iter().map(|name| (*name).to_owned()).collect()).of_record(record)
        };
        assert_eq!(key(&["id"]), Some(Key::Integer(5)));
        assert_eq!(key(&["id", "b"]).unwrap().values(), [&br#""x,y""#[..], b"5"]);
        assert_eq!(key(&["id", "missing"]), None);
    }
}
