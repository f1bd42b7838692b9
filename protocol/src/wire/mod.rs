//! The types that cross stdin, stdout and the input files: Airbyte's messages, catalogs and field types.

pub(crate) mod catalog;
pub mod change_fields;
pub(crate) mod column_type;
pub(crate) mod compare;
pub(crate) mod field_type;
pub mod message;
mod state;
