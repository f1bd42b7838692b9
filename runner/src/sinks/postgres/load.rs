//! Loads a batch of rows, in one transaction.
//!
//! Rows go through a temporary table, from which the last record of each key is merged. The server decides which
//! keys are equal. A first sync copies straight into the table instead, until a key turns out to be there.

use tidemark_postgres::quote;
use tidemark_protocol::{Error, Result};

use super::client::Client;
use super::copy_format::{HEADER, TRAILER, write_field};
use super::failure;
use super::table::{Table, column_list};
use crate::sinks::tables::{Batch, Change};
use crate::table::{Mode, Value};

/// The server reads one piece of a COPY while the next is encoded.
const PIECE_BYTES: usize = 128 << 10;

const BATCH: &str = "pg_temp.tidemark_batch";

/// The temporary table has no statistics, so the planner might scan the whole target to join the two.
const USE_THE_KEY: &str =
    "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL work_mem = '16MB';";

impl Table {
    pub(super) fn load(&mut self, client: &mut Client, batch: &Batch) -> Result<()> {
        let changes: Vec<_> = batch.changes().collect();
        if self.layout.period.is_some() {
            let sql = format!(
                "COPY {} FROM STDIN (FORMAT binary); COMMIT",
                self.name.staging().quoted()
            );
            self.copy(client, &sql, &changes, Fields::Staged)
                .map_err(|error| self.find_culprit(client, &changes, error))?;
            self.staged_rows += changes.len() as i64;
            return Ok(());
        }
        self.update_columns(client)?;
        let needs_merge = self.layout.mode.merges_by_key()
            && (!self.gets_new_keys || changes.iter().any(|change| change.is_deletion));
        if !needs_merge && self.columns.iter().all(|column| column.copied_as.is_none()) {
            let (target, columns) = (self.target().quoted(), column_list(&self.columns));
            let sql = format!(
                "{} COPY {target} ({columns}) FROM STDIN (FORMAT binary); COMMIT",
                self.lock()
            );
            match self.copy(client, &sql, &changes, Fields::Columns) {
                Err(error) if failure::is_duplicate_key(&error) => self.gets_new_keys = false,
                Err(error) => return Err(self.find_culprit(client, &changes, error)),
                Ok(()) => return Ok(()),
            }
        }
        let sql = format!("{} {} {} COMMIT", self.lock(), self.stage(), self.merge(BATCH));
        self.copy(client, &sql, &changes, Fields::Staged)
            .map_err(|error| self.find_culprit(client, &changes, error))
    }

