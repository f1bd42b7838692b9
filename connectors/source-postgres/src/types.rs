//! Maps Postgres types to how their values are fetched, encoded and described.

use std::collections::{BTreeSet, HashMap};

use tidemark_protocol::{ColumnSize, FieldType, Result};
use tidemark_table::CursorKind;

use crate::database::Database;
use crate::encode::Codec;
use crate::quote;

pub(crate) type Oid = u32;

/// How a column is selected.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fetch {
    /// In the type's binary form.
    Binary,
    /// As the server prints it.
    Printed,
    /// As a numeric, since only the server knows how many decimals its currency has.
    Money,
}

/// How to fetch, encode and describe the values of one column type.
#[derive(Clone, Debug)]
pub(crate) struct ResolvedType {
    pub(crate) codec: Codec,
    pub(crate) field: FieldType,
    /// The declared size of a value, or of an array's item.
    pub(crate) size: Option<ColumnSize>,
    /// Whether a value's text, used as a literal, compares in the type's sort order, which paging by key
    /// needs. This is never true of an extension's type, whose operators depend on the search path.
    pub(crate) is_pageable: bool,
    /// Types of the same family encode a value as the same JSON. Saved in the basis.
    pub(crate) family: String,
    /// Orders the types of a family: a wider type holds more values.
    pub(crate) width: u64,
    fetch: Fetch,
}

impl ResolvedType {
    /// The SQL expression that selects a column in the form that the codec expects.
    pub(crate) fn select(&self, column: &str) -> String {
        match (self.fetch, &self.codec) {
            (Fetch::Binary, _) => column.to_owned(),
            (Fetch::Printed, _) => printed(column),
            (Fetch::Money, Codec::Array(_)) => format!("{column}::numeric[]"),
            (Fetch::Money, _) => format!("{column}::numeric"),
        }
    }

    /// The codec for the type's text form, as the log has it. It writes the same JSON as `codec`.
    pub(crate) fn text_codec(&self, money_decimals: u8) -> Codec {
        match (self.fetch, &self.codec) {
            (Fetch::Printed, codec) => codec.clone(),
            (_, Codec::Array(item)) => {
                let item = Self {
                    codec: (**item).clone(),
                    ..self.clone()
                };
                Codec::PrintedArray(Box::new(item.text_codec(money_decimals)), b',')
            }
            (Fetch::Money, _) => Codec::PrintedMoney(money_decimals),
            (Fetch::Binary, codec) => Codec::FromText(Box::new(codec.clone())),
        }
    }

    /// The kind of cursor that the type can serve as. Of the types sent as text, only collatable ones
    /// qualify.
    pub(crate) fn cursor(&self, has_collation: bool) -> Option<CursorKind> {
        match self.codec {
            Codec::Date => Some(CursorKind::Date),
            Codec::Timestamp { utc: false } => Some(CursorKind::LocalTime),
            Codec::Timestamp { utc: true } => Some(CursorKind::Instant),
            Codec::Integer => Some(CursorKind::Integer),
            Codec::Numeric if self.fetch == Fetch::Binary => Some(CursorKind::Decimal),
            Codec::Text if has_collation => Some(CursorKind::Text),
            _ => None,
        }
    }

    fn new(fetch: Fetch, codec: Codec, field: FieldType) -> Self {
        Self {
            codec,
            field,
            fetch,
            size: None,
            is_pageable: true,
            family: String::new(),
            width: 0,
        }
    }

    fn printed(codec: Codec) -> Self {
        Self {
            is_pageable: false,
            ..Self::new(Fetch::Printed, codec, FieldType::String)
        }
    }

    fn array_of(item: Self, item_oid: Oid, modifier: i32, delimiter: u8) -> Self {
        // Airbyte encodes some types differently inside an array.
        let (codec, field) = match (item.codec, item.field) {
            (Codec::Bytea, _) => (Codec::Base64, FieldType::Binary),
            (codec @ (Codec::Oid | Codec::Numeric), _) => (codec, FieldType::Number),
            _ if item_oid == BIT && modifier == 1 => (Codec::PrintedBit, FieldType::Boolean),
            other => other,
        };
        let codec = match (item.fetch, codec) {
            (Fetch::Money, Codec::Array(_)) => return Self::printed(Codec::Text),
            (Fetch::Printed, codec) => Codec::PrintedArray(Box::new(codec), delimiter),
            (_, codec) => Codec::Array(Box::new(codec)),
        };
        Self {
            is_pageable: false,
            ..Self::new(item.fetch, codec, FieldType::Array(Box::new(field)))
        }
    }
}

