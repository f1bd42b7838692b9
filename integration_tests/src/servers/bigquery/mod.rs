//! A BigQuery emulator and its datasets, for tests.
//!
//! A test opens with `require_bigquery!();`. Most then call [`Dataset::new`], on the shared emulator.

mod dataset;
mod emulator;
mod fake;

pub use dataset::Dataset;
pub use emulator::{Emulator, PROJECT};
pub use fake::Fake;

pub use crate::require_bigquery;

/// Whether the emulator can be installed. If not, which CI does not allow, it says that the calling
/// test did not run.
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
