//! Reads a connector's stdout line by line, without copying and without blocking for long.

use std::io::{self, BufRead, BufReader};
use std::process::ChildStdout;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const BUFFER: usize = 256 << 10;
const QUIET: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 200_000_000,
};

pub(crate) enum Next<'a> {
    /// A line, without its ending. The last one may have been cut short.
    Line(&'a [u8]),
    /// Nothing came for a moment.
    Quiet,
    End,
}

pub(crate) struct Lines {
    reader: BufReader<ChildStdout>,
    /// The length of the line that was last lent out of the reader's buffer.
    lent: usize,
    /// A line that spans several reads.
    gathered: Vec<u8>,
    is_gathered: bool,
}

impl Lines {
    pub(super) fn new(stdout: ChildStdout) -> Self {
        // A larger pipe spares both sides most of their switches. It is only a hint.
        #[cfg(target_os = "linux")]
        let _ = rustix::pipe::fcntl_setpipe_size(&stdout, 4 * BUFFER);
        Self {
            reader: BufReader::with_capacity(BUFFER, stdout),
            lent: 0,
            gathered: Vec::new(),
            is_gathered: false,
        }
    }

    pub(crate) fn next(&mut self) -> io::Result<Next<'_>> {
        self.reader.consume(std::mem::take(&mut self.lent));
        if std::mem::take(&mut self.is_gathered) {
            self.gathered.clear();
        }
        loop {
            if self.reader.buffer().is_empty() {
                match poll(
                    &mut [PollFd::new(self.reader.get_ref(), PollFlags::IN)],
                    Some(&QUIET),
                ) {
                    Ok(0) | Err(rustix::io::Errno::INTR) => return Ok(Next::Quiet),
                    ready => ready?,
                };
            }
            let buffer = self.reader.fill_buf()?;
            let (length, newline) = (buffer.len(), memchr::memchr(b'\n', buffer));
            if let Some(end) = newline.filter(|_| self.gathered.is_empty()) {
                self.lent = end + 1;
                return Ok(Next::Line(self.reader.buffer()[..end].trim_ascii_end()));
            }
            self.gathered
                .extend_from_slice(&self.reader.buffer()[..newline.unwrap_or(length)]);
            self.reader.consume(newline.map_or(length, |end| end + 1));
            if newline.is_some() || length == 0 {
                self.is_gathered = true;
                return Ok(if self.gathered.is_empty() {
                    Next::End
                } else {
                    Next::Line(self.gathered.trim_ascii_end())
                });
            }
        }
    }
}
