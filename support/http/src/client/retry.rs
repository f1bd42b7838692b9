//! Retries transient failures, and holds back all of a client's requests during a rate limit.
//!
//! An outage is waited for only once. After one request has run out of attempts, the other streams' requests
//! fail quickly.

use std::time::Duration;

use reqwest::StatusCode;
use tidemark_protocol::{Backoff, Error, Failure, Result, lock, report_rate_limit};
use tokio::time::Instant;

use super::attempt::{BodyMode, Outcome};
use crate::{Api, Client, Request, Verdict};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250)).with_jitter();
/// How many rate limits one request waits out.
const MAX_RATE_LIMITS: u32 = 30;
/// Keeps an absurd `Retry-After` from overflowing an `Instant`.
const MAX_RATE_LIMIT_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);
/// No new attempt starts once unanswered attempts have taken this long. With the default timeouts, a silent
/// service then fails a request in under two minutes.
const MAX_SILENCE: Duration = Duration::from_secs(55);

#[derive(Clone)]
pub(super) enum Outage {
    /// Every attempt failed quickly. Each later request gets one attempt.
    Failing,
    /// The service stopped answering. Each later request fails at once with this error.
    Silent(Error),
}

impl<A: Api> Client<A> {
    pub(super) async fn send_with_retries(&self, request: &Request, mode: BodyMode) -> Result<Outcome> {
        let max_failures = match lock(&self.outage).clone() {
            None => A::ATTEMPTS,
            Some(Outage::Failing) => 1,
            Some(Outage::Silent(error)) => return Err(error),
        };
        let mut backoff = BACKOFF;
        let (mut failures, mut rate_limits) = (0, 0);
        let (mut waited, mut silence) = (Duration::ZERO, Duration::ZERO);
        loop {
            self.wait_out_rate_limit().await?;
            let began = Instant::now();
            let (error, verdict, is_429) = match self.attempt(request, mode).await {
                Ok((reply, response)) => {
                    let verdict = self.api.judge(&reply);
                    if verdict == Verdict::Final {
                        *lock(&self.outage) = None;
                        return Ok((reply, response));
                    }
                    silence = Duration::ZERO;
                    let error = self.status_error(Failure::Transient, &reply);
                    (error, verdict, reply.status == StatusCode::TOO_MANY_REQUESTS)
                }
                Err(error) if error.failure() == Failure::Transient => {
                    // A reply that broke off may have been arriving for most of the elapsed time.
                    silence += began.elapsed().min(A::READ_TIMEOUT);
                    if silence >= MAX_SILENCE {
                        *lock(&self.outage) = Some(Outage::Silent(error.clone()));
                        return Err(error);
                    }
                    (error, Verdict::Retry(None), false)
                }
                Err(error) => return Err(error),
            };
            let pause = match verdict {
                Verdict::Limited(wait) => {
                    rate_limits += 1;
                    wait
                }
                Verdict::Retry(requested_wait) => {
                    failures += 1;
                    requested_wait.unwrap_or(backoff.next_pause())
                }
                Verdict::Final => unreachable!("a final reply was returned above"),
            };
            waited = waited.saturating_add(pause);
            let is_rate_limit = is_429 || matches!(verdict, Verdict::Limited(_));
            if is_rate_limit {
                self.begin_rate_limit(pause.min(MAX_RATE_LIMIT_WAIT));
            }
            if failures == max_failures {
                lock(&self.outage).get_or_insert(Outage::Failing);
                return Err(error);
            }
            if rate_limits == MAX_RATE_LIMITS || waited > self.api.patience() {
                return Err(error);
            }
            log::warn!("Trying again in {:.1} s after: {error}", pause.as_secs_f32());
            if !is_rate_limit {
                tokio::time::sleep(pause).await;
            }
        }
    }

    /// The limit applies to the client's other requests too, even if this request gives up.
    fn begin_rate_limit(&self, length: Duration) {
        report_rate_limit(length);
        let mut until = lock(&self.rate_limited_until);
        *until = (Instant::now() + length).max(*until);
    }

    async fn wait_out_rate_limit(&self) -> Result<()> {
        let until = *lock(&self.rate_limited_until);
        if until > Instant::now() + self.api.patience() {
            return Err(self.error(
                Failure::Transient,
                "its rate limit has not ended. Run again later.",
            ));
        }
        if until > Instant::now() {
            tokio::time::sleep_until(until).await;
        }
        Ok(())
    }
}
