//! Checks that the log holds every change of a table, and enough columns of each changed row.
//!
//! The server silently leaves out what is unlogged or unpublished, so a table is refused unless it and all
//! its partitions and children pass these checks.

use std::collections::HashMap;

use serde::Deserialize;
use tidemark_protocol::{Error, Result};
use tidemark_sql::cdc::{FollowedTable, Log};
use tidemark_table::basis::{Basis, PartContents};

use super::Wal;
use crate::basis::{TableDefinition, has_same_toast_table};
use crate::database::Database;
use crate::quote;
use crate::table::{Table, TableKind};
use crate::types::Oid;

/// A table, and how it is published.
pub(crate) struct PublishedTable {
    pub(super) table: Table,
    /// The table itself, then its partitions and children, each after its parent.
    parts: Vec<Part>,
    publication: String,
    /// Loaded only for a table that is read.
    pub(super) definition: TableDefinition,
}

/// The table, or one of its partitions or children. The field names are the JSON keys in `list`'s query.
#[derive(Deserialize)]
struct Part {
    oid: Oid,
    parent: Option<Oid>,
    name: String,
    /// `relkind`: `p` is a partitioned table, which holds no rows itself.
    kind: char,
    is_logged: bool,
    /// Whether the replica identity is FULL.
    is_full: bool,
    /// The columns of the replica identity, if the identity is an index.
    identity: Option<Vec<String>>,
    has_deferrable_key: bool,
    /// The generated columns that the log leaves out.
    generated: Option<Vec<String>>,
    /// Whether the part was added to the publication by a later transaction than the one that created it.
    is_published_late: bool,
    /// Whether the publication lists the part by name. The server then refuses to make the part unlogged.
    is_named: bool,
    /// Whether the publication leaves out a TRUNCATE of this part.
    hides_truncation: bool,
    /// The ids of the catalog rows that publish the part. They change if it is removed and added again.
    membership: String,
    publication_version: String,
    publication_owner: Oid,
    listing: Option<Listing>,
}

/// The server refuses an update whose identity has a column that is not published.
const FULL_CAVEAT: &str = "FULL makes the server refuse updates if the publication leaves out a column, as PostgreSQL 18 \
                           does with a generated one unless `publish_generated_columns` is set.";

/// A row of `pg_publication_tables`.
#[derive(Deserialize)]
struct Listing {
    attnames: Option<Vec<String>>,
    rowfilter: Option<String>,
}

