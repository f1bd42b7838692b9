//! Quotes names and values for SQL. Bind parameters are no option: COPY takes none, and poolers break them.

use tidemark_protocol::StreamId;

use crate::types::Oid;

pub(crate) fn name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(crate) fn relation(id: &StreamId) -> String {
    match &id.namespace {
        Some(schema) => format!("{}.{}", name(schema), name(&id.name)),
        None => name(&id.name),
    }
}

/// A string literal. The `E'…'` form means the same whatever `standard_conforming_strings` says.
pub(crate) fn text(text: &str) -> String {
    format!(
        "E'{}'",
        text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\0")
    )
}

/// An `oid[]` literal.
pub(crate) fn oids(oids: impl Iterator<Item = Oid>) -> String {
    let oids: Vec<_> = oids.map(|oid| oid.to_string()).collect();
    format!("'{{{}}}'::oid[]", oids.join(","))
}

pub(crate) fn texts(texts: &[String]) -> String {
    texts.iter().map(|item| text(item)).collect::<Vec<_>>().join(", ")
}
