//! Checks a configured stream against its table: the selected columns, the key, the cursor and the window.

use tidemark_protocol::{
    ConfiguredStream, Error, Result, SyncMode, Window, WriteMode, change_fields, did_you_mean,
};

use crate::{Column, CursorKind, PrivateColumns, StreamOptions, Table};

impl Table {
    /// Whether the destination merges rows by a primary key that the table no longer has. Different rows
    /// could then replace each other.
    pub fn has_lost_key(&self, configured: &ConfiguredStream) -> bool {
        let key = catalog_key(configured);
        let was_primary_key = !key.is_empty() && key == names(&configured.stream.source_defined_primary_key);
        was_primary_key && merges_by_key(configured) && !self.is_derived && !self.is_unique(&key)
    }

    /// The [`catalog_key`], or an error if the table [has lost it](Self::has_lost_key).
    pub fn destination_key(&self, configured: &ConfiguredStream) -> Result<Vec<String>> {
        let key = catalog_key(configured);
        if self.has_lost_key(configured) {
            return Err(lost_key_error(&key));
        }
        Ok(key)
    }

    /// The indexes of the columns by which a stream's records replace each other. Empty if they are only
    /// appended.
    pub fn merge_key(&self, configured: &ConfiguredStream) -> Vec<usize> {
        if !merges_by_key(configured) {
            return Vec::new();
        }
        if configured.primary_key.is_empty() {
            return self.primary_key.clone();
        }
        let index = |name: &String| self.columns.iter().position(|column| column.name == *name);
        catalog_key(configured).iter().filter_map(index).collect()
    }

    /// Checks the table's entry under `streams`, and gives the table the `primary_key` that the entry names.
    pub fn apply_entry(&mut self, options: &StreamOptions, private: &PrivateColumns) -> Result<()> {
        private.verify(self)?;
        if !options.primary_key.is_empty() {
            self.primary_key = self.key_indexes(&options.primary_key)?;
        }
        Ok(())
    }

    /// The indexes of the columns that a config names as `primary_key`.
    fn key_indexes(&self, names: &[String]) -> Result<Vec<usize>> {
        let mut indexes = Vec::new();
        for name in names {
            let is_named = |column: &Column| column.name == *name && column.is_readable;
            let Some(index) = self.columns.iter().position(is_named) else {
                let readable = self.columns.iter().filter(|column| column.is_readable);
                let hint = did_you_mean(name, readable.map(|column| column.name.as_str()));
                return Err(Error::config(format!(
                    "`primary_key` names `{name}`, which is not a column that the login may read.{hint}"
                )));
            };
            self.require(name, "key")?;
            if !indexes.contains(&index) {
                indexes.push(index);
            }
        }
        Ok(indexes)
    }

    /// The column that the catalog names as an incremental stream's cursor.
    pub fn cursor_column(&self, configured: &ConfiguredStream) -> Result<&Column> {
        let [name] = configured.cursor() else {
            return Err(Error::config(
                "it is incremental but has no cursor. Set `cursor_field` to one column in the catalog.",
            ));
        };
        self.cursor_named(name)
    }

    /// The column with this name, for use as a cursor.
    pub fn cursor_named(&self, name: &str) -> Result<&Column> {
        self.require_plain(name, "cursor")
    }

    /// The column whose value is used where the cursor is NULL, if one is set. It must be of the same `kind`.
    pub fn fallback_column(&self, options: &StreamOptions, kind: CursorKind) -> Result<Option<&Column>> {
        let Some(name) = &options.cursor_fallback else {
            return Ok(None);
        };
        let column = self.require_plain(name, "`cursor_fallback`")?;
        if column.cursor != Some(kind) {
            return Err(Error::config(format!(
                "`cursor_fallback` names column `{name}`, whose type is not the cursor's. Pick one of the \
                 same type."
            )));
        }
        Ok(Some(column))
    }

