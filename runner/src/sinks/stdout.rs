//! Prints RECORD messages. They count as durable once written, and synced if stdout is a file.

use std::io::{self, Write};

use serde::Deserialize;
use tidemark_protocol::Result;

use super::{Record, Sink, SinkConfig};
use crate::common::console;
use crate::recipe::Recipe;
use crate::source::selection::Selection;
use crate::state::RawState;

const BUFFER_BYTES: usize = 256 << 10;

pub(super) type Config = Option<NoSettings>;

/// Parsed only to refuse any key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NoSettings {}

impl SinkConfig for Config {
    fn check(&self, _: &Recipe, _: &Selection) -> Result<()> {
        Ok(())
    }

    fn open(&self, _: &Recipe, _: &Selection) -> Result<Box<dyn Sink>> {
        Ok(Box::new(StdoutSink::default()))
    }

    fn keeps_copy(&self) -> bool {
        false
    }
}

#[derive(Default)]
struct StdoutSink {
    /// Whole lines only, so that the windows of a backfill do not mix theirs.
    lines: Vec<u8>,
    latest_checkpoint: u64,
}

impl StdoutSink {
    fn flush(&mut self) -> Result<()> {
        // The lines stay if this fails, so that no later call can take them for written.
        console::without_bars(|| io::stdout().write_all(&self.lines)).map_err(console::unwritable_stdout)?;
        self.lines.clear();
        Ok(())
    }
}

impl Sink for StdoutSink {
    fn write(&mut self, record: &Record<'_>) -> Result<()> {
        self.lines.extend_from_slice(record.line);
        self.lines.push(b'\n');
        if self.lines.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn checkpoint(&mut self, number: u64, _: &RawState) -> Result<()> {
        self.latest_checkpoint = number;
        Ok(())
    }

    fn durable(&mut self) -> Result<u64> {
        self.flush()?;
        let is_file = rustix::fs::fstat(io::stdout())
            .is_ok_and(|found| rustix::fs::FileType::from_raw_mode(found.st_mode).is_file());
        if is_file {
            rustix::fs::fsync(io::stdout()).map_err(|error| console::unwritable_stdout(error.into()))?;
        }
        Ok(self.latest_checkpoint)
    }

    fn finish(&mut self, _: &[bool]) -> Result<()> {
        self.durable()?;
        Ok(())
    }
}
