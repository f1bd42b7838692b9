//! A stretch of time that a listing is asked for.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::cursor::{Bound, Cursor, Ranges};

/// The times from `start` on and before `end`. Either may be open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeRange {
    /// The first instant inside.
    pub start: Option<DateTime<Utc>>,
    /// The first instant after it.
    pub end: Option<DateTime<Utc>>,
}

impl TimeRange {
    /// An item without a time sorts before all others.
    pub fn contains(&self, time: Option<DateTime<Utc>>) -> bool {
        self.start.is_none_or(|start| time >= Some(start)) && self.end.is_none_or(|end| time < Some(end))
    }

    /// The same times as a set.
    pub fn ranges(&self) -> Ranges {
        let cut = |time| Bound::Before(Cursor::Time(time));
        Ranges::between(
            self.start.map_or(Bound::AfterNull, cut),
            self.end.map_or(Bound::End, cut),
        )
    }

    /// The spans that make up a set of times, the latest first.
    pub fn all_in(ranges: &Ranges) -> Vec<Self> {
        let time = |cut: &Bound| {
            if let Bound::Before(Cursor::Time(time)) = cut {
                Some(*time)
            } else {
                None
            }
        };
        ranges
            .as_slice()
            .iter()
            .rev()
            .map(|(start, end)| Self {
                start: time(start),
                end: time(end),
            })
            .collect()
    }
}
