//! Reads chunks on several connections at once, and hands them over in order.
//!
//! A chunk is sized to fit in memory, so its transaction does not wait for the reader of stdout, and
//! a chunk that fails has sent nothing. Only one that turns out larger is handed over in pieces.
//! Since the order is kept, the position after a chunk covers exactly the records before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tidemark_protocol::cursor::Fingerprint;
use tidemark_protocol::{Batch, Error, Result};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Relation;
use super::checksum::Checksum;
use super::chunks::{Chunk, Remainder, Selection};
use super::tracking::{TrackedRow, Tracking};
use crate::backend::{Backend, RawRow, RowSink};

/// The bytes of JSON that all chunks in flight may hold together.
const MEMORY: usize = 21 << 20;

const MOST_ROWS: u64 = 50_000;
const FEWEST_ROWS: u64 = 10;

/// On a slow network, chunks smaller than this would only add round trips.
const FEWEST_SLOW_ROWS: u64 = 500;

/// Chunks shrink until one passes in about this time.
const CHUNK_TIME: Duration = Duration::from_secs(1);

/// How often a position is worth saving when no records come with it.
const QUIET_CHECKPOINT: Duration = Duration::from_secs(5);

/// Which hashes a scan takes of its records.
pub(super) enum Hashing {
    None,
    /// One for all the records of each piece.
    Checksum,
    /// One for each record in some ranges of the cursor.
    Fingerprints(Tracking),
}

/// Some records, in their turn.
pub(super) struct Piece {
    pub(super) batch: Batch,
    pub(super) tracked: Vec<TrackedRow>,
    pub(super) checksum: Checksum,
    /// What is left of the read after these records, if they end a chunk and more follows.
    pub(super) remainder: Option<Remainder>,
    ends_chunk: bool,
    planned_rows: u64,
}

type Pieces = mpsc::Receiver<Result<Piece>>;

/// What the tasks of one scan share.
struct Plan<B> {
    relation: Arc<Relation<B>>,
    selection: Selection,
    hashing: Hashing,
    select_list: String,
    /// The places of the cursor and of the key's columns in the select list.
    cursor_field: usize,
    key_fields: Vec<usize>,
    piece_bytes: usize,
    chunk_rows: AtomicU64,
    most_rows: u64,
}

/// A running read. Dropping it stops its tasks and closes their connections.
pub(super) struct Scan<B> {
    plan: Arc<Plan<B>>,
    chunks: mpsc::Receiver<Result<Pieces>>,
    current: Option<Pieces>,
    is_complete: bool,
    chunk_bytes: usize,
    chunk_began: Instant,
    saved: Instant,
    _planner: JoinSet<()>,
}

impl<B: Backend> Scan<B> {
    pub(super) fn start(
        relation: &Arc<Relation<B>>,
        selection: Selection,
        hashing: Hashing,
        from: Remainder,
    ) -> Self {
        let connections = relation.backend.connections();
        let plan = Arc::new(Plan::new(
            relation,
            selection,
            hashing,
            MEMORY / (connections + 1),
        ));
        let (sender, chunks) = mpsc::channel(connections);
        let mut planner = JoinSet::new();
        planner.spawn(Arc::clone(&plan).start_chunks(from, sender));
        let now = Instant::now();
        Self {
            plan,
            chunks,
            current: None,
            is_complete: false,
            chunk_bytes: 0,
            chunk_began: now,
            saved: now,
            _planner: planner,
        }
    }

    /// The next records, or `None` after the last.
    pub(super) async fn next(&mut self) -> Result<Option<Piece>> {
        if self.is_complete {
            return Ok(None);
        }
        let stopped = || Error::system("A reader of the table stopped early");
        let mut pieces = match self.current.take() {
            Some(pieces) => pieces,
            None => self.chunks.recv().await.ok_or_else(stopped)??,
        };
        let piece = pieces.recv().await.ok_or_else(stopped)??;
        self.chunk_bytes += piece.batch.size();
        if piece.ends_chunk {
            self.is_complete = piece.remainder.is_none();
            self.resize_chunks(piece.planned_rows);
        } else {
            self.current = Some(pieces);
        }
        Ok(Some(piece))
    }

    /// Whether to save the position after a chunk, given whether records were sent since the last save.
    pub(super) fn checkpoint_due(&mut self, sent_records: bool) -> bool {
        let due = sent_records || self.saved.elapsed() > QUIET_CHECKPOINT;
        if due {
            self.saved = Instant::now();
        }
        due
    }

    fn resize_chunks(&mut self, planned_rows: u64) {
        let (bytes, began) = (
            std::mem::take(&mut self.chunk_bytes),
            std::mem::replace(&mut self.chunk_began, Instant::now()),
        );
        let scaled = |ratio: f64| (planned_rows as f64 * ratio.min(10.0)) as u64;
        let by_size = scaled(0.75 * self.plan.piece_bytes as f64 / bytes as f64);
        let by_time = scaled(CHUNK_TIME.div_duration_f64(began.elapsed())).max(FEWEST_SLOW_ROWS);
        self.plan.chunk_rows.store(
            by_size.min(by_time).clamp(FEWEST_ROWS, self.plan.most_rows),
            Ordering::Relaxed,
        );
    }
}

