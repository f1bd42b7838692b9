//! Stand-ins for the parts of AWS that an IAM login meets. Each checks a request's signature as AWS documents it.
//!
//! They share no state: a key's secret and session token follow from its id, and a temporary key's id holds its
//! expiry.

mod rds;
mod signature;
mod sts;

pub use rds::Rds;
use serde_json::{Value, json};
pub(crate) use signature::is_valid_kafka_token;
pub use sts::{ROLE, Sts};

pub const REGION: &str = "eu-west-1";

/// A key that never expires.
pub const KEY_ID: &str = "AKIAREADER";

pub fn secret_of(key_id: &str) -> String {
    format!("secret/of+{key_id}")
}

fn session_token_of(key_id: &str) -> String {
    format!("session+of/{key_id}=")
}

/// The keys of an IAM login with [`KEY_ID`].
pub fn key() -> Value {
    json!({"region": REGION, "access_key_id": KEY_ID, "secret_access_key": secret_of(KEY_ID)})
}
