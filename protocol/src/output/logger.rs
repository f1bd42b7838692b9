//! Sends the `log` crate's records and panics to stdout, since Airbyte shows all of stderr as errors.

use log::{LevelFilter, Metadata, Record};

use super::Output;
use crate::message::{Log, Message};

/// Only our own crates are logged. Libraries log queries and addresses, which may hold secrets.
const OWN_CRATES: [&str; 2] = ["tidemark", "source_"];

struct Logger(Output);

pub(super) fn install(output: Output) {
    if log::set_boxed_logger(Box::new(Logger(output))).is_ok() {
        let level = std::env::var("LOG_LEVEL")
            .ok()
            .and_then(|level| level.parse().ok());
        log::set_max_level(level.unwrap_or(LevelFilter::Info));
        std::panic::set_hook(Box::new(|panic| log::error!("{panic}")));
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
            let log = Log {
                level: record.level().to_string(),
                message: record.args().to_string(),
            };
            self.0.send(Message::Log { log });
        }
    }

    fn flush(&self) {}
}
