//! Describes a stream's `query` as if it were a view.
//!
//! The text is the user's, so it is run only after the server has prepared it, which takes a single statement,
//! both alone and in parentheses. Every session is read-only.

use mysql_common::constants::{ColumnFlags, ColumnType as Wire};
use mysql_common::packets::Column as Description;
use tidemark_protocol::Result;
use tidemark_table::{PrivateColumns, QueryStream};

use crate::database::Database;
use crate::table::{ColumnFacts, Table};

/// The character set of a value that is not text.
const BINARY: u16 = 63;
const MAX_PRECISION: u32 = 65;
const MAX_SECOND_DIGITS: u8 = 6;

pub(crate) async fn describe(
    database: &Database,
    query: &QueryStream,
    has_booleans: bool,
    private: &PrivateColumns,
) -> Result<Table> {
    let statements = [query.sql.clone(), format!("SELECT * FROM {}", query.subquery())];
    let described = database.describe_last(&statements).await;
    let described = described.map_err(QueryStream::explain)?;
    let columns = described.iter().map(facts).collect();
    Ok(Table::of_query(query, columns, has_booleans, private))
}

/// Words a column's description as `information_schema` would.
fn facts(column: &Description) -> ColumnFacts {
    let is_unsigned = column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let is_text = column.character_set() != BINARY;
    let is_label = column
        .flags()
        .intersects(ColumnFlags::ENUM_FLAG | ColumnFlags::SET_FLAG);
    let (length, decimals) = (column.column_length(), column.decimals());
    let sign = if is_unsigned { " unsigned" } else { "" };
    let second_digits = format!("({})", decimals.min(MAX_SECOND_DIGITS));
    let (kind, details) = match column.column_type() {
        Wire::MYSQL_TYPE_TINY if length == 1 && !is_unsigned => ("tinyint", "(1)".to_owned()),
        Wire::MYSQL_TYPE_TINY => ("tinyint", sign.to_owned()),
        Wire::MYSQL_TYPE_SHORT => ("smallint", sign.to_owned()),
        Wire::MYSQL_TYPE_INT24 => ("mediumint", sign.to_owned()),
        Wire::MYSQL_TYPE_LONG => ("int", sign.to_owned()),
        Wire::MYSQL_TYPE_LONGLONG => ("bigint", sign.to_owned()),
        Wire::MYSQL_TYPE_YEAR => ("year", String::new()),
        Wire::MYSQL_TYPE_DECIMAL | Wire::MYSQL_TYPE_NEWDECIMAL => {
            // The length counts the sign and the point.
            let digits = length.saturating_sub(u32::from(!is_unsigned) + u32::from(decimals > 0));
            (
                "decimal",
                format!("({},{decimals})", digits.clamp(1, MAX_PRECISION)),
            )
        }
        Wire::MYSQL_TYPE_FLOAT => ("float", String::new()),
        Wire::MYSQL_TYPE_DOUBLE => ("double", String::new()),
        Wire::MYSQL_TYPE_BIT => ("bit", format!("({length})")),
        Wire::MYSQL_TYPE_DATE | Wire::MYSQL_TYPE_NEWDATE => ("date", String::new()),
        Wire::MYSQL_TYPE_DATETIME => ("datetime", second_digits),
        Wire::MYSQL_TYPE_TIMESTAMP => ("timestamp", second_digits),
        Wire::MYSQL_TYPE_TIME => ("time", second_digits),
        Wire::MYSQL_TYPE_JSON => ("json", String::new()),
        Wire::MYSQL_TYPE_STRING | Wire::MYSQL_TYPE_VAR_STRING if is_text && !is_label => {
            ("varchar", String::new())
        }
        _ if is_text => ("text", String::new()),
        _ => ("blob", String::new()),
    };
    ColumnFacts {
        name: column.name_str().into_owned(),
        kind: kind.to_owned(),
        declared: format!("{kind}{details}"),
        // The server converts all text to the session's character set.
        charset: matches!(kind, "varchar" | "text").then(|| "utf8mb4".to_owned()),
        is_nullable: true,
        is_readable: true,
        ..ColumnFacts::default()
    }
}
