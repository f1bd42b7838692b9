//! Passes JSON text through as it is, so that no digit is lost.

use std::fmt;

use serde::de::IgnoredAny;

use super::LONGEST_NUMBER;

/// Airbyte's parser skips a whole line that nests deeper than 1,000, and the envelope takes a few levels.
const MAX_DEPTH: usize = 990;

/// Why text cannot be part of a record.
#[derive(Debug)]
#[non_exhaustive]
pub enum RejectedJson {
    /// It is not one JSON value.
    Invalid(serde_json::Error),
    /// Airbyte would drop the record that held it.
    PastLimits,
}

impl fmt::Display for RejectedJson {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(cause) => write!(formatter, "it is not JSON ({cause})"),
            Self::PastLimits => write!(
                formatter,
                "it nests deeper than {MAX_DEPTH} or has a number of over {LONGEST_NUMBER} digits, which Airbyte cannot parse"
            ),
        }
    }
}

/// Checks JSON text and appends it on one line. If the text is rejected, nothing is appended.
pub fn verbatim(out: &mut Vec<u8>, text: &str) -> Result<(), RejectedJson> {
    let text = crate::input::without_bom(text);
    serde_json::from_str::<IgnoredAny>(text).map_err(RejectedJson::Invalid)?;
    if text.len() > MAX_DEPTH {
        check_limits(text.as_bytes())?;
    }
    // Valid JSON has line breaks only between its tokens.
    let mut start = 0;
    for index in memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()) {
        out.extend_from_slice(&text.as_bytes()[start..index]);
        start = index + 1;
    }
    out.extend_from_slice(&text.as_bytes()[start..]);
    Ok(())
}

/// Refuses valid JSON that Airbyte would drop silently.
fn check_limits(mut rest: &[u8]) -> Result<(), RejectedJson> {
    let (mut depth, mut digits) = (0, 0);
    while let [byte, after @ ..] = rest {
        rest = after;
        digits = if matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-') {
            digits + 1
        } else {
            0
        };
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => {
                while let Some(index) = memchr::memchr2(b'"', b'\\', rest) {
                    let is_escape = rest[index] == b'\\';
                    rest = &rest[index + 1 + usize::from(is_escape)..];
                    if !is_escape {
                        break;
                    }
                }
            }
            _ => {}
        }
        if depth > MAX_DEPTH || digits > LONGEST_NUMBER {
            return Err(RejectedJson::PastLimits);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(payload: &str) -> Option<String> {
        let mut out = Vec::new();
        verbatim(&mut out, payload)
            .ok()
            .map(|()| String::from_utf8(out).unwrap())
    }

    #[test]
    fn json_keeps_its_digits_and_loses_its_line_breaks() {
        assert_eq!(
            passed("\u{feff}{\r\n\"a\\n\": 1.10e400\n}\n").unwrap(),
            r#"{"a\n": 1.10e400}"#
        );
        for bad in ["", "1\n2", "{} {}", "\"a\nb\"", "NaN", "{\"a\":1,}"] {
            assert_eq!(passed(bad), None, "{bad}");
        }
    }

    #[test]
    fn json_that_airbyte_would_drop_is_refused() {
        assert!(passed(&"9".repeat(1001)).is_none());
        assert!(passed(&("[".repeat(991) + &"]".repeat(991))).is_none());
        assert!(
            passed(&format!(
                r#"["\"{}{}\\", {}]"#,
                "[".repeat(2000),
                "9".repeat(2000),
                "9".repeat(1000)
            ))
            .is_some()
        );
    }
}
