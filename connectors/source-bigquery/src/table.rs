//! A table as the REST API describes it. The client crate's own model lacks RANGE and keys.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tidemark_protocol::{ColumnSize, ColumnType, FieldType, StreamId};
use tidemark_table::{Column, CursorKind};

use crate::quote;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TableId {
    pub(crate) project_id: String,
    pub(crate) dataset_id: String,
    pub(crate) table_id: String,
}

impl TableId {
    /// Its place below its project.
    pub(crate) fn path(&self) -> [&str; 4] {
        ["datasets", &self.dataset_id, "tables", &self.table_id]
    }

    pub(crate) fn stream(&self) -> StreamId {
        StreamId {
            name: self.table_id.clone(),
            namespace: Some(self.dataset_id.clone()),
        }
    }

    pub(crate) fn quoted(&self) -> String {
        quote::name(&format!(
            "{}.{}.{}",
            self.project_id, self.dataset_id, self.table_id
        ))
    }
}

/// The API sends 64-bit numbers as text.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Table {
    #[serde(rename = "tableReference")]
    pub(crate) id: TableId,
    #[serde(default, rename = "type")]
    kind: String,
    #[serde(default)]
    schema: Schema,
    pub(crate) location: Option<String>,
    pub(crate) creation_time: Option<String>,
    pub(crate) last_modified_time: Option<String>,
    pub(crate) num_rows: Option<String>,
    pub(crate) num_bytes: Option<String>,
    pub(crate) time_partitioning: Option<TimePartitioning>,
    pub(crate) range_partitioning: Option<RangePartitioning>,
    #[serde(default)]
    pub(crate) require_partition_filter: bool,
    streaming_buffer: Option<IgnoredAny>,
    max_staleness: Option<IgnoredAny>,
    biglake_configuration: Option<IgnoredAny>,
    #[serde(default)]
    pub(crate) view: serde_json::Value,
    #[serde(default)]
    table_constraints: serde_json::Value,
}

#[derive(Default, Deserialize)]
pub(crate) struct Schema {
    #[serde(default)]
    pub(crate) fields: Vec<Field>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TimePartitioning {
    /// None means the time of ingestion.
    pub(crate) field: Option<String>,
    #[serde(default)]
    pub(crate) require_partition_filter: bool,
}

#[derive(Deserialize)]
pub(crate) struct RangePartitioning {
    pub(crate) field: String,
    pub(crate) range: Buckets,
}

#[derive(Deserialize)]
pub(crate) struct Buckets {
    pub(crate) interval: String,
}

/// A column, or a member of a STRUCT. State holds a hash of what is serialized here.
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
    declared: Declared,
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
    declared: Declared,
}

/// A type's name and parameters.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Declared {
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
    /// INTERVAL, and any type newer than this list. Only the REST API prints these.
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

    pub(crate) fn fits_avro(&self) -> bool {
        self.kind != Kind::Printed && self.fields.iter().all(Self::fits_avro)
    }

    /// Whether the values of both are laid out alike.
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

    pub(crate) fn cursor(&self) -> Option<CursorKind> {
        Some(match self.kind {
            _ if self.is_repeated() => return None,
            Kind::Date => CursorKind::Date,
            Kind::DateTime => CursorKind::LocalTime,
            Kind::Timestamp => CursorKind::Instant,
            Kind::Integer => CursorKind::Integer,
            Kind::Numeric | Kind::BigNumeric => CursorKind::Decimal,
            // The server would order it otherwise than the bookmark does.
            Kind::String
                if self
                    .collation
                    .as_deref()
                    .is_some_and(|name| name.ends_with(":ci")) =>
            {
                return None;
            }
            Kind::String => CursorKind::Text,
            _ => return None,
        })
    }

    fn column_type(&self) -> ColumnType {
        ColumnType {
            field: self.field_type(),
            size: self.size(),
            source_type: Some(self.sql_type()),
        }
    }

    fn size(&self) -> Option<ColumnSize> {
        let Declared {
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
            // It holds every number of 76 digits, and some of 77.
            Kind::BigNumeric => decimal(77, 38),
            Kind::String | Kind::Bytes => ColumnSize::Length(number(max_length)?),
            Kind::Time | Kind::DateTime | Kind::Timestamp => ColumnSize::SecondDigits(6),
            _ => return None,
        })
    }

    /// The type as GoogleSQL writes it. The API has older names for some types.
    fn sql_type(&self) -> String {
        let Declared {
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
        let single = match self.kind {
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
            format!("ARRAY<{single}>")
        } else {
            single
        }
    }

    fn field_type(&self) -> FieldType {
        let single = match self.kind {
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
            FieldType::Array(Box::new(single))
        } else {
            single
        }
    }
}

impl Table {
    pub(crate) fn fields(&self) -> &[Field] {
        &self.schema.fields
    }

    /// BigQuery's column names have no case.
    pub(crate) fn place(&self, name: &str) -> Option<usize> {
        self.fields()
            .iter()
            .position(|field| field.name.eq_ignore_ascii_case(name))
    }

    /// Whether BigQuery stores its rows, so that a read session can serve them.
    pub(crate) fn is_stored(&self) -> bool {
        matches!(self.kind.as_str(), "TABLE" | "SNAPSHOT")
    }

    /// Whether every write to it moves its modified time.
    pub(crate) fn shows_writes(&self) -> bool {
        self.is_stored()
            && self.streaming_buffer.is_none()
            && self.max_staleness.is_none()
            && self.biglake_configuration.is_none()
    }

    /// The table in the form that all sources share.
    pub(crate) fn to_common(&self) -> tidemark_table::Table {
        let column = |field: &Field| Column {
            name: field.name.clone(),
            ordering: format!("{:?}", field.kind),
            column_type: field.column_type(),
            cursor: field.cursor(),
            is_nullable: field.mode.as_deref() != Some("REQUIRED"),
            may_be_nulled: field.kind == Kind::Float,
            is_readable: true,
        };
        let key = self.table_constraints["primaryKey"]["columns"]
            .as_array()
            .into_iter()
            .flatten();
        tidemark_table::Table {
            id: self.id.stream(),
            is_derived: !self.is_stored(),
            columns: self.fields().iter().map(column).collect(),
            primary_key: key
                .map(|name| self.place(name.as_str()?))
                .collect::<Option<_>>()
                .unwrap_or_default(),
            paging_key: Vec::new(),
            has_unstable_paging_key: false,
        }
    }
}

pub(crate) fn number(text: &Option<String>) -> Option<u64> {
    text.as_ref()?.parse().ok()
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
