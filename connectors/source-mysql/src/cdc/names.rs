//! Finds the followed tables by the names that the binlog has for them.

use std::collections::HashMap;

use tidemark_protocol::StreamId;

use super::decode::statement::TableName;

/// A table's index here is its index among the followed tables.
pub(super) struct FollowedNames {
    tables: Vec<TableName>,
    schemas: HashMap<String, HashMap<String, usize>>,
    ignores_case: bool,
}

impl FollowedNames {
    pub(super) fn new<'a>(ids: impl Iterator<Item = &'a StreamId>, ignores_case: bool) -> Self {
        let mut names = Self {
            tables: Vec::new(),
            schemas: HashMap::new(),
            ignores_case,
        };
        for (index, id) in ids.enumerate() {
            let name = names.fold_name(TableName {
                schema: id.namespace.clone().unwrap_or_default(),
                table: id.name.clone(),
            });
            names
                .schemas
                .entry(name.schema.clone())
                .or_default()
                .insert(name.table.clone(), index);
            names.tables.push(name);
        }
        names
    }

    pub(super) fn len(&self) -> usize {
        self.tables.len()
    }

    pub(super) fn of(&self, index: usize) -> &TableName {
        &self.tables[index]
    }

    pub(super) fn find(&self, name: &TableName) -> Option<usize> {
        self.find_logged(name.schema.as_bytes(), name.table.as_bytes())
    }

    pub(super) fn find_logged(&self, schema: &[u8], table: &[u8]) -> Option<usize> {
        self.schemas
            .get(&self.fold(schema))?
            .get(&self.fold(table))
            .copied()
    }

    /// The followed tables of a schema.
    pub(super) fn in_schema(&self, schema: &[u8]) -> impl Iterator<Item = usize> + use<'_> {
        self.schemas
            .get(&self.fold(schema))
            .into_iter()
            .flat_map(|tables| tables.values().copied())
    }

    /// A name in the form that the server compares: in lower case, if the server ignores case.
    pub(super) fn fold_name(&self, name: TableName) -> TableName {
        TableName {
            schema: self.fold(name.schema.as_bytes()),
            table: self.fold(name.table.as_bytes()),
        }
    }

    fn fold(&self, name: &[u8]) -> String {
        let name = String::from_utf8_lossy(name);
        if self.ignores_case {
            name.to_lowercase()
        } else {
            name.into_owned()
        }
    }
}
