//! Takes Compare back as the default of the streams that it would not suit.

use std::collections::HashSet;

use tidemark_protocol::{CompareEstimate, Result, Stream, StreamId, SyncMode, change_fields};

use super::configure::requested_mode;
use super::entries::Entries;
use crate::recipe::Recipe;
use crate::source::Source;
use crate::state::History;

/// Offers Compare for each stream that the recipe gives a key. Withdraws it where the recipe leaves the
/// choice open and a full refresh is the right one.
pub(super) fn adjust_offers(
    streams: &mut [Stream],
    entries: &Entries,
    recipe: &Recipe,
    source: &Source,
    history: &History,
) -> Result<()> {
    // Those that will be compared, and among them those for which that is only the default.
    let mut compared = Vec::new();
    let mut undecided = HashSet::new();
    for stream in streams.iter_mut().filter(|stream| stream.can_compare) {
        let id = stream.id();
        let Some(entry) = &entries.of(stream, history) else {
            continue;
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
