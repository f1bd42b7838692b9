//! Shows progress, warnings and errors to a person whose stdout goes to a file.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressState, ProgressStyle};

use super::Mode;
use crate::message::{ConnectionStatus, Event, Message, Status};

const OPEN_ENDED: &str = "{spinner} {prefix}  {human_pos} rows  {rate}";
const ESTIMATED: &str = "{prefix}  {bar:24}  {human_pos} of about {human_len} rows  {rate}  {eta} left";

pub(super) struct Terminal {
    shows_progress: bool,
    shows_problems: bool,
    shows_info: bool,
    shares_screen: bool,
    bar: ProgressBar,
    /// The number of streams being read. Those of a change log are read together, and share one bar.
    open_streams: usize,
}

impl Terminal {
    pub(super) fn new(mode: Mode) -> Self {
        let (stdout, stderr) = (io::stdout().is_terminal(), io::stderr().is_terminal());
        // In a container, stderr is a terminal only if stdout is one too. `TIDEMARK_STDERR=1` overrides that.
        let stderr = stderr || std::env::var_os("TIDEMARK_STDERR").is_some_and(|value| value == "1");
        Self {
            shows_progress: stderr || mode == Mode::Singer,
            shows_info: mode == Mode::Singer,
            shows_problems: mode != Mode::Messages || (stderr && !stdout),
            shares_screen: stdout && stderr,
            bar: ProgressBar::hidden(),
            open_streams: 0,
        }
    }

    pub(super) fn show(&mut self, message: &Message) {
        match message {
            Message::Log { log } if log.level == "WARN" => self.print("warning", &log.message),
            Message::Log { log } if log.level == "ERROR" => self.print("error", &log.message),
            Message::Log { log } if self.shows_info => self.print(&log.level.to_lowercase(), &log.message),
            Message::ConnectionStatus {
                connection_status: ConnectionStatus::Failed { message },
            } => {
                self.print("error", message.as_deref().unwrap_or_default());
            }
            Message::Trace { trace } => match &trace.event {
                Event::Error { error } => self.print("error", &error.message),
                Event::Estimate { estimate } => {
                    self.bar.set_length(estimate.row_estimate.unwrap_or_default())
                }
                Event::StreamStatus { stream_status } if self.shows_progress => {
                    self.change_status(&stream_status.stream_descriptor.to_string(), stream_status.status);
                }
                Event::StreamStatus { .. } => {}
            },
            _ => {}
        }
    }

    pub(super) fn advance(&self, records: u64) {
        // The time left means nothing until rows flow.
        if records > 0 && self.bar.position() == 0 && self.bar.length().is_some() {
            self.bar.set_style(style(ESTIMATED));
        }
        self.bar.inc(records);
    }

    /// Keeps the bar out of the way of output that goes to the same screen.
    pub(super) fn around_stdout<T>(&self, write: impl FnOnce() -> T) -> T {
        if self.shares_screen {
            self.bar.suspend(write)
        } else {
            write()
        }
    }

    fn change_status(&mut self, stream: &str, status: Status) {
        match status {
            Status::Started if self.open_streams > 0 => {
                self.open_streams += 1;
                self.bar.set_prefix(format!("{} streams", self.open_streams));
            }
            Status::Started => {
                self.open_streams = 1;
                self.bar = ProgressBar::no_length()
                    .with_style(style(OPEN_ENDED))
                    .with_prefix(stream.to_owned());
                self.bar.enable_steady_tick(Duration::from_millis(200));
            }
            Status::Running => {}
            Status::Complete | Status::Incomplete if self.open_streams > 1 => self.open_streams -= 1,
            Status::Complete | Status::Incomplete => {
                self.open_streams = 0;
                // Finishing moves the bar's position to the estimate.
                let (rows, seconds) = (HumanCount(self.bar.position()), self.bar.elapsed().as_secs_f64());
                let noun = if rows.0 == 1 { "row" } else { "rows" };
                self.bar.finish_and_clear();
                let ending = if status == Status::Complete {
                    ""
                } else {
                    ", incomplete"
                };
                let _ = writeln!(
                    io::stderr(),
                    "{}  {rows} {noun} in {seconds:.1} s{ending}",
                    self.bar.prefix()
                );
            }
        }
    }

    fn print(&self, kind: &str, text: &str) {
        if self.shows_problems {
            let _ = self.bar.suspend(|| writeln!(io::stderr(), "{kind}: {text}"));
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let _ = write!(out, "{} rows/s", HumanCount(state.per_sec() as u64));
    };
    ProgressStyle::with_template(template)
        .expect("the templates are constants")
        .with_key("rate", rate)
}
