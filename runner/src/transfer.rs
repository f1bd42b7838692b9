//! Carries a source's records to the sinks.
//!
//! A state waits here until every sink has made the records before it durable. Only then does it join
//! the states that may be saved, so a failure or a kill at any point repeats records but loses none.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use tidemark_protocol::message::{Event, Message, Status};
use tidemark_protocol::{Error, Failure, Result, StreamId};

use crate::interrupt;
use crate::program::{Line, Next, Opening, RecordLine};
use crate::progress::Progress;
use crate::selection::Selection;
use crate::sinks::{Record, Sink};
use crate::source::Source;
use crate::states::{State, States};

/// How often the sinks are asked what is durable, and how often that is saved.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// Saves states, along with the number of records that they cover.
pub(crate) type Save<'a> = &'a mut dyn FnMut(&States, u64) -> Result<()>;

pub(crate) struct Transfer<'a> {
    selection: &'a Selection,
    places: HashMap<&'a StreamId, usize>,
    /// The place of the latest record's stream, which is nearly always the next one's too.
    current: usize,
    sinks: Vec<Box<dyn Sink>>,
    progress: Progress,
    /// Checkpoints that are not yet durable: their number, state, and the records before them.
    waiting: VecDeque<(u64, State, u64)>,
    checkpoints: u64,
    records: u64,
    polled: Instant,
    saved: Instant,
    has_unsaved: bool,
    /// How each stream ended, or that it has only started.
    endings: Vec<Option<Status>>,
    outcome: Outcome,
}

/// How a transfer ended.
pub(crate) struct Outcome {
    /// The states whose records are durable.
    pub(crate) states: States,
    /// The number of those records.
    pub(crate) records: u64,
    /// The streams that were read and delivered to their end.
    pub(crate) complete: Vec<StreamId>,
    pub(crate) errors: Vec<Error>,
}

impl<'a> Transfer<'a> {
    /// `label` starts each line of the report.
    pub(crate) fn new(
        label: &str,
        selection: &'a Selection,
        sinks: Vec<Box<dyn Sink>>,
        states: States,
    ) -> Self {
        Self {
            selection,
            places: selection
                .streams
                .iter()
                .enumerate()
                .map(|(place, stream)| (&stream.id, place))
                .collect(),
            current: 0,
            sinks,
            progress: Progress::new(label, selection),
            waiting: VecDeque::new(),
            checkpoints: 0,
            records: 0,
            polled: Instant::now(),
            saved: Instant::now(),
            has_unsaved: false,
            endings: vec![None; selection.streams.len()],
            outcome: Outcome {
                states,
                records: 0,
                complete: Vec::new(),
                errors: selection.missing.clone(),
            },
        }
    }

    /// Reads the streams from the states that the transfer began with.
    pub(crate) fn run(mut self, source: &Source, save: Save<'_>) -> Outcome {
        let read = self.read(source, save);
        self.finish(read)
    }

    /// The same, with nothing saved on the way.
    pub(crate) fn run_unsaved(self, source: &Source) -> Outcome {
        self.run(source, &mut |_, _| Ok(()))
    }

    fn read(&mut self, source: &Source, save: Save<'_>) -> Result<()> {
        let label = &source.program.label;
        let mut process = source.read(self.selection, &self.outcome.states)?;
        let (_, mut lines) = process.pipes()?;
        let mut reported = Vec::new();
        let mut unreadable = None;
        let mut opening = Opening::default();
        loop {
            interrupt::check()?;
            let line = match lines.next().map_err(Error::system)? {
                Next::Line(line) => line,
                Next::Quiet => {
                    self.save_durable(save)?;
                    continue;
                }
                Next::End => break,
            };
            // Only a source that was killed may leave a broken line, as its last. Its exit says more.
            if let Some(error) = unreadable.take() {
                return Err(error);
            }
            if let Some(data) = opening.data_of(line) {
                self.deliver(data, None, line)?;
                continue;
            }
            match Line::parse(line, label) {
                Ok(Line::Record(record)) => {
                    self.turn_to_stream(&record, label)?;
                    opening.learn(line, &record);
                    self.deliver(record.data.get(), record.changes(), line)?;
                }
                Ok(Line::State(state)) => {
                    let state = State::parse(state.get())
                        .map_err(|cause| Error::system(format!("{label}: {cause}")))?;
                    self.checkpoint(state)?;
                    self.save_durable(save)?;
                }
                Ok(Line::Other(message)) => self.observe(*message),
                Ok(Line::Failed(error, stream)) => {
                    stream.inspect(|stream| self.end_stream(stream, Status::Incomplete));
                    reported.push(error);
                }
                Ok(Line::Logged) => {}
                Err(error) => unreadable = Some(error),
            }
        }
        // Ctrl-C reaches the source too, and its clean exit then says nothing of its streams.
        interrupt::check()?;
        let mut ending = process.wait().and(unreadable.map_or(Ok(()), Err));
        if ending.is_ok()
            && self
                .endings
                .iter()
                .flatten()
                .any(|status| *status != Status::Complete)
        {
            ending = Err(Error::new(
                Failure::System,
                format!("{label} left a stream incomplete. Its log may say why."),
            ));
        }
        if reported.is_empty() {
            ending?;
            // Older sources report no statuses.
            self.endings.fill(Some(Status::Complete));
        }
        self.outcome.errors.append(&mut reported);
        Ok(())
    }

