//! The task that fetches one stream of a pass, and encodes its rows as records.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use tidemark_protocol::{ByteReader, Error, Malformed, Result};
use tokio::sync::mpsc;

use super::layout::{Layout, Rows};
use crate::encode::{avro, printed};
use crate::jobs;
use crate::rest::{Found, Rest};
use crate::storage::{ReadError, RowStream};
use crate::table::{self, TableId};

/// A block of Avro rows can be large, so its records are sent on in batches of about this size.
const BATCH_BYTES: usize = 1 << 20;

/// What a reader sends to its scan.
pub(super) struct Message {
    pub(super) stream: String,
    /// `Ok(None)` marks the end of the stream.
    pub(super) rows: Result<Option<Rows>, ReadError>,
}

/// A reply to `tabledata.list`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    /// Parsed one at a time, because a parsed row is many times the size of its text.
    #[serde(default)]
    rows: Vec<Box<RawValue>>,
    total_rows: Option<String>,
}

pub(super) struct Reader {
    pub(super) stream: String,
    pub(super) layout: Arc<Layout>,
    pub(super) sender: mpsc::Sender<Message>,
}

impl Reader {
    pub(super) async fn read_stream(
        &self,
        mut stream: RowStream,
        columns: &[avro::Decoder],
    ) -> Result<(), ReadError> {
        while let Some((bytes, count)) = stream.next().await? {
            let mut input = ByteReader(&bytes);
            let mut rows = self.layout.empty();
            for _ in 0..count {
                self.layout
                    .push(&mut rows, |index, out| columns[index].encode(&mut input, out))?;
                if rows.records.batch.size() >= BATCH_BYTES {
                    self.send(Ok(Some(rows))).await;
                    rows = self.layout.empty();
                }
            }
            // Leftover bytes mean that the block holds more rows than its count says.
            if !input.0.is_empty() {
                return Err(Error::from(Malformed).into());
            }
            self.send(Ok(Some(rows))).await;
        }
        Ok(())
    }

    pub(super) async fn read_pages(
        &self,
        rest: &Rest,
        table: &TableId,
        has_other_columns: bool,
        mut offset: u64,
    ) -> Result<(), ReadError> {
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
            if has_other_columns {
                query.push(("selectedFields", &columns));
            }
            let url = rest.url(
                &table.project_id,
                &[&table.path()[..], &["data"]].concat(),
                &query,
            );
            let page: Page = match rest.find_at(url).await? {
                Found::Present(page) => page,
                Found::Missing => return Err(ReadError::refused("the query's result has expired")),
                Found::Denied(error) => return Err(ReadError::refused(error.to_string())),
            };
            let mut rows = self.layout.empty();
            for row in &page.rows {
                let row = serde_json::from_str(row.get()).map_err(Error::system)?;
                let cells = printed::cells(&row, self.layout.fields().len()).map_err(Error::from)?;
                self.layout.push(&mut rows, |index, out| {
                    printed::cell(self.layout.field(index), &cells[index], out)
                })?;
            }
            self.send(Ok(Some(rows))).await;
            offset += page.rows.len() as u64;
            match table::number(&page.total_rows) {
                Some(total) if offset >= total => return Ok(()),
                None if page.rows.is_empty() => return Ok(()),
                Some(total) if page.rows.is_empty() => return Err(jobs::short_result(offset, total).into()),
                _ => {}
            }
        }
    }

    pub(super) async fn end(&self, outcome: Result<(), ReadError>) {
        self.send(outcome.map(|()| None)).await;
    }

    async fn send(&self, rows: Result<Option<Rows>, ReadError>) {
        let stream = self.stream.clone();
        // This fails only if the scan was dropped, which also stops this task.
        let _ = self.sender.send(Message { stream, rows }).await;
    }
}
