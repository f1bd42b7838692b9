//! Assigns each change record a cursor, by which a destination finds the newest record of a key.
//!
//! A run counts up from the server's clock, or from the saved cursor if that is higher. It never counts
//! faster than the clock. So a later run starts above all of this run's records, even with no state, an older
//! state or another server.
//!
//! The units are chosen so that the clock is above the cursors that other programs delivered. Airbyte's
//! connectors and Tidemark 0.1.0 sent the log's position, and 0.1.0 added 2^40 (where the unit is
//! microseconds) or 2^48 at each failover or re-sync. An older Airbyte connector sent the time in units of 10
//! ns.

use std::time::{Duration, Instant};

use tidemark_protocol::{Error, FieldType, Result};

const MICROS_PER_MINUTE: i64 = 60_000_000;

/// How far [`Cursors::skip_ahead`] skips: more than a run counts between two checkpoints.
const SKIPPED_MICROS: i64 = 60 * MICROS_PER_MINUTE;

/// What a log's cursor counts. The type that Airbyte gives the cursor field decides it.
#[derive(Clone, Copy)]
pub enum CursorUnit {
    /// For a `number`, which several destinations store as a double. That holds microseconds exactly until
    /// 2255.
    Microseconds,
    /// For an integer, which holds nanoseconds until 2262.
    Nanoseconds,
}

impl CursorUnit {
    pub(super) fn field_type(self) -> FieldType {
        match self {
            Self::Microseconds => FieldType::Number,
            Self::Nanoseconds => FieldType::Integer,
        }
    }
}

/// A reading of the server's clock. The local clock is not used, since runs may be on different machines.
#[derive(Clone, Copy)]
pub struct ServerClock {
    micros: i64,
    read_at: Instant,
}

impl ServerClock {
    /// Takes the microseconds since 1970 that the server has just reported.
    pub fn new(micros: i64) -> Self {
        Self {
            micros,
            read_at: Instant::now(),
        }
    }
}

pub(super) struct Cursors {
    /// The highest cursor that was handed out.
    last: i64,
    /// How many cursors were handed out since the clock was read.
    counted: u64,
    clock_read_at: Instant,
    is_clock_behind: bool,
    per_micro: i64,
    limit: i64,
}

impl Cursors {
    pub(super) fn new(unit: CursorUnit, clock: ServerClock, saved: i64) -> Self {
        let (per_micro, limit) = match unit {
            CursorUnit::Microseconds => (1, 1 << 53),
            CursorUnit::Nanoseconds => (1000, i64::MAX),
        };
        let now = clock.micros.saturating_mul(per_micro);
        let minutes_ahead = saved.saturating_sub(now) / per_micro / MICROS_PER_MINUTE;
        if minutes_ahead > 0 {
            log::warn!(
                "The saved cursor is {minutes_ahead} min ahead of the server's clock. Until the clock has \
                 caught up, clear the state only together with the destination's tables."
            );
        }
        Self {
            last: saved.max(now),
            counted: 0,
            clock_read_at: clock.read_at,
            is_clock_behind: saved > now,
            per_micro,
            limit,
        }
    }

    pub(super) fn last(&self) -> i64 {
        self.last
    }

    /// Reserves `count` consecutive cursors, none below `lowest`, and returns the first.
    #[inline]
    pub(super) fn reserve(&mut self, lowest: i64, count: u64) -> Result<i64> {
        let before = self.last.max(lowest.saturating_sub(1));
        match before.checked_add_unsigned(count) {
            Some(last) if last < self.limit => {
                self.last = last;
                self.counted += count;
                Ok(before + 1)
            }
            _ => Err(Error::config(format!(
                "The cursor has reached {}, beyond which a destination cannot hold it exactly. Check the \
                 server's clock, and then clear the state and the destination's tables.",
                self.limit
            ))),
        }
    }

    /// Skips past the cursors of any records that an earlier run sent after its last checkpoint, from a log
    /// that is being abandoned. That is needed only if the clock is behind the saved cursor. Otherwise the
    /// clock has already passed them.
    pub(super) fn skip_ahead(&mut self) {
        if self.is_clock_behind {
            self.last = self.last.saturating_add(SKIPPED_MICROS * self.per_micro);
        }
    }

