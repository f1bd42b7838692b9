//! Reads a search from its newest end and, if Notion caps that, from its oldest end too.
//!
//! The falling sweep has given everything that was edited after its last time, the floor. The rising sweep has given
//! everything before its own, the ceiling. Times are cut to the minute and ties have no fixed order, so nothing is
//! missing only once the rising sweep is past the floor.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidemark_http::Client;
use tidemark_protocol::Result;
use tidemark_protocol::feed::{Page, TimeRange, Tokens};

use super::results::{self, CAP, Results};
use crate::api::{Integration, Object, edited, id_hash};

type Time = DateTime<Utc>;

/// How often the rising sweep starts again after it has lost its place.
const MOST_RESTARTS: u32 = 2;

#[derive(PartialEq)]
pub(super) enum Progress {
    More,
    Complete,
    /// Both sweeps were capped before they met.
    Gap,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Search {
    is_rising: bool,
    sweep: Sweep,
    restarts: u32,
    /// The first time in the falling sweep.
    newest: Option<Time>,
    /// The time that came before the floor in the falling sweep.
    above_floor: Option<Time>,
    floor: Option<Time>,
    ceiling: Option<Time>,
    /// The items at the floor and the ceiling that were given, by the hashes of their ids. A resumed run repeats them.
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
    /// A falling sweep that has reached a cursor.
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
        client: &Client<Integration>,
        object: Object,
        span: TimeRange,
    ) -> Result<(Page, Progress)> {
        let is_rising = self.is_rising;
        let direction = if is_rising { "ascending" } else { "descending" };
        let mut results = Results::of_search(client, object, direction, self.sweep.cursor.as_deref()).await?;
        let progress = if is_rising {
            self.rise(&mut results, span)?
        } else {
            self.fall(&results)?
        };
        self.note_ties(&results.items);
        let mut page = Page::new(results::complete(client, object, results.items).await?, None);
        page.now = results.now;
        if is_rising {
            // The caller would take an older item for the end of the listing.
            page.items.retain(|item| edited(item) >= span.start);
        }
        Ok((page, progress))
    }

    /// Whether neither sweep has given an item as it now is: it lies between them, or was edited since they began.
    pub(super) fn may_lack(&self, item: &Value) -> bool {
        let time = edited(item);
        (self.is_in_gap(time) || time >= self.newest) && self.ties.get(&id_hash(item)) != time.as_ref()
    }

    fn is_in_gap(&self, time: Option<Time>) -> bool {
        time >= self.ceiling && (self.floor.is_none() || time <= self.floor)
    }

    fn fall(&mut self, results: &Results) -> Result<Progress> {
        for time in results.items.iter().filter_map(edited) {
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
        (self.is_rising, self.sweep) = (true, Sweep::default());
        Ok(Progress::More)
    }

    /// Leaves in `results` only what has not been given yet.
    fn rise(&mut self, results: &mut Results, span: TimeRange) -> Result<Progress> {
        if self.has_lost_its_place(results) {
            results.items.clear();
            self.sweep = Sweep::default();
            self.restarts += 1;
            return Ok(if self.restarts > MOST_RESTARTS {
                Progress::Gap
            } else {
                Progress::More
            });
        }
        let progress = self.sweep.advance(results)?;
        let reached = results.items.iter().filter_map(edited).next_back();
        results.items.retain(|item| match edited(item) {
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

    /// A cursor may be only the id of the next result. If that result is edited, the cursor moves with it to the
    /// newest end, which would look as if the sweeps had met.
    fn has_lost_its_place(&self, results: &Results) -> bool {
        if self.sweep.cursor.is_none() {
            return false;
        }
        match results.items.first() {
            Some(first) => self.floor.is_some() && edited(first) > self.above_floor.max(self.floor),
            None => results.next.is_none() && self.sweep.count < CAP,
        }
    }

    fn note_ties(&mut self, items: &[Value]) {
        self.ties.extend(
            items
                .iter()
                .filter_map(|item| Some((id_hash(item), edited(item)?))),
        );
        let edges = [self.floor, self.ceiling];
        self.ties.retain(|_, time| edges.contains(&Some(*time)));
    }
}

impl Sweep {
    /// Moves past a reply. A sweep that ends at the cap leaves a gap.
    fn advance(&mut self, results: &Results) -> Result<Progress> {
        self.count += results.items.len();
        self.is_capped |= results.is_capped;
        self.cursor = self.followed.follow(results.next.clone())?;
        Ok(if self.cursor.is_some() {
            Progress::More
        } else if self.is_capped || self.count == CAP {
            Progress::Gap
        } else {
            Progress::Complete
        })
    }
}
