//! Carries a source's records to the sinks.
//!
//! A checkpoint waits here until every sink has made the records before it durable. Only then does its state
//! join the one that may be saved, so a failure or a kill at any point repeats records but loses none. Once a
//! sink has refused a stream, no later checkpoint that covers the stream is kept.

mod outcome;
mod progress;
pub(crate) mod report;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

pub(crate) use outcome::{Counts, Outcome, StreamOutcome};
use progress::Progress;
use tidemark_protocol::message::{Event, InvalidState, Message, Status};
use tidemark_protocol::{Error, Failure, Result, StreamId};

use crate::common::interrupt;
use crate::sinks::{Record, Sink};
use crate::source::Source;
use crate::source::program::{Line, Next, RecordLine, RecordPrefix};
use crate::source::selection::Selection;
use crate::state::{RawState, SourceState, has_started};

/// How often the sinks are asked what is durable.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How often a durable state is saved.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// With this many checkpoints waiting for a sink, a new one takes the place of the last if it makes that obsolete.
const MAX_PENDING: usize = 8;

/// Saves a state, along with the number of records that it covers.
pub(crate) type Save<'a> = &'a mut dyn FnMut(&SourceState, u64) -> Result<()>;

pub(crate) struct Transfer<'a> {
    selection: &'a Selection,
    stream_indexes: HashMap<&'a StreamId, usize>,
    /// The index of the latest record's stream, which is nearly always the next record's too.
    current_stream: usize,
    /// The latest status of each stream, if the source has reported one.
    statuses: Vec<Option<Status>>,
    /// For each stream that a sink has refused, the last checkpoint that still holds for it.
    refused: BTreeMap<usize, u64>,
    /// Whether a refusal has held back the position that all streams share.
    is_shared_position_held: bool,
    /// The rebuilt streams whose snapshots have not begun. The log's changes come first, and are left out: they
    /// belong to the copy that is replaced, and may have its types.
    before_snapshot: BTreeSet<usize>,
    prefix: RecordPrefix,
    sinks: Vec<Box<dyn Sink + 'a>>,
    progress: Progress,
    records: u64,
    checkpoints: u64,
    pending: VecDeque<PendingCheckpoint>,
    next_poll: Instant,
    next_save: Instant,
    has_unsaved_state: bool,
    /// The errors that the source reported.
    source_errors: Vec<Error>,
    /// Set if the latest line could not be parsed. A killed source may leave such a line as its last, and its
    /// exit code then says more.
    broken_line: Option<Error>,
    began: Instant,
    outcome: Outcome,
}

/// A checkpoint whose records are not yet durable in every sink.
struct PendingCheckpoint {
    number: u64,
    state: RawState,
    records_before: u64,
}

impl<'a> Transfer<'a> {
    /// The source will resume from `state`. `label` names the transfer in bars and in the log.
    pub(crate) fn new(
        label: &str,
        selection: &'a Selection,
        sinks: Vec<Box<dyn Sink + 'a>>,
        state: SourceState,
    ) -> Self {
        let before_snapshot = (0..selection.streams.len()).filter(|index| {
            let stream = &selection.streams[*index];
            stream.is_rebuilt && state.is_global() && selection.follows_log(stream)
        });
        Self {
            before_snapshot: before_snapshot.collect(),
            selection,
            stream_indexes: selection.ids().zip(0..).collect(),
            current_stream: 0,
            statuses: vec![None; selection.streams.len()],
            refused: BTreeMap::new(),
            is_shared_position_held: false,
            prefix: RecordPrefix::new(selection.is_tidemark_source),
            sinks,
            progress: Progress::new(label, selection),
            records: 0,
            checkpoints: 0,
            pending: VecDeque::new(),
            next_poll: Instant::now() + POLL_INTERVAL,
            next_save: Instant::now() + SAVE_INTERVAL,
            has_unsaved_state: false,
            source_errors: Vec::new(),
            broken_line: None,
            began: Instant::now(),
            outcome: Outcome::empty(state, selection.errors.clone()),
        }
    }

