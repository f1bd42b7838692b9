//! Reads a connector's stdout line by line, without copying and without blocking for long.

use std::io::{self, BufRead, BufReader};
use std::process::ChildStdout;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const BUFFER_BYTES: usize = 256 << 10;
const POLL_TIMEOUT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 200_000_000,
};

pub(crate) enum Next<'a> {
    /// A line, without its line break.
    Line(&'a [u8]),
    /// A last line that has no line break, and so may have been cut short.
    Unterminated(&'a [u8]),
    /// Nothing came for a moment.
    Quiet,
    End,
}

pub(crate) struct Lines {
    reader: BufReader<ChildStdout>,
    /// The length of the line that the caller last borrowed from the reader's buffer.
    borrowed_len: usize,
    /// A line that spans several reads.
    long_line: Vec<u8>,
    is_long_line_done: bool,
}

impl Lines {
    pub(super) fn new(stdout: ChildStdout) -> Self {
        // A larger pipe saves both sides most of their context switches. The kernel may refuse it.
        #[cfg(target_os = "linux")]
        let _ = rustix::pipe::fcntl_setpipe_size(&stdout, 4 * BUFFER_BYTES);
        Self {
            reader: BufReader::with_capacity(BUFFER_BYTES, stdout),
            borrowed_len: 0,
            long_line: Vec::new(),
            is_long_line_done: false,
        }
    }

    pub(crate) fn next(&mut self) -> io::Result<Next<'_>> {
        self.reader.consume(std::mem::take(&mut self.borrowed_len));
        if std::mem::take(&mut self.is_long_line_done) {
            self.long_line.clear();
        }
        loop {
            if self.reader.buffer().is_empty() {
                match poll(
                    &mut [PollFd::new(self.reader.get_ref(), PollFlags::IN)],
                    Some(&POLL_TIMEOUT),
                ) {
                    Ok(0) | Err(rustix::io::Errno::INTR) => return Ok(Next::Quiet),
                    ready => ready?,
                };
            }
            let buffer = self.reader.fill_buf()?;
            let (length, newline) = (buffer.len(), memchr::memchr(b'\n', buffer));
            if let Some(end) = newline.filter(|_| self.long_line.is_empty()) {
                self.borrowed_len = end + 1;
                return Ok(Next::Line(self.reader.buffer()[..end].trim_ascii_end()));
            }
            self.long_line
                .extend_from_slice(&self.reader.buffer()[..newline.unwrap_or(length)]);
            self.reader.consume(newline.map_or(length, |end| end + 1));
            if newline.is_some() {
                self.is_long_line_done = true;
                return Ok(Next::Line(self.long_line.trim_ascii_end()));
            }
            if length == 0 && self.long_line.is_empty() {
                return Ok(Next::End);
            }
            if length == 0 {
                self.is_long_line_done = true;
                return Ok(Next::Unterminated(self.long_line.trim_ascii_end()));
            }
        }
    }
}
