//! The Airbyte protocol for sources.

mod error;
mod secret;

pub use error::{Error, Failure, Result};
pub use secret::Secret;
