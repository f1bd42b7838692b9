//! Takes Compare back as the default of the streams that it would not suit.

use std::collections::{HashMap, HashSet};

use tidemark_protocol::{CompareEstimate, Result, Stream, StreamId, SyncMode, change_fields};

use super::configure::requested_mode;
use super::find;
use crate::recipe::{Recipe, StreamEntry};
use crate::source::Source;
use crate::state::History;

/// Offers Compare for each stream that the recipe gives a key. Withdraws it where the recipe leaves the
/// choice open and a full refresh is the right one.
pub(super) fn adjust_offers(
    streams: &mut [Stream],
    recipe: &Recipe,
    source: &Source,
    history: &History,
) -> Result<()> {
    let offered: Vec<_> = streams.iter().map(Stream::id).collect();
    let mut entries = HashMap::new();
    for entry in recipe.streams() {
        // A name that means no stream is reported when the streams are selected.
        if let Ok(id) = find(&offered, &entry.name) {
            entries.insert(id, entry);
        }
    }
    let no_entry = StreamEntry::default();
    // Those that will be compared, and among them those for which that is only the default.
    let mut compared = Vec::new();
    let mut undecided = HashSet::new();
    for stream in streams.iter_mut().filter(|stream| stream.can_compare) {
        let id = stream.id();
        let entry = match entries.get(&id) {
            Some(entry) => *entry,
            None if recipe.streams().is_empty() && stream.why_not_default().is_none() => &no_entry,
            None => continue,
        };
        if let Some(key) = &entry.primary_key {
            stream.offer_compare(key.as_slice());
        }
        let known = history.streams.get(&id);
        let cursor = entry
            .cursor
            .as_ref()
            .or(known.and_then(|known| known.cursor.as_ref()));
        let mode = requested_mode(entry).or(known.and_then(|known| known.mode));
        if !stream.offers_compare()
            || mode == Some(SyncMode::FullRefresh)
            || cursor.is_some_and(|cursor| cursor != change_fields::CURSOR)
        {
            continue;
        }
        if mode.is_none() && history.may_lack_full_refreshes {
            log::info!("Stream {id} stays a full refresh. {SWITCH_FROM_FULL_REFRESH}");
            stream.withdraw_compare();
            continue;
        }
        if mode.is_none() {
            undecided.insert(id.clone());
        }
        compared.push(id);
    }
    if undecided.is_empty() || source.has_row_index_url() || recipe.row_index_url(source).is_some() {
        return Ok(());
    }
    let too_large = without_room(source.estimate(&compared)?, undecided);
    for stream in streams
        .iter_mut()
        .filter(|stream| too_large.contains(&stream.id()))
    {
        stream.fall_back_to_full_refresh();
    }
    Ok(())
}

pub(super) const SWITCH_FROM_FULL_REFRESH: &str =
    "To read only its changes, give it `mode: incremental` and use `run --overwrite` once.";

/// Those of the `undecided` streams that the state has no room for.
fn without_room(estimates: Vec<CompareEstimate>, undecided: HashSet<StreamId>) -> HashSet<StreamId> {
    let too_large: HashSet<_> = estimates
        .into_iter()
        .filter(|estimate| estimate.has_too_many_keys)
        .map(|estimate| estimate.stream)
        .collect();
    // A stream that is already compared must not lose its room to new ones.
    if too_large.is_subset(&undecided) {
        too_large
    } else {
        undecided
    }
}
