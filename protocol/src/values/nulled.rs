//! Values that JSON cannot hold. Each is written as null, and its text is kept for the record's
//! `meta.changes`. The time 24:00 is noted in the same way, but written as the nearest time that destinations
//! take.

use std::ops::Range;

use crate::json;
use crate::output::batch::{NULLED, UNREPRESENTABLE};

const NULL: &[u8] = b"null";
const MICROS_PER_DAY: u64 = 86_400_000_000;

/// The nulls that stand in for values within one field. Pass it to
/// [`Record::note_nulled`](crate::Record::note_nulled).
// Boxed, because every encoder returns an `Option` of it for every value.
#[derive(Debug, PartialEq)]
pub struct Nulled(Box<Nulls>);

#[derive(Debug, PartialEq)]
struct Nulls {
    change: &'static str,
    reason: &'static str,
    /// Where each stand-in lies in the output, and the text of the value that it replaced.
    texts: Vec<(Range<usize>, String)>,
}

impl Nulled {
    /// Appends null for a value that has no JSON encoding, such as an infinite date.
    #[cold]
    pub fn unrepresentable(text: impl Into<String>, out: &mut Vec<u8>) -> Self {
        Self::write(UNREPRESENTABLE, text.into(), out)
    }

    /// Appends null for NaN or an infinity, with the same text in every source.
    #[cold]
    pub fn non_finite(number: f64, out: &mut Vec<u8>) -> Self {
        let infinity = if number > 0.0 { "Infinity" } else { "-Infinity" };
        Self::unrepresentable(if number.is_nan() { "NaN" } else { infinity }, out)
    }

    /// Appends null for a value that is too long for Airbyte's parser.
    #[cold]
    pub fn too_long(text: impl Into<String>, out: &mut Vec<u8>) -> Self {
        Self::write("SOURCE_FIELD_SIZE_LIMITATION", text.into(), out)
    }

    /// Appends the day's last microsecond for 24:00, with the offset that [`json::time`] takes.
    ///
    /// Airbyte's destinations read `24:00:00` as the start of the day, and a time with nine decimals as NULL.
    #[cold]
    pub fn end_of_day(offset: Option<i32>, out: &mut Vec<u8>) -> Self {
        let mut exact = Vec::new();
        json::time(&mut exact, MICROS_PER_DAY, offset);
        let text = String::from_utf8_lossy(&exact).replace('"', "");
        let start = out.len();
        json::time(out, MICROS_PER_DAY - 1, offset);
        let texts = vec![(start..out.len(), text)];
        Self(Box::new(Nulls {
            change: "TRUNCATED",
            reason: UNREPRESENTABLE,
            texts,
        }))
    }

    /// Adds the nulls of one item of an array or object to those of the items before it.
    #[inline]
    pub fn collect(earlier: &mut Option<Self>, item: Option<Self>) {
        let Some(item) = item else { return };
        match earlier {
            Some(earlier) => earlier.0.texts.extend(item.0.texts),
            None => *earlier = Some(item),
        }
    }

    /// The original text of the field whose JSON is `data[start..]`. For an array or object, that is its JSON
    /// with each substituted null replaced by a string.
    pub fn text(&self, data: &[u8], start: usize) -> String {
        let (mut text, mut copied) = (Vec::new(), start);
        for (stand_in, value) in &self.0.texts {
            if stand_in.start == start {
                return value.clone();
            }
            text.extend_from_slice(&data[copied..stand_in.start]);
            json::string(&mut text, value);
            copied = stand_in.end;
        }
        text.extend_from_slice(&data[copied..]);
        String::from_utf8_lossy(&text).into_owned()
    }

    pub(crate) fn change(&self) -> &'static str {
        self.0.change
    }

    pub(crate) fn reason(&self) -> &'static str {
        self.0.reason
    }

    fn write(reason: &'static str, text: String, out: &mut Vec<u8>) -> Self {
        let texts = vec![(out.len()..out.len() + NULL.len(), text)];
        out.extend_from_slice(NULL);
        Self(Box::new(Nulls {
            change: NULLED,
            reason,
            texts,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_single_value_keeps_its_own_text() {
        let mut data = br#"{"a":"#.to_vec();
        let nulled = Nulled::non_finite(f64::NEG_INFINITY, &mut data);
        assert_eq!((nulled.text(&data, 5).as_str(), &data[5..]), ("-Infinity", NULL));
    }

    #[test]
    fn the_items_of_an_array_keep_their_places() {
        let (mut data, mut nulled) = (br#"{"a":[1.5,"#.to_vec(), None);
        Nulled::collect(&mut nulled, Some(Nulled::non_finite(f64::NAN, &mut data)));
        data.extend_from_slice(b",null,");
        Nulled::collect(&mut nulled, Some(Nulled::non_finite(f64::INFINITY, &mut data)));
        data.push(b']');
        assert_eq!(nulled.unwrap().text(&data, 5), r#"[1.5,"NaN",null,"Infinity"]"#);
    }
}
