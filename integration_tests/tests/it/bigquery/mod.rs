//! source-bigquery against an emulator and a fake.

mod assets;
mod conformance;
mod cursors;
mod discover;
mod fake;
mod states;
mod syncs;
mod types;
mod validators;
