//! Reads every row in the window, with a checkpoint after each chunk. A CDC snapshot is read in the same way.
//!
//! Chunks are separate transactions, so the table can be reloaded or altered between them. It is therefore
//! compared with its baseline when a read resumes and when it ends, and the read starts again if it has
//! changed.
//!
//! A later run resumes only if a checksum shows that the rows before the checkpoint are still exactly those
//! that were sent. Otherwise it starts again too. An overwrite cannot take back the rows that it sent, so in
//! these cases it fails.

use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tidemark_protocol::cursor::Ranges;
use tidemark_protocol::{Error, Result, StreamWriter, WriteMode};
use tidemark_table::basis::{Comparison, StaleRows};

use super::baseline::{Baseline, Settled};
use super::checksum::Checksum;
use super::chunks::{ResumePoint, Selection};
use super::scan::{Hashing, Scan};
use super::{CursorColumn, ReadMode, Relation, StreamState};
use crate::backend::Backend;
use crate::cdc::SharedKeys;

/// The saved state of a full refresh or snapshot that has not finished.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UnfinishedScan<P> {
    request: Request,
    /// The request's dates as they were resolved when the read began. Dates such as `now` move between runs.
    window: Ranges,
    /// The rows to read. A snapshot that only fixes stale rows needs fewer than all.
    #[serde(default = "StaleRows::everything")]
    pub(crate) rows: StaleRows,
    /// The table as it was when the read began. `None` in state that version 0.1.0 saved.
    baseline: Option<Baseline>,
    /// The checksum of the records sent so far. Only a full refresh in key order has one: a snapshot needs
    /// none, because its log shows every change. `None` in state that version 0.1.0 saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    checksum: Option<Checksum>,
    #[serde(rename = "remainder")]
    resume_point: ResumePoint<P>,
    #[serde(default, rename = "origin", skip_serializing)]
    _origin_in_0_1_0: IgnoredAny,
    #[serde(default, rename = "since", skip_serializing)]
    _since_in_0_1_0: IgnoredAny,
}

/// The settings that decide which rows are read.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    filter: Option<String>,
    window_column: Option<String>,
    dates: [Option<String>; 2],
}

struct FullRead<'a, B: Backend> {
    relation: &'a Arc<Relation<B>>,
    stream: &'a mut StreamWriter<StreamState<B>>,
    request: Request,
    window_column: Option<CursorColumn>,
    /// Whether the rows have come from more than one query.
    has_several_queries: bool,
}

pub(super) async fn read<B: Backend>(
    relation: Arc<Relation<B>>,
    stream: &mut StreamWriter<StreamState<B>>,
) -> Result<()> {
    let request = Request {
        filter: relation.options.filter.clone(),
        window_column: relation.options.window_column.clone(),
        dates: relation.settings.window.as_written(),
    };
    let window_column = window_column(&relation).await?;
    let saved = stream.state()?;
    let mut full_read = FullRead {
        relation: &relation,
        stream,
        request,
        window_column,
        has_several_queries: false,
    };
    let read = match saved {
        Some(StreamState::Scan(saved)) => full_read.resume(*saved).await?,
        Some(StreamState::Due(rows)) => {
            if full_read.resumes_earlier_sync() {
                full_read.fail_if_overwrite("its table changed during the interrupted read")?;
            }
            full_read.start(rows).await?
        }
        _ => full_read.start(StaleRows::everything()).await?,
    };
    let read = full_read.send(read).await?;
    // A single query sees the table at one moment, so it needs no check.
    if full_read.has_several_queries {
        full_read.check_after_read(read).await?;
    }
    Ok(())
}

