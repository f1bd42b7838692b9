//! Postgres's side of a read: its dialect, its rows, and what it can tell of its files and its writers.

mod by_xmin;
mod citus;
mod cursor_facts;
mod dialect;
mod files;
pub(crate) mod inherited;
mod open_table;
mod pages;
mod transactions;

use open_table::OpenTable;
pub(crate) use open_table::find_tables;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidemark_protocol::{Error, Result, StreamId, StreamWriter, SyncMode};
use tidemark_sql::StreamOptions;
use tidemark_sql::pool::Pool;
use tidemark_sql::read::{self, Attempt, Relation, State};

use crate::config::ReplicationMethod;
use crate::connect::Server;
use crate::database::Database;
use crate::quote;
use crate::source::Postgres;

impl Attempt for Postgres {
    type Server = Server;

    fn pool(&self) -> &Pool<Server> {
        &self.database.pool
    }

    async fn attempt(
        &self,
        stream: &mut StreamWriter<State>,
        failures: u32,
        trailer: Option<&[u8]>,
    ) -> Result<()> {
        let opened = OpenTable::open(self, stream.configured()).await?;
        let options = self.stream_options(&opened.1.id);
        check_filter(&self.database, &opened.1.id, &options).await?;
        let relation = Relation::new(opened, &self.settings, options, stream, failures, trailer);
        match (&self.config.replication_method, stream.configured().sync_mode) {
            (ReplicationMethod::Xmin, SyncMode::Incremental) => by_xmin::read(relation, stream).await,
            _ => read::stream(relation, &self.writers, stream).await,
        }
    }
}

pub(crate) async fn check_filter(database: &Database, id: &StreamId, options: &StreamOptions) -> Result<()> {
    let Some(filter) = &options.filter else {
        return Ok(());
    };
    let mut transaction = database.begin().await?;
    transaction
        .execute_one(read::filter_trial(&quote::relation(id), filter))
        .await
        .map_err(|error| error.context("`filter`"))?;
    transaction.finish().await;
    Ok(())
}

/// Opens a part of the state that only this connector understands.
fn saved<T: DeserializeOwned>(part: &Value) -> Result<T> {
    T::deserialize(part).map_err(|cause| {
        Error::config(format!("the state is damaged ({cause}). Restore that of an earlier run, or clear it to read everything again."))
    })
}