    /// Reads the source to its end, and saves durable states on the way. The caller saves the last one.
    pub(crate) fn run(mut self, source: &Source, save: Save<'_>) -> Outcome {
        let read = self.read(source, save);
        self.finish(read)
    }

    /// Reads the source to its end, and saves nothing.
    pub(crate) fn run_unsaved(self, source: &Source) -> Outcome {
        self.run(source, &mut |_, _| Ok(()))
    }

    fn read(&mut self, source: &Source, save: Save<'_>) -> Result<()> {
        let label = &source.program.label;
        self.take_refusals();
        let mut wanted = self.selection.clone();
        wanted
            .streams
            .retain(|stream| !self.refused.contains_key(&self.stream_indexes[&stream.id]));
        if wanted.streams.is_empty() {
            return Ok(());
        }
        if !self.refused.is_empty() && !self.outcome.state.is_per_stream() {
            self.is_shared_position_held = true;
            return Ok(());
        }
        log::logger().flush();
        let mut process = source.read(&wanted, &self.outcome.state)?;
        let (_, mut lines) = process.pipes()?;
        loop {
            interrupt::check()?;
            if self.is_shared_position_held || self.refused.len() == self.statuses.len() {
                return Ok(());
            }
            match lines.next().map_err(Error::system)? {
                Next::End => break,
                next => self.handle(next, label, save)?,
            }
        }
        // Ctrl-C reaches the source too, and its clean exit then says nothing about its streams.
        if interrupt::signal().is_some()
            && self
                .statuses
                .iter()
                .any(|status| *status != Some(Status::Complete))
        {
            return Err(interrupt::interrupted());
        }
        self.handle_exit(process.wait(), label)
    }

    #[inline]
    fn handle(&mut self, next: Next<'_>, label: &str, save: Save<'_>) -> Result<()> {
        let (line, is_whole) = match next {
            Next::Line(line) => (line, true),
            Next::Unterminated(line) => (line, false),
            Next::Quiet | Next::End => return self.save_if_due(save),
        };
        if let Some(error) = self.broken_line.take() {
            return Err(error);
        }
        if is_whole && let Some(data) = self.prefix.data_of(line) {
            return self.deliver(data, None, line);
        }
        match Line::parse(line, label) {
            Ok(Line::Record(record)) => {
                self.switch_stream(&record, label)?;
                self.prefix.learn(line, &record);
                self.deliver(record.data.get(), record.altered_values(), line)?;
            }
            Ok(Line::State(state)) => {
                self.checkpoint(parse_state(state.get(), label)?)?;
                self.save_if_due(save)?;
                interrupt::check_at_checkpoint()?;
            }
            Ok(Line::Other(message)) => self.observe(*message),
            Ok(Line::Failed(error, stream)) => {
                if let Some(stream) = stream {
                    self.set_status(&stream, Status::Incomplete);
                    if let Some(index) = self.stream_indexes.get(&stream) {
                        self.progress.fail(*index, &error);
                    }
                }
                self.source_errors.push(error);
            }
            Ok(Line::Logged) => {}
            Err(error) => self.broken_line = Some(error),
        }
        Ok(())
    }

    fn handle_exit(&mut self, exit: Result<()>, label: &str) -> Result<()> {
        // The source's own errors say more than its exit code.
        if !self.source_errors.is_empty() {
            self.outcome.errors.append(&mut self.source_errors);
            return Ok(());
        }
        exit?;
        if let Some(error) = self.broken_line.take() {
            return Err(error);
        }
        if self
            .statuses
            .iter()
            .flatten()
            .any(|status| *status != Status::Complete)
        {
            return Err(Error::new(
                Failure::System,
                format!("{label} left a stream incomplete. Its log may say why."),
            ));
        }
        // Older sources report no statuses.
        self.statuses.fill(Some(Status::Complete));
        Ok(())
    }

