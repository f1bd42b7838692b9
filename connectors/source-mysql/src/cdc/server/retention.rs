//! Whether the server keeps its binlog from one run to the next. By default, Amazon's and Azure's do not.

use tidemark_protocol::{Error, Result};
use tidemark_sql::cdc::Provider;

use super::files;
use crate::cdc::dump::{Dump, DumpStart};
use crate::database::Database;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// Returns a problem if the binlog is not kept at all, and warns if it is kept for less than a day.
pub(crate) async fn problem(database: &Database) -> Result<Option<Error>> {
    let remedy = remedy(database);
    let seconds = if database.provider.is_amazon() {
        // Amazon ignores `binlog_expire_logs_seconds`.
        let sql = "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'";
        let Ok(rows) = database.try_query(sql).await? else {
            return hidden_problem(database).await;
        };
        rows.first()
            .and_then(|row| row.number(0))
            .unwrap_or_default()
            .saturating_mul(HOUR)
    } else {
        match database
            .query_one("SELECT @@global.binlog_expire_logs_seconds")
            .await?
            .number(0)
        {
            // Zero means for ever, but on Azure it means until the service itself has read a file.
            Some(seconds) if seconds > 0 || database.provider == Provider::Azure => seconds,
            _ => return Ok(None),
        }
    };
    if seconds == 0 {
        return Ok(Some(Error::config(format!(
            "The server removes its binlog as soon as it can, so the changes between two runs would be \
             lost. {remedy}."
        ))));
    }
    if seconds < DAY {
        log::warn!(
            "The binlog is kept for only {seconds} seconds, so a longer pause between two runs loses \
             changes. {remedy}."
        );
    }
    Ok(None)
}

/// Estimates the retention from the remaining files, for a user who may not read Amazon's setting. The
/// shortest retention that can be set is an hour.
async fn hidden_problem(database: &Database) -> Result<Option<Error>> {
    let advice = format!(
        "{}. To let `check` read that setting, run: GRANT SELECT ON mysql.rds_configuration TO {};",
        remedy(database),
        database.user().await?
    );
    if is_purged_within_an_hour(database).await? {
        return Ok(Some(Error::config(format!(
            "The server has removed binlog of the last hour, so the changes between two runs would be lost. \
             {advice} Without that grant, `check` fails for up to an hour after the retention is set."
        ))));
    }
    log::warn!("The binlog's retention cannot be read, and by default there is none. {advice}");
    Ok(None)
}

async fn is_purged_within_an_hour(database: &Database) -> Result<bool> {
    // A missing privilege, or a binlog that is off, is reported by the rest of the check.
    let files = files(database).await.unwrap_or_default();
    let Some(oldest) = files.first().filter(|file| file.file_number() > 1) else {
        return Ok(false);
    };
    let Ok(Dump {
        created: Some(created),
        ..
    }) = Dump::open(database, DumpStart::At(oldest)).await
    else {
        return Ok(false);
    };
    Ok(database.now_micros().await? / 1_000_000 - i64::from(created) < HOUR.cast_signed())
}

/// How to keep the binlog for a week, which is the most that RDS allows. The text ends without a full stop.
pub(crate) fn remedy(database: &Database) -> String {
    if database.provider.is_amazon() {
        return "As the master user, run CALL mysql.rds_set_configuration('binlog retention hours', 168)"
            .to_owned();
    }
    let managed = database
        .provider
        .set("binlog_expire_logs_seconds", "604800 or more");
    managed.unwrap_or_else(|| "Raise the retention, binlog_expire_logs_seconds".to_owned())
}