impl PublishedTable {
    pub(super) async fn list(
        database: &Database,
        publication: &str,
        tables: Vec<Table>,
    ) -> Result<Vec<Self>> {
        let oids = quote::oids(tables.iter().map(|table| table.oid));
        let name = quote::text(publication);
        let by_schema = match database.facts.version {
            ..15_00_00 => "NULL",
            _ => {
                "(SELECT s.oid || '/' || d.xmin FROM pg_publication_namespace s
                  JOIN pg_depend d ON (classid, objid, refobjid) = (c.tableoid, c.oid, pnnspid) AND refclassid = n.tableoid
                  WHERE pnpubid = p.oid AND pnnspid = c.relnamespace)"
            }
        };
        let is_unlogged = match database.facts.version {
            ..18_00_00 => "true",
            _ => "(attgenerated = 'v' OR attname <> ALL (coalesce(l.attnames, '{}')))",
        };
        let sql = format!(
            "WITH RECURSIVE tree(root, oid, parent, depth) AS (
               SELECT oid, oid, NULL::oid, 0 FROM unnest({oids}) oid
               UNION ALL SELECT root, inhrelid, inhparent, depth + 1 FROM tree JOIN pg_inherits ON inhparent = oid),
             listed AS MATERIALIZED (SELECT * FROM pg_publication_tables WHERE pubname::text = {name})
             SELECT root, json_build_object(
               'oid', c.oid::int8, 'parent', parent::int8, 'name', format('%I.%I', nspname, relname), 'kind', relkind,
               'is_logged', relpersistence = 'p', 'is_full', relreplident = 'f',
               'identity', (SELECT json_agg(attname ORDER BY ordinal) FROM pg_index, unnest(indkey) WITH ORDINALITY k(attnum, ordinal)
                            JOIN pg_attribute a USING (attnum)
                            WHERE indrelid = c.oid AND attrelid = c.oid AND ordinal <= indnkeyatts AND indisvalid AND indimmediate
                              AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END),
               'has_deferrable_key', EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND NOT indimmediate),
               'generated', (SELECT json_agg(attname) FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND {is_unlogged}),
               'is_published_late', r.oid IS NOT NULL AND NOT (SELECT xmin FROM pg_type WHERE oid = reltype) = r.xmin,
               'is_named', r.oid IS NOT NULL,
               'hides_truncation', coalesce(NOT p.pubtruncate OR (p.pubviaroot AND c.relispartition), false),
               'membership', concat_ws('/', p.oid, {by_schema}, r.oid),
               'publication_version', concat(p.xmin), 'publication_owner', coalesce(p.pubowner::int8, 0), 'listing', to_json(l))
             FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
             LEFT JOIN listed l ON (schemaname, tablename) = (nspname, relname)
             LEFT JOIN pg_publication p ON p.pubname::text = {name}
             LEFT JOIN pg_publication_rel r ON (prpubid, prrelid) = (p.oid, c.oid) ORDER BY depth, c.oid"
        );
        let mut parts: HashMap<Oid, Vec<Part>> = HashMap::new();
        for row in database.query(&sql).await? {
            parts.entry(row.parse(0)?).or_default().push(row.json(1)?);
        }
        let published = |table: Table| Self {
            parts: parts.remove(&table.oid).unwrap_or_default(),
            table,
            publication: quote::name(publication),
            definition: TableDefinition::default(),
        };
        Ok(tables.into_iter().map(published).collect())
    }

    /// The table, keyed by its replica identity if a deletion would not carry the primary key.
    pub(super) fn to_common(&self) -> tidemark_table::Table {
        let mut common = self.table.to_common();
        let Some(identity) = self.parts_with_rows().find_map(|part| part.identity.as_ref()) else {
            return common;
        };
        let is_carried = |index: &usize| identity.contains(&common.columns[*index].name);
        if common.primary_key.is_empty() || !common.primary_key.iter().all(is_carried) {
            let index = |name: &String| {
                common
                    .columns
                    .iter()
                    .position(|column| column.name == *name && column.is_readable)
            };
            common.primary_key = identity
                .iter()
                .map(index)
                .collect::<Option<_>>()
                .unwrap_or_default();
        }
        common
    }

    /// Whether a part of the table can be truncated with no entry in the log.
    pub(super) fn hides_truncation(&self) -> bool {
        self.parts.iter().any(|part| part.hides_truncation)
    }

    /// Fails unless the log holds all of the table's changes.
    pub(super) fn verify(&self) -> Result<()> {
        let refuse = |problem: String| Err(Error::config(problem));
        let name = quote::relation(&self.table.id);
        let publication = &self.publication;
        if !matches!(self.table.kind, TableKind::Table | TableKind::Partitioned) {
            return refuse(format!(
                "{name} is not a table, so the log holds none of its changes. Use full refresh."
            ));
        }
        self.table.require_heap_rows("change data capture")?;
        if self.table.has_row_security {
            return refuse(format!(
                "{name} has row-level security, which the log ignores and a snapshot does not. Give the role \
                 BYPASSRLS."
            ));
        }
        Wal::FIELDS.require_free_names(&self.table.to_common())?;
        for part in self.parts_with_rows() {
            let name = &part.name;
            if !part.is_logged {
                return refuse(format!("{name} is unlogged. Run: ALTER TABLE {name} SET LOGGED;"));
            }
            if !part.is_full && part.identity.is_none() {
                return refuse(format!(
                    "{name} has no usable replica identity: it has no primary key, a DEFERRABLE one, or \
                     REPLICA IDENTITY NOTHING. Run ALTER TABLE {name} REPLICA IDENTITY FULL; or name a \
                     unique index with USING INDEX. {FULL_CAVEAT}"
                ));
            }
            if self.listing(part).is_none() {
                return refuse(format!(
                    "{name} is not in the publication, or only under the name of a table above it. Run: \
                     ALTER PUBLICATION {publication} ADD TABLE {name};"
                ));
            }
        }
        // Partitioned tables count here too, even with no partition yet. They are listed only under
        // `publish_via_partition_root`, and the filter is then on them.
        for part in &self.parts {
            if let Some(Listing {
                rowfilter: Some(_), ..
            }) = part.listing
            {
                return refuse(format!(
                    "the publication has a row filter on {}, which a snapshot would not follow. Publish it \
                     without WHERE.",
                    part.name
                ));
            }
        }
        Ok(())
    }

    /// Fails unless each deletion carries the stream's key, and each change has the selected columns.
    pub(super) fn verify_selection(followed: &FollowedTable<Self>) -> Result<()> {
        let table = &followed.native;
        let contains = |names: &[String], name: &str| names.iter().any(|listed| listed == name);
        for part in table.parts_with_rows() {
            let identity = part.identity.as_deref().unwrap_or_default();
            let is_carried =
                |name: &str| (part.is_full || contains(identity, name)) && !table.is_generated(name);
            if let Some(name) = followed.names(&followed.key).find(|name| !is_carried(name)) {
                return Err(Error::config(format!(
                    "a deletion from {0} would not carry the key column `{name}`. Pick a key of plain \
                     columns in its replica identity, or run: ALTER TABLE {0} REPLICA IDENTITY FULL; \
                     {FULL_CAVEAT}",
                    part.name
                )));
            }
            let column_list = table
                .listing(part)
                .and_then(|listing| listing.attnames.as_deref());
            let is_missing = |name: &&str| {
                if table.is_generated(name) {
                    // A generated column is looked up in the table, which takes a key.
                    followed.key.is_empty()
                } else {
                    column_list.is_some_and(|listed| !contains(listed, name))
                }
            };
            if let Some(name) = followed.names(&followed.selected).find(is_missing) {
                return Err(Error::config(format!(
                    "the log lacks column `{name}`, which is either left out of the publication, or \
                     generated in a table with no key. Deselect it, or publish it."
                )));
            }
        }
        Ok(())
    }

    pub(super) fn is_generated(&self, column: &str) -> bool {
        self.parts
            .iter()
            .flat_map(|part| part.generated.iter().flatten())
            .any(|name| name == column)
    }

    /// Whether two rows can share a key until their transaction commits.
    pub(super) fn has_deferrable_key(&self) -> bool {
        self.parts_with_rows()
            .any(|part| part.has_deferrable_key && part.is_full)
    }

    pub(super) fn oids(&self) -> impl Iterator<Item = Oid> {
        self.parts.iter().map(|part| part.oid)
    }

    /// Whether `oid` is a partitioned table. Its changes come from partitions with their own replica
    /// identities.
    pub(super) fn is_partitioned(&self, oid: Oid) -> bool {
        self.parts.iter().any(|part| part.oid == oid && part.kind == 'p')
    }

    /// The table's basis, adjusted for the log: a part's rows are known only if it was always published and
    /// logged.
    pub(super) async fn basis(
        database: &Database,
        followed: &FollowedTable<Self>,
        saved: Option<&Basis>,
    ) -> Result<Basis> {
        let Self {
            table,
            definition,
            parts,
            ..
        } = &followed.native;
        let published: HashMap<_, _> = parts.iter().map(|part| (part.oid.to_string(), part)).collect();
        let mut basis = definition.basis(table, &followed.selected, followed.catalog_key.clone());
        basis.is_key_unique = followed.common.is_unique(&followed.catalog_key);
        if let Some(saved) = saved {
            definition.examine(database, table, &mut basis, saved).await?;
        }
        for part in &mut basis.parts {
            // The definition was loaded later, so it can have a partition that `parts` does not.
            let Some(published) = published.get(&part.id) else {
                continue;
            };
            match saved.map(|saved| saved.part(&part.id)) {
                // A new part may have received rows before it was published.
                Some(None) if published.is_published_late && has_rows(database, published).await? => {
                    part.contents = PartContents::Unknown;
                }
                // If the part was always logged, the log has any TRUNCATE and the rows written after it.
                Some(Some(before))
                    if part.contents == PartContents::Unknown
                        && (published.is_named || has_same_toast_table(before, part)) =>
                {
                    part.contents = PartContents::Copied;
                }
                _ => {}
            }
        }
        basis.parts.retain(|part| published.contains_key(&part.id));
        Ok(basis)
    }

    /// Each part's id and [`membership`](Part::membership).
    pub(super) fn memberships(&self) -> impl Iterator<Item = (Oid, &str)> {
        self.parts.iter().map(|part| (part.oid, part.membership.as_str()))
    }

    /// The transaction that last altered the publication itself, and the publication's owner.
    pub(super) fn publication_version(&self) -> (String, Oid) {
        self.parts
            .first()
            .map(|part| (part.publication_version.clone(), part.publication_owner))
            .unwrap_or_default()
    }

    fn parts_with_rows(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| part.kind != 'p')
    }

    /// The entry that a part's changes are published under: its own, or a partitioned ancestor's.
    fn listing<'a>(&'a self, part: &'a Part) -> Option<&'a Listing> {
        if let Some(listing) = &part.listing {
            return Some(listing);
        }
        let parent = self
            .parts
            .iter()
            .find(|parent| Some(parent.oid) == part.parent && parent.kind == 'p')?;
        self.listing(parent)
    }
}

async fn has_rows(database: &Database, part: &Part) -> Result<bool> {
    let sql = format!("SELECT pg_relation_size({}) > 0", part.oid);
    Ok(database.query_one(&sql).await?.flag(0))
}
