//! Reads a stream's listings into its writer, and decides when the state is worth saving.
//!
//! A state is saved only after the records that it covers were sent. Putting that off can cost repeats, but no record.

use chrono::{TimeDelta, Utc};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::position::Position;
use super::walk::Walker;
use super::{Feed, Order, Schema, State, TimeRange};
use crate::{CheckpointTimer, Result, StreamWriter, SyncMode};

/// The records between two checkpoints of a small state. A large state is saved less often.
const MIN_CHECKPOINT_RECORDS: u64 = 1_000;

/// How far a service's clock may be ahead of this machine's.
const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(5);

/// Takes records, and states that cover them.
pub(super) trait Sink<S> {
    fn send(&mut self, records: Vec<Value>) -> impl Future<Output = Result<()>> + Send;

    /// Saves the state, or leaves that to a later call.
    fn offer(&mut self, state: &mut S) -> Result<()>;
}

/// Reads a stream that is made of several listings, such as one for each repository.
pub struct Reader<'a, S> {
    /// The connector's state, which the next checkpoint saves.
    pub state: S,
    schema: &'a Schema,
    output: Output<'a, S>,
}

struct Output<'a, S> {
    stream: &'a mut StreamWriter<S>,
    timer: CheckpointTimer,
}

impl<'a, S: AsMut<State> + Default + Serialize + DeserializeOwned> Reader<'a, S> {
    /// Goes on from the stream's state.
    pub fn new(stream: &'a mut StreamWriter<S>, schema: &'a Schema) -> Result<Self> {
        let state = stream.state()?.unwrap_or_default();
        if let Some(bookmark) = stream
            .inherited
            .take_if(|bookmark| *bookmark > Utc::now() + CLOCK_SKEW)
        {
            log::warn!(
                "Stream {} starts again from the beginning, because the inherited bookmark, {bookmark}, is in the \
                 future, so the tap that saved it has been skipping records.",
                stream.id()
            );
        }
        Ok(Self {
            state,
            schema,
            output: Output {
                stream,
                timer: CheckpointTimer::default(),
            },
        })
    }

    /// The stream's window.
    pub fn window(&self) -> TimeRange {
        let window = &self.output.stream.settings().window;
        self.schema.cursor.map_or_else(TimeRange::default, |_| TimeRange {
            start: window.start(),
            end: window.end(),
        })
    }

    /// Reads one listing, which keeps its position under `name`.
    pub async fn read(&mut self, name: &str, feed: &impl Feed) -> Result<()> {
        let (window, lookback) = (self.window(), self.output.stream.settings().lookback);
        if let Some(time) = self.output.stream.inherited {
            self.state
                .as_mut()
                .0
                .entry(name.to_owned())
                .or_insert_with(|| Position::inherited(time, window));
        }
        // An item that is edited meanwhile moves to a page that was read, and no later run completes a full refresh.
        let is_whole = self.output.stream.configured().sync_mode == SyncMode::FullRefresh;
        let looks_back = is_whole && feed.traits().order == Order::NewestFirst && feed.traits().lag.is_some();
        let mut walker = Walker {
            state: &mut self.state,
            sink: &mut self.output,
            schema: self.schema,
            name,
            feed,
        };
        walker.read(window, lookback).await?;
        if looks_back {
            walker.read(window, lookback).await
        } else {
            Ok(())
        }
    }

    /// Sends records that the connector keeps track of itself. Its state must already cover them.
    pub async fn send(&mut self, records: Vec<Value>) -> Result<()> {
        self.output.send(self.schema.trim(records)).await?;
        self.output.offer(&mut self.state)
    }

    /// Saves the state, also after a listing has failed.
    pub fn finish(self) -> Result<()> {
        self.output.stream.checkpoint(&self.state)
    }
}

impl<S: AsMut<State> + Serialize + DeserializeOwned> Sink<S> for Output<'_, S> {
    async fn send(&mut self, records: Vec<Value>) -> Result<()> {
        self.timer.count(records.len() as u64);
        self.stream.send_json(records).await
    }

    fn offer(&mut self, state: &mut S) -> Result<()> {
        let size: usize = state
            .as_mut()
            .0
            .values()
            .map(|position| position.size() + 10)
            .sum();
        self.timer
            .set_max_records((size as u64 / 10).clamp(MIN_CHECKPOINT_RECORDS, CheckpointTimer::RECORDS));
        if !self.timer.is_due() {
            return Ok(());
        }
        self.timer.reset();
        self.stream.checkpoint(state)
    }
}
