//! Sorts more entries than memory holds, through a temporary file that has no name and so outlasts no run.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use tidemark_protocol::Result;

use crate::common::files::temporary_folder_error;

const READ_BYTES: usize = 32 << 10;
const WRITE_BYTES: usize = 256 << 10;

/// Pairs of a key and a payload, in one buffer.
#[derive(Default)]
pub(crate) struct Entries {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    /// Noted as keys are added, when they are at hand. Most streams arrive in order.
    is_out_of_order: bool,
}

#[derive(Clone, Copy)]
struct Span {
    start: usize,
    key_length: u32,
    payload_length: u32,
}

impl Span {
    #[inline]
    fn of(self, bytes: &[u8]) -> (&[u8], &[u8]) {
        let (key, rest) = bytes[self.start..].split_at(self.key_length as usize);
        (key, &rest[..self.payload_length as usize])
    }
}

impl Entries {
    /// A buffer that never grows is not copied, and the allocator can hand it out again without new pages.
    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// The payload is given in parts, which are joined.
    #[inline]
    pub(crate) fn push(&mut self, key: &[u8], payload: &[&[u8]]) {
        if !self.is_out_of_order
            && let Some(last) = self.spans.last()
        {
            self.is_out_of_order = key < last.of(&self.bytes).0;
        }
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key);
        for part in payload {
            self.bytes.extend_from_slice(part);
        }
        self.spans.push(Span {
            start,
            key_length: key.len() as u32,
            payload_length: (self.bytes.len() - start - key.len()) as u32,
        });
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<(&[u8], &[u8])> {
        Some(self.spans.get(index)?.of(&self.bytes))
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (&[u8], &[u8])> {
        self.spans.iter().map(|span| span.of(&self.bytes))
    }

    /// The keys of the first entry and of the last.
    pub(crate) fn outer_keys(&self) -> Option<(&[u8], &[u8])> {
        Some((
            self.spans.first()?.of(&self.bytes).0,
            self.spans.last()?.of(&self.bytes).0,
        ))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// The memory that the entries take.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.bytes.len() + self.spans.len() * size_of::<Span>()
    }

    /// Keeps the first entries that take `size` bytes, and returns the rest.
    pub(crate) fn split_off(&mut self, size: usize) -> Self {
        let ends_first_part = |(index, span): (usize, &Span)| span.start + index * size_of::<Span>() >= size;
        let mut rest = Self::default();
        if let Some(count) = self.spans.iter().enumerate().position(ends_first_part) {
            for (key, payload) in self.iter().skip(count) {
                rest.push(key, &[payload]);
            }
            self.bytes.truncate(self.spans[count].start);
            self.spans.truncate(count);
        }
        rest
    }

    /// Entries with equal keys keep their order.
    pub(crate) fn sort(&mut self) {
        if std::mem::take(&mut self.is_out_of_order) {
            let bytes = &self.bytes;
            self.spans.sort_by_key(|span| span.of(bytes).0);
        }
    }
}

#[derive(Default)]
pub(crate) struct Sorter {
    pub(crate) memory: Entries,
    file: Option<File>,
    /// The parts of the file, each of which is sorted.
    runs: Vec<Range<u64>>,
}

impl Sorter {
    /// Adds an entry, and moves the entries to the file once they take `limit` bytes.
    #[inline]
    pub(crate) fn push_within(&mut self, limit: usize, key: &[u8], payload: &[&[u8]]) -> Result<()> {
        self.memory.push(key, payload);
        if self.memory.size() >= limit {
            self.spill()?;
        }
        Ok(())
    }

    pub(crate) fn has_spilled(&self) -> bool {
        self.file.is_some()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.memory.is_empty() && !self.has_spilled()
    }

    /// Moves the entries from memory to the file.
    pub(crate) fn spill(&mut self) -> Result<()> {
        self.write_run().map_err(temporary_folder_error)
    }

