//! The rules that decide what is sent, and when to checkpoint or retry. They touch no server.

pub mod assets;
pub(crate) mod backoff;
pub(crate) mod checkpoint_timer;
pub mod cursor;
pub mod feed;
