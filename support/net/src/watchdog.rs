//! Gives up on a connection that has gone silent, but not on a query that is only slow.
//!
//! The two look the same to the client, and TCP keepalives do not help: a proxy that has stopped forwarding
//! still answers them. So after a while without a byte, a new connection asks the server whether the session
//! is still running a query. Only time spent waiting for the server counts, so a slow reader of stdout never
//! looks like silence.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tidemark_protocol::{Error, Result};
use tokio::sync::Notify;
use tokio::time::{Instant, Interval, MissedTickBehavior, sleep, timeout};

struct Limits {
    /// How long a connection may be silent before the server is asked about it. After an answer that the
    /// session is working, the next question waits as long.
    quiet: Duration,
    /// How long the server has to show that the session is working.
    answer: Duration,
    /// The pause between two questions within that time.
    pause: Duration,
    /// How long a connection may be silent while the server is up but cannot be asked.
    unconfirmed: Duration,
}

const LIMITS: Limits = Limits {
    quiet: Duration::from_secs(15),
    answer: Duration::from_secs(30),
    pause: Duration::from_secs(5),
    unconfirmed: Duration::from_secs(3600),
};

/// What a server says of a session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    /// The session is running a statement, or waiting for a lock.
    Working,
    /// The session is idle, blocked on writing to the client, or gone. Or the server cannot be reached.
    Stalled,
    /// The server is up but would not say, as when the role may have no more connections.
    Unknown,
}

/// A server that can be asked about its sessions.
pub trait Monitor: Send + Sync + 'static {
    /// The user's own limit on silence. If it is set, the server is never asked.
    fn socket_timeout(&self) -> Option<Duration>;

    /// Looks a session up, on a new connection. `session` is a SQL condition on the server's list of
    /// sessions.
    fn activity(&self, session: &str) -> impl Future<Output = Activity> + Send;
}

/// Watches the requests of one connection.
pub struct Watchdog<S> {
    server: Arc<S>,
    session: String,
    limits: &'static Limits,
    /// Requests are polled with this waker, so that any bytes that arrive count as traffic, even if they do
    /// not complete a large row.
    waker: Waker,
    traffic: Arc<Traffic>,
    /// One timer serves all requests. Each row is a request, so a timer for each would be slow.
    ticks: Interval,
}

/// A waker that records that the request made progress.
#[derive(Default)]
struct Traffic(Notify);

impl Wake for Traffic {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl<S: Monitor> Watchdog<S> {
    /// `session` is passed to [`Monitor::activity`].
    pub fn new(server: &Arc<S>, session: String) -> Self {
        Self::with_limits(server, session, &LIMITS)
    }

    fn with_limits(server: &Arc<S>, session: String, limits: &'static Limits) -> Self {
        let traffic = Arc::<Traffic>::default();
        let mut ticks = tokio::time::interval(limits.quiet / 10);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            server: Arc::clone(server),
            session,
            limits,
            waker: Arc::clone(&traffic).into(),
            traffic,
            ticks,
        }
    }

    /// Waits for a request's outcome, unless the connection goes silent.
    #[inline]
    pub async fn wait<T>(&mut self, request: impl Future<Output = T>) -> Result<T> {
        let mut request = pin!(request);
        loop {
            if let Poll::Ready(outcome) = request.as_mut().poll(&mut Context::from_waker(&self.waker)) {
                return Ok(outcome);
            }
            self.await_traffic().await?;
        }
    }

    /// Boxed, to keep the future of each row small.
    fn await_traffic(&mut self) -> Pin<Box<impl Future<Output = Result<()>> + Send>> {
        Box::pin(async {
            // A request that has used up tokio's cooperative budget wakes itself at once. Without a yield
            // here, it would be polled for ever.
            tokio::task::coop::consume_budget().await;
            tokio::select! {
                biased;
                () = self.traffic.0.notified() => Ok(()),
                error = time_out(&*self.server, &self.session, self.limits, &mut self.ticks) => Err(error),
            }
        })
    }
}