    /// How long to wait until the clock has passed every cursor that was counted.
    pub(super) fn time_ahead_of_clock(&self) -> Duration {
        let counted = Duration::from_micros(self.counted.div_ceil(self.per_micro.unsigned_abs()));
        counted.saturating_sub(self.clock_read_at.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The start of 2026, in seconds since 1970.
    const NOW: i64 = 1_767_225_600;
    const YEAR: i64 = 31_556_952;

    fn at(unit: CursorUnit, seconds: i64, saved: i64) -> Cursors {
        Cursors::new(unit, ServerClock::new(seconds * 1_000_000), saved)
    }

    #[test]
    fn with_no_state_the_cursor_is_above_what_other_programs_delivered() {
        let (petabyte_of_log, failovers) = (1 << 50, 500);
        assert!(
            at(CursorUnit::Microseconds, NOW, 0).reserve(0, 1).unwrap() > petabyte_of_log + (failovers << 40)
        );
        let airbytes_clock = NOW * 100_000_000 + 1_000_000_000_000;
        let (files, failovers) = (100_000_000 << 32, 4000);
        let first = at(CursorUnit::Nanoseconds, NOW, 0).reserve(0, 1).unwrap();
        assert!(first > airbytes_clock && first > files + (failovers << 48));
    }

    #[test]
    fn a_position_beyond_the_clock_lifts_the_cursor_and_costs_no_wait() {
        let mut cursors = at(CursorUnit::Microseconds, NOW, 0);
        assert_eq!(cursors.reserve(1 << 52, 2).unwrap(), 1 << 52);
        assert_eq!(cursors.reserve(7, 1).unwrap(), (1 << 52) + 2);
        assert!(cursors.time_ahead_of_clock() <= Duration::from_micros(3));
    }

    #[test]
    fn counting_faster_than_the_clock_costs_a_wait() {
        for (unit, per_hour) in [
            (CursorUnit::Microseconds, 3_600_000_000),
            (CursorUnit::Nanoseconds, 3_600_000_000_000),
        ] {
            let mut cursors = at(unit, NOW, 0);
            assert_eq!(cursors.time_ahead_of_clock(), Duration::ZERO);
            cursors.reserve(0, per_hour).unwrap();
            assert!((3500..=3600).contains(&cursors.time_ahead_of_clock().as_secs()));
            assert!(at(unit, NOW + 3600, 0).reserve(0, 1).unwrap() > cursors.last());
        }
    }

    #[test]
    fn a_failover_skips_ahead_only_if_the_clock_is_behind_the_state() {
        let saved = at(CursorUnit::Microseconds, NOW, 0).last();
        let (mut on_time, mut set_back) = (
            at(CursorUnit::Microseconds, NOW + 1, saved),
            at(CursorUnit::Microseconds, NOW - 1, saved),
        );
        assert_eq!(set_back.last(), saved);
        on_time.skip_ahead();
        set_back.skip_ahead();
        assert_eq!(
            (on_time.last(), set_back.last()),
            (saved + 1_000_000, saved + SKIPPED_MICROS)
        );
    }

    #[test]
    fn a_cursor_is_exact_for_two_centuries_and_never_wraps() {
        let late = at(CursorUnit::Microseconds, NOW + 200 * YEAR, 0)
            .reserve(0, 1)
            .unwrap();
        assert_eq!(late as f64 as i64, late);
        assert!(
            at(CursorUnit::Nanoseconds, NOW + 200 * YEAR, 0)
                .reserve(0, 1)
                .is_ok()
        );
        for unit in [CursorUnit::Microseconds, CursorUnit::Nanoseconds] {
            assert!(at(unit, NOW + 300 * YEAR, 0).reserve(0, 1).is_err());
            assert!(at(unit, NOW, 0).reserve(0, u64::MAX).is_err());
            let mut cursors = at(unit, NOW, i64::MAX - 1);
            cursors.skip_ahead();
            assert!(cursors.reserve(0, 0).is_err());
        }
    }
}
