//! What Postgres, S3 and Redis share: their URL, retries, connections and the lock.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use tidemark_protocol::{Error, Failure, Result, closest_match};
use tokio::runtime::{Builder, Runtime};
use url::Url;

use super::escapes::decode;
use super::{Lock, Store, Version, lease, unique_token};
use crate::console;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Enough for a state of several megabytes on a slow link. A silent server costs a run at most three of these: two
/// attempts by the lock's heartbeat, and a save that began just before the second one failed.
pub(super) const TIMEOUT: Duration = Duration::from_secs(35);
/// No attempt starts later than this after the first.
const RETRY_PERIOD: Duration = Duration::from_secs(40);

const PAUSES: [Duration; 3] = [
    Duration::from_millis(100),
    Duration::from_secs(1),
    Duration::from_secs(3),
];

/// Single attempts at what [`Store`] does.
pub(super) trait Server: Send + Sync + 'static {
    fn get(&self, key: &str) -> Result<Option<(String, Version)>>;

    /// Every attempt at one write has the same token. Finding it stored is success: only a reply was lost.
    fn put(&self, key: &str, text: &str, expected: Option<&Version>, token: &str) -> Result<Option<Version>>;

    fn delete(&self, key: &str) -> Result<()>;

    fn keys(&self) -> Result<Vec<String>>;
}

struct Remote<S> {
    server: S,
    /// The URL without its credentials and options.
    name: String,
    /// Set once the server has stayed silent. Later calls fail at once, so that a run waits only once.
    silence: OnceLock<Error>,
}

pub(super) fn open<S: Server>(location: &str, new: fn(Url) -> Result<S>) -> Result<Arc<dyn Store>> {
    let url = parse(location)?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let name = format!(
        "The state store {}://{}{port}{}",
        url.scheme(),
        host(&url),
        url.path()
    );
    let server = new(url).map_err(|error| error.context(&name))?;
    Ok(Arc::new(Remote {
        server,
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
    // Such a character ends the host early, and the rest of the password would be shown as a path.
    let mut rest = url.query().into_iter().flat_map(|query| query.split('=').next());
    if rest.any(|name| name.contains('@')) || url.path().contains('@') || url.fragment().is_some() {
        return Err(invalid("a character is out of place"));
    }
    for password in url
        .password()
        .into_iter()
        .flat_map(|password| [password.to_owned(), decode(password)])
    {
        console::hide(&password, "***");
    }
    for (name, value) in url.query_pairs() {
        if ["password", "secret", "token", "customer_key"]
            .iter()
            .any(|word| name.contains(word))
        {
            console::hide(&value, "***");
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
    let unknown = url
        .query_pairs()
        .find(|(name, _)| !known.contains(&name.as_ref()));
    unknown.map_or(Ok(()), |(name, _)| Err(unknown_option(&name, known)))
}

pub(super) fn unknown_option(name: &str, known: &[&str]) -> Error {
    let choices = closest_match(name, known.iter().copied()).map_or_else(|| known.join(", "), str::to_owned);
    // The name is not shown: it may be the rest of a password that holds a `&`.
    Error::config(format!(
        "its URL has an unknown option. Use {choices}. In a value, write & as %26."
    ))
}

/// For a failure below the server's own protocol.
pub(super) fn unreachable(cause: &str) -> Error {
    if cause.contains("certificate") {
        return Error::config(format!(
            "TLS failed ({cause}). Check the host's name, and give your authority's certificate in SSL_CERT_FILE."
        ));
    }
    Error::transient(format!(
        "it does not answer ({cause}). Check its address and that it is up, then run again."
    ))
}

/// Waits for an asynchronous client, from any thread.
pub(super) fn block_on<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());
    let runtime = RUNTIME.as_ref().map_err(Error::system)?;
    let outcome = runtime.block_on(async { tokio::time::timeout(limit, work).await });
    outcome.map_err(|_| unreachable(&format!("no reply in {} s", limit.as_secs())))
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
        let idle = self.idle().pop();
        let mut connection = idle.map_or_else(connect, Ok)?;
        // What broke one connection has most likely broken all.
        let outcome = work(&mut connection).inspect_err(|_| self.idle().clear())?;
        self.idle().push(connection);
        Ok(outcome)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<C>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S> Remote<S> {
    fn retry<T>(&self, attempt: impl Fn(&S) -> Result<T>) -> Result<T> {
        let (start, mut pauses) = (Instant::now(), PAUSES.into_iter());
        loop {
            if let Some(error) = self.silence.get() {
                return Err(error.clone());
            }
            let error = match attempt(&self.server).map_err(|error| error.context(&self.name)) {
                Err(error) if error.failure() == Failure::Transient => error,
                outcome => return outcome,
            };
            match pauses.next() {
                Some(pause) if start.elapsed() + pause < RETRY_PERIOD => {
                    log::debug!("Trying again after: {error}");
                    std::thread::sleep(pause);
                }
                _ if start.elapsed() >= TIMEOUT => return Err(self.silence.get_or_init(|| error).clone()),
                _ => return Err(error),
            }
        }
    }
}

impl<S: Server> Store for Remote<S> {
    fn get(&self, key: &str) -> Result<Option<(String, Version)>> {
        self.retry(|server| server.get(key))
    }

    fn put(&self, key: &str, text: &str, expected: Option<&Version>) -> Result<Option<Version>> {
        let token = unique_token();
        self.retry(|server| server.put(key, text, expected, &token))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.retry(|server| server.delete(key))
    }

    fn keys(&self) -> Result<Vec<String>> {
        self.retry(S::keys)
    }

    fn lock(self: Arc<Self>, key: &str) -> Result<Option<Lock>> {
        lease::acquire(self, key)
    }
}
