//! MySQL's side of a read: its dialect, its rows, and what it can tell of its writers.

mod cursor_facts;
mod dialect;
mod open_table;
mod transactions;

use open_table::OpenTable;
pub(crate) use open_table::find_tables;
use tidemark_protocol::{Result, StreamId, StreamWriter};
use tidemark_sql::StreamOptions;
use tidemark_sql::pool::Pool;
use tidemark_sql::read::{self, Attempt, Relation, State};
pub(crate) use transactions::can_see_transactions;

use crate::connect::Server;
use crate::quote;
use crate::source::MySql;

impl Attempt for MySql {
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
        let options = options(self, &opened.1.id).await?;
        let relation = Relation::new(opened, &self.settings, options, stream, failures, trailer);
        read::stream(relation, &self.writers, stream).await
    }
}

/// A stream's options, once its filter has passed its trial.
pub(crate) async fn options(source: &MySql, id: &StreamId) -> Result<StreamOptions> {
    let options = StreamOptions::of(id, &source.config.streams, &source.settings);
    if let Some(filter) = &options.filter {
        let trial = read::filter_trial(&quote::relation(id), filter);
        source
            .database
            .prepare(trial)
            .await
            .map_err(|error| error.context("`filter`"))?;
    }
    Ok(options)
}
