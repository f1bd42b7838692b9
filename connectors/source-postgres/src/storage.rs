//! How a relation stores its rows, and so which shortcuts are safe on it.
//!
//! File sizes, `ctid`, `xmin` and the log are reliable only for PostgreSQL's own heap. Citus keeps rows on
//! other servers, TimescaleDB moves them into compressed tables, and another access method may keep them
//! anywhere. So each shortcut lists the storages that it is known to be right for, and any other storage is
//! read by plain queries.

use std::str::FromStr;

use serde::Deserialize;

use crate::platform::Platform;

/// Percona's `tde_heap` is the heap's own code over encrypted files.
const HEAP_METHODS: &str = "('heap', 'tde_heap')";

/// The storage of one relation, ignoring its partitions. A relation with no rows, such as a view, counts as
/// heap.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Storage {
    Heap,
    /// A TimescaleDB hypertable that cannot be compressed, or a chunk of one.
    Hypertable,
    /// A hypertable with compression turned on, or any chunk of one, even a chunk that is not yet compressed.
    CompressedHypertable,
    Foreign,
    /// Any table that Citus manages.
    Distributed,
    OtherAccessMethod,
    /// Any relation on a server that is not known to be PostgreSQL.
    Fork,
}

impl Storage {
    /// The SQL expression for the storage of `c`, a `pg_class`.
    pub(crate) fn expression(platform: &Platform) -> String {
        if platform.fork.is_some() {
            return "'fork'::text".to_owned();
        }
        let mut cases = vec!["WHEN c.relkind = 'f' THEN 'foreign'".to_owned()];
        if platform.has_citus {
            cases.push(
                "WHEN c.oid IN (SELECT logicalrelid::oid FROM pg_catalog.pg_dist_partition) THEN 'distributed'".to_owned(),
            );
        }
        if platform.has_timescale {
            // The public view omits the hypertables behind continuous aggregates, so those count as
            // compressed.
            let compressed = hypertables_and_chunks(
                "(schema_name, table_name) NOT IN (
                   SELECT hypertable_schema, hypertable_name FROM timescaledb_information.hypertables
                   WHERE NOT compression_enabled)",
            );
            cases.push(format!(
                "WHEN c.oid IN ({compressed}) THEN 'compressed_hypertable'"
            ));
        }
        cases.push(format!(
            "WHEN c.relkind IN ('r', 'm') AND c.relam NOT IN (SELECT oid FROM pg_am WHERE amname IN {HEAP_METHODS})
             THEN 'other_access_method'"
        ));
        if platform.has_timescale {
            cases.push(format!(
                "WHEN c.oid IN ({}) THEN 'hypertable'",
                hypertables_and_chunks("true")
            ));
        }
        format!("CASE {} ELSE 'heap' END", cases.join(" "))
    }

    pub(crate) fn is_hypertable(self) -> bool {
        matches!(self, Self::Hypertable | Self::CompressedHypertable)
    }

    /// Whether the rows are in the relation's own heap files, so that `xmin` and the log show every change.
    pub(crate) fn has_heap_rows(self) -> bool {
        matches!(self, Self::Heap | Self::Hypertable)
    }

    /// Whether each row's `tableoid` is this relation's id. Under Citus it is a shard's id.
    pub(crate) fn has_tableoid(self) -> bool {
        matches!(
            self,
            Self::Heap | Self::Hypertable | Self::CompressedHypertable | Self::Foreign
        )
    }

    /// Ends the sentence "The table is …".
    pub(crate) fn describe(self, platform: &Platform, access_method: &str) -> String {
        match self {
            Self::Heap => "a plain table".to_owned(),
            Self::Hypertable => "a TimescaleDB hypertable".to_owned(),
            Self::CompressedHypertable => "a TimescaleDB hypertable with compression".to_owned(),
            Self::Foreign => "a foreign table".to_owned(),
            Self::Distributed => "a Citus table, whose rows are in shards".to_owned(),
            Self::OtherAccessMethod => format!("stored by the access method `{access_method}`"),
            Self::Fork => format!(
                "on a server that is not known to store rows as PostgreSQL does ({})",
                platform.fork.as_deref().unwrap_or_default()
            ),
        }
    }
}

impl FromStr for Storage {
    type Err = serde_json::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(name.into())
    }
}

/// A query for the ids of the hypertables that meet a condition, and of their chunks.
fn hypertables_and_chunks(condition: &str) -> String {
    format!(
        "SELECT member FROM _timescaledb_catalog.hypertable
         JOIN pg_namespace hn ON hn.nspname = schema_name
         JOIN pg_class h ON h.relnamespace = hn.oid AND h.relname = table_name,
         LATERAL (SELECT h.oid UNION ALL SELECT inhrelid FROM pg_inherits WHERE inhparent = h.oid) AS members(member)
         WHERE {condition}"
    )
}
