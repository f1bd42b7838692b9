//! Sends the `log` crate's records and panics to stdout, since Airbyte shows all of stderr as errors.

use std::sync::Mutex;
use std::time::Duration;

use log::{Level, LevelFilter, Metadata, Record};

use super::Output;
use crate::message::{Log, Message};
use crate::{SimilarLines, lock};

/// Only our own crates are logged. Libraries log queries and addresses, which may hold secrets.
const OWN_CRATES: [&str; 2] = ["tidemark", "source_"];

static HELD: Mutex<SimilarLines> = Mutex::new(SimilarLines::new());

#[derive(Clone)]
struct Logger(Output);

pub(super) fn install(output: Output) {
    let logger = Logger(output);
    if log::set_boxed_logger(Box::new(logger.clone())).is_ok() {
        let level = std::env::var("LOG_LEVEL")
            .ok()
            .and_then(|level| level.parse().ok());
        log::set_max_level(level.unwrap_or(LevelFilter::Info));
        std::panic::set_hook(Box::new(|panic| log::error!("{panic}")));
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(Duration::from_millis(500));
                logger.print(lock(&HELD).take_due());
            }
        });
    }
}

impl Logger {
    fn print(&self, lines: Vec<(Level, String)>) {
        for (level, message) in lines {
            let level = level.to_string();
            self.0.send(Message::Log {
                log: Log { level, message },
            });
        }
    }
}

impl log::Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        OWN_CRATES
            .iter()
            .any(|prefix| metadata.target().starts_with(prefix))
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let line = record.args().to_string();
            if !lock(&HELD).hold(record.level(), &line) {
                self.print(vec![(record.level(), line)]);
            }
        }
    }

    fn flush(&self) {
        self.print(lock(&HELD).take_all());
    }
}
