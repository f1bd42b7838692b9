//! Quotes names and values for SQL. Every connection sets the `sql_mode` that this quoting assumes.

use tidemark_protocol::StreamId;

pub(crate) fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(crate) fn relation(id: &StreamId) -> String {
    id.namespace
        .iter()
        .chain([&id.name])
        .map(|part| name(part))
        .collect::<Vec<_>>()
        .join(".")
}

pub(crate) fn text(text: &str) -> String {
    format!(
        "'{}'",
        text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\0")
    )
}

/// Leaves a plain number unquoted, because in quotes it would be compared as a float. Other text is quoted.
pub(crate) fn number(number: &str) -> String {
    let digits = number.strip_prefix('-').unwrap_or(number).replacen('.', "", 1);
    if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        number.to_owned()
    } else {
        text(number)
    }
}

/// The condition that picks one table's rows from a view of `information_schema`.
pub(crate) fn is_table(id: &StreamId) -> String {
    let schema = id.namespace.as_deref().unwrap_or_default();
    format!(
        "TABLE_SCHEMA = {} AND TABLE_NAME = {}",
        text(schema),
        text(&id.name)
    )
}
