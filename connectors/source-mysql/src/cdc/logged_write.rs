//! Decides whether a write that was logged as a statement can have reached a followed table without naming
//! it.
//!
//! It can do so through a view, a stored function or a trigger. The catalog hides those from a read-only
//! user, so a write counts as harmless only if it is proven to involve none of them.

use std::collections::HashSet;

use tidemark_protocol::Result;

use super::decode::statement::{TableName, Write};
use crate::database::Database;
use crate::quote;

/// The errors for a call of a built-in function with no arguments, and for a keyword in the place of a
/// function.
const BUILT_IN: [u16; 2] = [1582, 1064];

/// Caches the tables and functions that were proven harmless.
#[derive(Default)]
pub(super) struct LoggedWrites {
    plain_tables: HashSet<TableName>,
    built_ins: HashSet<String>,
}

impl LoggedWrites {
    /// How the write may have reached other tables than it names, to end the sentence "a statement that …".
    pub(super) async fn indirect_write(
        &mut self,
        database: &Database,
        write: &Write,
    ) -> Result<Option<String>> {
        if write.is_joined {
            return Ok(Some(
                "joins tables, which may be views or have triggers".to_owned(),
            ));
        }
        for call in &write.calls {
            if !self.built_ins.contains(call) && !is_built_in(database, call).await? {
                return Ok(Some(format!("calls {call}, which may write to it")));
            }
            self.built_ins.insert(call.clone());
        }
        for target in &write.targets {
            if !self.plain_tables.contains(target)
                && let Some(reason) = indirect_write_through(database, target).await?
            {
                return Ok(Some(reason));
            }
            self.plain_tables.insert(target.clone());
        }
        Ok(None)
    }
}

/// Whether a name is a built-in function or a keyword. The server parses a call of it, and does not run the
/// call.
async fn is_built_in(database: &Database, name: &str) -> Result<bool> {
    if name.contains('.') {
        return Ok(false);
    }
    let sql = format!(
        "PREPARE probe FROM {}; DEALLOCATE PREPARE probe",
        quote::text(&format!("SELECT {name}()"))
    );
    Ok(match database.try_query(&sql).await? {
        Err(error) => BUILT_IN.contains(&error.number),
        // The function takes no arguments. If it is a stored one, the user may run it, and so sees it in the
        // catalog.
        Ok(_) => {
            let name = quote::text(name.trim_matches('`'));
            let sql = format!("SELECT 1 FROM information_schema.ROUTINES WHERE ROUTINE_NAME = {name}");
            database.query(&sql).await?.is_empty()
        }
    })
}

/// Why a write to this table may have changed others, or `None` if it is a plain table with no triggers.
async fn indirect_write_through(database: &Database, target: &TableName) -> Result<Option<String>> {
    // The server allows no triggers here. Amazon RDS logs its heartbeat to such a table as a statement.
    if target.schema == "mysql" {
        return Ok(None);
    }
    let schema = quote::text(&target.schema);
    let table = quote::text(&target.table);
    let user = database.user().await?;
    let is_granted = format!("GRANTEE = {} AND PRIVILEGE_TYPE = 'TRIGGER'", quote::text(&user));
    let sql = format!(
        "SELECT EXISTS (SELECT 1 FROM information_schema.USER_PRIVILEGES WHERE {is_granted})
             OR EXISTS (SELECT 1 FROM information_schema.SCHEMA_PRIVILEGES WHERE {is_granted} \
               AND {schema} LIKE TABLE_SCHEMA)
             OR EXISTS (SELECT 1 FROM information_schema.TABLE_PRIVILEGES
                        WHERE {is_granted} AND TABLE_SCHEMA = {schema} AND TABLE_NAME = {table}),
           EXISTS (SELECT 1 FROM information_schema.TABLES
                   WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {table} AND TABLE_TYPE = 'BASE TABLE'),
           EXISTS (SELECT 1 FROM information_schema.TRIGGERS
                   WHERE EVENT_OBJECT_SCHEMA = {schema} AND EVENT_OBJECT_TABLE = {table})"
    );
    let row = database.query_one(&sql).await?;
    let name = format!("{}.{}", quote::name(&target.schema), quote::name(&target.table));
    let sees_triggers = row.flag(0);
    let is_table = row.flag(1);
    let has_trigger = row.flag(2);
    Ok(match (sees_triggers, is_table, has_trigger) {
        (false, ..) => Some(format!(
            "writes {name}, whose triggers the user cannot see. If that is a table with none, \
             it is enough to run GRANT TRIGGER ON {name} TO {user}; and sync again"
        )),
        (_, false, _) => Some(format!("writes {name}, which is a view or is gone")),
        (_, _, true) => Some(format!("writes {name}, which has a trigger")),
        _ => None,
    })
}
