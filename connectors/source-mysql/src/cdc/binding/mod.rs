//! Ties a stream's columns to the layout that its table had when a change was made, and sends the change.

mod labels;

use std::sync::Arc;

use labels::Unsure;
use tidemark_protocol::{ByteReader, ChangeType, Error, Malformed, Result};
use tidemark_sql::cdc::{ChangeInfo, ChangeWriter, FollowedTable, LogError};
use tidemark_table::{Encode, RowEncoder};

use crate::cdc::charsets::Charsets;
use crate::cdc::decode::event::{Action, Rows};
use crate::cdc::decode::table_map::{self, Logged, Stored};
use crate::cdc::decode::value::{Decoder, Meaning};
use crate::cdc::layout::Declared;
use crate::cdc::{Binlog, Location};
use crate::database::Database;
use crate::encode::Codec;
use crate::table::Table;

pub(super) struct Binding {
    /// The table map that it was made from.
    pub(super) layout: Arc<[u8]>,
    storage: Vec<Stored>,
    /// For each selected column, its place in a logged row.
    places: Vec<Option<usize>>,
    key: Vec<usize>,
    /// One for each column of the table as it is now.
    decoders: Vec<Decoder>,
    encoder: RowEncoder<Decoder>,
    /// The labels that have not been looked up.
    unsure: Vec<Unsure>,
    /// Those that were looked up in vain.
    unfound: Vec<Unsure>,
}

pub(super) enum UnfoundLabel {
    InKey,
    InValue,
}

