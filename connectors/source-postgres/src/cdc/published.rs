//! Finds whether the log holds every change of a table, its partitions and its children, and enough of each row.

use std::collections::HashMap;

use serde::Deserialize;
use tidemark_protocol::{Error, Result};
use tidemark_sql::cdc::{FollowedTable, Log};
use tidemark_table::basis::{Basis, PartContents};

use super::Wal;
use crate::basis::{Definition, has_same_toast_table};
use crate::database::{Database, Row};
use crate::quote;
use crate::table::{Kind, Table};
use crate::types::Oid;

/// A table, and how it is published.
pub(crate) struct Published {
    pub(super) table: Table,
    /// The table itself, and then all below it, each after its parent.
    parts: Vec<Part>,
    publication: String,
    /// Loaded only for a table that is read.
    pub(super) definition: Definition,
}

#[derive(Deserialize)]
struct Part {
    oid: i64,
    parent: Option<i64>,
    name: String,
    kind: char,
    is_logged: bool,
    is_full: bool,
    /// The columns of its replica identity, if that is an index.
    identity: Option<Vec<String>>,
    has_deferrable_key: bool,
    generated: Option<Vec<String>>,
    /// Whether it was added to the publication after it was created.
    is_published_late: bool,
    /// Whether the publication names it. The server then keeps it from being made unlogged.
    is_named: bool,
    /// Changes when it is taken out of the publication and put back.
    membership: String,
    publication_version: String,
    publication_owner: Oid,
    listing: Option<Listing>,
}

/// The server refuses an update whose identity has a column that is not published.
const FULL_CAVEAT: &str = "FULL makes the server refuse updates if the publication leaves out a column, as PostgreSQL 18 \
                           does with a generated one unless `publish_generated_columns` is set.";

#[derive(Deserialize)]
struct Listing {
    attnames: Option<Vec<String>>,
    rowfilter: Option<String>,
}

