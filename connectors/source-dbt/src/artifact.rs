//! One of dbt's files, on disk or on the web.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

use tidemark_http::{Api, Client, Download, Endpoint, Method, Reply, Request};
use tidemark_protocol::{Error, Result, Secret, input};
use xxhash_rust::xxh3::Xxh3;

use crate::scanner::{ScanError, Scanner};

pub(crate) type Input = Box<dyn Read + Send>;

pub(crate) struct Artifact {
    /// The config key, which is also the file's name without `.json`.
    pub(crate) key: &'static str,
    location: Location,
}

enum Location {
    Path(String),
    Web(Box<WebFile>),
}

struct WebFile {
    client: Client<FileServer>,
    request: Request,
}

/// Holds the value of the `Authorization` header, if there is a token.
struct FileServer(Option<Secret>);

impl Api for FileServer {
    const NAME: &'static str = "The server";
    const FOLLOWS_REDIRECTS: bool = true;

    async fn authorization(&self) -> Result<Option<Secret>> {
        Ok(self.0.clone())
    }

    fn explain(&self, reply: &Reply) -> String {
        if reply.status.is_client_error() {
            "Check the address, and `token`.".to_owned()
        } else {
            "Run again later.".to_owned()
        }
    }
}

impl Artifact {
    pub(crate) fn new(key: &'static str, location: &Secret, token: Option<&Secret>) -> Result<Self> {
        let location = location.expose().trim();
        if !location.contains("://") || location.starts_with("file://") {
            return Ok(Self {
                key,
                location: Location::Path(location.trim_start_matches("file://").to_owned()),
            });
        }
        let endpoint = Endpoint::new(key, location)?;
        let request = Request::new(Method::GET, endpoint.root().clone(), None);
        let client = Client::new(
            endpoint,
            FileServer(token.map(|token| tidemark_http::bearer(token.expose()))),
        )?;
        Ok(Self {
            key,
            location: Location::Web(Box::new(WebFile { client, request })),
        })
    }

    /// A hash of a local file, or the ETag of a web file. `None` if the server sends no ETag.
    pub(crate) async fn version(&self) -> Result<Option<String>> {
        if let Location::Web(web) = &self.location {
            return Ok(self.download(web).await?.etag().map(str::to_owned));
        }
        self.with_bytes(|mut bytes| {
            let mut hash = Xxh3::new();
            io::copy(&mut io::BufReader::with_capacity(1 << 18, &mut bytes), &mut hash)
                .map_err(ScanError::Unreadable)?;
            Ok(Some(format!("{:032x}", hash.digest128())))
        })
        .await
    }

    /// Runs `scan` on the file's text, on a thread that may block.
    pub(crate) async fn scan<T: Send + 'static>(
        &self,
        scan: impl FnOnce(&mut Scanner<Input>) -> Result<T, ScanError> + Send + 'static,
    ) -> Result<T> {
        self.with_bytes(|bytes| scan(&mut Scanner::new(Box::new(input::decode(bytes)))))
            .await
    }

    async fn with_bytes<T: Send + 'static>(
        &self,
        work: impl FnOnce(Input) -> Result<T, ScanError> + Send + 'static,
    ) -> Result<T> {
        let bytes: Input = match &self.location {
            Location::Path(path) => {
                Box::new(File::open(path).map_err(|error| self.with_name(input::unreadable(error)))?)
            }
            Location::Web(web) => Box::new(self.download(web).await?),
        };
        let outcome = tokio::task::spawn_blocking(|| work(bytes))
            .await
            .map_err(Error::unexpected)?;
        outcome.map_err(|error| self.with_name(self.explain(error)))
    }

    fn explain(&self, error: ScanError) -> Error {
        match error {
            ScanError::Unreadable(error) if error.kind() == ErrorKind::ConnectionAborted => {
                Error::transient(format!("the download broke off ({error}). Run again.")).with_cause(error)
            }
            ScanError::Unreadable(error) => input::unreadable(error),
            ScanError::Incomplete(cause) => Error::config(format!(
                "it may lack columns, as dbt met an error while writing it ({cause}). Fix that and run `dbt \
                 docs generate` again, or take `catalog` out of the config."
            )),
            ScanError::Invalid(cause) => Error::config(format!(
                "it is not a whole {}.json ({cause}). Give the one that dbt writes into its target folder.",
                self.key
            )),
        }
    }

    async fn download(&self, web: &WebFile) -> Result<Download> {
        web.client
            .download(&web.request)
            .await
            .map_err(|error| self.with_name(error))
    }

    /// Adds the file's name to an error. A URL may hold a signature, so only a local path is shown, and
    /// without anything that looks like a query.
    fn with_name(&self, error: Error) -> Error {
        match &self.location {
            Location::Path(path) => error.context(format!(
                "`{}` ({})",
                self.key,
                path.split('?').next().unwrap_or_default()
            )),
            Location::Web(_) => error.context(format!("`{}`", self.key)),
        }
    }
}