/// Completes with an error once the connection has been silent for too long, counting from now.
async fn time_out(server: &impl Monitor, session: &str, limits: &Limits, ticks: &mut Interval) -> Error {
    if let Some(limit) = server.socket_timeout() {
        sleep(limit).await;
        return Error::transient(format!(
            "The server sent nothing for {limit:?}. Check its load and locks, or raise `socketTimeout` in \
             `jdbc_url_params`."
        ));
    }
    let mut last_sign_of_life = Instant::now();
    while last_sign_of_life.elapsed() < limits.quiet {
        ticks.tick().await;
    }
    loop {
        match Box::pin(poll_activity(server, session, limits)).await {
            Activity::Working => last_sign_of_life = Instant::now(),
            Activity::Unknown if last_sign_of_life.elapsed() < limits.unconfirmed => {}
            Activity::Unknown => {
                return Error::transient(format!(
                    "the connection was silent for {} minutes, and the server could not be asked whether the \
                     query still runs. Allow the role one more connection, or set `socketTimeout` in \
                     `jdbc_url_params` to wait longer.",
                    limits.unconfirmed.as_secs() / 60
                ));
            }
            Activity::Stalled => {
                return Error::transient(format!(
                    "the connection was silent for {:?}, and the server did not show its query at work. \
                     Check the network and any proxy, pooler or SSH server on the way, and run the sync \
                     again.",
                    limits.quiet + limits.answer
                ));
            }
        }
        sleep(limits.quiet).await;
    }
}

/// Asks until the answer is not `Stalled`, or time is up. One such answer proves nothing, because the session
/// may have just finished and its reply be on the way.
async fn poll_activity(server: &impl Monitor, session: &str, limits: &Limits) -> Activity {
    let until_not_stalled = async {
        loop {
            match server.activity(session).await {
                Activity::Stalled => sleep(limits.pause).await,
                activity => return activity,
            }
        }
    };
    timeout(limits.answer, until_not_stalled)
        .await
        .unwrap_or(Activity::Stalled)
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    /// Always gives this answer, or never answers.
    struct Server(Option<Activity>);

    impl Monitor for Server {
        fn socket_timeout(&self) -> Option<Duration> {
            None
        }

        async fn activity(&self, _: &str) -> Activity {
            match self.0 {
                Some(activity) => activity,
                None => pending().await,
            }
        }
    }

    const SHORT: Limits = Limits {
        quiet: Duration::from_millis(20),
        answer: Duration::from_millis(40),
        pause: Duration::from_millis(5),
        unconfirmed: Duration::from_millis(200),
    };

    fn watchdog(answer: Option<Activity>) -> Watchdog<Server> {
        Watchdog::with_limits(&Arc::new(Server(answer)), String::new(), &SHORT)
    }

    #[tokio::test]
    async fn a_silent_request_fails_unless_the_session_is_working() {
        let usual = SHORT.quiet + SHORT.answer;
        for (answer, least) in [
            (None, usual),
            (Some(Activity::Stalled), usual),
            (Some(Activity::Unknown), SHORT.unconfirmed),
        ] {
            let began = Instant::now();
            assert!(watchdog(answer).wait(pending::<()>()).await.is_err());
            assert!(began.elapsed() >= least, "{answer:?}");
        }
        assert!(
            watchdog(Some(Activity::Working))
                .wait(sleep(2 * SHORT.unconfirmed))
                .await
                .is_ok()
        );
    }

    #[tokio::test]
    async fn a_reply_that_trickles_in_is_not_silence() {
        let trickle = async {
            for _ in 0..30 {
                sleep(SHORT.quiet / 2).await;
            }
        };
        assert!(watchdog(Some(Activity::Stalled)).wait(trickle).await.is_ok());
    }

    #[tokio::test]
    async fn time_between_requests_is_not_silence() {
        let mut watchdog = watchdog(Some(Activity::Stalled));
        for _ in 0..2 {
            assert!(watchdog.wait(sleep(SHORT.quiet)).await.is_ok());
            sleep(SHORT.unconfirmed).await;
        }
    }

    #[tokio::test]
    async fn a_request_that_uses_up_its_budget_goes_on() {
        let busy = async {
            for _ in 0..1000 {
                tokio::task::coop::consume_budget().await;
            }
        };
        assert!(watchdog(None).wait(busy).await.is_ok());
    }
}
