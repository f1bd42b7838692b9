//! Asks the server where its binlog ends, and whether it holds every change.

mod commits;
pub(super) mod provider;
pub(super) mod retention;

use std::collections::HashMap;

use tidemark_protocol::{Error, Result};

pub(super) use self::commits::wait_for_commits;
use super::position::{FilePosition, GtidSet};
use crate::database::{Database, Row};
use crate::failure::NEEDS_GLOBAL_PRIVILEGE;

pub(super) struct BinlogStatus {
    pub(super) server: String,
    pub(super) end: FilePosition,
    /// Transactions that lie before `end`. Those that were being committed at that moment may be missing.
    pub(super) gtids: Option<GtidSet>,
    /// Whether the server ignores case in the names of tables.
    pub(super) ignores_case: bool,
}

impl BinlogStatus {
    /// The inner error lists every unmet prerequisite of change data capture.
    pub(super) async fn ask(database: &Database, schema: &str) -> Result<Result<Self, Vec<Error>>> {
        let rows = database
            .query(
                "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_bin', 'binlog_format', \
                 'binlog_row_image', 'binlog_row_value_options', 'log_slave_updates', \
                 'log_replica_updates', 'gtid_mode', 'server_uuid', 'server_id', 'lower_case_table_names')",
            )
            .await?;
        let variables: HashMap<_, _> = rows.iter().map(|row| (row.text(0), row.text(1))).collect();
        let variable = |name: &str| variables.get(name).map_or("", |value| value);
        let mut problems = setting_problems(database, variable).await?;
        let ignores_case = variable("lower_case_table_names") != "0";
        // MariaDB's GTIDs are read before the end, so that none of them lies past it.
        let before = if database.is_mariadb {
            "SELECT @@gtid_binlog_pos; "
        } else {
            ""
        };
        let status = match database
            .try_query(&format!("{before}{}", end_statement(database)))
            .await?
        {
            Ok(rows) => rows,
            Err(error) if error.number == NEEDS_GLOBAL_PRIVILEGE => {
                problems.push(grant_remedy(database, "REPLICATION CLIENT").await?);
                Vec::new()
            }
            Err(error) => return Err(error.into()),
        };
        let row = status.last().filter(|row| row.len() > 1);
        if row.is_some_and(|row| !logs_schema(row, schema, ignores_case)) {
            problems.push(format!(
                "The binlog leaves out the database {schema}. {}",
                provider::log_database(database.provider)
            ));
        }
        let Some(row) = row.filter(|_| problems.is_empty()) else {
            return Ok(Err(problems.into_iter().map(Error::config).collect()));
        };
        let (server, gtids) = if database.is_mariadb {
            (variable("server_id"), Some(status[0].text(0)))
        } else {
            (
                variable("server_uuid"),
                (variable("gtid_mode") == "ON").then(|| row.text(4)),
            )
        };
        Ok(Ok(Self {
            server: server.to_owned(),
            end: file_position(row),
            gtids: gtids
                .map(|text| text.parse())
                .transpose()
                .map_err(Error::system)?,
            ignores_case,
        }))
    }
}

/// What is wrong with the server's global variables, each with its remedy.
async fn setting_problems<'a>(
    database: &Database,
    variable: impl Fn(&str) -> &'a str,
) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    if variable("log_bin") != "ON" {
        problems.push(format!(
            "The binlog is off. {}",
            provider::enable_binlog(database.provider)
        ));
    }
    for (name, wanted) in [
        ("binlog_format", "ROW"),
        ("binlog_row_image", "FULL"),
        ("binlog_row_value_options", ""),
    ] {
        if variable(name) != wanted {
            problems.push(format!(
                "`{name}` is {}. {}",
                variable(name),
                set_remedy(database, name, wanted)
            ));
        }
    }
    if ![variable("log_slave_updates"), variable("log_replica_updates")].contains(&"ON")
        && is_replica(database).await?
    {
        problems.push(format!(
            "The server is a replica that does not log what it applies. {}",
            provider::log_applied_changes(database.provider)
        ));
    }
    Ok(problems)
}

/// Whether `binlog_do_db` and `binlog_ignore_db`, as the row of the binlog's status has them, let a schema
/// through.
fn logs_schema(status: &Row, schema: &str, ignores_case: bool) -> bool {
    let is_listed = |list: &str| {
        list.split(',')
            .any(|name| name == schema || (ignores_case && name.eq_ignore_ascii_case(schema)))
    };
    let (included, ignored) = (status.text(2), status.text(3));
    if included.is_empty() {
        !is_listed(&ignored)
    } else {
        is_listed(&included)
    }
}

/// Where the binlog ends now.
pub(super) async fn current_end(database: &Database) -> Result<FilePosition> {
    Ok(file_position(&database.query_one(end_statement(database)).await?))
}

/// The start of each file that is kept, oldest first.
pub(super) async fn files(database: &Database) -> Result<Vec<FilePosition>> {
    Ok(database
        .query("SHOW BINARY LOGS")
        .await?
        .iter()
        .map(|row| FilePosition::start_of(&row.text(0)))
        .collect())
}

pub(super) fn set_remedy(database: &Database, name: &str, value: &str) -> String {
    if let Some(remedy) = database.provider.set(name, value) {
        // Aurora applies `binlog_format` only at a restart, and elsewhere open sessions keep their old value.
        return format!("{remedy}, and restart the server.");
    }
    if database.is_mariadb {
        format!("Run SET GLOBAL {name} = '{value}'; and put the same in the server's settings.")
    } else {
        format!("Run: SET PERSIST {name} = '{value}';")
    }
}

pub(super) async fn grant_remedy(database: &Database, privilege: &str) -> Result<String> {
    Ok(format!(
        "The user lacks {privilege}. Run: GRANT {privilege} ON *.* TO {};",
        database.user().await?
    ))
}

fn end_statement(database: &Database) -> &'static str {
    if !database.is_mariadb && database.release.as_slice() >= &[8, 2] {
        "SHOW BINARY LOG STATUS"
    } else {
        "SHOW MASTER STATUS"
    }
}

fn file_position(row: &Row) -> FilePosition {
    FilePosition {
        file: row.text(0).into_owned(),
        offset: row.number(1).unwrap_or_default(),
    }
}

async fn is_replica(database: &Database) -> Result<bool> {
    let sql = if database.is_mariadb {
        "SELECT 1 FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'SLAVES_RUNNING' \
         AND VARIABLE_VALUE > 0"
    } else if database.release.as_slice() < &[8, 0, 22] {
        "SHOW SLAVE STATUS"
    } else {
        "SHOW REPLICA STATUS"
    };
    // A missing privilege is ignored here, because the query for the binlog's end reports it.
    Ok(database.try_query(sql).await?.is_ok_and(|rows| !rows.is_empty()))
}
