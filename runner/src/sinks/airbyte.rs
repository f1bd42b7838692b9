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
use tidemark_protocol::{Error, Failure, Result, StreamId};
use xxhash_rust::xxh3::xxh3_128;

use super::{Record, Sink};
use crate::program::{Line, Lines, Next, Process, Program};
use crate::recipe::{ConnectorEntry, Recipe};
use crate::selection::Selection;
use crate::states::State;

pub(super) struct Destination {
    program: Program,
    config: String,
}

impl Destination {
    pub(super) fn new(recipe: &Recipe, entry: &ConnectorEntry) -> Result<Self> {
        let config = Value::Object(recipe.expand_all(&entry.config)?).to_string();
        Ok(Self {
            program: recipe.program("destination", &entry.launch())?,
            config,
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        self.program.check(self.config.as_bytes())
    }

    pub(super) fn start(self, selection: &Selection) -> Result<Writing> {
        let catalog = selection.catalog().to_string();
        let mut process = self.program.start(
            "write",
            &[
                ("config", self.config.as_bytes()),
                ("catalog", catalog.as_bytes()),
            ],
        )?;
        let (stdin, lines) = process.pipes()?;
        let (sender, replies) = mpsc::channel();
        let label = self.program.label.clone();
        std::thread::spawn(move || listen(lines, &label, &sender));
        Ok(Writing {
            process,
            label: self.program.label,
            stdin: Some(BufWriter::with_capacity(64 << 10, stdin)),
            replies,
            streams: selection.streams.iter().map(|stream| stream.id.clone()).collect(),
            uncounted: HashMap::new(),
            unconfirmed: VecDeque::new(),
            latest: 0,
            reported: None,
        })
    }
}

/// What tells one state from another when it comes back.
struct Sent {
    number: Option<u64>,
    stream: Option<StreamId>,
    /// A hash of its parsed value, in which a long number has lost digits.
    content: u128,
    /// A hash of its text.
    text: u128,
}

impl Sent {
    fn of(state: &State, number: Option<u64>) -> Self {
        // Destinations parse a state and print it again, with its keys in any order.
        let text = xxh3_128(&serde_json::to_vec(state).unwrap_or_default());
        let content = serde_json::to_value(state).map_or(text, |mut content| {
            content.sort_all_objects();
            xxh3_128(content.to_string().as_bytes())
        });
        Self {
            number,
            stream: state.stream().cloned(),
            content,
            text,
        }
    }
}

fn listen(mut lines: Lines, label: &str, replies: &Sender<Result<Sent>>) {
    #[derive(Deserialize)]
    struct Numbered {
        id: u64,
    }
    while let Ok(next @ (Next::Line(_) | Next::Quiet)) = lines.next() {
        let Next::Line(line) = next else { continue };
        let reply = match Line::parse(line, label) {
            Ok(Line::State(echo)) => {
                let Ok(state) = State::parse(echo.get()) else {
                    continue;
                };
                Ok(Sent::of(
                    &state,
                    serde_json::from_str(echo.get()).ok().map(|Numbered { id }| id),
                ))
            }
            Ok(Line::Failed(error, _)) => Err(error),
            _ => continue,
        };
        let _ = replies.send(reply);
    }
}

pub(super) struct Writing {
    // Dropped before stdin, so that the destination never takes an abandoned run for one that ended.
    process: Process,
    label: String,
    stdin: Option<BufWriter<ChildStdin>>,
    replies: Receiver<Result<Sent>>,
    streams: Vec<StreamId>,
    /// Records since the last state, by stream. Destinations wait for exactly this many.
    uncounted: HashMap<usize, u64>,
    unconfirmed: VecDeque<Sent>,
    latest: u64,
    reported: Option<Error>,
}

impl Writing {
    fn send(&mut self, write: impl FnOnce(&mut BufWriter<ChildStdin>) -> io::Result<()>) -> Result<()> {
        if self.stdin.as_mut().is_some_and(|stdin| write(stdin).is_ok()) {
            return Ok(());
        }
        self.await_exit()?;
        Err(self.fault("stopped reading before the last record"))
    }

    fn send_message(&mut self, message: &impl Serialize) -> Result<()> {
        self.send(|stdin| {
            serde_json::to_writer(&mut *stdin, message)
                .map_err(io::Error::from)
                .and_then(|()| stdin.write_all(b"\n"))
        })
    }

    fn await_exit(&mut self) -> Result<()> {
        self.stdin = None;
        while let Ok(reply) = self.replies.recv() {
            self.take(reply);
        }
        let exit = self.process.wait();
        self.reported
            .clone()
            .map_or(exit, |error| Err(error.context(&self.label)))
    }

    fn take(&mut self, reply: Result<Sent>) {
        let echo = match reply {
            Ok(echo) => echo,
            Err(error) => {
                self.reported.get_or_insert(error);
                return;
            }
        };
        // Without its number, an echo stands for the first state like it, and for repeats that follow at once.
        let mut own = self.unconfirmed.iter().filter(|sent| sent.stream == echo.stream);
        let is_echoed = |sent: &&Sent| {
            echo.number
                .map_or(sent.content == echo.content, |_| sent.number == echo.number)
        };
        let Some(first) = own.find(is_echoed) else { return };
        let confirmed = own
            .take_while(|sent| is_echoed(sent) && sent.text == first.text)
            .last()
            .unwrap_or(first)
            .number;
        self.unconfirmed
            .retain(|sent| sent.stream != echo.stream || sent.number > confirmed);
    }

    fn fault(&self, what: &str) -> Error {
        Error::new(
            Failure::System,
            format!(
                "{} {what}, so its state was not saved. Its log may say why.",
                self.label
            ),
        )
    }
}

impl Sink for Writing {
    fn write(&mut self, record: &Record<'_>) -> Result<()> {
        *self.uncounted.entry(record.stream).or_default() += 1;
        self.send(|stdin| stdin.write_all(record.line).and_then(|()| stdin.write_all(b"\n")))
    }

    fn checkpoint(&mut self, number: u64, state: &State) -> Result<()> {
        #[derive(Serialize)]
        struct Counted<'a> {
            #[serde(flatten)]
            state: &'a State,
            id: u64,
            #[serde(rename = "sourceStats")]
            stats: Value,
        }
        #[derive(Serialize)]
        #[serde(tag = "type", rename = "STATE")]
        struct Message<'a> {
            state: Counted<'a>,
        }
        let is_covered =
            |stream: &usize, _: &mut u64| state.stream().is_none_or(|id| *id == self.streams[*stream]);
        let records: u64 = self
            .uncounted
            .extract_if(is_covered)
            .map(|(_, records)| records)
            .sum();
        self.unconfirmed.push_back(Sent::of(state, Some(number)));
        self.latest = number;
        self.send_message(&Message {
            state: Counted {
                state,
                id: number,
                stats: json!({"recordCount": records as f64}),
            },
        })
    }

    fn durable(&mut self) -> Result<u64> {
        if self.stdin.is_some() {
            self.send(Write::flush)?;
        }
        while let Ok(reply) = self.replies.try_recv() {
            self.take(reply);
        }
        Ok(self
            .unconfirmed
            .front()
            .and_then(|sent| sent.number)
            .map_or(self.latest, |number| number - 1))
    }

    fn finish(&mut self, is_complete: &[bool]) -> Result<()> {
        for (stream, is_complete) in self.streams.clone().iter().zip(is_complete) {
            let status = json!({"stream_descriptor": stream, "status": if *is_complete { "COMPLETE" } else { "INCOMPLETE" }});
            let trace = json!({"type": "STREAM_STATUS", "emitted_at": Utc::now().timestamp_millis(), "stream_status": status});
            self.send_message(&json!({"type": "TRACE", "trace": trace}))?;
        }
        self.send(Write::flush)?;
        self.await_exit()?;
        if self.unconfirmed.is_empty() {
            Ok(())
        } else {
            Err(self.fault("ended without confirming its last checkpoint"))
        }
    }
}
