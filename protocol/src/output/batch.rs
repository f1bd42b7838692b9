//! Records, encoded and ready for stdout.

use std::ops::Range;
use std::sync::Arc;

use chrono::Utc;
use serde::Serialize;

use crate::singer::{RecordFormat, RecordFormats};
use crate::{Error, Nulled, Result, StreamId, json};

/// The most that one record's JSON may take, in bytes.
const MAX_RECORD_BYTES: usize = 256 << 20;

pub(crate) const NULLED: &str = "NULLED";
pub(crate) const UNREPRESENTABLE: &str = "SOURCE_SERIALIZATION_ERROR";

/// Records of one stream. Any task can fill one; [`StreamWriter::send`](crate::StreamWriter::send) writes it.
pub struct Batch {
    /// Everything that comes before a record's data.
    prefix: Vec<u8>,
    /// Set if the records are Singer's.
    formats: Option<Arc<RecordFormats>>,
    /// The current stream's entry in `formats`.
    format: Option<Arc<RecordFormat>>,
    /// The data of records that were rewritten for Singer, as the connector wrote it. Fingerprints are
    /// computed from the original, so that they are the same in both protocols.
    originals: Vec<u8>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) records: u64,
}

/// A record that is being written.
pub struct Record<'a> {
    /// Where to append the record's data: one JSON object, on one line.
    pub data: &'a mut Vec<u8>,
    changes: Vec<Change>,
}

/// Where a record lies in its batch.
#[derive(Clone, Debug)]
pub struct RecordSpan {
    line: Range<usize>,
    data: Range<usize>,
    /// Whether `data` is a range of the batch's `originals`.
    is_rewritten: bool,
}

/// An entry of a record's `meta.changes`: a value that could not be sent as it was.
#[derive(Serialize)]
pub(crate) struct Change {
    pub(crate) field: String,
    change: &'static str,
    reason: &'static str,
    /// The text of the value that was replaced. Airbyte's schema allows further keys here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) value: Option<String>,
}

impl Change {
    pub(crate) fn unrepresentable(field: &str, text: String) -> Self {
        Self {
            field: field.to_owned(),
            change: NULLED,
            reason: UNREPRESENTABLE,
            value: Some(text),
        }
    }
}

impl Record<'_> {
    /// Notes the nulls in the field that was just written, whose value begins at `start` in
    /// [`data`](Self::data).
    #[cold]
    pub fn note_nulled(&mut self, field: &str, start: usize, nulled: &Nulled) {
        self.changes.push(Change {
            field: field.to_owned(),
            change: nulled.change(),
            reason: nulled.reason(),
            value: Some(nulled.text(self.data, start)),
        });
    }

    /// Notes that null was written for a value that has neither a JSON encoding nor a text form.
    pub fn note_unrepresentable(&mut self, field: &str) {
        self.note(field, UNREPRESENTABLE);
    }

    /// Notes that a value that the source no longer has was written as null.
    pub fn note_unavailable(&mut self, field: &str) {
        self.note(field, "SOURCE_RETRIEVAL_ERROR");
    }

    /// Each field that was noted so far, with the text of the value that null stands for, if it has one.
    #[inline]
    pub fn replaced_values(&self) -> impl Iterator<Item = (&str, &str)> {
        self.changes
            .iter()
            .map(|change| (change.field.as_str(), change.value.as_deref().unwrap_or_default()))
    }

    fn note(&mut self, field: &str, reason: &'static str) {
        self.changes.push(Change {
            field: field.to_owned(),
            change: NULLED,
            reason,
            value: None,
        });
    }
}

impl Batch {
    pub(crate) fn new(stream: &StreamId, formats: Option<Arc<RecordFormats>>, mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        let mut batch = Self {
            prefix: Vec::new(),
            formats,
            format: None,
            originals: Vec::new(),
            bytes: buffer,
            records: 0,
        };
        batch.switch_to(stream);
        batch
    }

