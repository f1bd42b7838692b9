//! Builds a table's basis: the catalog facts that the rows already delivered depend on.
//!
//! DDL can change or add rows in ways that no cursor sees. So a part of a table that is new, or has new
//! files, is assumed to hold unsent rows unless [`contents`] proves otherwise.

mod contents;
mod query;

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;
use tidemark_protocol::Result;
use tidemark_table::basis::{self, Basis, ColumnBasis, Part, PartContents};

use self::contents::{part_contents, was_written_before};
pub(crate) use self::query::Subject;
use self::query::definitions_query;
use crate::database::Database;
use crate::query::Query;
use crate::storage::Storage;
use crate::table::{Table, TableKind};
use crate::types::Oid;

/// Transaction ids are 32 bits and wrap around, so they compare correctly only within 2^31. This leaves a
/// margin.
pub(crate) const MAX_XID_DISTANCE: u64 = 1 << 30;

/// The catalog facts that a basis needs and [`Table`] lacks. The field names are the query's JSON keys.
#[derive(Clone, Default, Deserialize)]
pub(crate) struct TableDefinition {
    /// A view's query and the columns that it reads, a foreign table's options, and the row policies.
    text: String,
    /// The table's own files and those of its partitions, or those of the tables that a view reads.
    parts: Vec<StoredPart>,
    /// By the column's number.
    columns: BTreeMap<i16, ColumnDefinition>,
    /// How many columns the table has had, including dropped ones.
    pub(crate) columns_ever: i16,
    /// The snapshot that the definition was read in, as `pg_snapshot` prints it.
    snapshot: String,
}

#[derive(Clone, Deserialize)]
struct StoredPart {
    oid: Oid,
    file: Oid,
    /// The id of the part's TOAST table, or 0.
    toast: Oid,
    /// The ids of the transactions that attached the part and its ancestors.
    attached: String,
    /// Whether the part was created as a partition or chunk, so that the parent's stream has seen all its
    /// rows.
    is_born_attached: bool,
    storage: Storage,
    /// The table that the part inherits from, or 0.
    parent: Oid,
}

#[derive(Clone, Deserialize)]
struct ColumnDefinition {
    /// The transaction that last altered the column.
    version: String,
    /// The id of a generated column's expression, and the attributes of any composite types in the column's
    /// type.
    computation: String,
    labels: Vec<String>,
}

impl TableDefinition {
    /// Describes some tables in one query.
    pub(crate) async fn load(database: &Database, tables: &[&Table]) -> Result<HashMap<Oid, Self>> {
        let subjects: Vec<_> = tables.iter().map(|table| Subject::of(table)).collect();
        Self::load_subjects(database, &subjects).await
    }

    /// Describes one table, in a query that other streams share.
    pub(crate) async fn look_up(database: &Database, table: &Table) -> Result<Option<Self>> {
        let load = |subjects: Vec<Subject>| async move {
            let definitions = Self::load_subjects(database, &subjects).await?;
            Ok(subjects
                .iter()
                .map(|subject| definitions.get(&subject.oid).cloned())
                .collect())
        };
        database.definitions.look_up(Subject::of(table), load).await
    }

    async fn load_subjects(database: &Database, tables: &[Subject]) -> Result<HashMap<Oid, Self>> {
        let mut definitions = HashMap::new();
        let sql = definitions_query(tables, &database.facts.platform);
        for row in database.query(&sql).await? {
            definitions.insert(row.parse(0)?, row.json(1)?);
        }
        Ok(definitions)
    }

    /// The definition of a query's result, which has no parts of its own.
    pub(crate) fn of_query(query: &Query) -> Self {
        Self {
            text: format!("{}\n{}", query.stream.sql, query.relation_versions),
            ..Self::default()
        }
    }

    /// The enum labels in a column's type.
    pub(crate) fn labels(&self, column: i16) -> Vec<String> {
        self.columns
            .get(&column)
            .map(|column| column.labels.clone())
            .unwrap_or_default()
    }

