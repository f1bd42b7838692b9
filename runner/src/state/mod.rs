//! What the runner remembers between runs, and where.
//!
//! A recipe's [`Checkpoint`] holds the [`SourceState`] and the [`History`] of its streams. It is saved as a
//! [`Document`] in one of the [`stores`].

mod checkpoint;
mod document;
mod envelope;
mod history;
pub(crate) mod import;
mod source_state;
mod status;
pub(crate) mod stores;
#[cfg(test)]
mod tests;

pub(crate) use checkpoint::Checkpoint;
pub(crate) use document::{Document, LockIsHeld};
pub(crate) use envelope::has_started;
pub(crate) use history::{History, StreamHistory};
pub(crate) use source_state::{RawState, SourceState};
pub(crate) use status::{LastError, SavedStatus, Status, StreamStatus};
