//! Records as typed rows, for the sinks that hold tables and for `verify`.
//!
//! A [`Layout`] says which columns a stream's table has. A [`Decoder`] turns a record's JSON into a row of
//! [`Values`] of those columns' types, or fails: it never rounds or cuts a value to make it fit.

mod data_type;
mod decimal;
mod decoder;
mod fields;
mod layout;
mod period;
mod sorter;
#[cfg(test)]
mod tests;
mod time;
mod value;

pub(crate) use data_type::{DataType, Digits};
pub(crate) use decimal::write_decimal;
pub(crate) use decoder::{Decoder, decode_json, decode_text};
pub(crate) use layout::{Column, Layout, Mode};
pub(crate) use period::PeriodColumn;
pub(crate) use sorter::{Entries, Sorted, Sorter};
pub(crate) use time::{EPOCH_DAYS, EPOCH_MICROS, canonical_clock};
pub(crate) use value::{Value, Values, write_list};
