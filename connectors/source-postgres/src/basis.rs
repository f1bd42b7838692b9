//! Describes what a stream's delivered rows depend on, from the system catalogs.
//!
//! A part with new files or a new part counts as holding any rows, unless something proves otherwise. The proofs
//! rest on `xmin`: `VACUUM FULL` and `CLUSTER` keep it, and all that can change values gives each row a new one. Outside
//! the heap there is no such proof, and no file shows that a part is empty.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;
use tidemark_protocol::{Error, Result};
use tidemark_table::basis::{self, Basis, ColumnBasis, Part, PartContents};

use crate::database::Database;
use crate::platform::Platform;
use crate::quote;
use crate::storage::Storage;
use crate::table::{Kind, POLICY_APPLIES_TO_ROLE, Table};
use crate::types::Oid;

/// Transaction ids compare correctly only within half of their 32-bit circle.
pub(crate) const LONGEST_XID_DISTANCE: u64 = 1 << 30;

/// Object ids below this one belong to the server's own types.
const FIRST_USER_OID: Oid = 16_384;

/// The condition on `c`, a `pg_class`, and `n`, its `pg_namespace`, for a table that shows the role all its rows.
const IS_READABLE: &str = "has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') \
                           AND NOT row_security_active(c.oid)";

/// What the catalogs say of a table, beyond its [`Table`].
#[derive(Clone, Default, Deserialize)]
pub(crate) struct Definition {
    /// A view's query and the columns that it reads, a foreign table's options, and the row policies.
    text: String,
    /// The table's own files and those of its partitions, or those of the tables that a view reads.
    parts: Vec<StoredPart>,
    /// By the column's number.
    columns: BTreeMap<i16, ColumnDefinition>,
    /// How many columns it has had, with the dropped ones.
    pub(crate) columns_ever: i16,
    /// As `pg_snapshot` prints it.
    snapshot: String,
}

#[derive(Clone, Deserialize)]
struct StoredPart {
    oid: Oid,
    file: Oid,
    /// Its TOAST table, or 0.
    toast: Oid,
    /// The transactions that attached it, and the tables above it.
    attached: String,
    /// Whether it has been a partition or a chunk from the start, so that every row came through its parent's stream.
    is_born_attached: bool,
    storage: Storage,
    /// The table that it inherits from, or 0.
    parent: Oid,
}

#[derive(Clone, Deserialize)]
struct ColumnDefinition {
    /// The transaction that last altered it.
    version: String,
    /// The id of a generated column's expression, and the attributes of the composite types in it.
    computation: String,
    labels: Vec<String>,
}

impl Definition {
    /// Describes some tables in one query.
    pub(crate) async fn load(database: &Database, tables: &[&Table]) -> Result<HashMap<Oid, Self>> {
        let mut definitions = HashMap::new();
        for row in database
            .query(&definitions_query(tables, &database.facts.platform))
            .await?
        {
            definitions.insert(
                row.parse(0)?,
                serde_json::from_str(row.text(1)).map_err(Error::system)?,
            );
        }
        Ok(definitions)
    }

    /// The enum labels in a column's type.
    pub(crate) fn labels(&self, column: i16) -> Vec<String> {
        self.columns
            .get(&column)
            .map(|column| column.labels.clone())
            .unwrap_or_default()
    }