    /// The column that the window of a stream with no cursor applies to, and its kind, if there is a window.
    pub fn window_column(
        &self,
        options: &StreamOptions,
        window: &Window,
    ) -> Result<Option<(&Column, CursorKind)>> {
        let Some(name) = options.window_column.as_ref().filter(|_| !window.is_unbounded()) else {
            window.require_unbounded(
                "the stream has no cursor column. Name a date column as the stream's `window_column`",
            )?;
            return Ok(None);
        };
        let column = self.require_plain(name, "`window_column`")?;
        let kind = column.cursor.filter(|kind| kind.is_time()).ok_or_else(|| {
            Error::config(format!(
                "`window_column` names `{name}`, which holds no dates. Pick a date or timestamp column."
            ))
        })?;
        Ok(Some((column, kind)))
    }

    /// The indexes of the columns to read. Warns of each selected column that has changed since the catalog
    /// was made.
    pub fn select(&self, configured: &ConfiguredStream) -> Result<Vec<usize>> {
        if !configured.primary_key.is_empty() || configured.destination_sync_mode == WriteMode::AppendDedup {
            for name in catalog_key(configured) {
                self.require(&name, "key")?;
            }
        }
        for (name, schema) in configured.selection().into_iter().flatten() {
            let change = match self.column(name) {
                None if change_fields::contains(name) => continue,
                None => "no longer exists, and is left out",
                Some(column) if column.is_left_out() => continue,
                // Each row that is sent without the column would erase its value in the destination.
                Some(column) if !column.is_readable => {
                    return Err(Error::config(format!(
                        "permission denied for column `{name}`. Grant the role SELECT on it, or refresh the \
                         catalog or deselect the column."
                    )));
                }
                Some(column) if !column.sent_type().field.matches(schema) => {
                    "has changed its type, and is sent as it is now"
                }
                Some(_) => continue,
            };
            log::warn!(
                "Stream {}: column `{name}` {change}. Refresh the catalog.",
                self.id
            );
        }
        let indexes = self.selected(configured);
        if indexes.is_empty() {
            return Err(Error::config(
                "none of its selected columns can be read. Refresh the catalog.",
            ));
        }
        Ok(indexes)
    }

    /// The indexes that [`select`](Self::select) gives, with no check of the catalog.
    pub fn selected(&self, configured: &ConfiguredStream) -> Vec<usize> {
        let is_selected =
            |column: &Column| column.is_readable && !column.is_left_out() && configured.selects(&column.name);
        (0..self.columns.len())
            .filter(|index| is_selected(&self.columns[*index]))
            .collect()
    }

