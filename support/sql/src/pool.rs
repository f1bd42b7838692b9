//! A bounded pool of connections.
//!
//! An idle connection is pinged before it is used again. The pool gives up on a server that has gone silent,
//! or has stayed unreachable through all of a stream's retries. Every later request then fails at once, so a
//! run waits for an outage only once, not once for each stream.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tidemark_net::watchdog::{Monitor, Watchdog};
use tidemark_protocol::{Error, Result, lock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

/// The start of a comment on every statement, which identifies Tidemark's statements in the server's list of
/// sessions.
pub const MARKER: &str = "/* tidemark ";

/// The server may have closed a connection that was idle for this long.
pub const IDLE_BEFORE_PING: Duration = Duration::from_millis(250);

/// A connection whose ping takes longer is replaced.
pub const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// If a login takes this long to fail, the pool gives up on the server rather than wait as long again.
const SLOW_FAILURE: Duration = Duration::from_secs(10);

/// Even on one core, some connections then have rows to decode while the others wait for a distant server.
const DEFAULT_SIZE: usize = 4;

/// A server that never answers sooner than this counts as distant.
const DISTANT_ROUND_TRIP: Duration = Duration::from_millis(8);

/// A server that can be logged in to.
pub trait Connect: Monitor {
    /// An open connection.
    type Connection: Send;

    /// Opens a connection.
    fn connect(self: &Arc<Self>) -> impl Future<Output = Result<Self::Connection>> + Send;

    /// Makes one round trip. Returns whether it worked.
    fn ping(connection: &mut Self::Connection) -> impl Future<Output = bool> + Send;

    /// The SQL condition by which [`Monitor::activity`] finds this connection's session. The connection's
    /// statements start with `marker`.
    fn session(connection: &Self::Connection, marker: &str) -> String;
}

/// The connections of one run.
pub struct Pool<S: Connect> {
    /// The server that the connections lead to.
    pub server: Arc<S>,
    /// A SQL comment to start each statement with: [`MARKER`] and a random id of this run.
    pub marker: String,
    /// Each connection with the time when it was given back.
    idle: Mutex<Vec<(S::Connection, Instant)>>,
    permits: Arc<Semaphore>,
    background_logins: Mutex<JoinSet<()>>,
    size: AtomicUsize,
    next_lease_id: AtomicU64,
    /// Whether a connection was dropped while in use.
    has_abandoned_query: AtomicBool,
    /// Whether the last request for a connection failed.
    is_unreachable: AtomicBool,
    is_distant: AtomicBool,
    /// Why the run has given up on the server.
    outage: Mutex<Option<Error>>,
}

/// Permission to use one connection. If the lease is dropped without [`give_back`](Self::give_back), its
/// query may still be running, and is cancelled when the run ends.
pub struct Lease<S: Connect> {
    pool: Arc<Pool<S>>,
    /// SQL comments to start each statement with: the pool's marker and this lease's number.
    pub marker: String,
    watchdog: Watchdog<S>,
    is_returned: bool,
    _permit: OwnedSemaphorePermit,
}

impl<S: Connect> Pool<S> {
    /// Opens no connection yet.
    pub fn new(server: S, limit: Option<u16>) -> Arc<Self> {
        let size = limit.map_or(DEFAULT_SIZE, usize::from);
        Arc::new(Self {
            server: Arc::new(server),
            marker: format!("{MARKER}{:016x} */", fastrand::u64(..)),
            idle: Mutex::default(),
            permits: Arc::new(Semaphore::new(size)),
            background_logins: Mutex::default(),
            size: size.into(),
            next_lease_id: 0.into(),
            has_abandoned_query: false.into(),
            is_unreachable: false.into(),
            is_distant: true.into(),
            outage: Mutex::default(),
        })
    }

    /// How many connections can be in use at once.
    pub fn size(&self) -> usize {
        self.size.load(Ordering::Relaxed)
    }

    /// Notes how long the server took to answer a request.
    pub fn note_round_trip(&self, elapsed: Duration) {
        if elapsed < DISTANT_ROUND_TRIP {
            self.is_distant.store(false, Ordering::Relaxed);
        }
    }

    /// Whether every round trip so far was slow, so that it pays to make fewer.
    pub fn is_distant(&self) -> bool {
        self.is_distant.load(Ordering::Relaxed)
    }

    /// Waits for a connection.
    pub async fn acquire(self: &Arc<Self>) -> Result<(S::Connection, Lease<S>)> {
        loop {
            let permit = Arc::clone(&self.permits)
                .acquire_owned()
                .await
                .map_err(Error::system)?;
            if let Some(error) = lock(&self.outage).clone() {
                return Err(error);
            }
            let idle = self.working_idle_connection().await;
            let began = Instant::now();
            let outcome = match idle {
                Some(connection) => Ok(connection),
                // A login is a large future, which would otherwise be part of every query's.
                None => Box::pin(self.server.connect()).await,
            };
            let error = match outcome {
                Ok(connection) => {
                    self.is_unreachable.store(false, Ordering::Relaxed);
                    let lease = self.lease(&connection, permit);
                    return Ok((connection, lease));
                }
                Err(error) => error,
            };
            // The role may have a connection limit, so carry on with the connections that are already open.
            if !self.shrink() {
                self.is_unreachable.store(true, Ordering::Relaxed);
                if began.elapsed() >= SLOW_FAILURE {
                    self.give_up(&error);
                }
                return Err(error);
            }
            log::info!("Reading on fewer connections, because one more was refused: {error}");
            permit.forget();
        }
    }

    /// Logs in, side by side and in the background, until all connections are open. A request meanwhile gets
    /// whichever connection is free first, so that no query waits for a login's round trips.
    pub fn open_all(self: &Arc<Self>) {
        let mut logins = lock(&self.background_logins);
        while logins.try_join_next().is_some() {}
        let idle = lock(&self.idle);
        for _ in idle.len()..self.permits.available_permits() {
            let Ok(permit) = Arc::clone(&self.permits).try_acquire_owned() else {
                return;
            };
            let pool = Arc::clone(self);
            logins.spawn(async move {
                // After a failure, the request that needs this connection logs in again and handles the error.
                if let Ok(connection) = pool.server.connect().await {
                    lock(&pool.idle).push((connection, Instant::now()));
                }
                drop(permit);
            });
        }
    }

    /// Removes the idle connections, so that the caller can close or discard them.
    pub fn take_idle(&self) -> Vec<S::Connection> {
        lock(&self.idle)
            .drain(..)
            .map(|(connection, _)| connection)
            .collect()
    }

    /// Stops any logins, waits until no connection is in use, and runs `cancel` if one was dropped with a query running.
    pub async fn cancel_abandoned<T>(&self, cancel: impl Future<Output = Result<T>>) {
        lock(&self.background_logins).abort_all();
        let _ = self.permits.acquire_many(self.size() as u32).await;
        // Cancelling needs a new connection, which may work even though the old ones went silent. The caller
        // limits how long it takes.
        lock(&self.outage).take();
        if self.has_abandoned_query.load(Ordering::Relaxed)
            && let Err(error) = cancel.await
        {
            log::warn!("A query may still be running, since logging in to cancel it failed: {error}");
        }
    }

    /// Whether the last request for a connection failed.
    pub(crate) fn is_unreachable(&self) -> bool {
        self.is_unreachable.load(Ordering::Relaxed)
    }

    /// Makes every later request for a connection fail with this error.
    pub(crate) fn give_up(&self, error: &Error) {
        lock(&self.outage).get_or_insert_with(|| error.clone());
    }

    pub(crate) fn has_given_up(&self) -> bool {
        lock(&self.outage).is_some()
    }

    async fn working_idle_connection(&self) -> Option<S::Connection> {
        let (mut connection, since) = lock(&self.idle).pop()?;
        if since.elapsed() < IDLE_BEFORE_PING
            || tokio::time::timeout(PING_TIMEOUT, S::ping(&mut connection)).await == Ok(true)
        {
            return Some(connection);
        }
        // The other connections have been idle for longer, so they are probably closed too.
        self.take_idle();
        None
    }

    /// Reduces the pool's size by one, if another connection is in use or idle. Returns whether it did.
    fn shrink(&self) -> bool {
        let has_idle = !lock(&self.idle).is_empty();
        let smaller = |size: usize| {
            // The caller holds one permit itself.
            let others_in_use = self.permits.available_permits() + 1 < size;
            if size > 1 && (others_in_use || has_idle) {
                Some(size - 1)
            } else {
                None
            }
        };
        self.size
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, smaller)
            .is_ok()
    }

    fn lease(self: &Arc<Self>, connection: &S::Connection, permit: OwnedSemaphorePermit) -> Lease<S> {
        let marker = format!(
            "{}/* {} */",
            self.marker,
            self.next_lease_id.fetch_add(1, Ordering::Relaxed)
        );
        let watchdog = Watchdog::new(&self.server, S::session(connection, &marker));
        Lease {
            pool: Arc::clone(self),
            marker,
            watchdog,
            is_returned: false,
            _permit: permit,
        }
    }
}

impl<S: Connect> Lease<S> {
    /// Waits for a request on the connection, unless the connection goes silent.
    #[inline]
    pub async fn wait<T>(&mut self, request: impl Future<Output = T>) -> Result<T> {
        self.watchdog.wait(request).await.inspect_err(|error| {
            // `socketTimeout` also ends a query that is merely slow, so it is no reason to give up on other
            // streams.
            if self.pool.server.socket_timeout().is_none() {
                self.pool.give_up(error);
            }
        })
    }

    /// Returns the connection, ready for its next user.
    pub fn give_back(mut self, connection: S::Connection) {
        self.is_returned = true;
        lock(&self.pool.idle).push((connection, Instant::now()));
    }
}

impl<S: Connect> Drop for Lease<S> {
    fn drop(&mut self) {
        if !self.is_returned {
            self.pool.has_abandoned_query.store(true, Ordering::Relaxed);
        }
    }
}
