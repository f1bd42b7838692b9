//! Implements the generic SQL reader's backend traits for a Postgres table.

mod by_xmin;
mod citus;
mod compare;
mod cursor_facts;
mod dialect;
mod files;
pub(crate) mod inherited;
mod open_table;
mod pages;
mod queries;
mod transactions;

pub(crate) use open_table::{OpenTable, find_tables};
