//! How long a cursor's values stay open for rows that arrive late.
//!
//! Waiting for open transactions covers times that the server sets. An application picks the time before its
//! transaction begins, and on some servers the transactions cannot be seen. Both cases need a span of time.

use chrono::{DateTime, TimeDelta, Utc};
use tidemark_protocol::cursor::{Observation, Transactions};

use crate::CursorKind;

/// The default for a date cursor: longer than an application takes from picking a time to writing it.
pub const DEFAULT_LOOKBACK: TimeDelta = TimeDelta::minutes(5);

/// The lookback where writers cannot be seen: longer than nearly any transaction that writes.
const HIDDEN_WRITERS_LOOKBACK: TimeDelta = TimeDelta::minutes(15);

/// Starts the saved id that stands for hidden transactions. The time at which they count as ended follows.
const HIDDEN_UNTIL: &str = "unseen until ";

/// How far behind the bookmark to read again in every run: as configured, or a default where writers cannot be seen.
pub fn lookback_for(configured: Option<TimeDelta>, writers_hidden: bool, kind: CursorKind) -> TimeDelta {
    let lookback = configured
        .or(writers_hidden.then_some(HIDDEN_WRITERS_LOOKBACK))
        .unwrap_or_default();
    match kind {
        // Yesterday's rows all count as its midnight, so only a whole day reaches one that commits a moment late.
        CursorKind::Date if !lookback.is_zero() => {
            TimeDelta::days((lookback - TimeDelta::seconds(1)).num_days() + 1)
        }
        _ => lookback,
    }
}

/// Has the mark wait for a span of time, as if a transaction stayed open for that long.
///
/// A number or a text has no span to look back over, so this wait replaces a lookback.
pub fn wait_for_hidden_writers(seen: &mut Observation, configured: Option<TimeDelta>, now: DateTime<Utc>) {
    let span = configured.unwrap_or(HIDDEN_WRITERS_LOOKBACK);
    if !span.is_zero() {
        let end = now.timestamp().saturating_add(span.num_seconds());
        seen.open.running.insert(format!("{HIDDEN_UNTIL}{end}"));
    }
}

/// Lists the hidden transactions that an earlier run waited for as open, until their time has passed.
pub fn list_hidden_writers(seen: &mut Observation, awaited: Option<&Transactions>, now: DateTime<Utc>) {
    for id in awaited.into_iter().flat_map(|awaited| &awaited.running) {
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
            let mut seen = Observation::default();
            seen.mark = Some(Cursor::Integer(mark));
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
