//! Reads chunks on several connections at once, and hands them over in order.
//!
//! A chunk is sized to fit in memory. So its transaction does not wait for the reader of stdout, and a chunk
//! that fails has sent nothing. Only a chunk that turns out too large is handed over in pieces. Because the
//! order is kept, a checkpoint after a chunk covers exactly the records sent before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tidemark_protocol::{CheckpointTimer, Error, Result};
use tidemark_table::cursor::{TrackedBatch, TrackedRow};
use tidemark_table::row_index::{Key, KeyColumns};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::checksum::Checksum;
use super::chunks::{PlannedChunk, Planner, ResumePoint, Selection};
use super::tracking::Tracking;
use super::{ReadMode, Relation};
use crate::backend::{Backend, RawRow, RowSink};

/// The bytes of JSON that all chunks in flight may hold together.
pub(super) const MAX_BUFFERED_BYTES: usize = 21 << 20;
/// No more than that can arrive in one round trip, so a distant server gets more room.
const MAX_BUFFERED_BYTES_IF_DISTANT: usize = 42 << 20;

pub(super) const MAX_ROWS: u64 = 50_000;
pub(super) const MIN_ROWS: u64 = 10;

/// On a slow network, chunks smaller than this would only add round trips.
const MIN_SLOW_ROWS: u64 = 500;

/// Chunks shrink until one passes in about this time.
const CHUNK_TIME: Duration = Duration::from_secs(1);

/// Which hashes a scan takes of its records.
pub(super) enum Hashing {
    None,
    /// One hash for all the records of each piece.
    Checksum,
    /// One hash for each record in some ranges of the cursor.
    Fingerprints(Tracking),
    /// No hash, but each record's key.
    Keys(KeyColumns),
}

/// A chunk's records, or a part of them.
pub(super) struct Piece {
    pub(super) records: TrackedBatch,
    pub(super) checksum: Checksum,
    pub(super) keys: Vec<Key>,
}

/// What the reader of a chunk hands over. `end` comes with the chunk's last piece.
struct Message<P> {
    piece: Piece,
    end: Option<ChunkEnd<P>>,
}

struct ChunkEnd<P> {
    /// What is left of the read after the chunk.
    rest: Option<ResumePoint<P>>,
    planned_rows: u64,
}

type ChunkReceiver<P> = mpsc::Receiver<Result<Message<P>>>;

/// What the tasks of one scan share.
struct Plan<B> {
    relation: Arc<Relation<B>>,
    selection: Selection,
    hashing: Hashing,
    select_list: String,
    /// The indexes of the cursor and of the key's columns in the select list.
    cursor_field: usize,
    key_fields: Vec<usize>,
    piece_bytes: usize,
    chunk_rows: AtomicU64,
    max_rows: u64,
}

/// A running read. Dropping it stops its tasks and closes their connections.
pub(super) struct Scan<B: Backend> {
    plan: Arc<Plan<B>>,
    chunks: mpsc::Receiver<Result<ChunkReceiver<B::PageSpan>>>,
    current: Option<ChunkReceiver<B::PageSpan>>,
    /// What is left after the latest piece, if that piece ended a chunk.
    resume_point: Option<ResumePoint<B::PageSpan>>,
    has_several_chunks: bool,
    is_complete: bool,
    chunk_bytes: usize,
    chunk_began: Instant,
    timer: CheckpointTimer,
    _planner: JoinSet<()>,
}

impl<B: Backend> Scan<B> {
    pub(super) fn start(
        relation: &Arc<Relation<B>>,
        selection: Selection,
        hashing: Hashing,
        from: ResumePoint<B::PageSpan>,
    ) -> Self {
        if relation.is_large() && !matches!(from, ResumePoint::Whole) {
            relation.backend.open_connections();
        }
        let buffered_bytes = if relation.backend.is_distant() {
            MAX_BUFFERED_BYTES_IF_DISTANT
        } else {
            MAX_BUFFERED_BYTES
        };
        let connections = relation.backend.connections();
        let plan = Arc::new(Plan::new(
            relation,
            selection,
            hashing,
            buffered_bytes / (connections + 1),
        ));
        let (sender, chunks) = mpsc::channel(connections);
        let mut planner = JoinSet::new();
        planner.spawn(Arc::clone(&plan).start_chunks(from, sender));
        Self {
            plan,
            chunks,
            current: None,
            resume_point: None,
            has_several_chunks: false,
            is_complete: false,
            chunk_bytes: 0,
            chunk_began: Instant::now(),
            // A retry needs a checkpoint after every chunk that sent a record.
            timer: CheckpointTimer::new(1, CheckpointTimer::INTERVAL),
            _planner: planner,
        }
    }

