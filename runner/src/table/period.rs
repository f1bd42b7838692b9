//! The rows of a table that a restatement replaces.

use chrono::{DateTime, Utc};
use tidemark_protocol::{Error, Result};

use super::time::MICROS_PER_DAY;
use super::{DataType, EPOCH_MICROS, Layout, Mode, Value, Values};
use crate::source::restatement::Period;

/// The rows with `start <= column < end`. As in the sources, NULL comes before every date, a date stands for its
/// midnight, and a time with no zone is compared as if it were in UTC.
#[derive(Clone)]
pub(crate) struct PeriodColumn {
    /// An index into the layout's columns.
    pub(crate) column: usize,
    pub(crate) start: Option<DateTime<Utc>>,
    pub(crate) end: Option<DateTime<Utc>>,
    /// Whether a row outside the period goes if its key is sent, although the table does not merge by key. Such a row
    /// has moved into the period.
    pub(crate) removes_sent_keys: bool,
    is_date: bool,
}

impl PeriodColumn {
    pub(crate) fn new(period: &Period, layout: &Layout) -> Result<Self> {
        let has_dates = |data_type: &DataType| {
            matches!(
                data_type,
                DataType::Date | DataType::Timestamp | DataType::TimestampWithZone
            )
        };
        let found = layout
            .columns
            .iter()
            .position(|column| column.name == period.column && has_dates(&column.data_type));
        let Some(column) = found else {
            return Err(Error::config(format!(
                "`window_column` names `{}`, which is no date or timestamp column of its table, so the period cannot \
                 be replaced. Name another column, or take it out of `text_columns`.",
                period.column
            )));
        };
        Ok(Self {
            column,
            start: period.dates.start(),
            end: period.dates.end(),
            removes_sent_keys: layout.mode == Mode::Overwrite && !layout.key.is_empty(),
            is_date: layout.columns[column].data_type == DataType::Date,
        })
    }

    pub(crate) fn contains(&self, row: Values<'_>) -> bool {
        let Value::Integer(stored) = row.get(self.column) else {
            return self.start.is_none();
        };
        let micros = if self.is_date {
            stored.saturating_mul(MICROS_PER_DAY)
        } else {
            stored.saturating_add(EPOCH_MICROS)
        };
        self.start.is_none_or(|start| start.timestamp_micros() <= micros)
            && self.end.is_none_or(|end| micros < end.timestamp_micros())
    }
}
