//! Finds the fields of a record's JSON, which is known to be valid. serde would take longer than the rest of a
//! sync, since it checks every byte again and looks up every name.

use std::collections::HashMap;
use std::ops::Range;

use tidemark_protocol::json;

pub(super) struct Fields {
    /// Each expected field's quoted name and colon. Sources nearly always keep this order and spelling.
    labels: Vec<Vec<u8>>,
    indexes: HashMap<String, usize>,
    /// Where each expected field's value lies in the latest record. It is empty if the field was absent.
    values: Vec<Range<usize>>,
    /// Where the other fields lie, with their names.
    others: Vec<Range<usize>>,
}

impl Fields {
    pub(super) fn new(names: &[String]) -> Self {
        Self {
            labels: names.iter().map(|name| json::label(name)).collect(),
            indexes: names.iter().cloned().zip(0..).collect(),
            values: vec![0..0; names.len()],
            others: Vec::new(),
        }
    }

    pub(super) fn index_of(&self, name: &str) -> Option<usize> {
        self.indexes.get(name).copied()
    }

    /// Returns `None` unless `data` is an object.
    #[inline]
    pub(super) fn find_in(&mut self, data: &str) -> Option<()> {
        let bytes = data.as_bytes();
        self.values.fill(0..0);
        self.others.clear();
        let mut at = skip_spaces(bytes, 0);
        if bytes.get(at) != Some(&b'{') {
            return None;
        }
        let mut expected = 0;
        loop {
            let start = skip_spaces(bytes, at + 1);
            let (index, after_colon) = match self.labels.get(expected) {
                Some(label) if bytes.get(start..)?.starts_with(label) => {
                    (Some(expected), start + label.len())
                }
                _ if bytes.get(start) == Some(&b'}') => return Some(()),
                _ => self.read_name(data, start)?,
            };
            let value_start = skip_spaces(bytes, after_colon);
            let end = end_of_value(bytes, value_start)?;
            match index {
                Some(index) => {
                    self.values[index] = value_start..end;
                    expected = index + 1;
                }
                None => self.others.push(start..end),
            }
            at = skip_spaces(bytes, end);
            if *bytes.get(at)? != b',' {
                return Some(());
            }
        }
    }

    /// The index of the field whose name begins at `start`, and the position after its colon.
    fn read_name(&self, data: &str, start: usize) -> Option<(Option<usize>, usize)> {
        let end = end_of_value(data.as_bytes(), start)?;
        let name: String = serde_json::from_str(data.get(start..end)?).ok()?;
        Some((self.index_of(&name), skip_spaces(data.as_bytes(), end) + 1))
    }

    /// The JSON of an expected field in the latest record. An absent field is null.
    #[inline]
    pub(super) fn get<'a>(&self, index: usize, data: &'a str) -> &'a str {
        match data.get(self.values[index].clone()) {
            Some("") | None => "null",
            Some(value) => value,
        }
    }

    /// The latest record's other fields as one object, or null if it has none.
    pub(super) fn others(&self, data: &str) -> String {
        if self.others.is_empty() {
            return "null".to_owned();
        }
        let fields: Vec<_> = self
            .others
            .iter()
            .filter_map(|field| data.get(field.clone()))
            .collect();
        format!("{{{}}}", fields.join(","))
    }
}

#[inline]
fn skip_spaces(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at).is_some_and(|byte| *byte <= b' ') {
        at += 1;
    }
    at
}

#[inline]
fn end_of_value(bytes: &[u8], start: usize) -> Option<usize> {
    match *bytes.get(start)? {
        b'"' => end_of_string(bytes, start),
        b'{' | b'[' => end_of_nested(bytes, start),
        _ => {
            let is_end = |byte: &u8| matches!(byte, b',' | b'}' | ..=b' ');
            Some(start + bytes[start..].iter().position(is_end)?)
        }
    }
}

#[inline]
fn end_of_string(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = start + 1;
    loop {
        at += find_quote_or_backslash(bytes.get(at..)?)?;
        if bytes[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

fn end_of_nested(bytes: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 0_usize;
    loop {
        match *bytes.get(at)? {
            b'"' => at = end_of_string(bytes, at)? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

/// Tests eight bytes at a time. A match is seldom far away, so a call to `memchr` would cost more than it saves.
#[inline]
fn find_quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    // Sets the top bit of the first byte that equals `byte`, and of none before it.
    let marks = |word: u64, byte: u8| {
        let difference = word ^ (ONES * u64::from(byte));
        difference.wrapping_sub(ONES) & !difference & (ONES << 7)
    };
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let found = marks(word, b'"') | marks(word, b'\\');
        if found != 0 {
            return Some(index * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    let in_tail = tail.iter().position(|byte| matches!(byte, b'"' | b'\\'))?;
    Some(words.len() * 8 + in_tail)
}

/// Appends the text of a JSON string. Returns `None` if it holds half of a surrogate pair.
#[inline]
pub(super) fn unescape(string: &str, out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    let mut rest = string.as_bytes().get(1..)?;
    loop {
        let (plain, special) = rest.split_at(find_quote_or_backslash(rest)?);
        out.extend_from_slice(plain);
        out.push(match special {
            [b'\\', byte @ (b'"' | b'\\' | b'/'), ..] => *byte,
            [b'\\', b'n', ..] => b'\n',
            [b'\\', b't', ..] => b'\t',
            [b'\\', ..] => {
                out.truncate(start);
                out.extend_from_slice(serde_json::from_str::<String>(string).ok()?.as_bytes());
                return Some(());
            }
            _ => return Some(()),
        });
        rest = &special[2..];
    }
}
