//! One module for each command.

pub(crate) mod backfill;
pub(crate) mod check;
pub(crate) mod init;
pub(crate) mod run;
pub(crate) mod state;
pub(crate) mod status;
pub(crate) mod verify;
