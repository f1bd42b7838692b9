//! Streams the slot from one position to another.
//!
//! The server is told only of the position that the stream starts from, and only if that came back as input state. So it
//! keeps all that a destination may yet lose. Checkpoints lie between transactions.

use std::time::{Duration, Instant};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use tidemark_net::socket;
use tidemark_protocol::{Backoff, Error, Result};
use tidemark_sql::cdc::{ChangeWriter, LogError};
use tokio::sync::oneshot;

use super::encoding::Encoding;
use super::pgoutput::Message;
use super::rows::Rows;
use super::slot::Lsn;
use super::{Wal, WalPosition};
use crate::config::Cdc;
use crate::connect::{Incoming, Refusal, Replication};
use crate::database::Database;
use crate::quote;

/// Each status keeps `wal_sender_timeout` at bay, and has the server say how far it has come.
const STATUS_INTERVAL: Duration = Duration::from_millis(500);

/// How long the server may stay at one place between two transactions.
const STALL: Duration = Duration::from_secs(600);

/// The server frees the slot a moment after the last run has gone.
const SLOT_ATTEMPTS: u32 = 8;

/// The codes of a WAL segment that was removed before the server opened it, or while it read it.
const NO_SEGMENT: [&str; 2] = ["58P01", "XX000"];

/// The server looks the publication up as of each change.
const NO_PUBLICATION: &str = "the publication did not exist when one of them was made";

pub(super) struct Stream<'a> {
    incoming: Incoming,
    encoding: Encoding<'a>,
    /// Dropping it logs out.
    _is_open: oneshot::Sender<()>,
}

