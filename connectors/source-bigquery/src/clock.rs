//! BigQuery's clock, estimated from the `Date` headers of its replies. The local clock may be wrong.

use std::sync::Mutex;
use std::time::Instant;

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use tidemark_protocol::lock;

/// How far a `Date` header may lag: it is truncated to the second, and may be cached for one more.
const MAX_HEADER_LAG: TimeDelta = TimeDelta::seconds(2);

/// The best lower bound on the server's time, and the local instant at which it was seen.
#[derive(Default)]
pub(crate) struct Clock(Mutex<Option<(DateTime<Utc>, Instant)>>);

impl Clock {
    pub(crate) fn observe(&self, date_header: &str) {
        if let Ok(date) = DateTime::parse_from_rfc2822(date_header)
            && Some(date.to_utc()) > self.lower_bound()
        {
            *lock(&self.0) = Some((date.to_utc(), Instant::now()));
        }
    }

    fn lower_bound(&self) -> Option<DateTime<Utc>> {
        lock(&self.0).map(|(date, seen)| date + seen.elapsed())
    }

    /// The current time, for use as a snapshot time. BigQuery refuses one in the future, so this waits until
    /// the server's clock has certainly reached it.
    pub(crate) async fn snapshot(&self) -> DateTime<Utc> {
        let Some(lower_bound) = self.lower_bound() else {
            return Utc::now().trunc_subsecs(3);
        };
        let time = Utc::now().clamp(lower_bound, lower_bound + MAX_HEADER_LAG);
        tokio::time::sleep((time - lower_bound).to_std().unwrap_or_default()).await;
        time.trunc_subsecs(3)
    }
}