    /// The basis of the selected columns. The parts' contents are unknown until [`examine`](Self::examine)
    /// runs.
    pub(crate) fn basis(&self, table: &Table, selected: &[usize], key: Vec<String>) -> Basis {
        let column = |index: &usize| {
            let column = &table.columns[*index];
            let mut described = ColumnBasis {
                name: column.name.clone(),
                kind: column.data_type.family.clone(),
                width: column.data_type.width,
                ..ColumnBasis::default()
            };
            if let Some(definition) = self.columns.get(&column.number) {
                described.labels = basis::labels(&definition.labels);
                described.identity = column.number.to_string();
                if !definition.computation.is_empty() {
                    described.identity += &format!("/{}", basis::hash(&definition.computation));
                }
                if table.kind != TableKind::Derived {
                    described.version.clone_from(&definition.version);
                }
            }
            described
        };
        let mut basis = Basis::new(&table.to_common(), key, selected.iter().map(column).collect());
        // A view that is recreated with the same query shows the same rows, so its id is left out.
        let oid = if table.kind == TableKind::Derived {
            0
        } else {
            table.oid
        };
        basis.table = if self.text.is_empty() {
            oid.to_string()
        } else {
            format!("{oid}/{}", basis::hash(&self.text))
        };
        let part = |part: &StoredPart| Part {
            id: part.oid.to_string(),
            files: format!("{}/{}", part.file, part.toast),
            membership: part.attached.clone(),
            contents: PartContents::Unknown,
        };
        basis.parts = self.parts.iter().map(part).collect();
        basis.server_position.clone_from(&self.snapshot);
        basis
    }

    /// Sets the contents of each part in `basis` that is new, or has new files, since `saved`.
    pub(crate) async fn examine(
        &self,
        database: &Database,
        table: &Table,
        basis: &mut Basis,
        saved: &Basis,
    ) -> Result<()> {
        // Removing a numeric's scale leaves the stored values as they are, so it is no change of type.
        for column in basis.columns.iter_mut().filter(|column| column.kind == "numeric") {
            let is_scaled =
                |before: &&ColumnBasis| before.name == column.name && before.kind.starts_with("numeric(");
            if let Some(before) = saved.columns.iter().find(is_scaled) {
                column.kind.clone_from(&before.kind);
            }
        }
        if basis.table != saved.table {
            return Ok(());
        }
        let saved_files: HashMap<_, _> = saved.parts.iter().map(|part| (&part.id, &part.files)).collect();
        let is_old = was_written_before(&saved.server_position, &self.snapshot, database.facts.is_standby);
        let has_new_files = |part: &Part| {
            saved_files
                .get(&part.id)
                .is_some_and(|files| **files != part.files)
        };
        let rewritten: HashSet<_> = basis
            .parts
            .iter()
            .zip(&self.parts)
            .filter(|(part, _)| has_new_files(part))
            .map(|(_, stored)| stored.oid)
            .collect();
        for (part, stored) in basis.parts.iter_mut().zip(&self.parts) {
            // Compression replaces a chunk's files, but not its hypertable's. TRUNCATE and ALTER TABLE
            // replace the hypertable's files too, and TRUNCATE also drops the chunks.
            let is_in_rewritten_hypertable =
                stored.storage.is_hypertable() && rewritten.contains(&stored.parent);
            let is_compressible_chunk = stored.storage == Storage::CompressedHypertable && stored.parent != 0;
            // A table's first file has the table's own id.
            let was_never_reloaded = stored.file == stored.oid || is_compressible_chunk;
            part.contents = match saved_files.get(&part.id) {
                Some(files) if **files == part.files => continue,
                Some(_) if is_compressible_chunk && is_in_rewritten_hypertable => PartContents::Copied,
                Some(_) if is_compressible_chunk => PartContents::Unchanged,
                Some(_) => part_contents(database, table, stored, is_old.as_deref()).await?,
                None if stored.is_born_attached && was_never_reloaded && !is_in_rewritten_hypertable => {
                    PartContents::Unchanged
                }
                None => part_contents(database, table, stored, None).await?,
            };
        }
        Ok(())
    }
}

/// Whether a part has kept its TOAST table. `TRUNCATE` keeps it, and a rewrite by `ALTER TABLE` replaces it.
pub(crate) fn has_same_toast_table(before: &Part, now: &Part) -> bool {
    let toast = |part: &Part| {
        part.files
            .split_once('/')
            .and_then(|(_, toast)| toast.parse::<Oid>().ok())
    };
    toast(now).is_some_and(|oid| oid != 0) && toast(before) == toast(now)
}
