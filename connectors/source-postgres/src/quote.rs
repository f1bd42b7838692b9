//! Puts names and values into SQL. COPY takes no parameters, and poolers break prepared statements.

use tidemark_protocol::StreamId;

pub(crate) fn name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(crate) fn relation(id: &StreamId) -> String {
    match &id.namespace {
        Some(schema) => format!("{}.{}", name(schema), name(&id.name)),
        None => name(&id.name),
    }
}

/// An escape string means the same whatever `standard_conforming_strings` says.
pub(crate) fn text(text: &str) -> String {
    format!(
        "E'{}'",
        text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\0")
    )
}

pub(crate) fn texts(texts: &[String]) -> String {
    texts.iter().map(|item| text(item)).collect::<Vec<_>>().join(", ")
}
