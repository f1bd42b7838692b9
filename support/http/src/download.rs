//! A document that is too large to hold, read as it arrives.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use tokio::runtime::Handle;

/// The body of a successful reply. Reading blocks, so read it inside `spawn_blocking`. A broken connection
/// is reported as [`io::ErrorKind::ConnectionAborted`].
pub struct Download {
    pub(crate) response: reqwest::Response,
    pub(crate) chunk: Bytes,
    pub(crate) runtime: Handle,
}

impl Download {
    /// The reply's `ETag` header.
    pub fn etag(&self) -> Option<&str> {
        self.response.headers().get("etag")?.to_str().ok()
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match self.runtime.block_on(self.response.chunk()) {
                Ok(Some(chunk)) => self.chunk = chunk,
                Ok(None) => break,
                Err(error) => {
                    return Err(io::Error::new(
                        io::ErrorKind::ConnectionAborted,
                        error.without_url(),
                    ));
                }
            }
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
