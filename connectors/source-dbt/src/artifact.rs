//! One of dbt's files, on disk or on the web.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

use tidemark_http::{Api, Client, Download, Endpoint, Method, Reply, Request};
use tidemark_protocol::{Error, Result, Secret, input};
use xxhash_rust::xxh3::Xxh3;

use crate::scanner::{Fault, Scanner};

pub(crate) type Text = Box<dyn Read + Send>;

pub(crate) struct Artifact {
    /// The config key, which is also what dbt calls the file.
    pub(crate) key: &'static str,
    place: Place,
}

enum Place {
    Path(String),
    Web(Box<Web>),
}

struct Web {
    client: Client<Host>,
    request: Request,
}

struct Host(Option<Secret>);

impl Api for Host {
    const NAME: &'static str = "The server";
    const FOLLOWS_REDIRECTS: bool = true;

    async fn authorization(&self) -> Result<Option<Secret>> {
        Ok(self.0.clone())
    }

    fn explain(&self, reply: &Reply) -> String {
        if reply.status.is_client_error() {
            "Check the address, and `token`."
        } else {
            "Run again later."
        }
        .to_owned()
    }
}

impl Artifact {
    pub(crate) fn new(key: &'static str, place: &Secret, token: Option<&Secret>) -> Result<Self> {
        let place = place.expose().trim();
        if !place.contains("://") || place.starts_with("file://") {
            return Ok(Self {
                key,
                place: Place::Path(place.trim_start_matches("file://").to_owned()),
            });
        }
        let endpoint = Endpoint::new(key, place)?;
        let request = Request::new(Method::GET, endpoint.root().clone(), None);
        let client = Client::new(
            endpoint,
            Host(token.map(|token| tidemark_http::bearer(token.expose()))),
        )?;
        Ok(Self {
            key,
            place: Place::Web(Box::new(Web { client, request })),
        })
    }

    /// The file's hash, or the server's ETag if it gives one.
    pub(crate) async fn version(&self) -> Result<Option<String>> {
        if let Place::Web(web) = &self.place {
            return Ok(self.download(web).await?.tag().map(str::to_owned));
        }
        self.with_bytes(|mut bytes| {
            let mut hash = Xxh3::new();
            io::copy(&mut io::BufReader::with_capacity(1 << 18, &mut bytes), &mut hash)
                .map_err(Fault::Unreadable)?;
            Ok(Some(format!("{:032x}", hash.digest128())))
        })
        .await
    }

    /// Runs `scan` on the file's text.
    pub(crate) async fn scan<T: Send + 'static>(
        &self,
        scan: impl FnOnce(&mut Scanner<Text>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        self.with_bytes(|bytes| scan(&mut Scanner::new(Box::new(input::decode(bytes)))))
            .await
    }

    async fn with_bytes<T: Send + 'static>(
        &self,
        work: impl FnOnce(Text) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        let bytes: Text = match &self.place {
            Place::Path(path) => {
                Box::new(File::open(path).map_err(|error| self.named(input::unreadable(error)))?)
            }
            Place::Web(web) => Box::new(self.download(web).await?),
        };
        let outcome = tokio::task::spawn_blocking(|| work(bytes))
            .await
            .map_err(Error::system)?;
        outcome.map_err(|fault| {
            self.named(match fault {
                Fault::Unreadable(error) if error.kind() == ErrorKind::ConnectionAborted => {
                    Error::transient(format!("the download broke off ({error}). Run again."))
                }
                Fault::Unreadable(error) => input::unreadable(error),
                Fault::Incomplete(cause) => Error::config(format!(
                    "it may lack columns, as dbt met an error while writing it ({cause}). Fix that and run `dbt docs \
                     generate` again, or take `catalog` out of the config."
                )),
                Fault::Invalid(cause) => Error::config(format!(
                    "it is not a whole {0}.json ({cause}). Give the one that dbt writes into its target folder.",
                    self.key
                )),
            })
        })
    }

    async fn download(&self, web: &Web) -> Result<Download> {
        web.client
            .download(&web.request)
            .await
            .map_err(|error| self.named(error))
    }

    /// An address may hold a signature, so only a path is shown, less what looks like a query.
    fn named(&self, error: Error) -> Error {
        match &self.place {
            Place::Path(path) => error.context(format!(
                "`{}` ({})",
                self.key,
                path.split('?').next().unwrap_or_default()
            )),
            Place::Web(_) => error.context(format!("`{}`", self.key)),
        }
    }
}