    /// The basis of some columns. Its parts have yet to be [examined](Self::examine).
    pub(crate) fn basis(&self, table: &Table, selected: &[usize], key: Vec<String>) -> Basis {
        let column = |place: &usize| {
            let column = &table.columns[*place];
            let mut described = ColumnBasis {
                name: column.name.clone(),
                kind: column.kind.family.clone(),
                width: column.kind.width,
                ..ColumnBasis::default()
            };
            if let Some(definition) = self.columns.get(&column.number) {
                described.labels = basis::labels(&definition.labels);
                described.identity = column.number.to_string();
                if !definition.computation.is_empty() {
                    described.identity += &format!("/{}", basis::hash(&definition.computation));
                }
                if table.kind != Kind::Derived {
                    described.version.clone_from(&definition.version);
                }
            }
            described
        };
        let mut basis = Basis::new(&table.to_common(), key, selected.iter().map(column).collect());
        // A view that is dropped and created again alike shows the same rows.
        let oid = if table.kind == Kind::Derived { 0 } else { table.oid };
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

    /// Finds out what it can of the rows in each part that is new or has new files.
    pub(crate) async fn examine(
        &self,
        database: &Database,
        table: &Table,
        basis: &mut Basis,
        saved: &Basis,
    ) -> Result<()> {
        // A numeric that loses its scale keeps its values as they are.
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
            // Compression gives a chunk new files and leaves those of its hypertable. TRUNCATE and ALTER TABLE
            // replace the hypertable's files too, and TRUNCATE drops its chunks.
            let is_in_rewritten_hypertable =
                stored.storage.is_hypertable() && rewritten.contains(&stored.parent);
            let is_compressible_chunk = stored.storage == Storage::CompressedHypertable && stored.parent != 0;
            // A table's first file has the table's own id.
            let was_never_reloaded = stored.file == stored.oid || is_compressible_chunk;
            part.contents = match saved_files.get(&part.id) {
                Some(files) if **files == part.files => continue,
                Some(_) if is_compressible_chunk && is_in_rewritten_hypertable => PartContents::Copied,
                Some(_) if is_compressible_chunk => PartContents::Unchanged,
                Some(_) => contents(database, table, stored, is_old.as_deref()).await?,
                None if stored.is_born_attached && was_never_reloaded && !is_in_rewritten_hypertable => {
                    PartContents::Unchanged
                }
                None => contents(database, table, stored, None).await?,
            };
        }
        Ok(())
    }
}

/// Whether a part has kept its TOAST table. `TRUNCATE` does, and a rewrite by `ALTER TABLE` makes a new one.
pub(crate) fn has_same_toast_table(before: &Part, now: &Part) -> bool {
    let toast = |part: &Part| {
        part.files
            .split_once('/')
            .and_then(|(_, toast)| toast.parse::<Oid>().ok())
    };
    toast(now).is_some_and(|oid| oid != 0) && toast(before) == toast(now)
}

