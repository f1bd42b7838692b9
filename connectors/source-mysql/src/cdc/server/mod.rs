//! Asks the server where its binlog ends, and whether it holds every change.

mod commits;
pub(super) mod provider;
pub(super) mod retention;

use std::collections::HashMap;

use tidemark_protocol::{Error, Result};

pub(super) use self::commits::wait_for_commits;
use super::position::{Gtids, Place};
use crate::database::{Database, Row};
use crate::failure::{self, NEEDS_GLOBAL_PRIVILEGE, classify};

pub(super) struct Status {
    pub(super) server: String,
    pub(super) end: Place,
    /// All of these lie before the end. Those that were just being committed may be missing.
    pub(super) gtids: Option<Gtids>,
    /// Whether tables' names have no case.
    pub(super) folds_names: bool,
}

impl Status {
    /// The inner errors are all the unmet prerequisites.
    pub(super) async fn ask(database: &Database, schema: &str) -> Result<Result<Self, Vec<Error>>> {
        let rows = database
            .query(
                "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_bin', 'binlog_format', 'binlog_row_image', \
                 'binlog_row_value_options', 'log_slave_updates', 'log_replica_updates', 'gtid_mode', \
                 'server_uuid', 'server_id', 'lower_case_table_names')",
            )
            .await?;
        let variables: HashMap<_, _> = rows.iter().map(|row| (row.text(0), row.text(1))).collect();
        let variable = |name: &str| variables.get(name).map_or("", |value| value);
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
        let folds_names = variable("lower_case_table_names") != "0";
        // MariaDB's GTIDs come first, so that none lies past the end.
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
            Err(error) if failure::number(&error) == Some(NEEDS_GLOBAL_PRIVILEGE) => {
                problems.push(grant_remedy(database, "REPLICATION CLIENT").await?);
                Vec::new()
            }
            Err(error) => return Err(classify(error)),
        };
        let row = status.last().filter(|row| row.len() > 1);
        let is_listed = |list: &str| {
            list.split(',')
                .any(|name| name == schema || (folds_names && name.eq_ignore_ascii_case(schema)))
        };
        if row.is_some_and(|row| {
            if row.text(2).is_empty() {
                is_listed(&row.text(3))
            } else {
                !is_listed(&row.text(2))
            }
        }) {
            problems.push(format!(
                "The binlog leaves out the database {schema}. {}",
                provider::log_database(database.provider)
            ));
        }
        let Some(row) = row.filter(|_| problems.is_empty()) else {
            return Ok(Err(problems.into_iter().map(Error::config).collect()));
        };
        let gtids = match database.is_mariadb {
            true => Some(status[0].text(0)),
            false => (variable("gtid_mode") == "ON").then(|| row.text(4)),
        };
        Ok(Ok(Self {
            server: variable(if database.is_mariadb {
                "server_id"
            } else {
                "server_uuid"
            })
            .to_owned(),
            end: place(row),
            gtids: gtids
                .map(|text| text.parse())
                .transpose()
                .map_err(Error::system)?,
            folds_names,
        }))
    }
}

/// Where the binlog ends now.
pub(super) async fn present(database: &Database) -> Result<Place> {
    Ok(place(&database.query_one(end_statement(database)).await?))
}

/// The server's time, in microseconds since 1970.
pub(super) async fn now(database: &Database) -> Result<i64> {
    let row = database
        .query_one("SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))")
        .await?;
    row.text(0).parse().map_err(Error::system)
}

/// The start of each file that is kept, oldest first.
pub(super) async fn files(database: &Database) -> Result<Vec<Place>> {
    Ok(database
        .query("SHOW BINARY LOGS")
        .await?
        .iter()
        .map(|row| Place::start_of(&row.text(0)))
        .collect())
}

pub(super) fn set_remedy(database: &Database, name: &str, value: &str) -> String {
    if let Some(remedy) = database.provider.set(name, value) {
        // Aurora applies `binlog_format` only then, and elsewhere open sessions keep their old value.
        return format!("{remedy}, and restart the server.");
    }
    match database.is_mariadb {
        true => format!("Run SET GLOBAL {name} = '{value}'; and put the same in the server's settings."),
        false => format!("Run: SET PERSIST {name} = '{value}';"),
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

fn place(row: &Row) -> Place {
    Place {
        file: row.text(0).into_owned(),
        offset: row.number(1).unwrap_or_default(),
    }
}

async fn is_replica(database: &Database) -> Result<bool> {
    let sql = match database.is_mariadb {
        true => {
            "SELECT 1 FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'SLAVES_RUNNING' AND VARIABLE_VALUE > 0"
        }
        false if database.release.as_slice() < &[8, 0, 22] => "SHOW SLAVE STATUS",
        false => "SHOW REPLICA STATUS",
    };
    // A missing privilege is reported for the binlog's end.
    Ok(database.try_query(sql).await?.is_ok_and(|rows| !rows.is_empty()))
}