    /// A column that the catalog selects and the table lacks.
    pub fn missing_column<'a>(&self, configured: &'a ConfiguredStream) -> Option<&'a String> {
        configured
            .selection()?
            .keys()
            .find(|name| self.column(name).is_none() && !change_fields::contains(name))
    }

    /// Like [`require`](Self::require), for a column whose values a state holds or a log shows.
    fn require_plain(&self, name: &str, purpose: &str) -> Result<&Column> {
        let column = self.require(name, purpose)?;
        if column.hash_key().is_some() {
            return Err(Error::config(format!(
                "its {purpose} column `{name}` is under `hash_columns`, and its values could not stay private. Pick \
                 another {purpose}."
            )));
        }
        Ok(column)
    }

    /// Finds a column that the read needs, such as the cursor. `purpose` names its role in the error.
    pub fn require(&self, name: &str, purpose: &str) -> Result<&Column> {
        match self.column(name) {
            Some(column) if column.is_left_out() => Err(Error::config(format!(
                "its {purpose} column `{name}` is left out by `columns` or `exclude_columns`. Let the column through, \
                 or pick another {purpose}. A key may be listed under `hash_columns`."
            ))),
            Some(column) if column.is_readable => Ok(column),
            Some(_) => Err(Error::config(format!(
                "permission denied for its {purpose} column `{name}`. Grant the role SELECT on it, or pick \
                 another {purpose}."
            ))),
            None => Err(Error::config(format!(
                "its {purpose} column `{name}` does not exist. Refresh the catalog and pick another \
                 {purpose}."
            ))),
        }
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

/// The columns that identify a row in the destination: the key that the user picked, or else the discovered
/// one.
pub fn catalog_key(configured: &ConfiguredStream) -> Vec<String> {
    match configured.primary_key.as_slice() {
        [] => names(&configured.stream.source_defined_primary_key),
        chosen => names(chosen),
    }
}

/// The error for a key that the destination merges rows by, and that is no longer unique.
pub fn lost_key_error(key: &[String]) -> Error {
    Error::config(format!(
        "the catalog's key ({}) is no longer the table's primary key, so different rows could merge. Refresh \
         the catalog, and clear the stream's state and its table in the destination.",
        key.join(", ")
    ))
}

/// Whether a record may replace an earlier one with the same key. That holds for every incremental stream,
/// whose readers keep the newest version of a row. A full refresh merges only if its write mode says so, or
/// if a Singer target upserts it.
fn merges_by_key(configured: &ConfiguredStream) -> bool {
    configured.sync_mode == SyncMode::Incremental
        || configured.always_merges
        || !matches!(
            configured.destination_sync_mode,
            WriteMode::Append | WriteMode::Overwrite
        )
}

fn names(paths: &[Vec<String>]) -> Vec<String> {
    paths.iter().filter_map(|path| path.first().cloned()).collect()
}

#[cfg(test)]
mod tests {
    use tidemark_protocol::{FieldType, StreamId};

    use super::*;

    fn keyed_table() -> Table {
        let column = |name: &str| Column {
            name: name.to_owned(),
            ordering: String::new(),
            column_type: FieldType::Integer.into(),
            cursor: Some(CursorKind::Integer),
            is_nullable: false,
            may_be_nulled: false,
            is_readable: true,
            privacy: crate::Privacy::Plain,
        };
        Table {
            id: StreamId {
                name: "orders".to_owned(),
                namespace: None,
            },
            is_derived: false,
            columns: vec![column("id"), column("code")],
            primary_key: vec![0],
            paging_key: vec![0],
            has_unstable_paging_key: false,
        }
    }

    #[test]
    fn only_a_stream_that_merges_has_a_merge_key_and_fails_when_the_key_is_dropped() {
        let table = keyed_table();
        let without_key = Table {
            primary_key: Vec::new(),
            ..keyed_table()
        };
        for (sync_mode, write_mode, is_singer, merges) in [
            (SyncMode::FullRefresh, WriteMode::Append, false, false),
            (SyncMode::FullRefresh, WriteMode::Overwrite, false, false),
            (SyncMode::FullRefresh, WriteMode::AppendDedup, false, true),
            (SyncMode::FullRefresh, WriteMode::Update, false, true),
            (SyncMode::FullRefresh, WriteMode::SoftDelete, false, true),
            (SyncMode::FullRefresh, WriteMode::Append, true, true),
            (SyncMode::FullRefresh, WriteMode::Overwrite, true, true),
            (SyncMode::Incremental, WriteMode::Append, false, true),
        ] {
            let mut configured = table.stream(true).unwrap().configure();
            configured.sync_mode = sync_mode;
            configured.destination_sync_mode = write_mode;
            configured.always_merges = is_singer;
            let case = format!("{sync_mode:?}, {write_mode:?}, Singer: {is_singer}");
            let expected: &[usize] = if merges { &[0] } else { &[] };
            for catalog_key in [Vec::new(), vec![vec!["id".to_owned()]]] {
                configured.primary_key = catalog_key;
                assert_eq!(table.merge_key(&configured), expected, "{case}");
                assert_eq!(table.destination_key(&configured).unwrap(), ["id"], "{case}");
                assert_eq!(
                    without_key.destination_key(&configured).is_err(),
                    merges,
                    "{case}"
                );
            }
        }
    }

    #[test]
    fn a_key_that_the_user_picked_replaces_the_primary_key_and_needs_no_constraint() {
        let table = keyed_table();
        let mut configured = table.stream(true).unwrap().configure();
        configured.destination_sync_mode = WriteMode::AppendDedup;
        configured.primary_key = vec![vec!["code".to_owned()]];
        assert_eq!(table.merge_key(&configured), [1]);
        assert_eq!(table.destination_key(&configured).unwrap(), ["code"]);
    }
}
