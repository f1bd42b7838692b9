//! Reads the numbers and byte runs that Avro and Protobuf are made of.

/// What is wrong with a payload, as the end of a sentence about it.
pub(super) type Damage = &'static str;

const TRUNCATED: Damage = "it ends too soon";
const DEEPEST: usize = 100;

/// The unread rest of a payload.
pub(super) struct Input<'a>(pub(super) &'a [u8]);

impl<'a> Input<'a> {
    /// Borrows the bytes, so a damaged length allocates nothing.
    pub(super) fn take(&mut self, length: impl TryInto<usize>) -> Result<&'a [u8], Damage> {
        let length = length.try_into().map_err(|_| "it holds a negative length")?;
        self.0.split_off(..length).ok_or(TRUNCATED)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Damage> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(TRUNCATED)?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub(super) fn varint(&mut self) -> Result<u64, Damage> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            if shift == 63 && byte > 1 {
                break;
            }
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err("it holds a number of more than 64 bits")
    }

    pub(super) fn zigzag(&mut self) -> Result<i64, Damage> {
        self.varint().map(unzigzag)
    }
}

pub(super) fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

/// The depth one level further in. The limit guards our stack, and that of whatever parses the record.
pub(super) fn deeper(depth: usize) -> Result<usize, Damage> {
    if depth < DEEPEST {
        Ok(depth + 1)
    } else {
        Err("it is nested more than 100 levels deep")
    }
}
