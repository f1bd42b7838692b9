//! Streams the slot from one position to another.
//!
//! Confirming a position lets the server free the WAL before it. Only the start position is ever confirmed,
//! and only if it came back as input state, which proves that the destination has the earlier changes. So
//! the server keeps everything that a destination may still lose. Checkpoints lie between transactions.

use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use postgres_protocol::message::frontend;
use tidemark_net::socket;
use tidemark_postgres::messages::ServerMessage;
use tidemark_protocol::{Backoff, Error, Malformed, Result};
use tidemark_sql::cdc::{ChangeWriter, LogError};
use tokio::sync::oneshot;

use super::encoding::Encoding;
use super::pgoutput::Message;
use super::rows::RowRouter;
use super::slot::Lsn;
use super::{Wal, WalPosition};
use crate::config::Cdc;
use crate::connect::{Incoming, Replication};
use crate::database::Database;
use crate::{failure, quote};

/// Each status message resets `wal_sender_timeout`, and asks the server for its progress.
const STATUS_INTERVAL: Duration = Duration::from_millis(500);

/// How long the server may report the same position between two transactions.
const STALL_TIMEOUT: Duration = Duration::from_secs(600);

/// How often to try a slot that is in use. The server releases it a moment after the previous run has exited.
const SLOT_ATTEMPTS: u32 = 8;

// SQLSTATE codes.
const OBJECT_IN_USE: &str = "55006";
const UNDEFINED_OBJECT: &str = "42704";
const ADMIN_SHUTDOWN: &str = "57P01";
/// A WAL segment was removed before the server opened it, or while the server read it.
const SEGMENT_REMOVED: [&str; 2] = ["58P01", "XX000"];

/// The server looks up the publication as it was at the time of each change.
const NO_PUBLICATION: &str = "the publication did not exist when one of them was made";

pub(super) struct SlotStream<'a> {
    incoming: Incoming,
    encoding: Encoding<'a>,
    /// Dropping this sender ends the status task, which then logs out.
    _is_open: oneshot::Sender<()>,
}

