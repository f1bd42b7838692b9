//! What Postgres, S3 and Redis share: their URL, retries, connections and the lock.
//!
//! A silent server costs a run at most three timeouts: two attempts by the lock's heartbeat, and a save that
//! began just before the second one failed.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tidemark_files::s3::unknown_option;
pub(super) use tidemark_files::s3::{CONNECT_TIMEOUT, TIMEOUT, connection_error};
use tidemark_protocol::{Backoff, Error, Failure, Result, lock};
use url::Url;

use super::escapes::decode;
use super::{Lock, Store, Version, lease, unique_token};
use crate::common::{logger, runtime};

/// No attempt starts later than this after the first.
const RETRY_PERIOD: Duration = Duration::from_secs(40);

const ATTEMPTS: u32 = 4;
/// The pauses add up to about 4 s, which outlasts a quick restart of the server.
const FIRST_PAUSE: Duration = Duration::from_millis(600);

/// The operations of a [`Store`] on one kind of server, each tried once. [`open`] adds retries and the lock.
pub(super) trait Backend: Send + Sync + 'static {
    fn get(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>>;

    /// Every attempt at one write has the same token. Finding it stored is success: only a reply was lost.
    fn put(&self, key: &str, text: &str, expected: Option<&Version>, token: &str) -> Result<Option<Version>>;

    fn delete(&self, key: &str) -> Result<()>;

    fn keys(&self) -> Result<Vec<String>>;
}

struct Remote<S> {
    backend: S,
    /// The URL without its credentials and options.
    name: String,
    /// Set once the server has stayed silent. Later calls fail at once, so that a run waits only once.
    silence: OnceLock<Error>,
}

pub(super) fn open<S: Backend>(location: &str, new: fn(Url) -> Result<S>) -> Result<Arc<dyn Store>> {
    let url = parse(location)?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let name = format!(
        "The state store {}://{}{port}{}",
        url.scheme(),
        host(&url),
        url.path()
    );
    let backend = new(url).map_err(|error| error.context(&name))?;
    Ok(Arc::new(Remote {
        backend,
        name,
        silence: OnceLock::new(),
    }))
}

fn parse(location: &str) -> Result<Url> {
    let invalid = |cause: &str| {
        Error::config(format!(
            "`state` is not a valid URL ({cause}). In a password, write / ? # and @ as %2F %3F %23 and %40."
        ))
    };
    let url = Url::parse(location).map_err(|cause| invalid(&cause.to_string()))?;
    // An unescaped / ? or # in a password ends the host early, and the rest would be shown as a path.
    let first_option = url
        .query()
        .and_then(|query| query.split('=').next())
        .unwrap_or_default();
    if first_option.contains('@') || url.path().contains('@') || url.fragment().is_some() {
        return Err(invalid("a character is out of place"));
    }
    if let Some(password) = url.password() {
        logger::hide(password, "***");
        logger::hide(&decode(password), "***");
    }
    for (name, value) in url.query_pairs() {
        if ["password", "secret", "token", "customer_key"]
            .iter()
            .any(|word| name.contains(word))
        {
            logger::hide(&value, "***");
        }
    }
    Ok(url)
}

pub(super) fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default()
}

pub(super) fn option(url: &Url, name: &str) -> Option<String> {
    url.query_pairs()
        .find(|(found, _)| found == name)
        .map(|(_, value)| value.into_owned())
}

/// The clients ignore what they do not know, so a misspelt `sslmode` would go unnoticed.
pub(super) fn allow_options(url: &Url, known: &[&str]) -> Result<()> {
    for (name, _) in url.query_pairs() {
        if !known.contains(&name.as_ref()) {
            return Err(unknown_option(&name, known));
        }
    }
    Ok(())
}

/// Waits for a request of an asynchronous client, for at most `limit`.
pub(super) fn block_on<T>(limit: Duration, request: impl Future<Output = T>) -> Result<T> {
    runtime::block_on(limit, request)?
        .ok_or_else(|| connection_error(&format!("no reply in {} s", limit.as_secs())))
}

/// Idle connections. With only one, a large save would hold up the lock's heartbeat.
pub(super) struct Pool<C>(Mutex<Vec<C>>);

impl<C> Pool<C> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub(super) fn with<T>(
        &self,
        connect: impl FnOnce() -> Result<C>,
        work: impl FnOnce(&mut C) -> Result<T>,
    ) -> Result<T> {
        let idle = lock(&self.0).pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => connect()?,
        };
        // What broke one connection has most likely broken all.
        let outcome = work(&mut connection).inspect_err(|_| lock(&self.0).clear())?;
        lock(&self.0).push(connection);
        Ok(outcome)
    }
}

impl<S> Remote<S> {
    fn retry<T>(&self, attempt: impl Fn(&S) -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let mut backoff = Backoff::new(FIRST_PAUSE);
        let mut failures = 0;
        loop {
            if let Some(error) = self.silence.get() {
                return Err(error.clone());
            }
            let error = match attempt(&self.backend).map_err(|error| error.context(&self.name)) {
                Err(error) if error.failure() == Failure::Transient => error,
                outcome => return outcome,
            };
            failures += 1;
            let pause = backoff.next_pause();
            if failures == ATTEMPTS || start.elapsed() + pause >= RETRY_PERIOD {
                if start.elapsed() >= TIMEOUT {
                    let _ = self.silence.set(error.clone());
                }
                return Err(error);
            }
            log::debug!("Trying again after: {error}");
            std::thread::sleep(pause);
        }
    }
}

impl<S: Backend> Store for Remote<S> {
    fn get(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>> {
        self.retry(|backend| backend.get(key))
    }

    fn put(&self, key: &str, text: &str, expected: Option<&Version>) -> Result<Option<Version>> {
        let token = unique_token();
        self.retry(|backend| backend.put(key, text, expected, &token))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.retry(|backend| backend.delete(key))
    }

    fn keys(&self) -> Result<Vec<String>> {
        self.retry(S::keys)
    }

    fn lock(self: Arc<Self>, key: &str) -> Result<Option<Lock>> {
        lease::acquire(self, key)
    }
}
