//! The [`Source`] implementation that all SQL connectors share.

use std::sync::Arc;

use serde_json::Value;
use tidemark_protocol::assets::Assets;
use tidemark_protocol::{
    ChangeLog, CompareEstimate, ConfiguredStream, Error, LogWriter, Readiness, Result, Settings, Source,
    Stream, StreamId, StreamKeys, StreamWriter, SyncMode,
};
use tidemark_table::{QueryStream, StreamOptions, withheld_error};

use crate::catalog::{SourceCatalog, Warnings};
use crate::cdc::{self, Log, LogState};
use crate::read::{self, OpenWriters, ReadMode, Relation, Retries, StreamState, compare};
use crate::row_indexes::RowIndexes;
use crate::{Connector, Dialect, FromItem, SyncMethod, estimate};

/// How many times one run reads a table that keeps changing during the read, before it fails.
pub(crate) const MAX_PASSES: usize = 3;

/// A source for the database that `C` describes.
pub struct SqlSource<C> {
    pub(crate) connector: Arc<C>,
    pub(crate) settings: Settings,
    pub(crate) indexes: RowIndexes,
    writers: OpenWriters,
}

type Writer<C> = StreamWriter<StreamState<<C as Connector>::Backend>>;

impl<C: Connector> Source for SqlSource<C> {
    const NAME: &'static str = C::NAME;
    const STREAM_KEYS: Option<StreamKeys> = Some(StreamKeys::of::<StreamOptions>());
    const KEEPS_ROW_INDEX: bool = true;
    type Config = C::Config;
    type State = StreamState<C::Backend>;

    async fn connect(config: C::Config, settings: &Settings) -> Result<Self> {
        let connector = C::connect(config, settings).await?;
        Ok(Self {
            indexes: RowIndexes::new(connector.row_index(), connector.identity(), settings)?,
            connector: Arc::new(connector),
            settings: settings.clone(),
            writers: OpenWriters::default(),
        })
    }

    fn identity(&self) -> &str {
        self.connector.identity()
    }

    async fn check(&self) -> Vec<Error> {
        self.problems().await.unwrap_or_else(|error| vec![error])
    }

    async fn discover(&self) -> Result<Vec<Stream>> {
        let catalog = SourceCatalog::load(&*self.connector, &self.settings).await?;
        catalog
            .into_streams(&*self.connector, &self.settings, Warnings::Few)
            .await
    }

    async fn denial(&self, stream: &StreamId) -> Result<Option<String>> {
        self.connector.denial(stream).await
    }

    async fn estimate(&self, streams: &[&Stream]) -> Result<Vec<CompareEstimate>> {
        estimate::of(&*self.connector, streams, self.indexes.files.is_some()).await
    }

    async fn verify_settings(&self, selected: &[StreamId]) -> Result<()> {
        if !self.connector.private_columns().are_all_named_by(selected) {
            let catalog = SourceCatalog::load(&*self.connector, &self.settings).await?;
            catalog
                .into_streams(&*self.connector, &self.settings, Warnings::None)
                .await?;
        }
        Ok(())
    }

    async fn probe(&self, stream: &StreamId) -> Readiness {
        if *stream == tidemark_protocol::assets::stream_id() {
            return Readiness::InTurn;
        }
        match self.connector.probe(stream).await {
            Readiness::Early { bytes } if bytes > read::LARGE_TABLE_BYTES => Readiness::InTurn,
            readiness => readiness,
        }
    }

    fn prepare_read<'a>(&self, streams: impl Iterator<Item = (&'a ConfiguredStream, Option<Self::State>)>) {
        if !matches!(self.connector.sync_method(), SyncMethod::Compare) {
            return;
        }
        let mut sizes = Vec::new();
        for (configured, state) in streams {
            match state {
                Some(StreamState::Compare(state)) => sizes.push((configured.stream.id(), Some(state.size()))),
                None if configured.cursor() == [compare::FIELDS.cursor] => {
                    sizes.push((configured.stream.id(), None))
                }
                _ => {}
            }
        }
        self.indexes.room.expect(sizes);
    }

    async fn read(&self, stream: &mut Writer<C>) -> Result<()> {
        let mode = match (stream.configured().sync_mode, self.connector.sync_method()) {
            (SyncMode::FullRefresh, _) => ReadMode::FullRefresh,
            (SyncMode::Incremental, SyncMethod::Compare) => ReadMode::Compare(self.indexes.clone()),
            (SyncMode::Incremental, SyncMethod::SystemCursor) => ReadMode::SystemCursor,
            // A log's incremental streams go to `follow`, and never come here.
            (SyncMode::Incremental, SyncMethod::Cursor | SyncMethod::Log(_)) => ReadMode::Cursor,
        };
        Box::pin(self.read_until_current(stream, &mode)).await
    }

    fn assets(&self) -> Option<&impl Assets> {
        Some(&*self.connector)
    }

    fn change_log(&self) -> Option<&impl ChangeLog<Self::State>> {
        matches!(self.connector.sync_method(), SyncMethod::Log(_)).then_some(self)
    }

    fn shrink_state(state: &mut Self::State, max_hashes: usize) {
        if let StreamState::Cursor(state) = state {
            state.shrink(max_hashes);
        }
    }

    fn summarize(state: &Self::State) -> Option<String> {
        Some(state.summary())
    }

    fn adopt_state(saved: &Value) -> Option<Self::State> {
        C::inherited_state(saved).map(StreamState::Inherited)
    }

    async fn close(&self) {
        self.connector.close().await;
    }
}

