//! The messages that a source prints, one per line. Records are written by [`Batch`](crate::Batch).

use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use super::state::{CountedState, GlobalState, InvalidState, StateMessage, StreamState};
use crate::{Catalog, Error, Failure, StreamId};

/// Any message except a record.
#[derive(Debug, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "SCREAMING_SNAKE_CASE",
    rename_all_fields = "camelCase"
)]
#[non_exhaustive]
pub enum Message {
    /// The answer to `spec`.
    Spec { spec: Value },
    /// The answer to `check`.
    ConnectionStatus { connection_status: ConnectionStatus },
    /// The answer to `discover`.
    Catalog { catalog: Catalog },
    /// A checkpoint, which covers every record before it.
    State { state: CountedState },
    /// An error, an estimate or a stream's status.
    Trace { trace: Trace },
    /// A line for the log.
    Log { log: Log },
}

impl Message {
    pub(crate) fn state(state: StateMessage, records: u64) -> Self {
        Self::State {
            state: CountedState::new(state, records),
        }
    }

    pub(crate) fn trace(event: Event) -> Self {
        Self::Trace {
            trace: Trace {
                emitted_at: Utc::now().timestamp_millis() as f64,
                event,
            },
        }
    }

    pub(crate) fn error(error: &Error, stream: Option<StreamId>) -> Self {
        let error = ErrorTrace {
            message: error.to_string(),
            internal_message: Some(error.internal_message()),
            failure_type: Some(error.failure()),
            stream_descriptor: stream,
        };
        Self::trace(Event::Error { error })
    }

    pub(crate) fn status(stream: &StreamId, status: Status) -> Self {
        let stream_status = StreamStatus {
            stream_descriptor: stream.clone(),
            status,
            reasons: None,
        };
        Self::trace(Event::StreamStatus { stream_status })
    }

    /// `quota_reset` is when the wait ends, in milliseconds since 1970.
    pub(crate) fn rate_limited(stream: &StreamId, quota_reset: i64) -> Self {
        let reasons = Some(json!([{"type": "RATE_LIMITED", "rate_limited": {"quota_reset": quota_reset}}]));
        let stream_status = StreamStatus {
            stream_descriptor: stream.clone(),
            status: Status::Running,
            reasons,
        };
        Self::trace(Event::StreamStatus { stream_status })
    }
}

/// Whether a source is ready to be read.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ConnectionStatus {
    /// The source can be read.
    Succeeded,
    /// The source cannot be read, for the reasons in `message`.
    Failed { message: Option<String> },
}

/// Something that happened during a run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Trace {
    /// The time, in milliseconds since 1970. Airbyte drops a trace without it.
    pub emitted_at: f64,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

/// The kinds of trace.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum Event {
    /// The run, or one stream, failed.
    Error { error: ErrorTrace },
    /// How many records a stream expects to send.
    Estimate { estimate: Estimate },
    /// A stream started or ended.
    StreamStatus { stream_status: StreamStatus },
}

/// A failure, as users see it.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ErrorTrace {
    /// The cause and the remedy.
    pub message: String,
    /// The message and the errors that caused it, for a bug report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub internal_message: Option<String>,
    /// Who must act.
    pub failure_type: Option<Failure>,
    /// The stream that failed, unless the whole run did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream_descriptor: Option<StreamId>,
}

/// The expected size of a read.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The stream.
    #[serde(flatten)]
    pub stream: StreamId,
    /// `STREAM`, or `SYNC` for a whole run.
    #[serde(rename = "type")]
    pub scope: String,
    /// The number of records.
    pub row_estimate: Option<u64>,
    /// Their size at the source.
    pub byte_estimate: Option<u64>,
}

/// A stream and how far its read has come.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamStatus {
    /// The stream.
    pub stream_descriptor: StreamId,
    /// The stage that the read has reached.
    pub status: Status,
    /// Why the stream is waiting, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasons: Option<Value>,
}

/// The stages of a stream's read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    /// The read began.
    Started,
    /// Records are flowing.
    Running,
    /// Every record was sent.
    Complete,
    /// The read failed or was interrupted.
    Incomplete,
}

/// A line for the log.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Log {
    /// `FATAL`, `ERROR`, `WARN`, `INFO`, `DEBUG` or `TRACE`.
    pub level: String,
    /// The text.
    pub message: String,
}
