//! Loads saved state and wraps new state.
//!
//! State that cannot be understood is refused, never taken as empty or guessed at: a wrong position
//! could skip records, and a silent restart could flood a destination.

mod budget;
mod envelope;
mod file;
mod packing;
pub mod state_documents;

use std::path::Path;

pub(crate) use budget::Budget;
pub(crate) use envelope::{Envelope, Progress};
pub(crate) use file::SavedStates;
pub use packing::unpack_state;
pub(crate) use packing::{compress, decompress};
use serde::Serialize;
use serde_json::Value;
pub(crate) use state_documents::{FileKind, for_each_document, states_in};

use crate::{Error, Result};

const REMEDY: &str = "Restore the state of an earlier run, or clear it to read everything again.";

pub(crate) fn in_file(error: Error, path: &Path) -> Error {
    error.context(format!("State file {}", path.display()))
}

pub(crate) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::config(format!("the state is damaged ({cause}). {REMEDY}"))
}

pub(crate) fn to_json(state: &impl Serialize) -> Result<Value> {
    serde_json::to_value(state)
        .map_err(|error| Error::system(format!("The state cannot be saved: {error}")).with_cause(error))
}

pub(crate) fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(|object| object.is_empty())
}