impl<'a> SlotStream<'a> {
    /// Starts streaming at `from`, and confirms that position to the server if `is_delivered`.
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
            // The status is sent with the command, so the server has read it before it sends any change.
            connection.start(&command, &status).await?;
            match wait_for_start(&mut connection.incoming).await? {
                None => break,
                Some(error) if error.code == OBJECT_IN_USE && attempt < SLOT_ATTEMPTS => {}
                Some(error) => return Err(failure::from_refusal(&error)),
            }
            // Skip to ReadyForQuery.
            while connection.incoming.next().await?.0 != b'Z' {}
            backoff.wait().await;
            attempt += 1;
        }
        let Replication {
            incoming,
            mut outgoing,
            ..
        } = connection;
        let (is_open, mut closed) = oneshot::channel();
        // Statuses are sent from their own task, because the reader can block on stdout. The task's error is
        // ignored: the reader notices a lost connection too, and reports it.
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

    /// Sends every transaction whose commit starts before `end`, unless `end_date` comes first. Returns the
    /// LSN that was reached.
    ///
    /// Confirming `from` frees WAL that the server may still be scanning on its way there. A server
    /// checkpoint can then remove that WAL and fail the stream before its first change. If `may_restart`,
    /// this returns `None`, and the caller starts a new stream, which begins past the removed WAL.
    pub(super) async fn drain(
        mut self,
        from: Lsn,
        end: &WalPosition,
        mut may_restart: bool,
        rows: &mut RowRouter<'_>,
        changes: &mut ChangeWriter<'_, Wal>,
    ) -> Result<Option<Lsn>, LogError> {
        let mut reached = from;
        // Set while a transaction is being sent.
        let mut commit_time = None;
        let mut stall = StallTimer {
            lsn: 0,
            since: Instant::now(),
        };
        loop {
            let Some(body) = self.next_data(may_restart).await? else {
                return Ok(None);
            };
            match Message::parse(&body)? {
                Message::Row(row) => {
                    let micros = commit_time.ok_or(Malformed)?;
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
                Message::Begin { commit, micros } => {
                    if commit >= end.lsn.0 {
                        return Ok(Some(reached.max(end.lsn)));
                    }
                    if changes.is_past_end(micros) {
                        return Ok(Some(reached.max(Lsn(commit))));
                    }
                    commit_time = Some(micros);
                    may_restart = false;
                }
                // A position inside a transaction must not be saved.
                Message::Progress(_) if commit_time.is_some() => {}
                Message::Commit(lsn) | Message::Progress(lsn) => {
                    commit_time = None;
                    reached = reached.max(Lsn(lsn));
                    if reached >= end.lsn {
                        return Ok(Some(reached));
                    }
                    stall.observe(lsn)?;
                    if changes.is_checkpoint_due(rows.pending()) {
                        rows.flush(changes).await?;
                        changes.start_checkpoint(end.at(reached)).await?;
                    }
                }
                Message::Relation(relation) => {
                    let names = self.encoding.decode_names(&relation).await?;
                    rows.bind(&relation.with_names(&names), changes).await?;
                }
                Message::Truncate(relations) => rows.report_truncation(&relations, changes)?,
                Message::Other => {}
            }
        }
    }

    /// The body of the next CopyData message. `None` if the server's WAL was removed and `may_restart`.
    #[inline]
    async fn next_data(&mut self, may_restart: bool) -> Result<Option<Bytes>, LogError> {
        loop {
            match self.incoming.next().await? {
                (b'd', body) => return Ok(Some(body)),
                (b'E', body) => {
                    let error = ServerMessage::parse(&body);
                    return match error.code.as_str() {
                        code if may_restart && SEGMENT_REMOVED.contains(&code) => Ok(None),
                        UNDEFINED_OBJECT => Err(LogError::Lost(NO_PUBLICATION.to_owned())),
                        _ => Err(LogError::Failed(failure::from_refusal(&error))),
                    };
                }
                // CopyDone or CommandComplete.
                (b'c' | b'C', _) => {
                    return Err(
                        failure::from_walsender(ADMIN_SHUTDOWN, "the server is shutting down").into(),
                    );
                }
                (b'N', body) => {
                    let notice = ServerMessage::parse(&body);
                    // From version 18 on, the server skips a missing publication's changes with only a
                    // notice.
                    if notice.routine == "LoadPublications" {
                        return Err(LogError::Lost(NO_PUBLICATION.to_owned()));
                    }
                    log::warn!("The server says: {}", notice.message);
                }
                _ => {}
            }
        }
    }
}
/// Fails a stream whose server keeps reporting the same position.
struct StallTimer {
    lsn: u64,
    since: Instant,
}

impl StallTimer {
    fn observe(&mut self, lsn: u64) -> Result<()> {
        if lsn != self.lsn {
            self.lsn = lsn;
            self.since = Instant::now();
        } else if self.since.elapsed() > STALL_TIMEOUT {
            return Err(Error::transient(format!(
                "The server has stayed at {} for {STALL_TIMEOUT:?}. Check the standbys in its \
                 `synchronized_standby_slots`, and run the sync again.",
                Lsn(lsn)
            )));
        }
        Ok(())
    }
}

/// Waits for streaming to begin. Returns the server's error if it refuses.
async fn wait_for_start(incoming: &mut Incoming) -> Result<Option<ServerMessage>> {
    loop {
        match incoming.next().await? {
            (b'W', _) => return Ok(None),
            (b'E', body) => return Ok(Some(ServerMessage::parse(&body))),
            _ => {}
        }
    }
}

/// A standby status update. It reports one LSN as written, flushed and applied, and asks for a reply.
fn status(confirmed: Lsn) -> Vec<u8> {
    let lsn = confirmed.0.to_be_bytes();
    [&b"d\0\0\0\x26r"[..], &lsn, &lsn, &lsn, &[0; 8], &[1]].concat()
}
