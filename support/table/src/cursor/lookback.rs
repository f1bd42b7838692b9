//! How long to keep looking below the mark for rows that arrive late.
//!
//! Waiting for open transactions is enough when the server sets a row's time and shows its transactions. But
//! an application picks the time before its transaction begins, and some servers hide their transactions. In
//! both cases only waiting for a fixed span of time helps.

use chrono::{DateTime, TimeDelta, Utc};
use tidemark_protocol::cursor::{Observation, Transactions};

use crate::CursorKind;

/// The default for a date cursor: longer than an application takes from picking a time to writing it.
pub const DEFAULT_LOOKBACK: TimeDelta = TimeDelta::minutes(5);

/// The lookback where writers cannot be seen: longer than nearly any transaction that writes.
const HIDDEN_WRITERS_LOOKBACK: TimeDelta = TimeDelta::minutes(15);

/// The prefix of a made-up transaction id that stands for all hidden transactions. The rest of the id is the
/// Unix time at which they count as ended. State saves this text.
const HIDDEN_UNTIL: &str = "unseen until ";

/// How far behind the bookmark to read again in every run: as configured, or a default where writers cannot
/// be seen.
pub fn lookback_for(configured: Option<TimeDelta>, writers_hidden: bool, kind: CursorKind) -> TimeDelta {
    let lookback = match configured {
        Some(lookback) => lookback,
        None if writers_hidden => HIDDEN_WRITERS_LOOKBACK,
        None => TimeDelta::zero(),
    };
    match kind {
        // A date counts as its midnight. So the lookback is rounded up to whole days, or it would miss a row
        // of yesterday's that commits just after midnight.
        CursorKind::Date if !lookback.is_zero() => {
            TimeDelta::days((lookback - TimeDelta::seconds(1)).num_days() + 1)
        }
        _ => lookback,
    }
}

/// Makes the mark wait for a span of time, by adding a made-up transaction that stays open for that long.
///
/// This replaces the lookback for a number or text cursor, from which no time can be subtracted.
pub fn wait_for_hidden_writers(seen: &mut Observation, configured: Option<TimeDelta>, now: DateTime<Utc>) {
    let span = configured.unwrap_or(HIDDEN_WRITERS_LOOKBACK);
    if !span.is_zero() {
        let end = now.timestamp().saturating_add(span.num_seconds());
        seen.open.running.insert(format!("{HIDDEN_UNTIL}{end}"));
    }
}

/// Keeps the made-up transactions of an earlier run listed as open, until their time has passed.
pub fn list_hidden_writers(seen: &mut Observation, awaited: Option<&Transactions>, now: DateTime<Utc>) {
    let Some(awaited) = awaited else { return };
    for id in &awaited.running {
        let end = id
            .strip_prefix(HIDDEN_UNTIL)
            .and_then(|end| end.parse::<i64>().ok());
        if end.is_some_and(|end| now.timestamp() <= end) {
            seen.listing.running.insert(id.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use tidemark_protocol::cursor::{Bookmark, Cursor, Ranges};

    use super::*;

    #[test]
    fn a_number_settles_fifteen_minutes_after_it_was_seen() {
        let mut bookmark = Bookmark::default();
        let mut settled_at = |minute: i64, mark: i128| {
            let now = DateTime::UNIX_EPOCH + TimeDelta::minutes(minute);
            let mut seen = Observation {
                mark: Some(Cursor::Integer(mark)),
                ..Observation::default()
            };
            list_hidden_writers(&mut seen, bookmark.awaited(), now);
            wait_for_hidden_writers(&mut seen, None, now);
            let delivery = bookmark.begin(&Ranges::all(), TimeDelta::zero(), seen);
            bookmark.finish(delivery);
            bookmark.settled().cloned()
        };
        assert_eq!(settled_at(0, 10), None);
        assert_eq!(settled_at(14, 20), None);
        assert_eq!(settled_at(16, 30), Some(Cursor::Integer(10)));
        assert_eq!(settled_at(32, 30), Some(Cursor::Integer(30)));
    }
}
