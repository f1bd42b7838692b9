//! Gives each row a version, so that Compare need not read the rows that were not written.
//!
//! Every write makes a new tuple, and a tuple is identified by its table, its place and its `xmin`. Only a
//! server that has lost transactions can give all three to another tuple. That takes a failover, a restore or
//! a crash, and each of those changes the history, which is part of every version.

use tidemark_protocol::{ByteReader, Failure, Result};
use tidemark_sql::backend::{CompareFacts, CompareSupport};

use super::OpenTable;
use super::by_xmin::TIMELINE;
use crate::quote;
use crate::table::TableKind;

/// Types whose text changes with no write to the row: by a rename, or with the server's locale.
const UNSTABLE_TYPES: [&str; 13] = [
    "aclitem",
    "money",
    "regclass",
    "regcollation",
    "regconfig",
    "regdictionary",
    "regnamespace",
    "regoper",
    "regoperator",
    "regproc",
    "regprocedure",
    "regrole",
    "regtype",
];

impl CompareSupport for OpenTable {
    const ADDRESS: &'static str = "ctid";

    async fn compare_facts(&self, key: &[String]) -> Result<CompareFacts> {
        let sql = format!(
            "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::int8, {}, {}",
            self.collation_versions(key),
            self.row_security_under_view()
        );
        let (row, history) = tokio::try_join!(self.database.query_one(&sql), self.history())?;
        Ok(CompareFacts {
            now_micros: row.parse(0)?,
            collation: row.text(1).to_owned(),
            history,
            has_row_security: self.table.has_row_security || row.flag(2),
        })
    }

    #[inline]
    fn encode_value(&self, index: usize, raw: Option<&[u8]>, out: &mut Vec<u8>) -> Result<()> {
        self.encoder.encode_value(index, raw, out)
    }

    fn version(&self, seed: u64) -> String {
        // An `xid` has no cast to a number. The difference of two ages gives its value without going by text.
        let xmin = "(((SELECT age('3'::xid)::int8) - age(xmin)) & 4294967295)";
        // The seed already identifies a table that has no parts.
        let part = if self.table.has_children {
            " # (tableoid::int8 << 32)"
        } else {
            ""
        };
        format!("hashtidextended(ctid, {xmin}{part} # {})", seed >> 1)
    }

    fn at_addresses(addresses: &[Vec<u8>]) -> String {
        let mut tids = Vec::new();
        for address in addresses {
            let mut address = ByteReader(address);
            if let (Ok(page), Ok(item)) = (address.big_endian(4), address.big_endian(2)) {
                tids.push(format!("\"({page},{item})\""));
            }
        }
        format!("ctid = ANY ('{{{}}}'::tid[])", tids.join(","))
    }
}

impl OpenTable {
    /// An expression for whether row security limits a table that a view reads. A view reads with the rights of
    /// its owner, unless it is marked `security_invoker`.
    fn row_security_under_view(&self) -> String {
        if self.table.kind != TableKind::Derived || self.database.facts.platform.fork.is_some() {
            return "false".to_owned();
        }
        format!(
            "EXISTS (
               WITH RECURSIVE used(relation, owner) AS (
                 SELECT unnest({}), NULL::oid
                 UNION
                 SELECT refobjid, CASE WHEN NOT EXISTS (SELECT FROM pg_options_to_table(v.reloptions)
                     WHERE CASE WHEN option_name = 'security_invoker' THEN option_value::bool END) THEN v.relowner END
                 FROM used JOIN pg_class v ON v.oid = relation AND v.relkind = 'v'
                 JOIN pg_rewrite r ON ev_class = v.oid AND ev_type = '1'
                 JOIN pg_depend ON classid = r.tableoid AND objid = r.oid AND refclassid = v.tableoid AND refobjid <> v.oid)
               SELECT FROM used JOIN pg_class c ON c.oid = relation LEFT JOIN pg_roles o ON o.oid = owner
               WHERE relrowsecurity AND CASE WHEN owner IS NULL THEN row_security_active(c.oid)
                 ELSE NOT rolsuper AND NOT rolbypassrls
                      AND (relforcerowsecurity OR NOT pg_has_role(owner, relowner, 'USAGE')) END)",
            self.table.relations()
        )
    }

    /// An expression that changes when a new C library or ICU may sort the key's text in another order.
    fn collation_versions(&self, key: &[String]) -> String {
        let columns = key.iter().filter_map(|name| self.table.column(name));
        let collations: Vec<_> = columns
            .map(|column| column.collation)
            .filter(|oid| *oid != 0)
            .collect();
        if collations.is_empty() || self.database.facts.platform.fork.is_some() {
            return "''".to_owned();
        }
        // Before version 15, only a collation of the same locale shows the version of the default one.
        let default_version = match self.database.facts.version {
            15_00_00.. => "pg_database_collation_actual_version(d.oid)",
            _ => {
                "(SELECT pg_collation_actual_version(oid) FROM pg_collation WHERE collprovider = 'c' AND \
                 lower(replace(collcollate, '-', '')) = lower(replace(d.datcollate, '-', '')) ORDER BY oid LIMIT 1)"
            }
        };
        format!(
            "(SELECT concat_ws(' ', d.encoding, d.datcollate, {default_version}, ARRAY(
                SELECT pg_collation_actual_version(oid) FROM pg_collation
                WHERE oid = ANY ({}) AND collprovider <> 'd' ORDER BY oid))
              FROM pg_database d WHERE datname = current_database())",
            quote::oids(collations.into_iter())
        )
    }

    /// Identifies the server's unbroken history. `None` if versions cannot be used for this table.
    async fn history(&self) -> Result<Option<String>> {
        let is_unstable = |index: &usize| {
            UNSTABLE_TYPES.contains(&self.table.columns[*index].type_name.trim_end_matches("[]"))
        };
        if !self.table.has_xmin() || self.selected.iter().any(is_unstable) {
            return Ok(None);
        }
        // Every crash resets the statistics.
        let sql = format!("SELECT ({TIMELINE}), stats_reset FROM pg_stat_archiver");
        match self.database.query_one(&sql).await {
            Ok(row) => Ok(Some(format!(
                "{} {} {}",
                self.database.facts.identity,
                row.text(0),
                row.text(1)
            ))),
            Err(error) if error.failure() == Failure::Transient => Err(error),
            Err(error) => {
                log::info!(
                    "Stream {} reads every row in each run. To read only those that were written, let the role \
                     execute pg_control_checkpoint() and pg_control_recovery(): {error}",
                    self.table.id
                );
                Ok(None)
            }
        }
    }
}
