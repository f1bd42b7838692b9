//! The Storage Read API: opens read sessions, and reads their streams from any row on.
//!
//! HTTP/2 pings tell a silent network from a stream that has no rows to send yet: only the second answers them.

use std::error::Error as _;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use gcp_bigquery_client::google::cloud::bigquery::storage::v1::big_query_read_client::BigQueryReadClient;
use gcp_bigquery_client::google::cloud::bigquery::storage::v1::read_session::table_read_options::OutputFormatSerializationOptions;
use gcp_bigquery_client::google::cloud::bigquery::storage::v1::read_session::{
    Schema, TableModifiers, TableReadOptions,
};
use gcp_bigquery_client::google::cloud::bigquery::storage::v1::{
    AvroSerializationOptions, CreateReadSessionRequest, DataFormat, ReadRowsRequest, ReadRowsResponse,
    ReadSession, read_rows_response,
};
use tidemark_http::Endpoint;
use tidemark_protocol::{Backoff, Error, Failure, Result, report_rate_limit};
use tokio::time::timeout;
use tonic::transport::{Channel, ClientTlsConfig};
use tonic::{Code, Request, Status, Streaming};

use crate::config::Config;
use crate::credentials::Credentials;
use crate::table::TableId;
use crate::{proxy, retry_info};

const STREAMS: u16 = 4;
/// What the server may send ahead on each stream. It bounds memory while stdout is slow.
const WINDOW: u32 = 2 << 20;
/// One row may take 128 MB.
const LARGEST_MESSAGE: usize = 256 << 20;

