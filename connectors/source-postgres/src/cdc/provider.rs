//! Detects a managed service, and writes remedies that work there. Such services give nobody a superuser.

use tidemark_protocol::Result;
use tidemark_sql::cdc::Provider;

use crate::database::Database;
use crate::quote;

/// Each service has its own administrator role, and any role can see that this role exists.
pub(super) async fn detect(database: &Database) -> Result<Provider> {
    let sql =
        "SELECT to_regprocedure('aurora_version()') IS NOT NULL, to_regrole('rds_superuser') IS NOT NULL,
                      to_regrole('cloudsqlsuperuser') IS NOT NULL, to_regrole('azure_pg_admin') IS NOT NULL";
    let row = database.query_one(sql).await?;
    Ok(match [0, 1, 2, 3].map(|index| row.flag(index)) {
        [true, true, ..] => Provider::Aurora,
        [_, true, ..] => Provider::Rds,
        [.., true, _] => Provider::CloudSql,
        [.., true] => Provider::Azure,
        _ => Provider::SelfHosted,
    })
}

/// The remedy for a setting that takes effect only after a restart.
pub(crate) fn set_and_restart(provider: Provider, name: &str, value: &str) -> String {
    match provider.set(name, value) {
        Some(remedy) => format!("{remedy}, and restart the server."),
        None => format!("Run ALTER SYSTEM SET {name} = {value}; and restart the server."),
    }
}

/// Amazon and Google derive `wal_level` from a setting of their own.
pub(super) fn enable_logical_decoding(provider: Provider) -> String {
    match provider {
        Provider::Rds | Provider::Aurora => set_and_restart(provider, "rds.logical_replication", "1"),
        Provider::CloudSql => set_and_restart(provider, "cloudsql.logical_decoding", "on"),
        Provider::Azure | Provider::SelfHosted => set_and_restart(provider, "wal_level", "logical"),
    }
}

/// The remedy for a role that may not open replication connections.
pub(crate) fn grant_replication(provider: Provider, role: &str) -> String {
    let role = quote::name(role);
    match provider {
        Provider::Rds | Provider::Aurora => {
            format!("As the master user, run: GRANT rds_replication TO {role};")
        }
        Provider::CloudSql => {
            format!("As a member of cloudsqlsuperuser, run: ALTER ROLE {role} REPLICATION;")
        }
        Provider::Azure => format!("As the server's administrator, run: ALTER ROLE {role} REPLICATION;"),
        Provider::SelfHosted => format!("Run: ALTER ROLE {role} REPLICATION;"),
    }
}

/// The remedy for a slot that lost its WAL. It follows a mention of `max_slot_wal_keep_size`.
pub(super) fn keep_more_wal(provider: Provider) -> String {
    provider
        .set("max_slot_wal_keep_size", "more")
        .unwrap_or_else(|| "Raise that".to_owned())
}