impl<C: Connector> ChangeLog<StreamState<C::Backend>> for SqlSource<C> {
    type Position = LogState<<C::Log as Log>::Position, <C::Log as Log>::SavedTable>;

    async fn follow(&self, writer: &mut LogWriter<StreamState<C::Backend>, Self::Position>) -> Result<()> {
        let SyncMethod::Log(options) = self.connector.sync_method() else {
            return Err(Error::system("There is no log to follow"));
        };
        if let Some(query) = writer.streams().iter().find_map(|stream| self.query(stream.id())) {
            return Err(Error::config(format!(
                "Stream {}: a `query` has no changes in the log. Read it as a full refresh.",
                query.id
            )));
        }
        let log = Arc::clone(&self.connector).open_log().await?;
        Box::pin(cdc::follow(self, log, options, writer)).await
    }

    fn summarize(position: &Self::Position) -> String {
        position.summary()
    }

    fn migration(saved: &Value) -> String {
        C::Log::migration(saved)
    }
}

impl<C: Connector> SqlSource<C> {
    async fn problems(&self) -> Result<Vec<Error>> {
        let catalog = SourceCatalog::load(&*self.connector, &self.settings).await?;
        let mut problems = self.connector.problems(&catalog.tables).await?;
        for table in catalog.tables.iter().map(|found| &found.table) {
            if !table.columns.iter().any(|column| column.is_readable) {
                continue;
            }
            let from = match self.query(&table.id) {
                Some(query) => FromItem::query(query),
                None => FromItem::table::<C::Backend>(&table.id),
            };
            if let Err(error) = self.checked_options(&table.id, &from).await {
                problems.push(error.context(format!("Stream {}", table.id)));
            }
        }
        problems.extend(self.indexes.check().await.err());
        // This also warns of each table whose changes cannot be followed, and names the fix.
        for stream in catalog
            .into_streams(&*self.connector, &self.settings, Warnings::Many)
            .await?
        {
            problems.extend(stream.problem_as_error());
        }
        Ok(problems)
    }

    fn query(&self, stream: &StreamId) -> Option<&QueryStream> {
        self.connector.queries().iter().find(|query| query.id == *stream)
    }

    /// Replaces a server's message that may quote one of the stream's private values.
    fn without_private_values(&self, error: Error, stream: &StreamId) -> Error {
        let private = self.connector.private_columns();
        // A query may read the private columns of any table.
        let may_read_private =
            !private.of(stream).is_empty() || (!private.is_empty() && self.query(stream).is_some());
        match C::code_if_quoting_data(&error) {
            Some(code) if may_read_private => withheld_error(&code),
            _ => error,
        }
    }

    /// A stream's options, once the server has shown that the filter is one whole condition.
    async fn checked_options(&self, id: &StreamId, from: &FromItem) -> Result<StreamOptions> {
        let options = StreamOptions::of(id, &self.settings)?;
        if let Some(trial) = options.filter_trial(&from.expression) {
            let query = C::Backend::limit(&trial, 0, 0);
            self.connector
                .check_statement(query)
                .await
                .map_err(|error| error.context("`filter`"))?;
        }
        Ok(options)
    }

    /// Reads a stream, and reads it again if its table changed meanwhile.
    pub(crate) async fn read_until_current(&self, stream: &mut Writer<C>, mode: &ReadMode) -> Result<()> {
        for _ in 0..MAX_PASSES {
            let checkpoints = stream.checkpoints();
            let mut retries = Retries::new(mode);
            while let Err(error) = self.attempt(stream, mode, retries.failures()).await {
                let error = self.without_private_values(error, stream.id());
                retries.pause(error, stream, self.connector.pool()).await?;
            }
            let is_outdated = match stream.state()? {
                // A small table is read without a checkpoint, which leaves an earlier `Due` in place. So
                // `Due` asks for another pass only if this pass saved it.
                Some(StreamState::Due(_)) => stream.checkpoints() > checkpoints,
                Some(StreamState::Cursor(state)) => state.is_outdated,
                Some(StreamState::Compare(state)) => state.is_unfinished(),
                _ => false,
            };
            if !is_outdated {
                return Ok(());
            }
        }
        Err(restless_table_error())
    }

    /// Opens the stream's table and reads it from the last checkpoint. `failures` counts the failed attempts
    /// in a row.
    async fn attempt(&self, stream: &mut Writer<C>, mode: &ReadMode, failures: u32) -> Result<()> {
        let relation = self.open(stream, mode.clone(), failures).await?;
        read::stream(relation, &self.writers, stream).await
    }

    /// Opens a stream's table.
    pub(crate) async fn open(
        &self,
        stream: &Writer<C>,
        mode: ReadMode,
        failures: u32,
    ) -> Result<Arc<Relation<C::Backend>>> {
        let opened = self.connector.open(stream.configured(), stream.turn()).await?;
        self.connector.private_columns().verify(&opened.table)?;
        let options = self.checked_options(&opened.table.id, &opened.from).await?;
        Ok(Relation::new(
            opened,
            mode,
            &self.settings,
            options,
            stream,
            failures,
        ))
    }
}

/// The error after [`MAX_PASSES`] reads of a table that changed during each.
pub(crate) fn restless_table_error() -> Error {
    Error::transient(
        "the table is reloaded or altered faster than it can be read. Sync it between two of its reloads.",
    )
}
