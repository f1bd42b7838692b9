//! Change data capture: joins snapshots of tables to one log of their changes, whatever the server.
//!
//! A run first reads the log to the end that it fixed, and only then the tables that need a snapshot. Each such
//! table joins the log at the position reached, and is read once all that was committed before it is visible. So a
//! change is in the snapshot, or after the position, or both. The snapshot's rows get a cursor above every change
//! so far and below every later one, so the last word on a key is always its newest.
//!
//! A stream with no state may still have rows in the destination, and a snapshot cannot remove any. So where the log
//! allows it, such a table joins before the log is read, and gets the deletions that the log still holds.

mod changes;
mod cursors;
mod followed;
mod marks;
mod options;
mod provider;
mod run;

use std::fmt::Display;

pub use changes::Changes;
pub use cursors::Clock;
pub use followed::Followed;
pub(crate) use marks::is_mark;
pub use marks::{Marks, Stamp};
pub use options::Options;
pub use provider::Provider;
pub use run::follow;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use tidemark_protocol::{ConfiguredStream, Error, LogWriter, Malformed, Result, StreamId, StreamWriter};

use crate::basis::Basis;
use crate::read::State;

/// One run's access to a server's log. Its end is fixed when it is opened.
pub trait Log: Sized + Send + Sync {
    /// A place between two transactions.
    type Position: Clone + Display + Serialize + DeserializeOwned + Send + Sync;
    /// What the connector knows of a table.
    type Table: Send + Sync;
    /// What it must remember of that from run to run.
    type Memo: Clone + Serialize + DeserializeOwned + Send + Sync;

    /// The fields that its records get.
    const MARKS: Marks;

    /// The server's clock, read when the log was opened.
    fn clock(&self) -> Clock;

    /// Describes each stream's table, or says why its changes cannot be read.
    fn tables(
        &self,
        streams: &[&ConfiguredStream],
    ) -> impl Future<Output = Result<Vec<Result<Followed<Self::Table>>>>> + Send;

    /// The memo of a table that joins the log at its end.
    fn memo(table: &Self::Table) -> Self::Memo;

    /// The basis of a table. Parts that differ from those in `saved` are examined.
    fn basis(
        &self,
        table: &Followed<Self::Table>,
        saved: Option<&Basis>,
    ) -> impl Future<Output = Result<Basis>> + Send;

    /// Brings a memo up to date, given the basis that it was saved with, and says if the log cannot be trusted since.
    fn update_memo(
        _table: &Followed<Self::Table>,
        _saved: Option<&Basis>,
        _memo: &mut Self::Memo,
    ) -> Option<Flaw> {
        None
    }

    /// The end.
    fn end(&self) -> impl Future<Output = Result<Self::Position>> + Send;

    /// The first position that the server holds for this reader, if it keeps track of its readers. Such a log must
    /// describe its own rows, since a table with no memo is read from there.
    fn oldest(&self) -> Option<Self::Position> {
        None
    }

    /// Where to start without a snapshot.
    fn start(&self, given: Option<&str>) -> impl Future<Output = Result<Self::Position>> + Send;

    /// The cursor that a change at this position would have in Airbyte's connector. No record gets less.
    fn cursor(position: &Self::Position) -> i64;

    /// A position's file and offset, if the log has those.
    fn place(_position: &Self::Position) -> (&str, u64) {
        ("", 0)
    }

    /// Sends the changes from a position to the end, and finishes with a checkpoint.
    fn read(
        &mut self,
        from: Self::Position,
        tables: &[&Followed<Self::Table>],
        changes: &mut Changes<'_, Self>,
    ) -> impl Future<Output = Result<(), Fault>> + Send;

    /// Waits until queries see every transaction before the end. A commit reaches the log first.
    fn settle(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// Reads a whole table, or the rest of it, with `trailer` in the place of each row's closing brace.
    fn snapshot(
        &self,
        stream: &mut StreamWriter<State>,
        trailer: &[u8],
    ) -> impl Future<Output = Result<()>> + Send;
}

/// What is wrong with a table's changes in the log, and why.
pub enum Flaw {
    /// Some may be missing.
    Gap(&'static str),
    /// Some may have values that the table has since lost with no write.
    Outdated(&'static str),
}

/// Why the log could not be read.
pub enum Fault {
    /// It no longer holds all that follows the position, for this reason.
    Lost(String),
    /// Anything else.
    Failed(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Malformed> for Fault {
    fn from(_: Malformed) -> Self {
        Self::Failed(Error::system(
            "The server's log holds a message that cannot be decoded",
        ))
    }
}

/// The state that all streams share.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shared<P, M> {
    position: P,
    /// The highest that a record before the position can have.
    cursor: i64,
    /// The streams that have had every change up to the position since they joined.
    streams: Vec<Member<M>>,
}

impl<P: Display, M> Shared<P, M> {
    /// A few words for people.
    pub fn summary(&self) -> String {
        format!("changes up to {}", self.position)
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Member<M> {
    stream: StreamId,
    /// State from 0.1.0 has none.
    basis: Option<Basis>,
    memo: M,
    #[serde(default, rename = "columns", skip_serializing)]
    _columns_in_0_1_0: IgnoredAny,
}

/// What takes the records and checkpoints of a log.
pub type Writer<L> = LogWriter<State, Shared<<L as Log>::Position, <L as Log>::Memo>>;
