//! Postgres's side of a read: its dialect, its rows, and what it can tell of its files and its writers.

mod by_xmin;
mod citus;
mod cursor_facts;
mod dialect;
mod files;
pub(crate) mod inherited;
mod open_table;
mod pages;
mod transactions;

pub(crate) use open_table::{OpenTable, find_tables};