    /// Makes the records that follow belong to `stream`. Only a [`LogWriter`](crate::LogWriter) may send a
    /// batch that mixes streams.
    pub fn switch_to(&mut self, stream: &StreamId) {
        let prefix = &mut self.prefix;
        prefix.clear();
        self.format = self.formats.as_ref().map(|formats| formats[stream].clone());
        if let Some(format) = &self.format {
            format.write_prefix(prefix);
            return;
        }
        prefix.extend_from_slice(br#"{"type":"RECORD","record":{"stream":"#);
        json::string(prefix, &stream.name);
        if let Some(namespace) = &stream.namespace {
            prefix.extend_from_slice(br#","namespace":"#);
            json::string(prefix, namespace);
        }
        prefix.extend_from_slice(br#","emitted_at":"#);
        json::integer(prefix, Utc::now().timestamp_millis());
        prefix.extend_from_slice(br#","data":"#);
    }

    /// Adds the record that `write` produces, or nothing if it fails.
    #[inline]
    pub fn push(&mut self, write: impl FnOnce(&mut Record<'_>) -> Result<()>) -> Result<RecordSpan> {
        let (start, mut record) = self.begin_record();
        let outcome = write(&mut record);
        let changes = record.changes;
        self.end_record(start, outcome, changes)
    }

    /// Like [`push`](Self::push), but adds nothing if `write` returns false.
    #[inline]
    pub fn push_if(&mut self, write: impl FnOnce(&mut Record<'_>) -> Result<bool>) -> Result<()> {
        let (start, mut record) = self.begin_record();
        let outcome = write(&mut record);
        let changes = record.changes;
        if let Ok(false) = outcome {
            self.bytes.truncate(start);
            return Ok(());
        }
        self.end_record(start, outcome.map(drop), changes).map(drop)
    }

    /// Returns where the record's line starts, and the record.
    #[inline]
    fn begin_record(&mut self) -> (usize, Record<'_>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&self.prefix);
        let record = Record {
            data: &mut self.bytes,
            changes: Vec::new(),
        };
        (start, record)
    }

    #[inline]
    fn end_record(
        &mut self,
        start: usize,
        mut outcome: Result<()>,
        mut changes: Vec<Change>,
    ) -> Result<RecordSpan> {
        let size = self.bytes.len() - start - self.prefix.len();
        if size > MAX_RECORD_BYTES {
            outcome = Err(too_large(size));
        }
        let mut data = start + self.prefix.len()..self.bytes.len();
        let rewritten = outcome.and_then(|()| match &self.format {
            Some(format) => format.adapt(&self.bytes[data.clone()], &mut changes),
            None => Ok(None),
        });
        let rewritten = rewritten.inspect_err(|_| self.bytes.truncate(start))?;
        if let Some(rewritten) = &rewritten {
            let offset = self.originals.len();
            self.originals.extend(self.bytes.drain(data));
            self.bytes.extend_from_slice(rewritten);
            data = offset..self.originals.len();
        }
        if !changes.is_empty() {
            self.bytes.extend_from_slice(br#","meta":{"changes":"#);
            serde_json::to_writer(&mut self.bytes, &changes).expect("changes are plain text");
            self.bytes.push(b'}');
        }
        if self.format.is_none() {
            self.bytes.push(b'}');
        }
        self.bytes.extend_from_slice(b"}\n");
        self.records += 1;
        Ok(RecordSpan {
            line: start..self.bytes.len(),
            data,
            is_rewritten: rewritten.is_some(),
        })
    }

    /// The data of a record in this batch, as it was pushed.
    pub fn data(&self, span: &RecordSpan) -> &[u8] {
        let bytes = if span.is_rewritten {
            &self.originals
        } else {
            &self.bytes
        };
        &bytes[span.data.clone()]
    }

    /// Removes records. The spans must be in order. Every span of the batch is invalid afterwards.
    pub fn remove(&mut self, spans: &[RecordSpan]) {
        let Some(first) = spans.first() else { return };
        let mut length = first.line.start;
        for (index, span) in spans.iter().enumerate() {
            let next_removed = spans
                .get(index + 1)
                .map_or(self.bytes.len(), |next| next.line.start);
            let kept = span.line.end..next_removed;
            self.bytes.copy_within(kept.clone(), length);
            length += kept.len();
        }
        self.bytes.truncate(length);
        self.records -= spans.len() as u64;
    }

    /// The number of records.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// The size of the records in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

#[cold]
fn too_large(size: usize) -> Error {
    Error::config(format!(
        "a record takes {} MiB as JSON, and the limit is {} MiB. Leave its largest field out of the catalog.",
        size.div_ceil(1 << 20),
        MAX_RECORD_BYTES >> 20
    ))
}
