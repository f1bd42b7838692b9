//! Reads one stream of a session.
//!
//! The offset advances only when rows are returned to the caller, and a broken call is restarted at that
//! offset. So a retry neither skips nor repeats a row.

use gcp_bigquery_client::google::cloud::bigquery::storage::v1::read_rows_response::Rows;
use gcp_bigquery_client::google::cloud::bigquery::storage::v1::{ReadRowsRequest, ReadRowsResponse};
use tidemark_protocol::Error;
use tonic::{Status, Streaming};

use super::retry::{Retries, with_timeout};
use super::{ReadError, Storage};

pub(crate) struct RowStream {
    storage: Storage,
    name: String,
    offset: u64,
    /// The open `ReadRows` call, if there is one.
    replies: Option<Streaming<ReadRowsResponse>>,
}

impl RowStream {
    pub(crate) fn new(storage: &Storage, name: String, offset: u64) -> Self {
        Self {
            storage: storage.clone(),
            name,
            offset,
            replies: None,
        }
    }

    /// The next block of Avro rows and its row count, or `None` at the end of the stream.
    pub(crate) async fn next(&mut self) -> Result<Option<(Vec<u8>, u64)>, ReadError> {
        let mut retries = Retries::new();
        loop {
            let reply = match with_timeout(self.next_reply()).await {
                Ok(Some(reply)) => reply,
                Ok(None) => return Ok(None),
                Err(status) => {
                    self.replies = None;
                    retries.wait(&self.storage, status).await?;
                    continue;
                }
            };
            match (reply.rows, u64::try_from(reply.row_count)) {
                // A reply with no rows still shows that the server is alive.
                (None, Ok(0)) => retries = Retries::new(),
                (Some(Rows::AvroRows(rows)), Ok(count)) => {
                    self.offset += count;
                    return Ok(Some((rows.serialized_binary_rows, count)));
                }
                _ => return Err(Error::system("The Storage Read API sent rows that are not Avro").into()),
            }
        }
    }

    async fn next_reply(&mut self) -> Result<Option<ReadRowsResponse>, Status> {
        if let Some(replies) = &mut self.replies {
            return replies.message().await;
        }
        let message = ReadRowsRequest {
            read_stream: self.name.clone(),
            offset: self.offset as i64,
        };
        let request = self.storage.request(message, "read_stream", &self.name).await?;
        let replies = self.storage.client.read_rows(request).await?.into_inner();
        if let Some(credentials) = &self.storage.credentials {
            credentials.note_accepted();
        }
        self.replies.insert(replies).message().await
    }
}