/// The expression for a column's text as the server prints it.
///
/// A cast to text would change the text of some types, and `IS NULL` is true for a composite of NULLs.
pub(crate) fn printed(column: &str) -> String {
    format!("CASE WHEN num_nulls({column}) = 0 THEN concat({column}) END")
}

const BIT: Oid = 1560;

/// Built-in types have the same ids in every database.
fn built_in(oid: Oid, modifier: i32) -> Option<ResolvedType> {
    let binary = |codec, field| Some(ResolvedType::new(Fetch::Binary, codec, field));
    match oid {
        16 => binary(Codec::Bool, FieldType::Boolean),
        17 => binary(Codec::Bytea, FieldType::String),
        20 | 21 | 23 => binary(Codec::Integer, FieldType::Integer),
        26 => binary(Codec::Oid, FieldType::Integer),
        // name, text, json, char(n), varchar
        19 | 25 | 114 | 1042 | 1043 => binary(Codec::Text, FieldType::String),
        700 | 701 => binary(
            Codec::Float {
                is_single: oid == 700,
            },
            FieldType::Number,
        ),
        790 => Some(ResolvedType::new(Fetch::Money, Codec::Numeric, FieldType::Number)),
        1082 => binary(Codec::Date, FieldType::Date),
        1083 => binary(Codec::Time, FieldType::Time),
        1114 => binary(Codec::Timestamp { utc: false }, FieldType::Timestamp),
        1184 => binary(Codec::Timestamp { utc: true }, FieldType::TimestampWithZone),
        1266 => binary(Codec::Time, FieldType::TimeWithZone),
        1700 => binary(
            Codec::Numeric,
            if has_no_decimals(modifier) {
                FieldType::Integer
            } else {
                FieldType::Number
            },
        ),
        2950 => binary(Codec::Uuid, FieldType::String),
        3802 => binary(Codec::Jsonb, FieldType::String),
        // point, lseg, path, box, polygon, line, circle
        600..=604 | 628 | 718 => Some(ResolvedType::printed(Codec::Geometry)),
        // "char", cidr, macaddr8, macaddr, inet, interval, bit, varbit, pg_lsn
        18 | 650 | 774 | 829 | 869 | 1186 | BIT | 1562 | 3220 => {
            Some(ResolvedType::new(Fetch::Printed, Codec::Text, FieldType::String))
        }
        _ => None,
    }
}

/// The width of a type that has no limit.
const UNLIMITED: u64 = 1 << 30;

/// The family and the width of a built-in type.
fn family_and_width(oid: Oid, modifier: i32) -> (String, u64) {
    let limit = u64::try_from(modifier).ok();
    match (oid, limit) {
        (21, _) => ("int".to_owned(), 2),
        (23, _) => ("int".to_owned(), 4),
        (20, _) => ("int".to_owned(), 8),
        // text, varchar
        (25 | 1043, _) => ("text".to_owned(), limit.unwrap_or(UNLIMITED)),
        (1700, Some(limit)) => (
            format!("numeric({})", limit.saturating_sub(4) & 0x7ff),
            limit >> 16,
        ),
        (1700, None) => ("numeric".to_owned(), UNLIMITED),
        (2950, _) => ("text uuid".to_owned(), 0),
        // The times, and varbit
        (1083 | 1114 | 1184 | 1266 | 1562, _) => (oid.to_string(), limit.unwrap_or(UNLIMITED)),
        (_, Some(limit)) => (format!("{oid}({limit})"), 0),
        (_, None) => (oid.to_string(), 0),
    }
}

