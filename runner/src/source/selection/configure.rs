//! Picks a stream's mode, cursor and key: what the recipe says, else what the last run used, else the
//! default.

use tidemark_protocol::{
    ConfiguredStream, Error, Result, Stream, SyncMode, WriteMode, change_fields, did_you_mean,
};

use super::compare::SWITCH_FROM_FULL_REFRESH;
use crate::recipe::StreamEntry;
use crate::state::StreamHistory;

/// The mode that an entry of the recipe names or implies.
pub(super) fn requested_mode(entry: &StreamEntry) -> Option<SyncMode> {
    match (entry.mode, &entry.cursor, entry.write) {
        (Some(mode), ..) => Some(mode),
        (_, Some(_), _) => Some(SyncMode::Incremental),
        (_, _, Some(WriteMode::Overwrite)) => Some(SyncMode::FullRefresh),
        _ => None,
    }
}

/// Fails if a stream was read incrementally, the recipe does not change that, and the source no longer allows
/// it.
pub(super) fn can_continue(
    stream: &Stream,
    entry: &StreamEntry,
    history: Option<&StreamHistory>,
) -> Result<()> {
    let Some(history) = history.filter(|history| history.mode == Some(SyncMode::Incremental)) else {
        return Ok(());
    };
    if let Some(cursor) = history
        .cursor
        .as_ref()
        .filter(|cursor| *cursor != change_fields::CURSOR)
        && stream.offers_compare()
        && entry.cursor.as_deref() == Some(change_fields::CURSOR)
    {
        let id = stream.id();
        return Err(Error::config(format!(
            "Stream {id} was read by its cursor `{cursor}`, so its copy may hold rows that were deleted. To compare it, \
             run `tidemark run --overwrite --stream {id} RECIPE`."
        )));
    }
    if entry.cursor.is_some() || requested_mode(entry) == Some(SyncMode::FullRefresh) {
        return Ok(());
    }
    let lacks = |name: &String| {
        stream.json_schema["properties"]
            .as_object()
            .is_some_and(|fields| !fields.contains_key(name))
    };
    let problem = match &history.cursor {
        Some(cursor) if cursor == change_fields::CURSOR && !stream.source_defined_cursor && lacks(cursor) => {
            "it can no longer be compared: its key is gone, or the source's `replication_method` has changed. Undo \
             that change, or give the stream a `primary_key` or a `cursor`"
                .to_owned()
        }
        Some(cursor) if !stream.source_defined_cursor && lacks(cursor) => format!(
            "its cursor `{cursor}` is gone or may not be read. Restore the column, or give the stream another `cursor`"
        ),
        _ if !stream.supported_sync_modes.contains(&SyncMode::Incremental) => {
            "the source now offers only a full refresh, as when a table has left its publication. Undo that change".to_owned()
        }
        None if stream.clone().configure().sync_mode == SyncMode::FullRefresh => {
            "it now has no cursor. Give the stream a `cursor`".to_owned()
        }
        _ => return Ok(()),
    };
    Err(Error::config(format!(
        "Stream {} was read incrementally, but {problem}. To replace all its earlier records instead, give it \
         `mode: full_refresh` under the recipe's `streams`.",
        stream.id()
    )))
}

/// `error_at_field` makes an error that points at the stream's entry in the recipe, or at one of its fields.
pub(super) fn configure(
    stream: Stream,
    entry: &StreamEntry,
    history: Option<&StreamHistory>,
    error_at_field: impl Fn(Option<&str>, String) -> Error,
) -> Result<ConfiguredStream> {
    let id = stream.id();
    let error_at = |message: String| error_at_field(None, message);
    let field_path = |name: &String| match stream.json_schema["properties"].as_object() {
        Some(fields) if !fields.contains_key(name) => {
            let hint = did_you_mean(name, fields.keys().map(String::as_str));
            Err(error_at_field(
                Some(name),
                format!("{id} has no field `{name}`.{hint}"),
            ))
        }
        _ => Ok(vec![name.clone()]),
    };
    let cursor = entry.cursor.as_ref().map(field_path).transpose()?;
    let key = entry
        .primary_key
        .as_ref()
        .map(|names| names.as_slice().iter().map(field_path).collect::<Result<_>>())
        .transpose()?;

    let mut configured = stream.clone().configure();
    let kept_mode = history
        .and_then(|history| history.mode)
        .filter(|mode| stream.supported_sync_modes.contains(mode));
    let mode = requested_mode(entry)
        .or(kept_mode)
        .unwrap_or(configured.sync_mode);
    if requested_mode(entry).is_none() && mode == SyncMode::FullRefresh && configured.sync_mode != mode {
        log::info!("Stream {id} stays a full refresh. {SWITCH_FROM_FULL_REFRESH}");
    }
    configured.sync_mode = mode;
    configured.primary_key = key.unwrap_or(configured.primary_key);
    let is_incremental = configured.sync_mode == SyncMode::Incremental;
    if requested_mode(entry).is_some() && !stream.supported_sync_modes.contains(&mode) {
        return Err(error_at(format!(
            "{id} cannot be read in that mode. Remove its `mode` and `cursor`."
        )));
    }
    if stream.source_defined_cursor
        && cursor
            .as_ref()
            .is_some_and(|cursor| *cursor != stream.default_cursor_field)
    {
        return Err(error_at(format!(
            "the source picks the cursor of {id} itself. Remove `cursor`."
        )));
    }
    let kept_cursor = history
        .and_then(|history| history.cursor.clone())
        .filter(|_| !stream.source_defined_cursor);
    configured.cursor_field = match (cursor, kept_cursor) {
        (Some(cursor), _) => cursor,
        _ if !is_incremental => Vec::new(),
        (None, Some(kept)) => vec![kept],
        (None, None) => stream.default_cursor_field,
    };
    if entry.mode == Some(SyncMode::Incremental)
        && configured.cursor_field.is_empty()
        && !stream.source_defined_cursor
    {
        let remedy = if stream.can_compare {
            "`cursor`, or `primary_key` to compare its rows"
        } else {
            "`cursor`"
        };
        return Err(error_at(format!(
            "{id} is incremental but has no cursor. Add {remedy}."
        )));
    }
    if !configured.is_compared() {
        configured.stream.withdraw_compare();
    }
    let has_key = !configured.primary_key.is_empty();
    configured.destination_sync_mode = match entry.write {
        None if !is_incremental => WriteMode::Overwrite,
        None if has_key => WriteMode::AppendDedup,
        None | Some(WriteMode::Append) => WriteMode::Append,
        Some(WriteMode::AppendDedup) if has_key => WriteMode::AppendDedup,
        Some(WriteMode::Overwrite) if !is_incremental => WriteMode::Overwrite,
        Some(WriteMode::AppendDedup) => {
            return Err(error_at(format!(
                "`append_dedup` needs a key, and {id} has none. Add `primary_key`."
            )));
        }
        Some(WriteMode::Overwrite) => {
            return Err(error_at(format!(
                "overwriting {id} with only its changes would lose the rest. Use `mode: full_refresh`, or `write: append`."
            )));
        }
        Some(_) => {
            return Err(error_at(
                "`write` must be `append`, `append_dedup` or `overwrite`.".to_owned(),
            ));
        }
    };
    Ok(configured)
}
