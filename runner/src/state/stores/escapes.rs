//! Percent escapes, in keys and in the stores' URLs.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// Escapes a key for Postgres, which refuses NUL in text. Compass keeps its documents in Postgres too.
pub(super) fn encode(key: &str) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    utf8_percent_encode(key, ESCAPED).to_string()
}

pub(super) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
