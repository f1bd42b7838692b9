//! Decides whether a write that was logged as a statement can have reached a followed table without naming it.
//!
//! It can through a view, a stored function or a trigger. The catalog hides those from a user who may only read, so
//! the write passes only if it is shown to have none of them.

use std::collections::HashSet;

use tidemark_protocol::Result;

use super::decode::statement::{Name, Write};
use crate::database::Database;
use crate::failure;
use crate::quote;

/// The errors for a call of a built-in function with no arguments, and for a keyword in the place of a function.
const BUILT_IN: [u16; 2] = [1582, 1064];

/// Remembers what has been shown to be harmless.
#[derive(Default)]
pub(super) struct LoggedWrites {
    plain_tables: HashSet<Name>,
    built_ins: HashSet<String>,
}

impl LoggedWrites {
    /// How the write may have reached other tables than it names, to end the sentence "a statement that …".
    pub(super) async fn doubt(&mut self, database: &Database, write: &Write) -> Result<Option<String>> {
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
                && let Some(doubt) = table_doubt(database, target).await?
            {
                return Ok(Some(doubt));
            }
            self.plain_tables.insert(target.clone());
        }
        Ok(None)
    }
}

/// Has the server parse a call, without running it.
async fn is_built_in(database: &Database, name: &str) -> Result<bool> {
    if name.contains('.') {
        return Ok(false);
    }
    let sql = format!(
        "PREPARE probe FROM {}; DEALLOCATE PREPARE probe",
        quote::text(&format!("SELECT {name}()"))
    );
    Ok(match database.try_query(&sql).await? {
        Err(error) => failure::number(&error).is_some_and(|number| BUILT_IN.contains(&number)),
        // It takes no arguments. If it is a stored function, the user may run it, and so sees it in the catalog.
        Ok(_) => {
            let name = quote::text(name.trim_matches('`'));
            let sql = format!("SELECT 1 FROM information_schema.ROUTINES WHERE ROUTINE_NAME = {name}");
            database.query(&sql).await?.is_empty()
        }
    })
}

async fn table_doubt(database: &Database, target: &Name) -> Result<Option<String>> {
    // The server allows no triggers here. Amazon RDS logs its heartbeat to such a table as a statement.
    if target.schema == "mysql" {
        return Ok(None);
    }
    let (schema, table, user) = (
        quote::text(&target.schema),
        quote::text(&target.table),
        database.user().await?,
    );
    let is_granted = format!("GRANTEE = {} AND PRIVILEGE_TYPE = 'TRIGGER'", quote::text(&user));
    let sql = format!(
        "SELECT EXISTS (SELECT 1 FROM information_schema.USER_PRIVILEGES WHERE {is_granted})
             OR EXISTS (SELECT 1 FROM information_schema.SCHEMA_PRIVILEGES WHERE {is_granted} AND {schema} LIKE TABLE_SCHEMA)
             OR EXISTS (SELECT 1 FROM information_schema.TABLE_PRIVILEGES
                        WHERE {is_granted} AND TABLE_SCHEMA = {schema} AND TABLE_NAME = {table}),
           EXISTS (SELECT 1 FROM information_schema.TABLES
                   WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {table} AND TABLE_TYPE = 'BASE TABLE'),
           EXISTS (SELECT 1 FROM information_schema.TRIGGERS
                   WHERE EVENT_OBJECT_SCHEMA = {schema} AND EVENT_OBJECT_TABLE = {table})"
    );
    let row = database.query_one(&sql).await?;
    let name = format!("{}.{}", quote::name(&target.schema), quote::name(&target.table));
    Ok(match (row.flag(0), row.flag(1), row.flag(2)) {
        (false, ..) => Some(format!(
            "writes {name}, whose triggers the user cannot see. If that is a table with none, it is enough to run \
             GRANT TRIGGER ON {name} TO {user}; and sync again"
        )),
        (_, false, _) => Some(format!("writes {name}, which is a view or is gone")),
        (_, _, true) => Some(format!("writes {name}, which has a trigger")),
        _ => None,
    })
}
