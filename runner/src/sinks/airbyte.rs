//! Feeds any Airbyte destination.
//!
//! A destination echoes a STATE once it has committed the records before it. Nothing else counts as
//! durable, not even a clean exit. An echo vouches for the earlier states of its own stream only.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufWriter, Write};
use std::process::ChildStdin;
use std::sync::mpsc::{self, Receiver, Sender};

use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidemark_protocol::message::CountedState;
use tidemark_protocol::{Error, Failure, Result, StreamId, WriteMode};
use xxhash_rust::xxh3::xxh3_128;

use super::{Record, Sink, SinkConfig};
use crate::recipe::{ConnectorEntry, Recipe};
use crate::source::program::{Line, Lines, Next, Process, Program};
use crate::source::selection::Selection;
use crate::state::RawState;

/// The destination's program and its own config.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Config(ConnectorEntry);

impl SinkConfig for Config {
    fn check(&self, recipe: &Recipe, _: &Selection) -> Result<()> {
        let (program, config) = self.resolve(recipe)?;
        program.check(config.as_bytes())
    }

    fn open(&self, recipe: &Recipe, selection: &Selection) -> Result<Box<dyn Sink>> {
        // A destination that is told to overwrite does not deduplicate, and an older one knows no other way to
        // replace its rows. So a stream that is rebuilt is first cleared, as Airbyte clears one.
        let mut cleared = selection.only(|stream| stream.is_rebuilt && !stream.is_always_overwritten());
        for stream in &mut cleared.streams {
            stream.configured.destination_sync_mode = WriteMode::Overwrite;
        }
        if !cleared.streams.is_empty() {
            self.start(recipe, &cleared)?
                .finish(&vec![true; cleared.streams.len()])?;
        }
        Ok(Box::new(self.start(recipe, selection)?))
    }
}

impl Config {
    fn resolve(&self, recipe: &Recipe) -> Result<(Program, String)> {
        let config = Value::Object(recipe.expand_all(&self.0.config)?).to_string();
        Ok((recipe.program("destination", &self.0)?, config))
    }

    fn start(&self, recipe: &Recipe, selection: &Selection) -> Result<AirbyteSink> {
        let (program, config) = self.resolve(recipe)?;
        let catalog = selection.catalog().to_string();
        let mut process = program.start(
            "write",
            &[("config", config.as_bytes()), ("catalog", catalog.as_bytes())],
        )?;
        let (stdin, lines) = process.pipes()?;
        let (sender, replies) = mpsc::channel();
        let label = program.label.clone();
        std::thread::spawn(move || listen(lines, &label, &sender));
        Ok(AirbyteSink {
            process,
            label: program.label,
            stdin: Some(BufWriter::with_capacity(64 << 10, stdin)),
            replies,
            streams: selection.ids().cloned().collect(),
            uncounted: HashMap::new(),
            unconfirmed: VecDeque::new(),
            latest_checkpoint: 0,
            reported: None,
        })
    }
}

/// Identifies a state, so that its echo is recognised.
struct StateIdentity {
    /// The checkpoint's number. A destination may leave it out of the echo.
    number: Option<u64>,
    stream: Option<StreamId>,
    /// A hash of the parsed state, in which a long number has lost digits.
    content: u128,
    /// A hash of the state's exact text.
    text: u128,
}

impl StateIdentity {
    fn of(state: &RawState, number: Option<u64>) -> Self {
        // Destinations parse a state and print it again, with its keys in any order.
        let text = xxh3_128(&serde_json::to_vec(state).unwrap_or_default());
        let content = match serde_json::to_value(state) {
            Ok(mut content) => {
                content.sort_all_objects();
                xxh3_128(content.to_string().as_bytes())
            }
            // A number is beyond the range of a float.
            Err(_) => text,
        };
        Self {
            number,
            stream: state.stream_id().cloned(),
            content,
            text,
        }
    }
}

/// Passes on each state that the destination echoes and each error that it reports, until its stdout ends.
fn listen(mut lines: Lines, label: &str, replies: &Sender<Result<StateIdentity>>) {
    #[derive(Deserialize)]
    struct Numbered {
        id: u64,
    }
    loop {
        let line = match lines.next() {
            Ok(Next::Line(line) | Next::Unterminated(line)) => line,
            Ok(Next::Quiet) => continue,
            Ok(Next::End) | Err(_) => return,
        };
        let reply = match Line::parse(line, label) {
            Ok(Line::State(echo)) => {
                let Ok(state) = RawState::parse(echo.get()) else {
                    continue;
                };
                let number = serde_json::from_str(echo.get()).ok().map(|Numbered { id }| id);
                Ok(StateIdentity::of(&state, number))
            }
            Ok(Line::Failed(error, _)) => Err(error),
            _ => continue,
        };
        let _ = replies.send(reply);
    }
}

