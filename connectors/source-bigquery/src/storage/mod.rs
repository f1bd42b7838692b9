//! The Storage Read API: opens read sessions, and reads their streams from any row offset.
//!
//! A stream may send nothing for a long time while BigQuery filters rows. HTTP/2 pings tell such a stream
//! from a dead network, because a live server still answers them.

mod error;
mod proxy;
mod retry;
mod retry_info;
mod row_stream;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use chrono::{DateTime, Utc};
use gcp_bigquery_client::google::cloud::bigquery::storage::v1::big_query_read_client::BigQueryReadClient;
use gcp_bigquery_client::google::cloud::bigquery::storage::v1::read_session::table_read_options::OutputFormatSerializationOptions;
use gcp_bigquery_client::google::cloud::bigquery::storage::v1::read_session::{
    Schema, TableModifiers, TableReadOptions,
};
use gcp_bigquery_client::google::cloud::bigquery::storage::v1::{
    AvroSerializationOptions, CreateReadSessionRequest, DataFormat, ReadSession,
};
use tidemark_http::Endpoint;
use tidemark_protocol::{Error, Failure, Result};
use tonic::transport::{Channel, ClientTlsConfig};
use tonic::{Request, Status};

use crate::config::Config;
use crate::credentials::Credentials;
use crate::table::TableId;

pub(crate) use error::{ReadError, Refusal};
use retry::{Retries, with_timeout};
pub(crate) use row_stream::RowStream;

const DEFAULT_MAX_STREAMS: u16 = 4;
/// How many bytes the server may send ahead on each stream. This bounds memory while stdout is slow.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// One row may take 128 MB.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Google's front ends allow a ping every 30 seconds.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Storage {
    client: BigQueryReadClient<Channel>,
    credentials: Option<Arc<Credentials>>,
    billing_project: String,
    max_streams: u16,
    /// Set when retries have run out during an outage, so that later tables fail at once.
    outage: Arc<OnceLock<Error>>,
}

/// A read session: a fixed set of rows, divided among named streams.
pub(crate) struct Session {
    /// The Avro schema, as JSON.
    pub(crate) schema: String,
    pub(crate) streams: Vec<String>,
    pub(crate) estimated_bytes: u64,
}

impl Storage {
    /// Builds a client that connects on first use.
    pub(crate) fn new(
        config: &Config,
        endpoint: &Endpoint,
        credentials: Option<Arc<Credentials>>,
    ) -> Result<Self> {
        let unusable = |error: tonic::transport::Error| {
            Error::config(format!(
                "`storage_endpoint` cannot be used ({error}). Check it, and that root certificates are \
                 installed."
            ))
            .with_cause(error)
        };
        let max_streams = config.max_db_connections.unwrap_or(DEFAULT_MAX_STREAMS);
        let mut channel =
            tonic::transport::Endpoint::from_shared(endpoint.root().origin().ascii_serialization())
                .map_err(unusable)?
                .connect_timeout(CONNECT_TIMEOUT)
                .http2_keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(PING_TIMEOUT)
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(STREAM_WINDOW_BYTES * (u32::from(max_streams) + 1));
        if !endpoint.is_plain() {
            let tls = ClientTlsConfig::new()
                .with_native_roots()
                .timeout(CONNECT_TIMEOUT);
            channel = channel.tls_config(tls).map_err(unusable)?;
        }
        Ok(Self {
            client: BigQueryReadClient::new(proxy::channel(channel)?)
                .max_decoding_message_size(MAX_MESSAGE_BYTES),
            credentials: credentials.filter(|_| !endpoint.is_plain()),
            billing_project: config.billing_project().to_owned(),
            max_streams,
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

    /// Opens a session on the rows that meet `condition`, as they were at `time` (by default, now).
    pub(crate) async fn open(
        &self,
        table: &TableId,
        columns: Vec<String>,
        condition: Option<String>,
        time: Option<DateTime<Utc>>,
    ) -> Result<Session, ReadError> {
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
            max_stream_count: self.max_streams.into(),
            ..Default::default()
        };
        let mut retries = Retries::new();
        let session = loop {
            let request = self.request(message.clone(), "read_session.table", &table).await;
            match with_timeout(async { self.client.clone().create_read_session(request?).await }).await {
                Ok(session) => break session.into_inner(),
                Err(status) => retries.wait(self, status).await?,
            }
        };
        let Some(Schema::AvroSchema(avro)) = session.schema else {
            return Err(ReadError::refused("it sent no Avro schema"));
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

    /// Adds the credentials to a message, and the header by which Google routes the call to `resource`.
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
            let value = value
                .parse()
                .map_err(|_| Status::invalid_argument("a header is not text"))?;
            request.metadata_mut().insert(name, value);
        }
        Ok(request)
    }
}