    fn copy(&self, client: &mut Client, sql: &str, changes: &[Change<'_>], fields: Fields) -> Result<()> {
        let mut rows = changes.iter().zip(self.staged_rows..);
        let mut piece = Some(HEADER.to_vec());
        client.copy_in(sql, &mut || {
            let mut out = piece.take()?;
            out.reserve(PIECE_BYTES + PIECE_BYTES / 8);
            for (change, place) in rows.by_ref() {
                self.write_row(change, place, fields, &mut out);
                if out.len() >= PIECE_BYTES {
                    piece = Some(Vec::new());
                    return Some(out);
                }
            }
            out.extend_from_slice(TRAILER);
            Some(out)
        })
    }

    #[inline]
    fn write_row(&self, change: &Change<'_>, place: i64, fields: Fields, out: &mut Vec<u8>) {
        let count = self.columns.len() + if fields == Fields::Columns { 0 } else { 2 };
        out.extend_from_slice(&(count as u16).to_be_bytes());
        for (index, value) in change.row.enumerate() {
            let is_left_out = matches!(fields, Fields::StagedColumn(only) if only != index);
            let value = if is_left_out { Value::Null } else { value };
            write_field(
                value,
                &self.layout.columns[index].data_type,
                &self.columns[index],
                out,
            );
        }
        if fields != Fields::Columns {
            out.extend_from_slice(&8_i32.to_be_bytes());
            out.extend_from_slice(&place.to_be_bytes());
            out.extend_from_slice(&[0, 0, 0, 1, u8::from(change.is_deletion)]);
        }
    }

    /// Fills the temporary table.
    fn stage(&self) -> String {
        format!(
            "{} CREATE TEMPORARY TABLE tidemark_batch ({}) ON COMMIT DROP; COPY {BATCH} FROM STDIN (FORMAT binary);",
            self.add_type_schemas(),
            self.staged_columns()
        )
    }

    /// Puts the schemas of the columns' types on the search path, where their operators are looked for.
    pub(super) fn add_type_schemas(&self) -> String {
        let mut sql = String::new();
        for schema in self
            .columns
            .iter()
            .filter_map(|column| column.type_schema.as_ref())
        {
            let path = format!(
                "concat_ws(',', nullif(current_setting('search_path'), ''), {})",
                quote::text(&quote::name(schema))
            );
            sql += &format!("SELECT WHERE set_config('search_path', {path}, true) IS NULL;");
        }
        sql
    }

    /// The columns of a table of staged rows. They are named by their number, so that none clashes with the last two.
    pub(super) fn staged_columns(&self) -> String {
        let mut columns = String::new();
        for (index, column) in self.columns.iter().enumerate() {
            columns += &format!(
                "c{index} {}, ",
                column.copied_as.as_ref().unwrap_or(&column.sql_type)
            );
        }
        columns + "place bigint, is_deletion boolean"
    }

    /// A staged column's value, in the type of the table's column.
    pub(super) fn staged_value(&self, index: usize) -> String {
        let column = &self.columns[index];
        match (&column.copied_as, column.sql_type.as_str()) {
            (None, _) => format!("c{index}"),
            // Text would be read by the rules of the server's locale.
            (_, "money[]") => format!("c{index}::numeric[]::money[]"),
            (_, sql_type) => format!("c{index}::{sql_type}"),
        }
    }

    fn staged_values(&self, indexes: impl IntoIterator<Item = usize>) -> String {
        let values: Vec<_> = indexes
            .into_iter()
            .map(|index| self.staged_value(index))
            .collect();
        values.join(", ")
    }

    /// The statements that apply a table of staged rows to the target.
    pub(super) fn merge(&self, staged: &str) -> String {
        let layout = &self.layout;
        let (target, columns) = (self.target().quoted(), column_list(&self.columns));
        let values = self.staged_values(0..self.columns.len());
        if !layout.mode.merges_by_key() {
            return format!("INSERT INTO {target} ({columns}) SELECT {values} FROM {staged};");
        }
        let (key, staged_key) = (
            column_list(self.key()),
            self.staged_values(layout.key.iter().copied()),
        );
        let latest = |selected: &str, condition: &str| {
            format!(
                "SELECT DISTINCT ON ({staged_key}) {selected} FROM {staged} WHERE {condition}
                 ORDER BY {staged_key}, place DESC"
            )
        };
        let name_of = |index: usize| quote::name(&self.columns[index].name);
        let mut assignments: Vec<_> = (0..self.columns.len())
            .map(|index| format!("{0} = excluded.{0}", name_of(index)))
            .collect();
        assignments.extend(
            self.retired
                .iter()
                .map(|name| format!("{} = NULL", quote::name(name))),
        );
        // This operator compares stored bytes, and so needs no equality from the columns' types.
        let mut is_needed = "stored.* *<> excluded.*".to_owned();
        if self.claim.is_restated
            && let Some(cursor) = layout.cursor.map(name_of)
        {
            is_needed += &format!(" AND (stored.{cursor} IS NULL OR stored.{cursor} <= excluded.{cursor})");
        }
        let upsert = format!(
            "INSERT INTO {target} AS stored ({columns}) {} ON CONFLICT ({key}) DO UPDATE SET {} WHERE {is_needed};",
            latest(&values, "NOT is_deletion"),
            assignments.join(", ")
        );
        let mut selected = "is_deletion".to_owned();
        let mut is_deleted = "latest.is_deletion".to_owned();
        for index in &layout.key {
            selected += &format!(", {} AS key{index}", self.staged_value(*index));
            is_deleted += &format!(" AND stored.{} = latest.key{index}", name_of(*index));
        }
        let deletion = match layout
            .deleted_at
            .filter(|_| layout.mode == Mode::CurrentWithDeleted)
        {
            Some(index) => format!(
                "UPDATE {target} AS stored SET {0} = latest.deleted_at FROM ({1}) AS latest
                 WHERE {is_deleted} AND stored.{0} IS NULL;",
                name_of(index),
                latest(
                    &format!("{selected}, {} AS deleted_at", self.staged_value(index)),
                    "true"
                )
            ),
            None => format!(
                "DELETE FROM {target} AS stored USING ({}) AS latest WHERE {is_deleted};",
                latest(&selected, "true")
            ),
        };
        format!("{USE_THE_KEY} {upsert} {deletion}")
    }

    /// Names the row and the column that the server refused. It names neither in a form that can be relied on, so
    /// halves of the batch are tried, and then single columns, in transactions that are rolled back.
    fn find_culprit(&self, client: &mut Client, mut changes: &[Change<'_>], error: Error) -> Error {
        if failure::refused_data(&error).is_none() {
            return error;
        }
        let mut attempt = |statements: &str, changes: &[Change<'_>], fields: Fields| {
            let sql = format!("{} {} {statements} ROLLBACK", self.lock(), self.stage());
            let error = self.copy(client, &sql, changes, fields).err()?;
            failure::refused_data(&error).map(ToString::to_string)
        };
        let merge = self.merge(BATCH);
        while changes.len() > 1 {
            let (first, second) = changes.split_at(changes.len() / 2);
            changes = if attempt(&merge, first, Fields::Staged).is_some() {
                first
            } else {
                second
            };
        }
        let (Some(cause), [change]) = (attempt(&merge, changes, Fields::Staged), changes) else {
            return error;
        };
        let row = self.layout.describe_row(change.row);
        for (index, value) in change.row.enumerate() {
            let cast = format!("SELECT {} IS NULL FROM {BATCH};", self.staged_value(index));
            if value != Value::Null
                && let Some(cause) = attempt(&cast, changes, Fields::StagedColumn(index))
            {
                return self.layout.unfit(&row, index, &cause);
            }
        }
        Error::config(format!(
            "{} refuses the row with {row} ({cause}). Remove the constraint or the index that is in the way, correct \
             the row, or leave it out with a `filter`.",
            self.name.quoted()
        ))
    }
}

/// Which fields a COPY's rows have.
#[derive(Clone, Copy, PartialEq)]
enum Fields {
    /// The table's columns.
    Columns,
    /// The temporary table's.
    Staged,
    /// The same, with NULL in every column but this one.
    StagedColumn(usize),
}