impl<B: Backend> FullRead<'_, B> {
    async fn start(&self, rows: StaleRows) -> Result<UnfinishedScan<B::PageSpan>> {
        let relation = self.relation;
        if relation.settings.window.is_unbounded() && rows.is_everything() {
            relation.estimate(self.stream);
        }
        let baseline = relation.review(None, &self.settled()).await?.baseline;
        let resume_point = if self.is_overwrite() && relation.table.paging_key.is_empty() {
            // A read by pages sends an updated row twice, and with no key nothing could drop the first
            // version.
            ResumePoint::Whole
        } else {
            ResumePoint::whole_table(relation).await?
        };
        let needs_checksum = !self.relation.is_snapshot() && matches!(resume_point, ResumePoint::Keys(_));
        Ok(UnfinishedScan {
            request: self.request.clone(),
            window: relation.settings.window.ranges(),
            rows,
            baseline: Some(baseline),
            checksum: needs_checksum.then(Checksum::default),
            resume_point,
            _origin_in_0_1_0: IgnoredAny,
            _since_in_0_1_0: IgnoredAny,
        })
    }

    /// Returns the saved read if it can be resumed, and otherwise a new read.
    async fn resume(
        &mut self,
        mut saved: UnfinishedScan<B::PageSpan>,
    ) -> Result<UnfinishedScan<B::PageSpan>> {
        let relation = self.relation;
        let review = relation.review(saved.baseline.as_ref(), &self.settled()).await?;
        let mut comparison = review.comparison;
        comparison.is_reordered |= !saved.resume_point.can_resume(relation).await?;
        if comparison.is_reordered && matches!(saved.resume_point, ResumePoint::Pages(_)) {
            // With no key, an overwrite could not drop the rows that a new start repeats.
            self.fail_if_overwrite("its table can no longer be read from the saved page")?;
        }
        if saved.request != self.request {
            comparison.resend_all("its `filter` or its dates have changed");
        } else if self.resumes_earlier_sync()
            && let Some(checksum) = saved.checksum
        {
            // The checksum is exact, so it overrules the catalogs and the sample.
            comparison.stale = StaleRows::default();
            if comparison.is_reordered || self.checksum_of_sent_rows(&saved).await? != checksum {
                comparison.resend_all("rows that the interrupted read had sent may have changed since");
            }
        }
        if let Some(rows) = self.rows_to_read_again(&saved, comparison)? {
            return self.start(rows).await;
        }
        if self.resumes_earlier_sync() {
            saved.resume_point.extend_to_highest_key(relation).await?;
            saved.baseline = Some(review.baseline);
        }
        self.has_several_queries = true;
        Ok(saved)
    }

    async fn send(&mut self, mut read: UnfinishedScan<B::PageSpan>) -> Result<UnfinishedScan<B::PageSpan>> {
        let mut scan = self.scan(&read, read.resume_point.clone());
        while let Some(piece) = scan.next().await? {
            if let Some(keys) = self.snapshot_keys() {
                keys.note(piece.keys).await?;
            }
            self.stream.send(piece.records.batch).await?;
            if let Some(checksum) = &mut read.checksum {
                checksum.add(piece.checksum);
            }
            if let Some(resume_point) = scan.checkpoint(self.stream.is_ahead_of_checkpoint()) {
                read.resume_point = resume_point;
                self.stream
                    .checkpoint(&StreamState::Scan(Box::new(read.clone())))?;
            }
        }
        self.has_several_queries |= scan.has_several_chunks();
        Ok(read)
    }

    /// If the table changed during the read, saves a state that makes the caller read it again.
    async fn check_after_read(&mut self, read: UnfinishedScan<B::PageSpan>) -> Result<()> {
        let Some(baseline) = &read.baseline else {
            return Ok(());
        };
        let comparison = self
            .relation
            .review_after_read(self.stream.configured(), baseline, &self.settled())
            .await?;
        match self.rows_to_read_again(&read, comparison)? {
            Some(rows) => self.stream.checkpoint(&StreamState::Due(rows)),
            None => Ok(()),
        }
    }

    /// The rows that a new read must send, or `None` if the table has not changed in a way that affects this
    /// read.
    fn rows_to_read_again(
        &self,
        read: &UnfinishedScan<B::PageSpan>,
        comparison: Comparison,
    ) -> Result<Option<StaleRows>> {
        let cause = if !comparison.stale.is_empty() {
            self.fail_if_overwrite(&comparison.cause)?;
            comparison.cause.as_str()
        } else if comparison.is_reordered {
            "its rows no longer lie in the order in which they were being read"
        } else {
            return Ok(None);
        };
        log::warn!(
            "Stream {} starts its read again, because {cause}. Rows may repeat.",
            self.relation.table.id
        );
        let mut rows = read.rows.clone();
        rows.add(comparison.stale);
        Ok(Some(rows))
    }

    fn fail_if_overwrite(&self, cause: &str) -> Result<()> {
        if !self.is_overwrite() {
            return Ok(());
        }
        let problem = format!(
            "the overwrite cannot be finished, because {cause}, and rows that were sent cannot be taken back."
        );
        if self.resumes_earlier_sync() {
            return Err(Error::config(format!(
                "{problem} Discard the records of the interrupted read, and run again without this stream's \
                 state."
            )));
        }
        Err(Error::transient(format!("{problem} Start a new sync.")))
    }

    /// Reads the rows before the resume point again, without sending them.
    async fn checksum_of_sent_rows(&self, read: &UnfinishedScan<B::PageSpan>) -> Result<Checksum> {
        let mut checksum = Checksum::default();
        let Some(sent) = read.resume_point.keys_before() else {
            return Ok(checksum);
        };
        let mut scan = self.scan(read, sent);
        while let Some(piece) = scan.next().await? {
            checksum.add(piece.checksum);
            self.relation.batches.discard(piece.records.batch);
        }
        Ok(checksum)
    }

    fn scan(&self, read: &UnfinishedScan<B::PageSpan>, from: ResumePoint<B::PageSpan>) -> Scan<B> {
        let filter = self.relation.stale_rows(&read.rows);
        let selection = match &self.window_column {
            Some(column) => column.select::<B>(&filter, &read.window),
            None => Selection::of(filter),
        };
        let hashing = if read.checksum.is_some() {
            Hashing::Checksum
        } else if let Some(keys) = self.snapshot_keys() {
            Hashing::Keys(keys.columns().clone())
        } else {
            Hashing::None
        };
        Scan::start(self.relation, selection, hashing, from)
    }

    fn snapshot_keys(&self) -> Option<&SharedKeys> {
        match &self.relation.mode {
            ReadMode::Snapshot { keys, .. } => keys.as_ref(),
            _ => None,
        }
    }

    fn settled(&self) -> Settled {
        if self.relation.is_snapshot() || self.relation.table.paging_key.is_empty() {
            Settled::Nothing
        } else {
            Settled::DuringRead
        }
    }

    fn is_overwrite(&self) -> bool {
        !self.relation.is_snapshot() && self.stream.configured().destination_sync_mode == WriteMode::Overwrite
    }

    /// Whether this resumes a full refresh from an earlier sync, so that the rows it sent may have changed
    /// since. That does not matter for a snapshot, whose log has those changes.
    fn resumes_earlier_sync(&self) -> bool {
        !self.relation.is_snapshot() && self.stream.has_state_of_earlier_sync()
    }
}

/// The column that the window applies to, if there is a window.
pub(super) async fn window_column<B: Backend>(relation: &Relation<B>) -> Result<Option<CursorColumn>> {
    let window = &relation.settings.window;
    let Some((column, kind)) = relation.table.window_column(&relation.options, window)? else {
        return Ok(None);
    };
    let name = &column.name;
    let column = relation.backend.cursor(column, None, kind);
    if let Some(is_null) = column.nulls_outside(&window.ranges())
        && relation.has_row(is_null).await?
    {
        log::warn!(
            "Stream {}: rows whose `{name}` is NULL are left out, because NULL sorts before `start_date`. \
             Read them with a window that has no `start_date`.",
            relation.table.id
        );
    }
    Ok(Some(column))
}
