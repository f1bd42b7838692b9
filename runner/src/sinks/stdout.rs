//! Prints RECORD messages. They count as durable once written, and synced if stdout is a file.

use std::io::{self, Write};

use tidemark_protocol::Result;

use super::{Record, Sink};
use crate::console;
use crate::states::State;

const BUFFER: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Stdout {
    /// Whole lines only, so that the windows of a backfill do not mix theirs.
    lines: Vec<u8>,
    latest: u64,
}

impl Stdout {
    fn flush(&mut self) -> Result<()> {
        // The lines stay if this fails, so that no later call can take them for written.
        console::without_bars(|| io::stdout().write_all(&self.lines)).map_err(console::unwritable_stdout)?;
        self.lines.clear();
        Ok(())
    }
}

impl Sink for Stdout {
    fn write(&mut self, record: &Record<'_>) -> Result<()> {
        self.lines.extend_from_slice(record.line);
        self.lines.push(b'\n');
        if self.lines.len() >= BUFFER {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn checkpoint(&mut self, number: u64, _: &State) -> Result<()> {
        self.latest = number;
        Ok(())
    }

    fn durable(&mut self) -> Result<u64> {
        self.flush()?;
        let is_file = rustix::fs::fstat(io::stdout())
            .is_ok_and(|found| rustix::fs::FileType::from_raw_mode(found.st_mode).is_file());
        if is_file {
            rustix::fs::fsync(io::stdout()).map_err(|error| console::unwritable_stdout(error.into()))?;
        }
        Ok(self.latest)
    }

    fn finish(&mut self, _: &[bool]) -> Result<()> {
        self.durable().map(drop)
    }
}
