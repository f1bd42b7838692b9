//! BigQuery's time, as its replies tell it. The machine's own clock may be wrong.

use std::sync::Mutex;
use std::time::Instant;

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};

/// A `Date` header is cut to the second, and may have been cached for another.
const VAGUENESS: TimeDelta = TimeDelta::seconds(2);

/// The best lower bound on the server's time, and when it held.
#[derive(Default)]
pub(crate) struct Clock(Mutex<Option<(DateTime<Utc>, Instant)>>);

impl Clock {
    pub(crate) fn observe(&self, date_header: &str) {
        if let Ok(date) = DateTime::parse_from_rfc2822(date_header)
            && Some(date.to_utc()) > self.at_least()
            && let Ok(mut bound) = self.0.lock()
        {
            *bound = Some((date.to_utc(), Instant::now()));
        }
    }

    fn at_least(&self) -> Option<DateTime<Utc>> {
        self.0.lock().ok()?.map(|(date, seen)| date + seen.elapsed())
    }

    /// A time to read at: the present, once it is sure to have come on the server, which refuses a future one.
    pub(crate) async fn snapshot(&self) -> DateTime<Utc> {
        let Some(at_least) = self.at_least() else {
            return Utc::now().trunc_subsecs(3);
        };
        let time = Utc::now().clamp(at_least, at_least + VAGUENESS);
        tokio::time::sleep((time - at_least).to_std().unwrap_or_default()).await;
        time.trunc_subsecs(3)
    }
}
