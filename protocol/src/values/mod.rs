//! Turns a server's bytes into JSON. Every source writes its values through here, so that all of them agree.

pub(crate) mod bytes;
pub mod json;
pub(crate) mod nulled;
