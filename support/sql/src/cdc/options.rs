//! The keys under `replication_method` that every log has. Doc comments here are the descriptions in
//! Airbyte's form.

use schemars::JsonSchema;
use serde::Deserialize;

// A doc comment here would replace the description of the method.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct CdcOptions {
    /// With never, no table is read, and only changes are sent. Use it to leave another connector without a reload.
    #[serde(default)]
    #[schemars(title = "Snapshot", extend("default" = "initial"))]
    pub(super) snapshot: Snapshot,
    /// Where the first run starts if there is no snapshot: an LSN for Postgres, and file:position or a GTID set for
    /// MySQL. The default is the slot's position, or the present for MySQL.
    #[schemars(title = "Start position")]
    pub(super) start_position: Option<String>,
    /// What to do when changes can no longer be read from the log. Re-sync takes a new snapshot, and sends the
    /// rows that were deleted meanwhile as deletions.
    #[serde(default)]
    #[schemars(title = "If changes are lost", extend("default" = "Fail sync"))]
    pub(super) invalid_cdc_cursor_position_behavior: OnLoss,
    /// Has no effect.
    #[serde(rename = "initial_load_timeout_hours")]
    #[schemars(title = "Initial load timeout", extend("airbyte_hidden" = true, "no_effect" = true))]
    _initial_load_timeout: Option<i64>,
    /// Has no effect.
    #[serde(rename = "initial_waiting_seconds")]
    #[schemars(title = "Initial waiting time", extend("airbyte_hidden" = true, "no_effect" = true))]
    _initial_waiting: Option<i64>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Snapshot {
    #[default]
    Initial,
    Never,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
pub(super) enum OnLoss {
    #[default]
    #[serde(rename = "Fail sync")]
    Fail,
    #[serde(rename = "Re-sync data")]
    Resync,
}
