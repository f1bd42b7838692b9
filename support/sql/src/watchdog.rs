//! Gives up on a connection that has gone silent, but not on a query that is only slow.
//!
//! The two look the same to the client, and TCP keepalives pass a relay that has stopped forwarding. So after a while
//! without a byte, the server is asked on a new connection whether the session is still at work. Only time spent
//! waiting for the server counts, so a slow reader of stdout is not silence.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tidemark_protocol::{Error, Result};
use tokio::sync::Notify;
use tokio::time::{Instant, Interval, MissedTickBehavior, sleep, timeout};

struct Limits {
    /// How long a connection is silent before the server is asked about it, and between two answers that it is at work.
    quiet: Duration,
    /// How long the server has to show that the session is at work.
    answer: Duration,
    /// How often it is asked meanwhile.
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
    /// The user's own limit on silence, which replaces the asking.
    fn socket_timeout(&self) -> Option<Duration>;

    /// Asks on a new connection. `session` is a condition on the server's list of sessions.
    fn activity(&self, session: &str) -> impl Future<Output = Activity> + Send;
}

/// Watches the requests of one connection.
pub struct Watchdog<S> {
    server: Arc<S>,
    session: String,
    limits: &'static Limits,
    /// Requests are polled with this waker, so that a part of a large row counts as a sign of life too.
    waker: Waker,
    traffic: Arc<Traffic>,
    /// One timer serves all requests, as there is a request for each row.
    ticks: Interval,
}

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
            // A request that has used up the task's budget wakes at once, and would be polled for ever.
            tokio::task::coop::consume_budget().await;
            tokio::select! {
                biased;
                () = self.traffic.0.notified() => Ok(()),
                error = silence(&*self.server, &self.session, self.limits, &mut self.ticks) => Err(error),
            }
        })
    }
}

/// Completes when a silence that begins now has lasted too long.
async fn silence(server: &impl Monitor, session: &str, limits: &Limits, ticks: &mut Interval) -> Error {
    if let Some(limit) = server.socket_timeout() {
        sleep(limit).await;
        return Error::transient(format!(
            "The server sent nothing for {limit:?}. Check its load and locks, or raise `socketTimeout` in `jdbc_url_params`."
        ));
    }
    let mut last_sign_of_life = Instant::now();
    while last_sign_of_life.elapsed() < limits.quiet {
        ticks.tick().await;
    }
    loop {
        match Box::pin(ask(server, session, limits)).await {
            Activity::Working => last_sign_of_life = Instant::now(),
            Activity::Unknown if last_sign_of_life.elapsed() < limits.unconfirmed => {}
            Activity::Unknown => {
                return Error::transient(format!(
                    "the connection was silent for {} minutes, and the server could not be asked whether the query \
                     still runs. Allow the role one more connection, or set `socketTimeout` in `jdbc_url_params` to \
                     wait longer.",
                    limits.unconfirmed.as_secs() / 60
                ));
            }
            Activity::Stalled => {
                return Error::transient(format!(
                    "the connection was silent for {:?}, and the server did not show its query at work. Check the \
                     network and any proxy, pooler or SSH server on the way, and run the sync again.",
                    limits.quiet + limits.answer
                ));
            }
        }
        sleep(limits.quiet).await;
    }
}

/// One answer of `Stalled` proves nothing: the session's reply may be on its way.
async fn ask(server: &impl Monitor, session: &str, limits: &Limits) -> Activity {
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
    async fn silence_ends_unless_the_session_is_at_work() {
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
