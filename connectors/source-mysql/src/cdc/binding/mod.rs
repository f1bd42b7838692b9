//! Matches a stream's columns to the layout that its table had when a change was made, and sends the change.
//!
//! Columns are matched by name, so a column that has moved never gets another column's value. Rows that lack
//! the key or a selected value are reported, and never sent as if they were complete.

mod labels;
mod logical_type;

use std::sync::Arc;

use labels::AmbiguousLabel;
use tidemark_protocol::{ByteReader, ChangeType, Error, Malformed, Result};
use tidemark_sql::cdc::{ChangeInfo, ChangeWriter, FollowedTable, LogError};
use tidemark_table::{Encode, RowEncoder};

use crate::cdc::charsets::Charsets;
use crate::cdc::decode::event::{Action, Rows};
use crate::cdc::decode::table_map::{self, LoggedColumn, StorageType};
use crate::cdc::decode::value::{Decoder, LogicalType};
use crate::cdc::layout::DeclaredColumn;
use crate::cdc::{Binlog, Location};
use crate::database::Database;
use crate::table::Table;

pub(super) struct Binding {
    /// The table map that this binding decodes.
    pub(super) layout: Arc<[u8]>,
    storage: Vec<StorageType>,
    /// For each selected column, its index in a logged row, or `None` if the row lacks the column.
    logged_indexes: Vec<Option<usize>>,
    /// The indexes of the key's columns in a logged row.
    key: Vec<usize>,
    /// A decoder for each column in the catalog.
    decoders: Vec<Decoder>,
    encoder: RowEncoder<Decoder>,
    /// The ambiguous labels that have not been looked up yet.
    ambiguous: Vec<AmbiguousLabel>,
    /// The ambiguous labels whose lookup found nothing.
    unresolved: Vec<AmbiguousLabel>,
}

/// Where a change has a label whose exact text is unknown.
pub(super) enum UnresolvedLabel {
    InKey,
    InValue,
}