impl<B: Backend> Plan<B> {
    fn new(relation: &Arc<Relation<B>>, selection: Selection, hashing: Hashing, piece_bytes: usize) -> Self {
        let (table, mut select_list) = (&relation.table, relation.backend.select_list());
        let mut place = |expression: String| {
            select_list
                .iter()
                .position(|selected| *selected == expression)
                .unwrap_or_else(|| {
                    select_list.push(expression);
                    select_list.len() - 1
                })
        };
        let cursor_field = match &hashing {
            Hashing::Fingerprints(tracking) => place(tracking.column.expression.clone()),
            _ => 0,
        };
        let uses_paging_key = table.primary_key.is_empty() && !table.has_unstable_paging_key;
        let key = if uses_paging_key {
            &table.paging_key
        } else {
            &table.primary_key
        };
        let key_fields = key.iter().map(|key| {
            select_list
                .iter()
                .position(|selected| *selected == B::name(&table.columns[*key].name))
        });
        let key_fields = key_fields.collect::<Option<_>>();
        let shrunk = |rows: u64| (rows >> (2 * relation.failures)).max(FEWEST_ROWS);
        Self {
            relation: Arc::clone(relation),
            selection,
            hashing,
            select_list: select_list.join(", "),
            cursor_field,
            key_fields: key_fields.unwrap_or_default(),
            piece_bytes,
            chunk_rows: shrunk(relation.first_chunk_rows()).into(),
            most_rows: shrunk(MOST_ROWS),
        }
    }

    /// Starts each chunk as soon as there is room for it. Earlier chunks get their connection first,
    /// so the one whose turn it is never waits for a later one.
    async fn start_chunks(self: Arc<Self>, from: Remainder, chunks: mpsc::Sender<Result<Pieces>>) {
        let mut readers = JoinSet::new();
        let mut remainder = Some(from);
        while let Some(left) = remainder.take()
            && let Ok(room) = chunks.reserve().await
        {
            let rows = self.chunk_rows.load(Ordering::Relaxed);
            room.send(
                left.next_chunk(&self.relation, &self.selection, rows)
                    .await
                    .map(|chunk| {
                        remainder.clone_from(&chunk.remainder);
                        let (plan, (sender, pieces)) = (Arc::clone(&self), mpsc::channel(1));
                        readers.spawn(async move {
                            drop(sender.send(plan.read_chunk(chunk, rows, &sender).await).await)
                        });
                        pieces
                    }),
            );
            while readers.try_join_next().is_some() {}
        }
        while readers.join_next().await.is_some() {}
    }

    /// Returns the chunk's last piece, after sending any others.
    async fn read_chunk(
        &self,
        chunk: Chunk<B>,
        planned_rows: u64,
        sender: &mpsc::Sender<Result<Piece>>,
    ) -> Result<Piece> {
        let (relation, selected) = (&self.relation, self.selection.condition());
        let query = format!(
            "{} FROM {} WHERE {selected} AND {}",
            self.select_list, relation.name, chunk.condition
        );
        let mut filling = Filling {
            plan: self,
            piece: self.empty_piece(),
            sender,
        };
        relation
            .backend
            .fetch(chunk.transaction, &query, &mut filling)
            .await?;
        Ok(Piece {
            remainder: chunk.remainder,
            ends_chunk: true,
            planned_rows,
            ..filling.piece
        })
    }

    fn empty_piece(&self) -> Piece {
        Piece {
            batch: self.relation.batches.empty(),
            tracked: Vec::new(),
            checksum: Checksum::default(),
            remainder: None,
            ends_chunk: false,
            planned_rows: 0,
        }
    }
}

/// A chunk that is being read.
struct Filling<'a, B> {
    plan: &'a Plan<B>,
    piece: Piece,
    sender: &'a mpsc::Sender<Result<Piece>>,
}

impl<B: Backend> RowSink for Filling<'_, B> {
    #[inline]
    fn add(&mut self, row: &impl RawRow) -> Result<bool> {
        let Self { plan, piece, .. } = self;
        let span = piece.batch.push(|record| {
            row.encode(record)?;
            if let Some(trailer) = &plan.relation.trailer {
                record.data.pop();
                record.data.extend_from_slice(trailer);
            }
            Ok(())
        })?;
        if let Hashing::Checksum = plan.hashing {
            piece.checksum.add(Checksum::of(piece.batch.data(&span)));
        } else if let Hashing::Fingerprints(tracking) = &plan.hashing {
            let cursor = row
                .field(plan.cursor_field)?
                .map_or(Ok(None), |raw| B::decode(tracking.column.kind, raw))?;
            if tracking.ranges.contains(cursor.as_ref()) {
                let mut key = Vec::new();
                for field in &plan.key_fields {
                    key.extend_from_slice(row.field(*field)?.unwrap_or_default());
                }
                let content = &*tracking.without_added_nulls(piece.batch.data(&span));
                let fingerprint =
                    Fingerprint::new(if plan.key_fields.is_empty() { content } else { &key }, content);
                piece.tracked.push(TrackedRow {
                    span,
                    cursor,
                    fingerprint,
                });
            }
        }
        Ok(piece.batch.size() + piece.tracked.len() * size_of::<TrackedRow>() >= plan.piece_bytes)
    }

    async fn make_room(&mut self) {
        let full = std::mem::replace(&mut self.piece, self.plan.empty_piece());
        let _ = self.sender.send(Ok(full)).await;
        // Room in the channel means that the piece was taken, so memory stays bounded.
        drop(self.sender.reserve().await);
    }
}