    #[inline]
    fn switch_stream(&mut self, record: &RecordLine<'_>, label: &str) -> Result<()> {
        let namespace = record.namespace.as_ref().map(|namespace| &*namespace.0);
        let current = &self.selection.streams[self.current_stream].id;
        if current.name == record.stream && current.namespace.as_deref() == namespace {
            return Ok(());
        }
        let id = StreamId {
            name: record.stream.to_string(),
            namespace: namespace.map(str::to_owned),
        };
        let Some(index) = self.stream_indexes.get(&id) else {
            let message = format!(
                "{label} sent a record of {id}, which was not asked for. Report this to its authors."
            );
            return Err(Error::new(Failure::System, message));
        };
        self.current_stream = *index;
        Ok(())
    }

    /// Hands a record of the current stream to every sink.
    #[inline]
    fn deliver(&mut self, data: &str, altered_values: Option<&str>, line: &[u8]) -> Result<()> {
        if self.refused.contains_key(&self.current_stream)
            || self.before_snapshot.contains(&self.current_stream)
        {
            return Ok(());
        }
        self.records += 1;
        let record = Record {
            stream: &self.selection.streams[self.current_stream],
            stream_index: self.current_stream,
            data,
            altered_values,
            line,
        };
        self.progress.count(self.current_stream, record.change_type());
        for sink in &mut self.sinks {
            sink.write(&record)?;
        }
        Ok(())
    }

    fn checkpoint(&mut self, state: RawState) -> Result<()> {
        // A source saves a position of the stream's own before the first row of its snapshot.
        self.before_snapshot
            .retain(|index| !has_started(&state, &self.selection.streams[*index].id));
        self.take_refusals();
        if !self.admits(self.checkpoints + 1, &state) {
            return Ok(());
        }
        self.checkpoints += 1;
        for sink in &mut self.sinks {
            sink.checkpoint(self.checkpoints, &state)?;
        }
        if self.pending.len() >= MAX_PENDING {
            self.pending
                .pop_back_if(|last| last.state.stream_id() == state.stream_id());
        }
        self.pending.push_back(PendingCheckpoint {
            number: self.checkpoints,
            state,
            records_before: self.records,
        });
        Ok(())
    }

    /// Whether a checkpoint still holds after the sinks' refusals.
    fn admits(&mut self, number: u64, state: &RawState) -> bool {
        match state.stream_id() {
            Some(id) => {
                let last = self
                    .stream_indexes
                    .get(id)
                    .and_then(|index| self.refused.get(index));
                last.is_none_or(|last| number <= *last)
            }
            None => {
                let holds = self.refused.values().all(|last| number <= *last);
                self.is_shared_position_held |= !holds;
                holds
            }
        }
    }

    fn take_refusals(&mut self) {
        for refusal in self.sinks.iter_mut().flat_map(|sink| sink.take_refusals()) {
            let id = &self.selection.streams[refusal.stream].id;
            let error = refusal.error.context(format!("Stream {id}"));
            self.progress.fail(refusal.stream, &error);
            self.outcome.errors.push(error);
            let last = self.refused.entry(refusal.stream).or_insert(u64::MAX);
            *last = refusal.last_checkpoint.min(*last);
        }
    }

    /// Whether each stream was read to its end, and no sink has refused it.
    fn completeness(&mut self) -> Vec<bool> {
        self.take_refusals();
        let is_complete = |(index, status): (usize, &Option<Status>)| {
            *status == Some(Status::Complete)
                && !self.refused.contains_key(&index)
                && !self.is_shared_position_held
        };
        self.statuses.iter().enumerate().map(is_complete).collect()
    }

