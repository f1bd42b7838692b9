//! MySQL's side of a read: its dialect, its rows, and what it can tell of its writers.

mod cursor_facts;
mod dialect;
mod fields;
mod open_table;
mod queries;
mod transactions;

pub(crate) use open_table::{OpenTable, find_tables};
pub(crate) use transactions::can_see_transactions;
