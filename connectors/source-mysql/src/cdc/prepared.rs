//! Keeps XA transactions from their PREPARE, which has their rows, until their COMMIT, which may come in a
//! later run.
//!
//! Nothing here is saved in the state. A transaction that was prepared before this run is searched for in the
//! binlog, which also works after a failover, and for one that was prepared before the first snapshot.
//!
//! After a crash, MariaDB can find a transaction still prepared although its end is in the binlog, and then logs an
//! end again. So an end does not count if the server has restarted since. Sending the rows twice is harmless, because
//! the transaction has kept them locked.

use std::collections::HashMap;

use tidemark_sql::cdc::LogError;

use super::dump::ended_early;
use super::groups::{Ending, Group, GroupReader, Step};
use super::names::FollowedNames;
use super::position::FilePosition;
use super::server;
use crate::database::Database;

/// The rows of a larger transaction are not kept in memory, but fetched again when it commits.
const MAX_BUFFERED_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct PreparedTransactions(HashMap<String, Group>);

impl PreparedTransactions {
    pub(super) fn add(&mut self, xid: String, mut group: Group) {
        let has_rows = group.buffered.as_ref().is_some_and(|rows| !rows.is_empty());
        if has_rows && group.size > MAX_BUFFERED_BYTES {
            group.buffered = None;
        }
        self.0.insert(xid, group);
    }

    pub(super) fn forget(&mut self, xid: &str) {
        self.0.remove(xid);
    }

    /// Removes and returns the transaction that commits at `commit`. If this run has not seen its PREPARE,
    /// the earlier files are searched, newest first.
    pub(super) async fn take(
        &mut self,
        xid: &str,
        commit: &FilePosition,
        database: &Database,
        names: &FollowedNames,
    ) -> Result<Group, LogError> {
        if let Some(group) = self.0.remove(xid) {
            return Ok(group);
        }
        let files = server::files(database).await?;
        let mut has_restarted = false;
        for file in files.iter().rev().filter(|file| file.order(commit).is_lt()) {
            let mut search = FileSearch::run(file, xid, has_restarted, commit, database, names).await?;
            has_restarted |= search.follows_restart;
            if let Some(group) = search.open.0.remove(xid) {
                // What an older file leaves open may have ended since, so only the commit's file is remembered.
                if file.file == commit.file {
                    self.0.extend(search.open.0);
                }
                return Ok(group);
            }
            if search.has_ended {
                return Err(LogError::Lost(format!(
                    "the XA transaction {xid} was prepared without being logged"
                )));
            }
        }
        Err(LogError::Lost(format!(
            "the XA transaction {xid} was prepared in a binlog that has been purged. {}",
            server::retention::remedy(database)
        )))
    }
}

/// What one file holds of XA transactions, before the commit whose PREPARE is wanted.
#[derive(Default)]
struct FileSearch {
    /// The transactions that have not ended.
    open: PreparedTransactions,
    /// Whether a transaction with the wanted id has ended, with no restart since to explain a second end.
    has_ended: bool,
    follows_restart: bool,
}

impl FileSearch {
    async fn run(
        file: &FilePosition,
        wanted: &str,
        has_restarted_since: bool,
        commit: &FilePosition,
        database: &Database,
        names: &FollowedNames,
    ) -> Result<Self, LogError> {
        let mut groups = GroupReader::open_at(file, database, names).await?;
        let mut search = Self {
            follows_restart: groups.dump.follows_restart,
            ..Self::default()
        };
        while groups.dump.position.file == file.file && groups.dump.position.order(commit).is_lt() {
            let mut group = match groups.next().await? {
                Step::Group(group) => group,
                Step::End => return Err(ended_early().into()),
                _ => continue,
            };
            match std::mem::take(&mut group.ending) {
                Ending::Prepare(xid) => search.open.add(xid, *group),
                Ending::CommitPrepared(xid) | Ending::RollBackPrepared(xid) => {
                    let is_wanted = xid == wanted;
                    if is_wanted && has_restarted_since {
                        continue;
                    }
                    search.has_ended |= is_wanted;
                    search.open.forget(&xid);
                }
                Ending::Commit => {}
            }
        }
        Ok(search)
    }
}
