//! Reads the binlog from a saved position to the end.
//!
//! An offset is used only on the server that gave it, and in a file that was created at the same time. Anything else
//! goes by GTID, and only on a server that has all that was sent. Checkpoints lie between groups.

use chrono::{TimeDelta, Utc};
use tidemark_sql::cdc::{ChangeWriter, FollowedTable, LogError};

use super::apply::Applier;
use super::dump::{Dump, Start, ended_early};
use super::groups::{Groups, Step};
use super::names::Names;
use super::position::{Gtids, Position};
use super::{Binlog, server};
use crate::table::Table;

pub(super) async fn read(
    binlog: &Binlog,
    mut position: Position,
    tables: &[&FollowedTable<Table>],
    changes: &mut ChangeWriter<'_, Binlog>,
) -> Result<(), LogError> {
    let status = &binlog.status;
    // A table that starts at a given position has joined with today's layout, which it need not have had there.
    if !changes.is_resumed() && position.created.is_none() {
        for table in tables {
            changes
                .saved_table(table)
                .into_iter()
                .for_each(|saved| *saved = None);
        }
    }
    if position.server != status.server {
        changes.skip_cursors_ahead();
    } else if position.place.as_ref() == Some(&status.end) && position.created.is_some() {
        return Ok(changes.checkpoint(position).await?);
    }
    let dump = resume(binlog, &mut position).await?;
    if position.server != status.server {
        position.server.clone_from(&status.server);
        changes.checkpoint(position.clone()).await?;
    }
    let names = Names::new(tables.iter().map(|table| &table.common.id), status.folds_names);
    let mut groups = Groups::new(dump, &binlog.source.database, &names);
    let mut applier = Applier::new(binlog, &names, tables, changes);
    let mut seen = position.gtids.clone().unwrap_or_default();
    let is_at_end = loop {
        if position
            .place
            .as_ref()
            .is_some_and(|place| place.order(&status.end).is_ge())
        {
            break true;
        }
        // No dump can start that far into a file. The next file follows at once.
        if changes.is_checkpoint_due(0)
            && position
                .place
                .as_ref()
                .is_none_or(|place| place.offset <= u32::MAX.into())
        {
            changes.checkpoint(with_gtids(&position, &seen)).await?;
        }
        match groups.next().await? {
            Step::Group(group) if group.start.order(&status.end).is_ge() => break true,
            Step::Group(group) if changes.is_past_end(group.micros) => {
                if group.micros > (Utc::now() + TimeDelta::minutes(5)).timestamp_micros() {
                    log::warn!(
                        "The commit after {position} is dated in the future, and holds up all later ones. Run once without `end_date`."
                    );
                }
                break false;
            }
            Step::Group(group) => {
                // After a failover, the new server's files can have a transaction that was sent behind one that was not.
                if group.gtid.is_none_or(|gtid| seen.add(gtid)) {
                    applier.apply(*group, &groups.dump.place, changes).await?;
                }
            }
            // By GTID the server leaves transactions out, so only a group shows how far it has come.
            Step::Between if position.place.is_none() => continue,
            Step::End
                if position.place.is_none() && status.gtids.as_ref().is_some_and(|all| seen.covers(all)) =>
            {
                break true;
            }
            Step::End => return Err(ended_early().into()),
            Step::Between | Step::Rows(_) => {}
        }
        if groups.dump.created.is_some() {
            (position.place, position.created) = (Some(groups.dump.place.clone()), groups.dump.created);
        }
    };
    drop(groups);
    position = with_gtids(&position, &seen);
    if is_at_end {
        applier.catch_up(changes).await?;
        position.gtids = status.gtids.as_ref().map(|all| {
            seen.fill_in(all);
            seen
        });
    }
    Ok(changes.checkpoint(position).await?)
}

/// A set that lacks the transactions before the run would have the server send them all.
fn with_gtids(position: &Position, seen: &Gtids) -> Position {
    Position {
        gtids: position.gtids.as_ref().map(|_| seen.clone()),
        ..position.clone()
    }
}

/// Starts the dump. If that goes by GTID, the position loses its place.
async fn resume(binlog: &Binlog, position: &mut Position) -> Result<Dump, LogError> {
    let (database, status) = (&binlog.source.database, &binlog.status);
    let reset = || LogError::Lost("the server's binlog was reset, or the server was restored".to_owned());
    if let Some(place) = position
        .place
        .as_ref()
        .filter(|_| position.server == status.server)
    {
        if place.order(&status.end).is_gt() {
            return Err(reset());
        }
        match Dump::open(database, Start::At(place)).await {
            Ok(dump)
                if position
                    .created
                    .is_some_and(|created| dump.created != Some(created)) =>
            {
                return Err(reset());
            }
            Ok(dump) => {
                position.created = dump.created;
                return Ok(dump);
            }
            // The rest of a purged file may have held nothing.
            Err(LogError::Lost(_))
                if position.gtids.is_some()
                    && server::files(database)
                        .await?
                        .iter()
                        .all(|file| file.order(place).is_gt()) => {}
            Err(fault) => return Err(fault),
        }
    }
    (position.place, position.created) = (None, None);
    match (&position.gtids, &status.gtids) {
        (Some(sent), Some(all)) if all.covers(sent) => Dump::open(database, Start::After(sent)).await,
        (Some(_), Some(_)) => Err(LogError::Lost(
            "the server lacks transactions that were sent. If it is a replica that lags, run the sync again later".to_owned(),
        )),
        _ => Err(LogError::Lost("this is another server, and its files cannot be matched without GTIDs".to_owned())),
    }
}