    /// The next records, or `None` after the last.
    pub(super) async fn next(&mut self) -> Result<Option<Piece>> {
        self.resume_point = None;
        if self.is_complete {
            return Ok(None);
        }
        let stopped = || Error::system("A reader of the table stopped early");
        let mut chunk = match self.current.take() {
            Some(chunk) => chunk,
            None => self.chunks.recv().await.ok_or_else(stopped)??,
        };
        let Message { piece, end } = chunk.recv().await.ok_or_else(stopped)??;
        self.chunk_bytes += piece.records.batch.size();
        match end {
            Some(end) => {
                self.is_complete = end.rest.is_none();
                self.has_several_chunks |= end.rest.is_some();
                self.resume_point = end.rest;
                self.resize_chunks(end.planned_rows);
            }
            None => self.current = Some(chunk),
        }
        Ok(Some(piece))
    }

    /// The point to save after the latest piece, if that piece ended a chunk and a checkpoint is due.
    pub(super) fn checkpoint(&mut self, has_unsaved_records: bool) -> Option<ResumePoint<B::PageSpan>> {
        if self.resume_point.is_none() || !self.timer.is_due_at(Instant::now(), has_unsaved_records.into()) {
            return None;
        }
        self.timer.reset();
        self.resume_point.take()
    }

    /// Whether the rows come from more than one query.
    pub(super) fn has_several_chunks(&self) -> bool {
        self.has_several_chunks
    }

    /// Sizes later chunks by the bytes and the time that the latest one took.
    fn resize_chunks(&mut self, planned_rows: u64) {
        let scaled = |ratio: f64| (planned_rows as f64 * ratio.min(10.0)) as u64;
        // Aim below the size of a piece, so that a chunk of slightly wider rows still fits in one.
        let by_size = scaled(0.75 * self.plan.piece_bytes as f64 / self.chunk_bytes as f64);
        let by_time = scaled(CHUNK_TIME.div_duration_f64(self.chunk_began.elapsed())).max(MIN_SLOW_ROWS);
        let rows = by_size.min(by_time).clamp(MIN_ROWS, self.plan.max_rows);
        self.plan.chunk_rows.store(rows, Ordering::Relaxed);
        self.chunk_bytes = 0;
        self.chunk_began = Instant::now();
    }
}

impl<B: Backend> Plan<B> {
    fn new(relation: &Arc<Relation<B>>, selection: Selection, hashing: Hashing, piece_bytes: usize) -> Self {
        let table = &relation.table;
        let mut select_list = relation.backend.select_list();
        let mut cursor_field = 0;
        if let Hashing::Fingerprints(tracking) = &hashing {
            let cursor = &tracking.column.expression;
            if let Some(index) = select_list.iter().position(|selected| selected == cursor) {
                cursor_field = index;
            } else {
                cursor_field = select_list.len();
                select_list.push(cursor.clone());
            }
        }
        let uses_paging_key = table.primary_key.is_empty() && !table.has_unstable_paging_key;
        let key = if uses_paging_key {
            &table.paging_key
        } else {
            &table.primary_key
        };
        // Unless the whole key is selected as it is, the whole record identifies a row.
        let key_fields: Option<Vec<_>> = table
            .columns_at(key)
            .map(|column| {
                let is_plain =
                    |selected: &String| *selected == B::name(&column.name) && column.hash_key().is_none();
                select_list.iter().position(is_plain)
            })
            .collect();
        Self {
            relation: Arc::clone(relation),
            selection,
            hashing,
            select_list: select_list.join(", "),
            cursor_field,
            key_fields: key_fields.unwrap_or_default(),
            piece_bytes,
            chunk_rows: relation.after_failures(relation.first_chunk_rows()).into(),
            max_rows: relation.after_failures(MAX_ROWS),
        }
    }

