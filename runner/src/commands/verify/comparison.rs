//! One stream in one sink, and what has been found about it.

use serde::Serialize;
use tidemark_protocol::{Result, StreamId, Window, assets};

use super::fresh::FreshSource;
use crate::sinks::StoredCopy;
use crate::table::{DataType, EPOCH_MICROS, Layout, Mode, Value, Values, decode_text};

/// These can differ although no record is due, so they are not compared.
const DRIFTING_ASSET_FIELDS: [&str; 3] = ["properties", "update_time", "_detected_at"];

pub(super) struct Comparison {
    /// Indexes into the recipe's sinks and the selection's streams.
    pub(super) sink: usize,
    pub(super) stream: usize,
    pub(super) layout: Layout,
    /// Whether the copy holds several records of a key, of which the last counts.
    pub(super) is_log: bool,
    /// The dates between which the source is read, and the column that they apply to, if it is known.
    pub(super) window: Option<(Window, Option<usize>)>,
    /// Whether the source drops its oldest rows by itself, as a Kafka topic does.
    pub(super) expires: bool,
    /// Whether the next pass reads this stream and this copy.
    pub(super) is_open: bool,
    pub(super) has_failed: bool,
    pub(super) has_no_copy: bool,
    /// Whether the copy could not be read, because the source's columns have changed since the last run.
    pub(super) has_other_columns: bool,
    pub(super) tally: Tally,
    pub(super) repaired: u64,
    pub(super) examples: Vec<Example>,
}

/// Numbers of rows.
#[derive(Default, Serialize)]
pub(super) struct Tally {
    pub(super) equal: u64,
    pub(super) missing: u64,
    pub(super) extra: u64,
    pub(super) different: u64,
    /// Rows that differed and were equal after a sync. They also count as equal.
    pub(super) synced: u64,
    /// Rows that were written while they were compared, and so were not judged.
    pub(super) changing: u64,
    /// Rows of the copy that lie outside the stream's dates, or that the source has expired.
    pub(super) out_of_range: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Missing,
    Extra,
    Different,
}

#[derive(Serialize)]
pub(super) struct Example {
    pub(super) kind: Kind,
    /// The row's key, or its first columns if there is no key.
    pub(super) key: String,
    /// The columns that differ.
    pub(super) columns: Vec<String>,
}

impl Comparison {
    pub(super) fn new(
        sink: usize,
        copy: &dyn StoredCopy,
        stream: usize,
        id: &StreamId,
        source: &FreshSource<'_>,
    ) -> Result<Self> {
        let mut layout = copy.layout(stream)?;
        layout.allows_null_keys = true;
        if *id == assets::stream_id() {
            for column in &mut layout.columns {
                column.is_change_field |= DRIFTING_ASSET_FIELDS.contains(&column.name.as_str());
            }
        }
        let window = source.window(stream)?.map(|(window, column)| {
            (
                window,
                layout
                    .columns
                    .iter()
                    .position(|candidate| Some(&candidate.name) == column.as_ref()),
            )
        });
        Ok(Self {
            sink,
            stream,
            is_log: copy.is_log() || layout.mode == Mode::Append,
            expires: source.is_kafka() && layout.key_names() == ["partition", "offset"],
            layout,
            window,
            is_open: true,
            has_failed: false,
            has_no_copy: false,
            has_other_columns: false,
            tally: Tally::default(),
            repaired: 0,
            examples: Vec::new(),
        })
    }

    pub(super) fn differs(&self) -> bool {
        let Tally {
            missing,
            extra,
            different,
            ..
        } = self.tally;
        !self.has_failed && (self.has_no_copy || missing + extra + different > 0)
    }

    /// Whether a row's date lies outside the stream's window. NULL comes before every date.
    pub(super) fn is_outside_window(&self, row: Values<'_>) -> bool {
        let Some((window, Some(column))) = &self.window else {
            return false;
        };
        let text = row.get(*column).text(&self.layout.columns[*column].data_type);
        let mut instant = Vec::new();
        decode_text(text.trim_matches('"'), &DataType::TimestampWithZone, &mut instant);
        let micros = match Values(&instant).get(0) {
            Value::Integer(micros) => micros.saturating_add(EPOCH_MICROS),
            _ => i64::MIN,
        };
        window
            .start()
            .is_some_and(|start| micros < start.timestamp_micros())
            || window.end().is_some_and(|end| micros >= end.timestamp_micros())
    }
}