/// The parts of the query that few tables need are left out for the others, as planning them takes time.
fn definitions_query(tables: &[&Table], platform: &Platform) -> String {
    let oids: Vec<_> = tables.iter().map(|table| table.oid.to_string()).collect();
    let any = |test: fn(&Table) -> bool| tables.iter().any(|table| test(table));
    let (mut below, mut texts) = (Vec::new(), vec!["''"]);
    let storage = Storage::expression(platform);
    // ATTACH PARTITION updates every column's row, so none is then left from the command that made the row type.
    // TimescaleDB updates them in every new chunk, so there the transaction that made the row type has to do.
    let children = format!(
        "SELECT inhrelid, tree.attached || '/' || i.xmin,
                tree.is_born_attached AND CASE
           WHEN c.relispartition THEN EXISTS (
             SELECT FROM pg_type t JOIN pg_attribute a ON a.xmin = t.xmin AND a.cmin = t.cmin
             WHERE t.oid = c.reltype AND a.attrelid = c.oid AND a.attnum > 0 AND a.attinhcount > 0)
           ELSE {storage} IN ('hypertable', 'compressed_hypertable')
             AND EXISTS (SELECT FROM pg_type t WHERE t.oid = c.reltype AND t.xmin = i.xmin) END
         FROM pg_inherits i JOIN pg_class c ON c.oid = inhrelid WHERE inhparent = tree.oid"
    );
    // A fork's catalogs may have no transaction ids either.
    let (children, column_version, snapshot) = match platform.fork {
        None => (children.as_str(), "a.xmin::text", "pg_current_snapshot()::text"),
        Some(_) => (
            "SELECT inhrelid, '/', false FROM pg_inherits WHERE inhparent = tree.oid",
            "''",
            "''",
        ),
    };
    if any(|table| table.has_children || table.kind == Kind::Derived) {
        below.push(children);
    }
    if any(|table| table.kind == Kind::Derived) {
        below.push(
            "SELECT refobjid, tree.attached, tree.is_born_attached FROM pg_class v JOIN pg_rewrite r ON ev_class = v.oid
             JOIN pg_depend ON classid = r.tableoid AND objid = r.oid AND refclassid = v.tableoid
             WHERE v.oid = tree.oid AND v.relkind = 'v'",
        );
        texts.push(
            "(SELECT string_agg(concat(pg_get_viewdef(v.oid), ARRAY(
                SELECT refobjsubid FROM pg_rewrite r JOIN pg_depend ON classid = r.tableoid AND objid = r.oid
                WHERE ev_class = v.oid AND refobjsubid > 0 ORDER BY 1)), ';' ORDER BY relname, relnamespace)
              FROM pg_class v WHERE relkind = 'v' AND v.oid = ANY (ARRAY(SELECT oid FROM tree)))",
        );
        texts.push("(SELECT concat(ftserver, ftoptions) FROM pg_foreign_table WHERE ftrelid = root)");
    }
    let policies = format!(
            "(SELECT string_agg(concat_ws(' ', polpermissive, polroles, pg_get_expr(polqual, polrelid),
                                          {POLICY_APPLIES_TO_ROLE}),
                                ';' ORDER BY polrelid, polname)
              FROM pg_policy WHERE polrelid = ANY (ARRAY(SELECT oid FROM tree)) AND polcmd IN ('r', '*')
                AND (row_security_active(root) AND polrelid = root OR (SELECT relkind = 'v' FROM pg_class WHERE oid = root)))"
    );
    if any(|table| table.has_row_security || table.kind == Kind::Derived) {
        texts.push(&policies);
    }
    let tree = if below.is_empty() {
        String::new()
    } else {
        format!(
            "UNION SELECT below.* FROM tree, LATERAL ({}) AS below",
            below.join(" UNION ALL ")
        )
    };
    let has_user_types = any(|table| {
        table
            .columns
            .iter()
            .any(|column| column.type_oid >= FIRST_USER_OID)
    });
    let types = if has_user_types {
        USER_TYPES
    } else {
        "SELECT '{}'::name[] AS labels, NULL AS attributes"
    };
    format!(
        "SELECT root, (
           WITH RECURSIVE tree(oid, attached, is_born_attached) AS (SELECT root, ''::text, true {tree})
           SELECT json_build_object(
             'text', concat({}), 'snapshot', {snapshot},
             'columns_ever', (SELECT relnatts FROM pg_class WHERE oid = root),
             'parts', ARRAY(SELECT json_build_object('oid', c.oid::int8, 'file', c.relfilenode::int8,
                                                     'toast', c.reltoastrelid::int8, 'attached', attached,
                                                     'is_born_attached', is_born_attached, 'storage', {storage},
                                                     'parent', (SELECT coalesce(min(inhparent::int8), 0) FROM pg_inherits WHERE inhrelid = c.oid))
                            FROM (SELECT oid, max(attached) AS attached, bool_and(is_born_attached AND attached <> '') AS is_born_attached
                                  FROM tree GROUP BY oid) AS found
                            JOIN pg_class c USING (oid) WHERE c.relkind NOT IN ('p', 'v') ORDER BY c.oid),
             'columns', (SELECT coalesce(json_object_agg(a.attnum, json_build_object(
                           'version', {column_version}, 'labels', types.labels,
                           'computation', concat((SELECT oid FROM pg_attrdef WHERE a.attgenerated <> '' AND (adrelid, adnum) = (root, a.attnum)),
                                                 types.attributes))), '{{}}')
                         FROM pg_attribute a, LATERAL ({types}) AS types WHERE a.attrelid = root AND a.attnum > 0 AND NOT a.attisdropped)))
         FROM unnest('{{{}}}'::oid[]) AS root",
        texts.join(", "),
        oids.join(",")
    )
}

/// The enum labels and the composite attributes in the type of column `a`, at any depth.
const USER_TYPES: &str = "WITH RECURSIVE used(oid) AS (
      SELECT a.atttypid WHERE a.atttypid >= 16384
      UNION SELECT inner_type FROM used JOIN pg_type t USING (oid), LATERAL (
        SELECT t.typbasetype UNION ALL SELECT t.typelem
        UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0) AS found(inner_type)
      WHERE inner_type >= 16384)
    SELECT ARRAY(SELECT enumlabel FROM used JOIN pg_enum e ON enumtypid = used.oid ORDER BY e.oid) AS labels,
           (SELECT string_agg(f.attnum || ':' || f.atttypid, ',' ORDER BY f.attrelid, f.attnum)
            FROM used JOIN pg_type t USING (oid) JOIN pg_attribute f ON f.attrelid = t.typrelid
            WHERE f.attnum > 0 AND NOT f.attisdropped) AS attributes";