    #[inline]
    fn turn_to_stream(&mut self, record: &RecordLine<'_>, label: &str) -> Result<()> {
        let namespace = record.namespace.as_ref().map(|namespace| &*namespace.0);
        let current = &self.selection.streams[self.current].id;
        if current.name != record.stream || current.namespace.as_deref() != namespace {
            let id = StreamId {
                name: record.stream.to_string(),
                namespace: namespace.map(str::to_owned),
            };
            self.current = *self.places.get(&id).ok_or_else(|| {
                Error::new(
                    Failure::System,
                    format!(
                        "{label} sent a record of {id}, which was not asked for. Report this to its authors."
                    ),
                )
            })?;
        }
        Ok(())
    }

    /// Hands a record of the current stream to every sink.
    #[inline]
    fn deliver(&mut self, data: &str, changes: Option<&str>, line: &[u8]) -> Result<()> {
        self.records += 1;
        self.progress.count(self.current);
        let record = Record {
            stream: self.current,
            data,
            changes,
            line,
        };
        self.sinks.iter_mut().try_for_each(|sink| sink.write(&record))
    }

    fn checkpoint(&mut self, state: State) -> Result<()> {
        self.checkpoints += 1;
        self.sinks
            .iter_mut()
            .try_for_each(|sink| sink.checkpoint(self.checkpoints, &state))?;
        self.waiting.push_back((self.checkpoints, state, self.records));
        Ok(())
    }

    fn observe(&mut self, message: Message) {
        let Message::Trace { trace } = message else { return };
        match trace.event {
            Event::StreamStatus { stream_status } => {
                match (
                    stream_status.status,
                    self.places.get(&stream_status.stream_descriptor),
                ) {
                    (Status::Started | Status::Running, Some(place)) => {
                        self.endings[*place].get_or_insert(Status::Started);
                        self.progress.start(*place);
                    }
                    (status, _) => self.end_stream(&stream_status.stream_descriptor, status),
                }
            }
            Event::Estimate { estimate } => {
                if let Some((place, rows)) = self.places.get(&estimate.stream).zip(estimate.row_estimate) {
                    self.progress.estimate(*place, rows);
                }
            }
            _ => {}
        }
    }

    fn end_stream(&mut self, stream: &StreamId, status: Status) {
        if let Some(place) = self.places.get(stream) {
            self.endings[*place].take_if(|ending| *ending != Status::Incomplete);
            self.endings[*place].get_or_insert(status);
            self.progress.end(*place);
        }
    }

    fn save_durable(&mut self, save: Save<'_>) -> Result<()> {
        if self.polled.elapsed() >= POLL_INTERVAL {
            self.take_durable()?;
            self.polled = Instant::now();
        }
        if self.has_unsaved && self.saved.elapsed() >= SAVE_INTERVAL {
            save(&self.outcome.states, self.outcome.records)?;
            (self.has_unsaved, self.saved) = (false, Instant::now());
        }
        Ok(())
    }

    fn take_durable(&mut self) -> Result<()> {
        let durable = self.sinks.iter_mut().try_fold(self.checkpoints, |least, sink| {
            sink.durable().map(|number| least.min(number))
        })?;
        while let Some((_, state, records)) = self.waiting.pop_front_if(|(number, ..)| *number <= durable) {
            self.outcome.states.apply(state);
            (self.outcome.records, self.has_unsaved) = (records, true);
        }
        Ok(())
    }

    fn finish(mut self, read: Result<()>) -> Outcome {
        let mut is_complete: Vec<_> = self
            .endings
            .iter()
            .map(|ending| *ending == Some(Status::Complete))
            .collect();
        self.outcome.errors.extend(read.err());
        let failures: Vec<_> = self
            .sinks
            .iter_mut()
            .filter_map(|sink| sink.finish(&is_complete).err())
            .collect();
        if !failures.is_empty() {
            is_complete.fill(false);
        }
        self.outcome.errors.extend(failures);
        // A sink that fails here has just said why.
        if self.take_durable().is_ok() && is_complete.iter().all(|is_complete| *is_complete) {
            self.outcome.records = self.records;
        }
        let complete = self
            .selection
            .streams
            .iter()
            .zip(&is_complete)
            .filter(|(_, is_complete)| **is_complete);
        self.outcome.complete = complete.map(|(stream, _)| stream.id.clone()).collect();
        self.progress.report(&is_complete);
        self.outcome
    }
}