impl Published {
    pub(super) async fn list(
        database: &Database,
        publication: &str,
        tables: Vec<Table>,
    ) -> Result<Vec<Self>> {
        let oids: Vec<_> = tables.iter().map(|table| table.oid.to_string()).collect();
        let (oids, name) = (oids.join(","), quote::text(publication));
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
               SELECT oid, oid, NULL::oid, 0 FROM unnest('{{{oids}}}'::oid[]) oid
               UNION ALL SELECT root, inhrelid, inhparent, depth + 1 FROM tree JOIN pg_inherits ON inhparent = oid),
             listed AS MATERIALIZED (SELECT * FROM pg_publication_tables WHERE pubname::text = {name})
             SELECT root, json_build_object(
               'oid', c.oid::int8, 'parent', parent::int8, 'name', format('%I.%I', nspname, relname), 'kind', relkind,
               'is_logged', relpersistence = 'p', 'is_full', relreplident = 'f',
               'identity', (SELECT json_agg(attname ORDER BY place) FROM pg_index, unnest(indkey) WITH ORDINALITY k(attnum, place)
                            JOIN pg_attribute a USING (attnum)
                            WHERE indrelid = c.oid AND attrelid = c.oid AND place <= indnkeyatts AND indisvalid AND indimmediate
                              AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END),
               'has_deferrable_key', EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND NOT indimmediate),
               'generated', (SELECT json_agg(attname) FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND {is_unlogged}),
               'is_published_late', r.oid IS NOT NULL AND NOT (SELECT xmin FROM pg_type WHERE oid = reltype) = r.xmin,
               'is_named', r.oid IS NOT NULL,
               'membership', concat_ws('/', p.oid, {by_schema}, r.oid),
               'publication_version', concat(p.xmin), 'publication_owner', coalesce(p.pubowner::int8, 0), 'listing', to_json(l))
             FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
             LEFT JOIN listed l ON (schemaname, tablename) = (nspname, relname)
             LEFT JOIN pg_publication p ON p.pubname::text = {name}
             LEFT JOIN pg_publication_rel r ON (prpubid, prrelid) = (p.oid, c.oid) ORDER BY depth, c.oid"
        );
        let part = |row: &Row| serde_json::from_str::<Part>(row.text(1)).map_err(Error::system);
        let mut parts: HashMap<Oid, Vec<_>> = HashMap::new();
        for row in database.query(&sql).await? {
            parts.entry(row.parse(0)?).or_default().push(part(&row)?);
        }
        let published = |table: Table| Self {
            parts: parts.remove(&table.oid).unwrap_or_default(),
            table,
            publication: quote::name(publication),
            definition: Definition::default(),
        };
        Ok(tables.into_iter().map(published).collect())
    }

    /// The table, keyed by its replica identity if a deletion would not carry the primary key.
    pub(super) fn to_common(&self) -> tidemark_table::Table {
        let mut common = self.table.to_common();
        let Some(identity) = self.stores().find_map(|part| part.identity.as_ref()) else {
            return common;
        };
        let is_carried = |place: &usize| identity.contains(&common.columns[*place].name);
        if common.primary_key.is_empty() || !common.primary_key.iter().all(is_carried) {
            let place = |name: &String| {
                common
                    .columns
                    .iter()
                    .position(|column| column.name == *name && column.is_readable)
            };
            common.primary_key = identity
                .iter()
                .map(place)
                .collect::<Option<_>>()
                .unwrap_or_default();
        }
        common
    }

    /// Fails unless the log holds all of its changes.
    pub(super) fn verify(&self) -> Result<()> {
        let refuse = |problem: String| Err(Error::config(problem));
        let (name, publication) = (quote::relation(&self.table.id), &self.publication);
        if !matches!(self.table.kind, Kind::Table | Kind::Partitioned) {
            return refuse(format!(
                "{name} is not a table, so the log holds none of its changes. Use full refresh."
            ));
        }
        self.table.require_heap_rows("change data capture")?;
        if self.table.has_row_security {
            return refuse(format!(
                "{name} has row-level security, which the log ignores and a snapshot does not. Give the role BYPASSRLS."
            ));
        }
        Wal::FIELDS.require_free_names(&self.table.to_common())?;
        for part in self.stores() {
            let own = &part.name;
            if !part.is_logged {
                return refuse(format!("{own} is unlogged. Run: ALTER TABLE {own} SET LOGGED;"));
            }
            if !part.is_full && part.identity.is_none() {
                return refuse(format!(
                    "{own} has no usable replica identity: it has no primary key, a DEFERRABLE one, or REPLICA IDENTITY \
                     NOTHING. Run ALTER TABLE {own} REPLICA IDENTITY FULL; or name a unique index with USING INDEX. {FULL_CAVEAT}"
                ));
            }
            if self.listing(part).is_none() {
                return refuse(format!(
                    "{own} is not in the publication, or only under the name of a table above it. Run: ALTER \
                     PUBLICATION {publication} ADD TABLE {own};"
                ));
            }
        }
        // A partitioned table with no partition yet is listed only under `publish_via_partition_root`.
        match self.parts.iter().find(|part| {
            part.listing
                .as_ref()
                .is_some_and(|listing| listing.rowfilter.is_some())
        }) {
            Some(Part { name, .. }) => refuse(format!(
                "the publication has a row filter on {name}, which a snapshot would not follow. Publish it without WHERE."
            )),
            None => Ok(()),
        }
    }

    /// Fails unless each change also has what a stream selects.
    pub(super) fn verify_selection(followed: &FollowedTable<Self>) -> Result<()> {
        let own = &followed.native;
        for part in own.stores() {
            let has = |names: &Option<Vec<String>>, name: &str| names.iter().flatten().any(|own| own == name);
            let is_carried =
                |name: &&str| (part.is_full || has(&part.identity, name)) && !own.is_generated(name);
            if let Some(name) = followed.names(&followed.key).find(|name| !is_carried(name)) {
                return Err(Error::config(format!(
                    "a deletion from {0} would not carry the key column `{name}`. Pick a key of plain columns in its \
                     replica identity, or run: ALTER TABLE {0} REPLICA IDENTITY FULL; {FULL_CAVEAT}",
                    part.name
                )));
            }
            let listed = own.listing(part).map_or(&None, |listing| &listing.attnames);
            let is_lacking = |name: &&str| match own.is_generated(name) {
                true => followed.key.is_empty(),
                false => listed.is_some() && !has(listed, name),
            };
            if let Some(name) = followed.names(&followed.selected).find(is_lacking) {
                return Err(Error::config(format!(
                    "the log lacks column `{name}`, which is either left out of the publication, or generated in a \
                     table with no key. Deselect it, or publish it."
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

    /// Whether two rows can have one key for a moment.
    pub(super) fn has_deferrable_key(&self) -> bool {
        self.stores().any(|part| part.has_deferrable_key && part.is_full)
    }

    pub(super) fn oids(&self) -> impl Iterator<Item = Oid> {
        self.parts.iter().map(|part| part.oid as Oid)
    }

    /// Whether changes under this id are those of partitions, which have replica identities of their own.
    pub(super) fn is_partitioned(&self, oid: Oid) -> bool {
        self.parts
            .iter()
            .any(|part| part.oid as Oid == oid && part.kind == 'p')
    }

    /// The table's basis, with what the log adds to it: a part must have been published, and logged, throughout.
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
            // The definition was read later, so it can have a partition that the log has yet to show.
            let Some(own) = published.get(&part.id) else {
                continue;
            };
            match saved.map(|saved| saved.part(&part.id)) {
                Some(None) if own.is_published_late && has_rows(database, own).await? => {
                    part.contents = PartContents::Unknown;
                }
                // A part that was logged throughout has any TRUNCATE in the log, and the rows that came after.
                Some(Some(before))
                    if part.contents == PartContents::Unknown
                        && (own.is_named || has_same_toast_table(before, part)) =>
                {
                    part.contents = PartContents::Copied;
                }
                _ => {}
            }
        }
        basis.parts.retain(|part| published.contains_key(&part.id));
        Ok(basis)
    }

    /// For the table and each part of it, what changes when it is taken out of the publication and put back.
    pub(super) fn memberships(&self) -> impl Iterator<Item = (Oid, &str)> {
        self.parts
            .iter()
            .map(|part| (part.oid as Oid, part.membership.as_str()))
    }

    /// The transaction that last altered the publication itself, and the publication's owner.
    pub(super) fn publication_version(&self) -> (String, Oid) {
        self.parts
            .first()
            .map(|part| (part.publication_version.clone(), part.publication_owner))
            .unwrap_or_default()
    }

    /// The parts that hold rows.
    fn stores(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| part.kind != 'p')
    }

    /// The entry that a part's changes are published under.
    fn listing<'a>(&'a self, part: &'a Part) -> Option<&'a Listing> {
        let parent = || {
            self.parts
                .iter()
                .find(|parent| Some(parent.oid) == part.parent && parent.kind == 'p')
        };
        part.listing.as_ref().or_else(|| self.listing(parent()?))
    }
}

async fn has_rows(database: &Database, part: &Part) -> Result<bool> {
    let sql = format!("SELECT pg_relation_size({}) > 0", part.oid);
    Ok(database.query_one(&sql).await?.flag(0))
}
