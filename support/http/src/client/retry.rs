//! Repeats a request while its fault may pass, and holds back all requests during a rate limit.
//!
//! An outage is waited for once: after a request has given up, those of the other streams do not wait again.

use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use reqwest::StatusCode;
use tidemark_protocol::{Error, Failure, Result, report_rate_limit};
use tokio::time::Instant;

use super::READ_TIMEOUT;
use super::attempt::Outcome;
use crate::{Api, Client, Request, Verdict};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// How often one request waits out a rate limit.
const MOST_LIMITS: u32 = 30;
/// Keeps an absurd `Retry-After` from overflowing a time.
const LONGEST_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);
/// No attempt starts once those that got no reply have taken this long. With the last one, that is under two minutes.
const LONGEST_SILENCE: Duration = Duration::from_secs(55);

#[derive(Clone)]
pub(super) enum Outage {
    /// Every attempt failed, and quickly. Each later request gets one.
    Failing,
    /// The service went silent. Each later request fails with this error.
    Silent(Error),
}

impl<A: Api> Client<A> {
    pub(super) async fn repeat(&self, request: &Request, wants_body: bool) -> Result<Outcome> {
        let (mut failures, mut limits, mut waited) = (0, 0, Duration::ZERO);
        let mut silence = Duration::ZERO;
        let attempts = match self.outage().clone() {
            None => A::ATTEMPTS,
            Some(Outage::Failing) => 1,
            Some(Outage::Silent(error)) => return Err(error),
        };
        loop {
            self.wait_out_limit().await?;
            let began = Instant::now();
            let (error, verdict, status) = match self.attempt(request, wants_body).await {
                Ok((reply, body)) => match self.api.judge(&reply) {
                    Verdict::Final => {
                        *self.outage() = None;
                        return Ok((reply, body));
                    }
                    verdict => (
                        self.described(Failure::Transient, &reply),
                        verdict,
                        Some(reply.status),
                    ),
                },
                Err(error) if error.failure() == Failure::Transient => (error, Verdict::Retry(None), None),
                Err(error) => return Err(error),
            };
            // A reply that broke off may have been arriving for longer than the service was silent.
            silence = if status.is_none() {
                silence + began.elapsed().min(READ_TIMEOUT)
            } else {
                Duration::ZERO
            };
            if silence >= LONGEST_SILENCE {
                *self.outage() = Some(Outage::Silent(error.clone()));
                return Err(error);
            }
            let pause = match verdict {
                Verdict::Limited(asked) | Verdict::Retry(Some(asked)) => asked,
                _ => (FIRST_PAUSE * (1 << failures)).mul_f32(0.5 + fastrand::f32() / 2.0),
            };
            let is_timed_limit = matches!(verdict, Verdict::Limited(_));
            if is_timed_limit {
                limits += 1;
            } else {
                failures += 1;
            }
            waited = waited.saturating_add(pause);
            let is_limit = is_timed_limit || status == Some(StatusCode::TOO_MANY_REQUESTS);
            if is_limit {
                self.begin_limit(pause.min(LONGEST_LIMIT));
            }
            if failures == attempts {
                self.outage().get_or_insert(Outage::Failing);
                return Err(error);
            }
            if limits == MOST_LIMITS || waited > self.api.patience() {
                return Err(error);
            }
            log::warn!("Trying again in {:.1} s after: {error}", pause.as_secs_f32());
            if !is_limit {
                tokio::time::sleep(pause).await;
            }
        }
    }

    /// The limit holds for the other requests too, also if the one that met it gives up.
    fn begin_limit(&self, length: Duration) {
        report_rate_limit(length);
        let mut resumes = self.resumes();
        *resumes = (Instant::now() + length).max(*resumes);
    }

    async fn wait_out_limit(&self) -> Result<()> {
        let resumes = *self.resumes();
        if resumes > Instant::now() + self.api.patience() {
            return Err(self.error(
                Failure::Transient,
                "its rate limit has not ended. Run again later.",
            ));
        }
        if resumes > Instant::now() {
            tokio::time::sleep_until(resumes).await;
        }
        Ok(())
    }

    fn outage(&self) -> MutexGuard<'_, Option<Outage>> {
        self.outage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn resumes(&self) -> MutexGuard<'_, Instant> {
        self.resumes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering};

    use tidemark_protocol::Secret;

    use super::*;
    use crate::{Endpoint, Reply};

    struct Impatient;

    impl Api for Impatient {
        const NAME: &'static str = "The service";
        const ATTEMPTS: u32 = 3;

        async fn authorization(&self) -> Result<Option<Secret>> {
            Ok(None)
        }

        fn explain(&self, _: &Reply) -> String {
            String::new()
        }
    }

    #[tokio::test]
    async fn only_the_first_request_waits_for_an_outage() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let connections = Arc::new(AtomicU32::new(0));
        let counter = Arc::clone(&connections);
        std::thread::spawn(move || {
            for _closed_unanswered in listener.incoming() {
                counter.fetch_add(1, Ordering::SeqCst);
            }
        });
        let client = Client::new(Endpoint::new("api_url", &address).unwrap(), Impatient).unwrap();
        for expected in [3, 4, 5] {
            let error = client
                .call(&client.request(["items"]))
                .await
                .map(drop)
                .unwrap_err();
            assert_eq!(
                (error.failure(), connections.load(Ordering::SeqCst)),
                (Failure::Transient, expected)
            );
        }
    }
}
