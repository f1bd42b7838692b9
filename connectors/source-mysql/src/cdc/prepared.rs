//! Keeps XA transactions from their PREPARE, which has their rows, until their COMMIT, which may come in a
//! later run.
//!
//! Nothing here is saved in the state. A transaction that was prepared before this run is searched for in the
//! binlog, which also works after a failover, and for one that was prepared before the first snapshot.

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
        for file in files.iter().rev().filter(|file| file.order(commit).is_lt()) {
            for (xid, group) in Self::left_open(file, commit, database, names).await?.0 {
                self.0.entry(xid).or_insert(group);
            }
            if let Some(group) = self.0.remove(xid) {
                return Ok(group);
            }
        }
        Err(LogError::Lost(format!(
            "the XA transaction {xid} was prepared in a binlog that has been purged. {}",
            server::retention::remedy(database)
        )))
    }

    /// The transactions that a file prepares before `until`, and neither commits nor rolls back.
    async fn left_open(
        file: &FilePosition,
        until: &FilePosition,
        database: &Database,
        names: &FollowedNames,
    ) -> Result<Self, LogError> {
        let mut groups = GroupReader::open_at(file, database, names).await?;
        let mut open = Self::default();
        while groups.dump.position.file == file.file && groups.dump.position.order(until).is_lt() {
            match groups.next().await? {
                Step::Group(mut group) => match std::mem::take(&mut group.ending) {
                    Ending::Prepare(xid) => open.add(xid, *group),
                    Ending::CommitPrepared(xid) | Ending::RollBackPrepared(xid) => open.forget(&xid),
                    Ending::Commit => {}
                },
                Step::End => return Err(ended_early().into()),
                _ => {}
            }
        }
        Ok(open)
    }
}
