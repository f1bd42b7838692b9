//! A table's layout as the binlog gives it before its rows, and the images of those rows.

use tidemark_protocol::{ByteReader, Malformed};

use super::{counted, number, packed};

/// How a column is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stored {
    Integer {
        bytes: u8,
    },
    Year,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit {
        bits: u16,
    },
    Date,
    Time {
        digits: u8,
    },
    DateTime {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    Enum {
        bytes: u8,
    },
    Set {
        bytes: u8,
    },
    /// `CHAR` and `BINARY`, without their padding.
    Padded {
        length: u16,
    },
    /// The rest come after a length of so many bytes.
    Varying {
        prefix: u8,
        is_compressed: bool,
    },
    Json {
        prefix: u8,
    },
    Geometry {
        prefix: u8,
    },
    /// A vector, or the hidden column of a multi-valued index.
    Opaque {
        prefix: u8,
    },
}

/// A column. All but its storage is there only under `binlog_row_metadata = FULL`.
pub(crate) struct Logged<'a> {
    pub(crate) stored: Stored,
    pub(crate) name: Option<&'a [u8]>,
    pub(crate) is_unsigned: bool,
    pub(crate) collation: Option<u64>,
    pub(crate) labels: Vec<&'a [u8]>,
}

impl Stored {
    /// `None` for a type of unknown size, such as a time in the format before MySQL 5.6.
    fn parse(kind: u8, details: &mut ByteReader<'_>) -> Result<Option<Self>, Malformed> {
        let digits = |details: &mut ByteReader<'_>| {
            Some(details.byte()?)
                .filter(|digits| *digits <= 6)
                .ok_or(Malformed)
        };
        let prefix =
            |details: &mut ByteReader<'_>| Some(details.byte()?).filter(|bytes| *bytes <= 4).ok_or(Malformed);
        Ok(Some(match kind {
            1 => Self::Integer { bytes: 1 },
            2 => Self::Integer { bytes: 2 },
            9 => Self::Integer { bytes: 3 },
            3 => Self::Integer { bytes: 4 },
            8 => Self::Integer { bytes: 8 },
            13 => Self::Year,
            4 => details.byte().map(|_| Self::Float)?,
            5 => details.byte().map(|_| Self::Double)?,
            246 => Self::Decimal {
                precision: details.byte()?,
                scale: details.byte()?,
            },
            16 => Self::Bit {
                bits: u16::from(details.byte()?) + 8 * u16::from(details.byte()?),
            },
            10 | 14 => Self::Date,
            19 => Self::Time {
                digits: digits(details)?,
            },
            18 => Self::DateTime {
                digits: digits(details)?,
            },
            17 => Self::Timestamp {
                digits: digits(details)?,
            },
            254 => match (details.byte()?, details.byte()?) {
                (247, bytes @ 1..=2) => Self::Enum { bytes },
                (248, bytes @ 1..=8) => Self::Set { bytes },
                // The length's two high bits are hidden in the type, inverted.
                (kind, low) => Self::Padded {
                    length: u16::from(!kind & 0x30) << 4 | u16::from(low),
                },
            },
            15 | 141 => Self::Varying {
                prefix: 1 + u8::from(details.little_endian(2)? > 255),
                is_compressed: kind == 141,
            },
            252 | 140 => Self::Varying {
                prefix: prefix(details)?,
                is_compressed: kind == 140,
            },
            245 => Self::Json {
                prefix: prefix(details)?,
            },
            255 => Self::Geometry {
                prefix: prefix(details)?,
            },
            242 => Self::Opaque {
                prefix: prefix(details)?,
            },
            20 => {
                match details.byte()? {
                    15 => drop(details.take(3)?),
                    item @ (17..=19 | 246) => drop(Self::parse(item, details)?),
                    _ => {}
                }
                Self::Opaque { prefix: 4 }
            }
            _ => return Ok(None),
        }))
    }

    /// Takes one value off a row.
    #[inline]
    fn take<'a>(self, row: &mut ByteReader<'a>) -> Result<&'a [u8], Malformed> {
        let length = match self {
            Self::Integer { bytes } | Self::Enum { bytes } | Self::Set { bytes } => bytes.into(),
            Self::Year => 1,
            Self::Date => 3,
            Self::Float => 4,
            Self::Double => 8,
            Self::Decimal { precision, scale } => number::decimal_length(precision, scale)?,
            Self::Bit { bits } => bits.div_ceil(8).into(),
            Self::Time { digits } => (3 + digits.div_ceil(2)).into(),
            Self::Timestamp { digits } => (4 + digits.div_ceil(2)).into(),
            Self::DateTime { digits } => (5 + digits.div_ceil(2)).into(),
            Self::Padded { length } => row.little_endian(1 + usize::from(length > 255))? as usize,
            Self::Varying { prefix, .. }
            | Self::Json { prefix }
            | Self::Geometry { prefix }
            | Self::Opaque { prefix } => row.little_endian(prefix.into())? as usize,
        };
        row.take(length)
    }
}

