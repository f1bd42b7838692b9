//! Reads a simulated service that is edited between any two pages, with failures and changing windows.

use std::collections::BTreeMap;
use std::sync::Mutex;

use chrono::{DateTime, TimeDelta, Utc};
use fastrand::Rng;
use futures_util::FutureExt;
use serde_json::{Value, json};

use super::reader::Sink;
use super::walk::Walker;
use super::{Ask, Feed, Kind, Order, Page, Schema, State, TimeRange, Traits};
use crate::{Error, Result};

const SCHEMA: Schema = Schema {
    name: "items",
    key: "id",
    cursor: Some("at"),
    fields: &[(Kind::Text, "id at version")],
};
const PAGE: usize = 4;
/// In minutes, as is the clock. So several edits share a cursor.
const LAG: i64 = 3;

fn time(minute: i64) -> DateTime<Utc> {
    DateTime::UNIX_EPOCH + TimeDelta::minutes(minute)
}

struct World {
    random: Rng,
    clock: i64,
    /// By id, each item's minute and version as listings show them.
    listed: BTreeMap<u64, (i64, u64)>,
    /// Edits that listings do not show yet, in order.
    lagging: Vec<(u64, i64)>,
    is_being_edited: bool,
}

impl World {
    fn tick(&mut self, edits: usize) {
        self.clock += i64::from(self.random.u8(..3) == 0);
        for _ in 0..edits {
            self.lagging.push((self.random.u64(..30), self.clock));
        }
        while self
            .lagging
            .first()
            .is_some_and(|(_, minute)| self.random.bool() || *minute <= self.clock - LAG + 1)
        {
            let (id, minute) = self.lagging.remove(0);
            let version = self.listed.get(&id).map_or(0, |(_, version)| version + 1);
            self.listed.insert(id, (minute, version));
        }
    }
}

struct Service(Mutex<World>, Traits);

impl Feed for Service {
    fn traits(&self) -> Traits {
        self.1
    }

    async fn page(&self, ask: &Ask<'_>) -> Result<Page> {
        let mut world = self.0.lock().unwrap();
        if world.is_being_edited {
            let edits = world.random.usize(..2);
            world.tick(edits);
            if world.random.u8(..12) == 0 {
                return Err(Error::transient("down"));
            }
        }
        let rank = |id: u64, minute: i64| match self.1.order {
            Order::Any => (0, id),
            Order::NewestFirst => (-minute, id),
            Order::OldestFirst => (minute, id),
        };
        let after: Option<(i64, u64)> = ask.token.map(|token| serde_json::from_str(token).unwrap());
        let mut items: Vec<_> = world
            .listed
            .iter()
            .map(|(id, (minute, version))| (rank(*id, *minute), *minute, *version))
            .collect();
        items.retain(|(rank, ..)| Some(*rank) > after);
        items.sort();
        let next = items.get(PAGE).map(|_| json!(items[PAGE - 1].0).to_string());
        let item = |((_, id), minute, version): &((i64, u64), i64, u64)| json!({"id": id, "at": time(*minute), "version": version});
        Ok(Page {
            now: Some(time(world.clock)),
            ..Page::new(items.iter().take(PAGE).map(item).collect(), next)
        })
    }
}

/// Keeps only the records that a checkpoint has covered.
#[derive(Default)]
struct Destination {
    pending: Vec<Value>,
    versions: BTreeMap<u64, u64>,
    saved: Value,
    received: usize,
}

impl Sink<State> for Destination {
    async fn send(&mut self, mut records: Vec<Value>) -> Result<()> {
        self.received += records.len();
        self.pending.append(&mut records);
        Ok(())
    }

    fn checkpoint_if_due(&mut self, state: &mut State) -> Result<()> {
        let version = |record: Value| {
            (
                record["id"].as_u64().unwrap(),
                record["version"].as_u64().unwrap(),
            )
        };
        self.versions.extend(self.pending.drain(..).map(version));
        self.saved = json!(state);
        Ok(())
    }
}

fn sync(service: &Service, destination: &mut Destination, window: TimeRange) -> Result<()> {
    let mut state: State = serde_json::from_value(destination.saved.clone()).unwrap_or_default();
    destination.pending.clear();
    let mut walker = Walker {
        state: &mut state,
        sink: destination,
        schema: &SCHEMA,
        name: "",
        feed: service,
    };
    walker
        .read(window, Some(TimeDelta::minutes(LAG)))
        .now_or_never()
        .unwrap()
}

#[test]
fn nothing_is_lost_and_a_quiet_service_sends_nothing() {
    let kinds = [Order::Any, Order::NewestFirst, Order::OldestFirst].map(Traits::sorted);
    for (seed, traits) in
        crate::rules::simulation_seeds(48).zip(kinds.into_iter().chain([Traits::by_content()]).cycle())
    {
        let world = World {
            random: Rng::with_seed(seed),
            clock: 0,
            listed: BTreeMap::new(),
            lagging: Vec::new(),
            is_being_edited: true,
        };
        let service = Service(Mutex::new(world), traits);
        let mut destination = Destination::default();
        let mut random = Rng::with_seed(!seed);
        for _ in 0..12 {
            for _ in 0..5 {
                service.0.lock().unwrap().tick(2);
            }
            let mut edge = |range: std::ops::Range<i64>| random.bool().then(|| time(random.i64(range)));
            let _ = sync(
                &service,
                &mut destination,
                TimeRange {
                    start: edge(0..15),
                    end: edge(15..40),
                },
            );
            // A state that had to fit Airbyte's limit.
            if let Ok(mut state) = serde_json::from_value::<State>(destination.saved.clone())
                && seed % 3 == 0
            {
                state.shrink(8);
                assert!(state.0.values().all(|position| position.size() <= 2));
                destination.saved = json!(state);
            }
        }
        let mut world = service.0.lock().unwrap();
        while !world.lagging.is_empty() {
            world.tick(0);
        }
        world.is_being_edited = false;
        let expected: BTreeMap<_, _> = world
            .listed
            .iter()
            .map(|(id, (_, version))| (*id, *version))
            .collect();
        drop(world);
        sync(&service, &mut destination, TimeRange::default()).unwrap();
        assert_eq!(destination.versions, expected, "seed {seed}");
        let received = destination.received;
        sync(&service, &mut destination, TimeRange::default()).unwrap();
        assert_eq!(destination.received, received, "seed {seed}");
    }
}
