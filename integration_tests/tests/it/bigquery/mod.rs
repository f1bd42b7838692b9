//! source-bigquery against an emulator and a fake. Ids such as B1 name the failure mode that a test covers.

mod assets;
mod conformance;
mod cursors;
mod discover;
mod fake;
mod states;
mod syncs;
mod types;
mod validators;
