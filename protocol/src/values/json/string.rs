//! Escapes text, which is most of what a table holds. serde_json takes a branch for every byte.

use super::HEX_DIGITS;

/// The number of bytes that are checked at once.
const BLOCK: usize = 32;

/// Each byte's JSON encoding, padded to seven bytes. The eighth holds the encoding's length.
static ENCODINGS: [[u8; 8]; 256] = {
    let (mut encodings, mut index) = ([[0; 8]; 256], 0);
    while index < encodings.len() {
        encodings[index] = match index as u8 {
            byte @ (b'"' | b'\\') => [b'\\', byte, 0, 0, 0, 0, 0, 2],
            b'\n' => [b'\\', b'n', 0, 0, 0, 0, 0, 2],
            b'\r' => [b'\\', b'r', 0, 0, 0, 0, 0, 2],
            b'\t' => [b'\\', b't', 0, 0, 0, 0, 0, 2],
            ..0x20 => [
                b'\\',
                b'u',
                b'0',
                b'0',
                HEX_DIGITS[index >> 4],
                HEX_DIGITS[index & 15],
                0,
                6,
            ],
            byte => [byte, 0, 0, 0, 0, 0, 0, 1],
        };
        index += 1;
    }
    encodings
};

/// Appends `text` as a JSON string.
#[inline]
pub fn string(out: &mut Vec<u8>, text: &str) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    let (blocks, tail) = text.as_bytes().as_chunks::<BLOCK>();
    for block in blocks {
        append(out, block);
    }
    append(out, tail);
    out.push(b'"');
}

#[inline(always)]
fn append(out: &mut Vec<u8>, block: &[u8]) {
    // With no early exit, this compiles to vector instructions.
    let is_plain = block.iter().fold(true, |plain, byte| {
        plain & (*byte >= 0x20) & (*byte != b'"') & (*byte != b'\\')
    });
    if is_plain {
        out.extend_from_slice(block)
    } else {
        append_escaped(out, block)
    }
}

/// Escapes without branching. The quotes in stored JSON are too frequent and too irregular for branch
/// prediction.
fn append_escaped(out: &mut Vec<u8>, block: &[u8]) {
    // An escaped block has at most 192 bytes. With room for any `u8` index, the writes need no bounds checks.
    let (mut escaped, mut length) = ([0; 256 + 8], 0_u8);
    for byte in block {
        let encoding = &ENCODINGS[usize::from(*byte)];
        escaped[usize::from(length)..][..8].copy_from_slice(encoding);
        length += encoding[7];
    }
    out.extend_from_slice(&escaped[..usize::from(length)]);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_reads_back(text: &str) {
        let mut out = Vec::new();
        string(&mut out, text);
        assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
    }

    #[test]
    fn any_text_reads_back_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet: Vec<char> = ('\0'..='\u{80}').chain("é東🚚".chars()).collect();
        for _ in 0..20_000 {
            let choices = &alphabet[random.usize(..alphabet.len())..];
            let text: String = (0..random.usize(..100))
                .map(|_| *random.choice(choices).unwrap())
                .collect();
            assert_reads_back(&text);
        }
        assert_reads_back(&"\u{1}".repeat(3 * BLOCK));
    }
}
