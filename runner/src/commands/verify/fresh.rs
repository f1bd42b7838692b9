//! Reads streams as they are now, with no state. Such a read moves no position and writes no row index.

use std::collections::BTreeSet;

use tidemark_protocol::{Error, Result, Settings, SyncMode, Window, WriteMode, change_fields};

use crate::sinks::{Record, Sink};
use crate::source::Source;
use crate::source::restatement::{self, WindowOptions};
use crate::source::selection::{SelectedStream, Selection};
use crate::state::{RawState, SourceState};
use crate::transfer::Transfer;

pub(super) struct FreshSource<'a> {
    source: Source,
    selection: &'a Selection,
    /// The dates in the config, if the source is one of Tidemark's.
    settings: Option<Settings>,
}

/// Whether a read keeps to the dates in the source's config.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dates {
    Configured,
    All,
}

/// Takes a record, and the index of its stream in the selection.
pub(super) type VisitRecord<'a> = &'a mut dyn FnMut(usize, &Record<'_>) -> Result<()>;

/// The streams that were not read to their end, and why.
#[derive(Default)]
pub(super) struct Failures {
    pub(super) streams: BTreeSet<usize>,
    pub(super) errors: Vec<Error>,
}

impl<'a> FreshSource<'a> {
    pub(super) fn new(source: Source, selection: &'a Selection) -> Result<Self> {
        let mut settings = None;
        if selection.is_tidemark_source {
            settings = Some(restatement::settings_of(&source)?);
        }
        Ok(Self {
            source,
            selection,
            settings,
        })
    }

    pub(super) fn is_kafka(&self) -> bool {
        self.selection.source_name.as_deref() == Some("kafka")
    }

    /// The dates between which a stream is read, if it has any, and the name of the column that they apply to.
    pub(super) fn window(&self, index: usize) -> Result<Option<(Window, Option<String>)>> {
        let stream = &self.selection.streams[index];
        let Some(settings) = self.settings.as_ref().map(|settings| settings.stream(&stream.id)) else {
            return Ok(None);
        };
        if self.selection.follows_log(stream) && settings.window.end().is_some() {
            return Err(Error::config(
                "`end_date` holds its changes back, and the source cannot show the table as it was then. Verify it \
                 after a run without `end_date`.",
            ));
        }
        if settings.window.is_unbounded() || self.selection.follows_log(stream) {
            return Ok(None);
        }
        let window_column = settings.options::<WindowOptions>()?.window_column;
        let column = match stream.configured.cursor() {
            _ if self.is_kafka() => Some("timestamp".to_owned()),
            [cursor] if stream.is_incremental() && !change_fields::contains(cursor) => {
                window_column.or(Some(cursor.clone()))
            }
            _ => window_column,
        };
        Ok(Some((settings.window, column)))
    }

    pub(super) fn read(&self, streams: &BTreeSet<usize>, dates: Dates, visit: VisitRecord<'_>) -> Failures {
        // Dates do not limit what a log's snapshot reads.
        let (undated, dated): (Vec<_>, Vec<_>) = streams.iter().partition(|index| {
            dates == Dates::All || self.selection.follows_log(&self.selection.streams[**index])
        });
        let mut failures = Failures::default();
        for (indexes, source) in [
            (dated, self.source.clone()),
            (undated, restatement::without_dates(self.source.clone())),
        ] {
            if indexes.is_empty() {
                continue;
            }
            let mut selection = self.selection.only(|_| false);
            selection.streams = indexes.iter().map(|index| self.as_it_is_now(*index)).collect();
            let sink = Visitor {
                indexes: &indexes,
                visit,
                latest_checkpoint: 0,
            };
            let transfer = Transfer::new("verify", &selection, vec![Box::new(sink)], SourceState::default());
            let outcome = transfer.run_unsaved(&source);
            let complete: BTreeSet<_> = outcome.complete.iter().collect();
            failures.streams.extend(
                indexes
                    .iter()
                    .filter(|index| !complete.contains(&self.selection.streams[**index].id)),
            );
            failures.errors.extend(outcome.errors);
        }
        failures
    }

    /// The stream as a full refresh. One whose dates apply to a cursor that the user picked stays incremental.
    fn as_it_is_now(&self, index: usize) -> SelectedStream {
        let mut stream = self.selection.streams[index].clone();
        let adds_change_fields = self.selection.adds_change_fields(&stream);
        let configured = &mut stream.configured;
        let has_own_cursor = !configured.stream.source_defined_cursor && !adds_change_fields;
        let is_windowed = matches!(self.window(index), Ok(Some(_)));
        if (has_own_cursor && is_windowed)
            || !configured
                .stream
                .supported_sync_modes
                .contains(&SyncMode::FullRefresh)
        {
            return stream;
        }
        configured.sync_mode = SyncMode::FullRefresh;
        configured.destination_sync_mode = WriteMode::Overwrite;
        configured.cursor_field.clear();
        if adds_change_fields
            && let Some(fields) = configured.stream.json_schema["properties"].as_object_mut()
        {
            fields.retain(|name, _| !change_fields::contains(name));
            configured.stream.default_cursor_field.clear();
        }
        stream
    }
}

struct Visitor<'a, 'b> {
    indexes: &'a [usize],
    visit: &'a mut (dyn FnMut(usize, &Record<'_>) -> Result<()> + 'b),
    latest_checkpoint: u64,
}

impl Sink for Visitor<'_, '_> {
    fn write(&mut self, record: &Record<'_>) -> Result<()> {
        (self.visit)(self.indexes[record.stream_index], record)
    }

    fn checkpoint(&mut self, number: u64, _: &RawState) -> Result<()> {
        self.latest_checkpoint = number;
        Ok(())
    }

    fn durable(&mut self) -> Result<u64> {
        Ok(self.latest_checkpoint)
    }

    fn finish(&mut self, _: &[bool]) -> Result<()> {
        Ok(())
    }
}
