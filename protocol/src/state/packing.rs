//! The compressed form of a state. It is used only when Airbyte's limit requires it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::damaged;
use crate::Result;

/// Bounds the memory that a damaged state can decompress to. Ten million assets fit.
const MAX_INFLATED_BYTES: usize = 2 << 30;

/// The same state with its `progress` compressed. The summary stays readable.
pub(super) fn pack(mut state: Value) -> Value {
    let packed = compress(state["progress"].to_string().as_bytes());
    state["progress"] = json!({"packed": packed});
    state
}

/// The plain form of a state that was compressed to fit Airbyte's limit, or `None` for any other state.
pub fn unpack_state(state: &Value) -> Result<Option<Value>> {
    let Some(packed) = state["progress"]["packed"].as_str() else {
        return Ok(None);
    };
    let progress = decompress(packed).and_then(|json| serde_json::from_slice(&json).ok());
    let mut plain = state.clone();
    plain["progress"] = progress.ok_or_else(|| damaged("`progress.packed` cannot be decompressed"))?;
    Ok(Some(plain))
}

/// Base64 of zlib.
pub(crate) fn compress(bytes: &[u8]) -> String {
    STANDARD.encode(miniz_oxide::deflate::compress_to_vec_zlib(bytes, 3))
}

pub(crate) fn decompress(text: &str) -> Option<Vec<u8>> {
    let bytes = STANDARD.decode(text).ok()?;
    miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(&bytes, MAX_INFLATED_BYTES).ok()
}
