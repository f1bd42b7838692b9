//! Logs in to AWS's databases and brokers with IAM.
//!
//! A token is a request that is signed but never sent. A [`Signer`] makes a new one for each login, from credentials
//! that it renews before they expire, so a run can last longer than either.

mod config;
mod credentials;
mod role;
mod signer;

pub use config::{Authentication, IamConfig};
pub use signer::Signer;
