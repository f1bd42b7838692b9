//! The secret behind `hash_columns`: it hashes the values in records, and encrypts those that a state must hold.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::hmac::{self, HMAC_SHA256};
use tidemark_protocol::{Nulled, json};

/// The keys that `hash_key` gives.
#[derive(Clone)]
pub struct HashKey(Arc<Keys>);

struct Keys {
    for_records: hmac::Key,
    for_state: hmac::Key,
    cipher: LessSafeKey,
}

impl HashKey {
    pub(super) fn new(secret: &str) -> Self {
        // The derived keys are of no use to someone who has seen hashes of values that they chose.
        let derived = Salt::new(HKDF_SHA256, b"tidemark state").extract(secret.as_bytes());
        let too_long = "one key is within the limit of HKDF";
        let cipher = derived.expand(&[b"cipher"], &CHACHA20_POLY1305).expect(too_long);
        Self(Arc::new(Keys {
            for_records: hmac::Key::new(HMAC_SHA256, secret.as_bytes()),
            for_state: derived.expand(&[b"mac"], HMAC_SHA256).expect(too_long).into(),
            cipher: LessSafeKey::new(UnboundKey::from(cipher)),
        }))
    }

    /// Tells this key from another in a state.
    pub fn fingerprint(&self) -> String {
        format!("{:08x}", self.disguise(b"fingerprint") as u32)
    }

    /// A hash for a state, which nobody without the key can compute from a guess.
    pub fn disguise(&self, bytes: &[u8]) -> u64 {
        let tag = hmac::sign(&self.0.for_state, bytes);
        u64::from_be_bytes(tag.as_ref().first_chunk().copied().unwrap_or_default())
    }

    /// Replaces the JSON value at the end of `out`, from `start` on, by the hash of its text. A string's text has no
    /// quotes or escapes, so the number 42 and the text `42` have one hash. `nulled` has the text of a value that
    /// JSON cannot hold, such as NaN.
    pub fn hash_json(&self, out: &mut Vec<u8>, start: usize, nulled: Option<&Nulled>) {
        let sign = |text: &[u8]| hmac::sign(&self.0.for_records, text);
        let tag = match (&out[start..], nulled) {
            (_, Some(nulled)) => sign(nulled.text(out, start).as_bytes()),
            (b"null", None) => return,
            ([b'"', text @ .., b'"'], None) if !text.contains(&b'\\') => sign(text),
            (value, None) => match serde_json::from_slice::<String>(value) {
                Ok(text) => sign(text.as_bytes()),
                Err(_) => sign(value),
            },
        };
        out.truncate(start);
        out.push(b'"');
        json::hex(out, tag.as_ref());
        out.push(b'"');
    }

    /// Encrypts a value that a state must hold, such as the key at which a read resumes. The nonce comes from the
    /// value, so that equal values stay equal.
    pub fn encrypt(&self, value: &str) -> String {
        let tag = hmac::sign(&self.0.for_state, &[b"nonce:", value.as_bytes()].concat());
        let nonce: [u8; NONCE_LEN] = tag.as_ref().first_chunk().copied().unwrap_or_default();
        let mut bytes = value.as_bytes().to_vec();
        self.0
            .cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes)
            .expect("a value in memory is within the cipher's limit");
        BASE64_STANDARD_NO_PAD.encode([&nonce[..], &bytes].concat())
    }

    /// Undoes [`encrypt`](Self::encrypt). `None` if the text was not made with this key.
    pub fn decrypt(&self, encrypted: &str) -> Option<String> {
        let mut bytes = BASE64_STANDARD_NO_PAD.decode(encrypted).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let value = self.0.cipher.open_in_place(nonce, Aad::empty(), sealed).ok()?;
        String::from_utf8(value.to_vec()).ok()
    }
}

impl fmt::Debug for HashKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("HashKey(***)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hashed(json: &str) -> String {
        let mut out = format!("[{json}").into_bytes();
        HashKey::new("Jefe").hash_json(&mut out, 1, None);
        String::from_utf8(out).unwrap()[1..].to_owned()
    }

    #[test]
    fn a_hash_is_the_hmac_of_the_values_text() {
        // The second test case of RFC 4231.
        let expected = r#""5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843""#;
        assert_eq!(hashed(r#""what do ya want for nothing?""#), expected);
        assert_eq!(hashed(r#""what do ya want for nothing\u003f""#), expected);
        assert_eq!(hashed("42"), hashed(r#""42""#));
        assert_eq!(hashed("null"), "null");
        assert_ne!(hashed(r#""null""#), "null");
    }

    #[test]
    fn only_the_same_key_decrypts() {
        let key = HashKey::new("one");
        let encrypted = key.encrypt("ada@example.com");
        assert_eq!(encrypted, key.encrypt("ada@example.com"));
        assert_eq!(key.decrypt(&encrypted).unwrap(), "ada@example.com");
        assert_eq!(HashKey::new("two").decrypt(&encrypted), None);
        assert_eq!(key.decrypt("ada@example.com"), None);
    }
}
