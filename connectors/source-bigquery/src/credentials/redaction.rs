//! Keeps a login's secrets out of the reason that a server gives for refusing it, which may repeat the request.

use percent_encoding::percent_decode_str;
use reqwest::Request;

const SECRET_FIELDS: [&str; 4] = ["assertion", "client_secret", "refresh_token", "subject_token"];

/// Shorter words are left alone, since ordinary ones may occur in a request too.
const SHORTEST_MASKED: usize = 12;

/// The parts of a request that may hold a secret.
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn of(request: &Request) -> Self {
        let body = request
            .body()
            .and_then(|body| body.as_bytes())
            .unwrap_or_default();
        let fields = form_urlencoded::parse(body).filter(|(name, _)| SECRET_FIELDS.contains(&&**name));
        let mut secrets = Vec::new();
        for (_, value) in fields.chain(request.url().query_pairs()) {
            // AWS's subject token is an escaped document, with the session's token inside.
            secrets.push(percent_decode_str(&value).decode_utf8_lossy().into_owned());
            secrets.push(value.into_owned());
        }
        for value in request.headers().values() {
            secrets.push(String::from_utf8_lossy(value.as_bytes()).into_owned());
        }
        Self(secrets)
    }

    /// Works word by word, because a server may repeat only a part of a token.
    pub(super) fn mask(&self, text: &str) -> String {
        let is_separator = |character: char| !character.is_alphanumeric() && !"-_~+/%".contains(character);
        let mut masked = String::new();
        for piece in text.split_inclusive(is_separator) {
            let word = piece.trim_end_matches(is_separator);
            if word.len() >= SHORTEST_MASKED && self.0.iter().any(|secret| secret.contains(word)) {
                masked.push_str("***");
                masked.push_str(&piece[word.len()..]);
            } else {
                masked.push_str(piece);
            }
        }
        masked
    }
}
