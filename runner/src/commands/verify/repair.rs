//! `verify --repair`: sends a sink the rows that it lacks or has wrong, and deletions of those that it has too many.
//!
//! A row is sent only if it is still the version that stayed the same across the syncs. That is the version that
//! the saved state accounts for, so later runs go on from a right copy. No state is changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use chrono::{SecondsFormat, Utc};
use tidemark_protocol::change_fields::{CHANGE_TYPE, CURSOR, DELETED_AT, LSN, UPDATED_AT};
use tidemark_protocol::{ChangeType, Result};

use super::Verifier;
use super::comparison::{Comparison, Tally};
use super::digest::{Identity, comparison_of};
use super::fresh::Dates;
use super::suspects::{Suspect, Suspects};
use crate::common::errors::combine;
use crate::sinks::{Record, Sink};
use crate::source::selection::{SelectedStream, Selection};
use crate::table::{Decoder, Layout, Mode, Values};

/// How many keys are held in memory. Each such batch takes one read of the source.
const BATCH_KEYS: usize = 400_000;

type Wanted = HashMap<Vec<u8>, Suspect>;

impl Verifier<'_> {
    /// Repairs what can be repaired, and opens those comparisons again.
    pub(super) fn repair(&mut self, wrong: Suspects) -> Result<()> {
        let mut batch = Wanted::new();
        let mut batch_sink = 0;
        // Comparisons are numbered sink by sink, so a sink's keys come together.
        wrong.for_each(|key, suspect| {
            let comparison = &self.comparisons[comparison_of(key)];
            let (sink, is_wanted) = (comparison.sink, can_repair(&comparison.layout, suspect));
            if sink != batch_sink || batch.len() >= BATCH_KEYS {
                self.send(batch_sink, std::mem::take(&mut batch))?;
                batch_sink = sink;
            }
            if is_wanted {
                batch.insert(key.to_vec(), suspect);
            }
            Ok(())
        })?;
        self.send(batch_sink, batch)?;
        for comparison in self
            .comparisons
            .iter_mut()
            .filter(|comparison| comparison.repaired > 0)
        {
            comparison.is_open = true;
            comparison.tally = Tally::default();
            comparison.examples.clear();
        }
        Ok(())
    }

    fn send(&mut self, sink: usize, mut wanted: Wanted) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let indexes: BTreeSet<_> = wanted.keys().map(|key| comparison_of(key)).collect();
        let mut selection = self.selection.only(|_| false);
        selection.streams = indexes
            .iter()
            .map(|index| self.selection.streams[self.comparisons[*index].stream].clone())
            .collect();
        let config = self.recipe.sinks()[sink].config();
        let mut deletions = Vec::new();
        if let Some(mut copy) = config.read_back(self.recipe, &selection)? {
            for (place, index) in indexes.iter().enumerate() {
                let layout = &self.comparisons[*index].layout;
                let mut identity = Identity::default();
                copy.read(place, &mut |row, _| {
                    identity.set(*index, layout, row);
                    if wanted
                        .get(&identity.key)
                        .is_some_and(|suspect| suspect.source.rows == 0)
                    {
                        wanted.remove(&identity.key);
                        deletions.push((place, key_as_json(layout, row)));
                    }
                    Ok(())
                })?;
            }
        }
        let mut delivery = Delivery {
            sink: config.open(self.recipe, &selection)?,
            selection: &selection,
            counts: vec![0; indexes.len()],
        };
        let sent = self.send_changes(&mut delivery, &indexes, deletions, wanted);
        let finished = delivery.sink.finish(&vec![true; indexes.len()]);
        let refusals = delivery
            .sink
            .take_refusals()
            .into_iter()
            .map(|refusal| refusal.error);
        combine(
            sent.err()
                .into_iter()
                .chain(finished.err())
                .chain(refusals)
                .collect(),
        )?;
        for (index, count) in indexes.into_iter().zip(delivery.counts) {
            self.comparisons[index].repaired += count;
        }
        Ok(())
    }

    /// `indexes` are the comparisons, in the order of the delivery's streams.
    fn send_changes(
        &self,
        delivery: &mut Delivery<'_>,
        indexes: &BTreeSet<usize>,
        deletions: Vec<(usize, String)>,
        mut wanted: Wanted,
    ) -> Result<()> {
        for (place, key) in deletions {
            let data = with_change_fields(&key, &delivery.selection.streams[place], ChangeType::Deleted);
            delivery.write(place, &data, None)?;
        }
        let lacking: BTreeSet<_> = wanted.keys().map(|key| comparison_of(key)).collect();
        let mut targets = BTreeMap::new();
        for (place, index) in indexes
            .iter()
            .enumerate()
            .filter(|(_, index)| lacking.contains(index))
        {
            let Comparison { stream, layout, .. } = &self.comparisons[*index];
            targets.insert(*stream, (place, *index, Decoder::new(layout.clone())));
        }
        let (mut row, mut identity) = (Vec::new(), Identity::default());
        let streams = targets.keys().copied().collect();
        let failures = self
            .source
            .read(&streams, Dates::Configured, &mut |stream, record| {
                let Some((place, index, decoder)) = targets.get_mut(&stream) else {
                    return Ok(());
                };
                row.clear();
                let is_deletion = decoder.decode(record.data, record.altered_values, &mut row)?;
                identity.set(*index, &decoder.layout, Values(&row));
                let Some(Suspect { source, copy }) = wanted.get_mut(&identity.key).filter(|_| !is_deletion)
                else {
                    return Ok(());
                };
                if identity.hash.wrapping_mul(source.rows) != source.hash || source == copy {
                    return Ok(());
                }
                let change = if copy.rows < source.rows {
                    ChangeType::Created
                } else {
                    ChangeType::Updated
                };
                copy.rows += 1;
                if copy.rows >= source.rows {
                    *copy = *source;
                }
                let stream = &self.selection.streams[stream];
                if self.selection.adds_change_fields(stream) {
                    delivery.write(
                        *place,
                        &with_change_fields(record.data, stream, change),
                        record.altered_values,
                    )
                } else {
                    delivery.write(*place, record.data, record.altered_values)
                }
            });
        combine(failures.errors)
    }
}

