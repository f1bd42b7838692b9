//! Picks each column's type in the warehouse, and says which types may be widened to which.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use tidemark_postgres::quote;
use tidemark_protocol::{ColumnSize, FieldType, Result};

use super::client::Client;
use super::names::column_name;
use super::spelling;
use crate::table::{Column, DataType, Digits, canonical_clock};

/// The longest `varchar` that Postgres has.
const MAX_VARCHAR: u64 = 10_485_760;
/// The most digits that a `numeric` can be declared with.
const MAX_PRECISION: u32 = 1000;

/// Looks up types by name. Types that name objects of the source's database, or that cannot be written, are left
/// out. The block catches the error for a name that is no type's, or whose schema the role may not use.
const FIND_TYPES: &str = "
    DO $$ DECLARE wanted text; found jsonb := '{}'; BEGIN
      FOR wanted IN SELECT json_array_elements_text(current_setting('tidemark.types')::json) LOOP BEGIN
        found := found || jsonb_build_object(wanted, to_regtype(wanted)::oid);
      EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR invalid_schema_name THEN NULL;
      END; END LOOP;
      PERFORM set_config('tidemark.types', found::text, true);
    END $$;
    SELECT json_build_object('declared', key, 'name', format_type(t.oid, NULL), 'schema', nspname)
    FROM json_each_text(current_setting('tidemark.types')::json)
    JOIN pg_type t ON t.oid = value::oid JOIN pg_namespace n ON n.oid = t.typnamespace
    LEFT JOIN pg_type item ON item.oid = t.typelem AND t.typcategory = 'A'
    WHERE t.typtype <> 'p' AND NOT (nspname = 'pg_catalog' AND coalesce(item.typname, t.typname)
      ~ '^(reg|aclitem|pg_(node_tree|ndistinct|dependencies|mcv_list|brin))' OR t.typname ~ '^(int2|oid)vector$')";

/// A column of a table in the warehouse.
#[derive(Clone)]
pub(super) struct SqlColumn {
    pub(super) name: String,
    /// As `format_type` prints it.
    pub(super) sql_type: String,
    /// The type in which COPY takes the values, if they must then be cast.
    pub(super) copied_as: Option<String>,
    /// The schema of a type that is not built in, which also holds its operators.
    pub(super) type_schema: Option<String>,
}

#[derive(Deserialize)]
struct KnownType {
    declared: String,
    /// The warehouse's name for the type, without its size.
    name: String,
    schema: String,
}

/// The types of a Postgres source that the warehouse also has.
#[derive(Default)]
pub(super) struct WarehouseTypes {
    known: HashMap<String, KnownType>,
    /// The decimals of `money` in the warehouse's locale.
    money_scale: i32,
}

impl WarehouseTypes {
    pub(super) fn load(client: &mut Client, declared: BTreeSet<String>) -> Result<Self> {
        let list = quote::text(&serde_json::json!(declared).to_string());
        let known: Vec<KnownType> = client.query(&format!(
            "SELECT WHERE set_config('tidemark.types', {list}, true) IS NULL; {FIND_TYPES}"
        ))?;
        let scale = client.query("SELECT scale(0::money::numeric); COMMIT")?;
        Ok(Self {
            known: known
                .into_iter()
                .map(|found| (found.declared.clone(), found))
                .collect(),
            money_scale: scale.first().copied().unwrap_or_default(),
        })
    }

    /// Picks a column's type, and adapts the way in which its values are decoded.
    pub(super) fn column(&self, column: &mut Column) -> SqlColumn {
        let known = column
            .declared
            .source_type
            .as_ref()
            .and_then(|declared| self.known.get(declared));
        let sql_type = match known {
            Some(known) => known.with_size(),
            None => nearest_type(column),
        };
        let declared = column.declared.source_type.as_deref().unwrap_or_default();
        let base = Shape::of(&sql_type).base;
        match base.rsplit('.').next().unwrap_or_default() {
            "money" => {
                let digits = DataType::Decimal(Some(Digits::new(19, self.money_scale)));
                column.data_type = column.data_type.with_item(digits);
            }
            "hstore" => column.respell = Some(spelling::hstore),
            "point" | "line" | "lseg" | "box" | "path" | "polygon" | "circle"
                if known.is_some_and(KnownType::is_built_in) =>
            {
                column.respell = Some(spelling::geometry);
            }
            "time with time zone" => column.respell = Some(canonical_clock),
            "interval" if sql_type != declared => column.respell = Some(canonical_clock),
            _ => {}
        }
        let wire_type = match &column.data_type {
            DataType::Decimal(_) => "numeric".to_owned(),
            DataType::List(_) => "text".to_owned(),
            other => other.to_string(),
        };
        let is_native = !sql_type.ends_with("[]")
            && match wire_type.as_str() {
                "text" => ["text", "character varying", "character"].contains(&base.as_str()),
                "json" => ["json", "jsonb"].contains(&base.as_str()),
                wire_type => base == wire_type,
            };
        SqlColumn {
            name: column_name(&column.name),
            sql_type,
            copied_as: (!is_native).then_some(wire_type),
            type_schema: known
                .filter(|known| !known.is_built_in())
                .map(|known| known.schema.clone()),
        }
    }
}

