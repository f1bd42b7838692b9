//! Finds the mark: a cursor value in the data below which no new rows are expected, apart from the lookback.
//!
//! For a time, the mark is the highest value that is not in the future. For a number or text, it stays
//! [`ROWS_ABOVE_MARK`] rows below the highest. The probe reads only the cursor column, and only in the ranges
//! that are still to be delivered.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use chrono::{DateTime, NaiveDateTime, Offset, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;
use tidemark_protocol::cursor::{Bound, Cursor, Ranges};
use tidemark_protocol::{Error, Result};
use tidemark_table::CursorKind;
use tidemark_table::cursor::ROWS_ABOVE_MARK;

use super::ReadContext;
use super::condition::CursorColumn;
use super::layout::Layout;
use super::scan::Scan;
use super::snapshot::Snapshot;
use crate::storage::ReadError;

pub(super) struct Probe {
    pub(super) mark: Option<Cursor>,
    pub(super) has_rows: bool,
    /// Whether a row has a cursor that is neither NULL nor in the future.
    pub(super) has_cursors: bool,
}

pub(super) async fn probe(
    context: &ReadContext<'_>,
    column: &CursorColumn,
    snapshot: &mut Snapshot<'_>,
    time: DateTime<Utc>,
) -> Result<Probe, ReadError> {
    let zone = zone(context, column)?;
    let now = column.kind.is_time().then(|| wall_clock(time, zone));
    let rank = if column.kind.is_time() {
        1
    } else {
        ROWS_ABOVE_MARK as usize + 1
    };
    let layout = Layout::new(context, &[], Some((column, Ranges::all())));
    let start = snapshot.open(&layout, None).await?;
    let mut scan = Scan::start(context.source, layout, start)?;
    // The `rank` highest cursors, with the lowest of them on top.
    let mut highest = BinaryHeap::new();
    let mut has_rows = false;
    while let Some(rows) = scan.next().await? {
        for row in rows.records.tracked {
            has_rows = true;
            let Some(cursor) = row.cursor else { continue };
            if now.as_ref().is_some_and(|now| cursor > *now) {
                continue;
            }
            highest.push(Reverse(cursor));
            if highest.len() > rank {
                highest.pop();
            }
        }
        context.batches.discard(rows.records.batch);
    }
    let has_cursors = !highest.is_empty();
    let mut mark = None;
    if highest.len() == rank
        && let Some(Reverse(cursor)) = highest.pop()
    {
        mark = Some(match &cursor {
            // Local times repeat when daylight saving ends, so a later row may have a lower value.
            Cursor::Time(time) if column.kind == CursorKind::LocalTime => {
                cursor.minus(clock_shift(time.naive_utc(), zone))
            }
            _ => cursor,
        });
    }
    Ok(Probe {
        mark,
        has_rows,
        has_cursors,
    })
}

/// The mark among the rows at or after a window's end. A window counts as complete, and is no longer read,
/// only once such a row has been seen.
///
/// This costs a scan, so it is called only when a window is read for the second time or later.
pub(super) async fn after_window(
    context: &ReadContext<'_>,
    column: &CursorColumn,
    end: DateTime<Utc>,
    time: DateTime<Utc>,
) -> Result<Option<Cursor>, ReadError> {
    if Cursor::Time(end) > wall_clock(time, zone(context, column)?) {
        return Ok(None);
    }
    let later = column.within(&Ranges::between(Bound::Before(Cursor::Time(end)), Bound::End));
    let layout = Layout::new(context, &[], Some((column, Ranges::all())));
    let mut snapshot = Snapshot::new(context, Some(time), &layout, later);
    let probe = probe(context, column, &mut snapshot, time).await?;
    snapshot.discard().await;
    Ok(probe.mark)
}

/// The cursor value that a clock in `zone` shows at `time`.
pub(super) fn wall_clock(time: DateTime<Utc>, zone: Tz) -> Cursor {
    Cursor::Time(time.with_timezone(&zone).naive_local().and_utc())
}

/// The time zone of the cursor's values. A TIMESTAMP is always in UTC.
pub(super) fn zone(context: &ReadContext<'_>, column: &CursorColumn) -> Result<Tz> {
    let name = match &context.options.cursor_timezone {
        Some(name) if column.kind != CursorKind::Instant => name,
        _ => return Ok(Tz::UTC),
    };
    let zone = chrono_tz::TZ_VARIANTS
        .into_iter()
        .find(|zone| zone.name().eq_ignore_ascii_case(name));
    zone.ok_or_else(|| {
        Error::config(format!(
            "`cursor_timezone` is `{name}`, which is not the name of a zone. Use one such as America/Denver \
             or UTC."
        ))
    })
}

/// How far daylight saving moves the clocks within three hours of a local time.
fn clock_shift(local: NaiveDateTime, zone: Tz) -> TimeDelta {
    let offset_seconds = |hours| {
        let offset = zone.offset_from_local_datetime(&(local + TimeDelta::hours(hours)));
        Some(offset.earliest()?.fix().local_minus_utc())
    };
    match (offset_seconds(-3), offset_seconds(3)) {
        (Some(before), Some(after)) => TimeDelta::seconds((before - after).abs().into()),
        // One of the two times was skipped by a clock change. Assume the usual hour.
        _ => TimeDelta::hours(1),
    }
}

/// Warns that `start_date` leaves out rows with a NULL cursor. Looking for such rows would be billed, so any
/// nullable cursor gets the warning.
pub(super) fn warn_of_nulls(context: &ReadContext<'_>, column: &CursorColumn) {
    if context.settings.window.start().is_some()
        && column
            .indexes
            .iter()
            .all(|index| context.common.columns[*index].is_nullable)
    {
        log::warn!(
            "Stream {}: any rows whose {} is NULL are left out, because NULL sorts before `start_date`. If \
             there are some, read them with a window that has no `start_date`.",
            context.common.id,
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
