//! One pass over a read session's streams, or over the pages of a query's result.
//!
//! Both keep their rows in a fixed order for as long as they live, so a count of rows for each stream is a position.
//! It moves only as rows are handed over, and so covers exactly the records before it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidemark_protocol::{ByteReader, CheckpointTimer, Error, Malformed, Result};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::layout::{Layout, Rows};
use crate::encode::{avro, printed};
use crate::jobs;
use crate::rest::{Found, Rest};
use crate::source::BigQuery;
use crate::storage::{self, Fault, Session};
use crate::table::{self, TableId};

const PIECE_BYTES: usize = 1 << 20;

/// What is left of a pass.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ResumePoint {
    /// The query's result that is being read, if any.
    pub(super) result: Option<TableId>,
    route: Route,
    /// The streams that have not ended, and the rows taken from each.
    lanes: Vec<(String, u64)>,
    /// Set for a session on a query's result. For one on a table, BigQuery has only an estimate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    count: Option<RowCount>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RowCount {
    taken: u64,
    total: u64,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Route {
    Session { schema: String },
    Pages { has_other_columns: bool },
}

impl ResumePoint {
    /// `total` is the exact number of the session's rows, if that is known.
    pub(super) fn session(session: Session, result: Option<TableId>, total: Option<u64>) -> Self {
        let count = total.map(|total| RowCount { taken: 0, total });
        let lanes = session.streams.into_iter().map(|name| (name, 0)).collect();
        Self {
            result,
            route: Route::Session {
                schema: session.schema,
            },
            lanes,
            count,
        }
    }

    pub(super) fn pages(result: TableId, has_other_columns: bool) -> Self {
        Self {
            result: Some(result),
            route: Route::Pages { has_other_columns },
            lanes: vec![("pages".to_owned(), 0)],
            count: None,
        }
    }
}

/// A lane's next rows, or its end.
type Piece = (String, Result<Option<Rows>, Fault>);

/// A running pass. Dropping it stops its tasks.
pub(super) struct Scan {
    pub(super) remainder: ResumePoint,
    pieces: mpsc::Receiver<Piece>,
    is_resumed: bool,
    timer: CheckpointTimer,
    _lanes: JoinSet<()>,
}

impl Scan {
    pub(super) fn start(source: &BigQuery, layout: Layout, remainder: ResumePoint) -> Result<Self, Fault> {
        let (layout, (sender, pieces), mut lanes) = (Arc::new(layout), mpsc::channel(1), JoinSet::new());
        for (name, offset) in remainder.lanes.iter().cloned() {
            let lane = Lane {
                name: name.clone(),
                layout: layout.clone(),
                sender: sender.clone(),
            };
            match (&remainder.route, &source.storage, remainder.result.clone()) {
                (Route::Session { schema }, Some(storage), _) => {
                    let columns =
                        avro::columns(&serde_json::from_str(schema).unwrap_or_default(), layout.fields());
                    let columns =
                        columns.ok_or_else(|| Fault::Refused("the columns have changed".to_owned()))?;
                    let rows = storage.rows(name, offset);
                    lanes.spawn(async move { lane.end(lane.read_stream(rows, &columns).await).await });
                }
                (&Route::Pages { has_other_columns }, _, Some(result)) => {
                    let rest = source.rest.clone();
                    lanes.spawn(async move {
                        lane.end(lane.read_pages(&rest, &result, has_other_columns, offset).await)
                            .await
                    });
                }
                _ => return Err(Fault::Refused("the Storage Read API is now off".to_owned())),
            }
        }
        let is_resumed = remainder.count.is_some_and(|count| count.taken > 0);
        Ok(Self {
            remainder,
            pieces,
            is_resumed,
            timer: CheckpointTimer::default(),
            _lanes: lanes,
        })
    }

