//! A table as any SQL source describes it, and the stream that it makes.

use serde::{Deserialize, Serialize};
use tidemark_protocol::{ConfiguredStream, Error, FieldType, Result, Stream, StreamId, SyncMode, WriteMode};

/// Names that mean "when the row last changed", without case or underscores, best first.
const CHANGE_TIME_NAMES: [&str; 8] = [
    "updatedat",
    "modifiedat",
    "lastupdatedat",
    "lastmodifiedat",
    "lastupdated",
    "lastmodified",
    "lastupdate",
    "updatetime",
];

/// The types that can be a cursor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CursorKind {
    /// A day.
    Date,
    /// A date and time without a zone.
    LocalTime,
    /// A date and time with one.
    Instant,
    /// A whole number.
    Integer,
    /// An exact decimal.
    Decimal,
    /// Text, ordered by its bytes.
    Text,
}

impl CursorKind {
    /// Whether dates apply to it.
    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::LocalTime | Self::Instant)
    }
}

/// A column.
#[derive(Clone, Debug)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// The server's type and collation, in any spelling: all that decides how its values are ordered.
    pub ordering: String,
    /// The type of its values in records.
    pub field: FieldType,
    /// What kind of cursor it makes, if any.
    pub cursor: Option<CursorKind>,
    /// Whether it can hold NULL.
    pub is_nullable: bool,
    /// Whether it can hold other values that are sent as null.
    pub may_be_nulled: bool,
    /// Whether its numbers may exceed a signed 64-bit integer.
    pub is_wide: bool,
    /// Whether the role may select it.
    pub is_readable: bool,
}

/// A table or a view. Keys are places in `columns`.
#[derive(Clone, Debug)]
pub struct Table {
    /// Its name and schema.
    pub id: StreamId,
    /// Whether it has no rows or indexes of its own, as a view.
    pub is_derived: bool,
    /// All its columns, in order.
    pub columns: Vec<Column>,
    /// Its primary key, if the role may read it.
    pub primary_key: Vec<usize>,
    /// Indexed columns that are never NULL, by which it can be cut into ranges. Empty if there are none.
    pub paging_key: Vec<usize>,
    /// Whether the paging key depends on how the rows are stored. Saved fingerprints must then not depend on it.
    pub has_unstable_paging_key: bool,
}

impl Table {
    /// The stream of its readable columns, or of all, unless that leaves none.
    pub fn stream(&self, only_readable: bool) -> Option<Stream> {
        let offered = || {
            self.columns
                .iter()
                .enumerate()
                .filter(|(_, column)| column.is_readable || !only_readable)
        };
        offered().next()?;
        let fields = offered().map(|(place, column)| {
            let nullable = column.is_nullable || (column.may_be_nulled && !self.primary_key.contains(&place));
            (column.name.clone(), column.field.schema(nullable))
        });
        let mut stream = Stream::new(self.id.clone(), fields);
        stream.source_defined_primary_key = self
            .primary_key
            .iter()
            .map(|place| vec![self.columns[*place].name.clone()])
            .collect();
        stream.column_types = offered()
            .filter(|(_, column)| column.is_wide)
            .map(|(_, column)| {
                (
                    column.name.clone(),
                    tidemark_protocol::ColumnType {
                        size: Some(tidemark_protocol::ColumnSize::Decimal {
                            precision: None,
                            scale: None,
                        }),
                        ..column.field.clone().into()
                    },
                )
            })
            .collect();
        stream.is_resumable = !self.paging_key.is_empty();
        if offered().any(|(_, column)| column.cursor.is_some()) {
            let times = offered().filter(|(_, column)| column.cursor.is_some_and(CursorKind::is_time));
            let ranked = times.filter_map(|(_, column)| {
                let plain = column.name.replace('_', "").to_lowercase();
                Some((
                    CHANGE_TIME_NAMES.iter().position(|name| *name == plain)?,
                    column.name.clone(),
                ))
            });
            stream.supported_sync_modes.push(SyncMode::Incremental);
            // A view's stamp may come from only one of the tables that it joins.
            if !self.is_derived {
                stream
                    .default_cursor_field
                    .extend(ranked.min().map(|(_, name)| name));
            }
        }
        Some(stream)
    }

    /// The places of the columns to read. Those that have changed since the catalog was made draw a warning.
    pub fn select(&self, configured: &ConfiguredStream) -> Result<Vec<usize>> {
        let key = match configured.primary_key.as_slice() {
            [] if configured.destination_sync_mode == WriteMode::AppendDedup => {
                &configured.stream.source_defined_primary_key
            }
            key => key,
        };
        for name in key.iter().filter_map(|path| path.first()) {
            self.require(name, "key")?;
        }
        for (name, schema) in configured.selection().into_iter().flatten() {
            let change = match self.column(name) {
                None if crate::cdc::is_mark(name) => continue,
                None => "no longer exists, and is left out",
                // Its values could change unseen, and each row that is sent would lose its own.
                Some(column) if !column.is_readable => {
                    return Err(Error::config(format!(
                        "permission denied for column `{name}`. Grant the role SELECT on it, or refresh the catalog \
                         or deselect the column."
                    )));
                }
                Some(column) if !column.field.matches(schema) => {
                    "has changed its type, and is sent as it is now"
                }
                Some(_) => continue,
            };
            log::warn!(
                "Stream {}: column `{name}` {change}. Refresh the catalog.",
                self.id
            );
        }
        let places = self.selected(configured);
        if places.is_empty() {
            return Err(Error::config(
                "none of its selected columns can be read. Refresh the catalog.",
            ));
        }
        Ok(places)
    }

    /// The same places, with no check of the catalog.
    pub fn selected(&self, configured: &ConfiguredStream) -> Vec<usize> {
        let selection = configured.selection();
        let is_selected = |column: &Column| {
            column.is_readable && selection.is_none_or(|fields| fields.contains_key(&column.name))
        };
        (0..self.columns.len())
            .filter(|place| is_selected(&self.columns[*place]))
            .collect()
    }

    /// A column that the catalog selects and the table lacks.
    pub fn missing_column<'a>(&self, configured: &'a ConfiguredStream) -> Option<&'a String> {
        configured
            .selection()?
            .keys()
            .find(|name| self.column(name).is_none() && !crate::cdc::is_mark(name))
    }

    /// A column that a read cannot do without, such as the cursor.
    pub(crate) fn require(&self, name: &str, purpose: &str) -> Result<&Column> {
        match self.column(name) {
            Some(column) if column.is_readable => Ok(column),
            Some(_) => Err(Error::config(format!(
                "permission denied for its {purpose} column `{name}`. Grant the role SELECT on it, or pick another {purpose}."
            ))),
            None => Err(Error::config(format!(
                "its {purpose} column `{name}` does not exist. Refresh the catalog and pick another {purpose}."
            ))),
        }
    }

    fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }
}