/// Whether a record can put a key right. None can take back a row that has no key, and an overwrite takes no
/// single records.
fn can_repair(layout: &Layout, suspect: Suspect) -> bool {
    match layout.mode {
        Mode::Overwrite => false,
        _ if layout.key.is_empty() => suspect.source.rows > suspect.copy.rows,
        _ => suspect.source.rows > 0 || layout.takes_deletions,
    }
}

struct Delivery<'a> {
    sink: Box<dyn Sink>,
    selection: &'a Selection,
    /// The records that were sent, by stream.
    counts: Vec<u64>,
}

impl Delivery<'_> {
    fn write(&mut self, stream_index: usize, data: &str, altered_values: Option<&str>) -> Result<()> {
        self.counts[stream_index] += 1;
        self.sink.write(&Record {
            stream: &self.selection.streams[stream_index],
            stream_index,
            data,
            altered_values,
            // Only sinks that cannot be read back use the whole message.
            line: &[],
        })
    }
}

fn key_as_json(layout: &Layout, row: Values<'_>) -> String {
    let field = |index: &usize| {
        let column = &layout.columns[*index];
        format!(
            "{}:{}",
            serde_json::json!(column.name),
            row.get(*index).json(&column.data_type)
        )
    };
    format!(
        "{{{}}}",
        layout.key.iter().map(field).collect::<Vec<_>>().join(",")
    )
}

/// Adds the change fields that the stream's records have. Their cursors come from the clock, as the source's do.
fn with_change_fields(data: &str, stream: &SelectedStream, change: ChangeType) -> String {
    let now = Utc::now();
    let time = format!("\"{}\"", now.to_rfc3339_opts(SecondsFormat::Micros, true));
    let mut fields = String::new();
    for (name, value) in [
        (CURSOR, now.timestamp_nanos_opt().unwrap_or(i64::MAX).to_string()),
        (LSN, now.timestamp_micros().to_string()),
        (UPDATED_AT, time.clone()),
    ] {
        if stream.has_change_fields && stream.configured.selects(name) {
            fields += &format!(",\"{name}\":{value}");
        }
    }
    let deleted_at = if change == ChangeType::Deleted {
        &time
    } else {
        "null"
    };
    let own = data.trim_end().strip_suffix('}').unwrap_or(data);
    format!(
        "{own}{fields},\"{DELETED_AT}\":{deleted_at},\"{CHANGE_TYPE}\":\"{}\"}}",
        change.as_str()
    )
}
