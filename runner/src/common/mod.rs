//! What several parts of the runner use.

pub(crate) mod compass;
pub(crate) mod console;
pub(crate) mod errors;
pub(crate) mod files;
pub(crate) mod interrupt;
pub(crate) mod logger;
pub(crate) mod runtime;
