//! A bounded set of connections.
//!
//! A connection that has been idle is tested before it is used again. Once the server has gone silent, or has stayed
//! unreachable through a stream's retries, every later request fails at once, so a run waits for an outage only once.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tidemark_protocol::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::watchdog::{Monitor, Watchdog};

/// Starts every statement, so that Tidemark's own can be told apart in the server's list of them.
pub const MARKER: &str = "/* tidemark ";

/// The server may have closed a connection that was idle for this long.
pub const IDLE_BEFORE_PING: Duration = Duration::from_millis(250);

/// A connection whose ping takes longer is replaced.
pub const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// A login that took this long to fail was the run's one wait, and is not tried again.
const SLOW_FAILURE: Duration = Duration::from_secs(10);

/// A server that can be logged in to.
pub trait Connect: Monitor {
    /// An open connection.
    type Connection: Send;

    /// Opens a connection.
    fn connect(self: &Arc<Self>) -> impl Future<Output = Result<Self::Connection>> + Send;

    /// Makes one round trip, and says whether that worked.
    fn ping(connection: &mut Self::Connection) -> impl Future<Output = bool> + Send;

    /// What [`Monitor::activity`] finds a connection by, while its statements start with `marker`.
    fn session(connection: &Self::Connection, marker: &str) -> String;
}

/// The connections of one run.
pub struct Pool<S: Connect> {
    /// The server that the connections lead to.
    pub server: Arc<S>,
    /// A comment for the start of each statement: [`MARKER`], and what tells this run from others.
    pub marker: String,
    /// Each connection with the time when it was given back.
    idle: Mutex<Vec<(S::Connection, Instant)>>,
    permits: Arc<Semaphore>,
    size: AtomicUsize,
    leases: AtomicU64,
    /// Whether a connection was dropped while in use.
    abandoned: AtomicBool,
    /// Whether the last request for a connection failed.
    is_unreachable: AtomicBool,
    /// Why the run has given up on the server.
    outage: Mutex<Option<Error>>,
}

/// The right to one connection. Unless the connection is given back, it counts as abandoned in the middle of a query.
pub struct Lease<S: Connect> {
    pool: Arc<Pool<S>>,
    /// The start of each statement: the pool's marker, and what tells this lease from others.
    pub marker: String,
    watchdog: Watchdog<S>,
    is_returned: bool,
    _permit: OwnedSemaphorePermit,
}

impl<S: Connect> Pool<S> {
    /// Without a limit, the pool has as many connections as there are cores, from 2 to 4.
    pub fn new(server: S, limit: Option<u16>) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let size = limit.map_or(cores.clamp(2, 4), usize::from);
        Arc::new(Self {
            server: Arc::new(server),
            marker: format!("{MARKER}{:016x} */", fastrand::u64(..)),
            idle: Mutex::default(),
            permits: Arc::new(Semaphore::new(size)),
            size: size.into(),
            leases: 0.into(),
            abandoned: false.into(),
            is_unreachable: false.into(),
            outage: Mutex::default(),
        })
    }

    /// How many connections can be in use at once.
    pub fn size(&self) -> usize {
        self.size.load(Ordering::Relaxed)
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
            let idle = self.open_idle_connection().await;
            let began = Instant::now();
            let outcome = match idle {
                Some(connection) => Ok(connection),
                None => self.server.connect().await,
            };
            let error = match outcome {
                Ok(connection) => {
                    self.is_unreachable.store(false, Ordering::Relaxed);
                    let lease = self.lease(&connection, permit);
                    return Ok((connection, lease));
                }
                Err(error) => error,
            };
            // A role with a connection limit gets by on the connections that it has.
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

    /// Takes out the idle connections: to log out, or because they have probably failed along with the last one.
    pub fn take_idle(&self) -> Vec<S::Connection> {
        lock(&self.idle)
            .drain(..)
            .map(|(connection, _)| connection)
            .collect()
    }

    /// Waits until no connection is in use, and runs `cancel` if one was dropped with a query running.
    pub async fn cancel_abandoned<T>(&self, cancel: impl Future<Output = Result<T>>) {
        let _ = self.permits.acquire_many(self.size() as u32).await;
        // A new connection may work where the old ones went silent, and the caller bounds the wait.
        lock(&self.outage).take();
        if self.abandoned.load(Ordering::Relaxed)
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

    async fn open_idle_connection(&self) -> Option<S::Connection> {
        let (mut connection, since) = lock(&self.idle).pop()?;
        if since.elapsed() < IDLE_BEFORE_PING
            || tokio::time::timeout(PING_TIMEOUT, S::ping(&mut connection)).await == Ok(true)
        {
            return Some(connection);
        }
        // The others have been idle for longer.
        self.take_idle();
        None
    }

    /// Takes one connection off the pool's size, if another is in use or idle.
    fn shrink(&self) -> bool {
        let has_idle = !lock(&self.idle).is_empty();
        let smaller = |size: usize| {
            let others_in_use = self.permits.available_permits() + 1 < size;
            (size > 1 && (others_in_use || has_idle)).then(|| size - 1)
        };
        self.size
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, smaller)
            .is_ok()
    }

    fn lease(self: &Arc<Self>, connection: &S::Connection, permit: OwnedSemaphorePermit) -> Lease<S> {
        let marker = format!(
            "{}/* {} */",
            self.marker,
            self.leases.fetch_add(1, Ordering::Relaxed)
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
            // `socketTimeout` also ends a query that is only slow, which says nothing of other streams.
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
        self.pool.abandoned.fetch_or(!self.is_returned, Ordering::Relaxed);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
