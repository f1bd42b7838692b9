//! Reads a stream's listings into its writer, and decides when the state is worth saving.
//!
//! A state is saved only after the records that it covers were sent. Saving it late can cause repeats, but no
//! loss.

use chrono::{TimeDelta, Utc};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::position::ListingPosition;
use super::walk::Walker;
use super::{Feed, Order, Schema, State, TimeRange};
use crate::cursor::{Cursor, refuse_future_bookmark};
use crate::{CheckpointTimer, Result, StreamWriter, SyncMode};

/// The records between two checkpoints of a small state. A large state is saved less often.
const MIN_CHECKPOINT_RECORDS: u64 = 1_000;

/// How far a service's clock may be ahead of this machine's.
const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(5);

/// Takes records, and states that cover them.
pub(super) trait Sink<S> {
    fn send(&mut self, records: Vec<Value>) -> impl Future<Output = Result<()>> + Send;

    /// Saves the state, unless the last checkpoint is too recent.
    fn checkpoint_if_due(&mut self, state: &mut S) -> Result<()>;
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
    /// Resumes from the stream's state.
    ///
    /// A bookmark inherited from another tap is dropped with a warning if it is in the future, as it is for a
    /// table. A table compares it with the server's clock. Here only the local clock is known, so a few
    /// minutes of skew are allowed.
    pub fn new(stream: &'a mut StreamWriter<S>, schema: &'a Schema) -> Result<Self> {
        let state = stream.state()?.unwrap_or_default();
        let now = Cursor::Time(Utc::now() + CLOCK_SKEW);
        if let Some(bookmark) = stream.inherited_time
            && refuse_future_bookmark(stream.id(), &Cursor::Time(bookmark), &now)
        {
            stream.inherited_time = None;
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

    /// The stream's window. A stream without a cursor has none.
    pub fn window(&self) -> TimeRange {
        if self.schema.cursor.is_none() {
            return TimeRange::default();
        }
        let window = &self.output.stream.settings().window;
        TimeRange {
            start: window.start(),
            end: window.end(),
        }
    }

    /// Reads one listing, which keeps its position under `name`.
    pub async fn read(&mut self, name: &str, feed: &impl Feed) -> Result<()> {
        let window = self.window();
        let lookback = self.output.stream.settings().lookback;
        if let Some(time) = self.output.stream.inherited_time {
            self.state
                .as_mut()
                .0
                .entry(name.to_owned())
                .or_insert_with(|| ListingPosition::inherited(time, window));
        }
        // In a newest-first listing, an item that is edited during the read moves to a page that was already read.
        // The next incremental run would find it. A full refresh has no next run, so it makes a second pass.
        let is_full_refresh = self.output.stream.configured().sync_mode == SyncMode::FullRefresh;
        let traits = feed.traits();
        let needs_second_pass = is_full_refresh && traits.order == Order::NewestFirst && traits.lag.is_some();
        let mut walker = Walker {
            state: &mut self.state,
            sink: &mut self.output,
            schema: self.schema,
            name,
            feed,
        };
        walker.read(window, lookback).await?;
        if needs_second_pass {
            walker.read(window, lookback).await?;
        }
        Ok(())
    }

    /// Sends records that the connector keeps track of itself. Its state must already cover them.
    pub async fn send(&mut self, records: Vec<Value>) -> Result<()> {
        self.output.send(self.schema.trim(records)).await?;
        self.output.checkpoint_if_due(&mut self.state)
    }

    /// Saves the state. It is safe to call after a listing has failed.
    pub fn finish(self) -> Result<()> {
        self.output.stream.checkpoint(&self.state)
    }
}

impl<S: AsMut<State> + Serialize + DeserializeOwned> Sink<S> for Output<'_, S> {
    async fn send(&mut self, records: Vec<Value>) -> Result<()> {
        self.timer.count(records.len() as u64);
        self.stream.send_json(records).await
    }

    fn checkpoint_if_due(&mut self, state: &mut S) -> Result<()> {
        // A listing takes about as much room as ten items. Allow one record for every ten items of state.
        let size: usize = state
            .as_mut()
            .0
            .values()
            .map(|position| position.size() + 10)
            .sum();
        self.timer
            .set_max_records((size as u64 / 10).clamp(MIN_CHECKPOINT_RECORDS, CheckpointTimer::RECORDS));
        if self.timer.take_due() {
            self.stream.checkpoint(state)?;
        }
        Ok(())
    }
}
