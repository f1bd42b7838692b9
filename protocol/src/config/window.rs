//! The dates between which a stream is read: `start_date <= cursor < end_date`.

use chrono::{DateTime, SecondsFormat, Utc};

use crate::cursor::{Bound, Cursor, Ranges};
use crate::{Error, Result, dates};

/// One end of a window, resolved once for the whole run.
#[derive(Clone, Debug)]
pub(crate) struct WindowEnd {
    key: String,
    written: String,
    time: DateTime<Utc>,
}

impl WindowEnd {
    pub(crate) fn resolve(key: String, written: Option<String>, now: DateTime<Utc>) -> Result<Option<Self>> {
        let Some(written) = written else { return Ok(None) };
        let time =
            dates::parse(&written, now).map_err(|cause| Error::config(format!("`{key}`: {cause}.")))?;
        let edge = Self { key, written, time };
        if edge.written != time.to_rfc3339_opts(SecondsFormat::AutoSi, true) {
            log::info!("{edge}");
        }
        Ok(Some(edge))
    }
}

impl std::fmt::Display for WindowEnd {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let time = self.time.to_rfc3339_opts(SecondsFormat::AutoSi, true);
        write!(formatter, "`{}` ({}) is {time}", self.key, self.written)
    }
}

/// The dates between which a stream is read. Either end may be open.
#[derive(Clone, Debug, Default)]
pub struct Window {
    start: Option<WindowEnd>,
    end: Option<WindowEnd>,
}

impl Window {
    pub(crate) fn new(start: Option<WindowEnd>, end: Option<WindowEnd>) -> Self {
        Self { start, end }
    }

    /// This window, with each end that `other` has in place of its own.
    pub(crate) fn overridden_by(&self, other: &Self) -> Self {
        Self {
            start: other.start.as_ref().or(self.start.as_ref()).cloned(),
            end: other.end.as_ref().or(self.end.as_ref()).cloned(),
        }
    }

    /// Fails if no row can be inside.
    pub(crate) fn require_rows(&self) -> Result<()> {
        match (&self.start, &self.end) {
            (Some(start), Some(end)) if start.time >= end.time => Err(Error::config(format!(
                "{start} and {end}, so no row can match. Put the start before the end, which is itself left out."
            ))),
            _ => Ok(()),
        }
    }

    /// The first instant inside, unless the start is open.
    pub fn start(&self) -> Option<DateTime<Utc>> {
        self.start.as_ref().map(|edge| edge.time)
    }

    /// The first instant after the window, unless the end is open.
    pub fn end(&self) -> Option<DateTime<Utc>> {
        self.end.as_ref().map(|edge| edge.time)
    }

    /// Whether both ends are open.
    pub fn is_unbounded(&self) -> bool {
        self.start.is_none() && self.end.is_none()
    }

    /// The cursor values inside. NULL is among them only if there is no start.
    pub fn ranges(&self) -> Ranges {
        let bound = |edge: &WindowEnd| Bound::Before(Cursor::Time(edge.time));
        Ranges::between(
            self.start.as_ref().map_or(Bound::Start, bound),
            self.end.as_ref().map_or(Bound::End, bound),
        )
    }

    /// The two dates as the config has them. Unlike their values, these stay the same from run to run.
    pub fn as_written(&self) -> [Option<String>; 2] {
        [&self.start, &self.end].map(|edge| edge.as_ref().map(|edge| edge.written.clone()))
    }

    /// Fails if a window is set. Call it for a stream that has no date to apply one to, rather than send rows
    /// from outside the window.
    pub fn require_unbounded(&self, cause_and_remedy: &str) -> Result<()> {
        let Some(edge) = self.start.as_ref().or(self.end.as_ref()) else {
            return Ok(());
        };
        Err(Error::config(format!(
            "`{}` cannot be applied, because {cause_and_remedy}, or read the stream whatever its dates by \
             setting `ignore_dates` in its entry under `streams`.",
            edge.key
        )))
    }
}
