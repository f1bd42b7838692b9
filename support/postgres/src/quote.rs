//! Quotes names and values for SQL. Bind parameters are no option: COPY takes none, and poolers break them.

use tidemark_protocol::StreamId;

/// A quoted identifier.
pub fn name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A quoted table name, with its schema if it has one.
pub fn relation(id: &StreamId) -> String {
    match &id.namespace {
        Some(schema) => format!("{}.{}", name(schema), name(&id.name)),
        None => name(&id.name),
    }
}

/// A string literal. The `E'…'` form means the same whatever `standard_conforming_strings` says.
pub fn text(text: &str) -> String {
    format!(
        "E'{}'",
        text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\0")
    )
}

/// An `oid[]` literal.
pub fn oids(oids: impl Iterator<Item = u32>) -> String {
    let oids: Vec<_> = oids.map(|oid| oid.to_string()).collect();
    format!("'{{{}}}'::oid[]", oids.join(","))
}

/// String literals, joined by commas.
pub fn texts(texts: &[String]) -> String {
    texts.iter().map(|item| text(item)).collect::<Vec<_>>().join(", ")
}
