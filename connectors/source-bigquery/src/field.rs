//! A column's BigQuery type, and its mapping to Tidemark's types.

use serde::{Deserialize, Serialize};
use tidemark_protocol::{ColumnSize, ColumnType, FieldType};
use tidemark_table::CursorKind;

use crate::table::number;

/// A column, or a member of a STRUCT. Saved state holds a hash of the serialized form, so that form must not
/// change.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", from = "ApiField")]
pub(crate) struct Field {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) kind: Kind,
    mode: Option<String>,
    pub(crate) fields: Vec<Field>,
    range_element_type: Option<RangeElement>,
    collation: Option<String>,
    #[serde(skip)]
    declared: DeclaredType,
}

/// A field as the API sends it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ApiField {
    name: String,
    mode: Option<String>,
    #[serde(default)]
    fields: Vec<Field>,
    range_element_type: Option<RangeElement>,
    collation: Option<String>,
    #[serde(flatten)]
    declared: DeclaredType,
}

/// A type's name and parameters.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeclaredType {
    #[serde(rename = "type")]
    name: String,
    max_length: Option<String>,
    precision: Option<String>,
    scale: Option<String>,
}

impl From<ApiField> for Field {
    fn from(field: ApiField) -> Self {
        Self {
            name: field.name,
            kind: serde_json::from_value(field.declared.name.as_str().into()).unwrap_or(Kind::Printed),
            mode: field.mode,
            fields: field.fields,
            range_element_type: field.range_element_type,
            collation: field.collation,
            declared: field.declared,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct RangeElement {
    #[serde(rename = "type")]
    kind: Kind,
}

/// A type without its parameters. Saved state holds both the serialized names and the `Debug` names.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Kind {
    #[serde(alias = "BOOL")]
    Boolean,
    #[serde(alias = "INT64")]
    Integer,
    #[serde(alias = "FLOAT64")]
    Float,
    Numeric,
    BigNumeric,
    String,
    Bytes,
    Date,
    Time,
    DateTime,
    Timestamp,
    Json,
    Geography,
    Range,
    #[serde(alias = "STRUCT")]
    Record,
    /// INTERVAL, and any type newer than this list. Avro has no form for these, so they are read as the text
    /// that the REST API prints.
    #[serde(other)]
    Printed,
}

impl Field {
    pub(crate) fn is_repeated(&self) -> bool {
        self.mode.as_deref() == Some("REPEATED")
    }

    pub(crate) fn range_element(&self) -> Kind {
        self.range_element_type
            .as_ref()
            .map_or(Kind::Date, |element| element.kind)
    }

    /// Whether a read session can deliver this field.
    pub(crate) fn fits_avro(&self) -> bool {
        self.kind != Kind::Printed && self.fields.iter().all(Self::fits_avro)
    }

    /// Whether two fields have the same name and type, so that the values of one decode as the other.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.name.eq_ignore_ascii_case(&other.name)
            && (self.kind, self.is_repeated(), self.fields.len())
                == (other.kind, other.is_repeated(), other.fields.len())
            && self
                .fields
                .iter()
                .zip(&other.fields)
                .all(|(ours, theirs)| ours.is_like(theirs))
    }

    /// How the field is ordered as a cursor, or `None` if it cannot be one.
    pub(crate) fn cursor(&self) -> Option<CursorKind> {
        if self.is_repeated() {
            return None;
        }
        let ignores_case = self
            .collation
            .as_deref()
            .is_some_and(|name| name.ends_with(":ci"));
        Some(match self.kind {
            Kind::Date => CursorKind::Date,
            Kind::DateTime => CursorKind::LocalTime,
            Kind::Timestamp => CursorKind::Instant,
            Kind::Integer => CursorKind::Integer,
            Kind::Numeric | Kind::BigNumeric => CursorKind::Decimal,
            // A bookmark compares text by its bytes, and a case-insensitive collation does not.
            Kind::String if !ignores_case => CursorKind::Text,
            _ => return None,
        })
    }

    pub(crate) fn is_nullable(&self) -> bool {
        self.mode.as_deref() != Some("REQUIRED")
    }

    pub(crate) fn column_type(&self) -> ColumnType {
        ColumnType {
            field: self.field_type(),
            size: self.size(),
            source_type: Some(self.sql_type()),
        }
    }

    fn size(&self) -> Option<ColumnSize> {
        let DeclaredType {
            max_length,
            precision,
            scale,
            ..
        } = &self.declared;
        // With a precision and no scale, the scale is 0.
        let decimal = |default_precision, default_scale| match number(precision) {
            Some(precision) => ColumnSize::Decimal {
                precision: precision.try_into().ok(),
                scale: number(scale).unwrap_or(0).try_into().ok(),
            },
            None => ColumnSize::Decimal {
                precision: Some(default_precision),
                scale: Some(default_scale),
            },
        };
        Some(match self.kind {
            Kind::Integer => ColumnSize::Integer {
                bits: 64,
                is_unsigned: false,
            },
            Kind::Float => ColumnSize::Float { bits: 64 },
            Kind::Numeric => decimal(38, 9),
            // BIGNUMERIC holds every number of 76 digits, and some of 77.
            Kind::BigNumeric => decimal(77, 38),
            Kind::String | Kind::Bytes => ColumnSize::Length(number(max_length)?),
            Kind::Time | Kind::DateTime | Kind::Timestamp => ColumnSize::SecondDigits(6),
            _ => return None,
        })
    }

    /// The type as GoogleSQL writes it. The API has older names for some types.
    fn sql_type(&self) -> String {
        let DeclaredType {
            name,
            max_length,
            precision,
            scale,
        } = &self.declared;
        let parameters: Vec<_> = [max_length, precision, scale]
            .into_iter()
            .flatten()
            .cloned()
            .collect();
        let element = match self.kind {
            Kind::Boolean => "BOOL".to_owned(),
            Kind::Integer => "INT64".to_owned(),
            Kind::Float => "FLOAT64".to_owned(),
            Kind::Range => format!("RANGE<{:?}>", self.range_element()).to_uppercase(),
            Kind::Record => {
                let member = |field: &Self| format!("{} {}", field.name, field.sql_type());
                format!(
                    "STRUCT<{}>",
                    self.fields.iter().map(member).collect::<Vec<_>>().join(", ")
                )
            }
            _ if parameters.is_empty() => name.clone(),
            _ => format!("{name}({})", parameters.join(", ")),
        };
        if self.is_repeated() {
            format!("ARRAY<{element}>")
        } else {
            element
        }
    }

    fn field_type(&self) -> FieldType {
        let element = match self.kind {
            Kind::Boolean => FieldType::Boolean,
            Kind::Integer => FieldType::Integer,
            Kind::Float | Kind::Numeric | Kind::BigNumeric => FieldType::Number,
            Kind::String | Kind::Geography | Kind::Range | Kind::Printed => FieldType::String,
            Kind::Bytes => FieldType::Binary,
            Kind::Date => FieldType::Date,
            Kind::Time => FieldType::Time,
            Kind::DateTime => FieldType::Timestamp,
            Kind::Timestamp => FieldType::TimestampWithZone,
            Kind::Json => FieldType::Json,
            Kind::Record => FieldType::Object(
                self.fields
                    .iter()
                    .map(|field| (field.name.clone(), field.field_type()))
                    .collect(),
            ),
        };
        if self.is_repeated() {
            FieldType::Array(Box::new(element))
        } else {
            element
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_column_keeps_its_size_and_its_sql_type() {
        let decimal = |precision, scale| {
            Some(ColumnSize::Decimal {
                precision: Some(precision),
                scale: Some(scale),
            })
        };
        let int64 = Some(ColumnSize::Integer {
            bits: 64,
            is_unsigned: false,
        });
        for (mut field, size, sql) in [
            (
                json!({"type": "INTEGER", "mode": "REPEATED"}),
                int64,
                "ARRAY<INT64>",
            ),
            (json!({"type": "NUMERIC"}), decimal(38, 9), "NUMERIC"),
            (
                json!({"type": "NUMERIC", "precision": "10"}),
                decimal(10, 0),
                "NUMERIC(10)",
            ),
            (
                json!({"type": "BIGNUMERIC", "precision": "50", "scale": "20"}),
                decimal(50, 20),
                "BIGNUMERIC(50, 20)",
            ),
            (
                json!({"type": "STRING", "maxLength": "8"}),
                Some(ColumnSize::Length(8)),
                "STRING(8)",
            ),
            (
                json!({"type": "TIMESTAMP"}),
                Some(ColumnSize::SecondDigits(6)),
                "TIMESTAMP",
            ),
            (json!({"type": "INTERVAL"}), None, "INTERVAL"),
            (
                json!({"type": "RANGE", "rangeElementType": {"type": "DATETIME"}}),
                None,
                "RANGE<DATETIME>",
            ),
            (
                json!({"type": "RECORD", "fields": [{"name": "a", "type": "FLOAT"}]}),
                None,
                "STRUCT<a FLOAT64>",
            ),
        ] {
            field["name"] = json!("c");
            let column = Field::deserialize(field).unwrap().column_type();
            assert_eq!((column.size, column.source_type.as_deref()), (size, Some(sql)));
        }
    }

    #[test]
    fn the_serialized_form_that_state_hashes_has_no_parameters() {
        let field = Field::deserialize(json!({"name": "c", "type": "STRING", "maxLength": "8"})).unwrap();
        assert_eq!(
            json!(field).to_string(),
            r#"{"name":"c","type":"STRING","mode":null,"fields":[],"rangeElementType":null,"collation":null}"#
        );
    }
}