    fn observe(&mut self, message: Message) {
        let Message::Trace { trace } = message else { return };
        match trace.event {
            Event::StreamStatus { stream_status } => {
                self.set_status(&stream_status.stream_descriptor, stream_status.status)
            }
            Event::Estimate { estimate } => {
                if let Some(index) = self.stream_indexes.get(&estimate.stream)
                    && let Some(rows) = estimate.row_estimate
                {
                    self.progress.estimate(*index, rows);
                }
            }
            _ => {}
        }
    }

    fn set_status(&mut self, stream: &StreamId, status: Status) {
        let Some(&index) = self.stream_indexes.get(stream) else {
            return;
        };
        if matches!(status, Status::Started | Status::Running) {
            self.statuses[index].get_or_insert(Status::Started);
            self.progress.start(index);
            return;
        }
        // A stream that has failed stays failed.
        if self.statuses[index] != Some(Status::Incomplete) {
            self.statuses[index] = Some(status);
        }
        self.progress.end(index);
    }

    fn save_if_due(&mut self, save: Save<'_>) -> Result<()> {
        if Instant::now() >= self.next_poll {
            self.apply_durable_checkpoints()?;
            self.next_poll = Instant::now() + POLL_INTERVAL;
        }
        if self.has_unsaved_state && Instant::now() >= self.next_save {
            save(&self.outcome.state, self.outcome.records)?;
            self.has_unsaved_state = false;
            self.next_save = Instant::now() + SAVE_INTERVAL;
        }
        Ok(())
    }

    /// Moves the outcome's state up to the latest checkpoint that is durable in every sink.
    fn apply_durable_checkpoints(&mut self) -> Result<()> {
        let mut durable = self.checkpoints;
        for sink in &mut self.sinks {
            durable = durable.min(sink.durable()?);
        }
        self.take_refusals();
        while let Some(checkpoint) = self
            .pending
            .pop_front_if(|checkpoint| checkpoint.number <= durable)
        {
            if !self.admits(checkpoint.number, &checkpoint.state) {
                continue;
            }
            self.outcome.state.apply(checkpoint.state);
            self.outcome.records = checkpoint.records_before;
            self.has_unsaved_state = true;
        }
        Ok(())
    }

    fn finish(mut self, read: Result<()>) -> Outcome {
        self.outcome.errors.extend(read.err());
        let mut has_failed_sink = false;
        for index in 0..self.sinks.len() {
            let is_complete = self.completeness();
            if let Err(error) = self.sinks[index].finish(&is_complete) {
                self.outcome.errors.push(error);
                has_failed_sink = true;
            }
        }
        let applied = self.apply_durable_checkpoints();
        let mut is_complete = self.completeness();
        if has_failed_sink {
            is_complete.fill(false);
        }
        match applied {
            Ok(()) if !is_complete.contains(&false) => self.outcome.records = self.records,
            Err(error) if !has_failed_sink => self.outcome.errors.push(error),
            // A sink that failed in `finish` has already said why.
            _ => {}
        }
        if self.is_shared_position_held {
            self.outcome.errors.push(Error::config(
                "The streams share one position in a log, so none goes on until that is fixed.",
            ));
        }
        for (id, is_complete) in self.selection.ids().zip(&is_complete) {
            if *is_complete {
                self.outcome.complete.push(id.clone());
            }
        }
        self.outcome.streams = self.progress.finish(&is_complete);
        for (id, error) in &self.selection.stalled {
            self.outcome.streams.push(StreamOutcome {
                error: Some(error.clone()),
                ..StreamOutcome::new(id)
            });
        }
        self.outcome.took = self.began.elapsed();
        self.outcome
    }
}

fn parse_state(json: &str, label: &str) -> Result<RawState> {
    RawState::parse(json).map_err(|invalid| match invalid {
        InvalidState::Legacy => Error::config(format!(
            "{label} sent a LEGACY state, which Tidemark does not save. Upgrade the source to a version that sends \
             STREAM or GLOBAL state. It will be given the state that is saved now."
        )),
        InvalidState::Malformed(cause) => Error::system(format!("{label} sent a state that cannot be read: {cause}")),
    })
}