impl<'a> Stream<'a> {
    /// Starts at a position, and confirms it if `is_delivered`.
    pub(super) async fn start(
        mut connection: Replication,
        database: &'a Database,
        cdc: &Cdc,
        from: Lsn,
        is_delivered: bool,
    ) -> Result<Self> {
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {from} (proto_version '1', publication_names '{}')",
            quote::name(&cdc.replication_slot),
            quote::name(&cdc.publication).replace('\'', "''")
        );
        let encoding = Encoding::new(database, &connection.encoding);
        let command = encoding.encode(&command).await?;
        let status = status(if is_delivered { from } else { Lsn::default() });
        let mut attempt = 1;
        let mut backoff = Backoff::new(Duration::from_millis(20));
        loop {
            // The status goes with the command, so the server has taken it in by the time that it sends anything.
            connection.start(&command, &status).await?;
            match outcome(&mut connection.incoming).await? {
                None => break,
                Some(refusal) if refusal.code == "55006" && attempt < SLOT_ATTEMPTS => {}
                Some(refusal) => return Err(refusal.into()),
            }
            while connection.incoming.next().await?.0 != b'Z' {}
            backoff.wait().await;
            attempt += 1;
        }
        let (
            Replication {
                incoming,
                mut outgoing,
                ..
            },
            (is_open, mut closed),
        ) = (connection, oneshot::channel());
        // A task of its own, since the reader waits for stdout. It is the reader that reports a lost connection.
        tokio::spawn(async move {
            while tokio::time::timeout(STATUS_INTERVAL, &mut closed).await.is_err() {
                socket::send(&mut outgoing, &status).await?;
            }
            let mut goodbye = BytesMut::new();
            frontend::terminate(&mut goodbye);
            socket::send(&mut outgoing, &goodbye).await
        });
        Ok(Self {
            incoming,
            encoding,
            _is_open: is_open,
        })
    }

    /// Sends every transaction whose commit starts before `end`, unless `end_date` comes first. Gives where it stopped.
    ///
    /// The confirmation frees WAL that the server may still be reading its way through, so a checkpoint can make it
    /// fail before the first change. That gives `None` if `may_repeat`: a new stream starts beyond that WAL.
    pub(super) async fn drain(
        mut self,
        (mut reached, end): (Lsn, &WalPosition),
        mut may_repeat: bool,
        rows: &mut Rows<'_>,
        changes: &mut ChangeWriter<'_, Wal>,
    ) -> Result<Option<Lsn>, LogError> {
        // The commit time of the transaction that is being sent.
        let (mut open, mut reported) = (None, (0, Instant::now()));
        loop {
            let body = match self.incoming.next().await? {
                (b'd', body) => body,
                (b'E', body) if may_repeat && NO_SEGMENT.contains(&&*Refusal::parse(&body).code) => {
                    return Ok(None);
                }
                (b'E', body) => return Err(fault(Refusal::parse(&body))),
                (b'c' | b'C', _) => {
                    return Err(
                        crate::failure::from_walsender("57P01", "the server is shutting down").into(),
                    );
                }
                (b'N', body) => {
                    heed(Refusal::parse(&body))?;
                    continue;
                }
                _ => continue,
            };
            match (Message::parse(&body)?, open) {
                (Message::Row(row), Some(micros)) => {
                    if self.encoding.is_utf8() {
                        rows.add(row, micros, changes)?;
                    } else {
                        let texts = self.encoding.decode_cells(&row).await?;
                        rows.add(row.with_texts(&texts), micros, changes)?;
                    }
                    if rows.is_full() {
                        rows.flush(changes).await?;
                    }
                    changes.flush_if_full().await?;
                }
                (Message::Row(_), None) => return Err(tidemark_protocol::Malformed.into()),
                (Message::Begin { commit, .. }, _) if commit >= end.lsn.0 => {
                    return Ok(Some(reached.max(end.lsn)));
                }
                (Message::Begin { commit, micros }, _) if changes.is_past_end(micros) => {
                    return Ok(Some(reached.max(Lsn(commit))));
                }
                (Message::Begin { micros, .. }, _) => (open, may_repeat) = (Some(micros), false),
                (Message::Commit(lsn), _) | (Message::Progress(lsn), None) => {
                    (open, reached) = (None, reached.max(Lsn(lsn)));
                    if reached >= end.lsn {
                        return Ok(Some(reached));
                    }
                    if reported.0 != lsn {
                        reported = (lsn, Instant::now());
                    } else if reported.1.elapsed() > STALL {
                        return Err(Error::transient(format!(
                            "The server has stayed at {} for {STALL:?}. Check the standbys in its `synchronized_standby_slots`, and run the sync again.",
                            Lsn(lsn)
                        )).into());
                    }
                    if changes.is_checkpoint_due(rows.waiting()) {
                        rows.flush(changes).await?;
                        changes
                            .checkpoint(WalPosition {
                                lsn: reached,
                                ..end.clone()
                            })
                            .await?;
                    }
                }
                (Message::Relation(relation), _) => {
                    let names = self.encoding.decode_names(&relation).await?;
                    rows.describe(&relation.with_names(&names), changes).await?;
                }
                (Message::Truncate(relations), _) => rows.truncate(&relations, changes),
                (Message::Progress(_) | Message::Other, _) => {}
            }
        }
    }
}

/// From version 18 on, the server skips the changes of a missing publication, and only says so.
fn heed(notice: Refusal) -> Result<(), LogError> {
    if notice.routine == "LoadPublications" {
        return Err(LogError::Lost(NO_PUBLICATION.to_owned()));
    }
    log::warn!("The server says: {}", notice.message);
    Ok(())
}

fn fault(refusal: Refusal) -> LogError {
    match refusal.code.as_str() {
        "42704" => LogError::Lost(NO_PUBLICATION.to_owned()),
        _ => LogError::Failed(refusal.into()),
    }
}

/// Waits for the stream to begin, or to be refused.
async fn outcome(incoming: &mut Incoming) -> Result<Option<Refusal>> {
    loop {
        match incoming.next().await? {
            (b'W', _) => return Ok(None),
            (b'E', body) => return Ok(Some(Refusal::parse(&body))),
            _ => {}
        }
    }
}

/// A message that gives one position as written, flushed and applied, has no clock, and asks for a reply.
fn status(confirmed: Lsn) -> Vec<u8> {
    let lsn = confirmed.0.to_be_bytes();
    [&b"d\0\0\0\x26r"[..], &lsn, &lsn, &lsn, &[0; 8], &[1]].concat()
}
