//! Reads a search from its newest end and, if Notion caps the results, from its oldest end too.
//!
//! The descending sweep has returned everything edited after the last time that it reached, the floor. The
//! ascending sweep has returned everything edited before the last time that it reached, the ceiling. Edit
//! times are truncated to the minute and ties have no fixed order, so the search is complete only once the
//! ascending sweep is strictly past the floor.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidemark_http::Client;
use tidemark_protocol::Result;
use tidemark_protocol::feed::{Page, TimeRange, Tokens};

use super::results::{self, RESULT_CAP, Results};
use crate::api::{NotionApi, Object, id_hash, last_edited};

type Time = DateTime<Utc>;

/// How many times the ascending sweep restarts after its cursor has jumped.
const MAX_RESTARTS: u32 = 2;

#[derive(PartialEq)]
pub(super) enum Progress {
    More,
    Complete,
    /// Both sweeps were capped before they met.
    Gap,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Search {
    #[serde(rename = "is_rising")]
    is_ascending: bool,
    sweep: Sweep,
    restarts: u32,
    /// The first edit time in the descending sweep.
    newest: Option<Time>,
    /// The last edit time in the descending sweep that is later than the floor.
    above_floor: Option<Time>,
    floor: Option<Time>,
    ceiling: Option<Time>,
    /// The returned items whose time is the floor or the ceiling, by id hash. They are not saved, so a
    /// resumed run repeats them.
    #[serde(skip)]
    ties: HashMap<u64, Time>,
}

#[derive(Default, Serialize, Deserialize)]
struct Sweep {
    cursor: Option<String>,
    count: usize,
    is_capped: bool,
    #[serde(skip)]
    followed: Tokens,
}

impl Search {
    /// Resumes the descending sweep at a Notion cursor.
    pub(super) fn at(cursor: &str) -> Self {
        Self {
            sweep: Sweep {
                cursor: Some(cursor.to_owned()),
                ..Sweep::default()
            },
            ..Self::default()
        }
    }

    /// Makes one search request.
    pub(super) async fn step(
        &mut self,
        client: &Client<NotionApi>,
        object: Object,
        span: TimeRange,
    ) -> Result<(Page, Progress)> {
        let is_ascending = self.is_ascending;
        let direction = if is_ascending { "ascending" } else { "descending" };
        let mut results = Results::of_search(client, object, direction, self.sweep.cursor.as_deref()).await?;
        let progress = if is_ascending {
            self.advance_ascending(&mut results, span)?
        } else {
            self.advance_descending(&results)?
        };
        self.record_ties(&results.items);
        let mut page = Page::new(results::complete(client, object, results.items).await?, None);
        page.now = results.now;
        if is_ascending {
            // The feed reader would take an item older than the span as the end of the listing.
            page.items.retain(|item| last_edited(item) >= span.start);
        }
        Ok((page, progress))
    }

    /// Whether both sweeps may have missed this version of an item: it is in the gap, or was edited after
    /// the search began.
    pub(super) fn may_have_missed(&self, item: &Value) -> bool {
        let time = last_edited(item);
        (self.is_in_gap(time) || time >= self.newest) && self.ties.get(&id_hash(item)) != time.as_ref()
    }

    fn is_in_gap(&self, time: Option<Time>) -> bool {
        time >= self.ceiling && (self.floor.is_none() || time <= self.floor)
    }

    fn advance_descending(&mut self, results: &Results) -> Result<Progress> {
        for time in results.items.iter().filter_map(last_edited) {
            self.newest.get_or_insert(time);
            if self.floor > Some(time) {
                self.above_floor = self.floor;
            }
            self.floor = Some(time);
        }
        let progress = self.sweep.advance(results)?;
        if progress != Progress::Gap {
            return Ok(progress);
        }
        self.is_ascending = true;
        self.sweep = Sweep::default();
        Ok(Progress::More)
    }

    /// Also removes from `results` the items that were already returned.
    fn advance_ascending(&mut self, results: &mut Results, span: TimeRange) -> Result<Progress> {
        if self.has_cursor_jumped(results) {
            results.items.clear();
            self.sweep = Sweep::default();
            self.restarts += 1;
            return Ok(if self.restarts > MAX_RESTARTS {
                Progress::Gap
            } else {
                Progress::More
            });
        }
        let progress = self.sweep.advance(results)?;
        let reached = results.items.iter().filter_map(last_edited).next_back();
        results.items.retain(|item| match last_edited(item) {
            Some(time) => self.is_in_gap(Some(time)) && !self.ties.contains_key(&id_hash(item)),
            None => true,
        });
        self.ceiling = self.ceiling.max(reached);
        let is_past_floor = self.floor.is_some() && reached > self.floor;
        let is_past_span = span.end.is_some() && reached >= span.end;
        Ok(if is_past_floor || is_past_span {
            Progress::Complete
        } else {
            progress
        })
    }

    /// A cursor may be just the id of the next result. If that result is edited, the cursor jumps with it to
    /// the newest end, which would look as if the sweeps had met.
    fn has_cursor_jumped(&self, results: &Results) -> bool {
        if self.sweep.cursor.is_none() {
            return false;
        }
        match results.items.first() {
            Some(first) => self.floor.is_some() && last_edited(first) > self.above_floor.max(self.floor),
            None => results.next.is_none() && self.sweep.count < RESULT_CAP,
        }
    }

    fn record_ties(&mut self, items: &[Value]) {
        for item in items {
            if let Some(time) = last_edited(item) {
                self.ties.insert(id_hash(item), time);
            }
        }
        let edges = [self.floor, self.ceiling];
        self.ties.retain(|_, time| edges.contains(&Some(*time)));
    }
}

impl Sweep {
    /// Records a reply. A sweep that ends at the cap leaves a gap.
    fn advance(&mut self, results: &Results) -> Result<Progress> {
        self.count += results.items.len();
        self.is_capped |= results.is_capped;
        self.cursor = self.followed.follow(results.next.clone())?;
        Ok(if self.cursor.is_some() {
            Progress::More
        } else if self.is_capped || self.count == RESULT_CAP {
            Progress::Gap
        } else {
            Progress::Complete
        })
    }
}
