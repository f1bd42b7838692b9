//! Runs the cursor rules against a simulated database, in seeded random orders of events.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, TimeDelta};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::{Bookmark, Bound, Cursor, Delivery, Fingerprint, Observation, Ranges, Transactions};
use crate::rules::simulation_seeds;

fn time(second: i64) -> Cursor {
    Cursor::Time(DateTime::from_timestamp(second, 0).unwrap())
}

#[derive(Clone, PartialEq)]
struct Row {
    cursor: Option<Cursor>,
    version: u64,
}

impl Row {
    fn fingerprint(&self, key: u64) -> Fingerprint {
        Fingerprint::new(&key.to_le_bytes(), &self.version.to_le_bytes())
    }
}

struct Transaction {
    id: u64,
    stamp: i64,
    is_prepared: bool,
    writes: Vec<(u64, Row)>,
}

/// What a run saves.
#[derive(Clone, Default, Serialize, Deserialize)]
struct SavedState {
    bookmark: Bookmark,
    unfinished: Option<(Delivery, u64)>,
}

struct World {
    random: Rng,
    clock: i64,
    /// Stamps are rounded down to this, so large values make ties.
    grain: i64,
    /// How far behind the server's clock the writers' may be.
    lookback: i64,
    waits_for_writers: bool,
    is_quiet: bool,
    /// Whether each state is saved with a random few of its hashes.
    is_short_of_room: bool,
    serial: u64,
    table: BTreeMap<u64, Row>,
    open: Vec<Transaction>,
    saved: String,
    destination: HashMap<u64, Row>,
}

impl World {
    fn new(seed: u64, waits_for_writers: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            grain: [1, 1, 10, 200][random.usize(..4)],
            lookback: [0, 0, 25][random.usize(..3)],
            random,
            clock: 1000,
            waits_for_writers,
            is_quiet: false,
            is_short_of_room: false,
            serial: 0,
            table: BTreeMap::new(),
            open: Vec::new(),
            saved: serde_json::to_string(&SavedState::default()).unwrap(),
            destination: HashMap::new(),
        }
    }

    /// Lets the writers take a few steps. A sync calls this between any two of its own.
    fn run_writers(&mut self) {
        for _ in 0..if self.is_quiet { 0 } else { self.random.usize(..6) } {
            self.clock += self.random.i64(0..3);
            self.serial += 1;
            let chosen = (!self.open.is_empty()).then(|| self.random.usize(..self.open.len()));
            match (self.random.u8(..20), chosen) {
                (0..4, _) | (_, None) => {
                    let stamp = (self.clock - self.random.i64(0..=self.lookback)) / self.grain * self.grain;
                    self.open.push(Transaction {
                        id: self.serial,
                        stamp,
                        is_prepared: false,
                        writes: Vec::new(),
                    });
                }
                (4..13, Some(index)) if !self.open[index].is_prepared => self.write(index),
                (13, Some(index)) => self.open[index].is_prepared = true,
                (14, Some(index)) => drop(self.open.remove(index)),
                (15, _) => drop(self.table.remove(&self.random.u64(..300))),
                (_, Some(index)) => self.table.extend(self.open.remove(index).writes),
            }
        }
    }

    fn write(&mut self, index: usize) {
        let cursor = match self.random.u8(..12) {
            0 => None,
            1 => Some(time(
                (self.clock + [240, 1_000_000][self.random.usize(..2)]) / self.grain * self.grain,
            )),
            _ => Some(time(self.open[index].stamp)),
        };
        let (first, count) = if self.random.u16(..150) == 0 {
            (0, 2500)
        } else {
            (self.random.u64(..300), 1)
        };
        for key in first..first + count {
            self.serial += 1;
            self.open[index].writes.push((
                key,
                Row {
                    cursor: cursor.clone(),
                    version: self.serial,
                },
            ));
        }
    }

    fn listing(&self) -> Transactions {
        let mut listing = Transactions::default();
        for transaction in self.open.iter().filter(|_| self.waits_for_writers) {
            if transaction.is_prepared {
                listing.prepared.insert(format!("xid {}", transaction.id));
            } else {
                listing.running.insert(format!("virtual {}", transaction.id));
            }
        }
        listing
    }

    fn rows(&self, keys: impl std::ops::RangeBounds<u64>, ranges: &Ranges) -> Vec<(u64, Row)> {
        let wanted = self
            .table
            .range(keys)
            .filter(|(_, row)| ranges.contains(row.cursor.as_ref()));
        wanted.map(|(key, row)| (*key, row.clone())).collect()
    }

    /// Gives the number of rows sent, unless the run was killed.
    fn sync(&mut self, window: &Ranges) -> Option<usize> {
        let mut state: SavedState = serde_json::from_str(&self.saved).unwrap();
        let mut sent = 0;
        if let Some((delivery, next_key)) = state.unfinished.take() {
            sent += self.deliver(&mut state, delivery, next_key)?;
        }
        let now = time(self.clock);
        let present = self
            .table
            .values()
            .filter_map(|row| row.cursor.clone())
            .filter(|cursor| *cursor <= now);
        let mut seen = Observation {
            mark: present.max(),
            horizon: Some(time(self.clock + 5000)),
            ..Observation::default()
        };
        self.run_writers();
        if state.bookmark.can_advance(seen.mark.as_ref()) {
            seen.open = self.listing();
            seen.floor = self
                .open
                .iter()
                .map(|open| time(open.stamp))
                .min()
                .filter(|_| self.random.bool());
            for _ in 0..self.random.usize(1..12) {
                self.run_writers();
                seen.listing = self.listing();
                seen.open.keep_open(&seen.listing);
            }
        }
        // Rounding down can put a stamp up to a whole grain further back than the clock's lag does.
        let lookback = (self.lookback + self.grain - 1) / self.grain * self.grain;
        let mut delivery = state.bookmark.begin(window, TimeDelta::seconds(lookback), seen);
        assert!(delivery.pending().minus(window).is_empty());
        if let Some(mut survey) = delivery.survey() {
            for keys in [0..150, 150..u64::MAX] {
                self.run_writers();
                for (key, row) in self.rows(keys, &survey.ranges()) {
                    survey.add(row.cursor.as_ref(), row.fingerprint(key));
                }
            }
            survey.finish();
        }
        Some(sent + self.deliver(&mut state, delivery, 0)?)
    }

    fn deliver(
        &mut self,
        state: &mut SavedState,
        mut delivery: Delivery,
        mut next_key: u64,
    ) -> Option<usize> {
        let (tracked, mut sent) = (delivery.tracked(), 0);
        while next_key < 2500 {
            self.run_writers();
            let end = if next_key < 300 {
                next_key + 100
            } else {
                next_key + 1100
            };
            for (key, row) in self.rows(next_key..end, delivery.pending()) {
                if !tracked.contains(row.cursor.as_ref())
                    || delivery.admit(row.cursor.as_ref(), row.fingerprint(key))
                {
                    self.destination.insert(key, row);
                    sent += 1;
                }
            }
            if !self.is_quiet && self.random.u8(..15) == 0 {
                return None;
            }
            next_key = end;
            self.save(&SavedState {
                bookmark: state.bookmark.clone(),
                unfinished: Some((delivery.clone(), next_key)),
            });
        }
        state.bookmark.finish(delivery);
        self.save(state);
        Some(sent)
    }

    fn save(&mut self, state: &SavedState) {
        let mut state = state.clone();
        if self.is_short_of_room {
            let max_hashes = [0, 3, 30, 700][self.random.usize(..4)];
            state.bookmark.shrink(
                state.unfinished.as_mut().map(|(delivery, _)| delivery),
                max_hashes,
            );
        }
        self.saved = serde_json::to_string(&state).unwrap();
        assert!(
            !self.is_short_of_room || self.saved.len() < 14_000,
            "{} bytes",
            self.saved.len()
        );
        assert!(
            self.saved.len() < 150_000,
            "state grew to {} bytes",
            self.saved.len()
        );
    }

    fn random_window(&mut self) -> Ranges {
        let mut bound = |open: Bound| {
            if self.random.bool() {
                Bound::Before(time(self.random.i64(990..self.clock + 50)))
            } else {
                open
            }
        };
        Ranges::between(bound(Bound::Start), bound(Bound::End))
    }

    /// Plays a whole history, and counts the committed rows that the destination lacks at its end.
    fn lost_rows(mut self) -> usize {
        let mut window = Ranges::all();
        for _ in 0..self.random.usize(1..25) {
            if self.random.u8(..4) == 0 {
                window = self.random_window();
            }
            self.run_writers();
            self.sync(&window);
        }
        self.is_quiet = true;
        self.sync(&window);
        assert_eq!(self.sync(&window), Some(0), "an open transaction caused repeats");
        for transaction in std::mem::take(&mut self.open) {
            self.table.extend(transaction.writes);
        }
        self.sync(&Ranges::all());
        assert_eq!(self.sync(&Ranges::all()), Some(0), "an unchanged row was sent");
        self.table
            .iter()
            .filter(|(key, row)| self.destination.get(key) != Some(row))
            .count()
    }
}

