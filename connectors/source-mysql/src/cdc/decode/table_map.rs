//! Decodes a table map, the event that describes a table's columns before its rows, and splits the rows into
//! values.

use tidemark_protocol::{ByteReader, Malformed};

use super::{length_prefixed, number, packed};

/// How a column is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StorageType {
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
    /// `VARCHAR`, `VARBINARY`, text and blobs. Here and below, a value follows a length of `prefix` bytes.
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

/// A column in a table map. Only `stored` is always logged; the rest needs `binlog_row_metadata = FULL`.
pub(crate) struct LoggedColumn<'a> {
    pub(crate) stored: StorageType,
    pub(crate) name: Option<&'a [u8]>,
    pub(crate) is_unsigned: bool,
    pub(crate) collation: Option<u64>,
    pub(crate) labels: Vec<&'a [u8]>,
}

impl StorageType {
    /// Parses a type code and its metadata. Returns `None` for a type of unknown size, such as a time in the
    /// format before MySQL 5.6.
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
            // The array of a multi-valued index. The metadata of its item type is skipped.
            20 => {
                match details.byte()? {
                    15 => {
                        details.take(3)?;
                    }
                    item @ (17..=19 | 246) => {
                        Self::parse(item, details)?;
                    }
                    _ => {}
                }
                Self::Opaque { prefix: 4 }
            }
            _ => return Ok(None),
        }))
    }

    /// Reads one value from a row.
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

/// The columns in a table map, or `None` if one has an unknown type.
pub(crate) fn columns(layout: &[u8], is_mariadb: bool) -> Result<Option<Vec<LoggedColumn<'_>>>, Malformed> {
    let mut input = ByteReader(layout);
    let kinds = length_prefixed(&mut input)?;
    let mut details = ByteReader(length_prefixed(&mut input)?);
    let mut columns = Vec::new();
    for kind in kinds {
        let Some(stored) = StorageType::parse(*kind, &mut details)? else {
            return Ok(None);
        };
        columns.push(LoggedColumn {
            stored,
            name: None,
            is_unsigned: false,
            collation: None,
            labels: Vec::new(),
        });
    }
    let _nullable = input.take(kinds.len().div_ceil(8))?;
    while !input.0.is_empty() {
        let field = input.byte()?;
        let content = ByteReader(length_prefixed(&mut input)?);
        describe(&mut columns, field, content, is_mariadb)?;
    }
    Ok(Some(columns))
}

// The codes of a table map's optional fields.
const SIGNEDNESS: u8 = 1;
const DEFAULT_CHARSET: u8 = 2;
const COLUMN_CHARSET: u8 = 3;
const COLUMN_NAME: u8 = 4;
const SET_LABELS: u8 = 5;
const ENUM_LABELS: u8 = 6;
const LABEL_DEFAULT_CHARSET: u8 = 10;
const LABEL_COLUMN_CHARSET: u8 = 11;

/// Applies one optional field. A field has entries only for the columns of the types that it concerns.
fn describe<'a>(
    columns: &mut [LoggedColumn<'a>],
    field: u8,
    mut content: ByteReader<'a>,
    is_mariadb: bool,
) -> Result<(), Malformed> {
    use StorageType::*;
    let is_listed = |stored: StorageType| match field {
        SIGNEDNESS => matches!(stored, Integer { .. } | Year | Float | Double | Decimal { .. }),
        DEFAULT_CHARSET | COLUMN_CHARSET => {
            matches!(stored, Padded { .. } | Varying { .. })
                || (is_mariadb && matches!(stored, Geometry { .. }))
        }
        COLUMN_NAME => true,
        SET_LABELS => matches!(stored, Set { .. }),
        ENUM_LABELS => matches!(stored, Enum { .. }),
        LABEL_DEFAULT_CHARSET | LABEL_COLUMN_CHARSET => matches!(stored, Enum { .. } | Set { .. }),
        _ => false,
    };
    let mut listed: Vec<_> = columns
        .iter_mut()
        .filter(|column| is_listed(column.stored))
        .collect();
    if matches!(field, DEFAULT_CHARSET | LABEL_DEFAULT_CHARSET) {
        // A default collation, and then the index and collation of each column that differs from it.
        let default = packed(&mut content)?;
        for column in &mut listed {
            column.collation = Some(default);
        }
        while !content.0.is_empty() {
            let column = listed.get_mut(packed(&mut content)? as usize).ok_or(Malformed)?;
            column.collation = Some(packed(&mut content)?);
        }
        return Ok(());
    }
    for (index, column) in listed.into_iter().enumerate() {
        match field {
            SIGNEDNESS => {
                column.is_unsigned = content
                    .0
                    .get(index / 8)
                    .is_some_and(|bits| bits << (index % 8) & 0x80 != 0)
            }
            COLUMN_CHARSET | LABEL_COLUMN_CHARSET => column.collation = Some(packed(&mut content)?),
            COLUMN_NAME => column.name = Some(length_prefixed(&mut content)?),
            _ => {
                column.labels = (0..packed(&mut content)?)
                    .map(|_| length_prefixed(&mut content))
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

/// Reads one image of a row into `values`. Columns that are not `present` count as NULL.
#[inline]
pub(crate) fn image<'a>(
    storage: &[StorageType],
    present: &[u8],
    images: &mut ByteReader<'a>,
    values: &mut Vec<Option<&'a [u8]>>,
) -> Result<(), Malformed> {
    let count = (0..storage.len())
        .filter(|index| has_bit(present, *index))
        .count();
    // The bitmap of NULLs has a bit only for each column that is present.
    let nulls = images.take(count.div_ceil(8))?;
    let mut seen = 0;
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
