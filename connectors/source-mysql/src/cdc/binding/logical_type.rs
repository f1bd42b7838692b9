//! Decides how to interpret a column's stored bytes, from what the binlog and the catalog say about the
//! column.

use tidemark_protocol::Result;

use crate::cdc::charsets::Charsets;
use crate::cdc::decode::table_map::{LoggedColumn, StorageType};
use crate::cdc::decode::value::LogicalType;
use crate::cdc::layout::DeclaredColumn;
use crate::database::Database;
use crate::encode::Codec;
use crate::table::Table;

/// `column` is the column's index in the catalog. `logged` and `declared` describe it at the time of the
/// change.
pub(super) async fn resolve(
    database: &Database,
    charsets: &mut Charsets,
    table: &Table,
    column: usize,
    logged: &LoggedColumn<'_>,
    declared: Option<&DeclaredColumn>,
) -> Result<LogicalType> {
    let charset = match (declared, logged.collation) {
        (Some(declared), _) if declared.own_charset().is_some() => declared.charset.clone(),
        (_, Some(id)) => Some(charsets.of_collation(database, id).await?),
        (_, None) => None,
    };
    let charset = match charset.filter(|name| name != "binary") {
        Some(name) => Some(charsets.load(database, &name).await?),
        None => None,
    };
    let is_unsigned = declared.map_or(logged.is_unsigned, DeclaredColumn::is_unsigned);
    let current = &table.declared[column];
    Ok(match (logged.stored, charset, current.kind()) {
        (StorageType::Integer { bytes: 1 }, ..) if table.codecs[column] == Codec::NonZero => {
            LogicalType::Boolean
        }
        (StorageType::Integer { .. }, ..) if is_unsigned => LogicalType::Unsigned,
        (StorageType::Enum { .. } | StorageType::Set { .. }, charset, _) => {
            let text = |label: &&[u8]| match &charset {
                Some(charset) => charset.decode(label).into_owned(),
                None => label.to_vec(),
            };
            let labels = match declared {
                Some(declared) => declared.labels(),
                None => logged.labels.iter().map(text).collect(),
            };
            let codec = if charset.is_some() {
                Codec::Text
            } else {
                Codec::Base64
            };
            LogicalType::Labels(labels, codec)
        }
        (StorageType::Double, ..) => match current.sizes()[..] {
            [_, decimals] => LogicalType::Rounded(decimals as usize),
            _ => LogicalType::Plain,
        },
        (_, Some(charset), _) => LogicalType::Text(charset),
        (StorageType::Padded { length: 16 }, None, "uuid") => LogicalType::Uuid,
        (StorageType::Padded { length: 4 | 16 }, None, "inet4" | "inet6") => LogicalType::Address,
        _ => LogicalType::Plain,
    })
}
