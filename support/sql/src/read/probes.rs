//! Decides which ranges of an integer key are cut by arithmetic, without a probe for their last key.
//!
//! A range of `n` integers holds at most `n` rows, so it is never too large, and a gap in the keys costs only some
//! empty queries. A probe costs the server about a tenth of what its range does, and no later range can start
//! during its round trip.

const SHORTEST_RUN: u8 = 16;
const LONGEST_RUN: u8 = 64;

/// Each probe that finds few gaps is followed by a run of ranges with no probe, twice as long as the last run.
#[derive(Clone, Default)]
pub(super) struct ProbeSchedule {
    run_length: u8,
    unprobed_ranges_left: u8,
}

impl ProbeSchedule {
    /// Whether the next range needs no probe. If so, the range is counted.
    pub(super) fn skip_probe(&mut self) -> bool {
        let can_skip = self.unprobed_ranges_left > 0;
        if can_skip {
            self.unprobed_ranges_left -= 1;
        }
        can_skip
    }

    /// Notes that a probe found `rows` rows among `width` consecutive integers. `None` if the key is no integer,
    /// or if the range is open at one end.
    pub(super) fn note_probe(&mut self, width: Option<i128>, rows: u64) {
        let has_few_gaps = width.is_some_and(|width| (1..=i128::from(rows + rows / 4)).contains(&width));
        self.run_length = if has_few_gaps {
            (2 * self.run_length).clamp(SHORTEST_RUN, LONGEST_RUN)
        } else {
            0
        };
        self.unprobed_ranges_left = self.run_length;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_grow_rare_while_the_keys_have_few_gaps_and_return_after_a_gap() {
        let mut schedule = ProbeSchedule::default();
        let widths = [100, 125, 100, 100, 126, 100].map(Some);
        let runs = widths.map(|width| {
            schedule.note_probe(width, 100);
            (0..).take_while(|_| schedule.skip_probe()).count()
        });
        assert_eq!(runs, [16, 32, 64, 64, 0, 16]);
    }

    #[test]
    fn keys_that_are_not_known_to_be_dense_are_probed() {
        // A first range of negative keys has a negative width, since it is measured from zero.
        for width in [None, Some(-5), Some(i64::MIN.into())] {
            let mut schedule = ProbeSchedule::default();
            schedule.note_probe(width, 100);
            assert!(!schedule.skip_probe());
        }
    }
}