/// The size that a built-in type was declared with. A modifier of -1 means that none was given.
fn built_in_size(oid: Oid, modifier: i32) -> Option<ColumnSize> {
    let integer = |bits, is_unsigned| Some(ColumnSize::Integer { bits, is_unsigned });
    match oid {
        21 => integer(16, false),
        23 => integer(32, false),
        20 => integer(64, false),
        26 => integer(32, true),
        700 => Some(ColumnSize::Float { bits: 32 }),
        701 => Some(ColumnSize::Float { bits: 64 }),
        // numeric, and money, whose scale depends on the locale
        1700 | 790 => {
            let (precision, scale) = precision_and_scale(modifier).unzip();
            Some(ColumnSize::Decimal { precision, scale })
        }
        // char(n), varchar
        1042 | 1043 => u64::try_from(modifier - MODIFIER_OFFSET)
            .ok()
            .map(ColumnSize::Length),
        // bit, varbit
        BIT | 1562 => u64::try_from(modifier).ok().map(ColumnSize::Length),
        // time, timestamp, timestamptz, timetz
        1083 | 1114 | 1184 | 1266 => Some(ColumnSize::SecondDigits(u8::try_from(modifier).unwrap_or(6))),
        _ => None,
    }
}

/// The modifiers of text and numeric types count the four bytes of a value's header.
const MODIFIER_OFFSET: i32 = 4;

/// A numeric's modifier holds its precision in the high 16 bits, and its scale as the low 11 bits, signed.
fn precision_and_scale(modifier: i32) -> Option<(u32, i32)> {
    let packed = u32::try_from(modifier - MODIFIER_OFFSET).ok()?;
    Some((packed >> 16, ((packed & 0x7ff) ^ 0x400).cast_signed() - 0x400))
}

fn has_no_decimals(modifier: i32) -> bool {
    precision_and_scale(modifier).is_some_and(|(_, scale)| scale <= 0)
}

enum TypeDefinition {
    Domain { base: Oid, modifier: i32 },
    Array { item: Oid, delimiter: u8 },
    Enum,
    Hstore,
}

/// The definitions of the types that are not built-in scalars.
#[derive(Default)]
pub(crate) struct Types(HashMap<Oid, TypeDefinition>);

impl Types {
    /// Looks up the given types, and the base and item types that they are built from.
    pub(crate) async fn load(database: &Database, mut unknown: BTreeSet<Oid>) -> Result<Self> {
        unknown.retain(|oid| built_in(*oid, -1).is_none());
        let mut types = Self::default();
        if unknown.is_empty() {
            return Ok(types);
        }
        let list = quote::oids(unknown.into_iter());
        let sql = format!(
            "WITH RECURSIVE used(oid) AS (
               SELECT unnest({list})
               UNION SELECT greatest(t.typbasetype, CASE WHEN t.typtype <> 'd' THEN t.typelem END)
               FROM used JOIN pg_type t USING (oid))
             SELECT t.oid, t.typtype, p.proname, t.typbasetype, t.typtypmod, t.typelem, item.typdelim
             FROM used JOIN pg_type t USING (oid) JOIN pg_proc p ON p.oid = t.typoutput
             LEFT JOIN pg_type item ON item.oid = t.typelem"
        );
        for row in database.query(&sql).await? {
            let definition = match (row.text(1), row.text(2)) {
                ("d", _) => TypeDefinition::Domain {
                    base: row.parse(3)?,
                    modifier: row.parse(4)?,
                },
                ("e", _) => TypeDefinition::Enum,
                (_, "array_out") => TypeDefinition::Array {
                    item: row.parse(5)?,
                    delimiter: row.text(6).bytes().next().unwrap_or(b','),
                },
                (_, "hstore_out") => TypeDefinition::Hstore,
                _ => continue,
            };
            types.0.insert(row.parse(0)?, definition);
        }
        Ok(types)
    }

    /// A type with no codec of its own is sent as the text that the server prints.
    pub(crate) fn resolve(&self, oid: Oid, modifier: i32) -> ResolvedType {
        let (family, width) = self.family_and_width(oid, modifier);
        ResolvedType {
            family,
            width,
            size: self.size(oid, modifier),
            ..self.encoding(oid, modifier)
        }
    }

    fn family_and_width(&self, oid: Oid, modifier: i32) -> (String, u64) {
        match self.0.get(&oid) {
            Some(TypeDefinition::Domain { base, modifier }) => self.family_and_width(*base, *modifier),
            Some(TypeDefinition::Array { item, .. }) => {
                let (family, width) = self.family_and_width(*item, modifier);
                (format!("{family}[]"), width)
            }
            // The basis compares an enum's labels separately.
            Some(TypeDefinition::Enum) => ("enum".to_owned(), 0),
            _ => family_and_width(oid, modifier),
        }
    }

    fn size(&self, oid: Oid, modifier: i32) -> Option<ColumnSize> {
        match self.0.get(&oid) {
            Some(TypeDefinition::Domain { base, modifier }) => self.size(*base, *modifier),
            // The items of a `bit(1)[]` are sent as booleans.
            Some(TypeDefinition::Array { item: BIT, .. }) if modifier == 1 => None,
            Some(TypeDefinition::Array { item, .. }) => self.size(*item, modifier),
            _ => built_in_size(oid, modifier),
        }
    }

    fn encoding(&self, oid: Oid, modifier: i32) -> ResolvedType {
        built_in(oid, modifier).unwrap_or_else(|| match self.0.get(&oid) {
            Some(TypeDefinition::Domain { base, modifier }) => {
                let mut resolved = self.resolve(*base, *modifier);
                // A domain over an enum has no comparison operators.
                resolved.is_pageable &= !matches!(self.0.get(base), Some(TypeDefinition::Enum));
                resolved
            }
            Some(TypeDefinition::Array { item, delimiter }) => {
                ResolvedType::array_of(self.resolve(*item, modifier), *item, modifier, *delimiter)
            }
            Some(TypeDefinition::Enum) => ResolvedType::new(Fetch::Printed, Codec::Text, FieldType::String),
            Some(TypeDefinition::Hstore) => ResolvedType::printed(Codec::Hstore),
            None => ResolvedType::printed(Codec::Text),
        })
    }
}

