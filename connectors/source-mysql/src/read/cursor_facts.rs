//! What the server says about a cursor: its index, its zone, and whether its writers can be seen.

use tidemark_protocol::cursor::Transactions;
use tidemark_protocol::{Error, Result};
use tidemark_sql::backend::{CursorFacts, CursorSupport, OpenTransactions};
use tidemark_sql::read::CursorColumn;
use tidemark_table::{Column, CursorKind, StreamOptions};

use super::{OpenTable, transactions};
use crate::quote;

/// A replica applies rows under the user `system user`, and is nearly always read-only.
const IS_REPLICA: &str = "SELECT CONCAT(@@global.read_only) NOT IN ('0', 'OFF') \
    OR @@global.innodb_read_only OR EXISTS (SELECT 1 FROM information_schema.PROCESSLIST \
    WHERE USER = 'system user' AND COMMAND <> 'Daemon')";

const WITHOUT_PROCESS: &str = "without the PROCESS privilege";

impl CursorSupport for OpenTable {
    async fn cursor_facts(
        &self,
        column: &Column,
        cursor: &CursorColumn,
        options: &StreamOptions,
    ) -> Result<CursorFacts> {
        let id = &self.table.common.id;
        let name = quote::name(&column.name);
        let is_indexed = cursor.expression == name && self.table.indexed.contains(&column.name);
        let has_other_collation = cursor.kind == CursorKind::Text;
        let index_remedy = match options.cursor_fallback {
            _ if is_indexed || has_other_collation || self.table.common.is_derived => None,
            Some(_) => Some(
                "Add an indexed generated column that holds the fallback, and make it the cursor.".to_owned(),
            ),
            None => Some(format!(
                "Run: ALTER TABLE {} ADD INDEX ({name});",
                quote::relation(id)
            )),
        };
        // Asked for each stream, since a failover or a REVOKE can come in the middle of a run.
        let hidden_writers = if !transactions::can_see_transactions(&self.database).await? {
            Some(WITHOUT_PROCESS)
        } else if self.database.query_one(IS_REPLICA).await?.flag(0) {
            Some("on a replica")
        } else {
            None
        };
        let mut now = "NOW(6)".to_owned();
        let mut mark = "highest".to_owned();
        if matches!(cursor.kind, CursorKind::Date | CursorKind::LocalTime) {
            let zone = self.zone(options).await?;
            now = format!("CONVERT_TZ(NOW(6), '+00:00', {zone})");
            if cursor.kind == CursorKind::LocalTime {
                // Near a change of daylight saving time, the mark stays behind by the size of the change.
                // That size is how much the six hours of local time around the highest value differ from six
                // real hours.
                let [from, to] = ["-", "+"]
                    .map(|sign| format!("CONVERT_TZ(highest {sign} INTERVAL 3 HOUR, {zone}, '+00:00')"));
                mark = format!(
                    "highest - INTERVAL COALESCE(ABS(TIMESTAMPDIFF(SECOND, {from}, {to}) - 6 * 3600), \
                     0) SECOND"
                );
            }
        }
        Ok(CursorFacts {
            is_indexed,
            index_remedy,
            has_other_collation,
            encodes_text: false,
            hidden_writers,
            now,
            mark,
        })
    }

    async fn open_transactions(
        &self,
        facts: &CursorFacts,
        awaited: &[&Transactions],
    ) -> Result<OpenTransactions> {
        transactions::list(
            &self.database,
            facts.hidden_writers != Some(WITHOUT_PROCESS),
            awaited,
        )
        .await
    }
}

impl OpenTable {
    /// The time zone of a `DATE` or `DATETIME` cursor, as a SQL literal.
    async fn zone(&self, options: &StreamOptions) -> Result<String> {
        let Some(zone) = &options.cursor_timezone else {
            return Ok(quote::text(&self.database.zone));
        };
        let literal = quote::text(if zone.eq_ignore_ascii_case("UTC") {
            "+00:00"
        } else {
            zone
        });
        let known = self
            .database
            .query_one(&format!(
                "SELECT CONVERT_TZ(NOW(), '+00:00', {literal}) IS NOT NULL"
            ))
            .await?;
        if known.flag(0) {
            return Ok(literal);
        }
        Err(Error::config(format!(
            "`cursor_timezone` is `{zone}`, which the server does not know. \
             Load its zone tables with mysql_tzinfo_to_sql, or give an offset such as +05:30."
        )))
    }
}