/// A stream whose rows are all filtered out may say nothing for long.
const SILENCE: Duration = Duration::from_secs(600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Google's front ends allow a ping every 30 seconds.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// No attempt starts later than this into an outage. With a ping before and after, that stays under two minutes.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(15);
/// How long one call may wait in all, with no reply in between, when BigQuery says how long to wait.
const THROTTLE_PATIENCE: Duration = Duration::from_secs(600);
const ATTEMPTS: u32 = 7;
const FIRST_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(crate) struct Storage {
    client: BigQueryReadClient<Channel>,
    credentials: Option<Arc<Credentials>>,
    billing_project: String,
    streams: u16,
    /// Set once the run has waited out an outage, so that later tables do not wait again.
    outage: Arc<OnceLock<Error>>,
}

/// The attempts that have failed since the last reply.
struct Failures {
    count: u32,
    backoff: Backoff,
    unreachable_since: Option<Instant>,
    /// The sum of the waits that BigQuery asked for.
    throttled: Duration,
}

impl Default for Failures {
    fn default() -> Self {
        Self {
            count: 0,
            backoff: Backoff::new(FIRST_PAUSE),
            unreachable_since: None,
            throttled: Duration::ZERO,
        }
    }
}

/// Why a call failed for good.
pub(crate) enum Fault {
    /// The API will not serve this: a permission, a type or a filter is in the way, or the session has expired.
    Refused(String),
    Failed(Error),
}

/// Whether the cause of a refusal is a permission.
pub(crate) fn is_denial(cause: &str) -> bool {
    cause.starts_with(&format!("{:?}:", Code::PermissionDenied))
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) struct Session {
    pub(crate) schema: String,
    pub(crate) streams: Vec<String>,
    pub(crate) estimated_bytes: u64,
}

impl Storage {
    /// Connects on first use.
    pub(crate) fn new(
        config: &Config,
        endpoint: &Endpoint,
        credentials: Option<Arc<Credentials>>,
    ) -> Result<Self> {
        let unusable = |error: tonic::transport::Error| {
            Error::config(format!(
                "`storage_endpoint` cannot be used ({error}). Check it, and that root certificates are installed."
            ))
        };
        let streams = config.max_db_connections.unwrap_or(STREAMS);
        let mut channel =
            tonic::transport::Endpoint::from_shared(endpoint.url([""; 0]).origin().ascii_serialization())
                .map_err(unusable)?
                .connect_timeout(CONNECT_TIMEOUT)
                .http2_keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(PING_TIMEOUT)
                .initial_stream_window_size(WINDOW)
                .initial_connection_window_size(WINDOW * (u32::from(streams) + 1));
        if !endpoint.is_plain() {
            let tls = ClientTlsConfig::new()
                .with_native_roots()
                .timeout(CONNECT_TIMEOUT);
            channel = channel.tls_config(tls).map_err(unusable)?;
        }
        Ok(Self {
            client: BigQueryReadClient::new(proxy::channel(channel)?)
                .max_decoding_message_size(LARGEST_MESSAGE),
            credentials: credentials.filter(|_| !endpoint.is_plain()),
            billing_project: config.billing_project().to_owned(),
            streams,
            outage: Arc::default(),
        })
    }

    pub(crate) fn require_reachable(&self) -> Result<()> {
        match self.outage.get() {
            Some(error) => Err(error
                .clone()
                .context("BigQuery was unreachable earlier in this run")),
            None => Ok(()),
        }
    }

    pub(crate) async fn open(
        &self,
        table: &TableId,
        columns: Vec<String>,
        condition: Option<String>,
        time: Option<DateTime<Utc>>,
    ) -> Result<Session, Fault> {
        let table = format!(
            "projects/{}/datasets/{}/tables/{}",
            table.project_id, table.dataset_id, table.table_id
        );
        let snapshot_time = time.map(|time| prost_types::Timestamp {
            seconds: time.timestamp(),
            nanos: time.timestamp_subsec_nanos() as i32,
        });
        let avro = AvroSerializationOptions {
            enable_display_name_attribute: true,
        };
        let options = TableReadOptions {
            selected_fields: columns,
            row_restriction: condition.unwrap_or_default(),
            output_format_serialization_options: Some(
                OutputFormatSerializationOptions::AvroSerializationOptions(avro),
            ),
            ..Default::default()
        };
        let message = CreateReadSessionRequest {
            parent: format!("projects/{}", self.billing_project),
            read_session: Some(ReadSession {
                table: table.clone(),
                data_format: DataFormat::Avro.into(),
                table_modifiers: snapshot_time.map(|time| TableModifiers {
                    snapshot_time: Some(time),
                }),
                read_options: Some(options),
                ..Default::default()
            }),
            max_stream_count: self.streams.into(),
            ..Default::default()
        };
        let mut failures = Failures::default();
        let session = loop {
            let request = self.request(message.clone(), "read_session.table", &table).await;
            match answer(async { self.client.clone().create_read_session(request?).await }).await {
                Ok(session) => break session.into_inner(),
                Err(status) => self.pause(status, &mut failures).await?,
            }
        };
        let Some(Schema::AvroSchema(avro)) = session.schema else {
            return Err(Fault::Refused("it sent no Avro schema".to_owned()));
        };
        Ok(Session {
            schema: avro.schema,
            streams: session.streams.into_iter().map(|stream| stream.name).collect(),
            estimated_bytes: session
                .estimated_total_bytes_scanned
                .try_into()
                .unwrap_or_default(),
        })
    }

    pub(crate) fn rows(&self, stream: String, offset: u64) -> Rows {
        Rows {
            storage: self.clone(),
            stream,
            offset,
            replies: None,
        }
    }

    /// Google routes a call by the resource that a header names.
    async fn request<T>(&self, message: T, key: &str, resource: &str) -> Result<Request<T>, Status> {
        let mut request = Request::new(message);
        let route = form_urlencoded::Serializer::new(String::new())
            .append_pair(key, resource)
            .finish();
        let mut headers = vec![("x-goog-request-params", route)];
        if let Some(credentials) = &self.credentials {
            let bearer = credentials
                .bearer()
                .await
                .map_err(|error| match error.failure() {
                    Failure::Transient => Status::unavailable(error.to_string()),
                    _ => Status::permission_denied(error.to_string()),
                })?;
            headers.push(("authorization", bearer.expose().to_owned()));
        }
        for (name, value) in headers {
            request.metadata_mut().insert(
                name,
                value
                    .parse()
                    .map_err(|_| Status::invalid_argument("a header is not text"))?,
            );
        }
        Ok(request)
    }

    /// Waits before the next attempt, or says why there is none.
    async fn pause(&self, status: Status, failures: &mut Failures) -> Result<(), Fault> {
        let cause = format!("{:?}: {}", status.code(), status.message().trim_end_matches('.'));
        if status.code() == Code::ResourceExhausted
            && let Some(delay) = retry_info::delay(&status)
        {
            return Ok(wait_as_asked(delay.max(FIRST_PAUSE), &cause, failures).await?);
        }
        match status.code() {
            Code::Unauthenticated
                if self
                    .credentials
                    .as_ref()
                    .is_some_and(|credentials| credentials.renew()) => {}
            Code::Unavailable
            | Code::Internal
            | Code::Unknown
            | Code::Aborted
            | Code::Cancelled
            | Code::DeadlineExceeded
            | Code::ResourceExhausted => {}
            _ => return Err(Fault::Refused(cause)),
        }
        failures.count += 1;
        // A status with a source comes from the connection. One that is over a limit still comes from a live server.
        let is_unreachable = status.code() == Code::Unavailable
            || (status.source().is_some() && status.code() != Code::ResourceExhausted);
        let is_overdue = is_unreachable
            && failures
                .unreachable_since
                .get_or_insert_with(Instant::now)
                .elapsed()
                > OUTAGE_PATIENCE;
        if failures.count == ATTEMPTS || is_overdue {
            let error = Error::transient(format!(
                "The Storage Read API failed ({cause}). Check `storage_endpoint`, the network and `HTTPS_PROXY`, and run again, or turn \
                 off `use_storage_read_api`."
            ));
            if is_unreachable {
                self.outage.get_or_init(|| error.clone());
            }
            return Err(Fault::Failed(error));
        }
        log::warn!("Trying the Storage Read API again after: {cause}.");
        failures.backoff.wait().await;
        Ok(())
    }
}

/// BigQuery closes streams to share its capacity fairly. That is no fault, so it does not count as an attempt.
async fn wait_as_asked(delay: Duration, cause: &str, failures: &mut Failures) -> Result<()> {
    failures.throttled = failures.throttled.saturating_add(delay);
    if failures.throttled > THROTTLE_PATIENCE {
        return Err(Error::transient(format!(
            "The Storage Read API asks for a wait of over {} minutes ({cause}). Run again later, or lower \
             `max_db_connections`.",
            THROTTLE_PATIENCE.as_secs() / 60
        )));
    }
    // The server answered, so any outage has ended.
    failures.unreachable_since = None;
    log::info!(
        "The Storage Read API asks for a wait of {:.1} s ({cause}).",
        delay.as_secs_f32()
    );
    report_rate_limit(delay);
    tokio::time::sleep(delay).await;
    Ok(())
}

/// One stream of a session. After a broken call it goes on at the first row that it has not handed over.
pub(crate) struct Rows {
    storage: Storage,
    stream: String,
    offset: u64,
    replies: Option<Streaming<ReadRowsResponse>>,
}

impl Rows {
    /// The next rows in Avro, and how many they are.
    pub(crate) async fn next(&mut self) -> Result<Option<(Vec<u8>, u64)>, Fault> {
        let mut failures = Failures::default();
        loop {
            match answer(self.reply()).await {
                Ok(None) => return Ok(None),
                Ok(Some(ReadRowsResponse {
                    row_count: 0,
                    rows: None,
                    ..
                })) => failures = Failures::default(),
                Ok(Some(ReadRowsResponse {
                    row_count: count @ 0..,
                    rows: Some(read_rows_response::Rows::AvroRows(rows)),
                    ..
                })) => {
                    self.offset += count as u64;
                    return Ok(Some((rows.serialized_binary_rows, count as u64)));
                }
                Ok(Some(_)) => {
                    return Err(Error::system("The Storage Read API sent rows that are not Avro").into());
                }
                Err(status) => {
                    self.replies = None;
                    self.storage.pause(status, &mut failures).await?;
                }
            }
        }
    }

    async fn reply(&mut self) -> Result<Option<ReadRowsResponse>, Status> {
        if let Some(replies) = &mut self.replies {
            return replies.message().await;
        }
        let message = ReadRowsRequest {
            read_stream: self.stream.clone(),
            offset: self.offset as i64,
        };
        let request = self.storage.request(message, "read_stream", &self.stream).await?;
        let replies = self.storage.client.read_rows(request).await?.into_inner();
        self.storage
            .credentials
            .iter()
            .for_each(|credentials| credentials.note_accepted());
        self.replies.insert(replies).message().await
    }
}

async fn answer<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    timeout(SILENCE, call)
        .await
        .unwrap_or_else(|_| Err(Status::deadline_exceeded("no reply")))
}
