//! Change data capture: joins snapshots of tables to one log of their changes, whatever the server.
//!
//! A run first reads the log to the end that it fixed, and only then the tables that need a snapshot. Each such
//! table joins the log at the position reached, and is read once all that was committed before it is visible. So a
//! change is in the snapshot, or after the position, or both. The snapshot's rows get a cursor above every change
//! so far and below every later one, so a key's record with the highest cursor is always its newest.
//!
//! A stream with no state may still have rows in the destination, and a snapshot cannot remove any. So where the log
//! allows it, such a table joins before the log is read, and gets the deletions that the log still holds.

mod changes;
mod cursors;
mod fields;
mod followed;
mod no_log;
mod options;
mod provider;
mod run;

use std::fmt::Display;

pub use changes::ChangeWriter;
pub use cursors::{CursorUnit, ServerClock};
pub use fields::{ChangeFields, ChangeInfo, LocationFields};
pub use followed::FollowedTable;
pub use no_log::NoLog;
pub use options::CdcOptions;
pub use provider::Provider;
pub(crate) use run::follow;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidemark_protocol::{ConfiguredStream, Error, LogWriter, Malformed, Result, StreamId};
use tidemark_table::Saveable;
use tidemark_table::basis::Basis;

use crate::backend::Backend;
use crate::read::StreamState;

/// One run's access to a server's log. The end of the log is fixed when it is opened.
pub trait Log: Sized + Send + Sync + 'static {
    /// What the snapshots are read through.
    type Backend: Backend;
    /// A point between two transactions. A snapshot's records get its location fields.
    type Position: Saveable + Display + LocationFields;
    /// The connector's own description of a table.
    type Table: Send + Sync;
    /// Saved with each stream: what the connector needs to decode and to trust the table's later changes.
    type SavedTable: Saveable;

    /// The fields that this log's records get.
    const FIELDS: ChangeFields;

    /// The server's clock, read when the log was opened.
    fn clock(&self) -> ServerClock;

    /// Describes each stream's table, or says why its changes cannot be read.
    fn tables(
        &self,
        streams: &[&ConfiguredStream],
    ) -> impl Future<Output = Result<Vec<Result<FollowedTable<Self::Table>>>>> + Send;

    /// What to save for a table that joins the log at its end.
    fn saved_table(table: &Self::Table) -> Self::SavedTable;

    /// The basis of a table. Parts that differ from those in `saved` are examined.
    fn basis(
        &self,
        table: &FollowedTable<Self::Table>,
        saved: Option<&Basis>,
    ) -> impl Future<Output = Result<Basis>> + Send;

    /// Brings `saved` up to date, given the basis that it was saved with, and says if the log cannot be trusted since.
    fn update_saved_table(
        _table: &FollowedTable<Self::Table>,
        _basis: Option<&Basis>,
        _saved: &mut Self::SavedTable,
    ) -> Option<LogProblem> {
        None
    }

    /// The position that this run reads to.
    fn end(&self) -> impl Future<Output = Result<Self::Position>> + Send;

    /// The first position that the server holds for this reader, if it keeps track of its readers. Such a log must
    /// describe its own rows, since a table of which nothing was saved is read from there.
    fn oldest(&self) -> Option<Self::Position> {
        None
    }

    /// Where to start without a snapshot. `given` is the config's `start_position`.
    fn start(&self, given: Option<&str>) -> impl Future<Output = Result<Self::Position>> + Send;

    /// The cursor that a change at this position would have in Airbyte's connector. No record gets less.
    fn cursor(position: &Self::Position) -> i64;

    /// Sends the changes from a position to the end, and finishes with a checkpoint.
    fn read(
        &mut self,
        from: Self::Position,
        tables: &[&FollowedTable<Self::Table>],
        changes: &mut ChangeWriter<'_, Self>,
    ) -> impl Future<Output = Result<(), LogError>> + Send;

    /// Waits until queries see every transaction before the end. A commit reaches the log first.
    fn wait_until_visible(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// Tells the user how to go on without a reload from a log state that Airbyte's connector saved.
    fn migration(saved: &Value) -> String;
}

/// What is wrong with a table's changes in the log, and why.
pub enum LogProblem {
    /// Some changes may be missing.
    Gap(&'static str),
    /// Some changes may have values that the table has since lost with no write.
    Outdated(&'static str),
}

/// Why the log could not be read.
pub enum LogError {
    /// The log no longer holds all that follows the position, for this reason.
    Lost(String),
    /// Any other failure.
    Failed(Error),
}

impl From<Error> for LogError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Malformed> for LogError {
    fn from(cause: Malformed) -> Self {
        Self::Failed(
            Error::system("The server's log holds a message that cannot be decoded").with_cause(cause),
        )
    }
}

/// The state that all of a log's streams share.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogState<P, T> {
    position: P,
    /// The highest cursor that a record before the position can have.
    cursor: i64,
    /// The streams that have had every change up to the position since they joined.
    streams: Vec<JoinedStream<T>>,
}

impl<P: Display, T> LogState<P, T> {
    /// A few words for people who look at the state.
    pub(crate) fn summary(&self) -> String {
        format!("changes up to {}", self.position)
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct JoinedStream<T> {
    stream: StreamId,
    /// State from 0.1.0 has none.
    basis: Option<Basis>,
    #[serde(rename = "memo")]
    saved_table: T,
    #[serde(default, rename = "columns", skip_serializing)]
    _columns_in_0_1_0: IgnoredAny,
}

type Writer<L> =
    LogWriter<StreamState<<L as Log>::Backend>, LogState<<L as Log>::Position, <L as Log>::SavedTable>>;
