//! The names of tables and columns in the warehouse. Each is quoted wherever it is used, so its case stays.

use tidemark_postgres::quote;
use tidemark_protocol::StreamId;
use xxhash_rust::xxh3::xxh3_64;

/// The server would silently cut a longer name.
const MAX_BYTES: usize = 63;
const HASH_BYTES: usize = "_0123456789abcdef".len();

const SYSTEM_COLUMNS: [&str; 6] = ["ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct TableName {
    pub(super) schema: String,
    pub(super) name: String,
}

impl TableName {
    pub(super) fn of(stream: &StreamId, schema: Option<&str>) -> Self {
        Self {
            schema: identifier(schema.or(stream.namespace.as_deref()).unwrap_or("public")),
            name: identifier(&stream.name),
        }
    }

    /// The table in which an overwrite gathers its rows.
    pub(super) fn staging(&self) -> Self {
        Self {
            schema: self.schema.clone(),
            name: format!("_tidemark_new_{:016x}", xxh3_64(self.name.as_bytes())),
        }
    }

    pub(super) fn quoted(&self) -> String {
        format!("{}.{}", quote::name(&self.schema), quote::name(&self.name))
    }
}

pub(super) fn column_name(name: &str) -> String {
    if SYSTEM_COLUMNS.contains(&name) {
        with_hash(name)
    } else {
        identifier(name)
    }
}

fn identifier(name: &str) -> String {
    if name.is_empty() || name.len() > MAX_BYTES || name.contains('\0') {
        with_hash(name)
    } else {
        name.to_owned()
    }
}

fn with_hash(name: &str) -> String {
    let start = &name[..name.floor_char_boundary(MAX_BYTES - HASH_BYTES)];
    format!("{}_{:016x}", start.replace('\0', "_"), xxh3_64(name.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_the_server_cannot_take_get_a_hash_that_never_changes() {
        let long = "é".repeat(40);
        let names = [format!("{long}a"), format!("{long}b")].map(|name| column_name(&name));
        assert!(names[0] != names[1] && names[0].len() <= MAX_BYTES);
        assert_eq!(column_name(""), "_2d06800538d394c2");
        assert!(column_name("xmin").starts_with("xmin_"));
        assert_eq!(column_name("Xmin"), "Xmin");
    }
}
