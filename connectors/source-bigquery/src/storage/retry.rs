//! Decides whether a failed Storage Read API call is retried, and waits before the retry.

use std::error::Error as _;
use std::time::{Duration, Instant};

use tidemark_protocol::{Backoff, Error, Result, report_rate_limit};
use tokio::time::timeout;
use tonic::{Code, Status};

use super::{ReadError, Refusal, Storage, retry_info};

/// Generous, because a stream whose rows are all filtered out may send nothing for a long time.
const REPLY_TIMEOUT: Duration = Duration::from_secs(600);
/// No attempt starts later than this into an outage. With one ping before and one after, an outage is
/// reported within two minutes.
const MAX_OUTAGE: Duration = Duration::from_secs(15);
/// The limit on the sum of the waits that BigQuery asks for, between two replies.
const MAX_THROTTLING: Duration = Duration::from_secs(600);
const MAX_ATTEMPTS: u32 = 7;
const FIRST_DELAY: Duration = Duration::from_millis(200);

/// The attempts that have failed since the last reply.
pub(super) struct Retries {
    failures: u32,
    backoff: Backoff,
    unreachable_since: Option<Instant>,
    /// The sum of the waits that BigQuery asked for.
    throttled: Duration,
}

impl Retries {
    pub(super) fn new() -> Self {
        Self {
            failures: 0,
            backoff: Backoff::new(FIRST_DELAY),
            unreachable_since: None,
            throttled: Duration::ZERO,
        }
    }

    /// Waits before the next attempt, or returns the error if there should be no more attempts.
    pub(super) async fn wait(&mut self, storage: &Storage, status: Status) -> Result<(), ReadError> {
        let code = status.code();
        let reason = format!("{code:?}: {}", status.message().trim_end_matches('.'));
        if code == Code::ResourceExhausted
            && let Some(delay) = retry_info::delay(&status)
        {
            return Ok(self.wait_as_asked(delay.max(FIRST_DELAY), &reason).await?);
        }
        if !should_retry(storage, code) {
            return Err(ReadError::Refused(Refusal {
                reason,
                is_permission_denied: code == Code::PermissionDenied,
            }));
        }
        self.failures += 1;
        // A status with a source error comes from the connection, except that ResourceExhausted always means
        // a live server.
        let is_unreachable =
            code == Code::Unavailable || (status.source().is_some() && code != Code::ResourceExhausted);
        let is_overdue =
            is_unreachable && self.unreachable_since.get_or_insert_with(Instant::now).elapsed() > MAX_OUTAGE;
        if self.failures == MAX_ATTEMPTS || is_overdue {
            let mut error = Error::transient(format!(
                "The Storage Read API failed ({reason}). Check `storage_endpoint`, the network and \
                 `HTTPS_PROXY`, and run again, or turn off `use_storage_read_api`."
            ));
            // The text of a status includes its headers, so only a connection's error is kept.
            if status.source().is_some() {
                error = error.with_cause(status);
            }
            if is_unreachable {
                storage.outage.get_or_init(|| error.clone());
            }
            return Err(ReadError::Failed(error));
        }
        log::warn!("Trying the Storage Read API again after: {reason}.");
        self.backoff.wait().await;
        Ok(())
    }

    /// BigQuery closes streams to share its capacity fairly. That is normal, so it does not count as a
    /// failure.
    async fn wait_as_asked(&mut self, delay: Duration, reason: &str) -> Result<()> {
        self.throttled = self.throttled.saturating_add(delay);
        if self.throttled > MAX_THROTTLING {
            return Err(Error::transient(format!(
                "The Storage Read API asks for a wait of over {} minutes ({reason}). Run again later, or \
                 lower `max_db_connections`.",
                MAX_THROTTLING.as_secs() / 60
            )));
        }
        // The server answered, so any outage has ended.
        self.unreachable_since = None;
        log::info!(
            "The Storage Read API asks for a wait of {:.1} s ({reason}).",
            delay.as_secs_f32()
        );
        report_rate_limit(delay);
        tokio::time::sleep(delay).await;
        Ok(())
    }
}

pub(super) async fn with_timeout<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    timeout(REPLY_TIMEOUT, call)
        .await
        .unwrap_or_else(|_| Err(Status::deadline_exceeded("no reply")))
}

/// Whether a call that failed with `code` is worth repeating. Also marks a refused token for renewal.
fn should_retry(storage: &Storage, code: Code) -> bool {
    match code {
        Code::Unauthenticated => storage
            .credentials
            .as_ref()
            .is_some_and(|credentials| credentials.renew()),
        Code::Unavailable
        | Code::Internal
        | Code::Unknown
        | Code::Aborted
        | Code::Cancelled
        | Code::DeadlineExceeded
        | Code::ResourceExhausted => true,
        _ => false,
    }
}
