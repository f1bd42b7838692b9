//! PEM as it arrives from forms and shells: indented, on one line, with `\n` spelled out, or in base64.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// One certificate or key.
#[derive(Debug, PartialEq)]
pub struct Block {
    /// Empty for data that came without PEM's markers.
    pub label: String,
    /// Its content.
    pub der: Vec<u8>,
}

/// Why text is not usable PEM.
#[derive(Debug, PartialEq)]
pub enum Unreadable {
    /// OpenSSL's `Proc-Type: 4,ENCRYPTED` form.
    LegacyEncryption,
    /// Anything else.
    Damaged,
}

impl Block {
    /// The block in the strict form that every parser takes.
    pub fn encode(&self) -> String {
        let lines: String = self
            .der
            .chunks(48)
            .map(|line| BASE64_STANDARD.encode(line) + "\n")
            .collect();
        format!("-----BEGIN {0}-----\n{lines}-----END {0}-----\n", self.label)
    }
}

/// Finds every block in PEM text, in binary DER, or in the base64 of either.
pub fn parse(input: &[u8]) -> Result<Vec<Block>, Unreadable> {
    let text = String::from_utf8_lossy(input)
        .replace("\\r", "")
        .replace("\\n", "\n");
    if text.contains("-----BEGIN ") {
        return text.split("-----BEGIN ").skip(1).map(block).collect();
    }
    match input {
        // A DER sequence with a long length, or one that spans the input.
        [0x30, length, rest @ ..] if *length > 0x80 || usize::from(*length) == rest.len() => {
            Ok(vec![Block {
                label: String::new(),
                der: input.to_vec(),
            }])
        }
        _ => parse(&decode(&text)?),
    }
}

/// The blocks of some PEM text whose label ends in `kind`, in strict form. `None` if there are none.
pub fn tidy(text: &str, kind: &str) -> Option<String> {
    let blocks = parse(text.as_bytes()).ok()?.into_iter();
    let blocks = blocks.map(|block| {
        if block.label.is_empty() {
            Block {
                label: kind.to_owned(),
                ..block
            }
        } else {
            block
        }
    });
    let tidied: String = blocks
        .filter(|block| block.label.ends_with(kind))
        .map(|block| block.encode())
        .collect();
    Some(tidied).filter(|tidied| !tidied.is_empty())
}

fn block(text: &str) -> Result<Block, Unreadable> {
    let (label, rest) = text.split_once("-----").ok_or(Unreadable::Damaged)?;
    let (body, _) = rest.split_once("-----END ").ok_or(Unreadable::Damaged)?;
    if body.contains("Proc-Type:") {
        return Err(Unreadable::LegacyEncryption);
    }
    Ok(Block {
        label: label.to_owned(),
        der: decode(body)?,
    })
}

fn decode(text: &str) -> Result<Vec<u8>, Unreadable> {
    let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
    bytes
        .ok()
        .filter(|bytes| !bytes.is_empty())
        .ok_or(Unreadable::Damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_way_of_pasting() {
        let block = Block {
            label: "CERTIFICATE".into(),
            der: (0..200).collect(),
        };
        let pem = block.encode();
        for pasted in [
            pem.replace('\n', " "),
            pem.replace('\n', ""),
            pem.replace('\n', "\\r\\n"),
            pem.replace('\n', "\r\n    "),
            format!("subject=CN = db\n\"{pem}\""),
            BASE64_STANDARD.encode(&pem),
        ] {
            assert_eq!(
                parse(pasted.as_bytes()).unwrap(),
                std::slice::from_ref(&block),
                "{pasted}"
            );
        }
    }

    #[test]
    fn refuses_what_is_not_pem() {
        for text in ["", "/etc/ssl/ca.pem", "AAAA", "-----BEGIN CERTIFICATE-----\nAAAA"] {
            assert_eq!(parse(text.as_bytes()), Err(Unreadable::Damaged), "{text}");
        }
    }
}