impl KnownType {
    fn is_built_in(&self) -> bool {
        self.schema == "pg_catalog"
    }

    fn with_size(&self) -> String {
        if self.is_built_in() {
            return self.declared.clone();
        }
        // The two databases may differ in whether the name needs its schema.
        let item = self.declared.trim_end_matches("[]");
        let size = item
            .rfind('(')
            .filter(|_| item.ends_with(')'))
            .map_or("", |start| &item[start..]);
        match self.name.strip_suffix("[]") {
            Some(name) => format!("{name}{size}[]"),
            None => format!("{}{size}", self.name),
        }
    }
}

/// The built-in type that is nearest to a column's, and holds all its values.
fn nearest_type(column: &Column) -> String {
    let field = match &column.declared.field {
        FieldType::Array(item) => item,
        field => field,
    };
    let is_varchar = column
        .declared
        .source_type
        .as_ref()
        .is_some_and(|declared| declared.contains("char"));
    let item = match (column.data_type.item(), field, column.declared.size) {
        (DataType::Json | DataType::JsonText, ..) => "jsonb".to_owned(),
        (_, FieldType::Duration, _) => "interval".to_owned(),
        (_, FieldType::TimeWithZone, _) => "time with time zone".to_owned(),
        (DataType::Text, _, Some(ColumnSize::Length(length @ 1..=MAX_VARCHAR))) if is_varchar => {
            format!("character varying({length})")
        }
        (DataType::Decimal(Some(digits)), ..) if digits.precision > MAX_PRECISION => "numeric".to_owned(),
        (other, ..) => other.to_string(),
    };
    match column.data_type {
        DataType::List(_) => format!("{item}[]"),
        _ => item,
    }
}

/// A type's name, apart from its size and its brackets.
struct Shape {
    base: String,
    size: Vec<i64>,
}

impl Shape {
    fn of(sql_type: &str) -> Self {
        let item = sql_type.trim_end_matches("[]");
        let parts = item
            .split_once('(')
            .and_then(|(before, rest)| Some((before, rest.split_once(')')?)));
        if let Some((before, (size, after))) = parts
            && let Ok(size) = size.split(',').map(str::parse).collect()
        {
            return Self {
                base: format!("{before}{after}"),
                size,
            };
        }
        Self {
            base: item.to_owned(),
            size: Vec::new(),
        }
    }

    fn data_type(&self) -> Option<DataType> {
        Some(match (self.base.as_str(), &self.size[..]) {
            ("smallint", _) => DataType::Integer { bits: 16 },
            ("integer", _) => DataType::Integer { bits: 32 },
            ("bigint", _) => DataType::Integer { bits: 64 },
            ("real", _) => DataType::Float { bits: 32 },
            ("double precision", _) => DataType::Float { bits: 64 },
            ("numeric", [precision, scale]) => {
                DataType::Decimal(Some(Digits::new(*precision as u32, *scale as i32)))
            }
            ("numeric", _) => DataType::Decimal(None),
            ("text" | "character varying", []) => DataType::Text,
            ("uuid", _) => DataType::Uuid,
            ("date", _) => DataType::Date,
            ("timestamp without time zone", _) => DataType::Timestamp,
            _ => return None,
        })
    }
}

/// Whether a cast from `narrow` to `wide` keeps every value.
pub(super) fn holds(wide: &str, narrow: &str) -> bool {
    if wide.ends_with("[]") != narrow.ends_with("[]") {
        return false;
    }
    let (wide, narrow) = (Shape::of(wide), Shape::of(narrow));
    if wide.base == narrow.base && wide.base != "numeric" {
        let is_a_limit =
            wide.base.starts_with("time") || wide.base.ends_with("varying") || wide.base == "character";
        return match (&wide.size[..], &narrow.size[..]) {
            ([], _) => is_a_limit,
            ([wide], [narrow]) => is_a_limit && wide >= narrow,
            _ => false,
        };
    }
    match (wide.data_type(), narrow.data_type()) {
        (Some(wide), Some(narrow)) => wide.holds(&narrow),
        (Some(DataType::Text), None) => {
            ["character varying", "json", "jsonb"].contains(&narrow.base.as_str())
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_widened_only_if_no_value_is_lost() {
        for (narrow, wide) in [
            ("integer", "bigint"),
            ("bigint", "numeric(19,0)"),
            ("smallint[]", "numeric[]"),
            ("integer", "double precision"),
            ("integer", "text"),
            ("numeric(5,2)", "numeric(7,4)"),
            ("numeric(5,2)", "numeric"),
            ("character varying(5)", "character varying(6)"),
            ("character varying(5)", "text"),
            ("date", "timestamp(0) without time zone"),
            ("timestamp(3) with time zone", "timestamp with time zone"),
        ] {
            assert!(holds(wide, narrow), "{narrow} to {wide}");
            assert!(!holds(narrow, wide), "{wide} to {narrow}");
        }
        for (one, other) in [
            ("bigint", "double precision"),
            ("bigint", "numeric(20,2)"),
            ("numeric(5,2)", "numeric(5,3)"),
            ("integer", "bigint[]"),
            ("bit(2)", "bit(3)"),
            ("timestamp without time zone", "timestamp with time zone"),
        ] {
            assert!(!holds(one, other) && !holds(other, one), "{one} and {other}");
        }
    }
}