struct AirbyteSink {
    // Dropped before stdin, so that the destination never mistakes an abandoned run for a complete one.
    process: Process,
    label: String,
    stdin: Option<BufWriter<ChildStdin>>,
    replies: Receiver<Result<StateIdentity>>,
    streams: Vec<StreamId>,
    /// Records since the last state, by stream. Destinations wait for exactly this many.
    uncounted: HashMap<usize, u64>,
    unconfirmed: VecDeque<StateIdentity>,
    latest_checkpoint: u64,
    /// The first error that the destination reported.
    reported: Option<Error>,
}

impl AirbyteSink {
    fn send(&mut self, write: impl FnOnce(&mut BufWriter<ChildStdin>) -> io::Result<()>) -> Result<()> {
        if self.stdin.as_mut().is_some_and(|stdin| write(stdin).is_ok()) {
            return Ok(());
        }
        self.await_exit()?;
        Err(self.error("stopped reading before the last record"))
    }

    fn send_message(&mut self, message: &impl Serialize) -> Result<()> {
        self.send(|stdin| {
            serde_json::to_writer(&mut *stdin, message)?;
            stdin.write_all(b"\n")
        })
    }

    fn await_exit(&mut self) -> Result<()> {
        self.stdin = None;
        while let Ok(reply) = self.replies.recv() {
            self.handle_reply(reply);
        }
        let exit = self.process.wait();
        match &self.reported {
            Some(error) => Err(error.clone().context(&self.label)),
            None => exit,
        }
    }

    fn handle_reply(&mut self, reply: Result<StateIdentity>) {
        match reply {
            Ok(echo) => self.confirm(&echo),
            Err(error) if self.reported.is_none() => self.reported = Some(error),
            Err(_) => {}
        }
    }

    /// Marks the echoed state as durable, and with it the earlier states of its stream.
    fn confirm(&mut self, echo: &StateIdentity) {
        let is_echoed = |sent: &StateIdentity| match echo.number {
            Some(_) => sent.number == echo.number,
            None => sent.content == echo.content,
        };
        let mut of_stream = self.unconfirmed.iter().filter(|sent| sent.stream == echo.stream);
        let Some(first) = of_stream.find(|sent| is_echoed(sent)) else {
            return;
        };
        // An echo without a number stands for the first state like it, and for exact repeats that directly
        // follow.
        let repeats = of_stream.take_while(|sent| is_echoed(sent) && sent.text == first.text);
        let confirmed = repeats.last().unwrap_or(first).number;
        self.unconfirmed
            .retain(|sent| sent.stream != echo.stream || sent.number > confirmed);
    }

    fn error(&self, problem: &str) -> Error {
        Error::new(
            Failure::System,
            format!(
                "{} {problem}, so its state was not saved. Its log may say why.",
                self.label
            ),
        )
    }
}

impl Sink for AirbyteSink {
    fn write(&mut self, record: &Record<'_>) -> Result<()> {
        *self.uncounted.entry(record.stream_index).or_default() += 1;
        self.send(|stdin| stdin.write_all(record.line).and_then(|()| stdin.write_all(b"\n")))
    }

    fn checkpoint(&mut self, number: u64, state: &RawState) -> Result<()> {
        #[derive(Serialize)]
        #[serde(tag = "type", rename = "STATE")]
        struct Message<'a> {
            state: CountedState<&'a RawState>,
        }
        let is_covered =
            |stream: &usize, _: &mut u64| state.stream_id().is_none_or(|id| *id == self.streams[*stream]);
        let records: u64 = self
            .uncounted
            .extract_if(is_covered)
            .map(|(_, records)| records)
            .sum();
        self.unconfirmed.push_back(StateIdentity::of(state, Some(number)));
        self.latest_checkpoint = number;
        let mut state = CountedState::new(state, records);
        state.id = Some(number);
        self.send_message(&Message { state })
    }

    fn durable(&mut self) -> Result<u64> {
        if self.stdin.is_some() {
            self.send(Write::flush)?;
        }
        while let Ok(reply) = self.replies.try_recv() {
            self.handle_reply(reply);
        }
        match self.unconfirmed.front().and_then(|sent| sent.number) {
            Some(first_unconfirmed) => Ok(first_unconfirmed - 1),
            None => Ok(self.latest_checkpoint),
        }
    }

    fn finish(&mut self, is_complete: &[bool]) -> Result<()> {
        for (stream, is_complete) in self.streams.clone().iter().zip(is_complete) {
            let status = if *is_complete { "COMPLETE" } else { "INCOMPLETE" };
            let status = json!({"stream_descriptor": stream, "status": status});
            let trace = json!({"type": "STREAM_STATUS", "emitted_at": Utc::now().timestamp_millis(), "stream_status": status});
            self.send_message(&json!({"type": "TRACE", "trace": trace}))?;
        }
        self.send(Write::flush)?;
        self.await_exit()?;
        if self.unconfirmed.is_empty() {
            Ok(())
        } else {
            Err(self.error("ended without confirming its last checkpoint"))
        }
    }
}
