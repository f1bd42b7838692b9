//! The `discover` command, and the choices that are made for a user who makes none.

use std::collections::HashSet;

use crate::config::Questions;
use crate::{Catalog, ConfiguredCatalog, DeniedStream, Result, Settings, Source, Stream, assets};

/// The streams on offer.
pub(super) async fn catalog<S: Source>(source: &S, settings: &Settings) -> Result<Catalog> {
    let mut streams = source.discover().await?;
    settings.warn_of_unmatched_patterns();
    if !is_asked_by_runner() {
        report_problems(&streams)?;
    }
    let found_no_data = streams.is_empty() && S::HAS_STREAMS;
    if found_no_data {
        log::warn!("No stream of data was found. Run `check` to see why.");
    }
    if source.assets().is_some() {
        streams.push(assets::stream());
    }
    Ok(Catalog {
        streams,
        found_no_data,
        ..Catalog::default()
    })
}

fn is_asked_by_runner() -> bool {
    std::env::var_os(Catalog::COLUMN_TYPES_VARIABLE).is_some()
}

/// The runner fails only the streams that have a problem. Other platforms have no place for that in a catalog, and
/// would take a stream with no fields for one that has lost its columns.
fn report_problems(streams: &[Stream]) -> Result<()> {
    for stream in streams {
        match stream.problem_as_error() {
            Some(error) if stream.column_types.is_empty() => return Err(error),
            Some(error) => log::warn!("{error}"),
            None => {}
        }
    }
    Ok(())
}

/// Adds what only the runner asks for.
pub(super) async fn answer_runner<S: Source>(
    source: &S,
    settings: &Settings,
    questions: Questions,
    catalog: &mut Catalog,
) -> Result<()> {
    for stream in questions.missing {
        if settings.includes(&stream)
            && let Some(message) = source.denial(&stream).await?
        {
            catalog.denied.push(DeniedStream { stream, message });
        }
    }
    let is_asked_about = |stream: &&Stream| stream.can_compare && questions.compared.contains(&stream.id());
    let compared: Vec<_> = catalog.streams.iter().filter(is_asked_about).collect();
    catalog.estimates = source.estimate(&compared).await?;
    if is_asked_by_runner() {
        catalog.keeps_row_index = S::KEEPS_ROW_INDEX;
        catalog.source_name = Some(S::NAME.to_owned());
        catalog.export_column_types();
    }
    Ok(())
}

/// The streams on offer, with a full refresh as the default of each whose keys would not fit in the state.
pub(super) async fn streams_with_defaults<S: Source>(source: &S, settings: &Settings) -> Result<Vec<Stream>> {
    let mut streams = catalog(source, settings).await?.streams;
    let compared: Vec<_> = streams
        .iter()
        .filter(|stream| stream.is_compared_by_default())
        .collect();
    let mut too_large = HashSet::new();
    for estimate in source.estimate(&compared).await? {
        if estimate.has_too_many_keys {
            too_large.insert(estimate.stream);
        }
    }
    for stream in &mut streams {
        if too_large.contains(&stream.id()) {
            stream.fall_back_to_full_refresh();
        }
    }
    Ok(streams)
}

/// Selects every stream, except those that are known to fail or whose rows another stream includes.
pub(super) async fn default_catalog<S: Source>(source: &S, settings: &Settings) -> Result<ConfiguredCatalog> {
    let mut streams = Vec::new();
    for stream in streams_with_defaults(source, settings).await? {
        match stream.why_not_default() {
            Some(reason) => log::info!("Stream {} is left out: {reason}", stream.id()),
            None => streams.push(stream.configure()),
        }
    }
    Ok(ConfiguredCatalog { streams })
}
