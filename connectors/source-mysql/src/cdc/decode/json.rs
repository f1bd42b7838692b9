//! Prints MySQL's binary JSON exactly as the server does.

use std::io::Write;

use tidemark_protocol::{ByteReader, Malformed, json, utf8};

use super::number;

/// The server allows 100.
const DEEPEST: u8 = 110;

pub(super) fn print(raw: &[u8]) -> Result<Vec<u8>, Malformed> {
    // A NOT NULL column that was given no value.
    let Some((kind, value)) = raw.split_first() else {
        return Ok(b"null".to_vec());
    };
    // Offsets that point at one value many times could make far more than any real document does.
    let mut printer = Printer {
        out: Vec::new(),
        limit: 16 * raw.len() + 100,
    };
    printer.value(*kind, ByteReader(value), 0)?;
    Ok(printer.out)
}

struct Printer {
    out: Vec<u8>,
    limit: usize,
}

impl Printer {
    fn value(&mut self, kind: u8, mut input: ByteReader<'_>, depth: u8) -> Result<(), Malformed> {
        if depth > DEEPEST || self.out.len() > self.limit {
            return Err(Malformed);
        }
        let printed = match kind {
            0..=3 => return self.container(kind < 2, if kind & 1 == 0 { 2 } else { 4 }, input.0, depth),
            4 => (*["null", "true", "false"]
                .get(usize::from(input.byte()?))
                .ok_or(Malformed)?)
            .to_owned(),
            5 => (input.little_endian(2)? as i16).to_string(),
            6 => input.little_endian(2)?.to_string(),
            7 => (input.little_endian(4)? as i32).to_string(),
            8 => input.little_endian(4)?.to_string(),
            9 => input.little_endian(8)?.cast_signed().to_string(),
            10 => input.little_endian(8)?.to_string(),
            11 => double(f64::from_bits(input.little_endian(8)?)).ok_or(Malformed)?,
            12 => return self.string(sized(&mut input)?),
            15 => return self.opaque(input.byte()?, sized(&mut input)?),
            _ => return Err(Malformed),
        };
        self.out.extend_from_slice(printed.as_bytes());
        Ok(())
    }

    /// After its count and size come its keys' entries, if any, and then its values'. Offsets have `width` bytes.
    fn container(&mut self, is_object: bool, width: usize, bytes: &[u8], depth: u8) -> Result<(), Malformed> {
        let mut values = ByteReader(bytes);
        let (count, _size) = (
            values.little_endian(width)? as usize,
            values.little_endian(width)?,
        );
        let mut keys = ByteReader(values.take(if is_object { count * (width + 2) } else { 0 })?);
        let at = |offset: u64| bytes.get(offset as usize..).map(ByteReader).ok_or(Malformed);
        self.out.push(if is_object { b'{' } else { b'[' });
        for index in 0..count {
            self.out.extend_from_slice(if index > 0 { b", " } else { b"" });
            if is_object {
                self.string(at(keys.little_endian(width)?)?.take(keys.little_endian(2)? as usize)?)?;
                self.out.extend_from_slice(b": ");
            }
            let (kind, mut entry) = (values.byte()?, ByteReader(values.take(width)?));
            let is_inline = matches!(kind, 4..=6) || (width == 4 && matches!(kind, 7 | 8));
            self.value(
                kind,
                if is_inline {
                    entry
                } else {
                    at(entry.little_endian(width)?)?
                },
                depth + 1,
            )?;
        }
        self.out.push(if is_object { b'}' } else { b']' });
        Ok(())
    }

    fn string(&mut self, bytes: &[u8]) -> Result<(), Malformed> {
        self.out.push(b'"');
        // The server passes on bytes that are not UTF-8.
        for chunk in bytes.utf8_chunks() {
            let quoted = serde_json::to_vec(chunk.valid()).map_err(|_| Malformed)?;
            self.out.extend_from_slice(&quoted[1..quoted.len() - 1]);
            self.out.extend_from_slice(chunk.invalid());
        }
        self.out.push(b'"');
        Ok(())
    }

    /// A value of one of SQL's own types.
    fn opaque(&mut self, kind: u8, bytes: &[u8]) -> Result<(), Malformed> {
        let packed = || ByteReader(bytes).little_endian(8).map(u64::cast_signed);
        let written = match (kind, bytes) {
            (246, [precision, scale, digits @ ..]) => {
                return number::decimal(digits, *precision, *scale, &mut self.out);
            }
            (11, _) => write!(self.out, "\"{}\"", number::duration(packed()?)),
            (7 | 10 | 12, _) => {
                let (moment, clock) = (
                    number::moment(packed()?),
                    number::duration(packed()? & ((1 << 41) - 1)),
                );
                let clock = if kind == 10 {
                    String::new()
                } else {
                    format!(" {clock}")
                };
                write!(
                    self.out,
                    "\"{:04}-{:02}-{:02}{clock}\"",
                    moment.year, moment.month, moment.day
                )
            }
            _ => {
                let mut quoted = Vec::new();
                json::base64(&mut quoted, bytes);
                let lines: Vec<_> = quoted[1..quoted.len() - 1].chunks(76).collect();
                write!(
                    self.out,
                    "\"base64:type{kind}:{}\"",
                    utf8(&lines.join(br"\n".as_slice()))?
                )
            }
        };
        written.map_err(|_| Malformed)
    }
}

/// Bytes after a length that has seven bits in each of its own.
fn sized<'a>(input: &mut ByteReader<'a>) -> Result<&'a [u8], Malformed> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = input.byte()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return input.take(length);
        }
    }
    Err(Malformed)
}

/// The shortest digits, with an exponent unless the point is near them and they fit in 34 characters.
fn double(value: f64) -> Option<String> {
    let scientific = format!("{value:e}");
    let (digits, exponent) = scientific.split_once('e')?;
    let (digits, point) = (
        digits.bytes().filter(u8::is_ascii_digit).count() as i32,
        exponent.parse::<i32>().ok()? + 1,
    );
    let plain = value.to_string();
    Some(
        match point >= -14 && (point <= 15 || digits > point) && plain.len() <= 34 {
            true if plain.contains('.') => plain,
            true => plain + ".0",
            false => scientific,
        },
    )
}