/// The condition for a row that was committed before a saved snapshot, if the present one can still tell.
fn was_written_before(saved: &str, present: &str, is_standby: bool) -> Option<String> {
    let ids = |snapshot: &str| -> Option<Vec<u64>> {
        snapshot
            .split([':', ','])
            .filter(|id| !id.is_empty())
            .map(|id| id.parse().ok())
            .collect()
    };
    let (saved, present) = (ids(saved)?, ids(present)?);
    let ([oldest_open, next, open @ ..], [_, next_now, ..]) = (saved.as_slice(), present.as_slice()) else {
        return None;
    };
    if next_now.checked_sub(*next)? >= LONGEST_XID_DISTANCE {
        return None;
    }
    // A standby's snapshot does not list the open transactions.
    let is_listed = open.first() == Some(oldest_open) && !is_standby;
    let horizon = if is_listed { *next } else { *oldest_open };
    let open: Vec<_> = open.iter().map(|id| (*id as u32).to_string()).collect();
    Some(format!(
        "age(xmin) > age('{}'::xid) AND NOT xmin = ANY ('{{{}}}'::xid[])",
        horizon as u32,
        open.join(",")
    ))
}

/// Looks at the rows of one part. `is_old` is the condition for a row from before its files were replaced.
async fn contents(
    database: &Database,
    table: &Table,
    stored: &StoredPart,
    is_old: Option<&str>,
) -> Result<PartContents> {
    let part = stored.oid;
    // A view's rows can change when a table under it is emptied.
    let if_empty = if table.kind == Kind::Derived && is_old.is_some() {
        PartContents::Unknown
    } else {
        PartContents::Unchanged
    };
    if !stored.storage.has_heap_rows() {
        return Ok(if is_shown_empty(database, stored).await? {
            if_empty
        } else {
            PartContents::Unknown
        });
    }
    // pg_repack and pg_squeeze fill new files first, and then put those of the table and its indexes in place at once.
    let sql = format!(
        "SELECT format('%I.%I', nspname, relname), pg_relation_size(c.oid) > 0, {IS_READABLE}, c.xmin, relfrozenxid,
                EXISTS (SELECT FROM pg_extension WHERE extname IN ('pg_repack', 'pg_squeeze'))
                  AND (SELECT bool_and(i.xmin = c.xmin) FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = c.oid),
                relkind
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = {part}"
    );
    let Some(found) = database.query(&sql).await?.pop() else {
        return Ok(PartContents::Unknown);
    };
    let (may_have_rows, is_readable, may_be_repacked) = (found.flag(1), found.flag(2), found.flag(5));
    let rows = if !may_have_rows {
        return Ok(if_empty);
    } else if found.text(6) == "m" && is_old.is_some() {
        // A refresh is how a materialized view is written, and it computes most rows as they were.
        return Ok(PartContents::Copied);
    } else if is_readable {
        format!("SELECT FROM ONLY {} WHERE true", found.text(0))
    } else if table.has_xmin() {
        format!(
            "SELECT FROM {} WHERE tableoid = {part}",
            quote::relation(&table.id)
        )
    } else {
        return Ok(PartContents::Unknown);
    };
    let (installed, frozen) = (
        format!("'{}'::xid", found.text(3)),
        format!("'{}'::xid", found.text(4)),
    );
    let is_kept = is_old.map_or("false".to_owned(), |is_old| {
        format!("{is_old} AND NOT xmin = {installed}")
    });
    let is_copied = if may_be_repacked && is_old.is_some() {
        format!("age(xmin) > age({installed}) AND age(xmin) <= age({frozen})")
    } else {
        "false".to_owned()
    };
    let proofs =
        format!("SELECT EXISTS ({rows}), EXISTS ({rows} AND {is_kept}), EXISTS ({rows} AND {is_copied})");
    let proofs = database.query_one(&proofs).await?;
    Ok(match (proofs.flag(0), proofs.flag(1), proofs.flag(2)) {
        (false, ..) => if_empty,
        (_, true, _) => PartContents::Unchanged,
        (_, _, true) => PartContents::Copied,
        _ => PartContents::Unknown,
    })
}

/// Whether a query finds no row in a part, without those below it. A foreign server is not asked.
async fn is_shown_empty(database: &Database, part: &StoredPart) -> Result<bool> {
    let sql = format!(
        "SELECT format('%I.%I', nspname, relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE c.oid = {} AND relkind <> 'f' AND {IS_READABLE}",
        part.oid
    );
    let Some(found) = database.query(&sql).await?.pop() else {
        return Ok(false);
    };
    // TimescaleDB does not decompress a chunk that is named with ONLY.
    let is_chunk = part.storage.is_hypertable() && part.parent != 0;
    let only = if is_chunk { "" } else { "ONLY" };
    Ok(database
        .query(&format!("SELECT 1 FROM {only} {} LIMIT 1", found.text(0)))
        .await?
        .is_empty())
}