#[test]
fn every_committed_row_is_delivered_and_none_twice_when_quiet() {
    for seed in simulation_seeds(100) {
        assert_eq!(World::new(seed, true).lost_rows(), 0, "seed {seed}");
    }
}

#[test]
fn every_committed_row_is_delivered_when_the_state_is_shrunk() {
    for seed in simulation_seeds(30) {
        let mut world = World::new(seed, true);
        world.is_short_of_room = true;
        assert_eq!(world.lost_rows(), 0, "seed {seed}");
    }
}

#[test]
fn rows_are_lost_without_the_wait_for_open_transactions() {
    assert!((0..50).any(|seed| World::new(seed, false).lost_rows() > 0));
}

#[test]
fn ranges_behave_as_sets() {
    let mut random = Rng::with_seed(7);
    let mut bound = move || match random.u8(..12) {
        0 => Bound::Start,
        1 => Bound::AfterNull,
        2 => Bound::End,
        3..8 => Bound::Before(time(random.i64(0..8))),
        _ => Bound::After(time(random.i64(0..8))),
    };
    let mut set = move || {
        (0..3).fold(Ranges::default(), |set, _| {
            set.union(&Ranges::between(bound(), bound()))
        })
    };
    for _ in 0..1000 {
        let (left, right) = (set(), set());
        for value in (-1..9).map(|second| Some(time(second))).chain([None]) {
            let holds = |set: &Ranges| set.contains(value.as_ref());
            assert_eq!(holds(&left.union(&right)), holds(&left) || holds(&right));
            assert_eq!(holds(&left.intersection(&right)), holds(&left) && holds(&right));
            assert_eq!(holds(&left.minus(&right)), holds(&left) && !holds(&right));
        }
        let difference = left.minus(&right);
        assert_eq!(Ranges::try_from(difference.as_slice().to_vec()), Ok(difference));
    }
}
