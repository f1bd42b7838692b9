//! Keeps XA transactions from their PREPARE, which has their rows, to their COMMIT, which may come runs later.
//!
//! None of this is in the state. One that was prepared before the run is searched for, so it is found on another
//! server too, and when it was prepared before the first snapshot.

use std::collections::HashMap;

use tidemark_sql::cdc::LogError;

use super::dump::{Dump, Start, ended_early};
use super::groups::{Ending, Group, Groups, Step};
use super::names::Names;
use super::position::Place;
use super::server;
use crate::database::Database;

/// The rows of a larger one are fetched again when it commits.
const LARGEST_HELD: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Prepared(HashMap<String, Group>);

impl Prepared {
    pub(super) fn add(&mut self, xid: String, mut group: Group) {
        group
            .held
            .take_if(|held| !held.is_empty() && group.size > LARGEST_HELD);
        self.0.insert(xid, group);
    }

    pub(super) fn forget(&mut self, xid: &str) {
        self.0.remove(xid);
    }

    /// Hands over the transaction that is committed at a place.
    pub(super) async fn take(
        &mut self,
        xid: &str,
        commit: &Place,
        database: &Database,
        names: &Names,
    ) -> Result<Group, LogError> {
        if let Some(group) = self.0.remove(xid) {
            return Ok(group);
        }
        for file in server::files(database)
            .await?
            .iter()
            .rev()
            .filter(|file| file.order(commit).is_lt())
        {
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

    /// Those that a file prepares and does not end, up to a place.
    async fn left_open(
        file: &Place,
        until: &Place,
        database: &Database,
        names: &Names,
    ) -> Result<Self, LogError> {
        let (mut groups, mut open) = (
            Groups::new(Dump::open(database, Start::At(file)).await?, database, names),
            Self::default(),
        );
        while groups.dump.place.file == file.file && groups.dump.place.order(until).is_lt() {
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
