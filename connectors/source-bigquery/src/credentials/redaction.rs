//! Masks a login's secrets in a server's error message, which may repeat the request.

use percent_encoding::percent_decode_str;
use tidemark_http::Url;

const SECRET_FIELDS: [&str; 4] = ["assertion", "client_secret", "refresh_token", "subject_token"];

/// Shorter words are not masked, because ordinary words occur in a request too.
const MIN_MASKED_LENGTH: usize = 12;

/// The parts of a request that may hold a secret.
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn in_url(url: &Url) -> Self {
        let mut secrets = Self(Vec::new());
        for (_, value) in url.query_pairs() {
            secrets.add(&value);
        }
        // A user and password in the address are sent as an `Authorization` header.
        let user = percent_decode_str(url.username()).decode_utf8_lossy();
        let password = percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy();
        secrets.add(tidemark_http::basic(&user, &password).expose());
        secrets.add(&password);
        secrets
    }

    pub(super) fn add_form(&mut self, fields: &[(&str, &str)]) {
        for (name, value) in fields {
            if SECRET_FIELDS.contains(name) {
                self.add(value);
            }
        }
    }

    pub(super) fn add(&mut self, value: &str) {
        self.0.push(value.to_owned());
        // AWS's subject token is a percent-encoded document, with the session token inside.
        self.0
            .push(percent_decode_str(value).decode_utf8_lossy().into_owned());
    }

    /// Replaces secrets with `***`. It goes word by word, because a server may repeat only part of a token.
    pub(super) fn mask(&self, text: &str) -> String {
        let is_separator = |character: char| !character.is_alphanumeric() && !"-_~+/%".contains(character);
        let mut masked = String::new();
        for piece in text.split_inclusive(is_separator) {
            let word = piece.trim_end_matches(is_separator);
            if word.len() >= MIN_MASKED_LENGTH && self.0.iter().any(|secret| secret.contains(word)) {
                masked.extend(["***", &piece[word.len()..]]);
            } else {
                masked.push_str(piece);
            }
        }
        masked
    }
}
