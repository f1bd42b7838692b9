//! The position of a pass, which checkpoints save.

use serde::{Deserialize, Serialize};

use crate::storage::Session;
use crate::table::TableId;

/// Where the rows of a pass come from, and how many have been taken.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ResumePoint {
    /// The query's result table, if the rows come from a query.
    pub(super) result: Option<TableId>,
    pub(super) route: Route,
    /// The name and row offset of each stream that has not ended. REST pages count as one stream.
    #[serde(rename = "lanes")]
    pub(super) streams: Vec<(String, u64)>,
    /// Set for a session on a query's result. For a session on a table, BigQuery gives only an estimate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) count: Option<RowCount>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RowCount {
    pub(super) taken: u64,
    pub(super) total: u64,
}

/// The API that serves the rows.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Route {
    /// The Storage Read API, with the session's Avro schema.
    Session { schema: String },
    /// REST pages of a query's result, which may have more columns than this pass needs.
    Pages { has_other_columns: bool },
}

impl ResumePoint {
    /// The start of a session. `total` is its exact number of rows, if that is known.
    pub(super) fn session(session: Session, result: Option<TableId>, total: Option<u64>) -> Self {
        Self {
            result,
            route: Route::Session {
                schema: session.schema,
            },
            streams: session.streams.into_iter().map(|name| (name, 0)).collect(),
            count: total.map(|total| RowCount { taken: 0, total }),
        }
    }

    /// The first page of a query's result.
    pub(super) fn pages(result: TableId, has_other_columns: bool) -> Self {
        Self {
            result: Some(result),
            route: Route::Pages { has_other_columns },
            streams: vec![("pages".to_owned(), 0)],
            count: None,
        }
    }

    pub(super) fn advance(&mut self, stream: &str, rows: u64) {
        for (name, offset) in &mut self.streams {
            if name == stream {
                *offset += rows;
            }
        }
        if let Some(count) = &mut self.count {
            count.taken += rows;
        }
    }

    pub(super) fn end_stream(&mut self, stream: &str) {
        self.streams.retain(|(name, _)| name != stream);
    }
}