impl Binding {
    /// The columns are `declared` if the binlog does not name them. There is no binding if they lack the key.
    pub(super) async fn new(
        (database, charsets): (&Database, &mut Charsets),
        table: &FollowedTable<Table>,
        (layout, logged): (Arc<[u8]>, &[Logged<'_>]),
        declared: Option<&[Declared]>,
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
        let places: Vec<_> = table.names(&table.selected).map(find).collect();
        let unused = Decoder {
            stored: Stored::Year,
            meaning: Meaning::Plain,
        };
        let (mut decoders, mut unsure) = (vec![unused; table.common.columns.len()], Vec::new());
        for (selected, index) in table
            .selected
            .iter()
            .zip(&places)
            .filter_map(|(selected, place)| Some((*selected, (*place)?)))
        {
            let column = Column {
                logged: &logged[index],
                declared: declared.map(|declared| &declared[index]),
            };
            let meaning = column
                .meaning((database, charsets), &table.native, selected)
                .await?;
            decoders[selected] = Decoder {
                stored: logged[index].stored,
                meaning,
            };
            unsure.extend(
                column
                    .declared
                    .into_iter()
                    .flat_map(|declared| Unsure::list(declared, selected, index)),
            );
        }
        let encoder = RowEncoder::new(&table.common, &table.selected, &table.key, |place| {
            decoders[place].clone()
        });
        Ok(Some(Self {
            layout,
            storage: logged.iter().map(|column| column.stored).collect(),
            places,
            key,
            decoders,
            encoder,
            unsure,
            unfound: Vec::new(),
        }))
    }

    pub(super) fn has_unsure_labels(&self) -> bool {
        !self.unsure.is_empty() || !self.unfound.is_empty()
    }

    /// Looks up the labels that these rows need, and says where they have one that the table no longer holds.
    pub(super) async fn look_up_labels(
        &mut self,
        database: &Database,
        table: &FollowedTable<Table>,
        Rows {
            action,
            present,
            images,
        }: &Rows,
    ) -> Result<Option<UnfoundLabel>, LogError> {
        let (mut input, mut row, mut outcome) = (ByteReader(images), Vec::new(), None);
        // Whether each of a row's images is an old one, of which only the key matters.
        let are_old: &[bool] = match action {
            Action::Insert => &[false],
            Action::Delete => &[true],
            Action::Update | Action::PartialUpdate => &[true, false],
        };
        for (present, is_old) in present.iter().zip(are_old).cycle() {
            let left = input.0.len();
            // Sending the rows reports any damage.
            if table_map::image(&self.storage, present, &mut input, &mut row).is_err()
                || input.0.len() == left
            {
                break;
            }
            let is_needed =
                |label: &Unsure| label.is_in(&row) && (!is_old || self.key.contains(&label.place));
            for label in self
                .unsure
                .extract_if(.., |label| is_needed(label))
                .collect::<Vec<_>>()
            {
                match (
                    label.look_up(database, &table.native).await?,
                    &mut self.decoders[label.column].meaning,
                ) {
                    (Some(text), Meaning::Labels(labels, _)) => labels[label.index] = text,
                    _ => self.unfound.push(label),
                }
                self.encoder = RowEncoder::new(&table.common, &table.selected, &table.key, |place| {
                    self.decoders[place].clone()
                });
            }
            for label in self.unfound.iter().filter(|label| is_needed(label)) {
                if self.key.contains(&label.place) {
                    return Ok(Some(UnfoundLabel::InKey));
                }
                outcome = Some(UnfoundLabel::InValue);
            }
        }
        Ok(outcome)
    }

    /// Sends an event's rows. Each takes as many cursors as it has bytes, from `first`'s on.
    pub(super) fn send(
        &self,
        table: &FollowedTable<Table>,
        Rows {
            action,
            present,
            images,
        }: &Rows,
        first: ChangeInfo<Location<'_>>,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<(), LogError> {
        let has_key = present
            .iter()
            .all(|present| self.key.iter().all(|place| table_map::has_bit(present, *place)));
        let has_row = self
            .places
            .iter()
            .flatten()
            .all(|place| table_map::has_bit(&present[1], *place));
        if !has_key || *action == Action::PartialUpdate || (!has_row && *action != Action::Delete) {
            let cause = "a writer logged partial rows. Have every writer leave binlog_row_image FULL and binlog_row_value_options empty";
            return Ok(changes.report_gap(table, cause)?);
        }
        for (name, place) in table.names(&table.selected).zip(&self.places) {
            if place.is_none() && *action != Action::Delete {
                changes.reread_column(table, name, &format!("a change lacks column `{name}`"))?;
            }
        }
        let (mut input, mut old, mut new) = (ByteReader(images), Vec::new(), Vec::new());
        while !input.0.is_empty() {
            let (left, cursor) = (
                input.0.len(),
                first.cursor + (images.len() - input.0.len()) as i64,
            );
            let mut send = |values: &[Option<&[u8]>], change: ChangeType, step: i64| {
                let info = ChangeInfo {
                    change,
                    cursor: cursor + step,
                    ..first
                };
                self.push(table, values, &info, changes)
                    .or_else(|error| self.skip(table, values, error, changes))
            };
            table_map::image(&self.storage, &present[0], &mut input, &mut old)?;
            match action {
                Action::Insert => send(&old, ChangeType::Created, 0)?,
                Action::Delete => send(&old, ChangeType::Deleted, 0)?,
                _ => {
                    table_map::image(&self.storage, &present[1], &mut input, &mut new)?;
                    if self.key.iter().all(|place| old[*place] == new[*place]) {
                        send(&new, ChangeType::Updated, 0)?;
                    } else {
                        send(&old, ChangeType::Deleted, 0)?;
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

    /// A value in the binlog cannot be corrected, so one that is not valid counts as a gap, which a snapshot can pass.
    #[cold]
    fn skip(
        &self,
        table: &FollowedTable<Table>,
        values: &[Option<&[u8]>],
        error: Error,
        changes: &mut ChangeWriter<'_, Binlog>,
    ) -> Result<()> {
        for (selected, place) in table.selected.iter().zip(&self.places) {
            let raw = place.and_then(|place| values[place]);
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
            let mut places = self.places.iter();
            self.encoder.encode(
                || Ok(places.next().ok_or(Malformed)?.and_then(|place| values[place])),
                record,
            )?;
            if info.change != ChangeType::Deleted && self.places.contains(&None) {
                let lacking = table
                    .names(&table.selected)
                    .zip(&self.places)
                    .filter(|(_, place)| place.is_none());
                lacking.for_each(|(name, _)| record.note_unavailable(name));
            }
            Ok(())
        })
    }
}

/// What is known of a column at the time of a change.
struct Column<'a> {
    logged: &'a Logged<'a>,
    declared: Option<&'a Declared>,
}

impl Column<'_> {
    /// `place` is the column's in the table as it is now.
    async fn meaning(
        &self,
        (database, charsets): (&Database, &mut Charsets),
        table: &Table,
        place: usize,
    ) -> Result<Meaning> {
        let charset = match (self.declared, self.logged.collation) {
            (Some(declared), _) if declared.own_charset().is_some() => declared.charset.clone(),
            (_, Some(id)) => Some(charsets.of_collation(database, id).await?),
            (_, None) => None,
        };
        let charset = match charset.filter(|name| name != "binary") {
            Some(name) => Some(charsets.load(database, &name).await?),
            None => None,
        };
        Ok(
            match (self.logged.stored, charset, table.declared[place].kind()) {
                (Stored::Integer { bytes: 1 }, ..) if table.codecs[place] == Codec::NonZero => {
                    Meaning::Boolean
                }
                (Stored::Integer { .. }, ..)
                    if self
                        .declared
                        .map_or(self.logged.is_unsigned, Declared::is_unsigned) =>
                {
                    Meaning::Unsigned
                }
                (Stored::Enum { .. } | Stored::Set { .. }, charset, _) => {
                    let text = |label: &&[u8]| match &charset {
                        Some(charset) => charset.decode(label).into_owned(),
                        None => label.to_vec(),
                    };
                    let labels = match self.declared {
                        Some(declared) => declared.labels(),
                        None => self.logged.labels.iter().map(text).collect(),
                    };
                    Meaning::Labels(
                        labels,
                        if charset.is_some() {
                            Codec::Text
                        } else {
                            Codec::Base64
                        },
                    )
                }
                (Stored::Double, ..) => match table.declared[place].sizes()[..] {
                    [_, decimals] => Meaning::Rounded(decimals as usize),
                    _ => Meaning::Plain,
                },
                (_, Some(charset), _) => Meaning::Text(charset),
                (Stored::Padded { length: 16 }, None, "uuid") => Meaning::Uuid,
                (Stored::Padded { length: 4 | 16 }, None, "inet4" | "inet6") => Meaning::Address,
                _ => Meaning::Plain,
            },
        )
    }
}
