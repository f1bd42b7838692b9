//! The slot and the publication, and what the server lacks for them to be read.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tidemark_protocol::{Error, Result};
use tidemark_sql::cdc::{Provider, ServerClock};

use super::provider::{enable_logical_decoding, grant_replication, keep_more_wal, set_and_restart};
use crate::config::Cdc;
use crate::database::Database;
use crate::quote;

/// A place in the write-ahead log.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Lsn(pub(super) u64);

impl FromStr for Lsn {
    type Err = &'static str;

    /// Takes `0/16B3748`, or the number that Airbyte saves.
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
    /// How far a standby has come.
    pub(super) replayed: Option<Lsn>,
    pub(super) clock: ServerClock,
}

impl Slot {
    /// The inner errors are all the unmet prerequisites.
    pub(super) async fn find(
        database: &Database,
        cdc: &Cdc,
        provider: Provider,
    ) -> Result<Result<Self, Vec<Error>>> {
        if provider == Provider::Aurora && database.facts.is_standby {
            let problem = "An Aurora reader has no logical slots. Connect to the cluster's writer endpoint.";
            return Ok(Err(vec![Error::config(problem)]));
        }
        let (slot, publication) = (quote::text(&cdc.replication_slot), quote::text(&cdc.publication));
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
        let [is_logical, allows_no_slot, has_slot, slot_fits, is_lost] =
            [0, 1, 2, 3, 4].map(|index| row.flag(index));
        let [has_publication, publishes_rows, publishes_truncate, is_copy] =
            [6, 7, 8, 12].map(|index| row.flag(index));
        let (slot, publication) = (cdc.replication_slot.as_str(), quote::name(&cdc.publication));
        let create = format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput');");
        let replace = format!("SELECT pg_drop_replication_slot('{slot}'); {create}");
        let publish =
            format!("ALTER PUBLICATION {publication} SET (publish = 'insert, update, delete, truncate');");
        let is_name = slot
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        let demands = [
            (is_logical, format!("`wal_level` is not logical. {}", enable_logical_decoding(provider))),
            (!allows_no_slot, format!("No slot is allowed. {}", set_and_restart(provider, "max_replication_slots", "10"))),
            (
                !database.facts.is_standby || database.facts.version >= 16_00_00,
                "The server is a standby, which has logical slots only from PostgreSQL 16 on. Connect to the primary.".to_owned(),
            ),
            (
                !(database.facts.is_standby && is_copy),
                format!("The slot {slot} is this standby's copy, and cannot be read until a failover. Connect to the primary."),
            ),
            // Managed services grant this in other ways, so it is left to the login unless no sender lets that get so far.
            (row.get(10).is_none(), format!("The role may not replicate. {}", grant_replication(provider, row.text(10)))),
            (has_publication, format!("The publication {publication} does not exist. Run: CREATE PUBLICATION {publication} FOR TABLE …;")),
            (!has_publication || publishes_rows, format!("The publication {publication} leaves out some kinds of change. Run: {publish}")),
            (is_name, "`replication_slot` is not a slot's name. Use only lower-case letters, digits and underscores.".to_owned()),
            (has_slot || !is_name, format!("The slot {slot} does not exist, as after a failover. In this database, as a role that may replicate, run: {create}")),
            (
                !has_slot || slot_fits,
                format!("The slot {slot} is not this database's, does not use pgoutput, or is two-phase. Name another, or run: {replace}"),
            ),
            (
                !is_lost,
                format!("The slot {slot} has lost its WAL, as when `max_slot_wal_keep_size` is exceeded. {}, and run: {replace}", keep_more_wal(provider)),
            ),
        ];
        if publishes_rows && !publishes_truncate {
            log::warn!("The publication leaves out TRUNCATE, so one will draw no warning. Run: {publish}");
        }
        let problems: Vec<_> = demands
            .into_iter()
            .filter(|(is_met, _)| !is_met)
            .map(|(_, problem)| Error::config(problem))
            .collect();
        if !problems.is_empty() {
            return Ok(Err(problems));
        }
        Ok(Ok(Self {
            confirmed: row.parse(5)?,
            money_decimals: row.parse(9)?,
            replayed: row.get(11).map(|_| row.parse(11)).transpose()?,
            clock: ServerClock::new(row.parse(13)?),
        }))
    }
}
