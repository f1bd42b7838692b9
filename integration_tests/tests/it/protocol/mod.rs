//! The Airbyte protocol, as source-postgres speaks it. The driver checks the rules that hold for
//! every run: exact counts, stream statuses, exit codes and a silent stderr.

mod bad_input;
pub(crate) mod conformance;
mod destinations;
mod read;
mod spec;
mod state;
mod state_limit;