    fn write_run(&mut self) -> io::Result<()> {
        let mut file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        let mut entries = std::mem::take(&mut self.memory);
        entries.sort();
        let start = file.stream_position()?;
        let mut writer = BufWriter::with_capacity(WRITE_BYTES, file);
        for (key, payload) in entries.iter() {
            for part in [key, payload] {
                writer.write_all(&(part.len() as u32).to_le_bytes())?;
                writer.write_all(part)?;
            }
        }
        self.runs.push(start..writer.stream_position()?);
        Ok(())
    }

    /// The entries in the order of their keys. Those with equal keys come in the order in which they were added.
    pub(crate) fn finish(mut self) -> Result<Sorted> {
        if self.has_spilled() {
            self.spill()?;
        }
        self.memory.sort();
        let mut sorted = Sorted {
            memory: self.memory,
            next: 0,
            runs: Vec::new(),
            heads: BinaryHeap::new(),
        };
        if let Some(file) = self.file.map(Arc::new) {
            for range in self.runs {
                let file = Arc::clone(&file);
                let mut run = Run {
                    reader: BufReader::with_capacity(READ_BYTES, FilePart { file, range }),
                    payload: Vec::new(),
                };
                let mut key = Vec::new();
                if run.read_entry(&mut key).map_err(temporary_folder_error)? {
                    sorted.heads.push(Reverse((key, sorted.runs.len())));
                    sorted.runs.push(run);
                }
            }
        }
        Ok(sorted)
    }
}

/// Sorted entries, which are either all in memory or all in runs.
pub(crate) struct Sorted {
    memory: Entries,
    next: usize,
    runs: Vec<Run>,
    /// The next key of each run that has one, with the run's index.
    heads: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
}

impl Sorted {
    /// The memory that the entries take, as long as none has been read. Otherwise it is 0.
    pub(crate) fn unread_memory(&self) -> usize {
        if self.next == 0 { self.memory.size() } else { 0 }
    }

    /// Takes all entries at once, if they are in memory, none has been read, and `is_wanted` accepts them.
    pub(crate) fn take_all_if(&mut self, is_wanted: impl FnOnce(&Entries) -> bool) -> Option<Entries> {
        (self.next == 0 && is_wanted(&self.memory)).then(|| std::mem::take(&mut self.memory))
    }

    /// The next key and payload.
    #[inline]
    pub(crate) fn peek(&self) -> Option<(&[u8], &[u8])> {
        match self.heads.peek() {
            Some(Reverse((key, run))) => Some((key, &self.runs[*run].payload)),
            None => self.memory.get(self.next),
        }
    }

    #[inline]
    pub(crate) fn advance(&mut self) -> Result<()> {
        let Some(mut head) = self.heads.peek_mut() else {
            self.next += 1;
            return Ok(());
        };
        let Reverse((key, run)) = &mut *head;
        if !self.runs[*run].read_entry(key).map_err(temporary_folder_error)? {
            PeekMut::pop(head);
        }
        Ok(())
    }
}

struct Run {
    reader: BufReader<FilePart>,
    /// The payload of the entry that was read last.
    payload: Vec<u8>,
}

impl Run {
    /// Returns `false` at the run's end.
    fn read_entry(&mut self, key: &mut Vec<u8>) -> io::Result<bool> {
        if self.reader.fill_buf()?.is_empty() {
            return Ok(false);
        }
        for part in [key, &mut self.payload] {
            let mut length = [0; 4];
            self.reader.read_exact(&mut length)?;
            part.resize(u32::from_le_bytes(length) as usize, 0);
            self.reader.read_exact(part)?;
        }
        Ok(true)
    }
}

/// The unread bytes of one run.
struct FilePart {
    file: Arc<File>,
    range: Range<u64>,
}

impl Read for FilePart {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (self.range.end - self.range.start).min(buffer.len() as u64) as usize;
        let read = self.file.read_at(&mut buffer[..length], self.range.start)?;
        self.range.start += read as u64;
        Ok(read)
    }
}
