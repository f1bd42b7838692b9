//! Replaces the rows of a restated period.
//!
//! The period's records gather in a staging table, and one transaction applies them when the stream is complete.
//! So no reader sees the period half replaced, and a failed restatement removes nothing.

use chrono::{DateTime, Utc};
use tidemark_postgres::quote;
use tidemark_protocol::Result;

use super::client::Client;
use super::table::Table;
use crate::table::{DataType, PeriodColumn};

impl Table {
    pub(super) fn create_period_staging(&self, client: &mut Client) -> Result<()> {
        let (staging, columns) = (self.name.staging().quoted(), self.staged_columns());
        client.execute(&format!(
            "{} CREATE UNLOGGED TABLE {staging} ({columns}); COMMIT",
            self.lock()
        ))
    }

    pub(super) fn replace_period(&mut self, client: &mut Client, period: &PeriodColumn) -> Result<()> {
        self.update_columns(client)?;
        let (name, staging) = (self.name.quoted(), self.name.staging().quoted());
        let mut has_left = self.period_condition(period);
        let is_same = |index: &usize| {
            format!(
                "stored.{} = {}",
                quote::name(&self.columns[*index].name),
                self.staged_value(*index)
            )
        };
        let same_key: Vec<_> = self.layout.key.iter().map(is_same).collect();
        let is_sent = format!("EXISTS (SELECT FROM {staging} WHERE {})", same_key.join(" AND "));
        if self.layout.mode.merges_by_key() {
            has_left += &format!(" AND NOT {is_sent}");
        }
        let moved_in = if period.removes_sent_keys {
            format!("DELETE FROM {name} AS stored WHERE {is_sent};")
        } else {
            String::new()
        };
        let removal = match self
            .layout
            .deleted_at
            .map(|index| quote::name(&self.columns[index].name))
        {
            Some(mark) => {
                format!("UPDATE {name} AS stored SET {mark} = now() WHERE {mark} IS NULL AND {has_left};")
            }
            None => format!("DELETE FROM {name} AS stored WHERE {has_left};"),
        };
        client.execute(&format!(
            "{} {} ANALYZE {staging}; {removal} {moved_in} {} DROP TABLE {staging}; COMMIT",
            self.lock(),
            self.add_type_schemas(),
            self.merge(&staging)
        ))
    }

    fn period_condition(&self, period: &PeriodColumn) -> String {
        let column = format!("stored.{}", quote::name(&self.columns[period.column].name));
        let has_zone = self.layout.columns[period.column].data_type == DataType::TimestampWithZone;
        let sql_type = if has_zone { "timestamptz" } else { "timestamp" };
        let literal = |time: DateTime<Utc>| format!("'{}+00'::{sql_type}", time.format("%F %T%.6f"));
        match (period.start.map(literal), period.end.map(literal)) {
            (Some(start), Some(end)) => format!("{column} >= {start} AND {column} < {end}"),
            (Some(start), None) => format!("{column} >= {start}"),
            (None, Some(end)) => format!("({column} < {end} OR {column} IS NULL)"),
            (None, None) => "true".to_owned(),
        }
    }
}
