//! Checks the columns that a stream's key, cursor and window rest on, however its table is then read.

use tidemark_protocol::{ConfiguredStream, Error, Result, SyncMode, Window, WriteMode};

use crate::{Column, CursorKind, StreamOptions, Table};

impl Table {
    /// The names of the columns that the destination knows a row by. There may be none.
    ///
    /// It fails if the catalog names a primary key that the table no longer has, as different rows could then merge.
    pub fn destination_key(&self, configured: &ConfiguredStream) -> Result<Vec<String>> {
        let key = catalog_key(configured);
        let was_primary_key = !key.is_empty() && key == names(&configured.stream.source_defined_primary_key);
        let is_folded = configured.sync_mode == SyncMode::Incremental
            || configured.destination_sync_mode == WriteMode::AppendDedup
            || configured.always_merges;
        if was_primary_key && is_folded && !self.is_derived && !self.is_unique(&key) {
            return Err(lost_key(&key));
        }
        Ok(key)
    }

    /// Whether the primary key keeps any two rows from having the same values in these columns.
    pub fn is_unique(&self, names: &[String]) -> bool {
        let is_named = |place: &usize| names.contains(&self.columns[*place].name);
        !self.primary_key.is_empty() && self.primary_key.iter().all(is_named)
    }

    /// The column that the catalog names as an incremental stream's cursor.
    pub fn cursor_column(&self, configured: &ConfiguredStream) -> Result<&Column> {
        let [name] = configured.cursor() else {
            return Err(Error::config(
                "it is incremental but has no cursor. Set `cursor_field` to one column in the catalog.",
            ));
        };
        self.require(name, "cursor")
    }

    /// The column that stands in where a cursor of this kind is NULL, if one is set.
    pub fn fallback_column(&self, options: &StreamOptions, kind: CursorKind) -> Result<Option<&Column>> {
        let Some(name) = &options.cursor_fallback else {
            return Ok(None);
        };
        let column = self.require(name, "`cursor_fallback`")?;
        if column.cursor != Some(kind) {
            return Err(Error::config(format!(
                "`cursor_fallback` names column `{name}`, whose type is not the cursor's. Pick one of the same type."
            )));
        }
        Ok(Some(column))
    }

    /// The column that a full refresh's window applies to, and its kind, if there is a window.
    pub fn window_column(
        &self,
        options: &StreamOptions,
        window: &Window,
    ) -> Result<Option<(&Column, CursorKind)>> {
        let Some(name) = options.window_column.as_ref().filter(|_| !window.is_unbounded()) else {
            window.require_unbounded(
                "a full refresh has no cursor. Name a date column as the stream's `window_column`",
            )?;
            return Ok(None);
        };
        let column = self.require(name, "`window_column`")?;
        let kind = column.cursor.filter(|kind| kind.is_time()).ok_or_else(|| {
            Error::config(format!(
                "`window_column` names `{name}`, which holds no dates. Pick a date or timestamp column."
            ))
        })?;
        Ok(Some((column, kind)))
    }
}

impl Column {
    /// Fails if there is a window and this cursor has no dates for it to apply to.
    pub fn require_dates_for(&self, window: &Window) -> Result<()> {
        if self.cursor.is_some_and(CursorKind::is_time) {
            return Ok(());
        }
        window.require_unbounded(&format!(
            "the cursor `{}` is not a date. Pick a date or timestamp as the cursor",
            self.name
        ))
    }
}

/// The key that the user picked, or else the one that was discovered.
pub(crate) fn catalog_key(configured: &ConfiguredStream) -> Vec<String> {
    match configured.primary_key.as_slice() {
        [] => names(&configured.stream.source_defined_primary_key),
        chosen => names(chosen),
    }
}

pub(crate) fn lost_key(key: &[String]) -> Error {
    Error::config(format!(
        "the catalog's key ({}) is no longer the table's primary key, so different rows could merge. Refresh the \
         catalog, and clear the stream's state and its table in the destination.",
        key.join(", ")
    ))
}

fn names(paths: &[Vec<String>]) -> Vec<String> {
    paths.iter().filter_map(|path| path.first().cloned()).collect()
}