#[cfg(test)]
mod tests {
    use ColumnSize::{Float, Integer, Length, SecondDigits};

    use super::*;

    const NUMERIC: Oid = 1700;
    const VARCHAR: Oid = 1043;

    fn numeric(precision: i32, scale: i32) -> i32 {
        (precision << 16 | scale & 0x7ff) + 4
    }

    fn decimal(precision: u32, scale: i32) -> Option<ColumnSize> {
        Some(ColumnSize::Decimal {
            precision: Some(precision),
            scale: Some(scale),
        })
    }

    #[test]
    fn a_built_in_type_keeps_its_declared_size() {
        let unlimited = Some(ColumnSize::Decimal {
            precision: None,
            scale: None,
        });
        for (oid, modifier, field, size) in [
            (
                21,
                -1,
                FieldType::Integer,
                Some(Integer {
                    bits: 16,
                    is_unsigned: false,
                }),
            ),
            (
                26,
                -1,
                FieldType::Integer,
                Some(Integer {
                    bits: 32,
                    is_unsigned: true,
                }),
            ),
            (700, -1, FieldType::Number, Some(Float { bits: 32 })),
            (NUMERIC, numeric(38, 9), FieldType::Number, decimal(38, 9)),
            (NUMERIC, numeric(5, -2), FieldType::Integer, decimal(5, -2)),
            (NUMERIC, -1, FieldType::Number, unlimited),
            (790, -1, FieldType::Number, unlimited),
            (VARCHAR, 24, FieldType::String, Some(Length(20))),
            (VARCHAR, -1, FieldType::String, None),
            (1114, 0, FieldType::Timestamp, Some(SecondDigits(0))),
            (1184, -1, FieldType::TimestampWithZone, Some(SecondDigits(6))),
        ] {
            let resolved = Types::default().resolve(oid, modifier);
            assert_eq!(
                (resolved.field, resolved.size),
                (field, size),
                "{oid}({modifier})"
            );
        }
    }

    #[test]
    fn a_domain_or_an_array_has_the_size_of_what_it_holds() {
        let (price, prices, texts) = (20_000, 20_001, 1015);
        let types = Types(HashMap::from([
            (
                price,
                TypeDefinition::Domain {
                    base: NUMERIC,
                    modifier: numeric(10, 2),
                },
            ),
            (
                prices,
                TypeDefinition::Array {
                    item: price,
                    delimiter: b',',
                },
            ),
            (
                texts,
                TypeDefinition::Array {
                    item: VARCHAR,
                    delimiter: b',',
                },
            ),
        ]));
        assert_eq!(types.resolve(price, -1).size, decimal(10, 2));
        assert_eq!(types.resolve(prices, -1).size, decimal(10, 2));
        assert_eq!(types.resolve(texts, 9).size, Some(Length(5)));
    }
}
