//! A document that is too large to hold, read as it arrives.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use tokio::runtime::Handle;

/// The body of a successful reply. Reading it blocks, so do that in `spawn_blocking`.
pub struct Download {
    pub(crate) response: reqwest::Response,
    pub(crate) chunk: Bytes,
    pub(crate) runtime: Handle,
}

impl Download {
    /// Its ETag.
    pub fn tag(&self) -> Option<&str> {
        self.response.headers().get("etag")?.to_str().ok()
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let chunk = self.runtime.block_on(self.response.chunk());
            match chunk
                .map_err(|error| io::Error::new(io::ErrorKind::ConnectionAborted, error.without_url()))?
            {
                Some(chunk) => self.chunk = chunk,
                None => break,
            }
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
