//! One pass over a read session's streams, or over the pages of a query's result.
//!
//! Both keep their rows in a fixed order until they expire, so a row offset for each stream is a position.
//! Offsets advance only when rows are returned to the caller, never when a reader fetches ahead. So a
//! checkpoint covers exactly the records that came before it.

use std::sync::Arc;

use tidemark_protocol::{CheckpointTimer, Error, Result};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::layout::{Layout, Rows};
use super::reader::{Message, Reader};
use super::resume_point::{ResumePoint, Route};
use crate::encode::avro;
use crate::jobs;
use crate::source::BigQuery;
use crate::storage::{ReadError, RowStream};

/// A running pass, with one task for each stream. Dropping it stops the tasks.
pub(super) struct Scan {
    pub(super) resume_point: ResumePoint,
    messages: mpsc::Receiver<Message>,
    is_resumed: bool,
    timer: CheckpointTimer,
    _tasks: JoinSet<()>,
}

impl Scan {
    pub(super) fn start(source: &BigQuery, layout: Layout, from: ResumePoint) -> Result<Self, ReadError> {
        let layout = Arc::new(layout);
        let (sender, messages) = mpsc::channel(1);
        let mut tasks = JoinSet::new();
        for (name, offset) in from.streams.iter().cloned() {
            let reader = Reader {
                stream: name.clone(),
                layout: layout.clone(),
                sender: sender.clone(),
            };
            match (&from.route, &source.storage, from.result.clone()) {
                (Route::Session { schema }, Some(storage), _) => {
                    let Some(decoders) = avro::row_decoders(schema, layout.fields()) else {
                        return Err(ReadError::refused("the columns have changed"));
                    };
                    let rows = RowStream::new(storage, name, offset);
                    tasks.spawn(async move {
                        let outcome = reader.read_stream(rows, &decoders).await;
                        reader.end(outcome).await;
                    });
                }
                (&Route::Pages { has_other_columns }, _, Some(result)) => {
                    let rest = source.rest.clone();
                    tasks.spawn(async move {
                        let outcome = reader.read_pages(&rest, &result, has_other_columns, offset).await;
                        reader.end(outcome).await;
                    });
                }
                _ => return Err(ReadError::refused("the Storage Read API is now off")),
            }
        }
        Ok(Self {
            is_resumed: from.count.is_some_and(|count| count.taken > 0),
            resume_point: from,
            messages,
            timer: CheckpointTimer::default(),
            _tasks: tasks,
        })
    }

    /// The next rows from any stream, or `None` once all streams have ended.
    pub(super) async fn next(&mut self) -> Result<Option<Rows>, ReadError> {
        while !self.resume_point.streams.is_empty() {
            let Some(Message { stream, rows }) = self.messages.recv().await else {
                return Err(Error::system("A reader of the table stopped early").into());
            };
            let Some(rows) = rows? else {
                self.resume_point.end_stream(&stream);
                continue;
            };
            let count = rows.records.batch.records();
            self.resume_point.advance(&stream, count);
            self.timer.count(count);
            return Ok(Some(rows));
        }
        if let Some(count) = self.resume_point.count
            && count.taken < count.total
        {
            // The checkpoint may already omit the stream that ended early, and then every retry from it would
            // fail. A refusal makes the read start again.
            if self.is_resumed {
                return Err(ReadError::refused("its session lacks rows"));
            }
            return Err(jobs::short_result(count.taken, count.total).into());
        }
        Ok(None)
    }

    /// Ends the last pass of a read, and drops the query's result if there is one.
    pub(super) async fn finish(self, source: &BigQuery) {
        if let Some(result) = &self.resume_point.result {
            source.rest.discard(result).await;
        }
    }

    /// Whether to checkpoint now. Returning `true` restarts the timer.
    pub(super) fn is_checkpoint_due(&mut self) -> bool {
        self.timer.take_due()
    }
}
