//! Repairs PEM that was pasted into a form or a shell. Decoding it is left to `rustls::pki_types::pem`, or to
//! the library that takes the result.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

const BEGIN: &str = "-----BEGIN ";

/// RFC 7468's line length, which strict parsers insist on.
const LINE_LENGTH: usize = 64;

/// Returns the sections whose label ends in `kind`, with their line breaks restored. `None` if there are
/// none, or if a section is truncated or has headers.
///
/// The text may be indented, be on one line, have a literal `\n` for each line break, or be the base64 of a
/// whole PEM file. The `BEGIN` and `END` lines are required.
pub fn tidy(text: &str, kind: &str) -> Option<String> {
    let mut text = text.replace("\\r", "").replace("\\n", "\n");
    if !text.contains(BEGIN) {
        let file = BASE64_STANDARD.decode(without_whitespace(&text)).ok()?;
        text = String::from_utf8(file).ok()?;
    }
    let mut tidied = String::new();
    for section in text.split(BEGIN).skip(1) {
        let (label, rest) = section.split_once("-----")?;
        let (body, _) = rest.split_once("-----END ")?;
        if body.contains(':') {
            return None;
        }
        if label.ends_with(kind) {
            tidied += &wrap(label, &without_whitespace(body));
        }
    }
    if tidied.is_empty() { None } else { Some(tidied) }
}

/// Encodes `der` as one PEM section.
pub fn encode(label: &str, der: &[u8]) -> String {
    wrap(label, &BASE64_STANDARD.encode(der))
}

/// Whether `text` holds a key in OpenSSL's legacy encryption, which no parser here reads.
pub fn has_legacy_encryption(text: &str) -> bool {
    text.contains("Proc-Type:")
}

fn wrap(label: &str, base64: &str) -> String {
    let mut section = format!("{BEGIN}{label}-----");
    for (index, character) in base64.chars().enumerate() {
        if index % LINE_LENGTH == 0 {
            section.push('\n');
        }
        section.push(character);
    }
    section + &format!("\n-----END {label}-----\n")
}

fn without_whitespace(text: &str) -> String {
    text.split_whitespace().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_pasting_gives_the_original() {
        let pem = encode("CERTIFICATE", &Vec::from_iter(0..200));
        assert_eq!(pem.lines().nth(1).unwrap().len(), 64);
        for pasted in [
            pem.replace('\n', " "),
            pem.replace('\n', ""),
            pem.replace('\n', "\\r\\n"),
            pem.replace('\n', "\r\n    "),
            format!("subject=CN = db\n\"{pem}\""),
            BASE64_STANDARD.encode(&pem),
        ] {
            assert_eq!(tidy(&pasted, "CERTIFICATE").as_ref(), Some(&pem), "{pasted}");
        }
    }

    #[test]
    fn a_certificate_and_its_key_may_be_pasted_together() {
        let certificate = encode("CERTIFICATE", b"public");
        let key = encode("EC PRIVATE KEY", b"secret");
        let both = format!("{certificate}{key}");
        assert_eq!(tidy(&both, "CERTIFICATE"), Some(certificate));
        assert_eq!(tidy(&both, "PRIVATE KEY"), Some(key));
    }

    #[test]
    fn text_that_is_not_whole_pem_is_refused() {
        for text in ["", "/etc/ssl/ca.pem", "AAAA", "-----BEGIN CERTIFICATE-----\nAAAA"] {
            assert_eq!(tidy(text, "CERTIFICATE"), None, "{text}");
        }
    }
}
