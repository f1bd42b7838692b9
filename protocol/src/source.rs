//! The trait that a connector implements.

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::assets::{Assets, NoAssets};
use crate::output::change_log::NoLog;
use crate::{
    ChangeLog, CompareEstimate, ConfiguredStream, Error, Result, Settings, Stream, StreamId, StreamKeys,
    StreamWriter,
};

/// When a stream is best read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readiness {
    /// When the streams before it have ended.
    InTurn,
    /// Side by side with the streams before it, since it is small. Its output still follows theirs.
    Early {
        /// About how many bytes its stored records take.
        bytes: u64,
    },
    /// After the other streams, since a read would now wait for a lock.
    Locked,
}

/// A system that records are read from. Pass the type to [`run`](crate::run).
pub trait Source: Sized + Send + Sync {
    /// The connector's name without `source-`, such as `postgres`.
    const NAME: &'static str;

    /// Whether the source has streams other than `_assets`.
    const HAS_STREAMS: bool = true;

    /// Whether the config takes `row_index_url` and `row_index_name`, which the runner then fills in.
    const KEEPS_ROW_INDEX: bool = false;

    /// The keys that the source adds to each entry under `streams`, such as a filter.
    /// [`StreamSettings::options`] gives a stream's values for them.
    ///
    /// [`StreamSettings::options`]: crate::StreamSettings::options
    const STREAM_KEYS: Option<StreamKeys> = None;

    /// The connector's own settings. `spec` is derived from this type.
    type Config: DeserializeOwned + JsonSchema + Send;

    /// How far one stream has been read.
    type State: Serialize + DeserializeOwned + Send + Sync;

    /// Reaches the source, or says why it cannot be reached.
    fn connect(config: Self::Config, settings: &Settings) -> impl Future<Output = Result<Self>> + Send;

    /// Identifies the database, cluster or project, so that state saved from a different one is refused. Do
    /// not use a host name, which may change while the data stays the same.
    fn identity(&self) -> &str;

    /// Lists every unmet prerequisite, so that one round of fixes is enough.
    fn check(&self) -> impl Future<Output = Vec<Error>> + Send;

    /// Lists the streams that can be read.
    fn discover(&self) -> impl Future<Output = Result<Vec<Stream>>> + Send;

    /// Explains why `discover` no longer offers a stream that was synced before. If a privilege was lost,
    /// returns the cause and the grant that fixes it. `None` means that the stream was dropped or is no
    /// longer configured, or that the source cannot tell.
    fn denial(&self, _stream: &StreamId) -> impl Future<Output = Result<Option<String>>> + Send {
        async { Ok(None) }
    }

    /// Estimates what it would take to compare these streams in one run. It is asked only about streams that
    /// [`can_compare`](Stream::can_compare), and only where a default must be picked.
    fn estimate(&self, _streams: &[&Stream]) -> impl Future<Output = Result<Vec<CompareEstimate>>> + Send {
        async { Ok(Vec::new()) }
    }

    /// Fails a read before it begins, if a setting that is not about one of these streams alone is wrong.
    fn verify_settings(&self, _selected: &[StreamId]) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Called once before the first stream is read, for a source whose streams share something, such as room in
    /// the state. Each stream comes with its saved position, if it has one that can be read.
    fn prepare_read<'a>(&self, _streams: impl Iterator<Item = (&'a ConfiguredStream, Option<Self::State>)>) {}

    /// Says when a stream is best read. It may be asked about many streams at once, and while another is read.
    fn probe(&self, _stream: &StreamId) -> impl Future<Output = Readiness> + Send {
        async { Readiness::InTurn }
    }

    /// Sends one stream's records and checkpoints. The future is dropped if the run is interrupted.
    fn read(&self, stream: &mut StreamWriter<Self::State>) -> impl Future<Output = Result<()>> + Send;

    /// The source's tables, topics or pages, for the `_assets` stream. With `None` there is no such stream.
    fn assets(&self) -> Option<&impl Assets> {
        None::<&NoAssets>
    }

    /// The log that incremental streams are read from, if the config asks for one. The state is then GLOBAL.
    fn change_log(&self) -> Option<&impl ChangeLog<Self::State>> {
        None::<&NoLog>
    }

    /// Whether a stream is read whole, whatever its date window. A Singer target may then delete the rows
    /// that a full read lacks.
    fn ignores_window(_stream: &StreamId) -> bool {
        false
    }

    /// Says in a few words how far a stream has come, for people who look at its state.
    fn summarize(_state: &Self::State) -> Option<String> {
        None
    }

    /// Makes a state smaller, so that all streams together fit Airbyte's limit: it should keep at most about
    /// `max_hashes` 64-bit hashes of delivered records. A read from the smaller state may repeat records, but
    /// must lose none.
    fn shrink_state(_state: &mut Self::State, _max_hashes: usize) {}

    /// Translates a state that Airbyte's connector of the same name saved, so that users can switch without a
    /// reload. Another Singer tap's bookmark arrives in the same form, with `cursor_field` and `cursor`.
    /// Returns `None` for any other state.
    fn adopt_state(_saved: &serde_json::Value) -> Option<Self::State> {
        None
    }

    /// Ends whatever an abandoned read left running on the server, and logs out.
    fn close(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}