    /// Starts each chunk as soon as there is room for it. Earlier chunks get their connection first, so the
    /// chunk that is to be handed over next never waits for a later one. Before the stream's turn, a chunk
    /// gets a connection only if it proves large, so the next chunk does not start until it has ended.
    async fn start_chunks(
        self: Arc<Self>,
        from: ResumePoint<B::PageSpan>,
        chunks: mpsc::Sender<Result<ChunkReceiver<B::PageSpan>>>,
    ) {
        let mut readers = JoinSet::new();
        let mut rest = Some(from);
        while let Some(from) = rest.take()
            && let Ok(slot) = chunks.reserve().await
        {
            self.relation.turn.reserve_room().await;
            let is_early = !self.relation.turn.has_come();
            let rows = self.chunk_rows.load(Ordering::Relaxed);
            let planner = Planner {
                relation: &self.relation,
                selection: &self.selection,
                rows,
            };
            match planner.next_chunk(from).await {
                Ok(chunk) => {
                    rest.clone_from(&chunk.rest);
                    let (sender, receiver) = mpsc::channel(1);
                    readers.spawn(Arc::clone(&self).read_chunk(chunk, rows, sender));
                    slot.send(Ok(receiver));
                }
                Err(error) => slot.send(Err(error)),
            }
            if is_early {
                readers.join_next().await;
            }
            while readers.try_join_next().is_some() {}
        }
        while readers.join_next().await.is_some() {}
    }

    async fn read_chunk(
        self: Arc<Self>,
        mut chunk: PlannedChunk<B>,
        planned_rows: u64,
        sender: mpsc::Sender<Result<Message<B::PageSpan>>>,
    ) {
        let query = format!(
            "{} FROM {} WHERE {} AND {}",
            self.select_list,
            self.relation.from.expression,
            self.selection.condition(),
            chunk.condition
        );
        let mut reader = ChunkReader {
            plan: &self,
            piece: self.empty_piece(),
            sender: &sender,
        };
        let outcome = self
            .relation
            .backend
            .fetch(&mut chunk.transaction, &query, &mut reader)
            .await;
        if outcome.is_ok() {
            B::finish(chunk.transaction).await;
        } else {
            drop(chunk.transaction);
        }
        let end = Some(ChunkEnd {
            rest: chunk.rest,
            planned_rows,
        });
        // This fails only if the scan was dropped.
        let _ = sender
            .send(outcome.map(|()| Message {
                piece: reader.piece,
                end,
            }))
            .await;
    }

    fn empty_piece(&self) -> Piece {
        Piece {
            records: TrackedBatch::new(self.relation.batches.empty()),
            checksum: Checksum::default(),
            keys: Vec::new(),
        }
    }
}

/// Turns the rows of one chunk into records.
struct ChunkReader<'a, B: Backend> {
    plan: &'a Plan<B>,
    piece: Piece,
    sender: &'a mpsc::Sender<Result<Message<B::PageSpan>>>,
}

impl<B: Backend> RowSink for ChunkReader<'_, B> {
    #[inline]
    fn add(&mut self, row: &impl RawRow) -> Result<bool> {
        let plan = self.plan;
        let Piece {
            records,
            checksum,
            keys,
        } = &mut self.piece;
        let span = records.batch.push(|record| {
            row.encode(record)?;
            if let ReadMode::Snapshot { change_fields, .. } = &plan.relation.mode {
                record.data.pop();
                record.data.extend_from_slice(change_fields);
            }
            Ok(())
        })?;
        crate::allocator::note_row(records.batch.data(&span).len());
        match &plan.hashing {
            Hashing::None => {}
            Hashing::Keys(columns) => keys.extend(columns.of_record(records.batch.data(&span))),
            Hashing::Checksum => checksum.add(Checksum::of(records.batch.data(&span))),
            Hashing::Fingerprints(tracking) => {
                let cursor = match row.field(plan.cursor_field)? {
                    Some(raw) => B::decode(tracking.column.kind, raw)?,
                    None => None,
                };
                if tracking.ranges.contains(cursor.as_ref()) {
                    let mut key = Vec::new();
                    for field in &plan.key_fields {
                        key.extend_from_slice(row.field(*field)?.unwrap_or_default());
                    }
                    let key = if plan.key_fields.is_empty() {
                        None
                    } else {
                        Some(key.as_slice())
                    };
                    let added_nulls = tracking.added.nulls_in(records.batch.data(&span));
                    records.track(span, cursor, key, &added_nulls);
                }
            }
        }
        Ok(records.batch.size() + records.tracked.len() * size_of::<TrackedRow>() >= plan.piece_bytes)
    }

    async fn flush(&mut self) {
        let piece = std::mem::replace(&mut self.piece, self.plan.empty_piece());
        // These fail only if the scan was dropped, which stops this task too.
        let _ = self.sender.send(Ok(Message { piece, end: None })).await;
        // Wait until the piece was taken before reading more rows, so that memory stays bounded.
        let _ = self.sender.reserve().await;
    }
}
