//! Chooses the order of events, syncs and kills.

use fastrand::Rng;

use super::model::{Key, Model};
use super::{Action, Effect, Kill, Step, columns, tables, writes};
use crate::suites::differential::mode::Method;
use crate::suites::differential::{Mode, Product};

const SYNCS: usize = 6;

/// A name, and a function that returns the event's steps, or `None` if the event cannot happen now.
pub(super) type Event = (&'static str, fn(&mut Generator) -> Option<Vec<Step>>);

pub(super) struct Generator {
    pub(super) rng: Rng,
    pub(super) mode: Mode,
    pub(super) table: Model,
    actions: Vec<Action>,
    last_number: u32,
}

impl Generator {
    pub(super) fn new(product: Product, mode: Mode, seed: u64) -> Self {
        // One seed gives each server and mode a script of its own.
        let names = product.name().bytes().chain(mode.name.bytes());
        let mut rng =
            Rng::with_seed(names.fold(seed, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into())));
        let is_partitioned = rng.u8(..3) == 0;
        let key = match rng.u8(..4) {
            0 | 1 => Key::Id,
            2 if !is_partitioned => Key::Code,
            _ => Key::CodeAndId,
        };
        Self {
            rng,
            mode,
            table: Model::new(product, key, is_partitioned),
            actions: Vec::new(),
            last_number: 0,
        }
    }

    pub(super) fn generate(mut self) -> Vec<Action> {
        let mut steps = tables::create(&mut self);
        steps.push(Step::RefreshCatalog);
        self.actions.push(Action {
            name: "create",
            steps,
        });
        if self.chance(40) {
            self.kill_and_change();
        }
        self.sync();
        for _ in 0..SYNCS {
            if self.mode.method.is_full_refresh() {
                self.kill_and_change();
            } else if self.chance(20) {
                self.event(&[columns::HARMLESS, tables::HARMLESS].concat());
            } else if self.chance(15) {
                // A read from the start is long enough to have checkpoints inside.
                self.push("clear", Step::Clear);
                self.kill_and_change();
            } else {
                self.change();
                if self.chance(25) {
                    self.maybe_refresh_catalog();
                    self.kill_and_change();
                }
            }
            self.maybe_refresh_catalog();
            self.sync();
        }
        if !self.mode.uses_runner {
            self.push("refresh", Step::RefreshCatalog);
        }
        self.push("sync", Step::Sync { is_full: false });
        self.actions
    }

    /// Mostly one DDL event at a time, since the rows that one event resends would hide another's fault.
    fn change(&mut self) {
        let ddl_events = [0, 0, 1, 1, 1, 1, 1, 1, 2, 3][self.rng.usize(..10)];
        if ddl_events == 0 || self.chance(50) {
            self.event(writes::EVENTS);
        }
        for _ in 0..ddl_events {
            if self.chance(10) {
                self.event(&[columns::HARMLESS, tables::HARMLESS].concat());
            } else {
                self.event(&[columns::EVENTS, tables::EVENTS].concat());
            }
            if self.chance(50) {
                self.event(writes::EVENTS);
            }
        }
        if self.chance(25) {
            self.event(writes::EVENTS);
        }
    }

    fn kill_and_change(&mut self) {
        let records = if self.chance(60) {
            1
        } else {
            self.rng.usize(2..150)
        };
        let kill = Kill {
            records,
            at_checkpoint: self.chance(70),
            is_abrupt: self.chance(30),
        };
        self.push("kill", Step::Kill(kill));
        if self.chance(85) {
            self.change();
        }
    }

    fn maybe_refresh_catalog(&mut self) {
        if !self.mode.uses_runner && self.chance(65) {
            self.push("refresh", Step::RefreshCatalog);
        }
    }

    fn sync(&mut self) {
        let is_full = self.mode.uses_runner && self.chance(20);
        self.push(
            if is_full { "run --full" } else { "sync" },
            Step::Sync { is_full },
        );
    }

    /// Adds a random event. Each list has an event that is always possible, so the loop ends.
    fn event(&mut self, events: &[Event]) {
        loop {
            let (name, generate) = events[self.rng.usize(..events.len())];
            if let Some(steps) = generate(self) {
                self.actions.push(Action { name, steps });
                return;
            }
        }
    }

    fn push(&mut self, name: &'static str, step: Step) {
        self.actions.push(Action {
            name,
            steps: vec![step],
        });
    }

    pub(super) fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    /// A number that this script has not used, for a name or a salt.
    pub(super) fn fresh_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    /// A serial cursor sees no update, so its scripts have none.
    pub(super) fn sees_updates(&self) -> bool {
        self.mode.method != Method::Serial
    }

    /// Several statements as one step. On Postgres they sometimes run in one transaction.
    pub(super) fn migration(&mut self, effect: Effect, mut statements: Vec<String>) -> Step {
        if self.table.is_postgres() && self.chance(30) {
            statements.insert(0, "BEGIN".into());
            statements.push("COMMIT".into());
        }
        Step::Sql(effect, statements)
    }
}

/// The steps of an event that is one statement.
pub(super) fn statement(effect: Effect, sql: impl Into<String>) -> Option<Vec<Step>> {
    Some(vec![Step::Sql(effect, vec![sql.into()])])
}
