//! Turns tables into the streams that `discover` offers under the configured method.

use tidemark_protocol::{Error, Result, Settings, Stream, SyncMode};
use tidemark_table::{Column, StreamOptions, Table};

use crate::cdc::Log;
use crate::read::compare;
use crate::{Connector, SyncMethod};

/// How many of the tables that offer only full refresh get a warning of their own.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Warnings {
    /// For a read, which fails such a stream if it must.
    None,
    /// For `discover`, which the runner calls in every run.
    Few,
    /// For `check`.
    Many,
}

impl Warnings {
    fn limit(self) -> usize {
        match self {
            Self::None => 0,
            Self::Few => 3,
            Self::Many => 20,
        }
    }
}

/// A table that a connector found.
pub struct CatalogTable {
    /// The columns and keys.
    pub table: Table,
    /// Whether a log or a system cursor sees the table's changes. The other methods ignore this.
    pub tracking: ChangeTracking,
    /// Whether a read can resume by pages if the table has no key.
    pub has_pages: bool,
    /// Whether this is a materialized view. No column of one is sure to show every change.
    pub is_materialized: bool,
}

/// Whether the configured method sees a table's changes.
pub enum ChangeTracking {
    /// The method sees every change.
    Tracked,
    /// The method does not apply, as to a view. No warning is needed.
    NotApplicable,
    /// The method cannot see the changes. The reason is logged.
    Refused(Error),
}

impl CatalogTable {
    /// An ordinary table.
    pub fn new(table: Table, tracking: ChangeTracking) -> Self {
        Self {
            table,
            tracking,
            has_pages: false,
            is_materialized: false,
        }
    }

    /// Whether the configured method sees the table's changes.
    pub fn is_tracked(&self) -> bool {
        matches!(self.tracking, ChangeTracking::Tracked)
    }
}

/// The tables and the queries of a source.
pub(crate) struct SourceCatalog {
    pub(crate) tables: Vec<CatalogTable>,
    /// The streams of the queries that the server has refused.
    refused_queries: Vec<Stream>,
}

impl SourceCatalog {
    pub(crate) async fn load(connector: &impl Connector, settings: &Settings) -> Result<Self> {
        let queries = connector.queries();
        let mut tables = connector.catalog().await?;
        tables.retain(|found| queries.iter().all(|query| query.id != found.table.id));
        let mut refused_queries = Vec::new();
        for query in queries {
            match connector.describe_query(query).await {
                Ok(table) => tables.push(CatalogTable::new(table, ChangeTracking::NotApplicable)),
                Err(error) => refused_queries.push(query.refused(&error)),
            }
        }
        let described: Vec<_> = tables.iter().map(|found| &found.table).collect();
        let refused: Vec<_> = refused_queries.iter().map(Stream::id).collect();
        connector
            .private_columns()
            .verify_entries(&described, &refused, settings)?;
        Ok(Self {
            tables,
            refused_queries,
        })
    }

    /// The streams on offer. Logs why some offer only full refresh.
    pub(crate) async fn into_streams<C: Connector>(
        self,
        connector: &C,
        settings: &Settings,
        warnings: Warnings,
    ) -> Result<Vec<Stream>> {
        let mut streams = Vec::new();
        let mut refused = 0;
        for mut found in self.tables {
            let uses_log = matches!(connector.sync_method(), SyncMethod::Log(_));
            if uses_log && found.is_tracked() {
                refuse_left_out_key(&mut found);
            }
            let is_logged = uses_log && found.is_tracked();
            let options = StreamOptions::of(&found.table.id, settings)?;
            let applied = if is_logged && !options.primary_key.is_empty() {
                Err(Error::config(
                    "`primary_key` cannot be set in the config under change data capture, since the log decides \
                     which columns a deletion has. Remove it, and pick the key in the catalog.",
                ))
            } else {
                found.table.apply_entry(&options, connector.private_columns())
            };
            let stream = stream(connector, &mut found, is_logged);
            let Some(stream) = found.table.with_problem(stream, applied) else {
                continue;
            };
            if let ChangeTracking::Refused(reason) = &found.tracking {
                refused += 1;
                if refused <= warnings.limit() {
                    log::warn!("Stream {} offers only full refresh: {reason}", stream.id());
                }
            }
            streams.push(stream);
        }
        match refused.saturating_sub(warnings.limit()) {
            _ if warnings == Warnings::None => {}
            0 => {}
            1 => log::warn!("1 more table offers only full refresh."),
            more => log::warn!("{more} more tables offer only full refresh."),
        }
        streams.extend(self.refused_queries);
        connector.annotate(&mut streams).await?;
        refuse_private_parts(&streams)?;
        Ok(streams)
    }
}

/// Fails if a partition has a private column that its parent's stream, which has the same rows, would send.
fn refuse_private_parts(streams: &[Stream]) -> Result<()> {
    let parts = streams
        .iter()
        .filter(|part| !part.part_of.is_empty() && !part.private_columns.is_empty());
    for part in parts {
        for parent in streams
            .iter()
            .filter(|parent| part.part_of.contains(&parent.id()))
        {
            let is_plain = |name: &&String| {
                parent.column_types.contains_key(*name) && !parent.private_columns.contains_key(*name)
            };
            if let Some(name) = part.private_columns.keys().find(is_plain) {
                return Err(Error::config(format!(
                    "Column `{name}` is private in {}, but not in {}, whose stream has the same rows. Make it private \
                     there too, or list that table under `exclude`.",
                    part.id(),
                    parent.id()
                )));
            }
        }
    }
    Ok(())
}

fn refuse_left_out_key(found: &mut CatalogTable) {
    if found
        .table
        .columns_at(&found.table.primary_key)
        .any(Column::is_left_out)
    {
        found.tracking = ChangeTracking::Refused(Error::config(
            "its key is left out by `columns` or `exclude_columns`, so a change could not name its row. Let the key \
             through, or list it under `hash_columns`.",
        ));
    }
}

fn stream<C: Connector>(connector: &C, found: &mut CatalogTable, is_logged: bool) -> Option<Stream> {
    if is_logged {
        // A deletion may carry only the key.
        for (index, column) in found.table.columns.iter_mut().enumerate() {
            column.is_nullable |= !found.table.primary_key.contains(&index);
        }
    }
    let mut stream = found.table.stream(connector.offers_only_readable())?;
    stream.is_resumable |= found.has_pages;
    if found.is_materialized {
        stream.default_cursor_field.clear();
    }
    match connector.sync_method() {
        SyncMethod::Cursor => {}
        // A user may still pick a column as the cursor, but none is guessed.
        SyncMethod::Compare => {
            stream.default_cursor_field.clear();
            stream.can_compare = compare::FIELDS.require_free_names(&found.table).is_ok();
            stream.offer_compare(&stream.source_defined_primary_key.concat());
        }
        SyncMethod::SystemCursor | SyncMethod::Log(_) => {
            stream.default_cursor_field.clear();
            stream.source_defined_cursor = found.is_tracked();
            stream.supported_sync_modes = vec![SyncMode::FullRefresh];
            if found.is_tracked() {
                stream.supported_sync_modes.push(SyncMode::Incremental);
            }
        }
    }
    if is_logged {
        C::Log::FIELDS.add_to(&mut stream);
    }
    Some(stream)
}
