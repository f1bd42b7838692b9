//! A stretch of time that a listing is asked for.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::cursor::{Bound, Cursor, Ranges};

/// The times from `start` on and before `end`. Either may be open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeRange {
    /// The first instant inside.
    pub start: Option<DateTime<Utc>>,
    /// The first instant after the range.
    pub end: Option<DateTime<Utc>>,
}

impl TimeRange {
    /// Whether `time` is in the range. `None` sorts before every time.
    pub fn contains(&self, time: Option<DateTime<Utc>>) -> bool {
        self.start.is_none_or(|start| time >= Some(start)) && self.end.is_none_or(|end| time < Some(end))
    }

    /// The same times as a set.
    pub fn ranges(&self) -> Ranges {
        let bound = |time| Bound::Before(Cursor::Time(time));
        Ranges::between(
            self.start.map_or(Bound::AfterNull, bound),
            self.end.map_or(Bound::End, bound),
        )
    }

    /// The spans that make up a set of times, the latest first.
    pub fn all_in(ranges: &Ranges) -> Vec<Self> {
        let time = |bound: &Bound| {
            if let Bound::Before(Cursor::Time(time)) = bound {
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
