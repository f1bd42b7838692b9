//! The compact form in which state holds hashes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

/// 64-bit words, saved as base64 of their little-endian bytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct PackedU64s(pub(crate) Vec<u64>);

impl From<PackedU64s> for String {
    fn from(words: PackedU64s) -> Self {
        STANDARD.encode(words.0.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>())
    }
}

impl TryFrom<String> for PackedU64s {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match STANDARD.decode(text).as_deref().map(<[u8]>::as_chunks) {
            Ok((words, [])) => Ok(Self(words.iter().copied().map(u64::from_le_bytes).collect())),
            _ => Err("not a list of fingerprints"),
        }
    }
}