impl Binding {
    /// `declared` describes the columns if the binlog does not name them. Returns `None` if the logged
    /// columns lack part of the key.
    pub(super) async fn new(
        database: &Database,
        charsets: &mut Charsets,
        table: &FollowedTable<Table>,
        layout: Arc<[u8]>,
        logged: &[LoggedColumn<'_>],
        declared: Option<&[DeclaredColumn]>,
    ) -> Result<Option<Self>> {
        let name = |index: usize| match declared {
            Some(declared) => declared
                .get(index)
                .filter(|column| column.is_known())
                .map(|column| column.name.to_lowercase()),
            None => logged[index]
                .name
                .map(|name| String::from_utf8_lossy(name).to_lowercase()),
        };
        let names: Vec<_> = (0..logged.len()).map(name).collect();
        let find = |name: &str| {
            names
                .iter()
                .position(|logged| *logged == Some(name.to_lowercase()))
        };
        let Some(key) = table.names(&table.key).map(find).collect() else {
            return Ok(None);
        };
        let logged_indexes: Vec<_> = table.names(&table.selected).map(find).collect();
        let unused = Decoder {
            stored: StorageType::Year,
            logical_type: LogicalType::Plain,
        };
        let mut decoders = vec![unused; table.common.columns.len()];
        let mut ambiguous = Vec::new();
        for (&column, &index) in table.selected.iter().zip(&logged_indexes) {
            let Some(index) = index else { continue };
            let logged = &logged[index];
            let declared = declared.map(|declared| &declared[index]);
            let logical_type =
                logical_type::resolve(database, charsets, &table.native, column, logged, declared).await?;
            decoders[column] = Decoder {
                stored: logged.stored,
                logical_type,
            };
            if let Some(declared) = declared {
                ambiguous.extend(AmbiguousLabel::list(declared, column, index));
            }
        }
        let encoder = RowEncoder::new(&table.common, &table.selected, &table.key, |index| {
            decoders[index].clone()
        });
        Ok(Some(Self {
            layout,
            storage: logged.iter().map(|column| column.stored).collect(),
            logged_indexes,
            key,
            decoders,
            encoder,
            ambiguous,
            unresolved: Vec::new(),
        }))
    }

    pub(super) fn has_ambiguous_labels(&self) -> bool {
        !self.ambiguous.is_empty() || !self.unresolved.is_empty()
    }

    /// Looks up the ambiguous labels that these rows use. Returns where the rows have one that was not found.
    pub(super) async fn look_up_labels(
        &mut self,
        database: &Database,
        table: &FollowedTable<Table>,
        rows: &Rows,
    ) -> Result<Option<UnresolvedLabel>, LogError> {
        let Rows {
            action,
            present,
            images,
        } = rows;
        let mut input = ByteReader(images);
        let mut row = Vec::new();
        let mut outcome = None;
        // For each image of a row, whether it shows the row before the change. Only the key of such an image
        // matters.
        let are_old: &[bool] = match action {
            Action::Insert => &[false],
            Action::Delete => &[true],
            Action::Update | Action::PartialUpdate => &[true, false],
        };
        for (present, is_old) in present.iter().zip(are_old).cycle() {
            let left = input.0.len();
            // Damaged rows are reported later, by `send`.
            if table_map::image(&self.storage, present, &mut input, &mut row).is_err()
                || input.0.len() == left
            {
                break;
            }
            let is_needed = |label: &AmbiguousLabel| {
                label.is_in(&row) && (!is_old || self.key.contains(&label.logged_index))
            };
            let needed: Vec<_> = self.ambiguous.extract_if(.., |label| is_needed(label)).collect();
            for label in needed {
                match (
                    label.look_up(database, &table.native).await?,
                    &mut self.decoders[label.column].logical_type,
                ) {
                    (Some(text), LogicalType::Labels(labels, _)) => labels[label.index] = text,
                    _ => self.unresolved.push(label),
                }
                self.encoder = RowEncoder::new(&table.common, &table.selected, &table.key, |index| {
                    self.decoders[index].clone()
                });
            }
            for label in self.unresolved.iter().filter(|label| is_needed(label)) {
                if self.key.contains(&label.logged_index) {
                    return Ok(Some(UnresolvedLabel::InKey));
                }
                outcome = Some(UnresolvedLabel::InValue);
            }
        }
        Ok(outcome)
    }

    /// Sends an event's rows. A row's cursor is that of `first` plus the row's byte offset in the event, so a
    /// replay gives each row the same cursor.
    pub(super) fn send(
        &self,
        table: &FollowedTable<Table>,
        rows: &Rows,
        first: ChangeInfo<Location<'_>>,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<(), LogError> {
        let Rows {
            action,
            present,
            images,
        } = rows;
        let has_key = present
            .iter()
            .all(|present| self.key.iter().all(|index| table_map::has_bit(present, *index)));
        let has_row = self
            .logged_indexes
            .iter()
            .flatten()
            .all(|index| table_map::has_bit(&present[1], *index));
        if !has_key || *action == Action::PartialUpdate || (!has_row && *action != Action::Delete) {
            let cause = "a writer logged partial rows. Have every writer leave binlog_row_image FULL and \
                binlog_row_value_options empty";
            return Ok(changes.report_gap(table, cause)?);
        }
        for (name, index) in table.names(&table.selected).zip(&self.logged_indexes) {
            if index.is_none() && *action != Action::Delete {
                changes.reread_column(table, name, &format!("a change lacks column `{name}`"))?;
            }
        }
        let mut input = ByteReader(images);
        // An insert or a delete has one image. An update has the old row, and then the new row.
        let (mut image, mut new) = (Vec::new(), Vec::new());
        while !input.0.is_empty() {
            let left = input.0.len();
            let cursor = first.cursor + (images.len() - left) as i64;
            let mut send = |values: &[Option<&[u8]>], change: ChangeType, step: i64| {
                let info = ChangeInfo {
                    change,
                    cursor: cursor + step,
                    ..first
                };
                self.push(table, values, &info, changes)
                    .or_else(|error| self.report_invalid_value(table, values, error, changes))
            };
            table_map::image(&self.storage, &present[0], &mut input, &mut image)?;
            match action {
                Action::Insert => send(&image, ChangeType::Created, 0)?,
                Action::Delete => send(&image, ChangeType::Deleted, 0)?,
                Action::Update | Action::PartialUpdate => {
                    table_map::image(&self.storage, &present[1], &mut input, &mut new)?;
                    if self.key.iter().all(|index| image[*index] == new[*index]) {
                        send(&new, ChangeType::Updated, 0)?;
                    } else {
                        // The destination must also drop the row under its old key.
                        send(&image, ChangeType::Deleted, 0)?;
                        send(&new, ChangeType::Created, 1)?;
                    }
                }
            }
            if input.0.len() == left {
                return Err(Malformed.into());
            }
        }
        Ok(())
    }

    /// Handles a row that could not be encoded. Nobody can correct a value in the binlog, so an invalid one
    /// is reported as a gap, which a new snapshot gets past. Any other error is returned.
    #[cold]
    fn report_invalid_value(
        &self,
        table: &FollowedTable<Table>,
        values: &[Option<&[u8]>],
        error: Error,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<()> {
        for (selected, index) in table.selected.iter().zip(&self.logged_indexes) {
            let raw = index.and_then(|index| values[index]);
            if self.decoders[*selected]
                .encode_optional(raw, &mut Vec::new())
                .is_err()
            {
                let name = &table.common.columns[*selected].name;
                let cause = format!(
                    "column `{name}` had a value that is not valid for its type. Correct any such value"
                );
                return changes.report_gap(table, &cause);
            }
        }
        Err(error)
    }

    #[inline]
    fn push(
        &self,
        table: &FollowedTable<Table>,
        values: &[Option<&[u8]>],
        info: &ChangeInfo<Location<'_>>,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<()> {
        changes.push(table, info, |record| {
            let mut logged_indexes = self.logged_indexes.iter();
            self.encoder.encode(
                || {
                    Ok(logged_indexes
                        .next()
                        .ok_or(Malformed)?
                        .and_then(|index| values[index]))
                },
                record,
            )?;
            if info.change != ChangeType::Deleted && self.logged_indexes.contains(&None) {
                for (name, index) in table.names(&table.selected).zip(&self.logged_indexes) {
                    if index.is_none() {
                        record.note_unavailable(name);
                    }
                }
            }
            Ok(())
        })
    }
}