/// The columns in a table map, unless one has a type that is not known.
pub(crate) fn columns(layout: &[u8], is_mariadb: bool) -> Result<Option<Vec<Logged<'_>>>, Malformed> {
    let mut input = ByteReader(layout);
    let (kinds, mut details) = (counted(&mut input)?, ByteReader(counted(&mut input)?));
    let mut columns = Vec::new();
    for kind in kinds {
        let Some(stored) = Stored::parse(*kind, &mut details)? else {
            return Ok(None);
        };
        columns.push(Logged {
            stored,
            name: None,
            is_unsigned: false,
            collation: None,
            labels: Vec::new(),
        });
    }
    let _nullable = input.take(kinds.len().div_ceil(8))?;
    while !input.0.is_empty() {
        let (field, content) = (input.byte()?, ByteReader(counted(&mut input)?));
        describe(&mut columns, field, content, is_mariadb)?;
    }
    Ok(Some(columns))
}

/// Applies one optional field, which lists the columns of some types.
fn describe<'a>(
    columns: &mut [Logged<'a>],
    field: u8,
    mut content: ByteReader<'a>,
    is_mariadb: bool,
) -> Result<(), Malformed> {
    use Stored::*;
    let is_listed = |stored: Stored| match field {
        1 => matches!(stored, Integer { .. } | Year | Float | Double | Decimal { .. }),
        2 | 3 => {
            matches!(stored, Padded { .. } | Varying { .. })
                || (is_mariadb && matches!(stored, Geometry { .. }))
        }
        4 => true,
        5 => matches!(stored, Set { .. }),
        6 => matches!(stored, Enum { .. }),
        10 | 11 => matches!(stored, Enum { .. } | Set { .. }),
        _ => false,
    };
    let mut listed: Vec<_> = columns
        .iter_mut()
        .filter(|column| is_listed(column.stored))
        .collect();
    if matches!(field, 2 | 10) {
        let default = packed(&mut content)?;
        listed
            .iter_mut()
            .for_each(|column| column.collation = Some(default));
        while !content.0.is_empty() {
            let column = listed.get_mut(packed(&mut content)? as usize).ok_or(Malformed)?;
            column.collation = Some(packed(&mut content)?);
        }
        return Ok(());
    }
    for (index, column) in listed.into_iter().enumerate() {
        match field {
            1 => {
                column.is_unsigned = content
                    .0
                    .get(index / 8)
                    .is_some_and(|bits| bits << (index % 8) & 0x80 != 0)
            }
            3 | 11 => column.collation = Some(packed(&mut content)?),
            4 => column.name = Some(counted(&mut content)?),
            _ => {
                column.labels = (0..packed(&mut content)?)
                    .map(|_| counted(&mut content))
                    .collect::<Result<_, _>>()?
            }
        }
    }
    Ok(())
}

#[inline]
pub(crate) fn has_bit(bits: &[u8], index: usize) -> bool {
    bits.get(index / 8)
        .is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

/// Takes one image of a row, which has a value for each column that is `present`. The others count as NULL.
#[inline]
pub(crate) fn image<'a>(
    storage: &[Stored],
    present: &[u8],
    images: &mut ByteReader<'a>,
    values: &mut Vec<Option<&'a [u8]>>,
) -> Result<(), Malformed> {
    let count = (0..storage.len())
        .filter(|index| has_bit(present, *index))
        .count();
    let (nulls, mut seen) = (images.take(count.div_ceil(8))?, 0);
    values.clear();
    for (index, stored) in storage.iter().enumerate() {
        let has_value = has_bit(present, index) && !has_bit(nulls, seen);
        seen += usize::from(has_bit(present, index));
        values.push(if has_value {
            Some(stored.take(images)?)
        } else {
            None
        });
    }
    Ok(())
}
