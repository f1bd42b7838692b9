//! A BigQuery emulator and its datasets, for tests.
//!
//! A test opens with `require_bigquery!();`. Most then call [`Dataset::new`], on the shared emulator.

mod dataset;
mod emulator;

pub use dataset::Dataset;
pub use emulator::{Emulator, PROJECT};

pub use crate::require_bigquery;

/// Whether the emulator can be installed. If not, reports the test as not run, or fails it under CI.
pub fn is_available() -> bool {
    crate::harness::server_image::conda_server_available("the BigQuery emulator")
}

/// Ends the calling test unless [`is_available`].
#[macro_export]
macro_rules! require_bigquery {
    () => {
        if !$crate::servers::bigquery::is_available() {
            return;
        }
    };
}
