//! Finds the replication slot, and checks the server settings and the publication that reading it needs.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Result};
use tidemark_sql::cdc::{Provider, ServerClock};

use super::provider::{enable_logical_decoding, grant_replication, keep_more_wal, set_and_restart};
use crate::config::Cdc;
use crate::database::{Database, Row, ServerFacts};
use crate::quote;

/// A log sequence number: a byte offset in the write-ahead log.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Lsn(pub(super) u64);

impl FromStr for Lsn {
    type Err = &'static str;

    /// Accepts `0/16B3748`, or the plain number that Airbyte saves.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let half = |digits: &str| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let lsn = match text.split_once('/') {
            Some((high, low)) => half(high).zip(half(low)).map(|(high, low)| high << 32 | low),
            None => text.parse().ok(),
        };
        lsn.filter(|lsn| i64::try_from(*lsn).is_ok())
            .map(Self)
            .ok_or("not an LSN")
    }
}

impl TryFrom<String> for Lsn {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> Self {
        lsn.to_string()
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

pub(super) struct Slot {
    /// The slot sends nothing that was committed before this.
    pub(super) confirmed: Lsn,
    /// How many decimals the server's currency has.
    pub(super) money_decimals: u8,
    /// The LSN up to which a standby has replayed the WAL. `None` on a primary.
    pub(super) replayed: Option<Lsn>,
    pub(super) clock: ServerClock,
}

impl Slot {
    /// The outer error is a failed query. The inner errors are all the unmet prerequisites.
    pub(super) async fn find(
        database: &Database,
        cdc: &Cdc,
        provider: Provider,
    ) -> Result<Result<Self, Vec<Error>>> {
        if provider == Provider::Aurora && database.facts.is_standby {
            let problem = "An Aurora reader has no logical slots. Connect to the cluster's writer endpoint.";
            return Ok(Err(vec![Error::config(problem)]));
        }
        let slot = quote::text(&cdc.replication_slot);
        let publication = quote::text(&cdc.publication);
        let sql = format!(
            "SELECT current_setting('wal_level') = 'logical', current_setting('max_replication_slots') = '0',
                    s.slot_name IS NOT NULL, s.plugin = 'pgoutput' AND s.database = current_database()
                      AND to_jsonb(s) ->> 'two_phase' IS DISTINCT FROM 'true',
                    s.wal_status = 'lost' OR to_jsonb(s) ->> 'conflicting' = 'true'
                      OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
                    coalesce(s.confirmed_flush_lsn, '0/0'), p.oid IS NOT NULL,
                    p.pubinsert AND p.pubupdate AND p.pubdelete, p.pubtruncate, scale(0::money::numeric),
                    (SELECT rolname FROM pg_roles WHERE rolname = session_user AND NOT (rolreplication OR rolsuper)
                       AND current_setting('max_wal_senders') = '0'),
                    CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() END, to_jsonb(s) ->> 'synced' = 'true',
                    (extract(epoch FROM clock_timestamp()) * 1000000)::int8
             FROM (SELECT) one LEFT JOIN pg_replication_slots s ON s.slot_name::text = {slot}
             LEFT JOIN pg_publication p ON p.pubname::text = {publication}"
        );
        let row = database.query_one(&sql).await?;
        let problems = unmet_prerequisites(&row, &database.facts, cdc, provider);
        if !problems.is_empty() {
            return Ok(Err(problems.into_iter().map(Error::config).collect()));
        }
        Ok(Ok(Self {
            confirmed: row.parse(5)?,
            money_decimals: row.parse(9)?,
            replayed: row.get(11).map(|_| row.parse(11)).transpose()?,
            clock: ServerClock::new(row.parse(13)?),
        }))
    }
}
/// Explains each problem in the row of [`Slot::find`]'s query.
fn unmet_prerequisites(row: &Row, server: &ServerFacts, cdc: &Cdc, provider: Provider) -> Vec<String> {
    let [is_logical, allows_no_slot, has_slot, is_right_kind, is_lost] =
        [0, 1, 2, 3, 4].map(|index| row.flag(index));
    let [
        has_publication,
        publishes_rows,
        publishes_truncate,
        is_synced_copy,
    ] = [6, 7, 8, 12].map(|index| row.flag(index));
    let slot = &cdc.replication_slot;
    let publication = quote::name(&cdc.publication);
    let create = format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput');");
    let replace = format!("SELECT pg_drop_replication_slot('{slot}'); {create}");
    let publish =
        format!("ALTER PUBLICATION {publication} SET (publish = 'insert, update, delete, truncate');");

    let mut problems = Vec::new();
    if !is_logical {
        problems.push(format!(
            "`wal_level` is not logical. {}",
            enable_logical_decoding(provider)
        ));
    }
    if allows_no_slot {
        let remedy = set_and_restart(provider, "max_replication_slots", "10");
        problems.push(format!("No slot is allowed. {remedy}"));
    }
    if server.is_standby && server.version < 16_00_00 {
        problems.push(
            "The server is a standby, which has logical slots only from PostgreSQL 16 on. Connect to the \
             primary."
                .to_owned(),
        );
    }
    if server.is_standby && is_synced_copy {
        problems.push(format!(
            "The slot {slot} is this standby's copy, and cannot be read until a failover. Connect to the \
             primary."
        ));
    }
    // Managed services grant replication in other ways, so the login is normally what reports this. The query
    // names the role only when `max_wal_senders` is 0, which fails the login before the role is checked.
    if let Some(role) = row.get(10) {
        problems.push(format!(
            "The role may not replicate. {}",
            grant_replication(provider, role)
        ));
    }
    if !has_publication {
        problems.push(format!(
            "The publication {publication} does not exist. Run: CREATE PUBLICATION {publication} FOR TABLE …;"
        ));
    } else if !publishes_rows {
        problems.push(format!(
            "The publication {publication} leaves out some kinds of change. Run: {publish}"
        ));
    } else if !publishes_truncate {
        log::warn!(
            "The publication leaves out TRUNCATE, so a truncation shows only by the table's new files. Run: {publish}"
        );
    }
    if !slot
        .bytes()
        .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
    {
        problems.push(
            "`replication_slot` is not a slot's name. Use only lower-case letters, digits and underscores."
                .to_owned(),
        );
    } else if !has_slot {
        problems.push(format!(
            "The slot {slot} does not exist, as after a failover. In this database, as a role that may \
             replicate, run: {create}"
        ));
    } else if !is_right_kind {
        problems.push(format!(
            "The slot {slot} is not this database's, does not use pgoutput, or is two-phase. Name another, \
             or run: {replace}"
        ));
    }
    if is_lost {
        problems.push(format!(
            "The slot {slot} has lost its WAL, as when `max_slot_wal_keep_size` is exceeded. {}, and run: \
             {replace}",
            keep_more_wal(provider)
        ));
    }
    problems
}