    /// The next rows of any lane, or `None` once all have ended.
    pub(super) async fn next(&mut self) -> Result<Option<Rows>, Fault> {
        while !self.remainder.lanes.is_empty() {
            let (name, rows) = self
                .pieces
                .recv()
                .await
                .ok_or_else(|| Error::system("A reader of the table stopped early"))?;
            let Some(rows) = rows? else {
                self.remainder.lanes.retain(|(lane, _)| *lane != name);
                continue;
            };
            let lane = self.remainder.lanes.iter_mut().filter(|(lane, _)| *lane == name);
            lane.for_each(|(_, offset)| *offset += rows.records.batch.records());
            self.timer.count(rows.records.batch.records());
            if let Some(count) = &mut self.remainder.count {
                count.taken += rows.records.batch.records();
            }
            return Ok(Some(rows));
        }
        match self.remainder.count.filter(|count| count.taken < count.total) {
            None => Ok(None),
            // The checkpoint may have dropped the stream that ended early, so every retry from it would fail.
            Some(_) if self.is_resumed => Err(Fault::Refused("its session lacks rows".to_owned())),
            Some(count) => Err(jobs::short_result(count.taken, count.total).into()),
        }
    }

    pub(super) fn is_checkpoint_due(&mut self) -> bool {
        let is_due = self.timer.is_due();
        if is_due {
            self.timer.reset();
        }
        is_due
    }
}

struct Lane {
    name: String,
    layout: Arc<Layout>,
    sender: mpsc::Sender<Piece>,
}

impl Lane {
    async fn read_stream(&self, mut stream: storage::Rows, columns: &[avro::Node]) -> Result<(), Fault> {
        while let Some((bytes, count)) = stream.next().await? {
            let (mut input, mut rows) = (ByteReader(&bytes), self.layout.empty());
            for _ in 0..count {
                self.layout
                    .push(&mut rows, |index, out| columns[index].encode(&mut input, out))?;
                if rows.records.batch.size() >= PIECE_BYTES {
                    self.send(std::mem::replace(&mut rows, self.layout.empty())).await;
                }
            }
            if !input.0.is_empty() {
                return Err(Error::from(Malformed).into());
            }
            self.send(rows).await;
        }
        Ok(())
    }

    async fn read_pages(
        &self,
        rest: &Rest,
        table: &TableId,
        has_other_columns: bool,
        mut offset: u64,
    ) -> Result<(), Fault> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page {
            /// Parsed one at a time, as their trees are many times the size of their text.
            #[serde(default)]
            rows: Vec<Box<RawValue>>,
            total_rows: Option<String>,
        }
        let columns = self
            .layout
            .fields()
            .map(|field| field.name.as_str())
            .collect::<Vec<_>>()
            .join(",");
        loop {
            let start = offset.to_string();
            let mut query = vec![
                ("startIndex", start.as_str()),
                ("maxResults", "20000"),
                ("formatOptions.useInt64Timestamp", "true"),
            ];
            query.extend(has_other_columns.then_some(("selectedFields", columns.as_str())));
            let page: Page = match rest
                .find_at(rest.url(
                    &table.project_id,
                    &[&table.path()[..], &["data"]].concat(),
                    &query,
                ))
                .await?
            {
                Found::Present(page) => page,
                Found::Missing => return Err(Fault::Refused("the query's result has expired".to_owned())),
                Found::Denied(error) => return Err(Fault::Refused(error.to_string())),
            };
            let mut rows = self.layout.empty();
            for row in &page.rows {
                let row = serde_json::from_str(row.get()).map_err(Error::system)?;
                let cells = printed::cells(&row, self.layout.fields().len()).map_err(Error::from)?;
                self.layout.push(&mut rows, |index, out| {
                    printed::cell(self.layout.field(index), &cells[index], out)
                })?;
            }
            self.send(rows).await;
            offset += page.rows.len() as u64;
            match table::number(&page.total_rows) {
                Some(total) if offset >= total => return Ok(()),
                None if page.rows.is_empty() => return Ok(()),
                Some(total) if page.rows.is_empty() => return Err(jobs::short_result(offset, total).into()),
                _ => {}
            }
        }
    }

    async fn send(&self, rows: Rows) {
        let _ = self.sender.send((self.name.clone(), Ok(Some(rows)))).await;
    }

    async fn end(&self, outcome: Result<(), Fault>) {
        let _ = self
            .sender
            .send((self.name.clone(), outcome.map(|()| None)))
            .await;
    }
}
