//! Observes the mark: the highest cursor in the data that later writes cannot fall behind.
//!
//! It is found by reading the cursor's column alone, in the ranges that are yet to be delivered.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use chrono::{DateTime, NaiveDateTime, Offset, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;
use tidemark_protocol::cursor::{Bound, Cursor, Ranges};
use tidemark_protocol::{Error, Result};
use tidemark_table::CursorKind;
use tidemark_table::cursor::ROWS_ABOVE_MARK;

use super::Reading;
use super::condition::CursorColumn;
use super::layout::Layout;
use super::scan::Scan;
use super::snapshot::Snapshot;
use crate::storage::Fault;

pub(super) struct Probe {
    pub(super) mark: Option<Cursor>,
    pub(super) has_rows: bool,
    /// Whether a row has a cursor that is neither NULL nor in the future.
    pub(super) has_cursors: bool,
}

pub(super) async fn probe(
    reading: &Reading<'_>,
    column: &CursorColumn,
    snapshot: &mut Snapshot<'_>,
    time: DateTime<Utc>,
) -> Result<Probe, Fault> {
    let zone = zone(reading, column)?;
    let now = column.kind.is_time().then(|| present(time, zone));
    let kept = if column.kind.is_time() {
        1
    } else {
        ROWS_ABOVE_MARK as usize + 1
    };
    let layout = Layout::new(reading, &[], Some((column, Ranges::all())));
    let remainder = snapshot.open(&layout, None).await?;
    let (mut scan, mut highest, mut has_rows) = (
        Scan::start(reading.source, layout, remainder)?,
        BinaryHeap::new(),
        false,
    );
    while let Some(rows) = scan.next().await? {
        has_rows |= !rows.records.tracked.is_empty();
        for cursor in rows
            .records
            .tracked
            .into_iter()
            .filter_map(|row| row.cursor)
            .filter(|cursor| now.as_ref().is_none_or(|now| cursor <= now))
        {
            highest.push(Reverse(cursor));
            if highest.len() > kept {
                highest.pop();
            }
        }
        reading.batches.discard(rows.records.batch);
    }
    let has_cursors = !highest.is_empty();
    let mark = (highest.len() == kept)
        .then(|| highest.pop())
        .flatten()
        .map(|Reverse(mark)| match &mark {
            Cursor::Time(time) if column.kind == CursorKind::LocalTime => {
                mark.minus(clock_shift(time.naive_utc(), zone))
            }
            _ => mark,
        });
    Ok(Probe {
        mark,
        has_rows,
        has_cursors,
    })
}

/// The mark among the rows from a window's end on. Only with it does the window settle, and stop being read.
///
/// It costs a scan, so it is not sought for a window that is read once.
pub(super) async fn past(
    reading: &Reading<'_>,
    column: &CursorColumn,
    end: DateTime<Utc>,
    time: DateTime<Utc>,
) -> Result<Option<Cursor>, Fault> {
    if Cursor::Time(end) > present(time, zone(reading, column)?) {
        return Ok(None);
    }
    let later = column.within(&Ranges::between(Bound::Before(Cursor::Time(end)), Bound::End));
    let layout = Layout::new(reading, &[], Some((column, Ranges::all())));
    let mut snapshot = Snapshot::new(reading, Some(time), &layout, later);
    let probe = probe(reading, column, &mut snapshot, time).await?;
    snapshot.discard().await;
    Ok(probe.mark)
}

/// A time as a cursor in this zone reads it.
pub(super) fn present(time: DateTime<Utc>, zone: Tz) -> Cursor {
    Cursor::Time(time.with_timezone(&zone).naive_local().and_utc())
}

pub(super) fn zone(reading: &Reading<'_>, column: &CursorColumn) -> Result<Tz> {
    let Some(name) = reading
        .options
        .cursor_timezone
        .as_ref()
        .filter(|_| column.kind != CursorKind::Instant)
    else {
        return Ok(Tz::UTC);
    };
    chrono_tz::TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
        Error::config(format!("`cursor_timezone` is `{name}`, which is not the name of a zone. Use one such as America/Denver or UTC."))
    })
}

/// How far daylight saving moves the clocks within three hours of a local time.
fn clock_shift(local: NaiveDateTime, zone: Tz) -> TimeDelta {
    let offset = |hours| {
        Some(
            zone.offset_from_local_datetime(&(local + TimeDelta::hours(hours)))
                .earliest()?
                .fix()
                .local_minus_utc(),
        )
    };
    TimeDelta::seconds(
        offset(-3)
            .zip(offset(3))
            .map_or(3600, |(before, after)| (before - after).abs().into()),
    )
}

/// Looking for such rows would be billed, so the warning comes whenever there could be some.
pub(super) fn warn_of_nulls(reading: &Reading<'_>, column: &CursorColumn) {
    if reading.settings.window.start().is_some()
        && column
            .places
            .iter()
            .all(|place| reading.common.columns[*place].is_nullable)
    {
        log::warn!(
            "Stream {}: any rows whose {} is NULL are left out, because NULL sorts before `start_date`. If there are \
             some, read them with a window that has no `start_date`.",
            reading.common.id,
            column.name()
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_steps_back_from_an_hour_that_repeats() {
        let shift = |local: &str| clock_shift(local.parse().unwrap(), Tz::America__Denver).num_minutes();
        assert_eq!(
            [shift("2024-11-03T01:30:00"), shift("2024-11-03T12:00:00")],
            [60, 0]
        );
    }
}
