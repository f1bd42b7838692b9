//! Decides whether a part with new files still holds the rows that were delivered.
//!
//! The proofs rest on `xmin`: `VACUUM FULL` and `CLUSTER` keep it, and every rewrite that can change values
//! gives each row a new one. Storage other than the heap has no such proof, and its file size does not show
//! that it is empty. Without a proof, the contents are unknown and the part is read again.

use tidemark_protocol::Result;
use tidemark_table::basis::PartContents;

use super::{MAX_XID_DISTANCE, StoredPart};
use crate::database::Database;
use crate::quote;
use crate::table::{Table, TableKind};

/// The condition on `c`, a `pg_class`, and `n`, its `pg_namespace`, for a table that shows the role all rows.
const IS_READABLE: &str = "has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') \
                           AND NOT row_security_active(c.oid)";

/// The SQL condition for a row that was committed before the `saved` snapshot. `None` if transaction ids may
/// have wrapped around since. A snapshot's text is `oldest open id:next id:open ids`.
pub(super) fn was_written_before(saved: &str, present: &str, is_standby: bool) -> Option<String> {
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
    if next_now.checked_sub(*next)? >= MAX_XID_DISTANCE {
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

/// Examines the rows of one part. `is_old` is the condition for a row from before its files were replaced.
pub(super) async fn part_contents(
    database: &Database,
    table: &Table,
    stored: &StoredPart,
    is_old: Option<&str>,
) -> Result<PartContents> {
    let part = stored.oid;
    // A view's rows can change when a table under it is emptied.
    let if_empty = if table.kind == TableKind::Derived && is_old.is_some() {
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
    // pg_repack and pg_squeeze fill new files first, and then swap in the table's and its indexes' files in
    // one transaction. So after either tool, the table and all its indexes have the same `xmin`.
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
    let may_have_rows = found.flag(1);
    let is_readable = found.flag(2);
    let may_be_repacked = found.flag(5);
    if !may_have_rows {
        return Ok(if_empty);
    }
    if found.text(6) == "m" && is_old.is_some() {
        // A refresh is the normal way to write a materialized view, and leaves most rows as they were.
        return Ok(PartContents::Copied);
    }
    let rows = if is_readable {
        format!("SELECT FROM ONLY {} WHERE true", found.text(0))
    } else if table.has_xmin() {
        format!(
            "SELECT FROM {} WHERE tableoid = {part}",
            quote::relation(&table.id)
        )
    } else {
        return Ok(PartContents::Unknown);
    };
    // The transaction that installed the new files, and the oldest id that the files can hold.
    let installed = format!("'{}'::xid", found.text(3));
    let frozen = format!("'{}'::xid", found.text(4));
    let is_kept = match is_old {
        Some(is_old) => format!("{is_old} AND NOT xmin = {installed}"),
        None => "false".to_owned(),
    };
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

/// Whether a query finds no row in the part itself, ignoring its children. A foreign table is never queried.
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
