//! Reads every row in the window, with a checkpoint after each chunk.
//!
//! The table is checked against its baseline when a read goes on from a checkpoint, and when it ends. If the table
//! was reloaded or altered meanwhile, the read starts again.
//!
//! A later run goes on from a checkpoint only if the rows before it are still exactly those that were sent, which a
//! checksum shows. Otherwise it starts again too. An overwrite cannot take back rows, so there the stream fails.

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
use super::{CursorColumn, Relation, StreamState};
use crate::backend::Backend;

/// A full refresh or a snapshot that has yet to end.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UnfinishedScan<P> {
    request: Request,
    /// What the request's dates came to when the read began.
    window: Ranges,
    /// The rows that the read is after. A snapshot may need only some.
    #[serde(default = "StaleRows::everything")]
    pub(crate) rows: StaleRows,
    /// The table as it was when the read began. State from 0.1.0 has none.
    baseline: Option<Baseline>,
    /// Covers the records that were sent. State from 0.1.0 has none. Nor has a snapshot, whose log shows any change.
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
    is_in_chunks: bool,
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
        is_in_chunks: false,
    };
    let read = match saved {
        Some(StreamState::Scan(saved)) => full_read.resume(*saved).await?,
        Some(StreamState::Due(rows)) => {
            if full_read.is_in_a_later_run() {
                full_read.refuse_overwrite("its table changed during the interrupted read")?;
            }
            full_read.start(rows).await?
        }
        _ => full_read.start(StaleRows::everything()).await?,
    };
    let read = full_read.send(read).await?;
    // One query sees one moment of the table.
    if full_read.is_in_chunks {
        full_read.confirm(read).await
    } else {
        Ok(())
    }
}

impl<B: Backend> FullRead<'_, B> {
    async fn start(&self, rows: StaleRows) -> Result<UnfinishedScan<B::PageSpan>> {
        let relation = self.relation;
        if relation.settings.window.is_unbounded() && rows.is_everything() {
            relation.estimate(self.stream);
        }
        let baseline = relation.review(None, &self.settled()).await?.baseline;
        let resume_point = if self.is_overwrite() && relation.table.paging_key.is_empty() {
            // A read by pages sends an updated row twice, and with no key nothing could drop the first version.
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

    /// The rest of a saved read if that can go on, and otherwise a new read.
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
            self.refuse_overwrite("its table can no longer be read from the saved page")?;
        }
        if saved.request != self.request {
            comparison.resend_all("its `filter` or its dates have changed");
        } else if self.is_in_a_later_run()
            && let Some(checksum) = saved.checksum
        {
            // The checksum is exact, so it overrules all that the catalogs and the sample suggest.
            comparison.stale = StaleRows::default();
            if comparison.is_reordered || self.checksum_of_sent_rows(&saved).await? != checksum {
                comparison.resend_all("rows that the interrupted read had sent may have changed since");
            }
        }
        if let Some(rows) = self.rows_to_read_again(&saved, comparison)? {
            return self.start(rows).await;
        }
        if self.is_in_a_later_run() {
            saved.resume_point.reach_present_end(relation).await?;
            saved.baseline = Some(review.baseline);
        }
        self.is_in_chunks = true;
        Ok(saved)
    }

    async fn send(&mut self, mut read: UnfinishedScan<B::PageSpan>) -> Result<UnfinishedScan<B::PageSpan>> {
        let mut scan = self.scan(&read, read.resume_point.clone());
        while let Some(piece) = scan.next().await? {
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
        self.is_in_chunks |= scan.has_several_chunks();
        Ok(read)
    }

    /// Has the table read again if it changed during the read.
    async fn confirm(&mut self, read: UnfinishedScan<B::PageSpan>) -> Result<()> {
        let Some(baseline) = &read.baseline else {
            return Ok(());
        };
        let comparison = self
            .relation
            .review_again(self.stream.configured(), baseline, &self.settled())
            .await?;
        match self.rows_to_read_again(&read, comparison)? {
            Some(rows) => self.stream.checkpoint(&StreamState::Due(rows)),
            None => Ok(()),
        }
    }

    /// What a new read must take, unless the comparison lets this one stand.
    fn rows_to_read_again(
        &self,
        read: &UnfinishedScan<B::PageSpan>,
        comparison: Comparison,
    ) -> Result<Option<StaleRows>> {
        let cause = if !comparison.stale.is_empty() {
            self.refuse_overwrite(&comparison.cause)?;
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

    fn refuse_overwrite(&self, cause: &str) -> Result<()> {
        if !self.is_overwrite() {
            return Ok(());
        }
        let problem = format!(
            "the overwrite cannot be finished, because {cause}, and rows that were sent cannot be taken back."
        );
        Err(if self.is_in_a_later_run() {
            Error::config(format!(
                "{problem} Discard the records of the interrupted read, and run again without this stream's state."
            ))
        } else {
            Error::transient(format!("{problem} Start a new sync."))
        })
    }

    /// Reads the rows before a resume point again, and sends none.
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
        } else {
            Hashing::None
        };
        Scan::start(self.relation, selection, hashing, from)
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

    /// Whether the saved state is that of an earlier run, whose rows no log keeps up to date.
    fn is_in_a_later_run(&self) -> bool {
        !self.relation.is_snapshot() && self.stream.has_state_of_earlier_sync()
    }
}

/// The column that the window applies to, if there is a window.
async fn window_column<B: Backend>(relation: &Relation<B>) -> Result<Option<CursorColumn>> {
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
